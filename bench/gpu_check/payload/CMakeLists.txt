# Builds the programs of the packed GPU check, and the library that times their kernels.
cmake_minimum_required(VERSION 3.25)
set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build")
project(PartitaGpuCheck LANGUAGES C CXX)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# Without MPI, the programs of one rank still run.
set(PARTITA_RANKS 1)
add_subdirectory(runtime _runtime)

string(REPLACE "-" "_" target ${PARTITA_TARGETS})
file(GLOB names RELATIVE "${PROJECT_SOURCE_DIR}/programs" programs/*)
foreach(name IN LISTS names)
  cmake_language(CALL partita_add_${target}_program ${name} programs/${name}/model.cu)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/programs/${name}/model.weights"
    "${PROJECT_BINARY_DIR}/${name}.weights" SYMBOLIC)
endforeach()

include(runtime/cmake/FindCudaLibraries.cmake)
partita_find_cuda_library(CUPTI HEADER cupti.h
  LIBRARY cupti libcupti.so.${CUDAToolkit_VERSION_MAJOR} WHEEL cuda-cupti)
if(PARTITA_CUPTI_LIBRARY)
  add_library(kernel-times MODULE KernelTimes.cpp)
  set_target_properties(kernel-times PROPERTIES PREFIX "" SUFFIX "")
  target_include_directories(kernel-times SYSTEM PRIVATE
    ${CUDAToolkit_INCLUDE_DIRS} ${PARTITA_CUPTI_INCLUDE_DIR})
  target_link_libraries(kernel-times PRIVATE ${PARTITA_CUPTI_LIBRARY} Threads::Threads)
else()
  # Ninja builds nothing at all if it is asked for a target that it does not know.
  add_custom_target(kernel-times ${CMAKE_COMMAND} -E echo "error: CUPTI was not found")
endif()

foreach(library IN ITEMS CUBLAS CUDNN NCCL CUPTI)
  message(STATUS "Using ${library}: ${PARTITA_${library}_LIBRARY}")
endforeach()
