#pragma once

#include <dlfcn.h>

#include <string>
#include <utility>

#include "tensorprobe/base/error.h"

namespace tensorprobe::cuda {

// A library that is loaded at run time. It is never unloaded, which CUDA's do not survive.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::string name)
      : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail("{}", dlerror());
  }

  const std::string& name() const { return name_; }

  void* symbol(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) fail("{} is too old: it has no {}", name_, name);
    return address;
  }

 private:
  std::string name_;
  void* handle_;
};

// A function that returns a status, as all of CUDA's do. 0 is success.
template <typename... Arguments>
struct Function {
  Function(const SharedLibrary& library, const char* symbol)
      : name(symbol), call(reinterpret_cast<int (*)(Arguments...)>(library.symbol(symbol))) {}

  const char* name;
  int (*call)(Arguments...);
};

}  // namespace tensorprobe::cuda
