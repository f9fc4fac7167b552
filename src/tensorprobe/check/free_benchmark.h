#pragma once

// Judges the results of calls that were run twice, and lists those that moved too far.

#include <map>
#include <set>

#include "tensorprobe/base/files.h"
#include "tensorprobe/check/movement.h"
#include "tensorprobe/check/preheat.h"

namespace tensorprobe {

struct MovedOutput {
  std::string record;
  int64_t index;
  bool is_backward;
  DType dtype;
  std::string dtype_name;  // As its framework spells it.
  Shape shape;
  double change;
  double input_change;
  std::string source;
};

class FreeBenchmark {
 public:
  // msprobe's title for the column of the perturbation depends on the framework.
  FreeBenchmark(FreeBenchmarkOptions options, std::string mode_title)
      : options_(options), mode_title_(std::move(mode_title)) {}

  // Its table goes into the folder. Calling it again for the same step does nothing.
  void begin_step(const Path& folder, int64_t step, int64_t rank);

  // Whether the call is also to be held against the CPU, for add_sample().
  bool takes_sample(std::string_view record, DType dtype);
  void add_sample(std::string_view record, DType dtype, double change, double change_on_cpu);

  // Returns whether it is flagged.
  bool judge(const MovedOutput& output);
  // The call raised an error on the changed inputs.
  void miss(std::string_view record, std::string_view reason);
  // Says what was checked and found.
  void sum_up();

 private:
  Preheat& preheat_of(std::string_view record, DType dtype);

  FreeBenchmarkOptions options_;
  std::string mode_title_;
  Path folder_;
  int64_t step_ = 0;
  int64_t rank_ = 0;
  int64_t steps_begun_ = 0;
  std::optional<OutputFile> table_;
  std::map<std::pair<std::string, DType>, Preheat> preheats_;
  std::set<std::string> announced_;
  int64_t checked_ = 0;
  int64_t flagged_ = 0;
  int64_t missed_ = 0;
};

}  // namespace tensorprobe
