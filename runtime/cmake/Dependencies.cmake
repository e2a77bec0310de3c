# Finds what every target needs. An emitted project carries the header-only libraries itself, in
# third_party, and does without MPI if it has one rank.

# Makes later calls of find_package(<package>) give <target>, which only adds <folder>'s headers.
function(partita_provide package target folder)
  # A search that fails may leave its target behind.
  if(NOT TARGET ${target})
    add_library(${target} INTERFACE IMPORTED GLOBAL)
  endif()
  set_target_properties(${target} PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${folder}"
    INTERFACE_LINK_LIBRARIES "" INTERFACE_LINK_OPTIONS "")
  string(TOLOWER ${package} name)
  file(TOUCH "${CMAKE_FIND_PACKAGE_REDIRECTS_DIR}/${name}-config.cmake")
endfunction()

find_package(Threads REQUIRED GLOBAL)

set(MPI_CXX_SKIP_MPICXX ON)
if(PARTITA_RANKS EQUAL 1)
  option(PARTITA_USE_MPI "Use MPI if it is found, though one rank does not need it" ON)
  if(PARTITA_USE_MPI)
    find_package(MPI QUIET COMPONENTS CXX GLOBAL)
  endif()
  if(NOT MPI_FOUND)
    message(STATUS "Building without MPI, which one rank does not need")
    set(MPI_CXX_LIBRARIES "")
    partita_provide(MPI MPI::MPI_CXX "${PROJECT_SOURCE_DIR}/solo")
    # Ahead of any mpi.h among the system's headers.
    set_target_properties(MPI::MPI_CXX PROPERTIES SYSTEM OFF)
  endif()
else()
  find_package(MPI REQUIRED COMPONENTS CXX GLOBAL)
endif()

set(thirdParty "${PROJECT_SOURCE_DIR}/third_party")
if(EXISTS "${thirdParty}")
  partita_provide(CLI11 CLI11::CLI11 "${thirdParty}")
  partita_provide(nlohmann_json nlohmann_json::nlohmann_json "${thirdParty}")
endif()

# The folders that hold these headers, for the compiler to copy from.
find_path(PARTITA_CLI11_DIR CLI/CLI.hpp HINTS "${thirdParty}" REQUIRED)
find_path(PARTITA_JSON_DIR nlohmann/json.hpp HINTS "${thirdParty}" REQUIRED)

# One of the frontend's headers reaches another through ../include, so their folder needs that name.
set(frontend "${PROJECT_BINARY_DIR}/cudnn_frontend/include")
if(EXISTS "${thirdParty}/cudnn_frontend.h")
  file(GLOB frontendHeaders "${thirdParty}/cudnn_*")
  file(COPY ${frontendHeaders} DESTINATION "${frontend}")
endif()
find_path(PARTITA_CUDNN_FRONTEND_DIR cudnn_frontend.h HINTS "${frontend}" PATH_SUFFIXES include)
