#pragma once

#include <deque>
#include <variant>

#include "tensorprobe/capture/live/live_check.h"
#include "tensorprobe/capture/reading.h"
#include "tensorprobe/capture/step_output.h"

namespace tensorprobe {

// Completes tensors, links them to their producers and writes records, all in the order in which
// they came. That is at once, unless an earlier tensor still waits for its device.
class RecordQueue {
 public:
  struct Mention {
    std::shared_ptr<TensorInfo> info;
    ReadingPtr reading;
    ReadingPtr expected;
    DType dtype;
    TensorPlace place;
    bool looks_for_producer;
    std::string name;         // "<record>.<slot>". An input needs none.
    bool is_output;           // Then the record is its producer,
    bool yields_to_producer;  // unless this is set and something earlier is.
    bool is_written;
  };

  RecordQueue(const Config& config, StepOutput& output, LiveCheck& check)
      : config_(config), output_(output), check_(check) {}

  void add(Mention mention);
  // `checked` is the call that owns the record, if the live check is to judge it.
  void add(std::shared_ptr<Record> record, Finality finality, Call* checked);

  // Handles all that no longer waits.
  void advance();
  size_t waiting() const { return events_.size(); }

  // Handles the rest without its values.
  void end_step();

 private:
  struct Finished {
    std::shared_ptr<Record> record;
    Finality finality;
    Call* checked;
  };

  void handle(Mention& mention);
  void handle(std::shared_ptr<Record> record, Finality finality, Call* checked);

  const Config& config_;
  StepOutput& output_;
  LiveCheck& check_;
  Producers producers_;
  std::deque<std::variant<Mention, Finished>> events_;
};

}  // namespace tensorprobe
