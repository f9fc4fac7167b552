#pragma once

// Checks the calls that running jobs send.

#include "tensorprobe/check/checker.h"

namespace tensorprobe {

struct OnlineHooks {
  std::function<void(const std::string& place)> on_ready;
  std::function<void(const CheckedCall&)> on_failure;  // As soon as it is known.
};

// Returns when every stream has ended, and each awaited rank has had one. With no such ranks it
// awaits one stream.
void check_online(Checker& checker, const OnlineHooks& hooks);

}  // namespace tensorprobe
