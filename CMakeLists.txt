cmake_minimum_required(VERSION 3.22)
project(tensorprobe VERSION 0.1.0 LANGUAGES CXX)

option(TENSORPROBE_PYTHON "Build the Python extension" OFF)
option(TENSORPROBE_TESTS "Build the C++ tests" OFF)
option(TENSORPROBE_FUZZ "Build the fuzzer, and all under sanitizers; it needs Clang" OFF)
set(TENSORPROBE_SANITIZE "" CACHE STRING "Build under these sanitizers, as in address,undefined")
option(TENSORPROBE_WERROR "Treat warnings as errors" OFF)

include(cmake/Compiler.cmake)
include(cmake/Dependencies.cmake)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/tensorprobe/*.cpp)
if(TENSORPROBE_FUZZ)
  list(FILTER library_sources EXCLUDE REGEX "/src/tensorprobe/(capture|check|cli|inspect|native|stream)/|check_answer")
  add_compile_options(-O1 -gline-tables-only -D_GLIBCXX_ASSERTIONS
    -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
elseif(TENSORPROBE_SANITIZE)
  add_compile_options(-O0 -g1 -UNDEBUG -D_GLIBCXX_ASSERTIONS
    -fsanitize=${TENSORPROBE_SANITIZE} -fno-sanitize-recover=all)
  add_link_options(-fsanitize=${TENSORPROBE_SANITIZE})
endif()
file(GLOB_RECURSE texts CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
  web/*.html web/*.css web/*.js python/tensorprobe/schemas/*.json
  src/tensorprobe/kernels/cuda/device/*.h src/tensorprobe/kernels/cuda/device/*.cu)
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp")
add_custom_command(OUTPUT "${embedded}"
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${texts}" "-DOUTPUT=${embedded}" -P cmake/Embed.cmake
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  DEPENDS ${texts} cmake/Embed.cmake
  VERBATIM)
add_library(tensorprobe STATIC ${library_sources} "${embedded}")
target_include_directories(tensorprobe PUBLIC src)
target_compile_definitions(tensorprobe PRIVATE TENSORPROBE_VERSION="${PROJECT_VERSION}")
set_kernel_options(tensorprobe)
target_link_libraries(tensorprobe
  PUBLIC fmt::fmt
  PRIVATE CLI11::CLI11 EXPAT::EXPAT hwy::hwy libdeflate libsqlite3 libxlsxwriter
          simdjson::simdjson OpenSSL::SSL Threads::Threads libyaml-cpp ZLIB::ZLIB
          ${CMAKE_DL_LIBS} tensorprobe_warnings)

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
    TENSORPROBE_TEST_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/tests")
  if(NOT TENSORPROBE_SANITIZE)
    target_compile_options(tensorprobe_tests PRIVATE -O1)
  endif()
  target_link_libraries(tensorprobe_tests PRIVATE
    tensorprobe tensorprobe_library tensorprobe_warnings GTest::gmock GTest::gtest_main)
  gtest_discover_tests(tensorprobe_tests DISCOVERY_MODE PRE_TEST)
endif()
