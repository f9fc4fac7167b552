#pragma once

#include <functional>
#include <memory>

#include "tensorprobe/capture/call.h"

namespace tensorprobe {

// The flag of a device that clamps what overflows. It stays up until it is lowered.
struct OverflowFlag {
  std::function<bool()> is_up;
  std::function<void()> lower;
  std::function<void()> hoist;
};

// Finds the calls that raise the flag. For that it must be down when a call begins. But loss
// scalers read it too, so it is put back up afterwards.
class Saturation {
 public:
  void use(std::shared_ptr<OverflowFlag> flag) { flag_ = std::move(flag); }
  bool is_on() const { return flag_ != nullptr; }

  void enter(Call& call);
  void leave(Call& call);
  // Leaves the flag as the program would have found it.
  void restore();

 private:
  std::shared_ptr<OverflowFlag> flag_;
  bool is_owed_ = false;       // We have lowered it.
  bool is_explained_ = false;  // It was up when we last looked.
};

}  // namespace tensorprobe
