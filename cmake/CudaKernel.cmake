# The CUDA kernel goes into the library as text, which NVRTC compiles at run time.

file(GLOB kernel_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}"
  src/tensorprobe/kernels/cuda/device/*.h src/tensorprobe/kernels/cuda/device/*.cu)
set(embedded_kernel "${CMAKE_CURRENT_BINARY_DIR}/kernel_files.cpp")
add_custom_command(OUTPUT "${embedded_kernel}"
  COMMAND "${CMAKE_COMMAND}" "-DFILES=${kernel_files}" "-DOUTPUT=${embedded_kernel}"
          -P cmake/EmbedKernel.cmake
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  DEPENDS ${kernel_files} cmake/EmbedKernel.cmake
  VERBATIM)
target_sources(tensorprobe PRIVATE "${embedded_kernel}")
target_link_libraries(tensorprobe PRIVATE ${CMAKE_DL_LIBS})
