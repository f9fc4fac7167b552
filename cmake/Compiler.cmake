# How everything is compiled, here and in the build for Arm.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
endif()

add_library(tensorprobe_warnings INTERFACE)
target_compile_options(tensorprobe_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers
  # GCC 12 reports this wrongly for std::string concatenation.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
  $<$<BOOL:${TENSORPROBE_WERROR}>:-Werror>)

# For a target that compiles src/tensorprobe/kernels.
function(set_kernel_options target)
  # The portable target is built too, so that the tests run it on every machine.
  target_compile_definitions(${target} PRIVATE HWY_COMPILE_ALL_ATTAINABLE)
  # The results must not depend on where a compiler chooses to fuse operations.
  target_compile_options(${target} PRIVATE -ffp-contract=off)
  # Otherwise GCC sinks a chain of additions to the end of the loop and spills every operand.
  set_source_files_properties(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../src/tensorprobe/kernels/tile.cpp
    PROPERTIES COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
endfunction()
