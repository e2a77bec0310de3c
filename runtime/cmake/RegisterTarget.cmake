# Tells the compiler how to turn one generated source file into an executable.
#
# A target's folder does two things, once it has found its toolkit:
#
# 1. For `--emit source`, it defines `partita_add_<target>_program(<name> <source>)`, with `_` for
#    `-` in the target's name. An emitted project sets PARTITA_TARGETS to its one target, adds the
#    runtime as a subdirectory, and calls that function to get the executable target <name>.
#
# 2. For `--emit exe`, it calls
#
#      partita_register_target(<target>
#        COMMAND <compiler> <arguments>... <source> ... -o <output>
#        LIBRARIES <static library targets, then paths of shared libraries>...)
#
#    COMMAND holds the literal words `<source>` and `<output>`, and may use generator expressions.
#    The runtime's include folder, LIBRARIES, the core libraries and MPI are appended to it, with a
#    run path for each shared library, in a spelling that Clang, GCC and nvcc all accept.
#
# The CMake target `partita_runtimes` builds all that the commands name, and holds them as
# properties, from which the compiler's build writes lib/partita/<target>.json.

add_custom_target(partita_runtimes)

function(partita_register_target target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;LIBRARIES")
  set(command ${arg_COMMAND} "-I${PartitaRuntime_SOURCE_DIR}/include")
  # The default linker takes a tenth of a small model's time to compile. As with that one, the run
  # paths come before LD_LIBRARY_PATH. nvcc has neither flag.
  if(CMAKE_LINKER_TYPE STREQUAL "MOLD" AND CMAKE_CXX_COMPILER IN_LIST arg_COMMAND)
    list(APPEND command -fuse-ld=mold -Wl,--disable-new-dtags)
  endif()

  # The core and the device library call each other.
  set(archives "")
  set(shared "")
  set(runPaths "")
  foreach(library IN LISTS arg_LIBRARIES MPI_CXX_LIBRARIES
      ITEMS partita_runtime_core partita_runtime_formats)
    if(TARGET ${library})
      add_dependencies(partita_runtimes ${library})
      set_property(TARGET partita_runtimes APPEND PROPERTY PARTITA_ARCHIVES ${library})
      list(APPEND archives "$<TARGET_FILE:${library}>")
    elseif(IS_ABSOLUTE "${library}")
      cmake_path(GET library PARENT_PATH folder)
      list(APPEND shared -Xlinker "${library}")
      if(NOT library MATCHES "\\.a$")
        list(APPEND runPaths "${folder}")
      endif()
    endif()
  endforeach()
  list(APPEND command ${archives} ${archives} ${shared} -lpthread -ldl)
  list(REMOVE_DUPLICATES runPaths)
  foreach(folder IN LISTS runPaths)
    list(APPEND command -Xlinker "-rpath=${folder}")
  endforeach()

  set_property(TARGET partita_runtimes APPEND PROPERTY PARTITA_TARGETS ${target})
  set_property(TARGET partita_runtimes PROPERTY PARTITA_COMMAND_${target} ${command})
endfunction()
