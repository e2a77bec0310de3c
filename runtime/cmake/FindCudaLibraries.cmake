# Finds the CUDA toolkit, NCCL and cuDNN.

# The linker finds this in its sysroot, where CMake may not look.
set(CUDAToolkit_rt_LIBRARY rt)
find_package(CUDAToolkit 12 QUIET GLOBAL)
if(CUDAToolkit_FOUND)
  find_path(PARTITA_NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME
    ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(PARTITA_NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${NCCL_ROOT} ENV NCCL_ROOT
    ENV NCCL_HOME ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
  find_path(PARTITA_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT
    ENV CUDNN_HOME ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(PARTITA_CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT
    ENV CUDNN_HOME ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
endif()
