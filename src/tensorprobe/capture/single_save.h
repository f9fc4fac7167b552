#pragma once

#include <map>
#include <optional>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/json.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

// Writes the files of msprobe's SingleSave: data/<tag>/step<S>/rank<R>/micro_step<M>/ holds each
// tensor as .npy, and their statistics in <tag>.json.
class SingleSaver {
 public:
  enum class Container : uint8_t { kNone, kList, kDict };
  using Tensors = std::vector<std::pair<std::string, View>>;  // By index or key, if in a container.

  explicit SingleSaver(const Path& root);

  int64_t next_micro_step(const std::string& tag) { return micro_steps_[tag]++; }
  void next_step();

  // A failure to write is reported, once, and not thrown.
  void save(const std::string& tag, int64_t rank, std::optional<int64_t> micro_step,
            Container container, const Tensors& tensors);
  void save_config(const Json& config);

 private:
  template <typename Work>
  void write(Work work);
  void set_earlier_run_aside(const std::string& tag, const std::string& rank);

  Path root_;
  int64_t step_ = 0;
  std::map<std::string, int64_t> micro_steps_;
  std::map<std::string, std::string> claimed_;  // The rank folder of each tag that has been saved.
  bool has_failed_ = false;
};

}  // namespace tensorprobe
