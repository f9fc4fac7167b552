# The executable, the library for engines, and their CMake package. None of it needs Python.

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# A wheel has none of this. Beside the tests it is built, but installed only as a component by name.
set(unless_built "")
set(unless_installed "")
if(TENSORPROBE_PYTHON)
  set(unless_installed EXCLUDE_FROM_ALL)
  if(NOT TENSORPROBE_TESTS)
    set(unless_built EXCLUDE_FROM_ALL)
  endif()
endif()
set(component COMPONENT native ${unless_installed})

# It is shared, and exports only native.h, since an engine may have its own Highway or fmt.
add_library(tensorprobe_library SHARED ${unless_built} src/native/library.cpp)
add_library(tensorprobe::tensorprobe ALIAS tensorprobe_library)
target_include_directories(tensorprobe_library INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>" "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_compile_features(tensorprobe_library INTERFACE cxx_std_17)
target_link_options(tensorprobe_library PRIVATE
  "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exported.map" LINKER:--no-undefined)
set_target_properties(tensorprobe_library PROPERTIES
  EXPORT_NAME tensorprobe VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})

set(startup_script python/tensorprobe/_startup/sitecustomize.py)
set(startup_folder "${CMAKE_INSTALL_DATADIR}/tensorprobe/startup")
file(RELATIVE_PATH startup_from_executable
  "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_DATADIR}/tensorprobe/startup")
configure_file(${startup_script} startup/sitecustomize.py COPYONLY)
add_executable(tensorprobe_command ${unless_built} src/native/main.cpp)
add_executable(tensorprobe::command ALIAS tensorprobe_command)
target_compile_definitions(tensorprobe_command PRIVATE
  TENSORPROBE_STARTUP_FOLDER="${startup_from_executable}")
set_target_properties(tensorprobe_command PROPERTIES EXPORT_NAME command)

foreach(target tensorprobe_library tensorprobe_command)
  target_link_libraries(${target} PRIVATE tensorprobe tensorprobe_warnings)
  target_link_options(${target} PRIVATE LINKER:--as-needed)
  # Libraries from outside the system's folders are found where they were at build time.
  set_target_properties(${target} PROPERTIES OUTPUT_NAME tensorprobe INSTALL_RPATH_USE_LINK_PATH ON)
endforeach()

set(package_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tensorprobe")
write_basic_package_version_file(tensorprobeConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(TARGETS tensorprobe_library tensorprobe_command EXPORT tensorprobe
  LIBRARY ${component} RUNTIME ${component})
install(FILES src/tensorprobe/native.h
  DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/tensorprobe" ${component})
install(FILES ${startup_script} DESTINATION "${startup_folder}" ${component})
install(EXPORT tensorprobe NAMESPACE tensorprobe:: FILE tensorprobeConfig.cmake
  DESTINATION "${package_folder}" ${component})
install(FILES "${PROJECT_BINARY_DIR}/tensorprobeConfigVersion.cmake"
  DESTINATION "${package_folder}" ${component})
