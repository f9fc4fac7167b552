# Every library comes from the system. Nothing is downloaded.

set(missing_packages "")

macro(require_package name debian_package)
  find_package(${name} QUIET)
  if(NOT ${name}_FOUND)
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

# For those whose CMake package is missing from Debian 12, or differs between versions.
macro(require_library name header debian_package)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY ${name})
  if(${name}_INCLUDE_DIR AND ${name}_LIBRARY)
    add_library(lib${name} UNKNOWN IMPORTED)
    set_target_properties(lib${name} PROPERTIES
      IMPORTED_LOCATION "${${name}_LIBRARY}"
      INTERFACE_INCLUDE_DIRECTORIES "${${name}_INCLUDE_DIR}")
  else()
    list(APPEND missing_packages ${debian_package})
  endif()
endmacro()

find_package(Threads REQUIRED)
require_package(CLI11 libcli11-dev)
require_package(EXPAT libexpat1-dev)
require_package(fmt libfmt-dev)
require_package(hwy libhwy-dev)
require_package(OpenSSL libssl-dev)
require_package(simdjson libsimdjson-dev)
require_package(ZLIB zlib1g-dev)

require_library(deflate libdeflate.h libdeflate-dev)
require_library(sqlite3 sqlite3.h libsqlite3-dev)
require_library(xlsxwriter xlsxwriter.h libxlsxwriter-dev)
require_library(yaml-cpp yaml-cpp/yaml.h libyaml-cpp-dev)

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
