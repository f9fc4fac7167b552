cmake_minimum_required(VERSION 3.22)
project(tensorprobe VERSION 0.1.0 LANGUAGES CXX)

option(TENSORPROBE_PYTHON "Build the Python extension" OFF)
option(TENSORPROBE_TESTS "Build the C++ tests" OFF)
option(TENSORPROBE_FUZZ "Build the fuzzer, and all under sanitizers; it needs Clang" OFF)
option(TENSORPROBE_WERROR "Treat warnings as errors" OFF)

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

include(cmake/Dependencies.cmake)

add_library(tensorprobe_warnings INTERFACE)
target_compile_options(tensorprobe_warnings INTERFACE
  -Wall -Wextra -Wshadow -Wno-missing-field-initializers
  # GCC 12 reports this wrongly for std::string concatenation.
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>
  $<$<BOOL:${TENSORPROBE_WERROR}>:-Werror>)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/tensorprobe/*.cpp)
if(TENSORPROBE_FUZZ)
  list(FILTER library_sources EXCLUDE REGEX "/src/tensorprobe/(capture|check|cli|inspect|native|stream)/|check_answer")
  add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
endif()
file(GLOB_RECURSE web_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
  web/*.html web/*.css web/*.js)
set(embedded_web "${CMAKE_CURRENT_BINARY_DIR}/web_files.cpp")
add_custom_command(OUTPUT "${embedded_web}"
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${web_files}" "-DOUTPUT=${embedded_web}" -P cmake/EmbedWeb.cmake
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  DEPENDS ${web_files} cmake/EmbedWeb.cmake
  VERBATIM)
add_library(tensorprobe STATIC ${library_sources} "${embedded_web}")
target_include_directories(tensorprobe PUBLIC src)
target_compile_definitions(tensorprobe PRIVATE
  TENSORPROBE_VERSION="${PROJECT_VERSION}"
  # The portable target is built too, so that the tests run it on every machine.
  HWY_COMPILE_ALL_ATTAINABLE)
# The kernels' results must not depend on where a compiler chooses to fuse operations.
target_compile_options(tensorprobe PRIVATE -ffp-contract=off)
# Otherwise GCC sinks a chain of additions to the end of the loop and spills every operand.
set_source_files_properties(src/tensorprobe/kernels/tile.cpp PROPERTIES
  COMPILE_OPTIONS $<$<CXX_COMPILER_ID:GNU>:-fno-tree-ter>)
target_link_libraries(tensorprobe
  PUBLIC fmt::fmt
  PRIVATE CLI11::CLI11 EXPAT::EXPAT hwy::hwy libdeflate libsqlite3 libxlsxwriter
          simdjson::simdjson OpenSSL::SSL Threads::Threads libyaml-cpp ZLIB::ZLIB tensorprobe_warnings)
include(cmake/CudaKernel.cmake)

if(TENSORPROBE_PYTHON)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
    OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG REQUIRED)
  file(GLOB_RECURSE binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
  nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE ${binding_sources})
  target_link_libraries(_core PRIVATE tensorprobe tensorprobe_warnings)
  install(TARGETS _core LIBRARY DESTINATION tensorprobe)
endif()

if(TENSORPROBE_FUZZ)
  add_executable(tensorprobe_fuzzer tests/fuzz/fuzzer.cpp tests/fuzz/parsers.cpp)
  target_link_libraries(tensorprobe_fuzzer PRIVATE tensorprobe)
  target_link_options(tensorprobe_fuzzer PRIVATE -fsanitize=fuzzer,address,undefined)
else()
  include(cmake/Native.cmake)
endif()

if(TENSORPROBE_TESTS)
  enable_testing()
  include(GoogleTest)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(tensorprobe_tests ${test_sources} tests/fuzz/parsers.cpp)
  target_compile_definitions(tensorprobe_tests PRIVATE
    TENSORPROBE_FUZZ_FINDINGS="${CMAKE_CURRENT_SOURCE_DIR}/tests/fuzz/found")
  target_compile_options(tensorprobe_tests PRIVATE -O1)
  target_link_libraries(tensorprobe_tests PRIVATE
    tensorprobe tensorprobe_library tensorprobe_warnings GTest::gmock GTest::gtest_main)
  gtest_discover_tests(tensorprobe_tests DISCOVERY_MODE PRE_TEST)
endif()
