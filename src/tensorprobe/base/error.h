#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace tensorprobe {

// Bad input or a failed system call. The message names the file and the cause, and is fit to be
// shown to the user as it is.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace tensorprobe
