# Every library comes from the system. Nothing is downloaded.

set(missing_packages "")

macro(require_package name debian_package)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
require_package(CLI11 libcli11-dev)
require_package(fmt libfmt-dev)
require_package(hwy libhwy-dev)
require_package(simdjson libsimdjson-dev)
require_package(ZLIB zlib1g-dev)

# Debian 12's libdeflate has no CMake package.
find_path(LIBDEFLATE_INCLUDE_DIR libdeflate.h)
find_library(LIBDEFLATE_LIBRARY deflate)
if(LIBDEFLATE_INCLUDE_DIR AND LIBDEFLATE_LIBRARY)
  add_library(libdeflate UNKNOWN IMPORTED)
  set_target_properties(libdeflate PROPERTIES
    IMPORTED_LOCATION "${LIBDEFLATE_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${LIBDEFLATE_INCLUDE_DIR}")
else()
  list(APPEND missing_packages libdeflate-dev)
endif()

if(TENSORPROBE_TESTS)
  require_package(GTest libgmock-dev)
endif()

if(TENSORPROBE_PYTHON)
  find_package(Python 3.10 QUIET COMPONENTS Interpreter Development.Module)
  if(NOT Python_FOUND)
    list(APPEND missing_packages python3-dev)
  endif()
endif()

if(missing_packages)
  list(JOIN missing_packages " " names)
  message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu, install them with:\n"
                      "  sudo apt-get install ${names}\n")
endif()
