# Finds the CUDA toolkit, NCCL and cuDNN. What the system lacks is taken from NVIDIA's wheels, which
# pip installs with PyTorch, and whose libraries have only versioned names.

# The linker finds this in its sysroot, where CMake may not look.
set(CUDAToolkit_rt_LIBRARY rt)
find_package(CUDAToolkit 12 QUIET GLOBAL)
if(NOT CUDAToolkit_FOUND AND CUDAToolkit_VERSION_MAJOR)
  # CMake has seen an nvcc, but knows a toolkit by its libcudart.so, which one from pip lacks.
  find_program(nvccPath nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT PATH_SUFFIXES bin NO_CACHE)
  cmake_path(GET nvccPath PARENT_PATH nvccFolder)
  find_library(CUDA_CUDART libcudart.so.${CUDAToolkit_VERSION_MAJOR} PATHS "${nvccFolder}/../lib"
    NO_DEFAULT_PATH)
  find_package(CUDAToolkit 12 QUIET GLOBAL)
endif()
if(NOT CUDAToolkit_FOUND)
  return()
endif()

find_program(PARTITA_WHEELS_PYTHON NAMES python3 python NAMES_PER_DIR NO_CMAKE_ENVIRONMENT_PATH
  DOC "The Python whose NVIDIA wheels supply what the system lacks")

# Sets <result> to the folder of the wheel nvidia-<wheel> for this version of CUDA, or to nothing.
function(partita_find_wheel result wheel)
  set(locate "import importlib.metadata as m, sys
print(m.distribution(sys.argv[1]).locate_file(sys.argv[2]), end='')")
  set(cuda cu${CUDAToolkit_VERSION_MAJOR})
  string(REPLACE "-" "_" ownFolder ${wheel})
  # From CUDA 13 on, the toolkit's own wheels have no suffix, and share one folder.
  set(distributions nvidia-${wheel}-${cuda} nvidia-${wheel})
  set(folders nvidia/${ownFolder} nvidia/${cuda})
  foreach(distribution folder IN ZIP_LISTS distributions folders)
    execute_process(COMMAND "${PARTITA_WHEELS_PYTHON}" -c "${locate}" ${distribution} ${folder}
      OUTPUT_VARIABLE found ERROR_QUIET)
    if(found)
      break()
    endif()
  endforeach()
  set(${result} "${found}" PARENT_SCOPE)
endfunction()

# Sets PARTITA_<name>_INCLUDE_DIR, and PARTITA_<name>_LIBRARY if there are LIBRARY names. It looks
# under <name>_ROOT, in the toolkit, among the system's folders, and last in the wheel.
function(partita_find_cuda_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "HEADER;WHEEL" LIBRARY)
  partita_find_wheel(wheel ${arg_WHEEL})
  set(roots ${${name}_ROOT} ENV ${name}_ROOT ENV ${name}_HOME)
  find_path(PARTITA_${name}_INCLUDE_DIR ${arg_HEADER} HINTS ${roots} ${CUDAToolkit_INCLUDE_DIRS}
    PATHS ${wheel} PATH_SUFFIXES include)
  if(arg_LIBRARY AND PARTITA_${name}_INCLUDE_DIR)
    # The library beside the header comes first, so that their versions agree.
    cmake_path(GET PARTITA_${name}_INCLUDE_DIR PARENT_PATH besideHeader)
    find_library(PARTITA_${name}_LIBRARY NAMES ${arg_LIBRARY} NAMES_PER_DIR
      HINTS "${besideHeader}" ${roots} ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib lib64)
  endif()
endfunction()

partita_find_cuda_library(NCCL HEADER nccl.h LIBRARY nccl libnccl.so.2 WHEEL nccl)
partita_find_cuda_library(CUDNN HEADER cudnn_graph.h LIBRARY cudnn libcudnn.so.9 WHEEL cudnn)
partita_find_cuda_library(NVTX HEADER nvtx3/nvToolsExt.h WHEEL nvtx)
partita_find_cuda_library(CUBLAS HEADER cublasLt.h
  LIBRARY cublasLt libcublasLt.so.${CUDAToolkit_VERSION_MAJOR} WHEEL cublas)

if(PARTITA_CUBLAS_LIBRARY AND NOT TARGET CUDA::cublasLt)
  add_library(CUDA::cublasLt SHARED IMPORTED GLOBAL)
  set_target_properties(CUDA::cublasLt PROPERTIES IMPORTED_LOCATION "${PARTITA_CUBLAS_LIBRARY}")
endif()
# These come last, as the wheels' folder also holds some of the toolkit's headers, of another version.
foreach(folder IN ITEMS "${PARTITA_CUBLAS_INCLUDE_DIR}" "${PARTITA_NVTX_INCLUDE_DIR}")
  if(folder)
    list(APPEND CUDAToolkit_INCLUDE_DIRS "${folder}")
  endif()
endforeach()
