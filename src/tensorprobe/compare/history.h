#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <unordered_map>

#include "tensorprobe/compare/step_pair.h"

namespace tensorprobe {

// How many times the noise around it a value may have drifted.
inline constexpr double kDriftMargin = 4;

// What the earlier steps of one rank say about how far apart two sound runs may be by now.
class History {
 public:
  void begin_step(const StepPair& pair);
  void end_step(const StepPair& pair);

  // The most noise that any well-conditioned result has carried. That of gradients, which is often
  // far more, does not count for the forward pass.
  double ambient(Phase phase) const;
  void note_noise(Phase phase, double noise);

  // Whether training may have changed the model since the runs began.
  bool has_past() const { return has_unseen_past_ || has_trained_; }

  // Whether some steps before this one were not compared.
  bool has_unseen_past() const { return has_unseen_past_; }

  // The median error of the weight matrices in this step.
  double typical_drift() const { return typical_.error; }

  // Whether this step or an earlier one has a backward pass.
  bool is_training() const { return is_training_; }

  // Where noise first changed a discrete choice that may steer the program, such as an expert or
  // the next token. After that even the control flow may differ. Empty if it has not.
  const std::string& first_flip() const { return first_flip_; }
  bool has_flipped() const { return !first_flip_.empty(); }
  void note_flip(const std::string& record);

  // The relative error that a parameter or buffer is expected to have when it is used.
  double expected_drift(const std::string& name, const TensorInfo& tensor) const;
  void note_use(const std::string& name, double error);

  // The absolute error that the recorded shares of a parameter's gradient have had.
  double gradient_error(const std::string& name) const;
  void note_gradient(const std::string& name, double distance);

  // The largest relative error that a parameter's gradient has had at an optimizer's step.
  double worst_gradient_error(const std::string& name) const;
  // How far apart its updates may have taken a parameter, unseen by sketches.
  double hidden_distance(const std::string& name) const;
  void note_update(const std::string& name, double gradient_error, double hidden);

  // The largest distance in what the rank has received since this step's backward pass began.
  double reduction_error() const { return reduction_error_; }
  void note_delivery(double distance_of_gradients);

  // The largest share of its limit that a tensor's distance has reached in the steps before.
  double closest_call(const std::string& tensor) const;
  void note_close_call(const std::string& tensor, double share);

  // Gives each cause below another number, or kNone for one that is no more.
  void renumber(const std::function<size_t(size_t)>& number_of);

  // The first finding that the rank's values depend on, and the last that nothing has used yet.
  size_t cause = kNone;
  size_t dormant_cause = kNone;
  std::set<size_t> harmless_causes;  // They have so far changed no gradient, and no output.
  // For each buffer or parameter of a call that is given another setting: that finding.
  std::unordered_map<std::string, size_t> settings;

  // All that it holds, to be stored or sent.
  static auto fields(auto& self) {
    return std::tie(self.cause, self.dormant_cause, self.harmless_causes, self.settings,
                    self.last_step_, self.forward_noise_, self.backward_noise_, self.first_flip_,
                    self.is_training_, self.has_unseen_past_, self.has_trained_,
                    self.reduction_error_, self.typical_.error, self.typical_.rms, self.drift_,
                    self.used_, self.close_calls_, self.gradient_errors_,
                    self.worst_gradient_errors_, self.hidden_distances_);
  }

 private:
  struct Typical {
    double error = 0;
    double rms = 0;
  };

  static Typical median_weight(const StepPair& pair);
  void note_updates(const Graph& graph, const std::vector<size_t>& counterparts);

  std::optional<int64_t> last_step_;
  double forward_noise_ = 0;
  double backward_noise_ = 0;
  std::string first_flip_;
  bool is_training_ = false;
  bool has_unseen_past_ = false;
  bool has_trained_ = false;
  double reduction_error_ = 0;
  Typical typical_;
  std::unordered_map<std::string, double> drift_;  // As each optimizer step left it.
  std::unordered_map<std::string, double> used_;
  std::unordered_map<std::string, double> close_calls_;
  std::unordered_map<std::string, double> gradient_errors_;
  std::unordered_map<std::string, double> worst_gradient_errors_;
  std::unordered_map<std::string, double> hidden_distances_;
};

}  // namespace tensorprobe
