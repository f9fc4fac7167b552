# The kernels and their C++ tests, for aarch64 with Debian's cross compiler. They run under qemu.

cmake_minimum_required(VERSION 3.22)
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(CMAKE_CXX_COMPILER aarch64-linux-gnu-g++)
project(tensorprobe_arm LANGUAGES CXX)

set(root "${CMAKE_CURRENT_SOURCE_DIR}/../..")
set(TENSORPROBE_WERROR ON)
include("${root}/cmake/Compiler.cmake")

file(GLOB sources CONFIGURE_DEPENDS "${root}/src/tensorprobe/kernels/*.cpp")
foreach(name base/number base/parallel tensor/dtype tensor/element_reader tensor/view)
  list(APPEND sources "${root}/src/tensorprobe/${name}.cpp")
endforeach()
add_executable(kernel_tests ${sources} "${root}/tests/cpp/kernels_test.cpp")
target_include_directories(kernel_tests PRIVATE "${root}/src")
set_kernel_options(kernel_tests)
# This drops the functions that read files, and their need of the rest of the library.
target_compile_options(kernel_tests PRIVATE -ffunction-sections -Wno-psabi)
target_link_options(kernel_tests PRIVATE LINKER:--gc-sections)
target_link_libraries(kernel_tests PRIVATE tensorprobe_warnings deflate fmt gtest gtest_main hwy z)

enable_testing()
# NEON alone, as on a Kunpeng 920; SVE; and SVE2 with the shortest and the longest vectors in use.
foreach(cpu neoverse-n1 a64fx,sve256=on max,sve128=on max,sve512=on)
  add_test(NAME ${cpu} COMMAND qemu-aarch64 -cpu ${cpu} $<TARGET_FILE:kernel_tests>)
endforeach()
