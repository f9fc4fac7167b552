#pragma once

#include <optional>
#include <string>
#include <unordered_map>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// An error counts as noise up to this many times the one expected.
inline constexpr double kTolerance = 4;

// What the earlier steps of one rank say about how far apart two sound runs may be by now.
class History {
 public:
  void begin_step(const StepPair& pair);
  void end_step(const StepPair& pair);

  // The most noise that any well-conditioned result has carried.
  double ambient() const { return ambient_; }
  void note_noise(double noise) { ambient_ = std::max(ambient_, noise); }

  // Whether training may have changed the model since the runs began.
  bool has_past() const { return has_unseen_past_ || has_trained_; }

  // Whether noise has changed a discrete choice, after which even control flow may differ.
  bool has_flipped() const { return has_flipped_; }
  void note_flip() { has_flipped_ = true; }

  // The relative error that a parameter or buffer is expected to have when it is used.
  double expected_drift(const std::string& name, const TensorInfo& tensor) const;
  void note_use(const std::string& name, double error);

  // The absolute error that the recorded shares of a parameter's gradient have had.
  double gradient_error(const std::string& name) const;
  void note_gradient(const std::string& name, double distance);

 private:
  void note_updates(const Graph& graph, const std::vector<size_t>& counterparts);

  std::optional<int64_t> last_step_;
  double ambient_ = 0;
  bool has_flipped_ = false;
  bool has_unseen_past_ = false;  // Some steps before this one were not compared.
  bool has_trained_ = false;
  double typical_drift_ = 0;
  std::unordered_map<std::string, double> drift_;  // As each optimizer step left it.
  std::unordered_map<std::string, double> used_;
  std::unordered_map<std::string, double> gradient_errors_;
};

}  // namespace tensorprobe
