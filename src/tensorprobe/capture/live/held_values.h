#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "tensorprobe/capture/call.h"
#include "tensorprobe/capture/reading.h"
#include "tensorprobe/capture/step_output.h"

namespace tensorprobe {

// A tensor's values, wherever they lie.
class HeldValues {
 public:
  using Visitor = std::function<void(const View&)>;

  virtual ~HeldValues() = default;
  // Brings them to the host. It calls nothing if they are gone.
  virtual void visit(const Visitor& take) const = 0;
};
using HeldPtr = std::shared_ptr<const HeldValues>;

// The ways in which an adapter can keep a tensor at hand.
struct HoldOffer {
  bool is_judged_later = false;  // The program goes on before the call is judged.
  std::function<HeldPtr()> borrow;
  std::function<HeldPtr()> copy_on_device;  // It may give null.
};

// Whether a call is worth keeping is known only when it is over, and by then it may have
// overwritten its inputs. So those that it might write are copied beforehand, and the rest are
// borrowed.
class Holdings {
 public:
  struct Tensor {
    std::string slot;
    std::shared_ptr<TensorInfo> info;
    ReadingPtr reading;
    HeldPtr values;  // Null if there was no room for a copy.
    bool is_borrowed;
  };

  void hold(const Call& call, std::string_view slot, bool is_input, const TensorSource& source,
            const HoldOffer& offer);
  std::vector<Tensor> release(const Call& call);
  void clear();

 private:
  HeldPtr copy(const TensorSource& source, const HoldOffer& offer);

  uint64_t copied_bytes_ = 0;  // Before the map, whose copies count themselves out.
  std::unordered_map<int64_t, std::vector<Tensor>> by_serial_;
};

// Writes the tensors' files, and names them in the record. Returns the slots whose values were
// lost.
std::vector<std::string> save_held(const Record& record, std::span<const Holdings::Tensor> tensors,
                                   StepOutput& output);

}  // namespace tensorprobe
