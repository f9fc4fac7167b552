#pragma once

#include <deque>
#include <variant>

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

  RecordQueue(const Config& config, StepOutput& output) : config_(config), output_(output) {}

  void add(Mention mention);
  void add(std::shared_ptr<Record> record, Finality finality);

  // Handles all that no longer waits.
  void advance();
  size_t waiting() const { return events_.size(); }

  // Handles the rest without its values.
  void end_step();

 private:
  using Finished = std::pair<std::shared_ptr<Record>, Finality>;

  void handle(Mention& mention);
  void handle(std::shared_ptr<Record> record, Finality finality);

  const Config& config_;
  StepOutput& output_;
  Producers producers_;
  std::deque<std::variant<Mention, Finished>> events_;
};

}  // namespace tensorprobe
