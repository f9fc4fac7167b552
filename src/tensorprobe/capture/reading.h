#pragma once

#include <memory>

#include "tensorprobe/capture/config.h"
#include "tensorprobe/capture/producers.h"
#include "tensorprobe/recording/record.h"

namespace tensorprobe {

class HeldValues;
struct Shard;

// What was found in a tensor's values at one moment. All records of those values share it. For a
// tensor on an accelerator it is done only when the device's results have been fetched.
struct Reading {
  struct Save {
    std::shared_ptr<TensorInfo> info;
    std::string name;
  };

  bool is_done = false;
  std::optional<Summary> summary;  // Absent if it is done and has failed.
  uint64_t content = 0;
  std::optional<Placement> placement;
  Shape box;  // The values' shape within that placement, if it has more axes than the tensor.
  std::vector<Save> saves;               // The files that wait for its values.
  std::weak_ptr<const HeldValues> copy;  // While a live check has one.

  void complete(const Summary& found);
  // By the indices of its placement.
  Summary summarize(const View& values, SummaryOptions options) const;
};
using ReadingPtr = std::shared_ptr<Reading>;

// One that is still to be done.
ReadingPtr reading_for(const TensorInfo& info);
void set_shard_shape(TensorInfo& info, const Shape& box);

// A tensor as the adapter found it.
struct TensorSource {
  std::shared_ptr<TensorInfo> info;  // All but what follows from the values.
  std::optional<DType> dtype;        // Of the values.
  const std::byte* data = nullptr;   // Null for a tensor on an accelerator.
  TensorPlace place;
  ReadingPtr reading;                  // If null, the recorder reads the values and sets it.
  std::shared_ptr<const Shard> shard;  // If the adapter has found that out with the values.
};

// Fills in what follows from the values.
void describe_values(const Summary& summary, DType dtype, SummaryMode mode, TensorInfo& info);

}  // namespace tensorprobe
