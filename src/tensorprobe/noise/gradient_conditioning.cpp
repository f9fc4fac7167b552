#include "tensorprobe/noise/gradient_conditioning.h"

#include <algorithm>
#include <cmath>

#include "tensorprobe/noise/measurement.h"

namespace tensorprobe {
namespace {

using enum Family;

// A parameter's gradient is a sum over the batch, whose errors have much in common.
constexpr double kBatchSlack = 1.4;

// One gradient, with what its rules have in common.
class Rules {
 public:
  Rules(const Differentiation& call, const Operand& gradient, double rounding)
      : call_(call),
        forward_(call.forward),
        incoming_(call.incoming[0]),
        gradient_(gradient),
        rounding_(rounding) {}

  Expectation apply() {
    const Family family = forward_.family;
    if (family == kMove && forward_.inputs.size() > 1)
      return expect_moved(call_.incoming, gradient_);
    if (family == kMove || family == kSum) return summed();
    if (family == kReduction || family == kMean) return spread_out();
    if (family == kRandom) return scaled(0);
    if (family == kKinked && call_.result) return kink();
    if (call_.input == nullptr || !call_.result) return unknown();
    switch (family) {
      case kProduct:
      case kContraction:
      case kAddProduct:
        return product();
      case kQuotient:
      case kPower:
      case kLogarithm:
        return power();
      case kActivation:
      case kSoftStep:
      case kPeriodic:
        return activation();
      case kNormalization:
        return normalization();
      case kExponential:
        return exponential();
      case kLogLikelihood:
        return log_likelihood();
      case kAttention:
        return forward_.inputs.size() < 3 ? unknown() : attention();
      default:
        return unknown();
    }
  }

 private:
  double size() const { return std::max(expected_.natural, gradient_.norm); }

  // The incoming error, in a gradient that would have this norm without cancellation.
  Expectation& scaled(double natural, double slack = 1) {
    expected_.natural = natural;
    for (const Operand& part : call_.incoming) expected_.inherit(part, size(), slack);
    return expected_;
  }

  Expectation spread_out() {
    expected_.inherit(incoming_.as_measured(), gradient_.norm);
    expected_.level = incoming_.noise.level;
    return expected_;
  }

  // The gradients of linear operators do not depend on the forward values.
  Expectation summed() {
    for (const Operand& part : call_.incoming) {
      expected_.natural = std::hypot(expected_.natural, part.norm);
    }
    const double gain = expected_.natural > 0 ? size() / expected_.natural : 1;
    for (const Operand& part : call_.incoming) {
      const bool is_reduced = gradient_.count() < part.count();
      const double distance = is_reduced ? part.error() * part.norm : part.noise.distance;
      expected_.add(distance * gain, part.noise.slack * sum_slack(part));
      expected_.level = std::max(expected_.level, part.noise.level);
      expected_.worst = std::max(expected_.worst, part.noise.worst);
    }
    return expected_;
  }

  // For an operator that scales with each input, the slope is about the ratio of the two sizes.
  double proportional() const {
    if (call_.input == nullptr || !call_.result || call_.input->norm == 0) return incoming_.norm;
    return incoming_.norm * call_.result->rms() / call_.input->rms();
  }

  // The rows of a sum may be copies of each other, errors and all.
  double sum_slack(const Operand& terms) const {
    return std::clamp(std::pow(terms.count() / gradient_.count(), 0.2), 1.0, 4.0);
  }

  // An error as large as this one is drift, which is much the same in every row.
  double batch_slack(const Operand& other) const {
    constexpr double kLeastDrift = 0.03;
    if (is_of_first_input()) return 1;
    const double rows = std::sqrt(incoming_.count() * other.count() / gradient_.count());
    return other.error() > kLeastDrift ? std::clamp(std::pow(rows, 0.25), kBatchSlack, 4.0)
                                       : kBatchSlack;
  }

  bool is_of_first_input() const { return call_.input == forward_.inputs.data(); }

  Expectation product() {
    const Operands factors = forward_.factors();
    if (call_.input < factors.data() || call_.input > &factors.back()) return summed();
    if (factors.size() < 2) return scaled(0);
    const Operand& other = factors[call_.input == factors.data() ? 1 : 0];
    const double terms = forward_.terms_per_element(call_.result->count());
    const double alpha = std::abs(forward_.number({"kwargs.alpha"}).value_or(1));
    const double natural = incoming_.norm * other.rms() * std::sqrt(terms) * alpha;
    if (forward_.family == kProduct) {
      const double slack = sum_slack(incoming_);
      scaled(natural, slack * overlap_slack(other))
          .inherit(other, size(), slack * overlap_slack(incoming_));
    } else {
      expected_.natural = natural;
      expected_.inherit_through_sums(is_of_first_input() ? incoming_.as_measured() : incoming_,
                                     gradient_.norm,
                                     batch_slack(other) * outlier_slack(incoming_, other));
      // A gradient may lie in a few rows, and those may be the noisiest of the other factor.
      const double overlap =
          is_of_first_input() ? 1 : std::sqrt(overlap_slack(incoming_) * overlap_slack(other));
      expected_.inherit_through_sums(as_cast(other, rounding_), gradient_.norm,
                                     batch_slack(other) * overlap);
      // Gradients have less in common from step to step than activations do.
      if (is_of_first_input()) expected_.allow_drift(other, terms / 3);
    }
    return expected_;
  }

  Expectation power() {
    const bool is_linear = forward_.family == kQuotient && is_of_first_input();
    if (is_linear && forward_.inputs.size() == 1) return scaled(0);
    const double power = forward_.family == kPower ? forward_.exponent() : -1;
    const double slack = forward_.family == kPower && power < 0
                             ? 1.2 * forward_.pole_slack(*call_.result)
                         : power < 1 ? 1.5
                                     : 1;
    scaled(forward_.family == kLogarithm ? 0 : proportional(), slack);
    for (const Operand& input : forward_.inputs.subspan(is_linear ? 1 : 0)) {
      expected_.inherit(input, size() * std::abs(power - 1), slack);
    }
    return expected_;
  }

  Expectation activation() {
    const Operand& input = forward_.inputs[0];
    const bool is_soft_step = forward_.family == kSoftStep;
    scaled(is_soft_step ? 0 : std::sqrt(incoming_.norm * gradient_.norm));
    // The slope moves with the input, and is often computed from the rounded result.
    const double curvature = is_soft_step ? size() : size() / 2;
    expected_.add(input.spread() * curvature, input.noise.slack);
    expected_.add(rounding_ * size());
    return expected_;
  }

  // Noise of relative size e carries about a share e of the elements across the kink, and each of
  // those changes by its whole value. A few may cross however small e is.
  Expectation kink() {
    scaled(std::sqrt(incoming_.norm * gradient_.norm));
    double error = 0;
    double slack = 1;
    for (const Operand& input : forward_.inputs) {
      if (input.noise.distance == 0) continue;
      error = std::max(error, input.error());
      slack = std::max(slack, std::sqrt(input.noise.slack));
    }
    if (error == 0) return expected_;
    // Rivals for a maximum lie closer together than values lie to zero.
    const bool has_rivals = gradient_.count() > incoming_.count();
    expected_.add(std::sqrt(error * (has_rivals ? 4 : 0.3)) * incoming_.norm, slack);
    const double flips = expected_.typical;
    const bool is_rare = !has_rivals && error * slack * gradient_.count() < 0.03;
    expected_.allow(std::hypot((is_rare ? 1.1 : 2) * peak_of(*incoming_.tensor), 2 * flips));
    return expected_;
  }

  Expectation normalization() {
    const bool is_parameter = call_.input->count() < forward_.inputs[0].count();
    scaled(is_parameter ? incoming_.norm : proportional(),
           is_parameter ? sum_slack(incoming_) : 1.1);
    // The input's gradient depends on the input only through sums over a row. The shorter the
    // rows, the more that counts, and the further below the others the smallest spread lies.
    const double group = forward_.group_size();
    const double share = is_parameter ? 1 : std::max(0.25, 2 / std::sqrt(group));
    const bool is_magnified =
        share > 0.5 && !is_parameter && call_.result->error() > forward_.inputs[0].error();
    expected_.inherit(is_magnified ? *call_.result : forward_.inputs[0], size() * share,
                      (is_parameter ? 1 : 2) * (1 + 2 / group));
    if (call_.result->count() < forward_.inputs[0].count()) {  // A spread or a loss.
      for (const Operand& input : forward_.inputs) {
        const double gain =
            input.rms() / std::min(call_.result->rms(), std::sqrt(call_.result->rms()));
        if (std::isfinite(gain)) expected_.inherit(input, size() * gain);
      }
    } else if (is_parameter) {
      // The gradient may lie in just the rows that are small, and so noisy.
      expected_.allow(3 * forward_.inputs[0].noise.worst * size());
      // PyTorch's kernels for the CPU add up the rows in the input's own dtype.
      if (incoming_.tensor->device == "cpu" &&
          typical_rounding(*forward_.inputs[0].tensor) > kWideRounding) {
        const double rows = incoming_.count() / gradient_.count();
        expected_.add(rounding_ * std::sqrt(rows) * size());
        expected_.allow(std::min(1.0, 2 * rounding_ * rows) * size());
      }
    } else {
      expected_.allow(std::max(forward_.inputs[0].noise.worst, incoming_.noise.worst) * size());
      for (const Operand& scale : forward_.inputs.subspan(1)) {
        const double part = std::min(1.0, scale.rms() / call_.result->rms());
        if (std::isfinite(part)) expected_.inherit(scale, size() * part);
      }
      // Those sums are of products, which may underflow where the gradient itself does not.
      if (parse_dtype(incoming_.tensor->dtype) == DType::kFloat16) {
        const double products = incoming_.rms() * forward_.inputs[0].rms();
        expected_.add(typical_rounding(DType::kFloat16, products) * size() / std::sqrt(group), 2);
      }
    }
    return expected_;
  }

  // Softmax's gradient is a difference of two terms of the size of result times incoming.
  Expectation exponential() {
    scaled(incoming_.norm * call_.result->rms());
    expected_.inherit(*call_.result, size());
    return expected_;
  }

  // The labels have no error. Where each gets little probability, they are most of the gradient.
  double share_of_probabilities(double rows) const {
    const TensorInfo& tensor = *gradient_.tensor;
    if (incoming_.count() != 1 || !tensor.max || !tensor.min) return 1;
    const double label = incoming_.norm / rows;
    const bool are_all_missed = std::abs(to_double(*tensor.min) + label) < 0.1 * label &&
                                gradient_.norm > 0.9 * label * std::sqrt(rows);
    return are_all_missed
               ? std::min(1.0, std::sqrt(std::abs(to_double(*tensor.max)) / label + 0.05))
               : 1;
  }

  // The gradient is a probability less a label.
  Expectation log_likelihood() {
    const Operand& scores = forward_.inputs[0];
    const Shape& shape = scores.tensor->shape;
    const double classes = shape.empty() ? 1 : static_cast<double>(std::ranges::max(shape));
    const double rows = std::max(1.0, scores.count() / classes / incoming_.count());
    scaled(incoming_.count() == scores.count() ? incoming_.norm : 0);
    expected_.add(std::min(scores.spread(), 1.0) * size() * share_of_probabilities(rows),
                  scores.noise.slack);
    expected_.add(rounding_ *
                  std::max(size() * std::log(classes), incoming_.norm / std::sqrt(rows)));
    return expected_;
  }

  Expectation attention() {
    const Operands inputs = forward_.inputs;
    const auto position = static_cast<size_t>(call_.input - inputs.data());
    const double values = std::max(inputs[2].rms(), call_.result->rms());
    const double other = position < 2 ? inputs[1 - position].rms() * forward_.score_scale() : 1;
    expected_.natural = incoming_.norm * call_.result->rms() * (position == 2 ? 1 / values : other);
    // The gradient of the scores is a difference of two terms, and sums to zero in each row. What
    // cancels in it also cancels in much of the inherited error, but not in its own rounding.
    const double inherited = std::sqrt(size() * gradient_.norm);
    expected_.inherit(incoming_, inherited);
    if (position != 2) expected_.inherit(as_cast(inputs[2], rounding_), inherited);
    // The gradient may lie in a few rows, and those may have the noisiest queries.
    if (position < 2) {
      expected_.inherit(as_cast(inputs[1 - position], rounding_), inherited,
                        position == 1 ? overlap_slack(incoming_) : 1);
    }
    const double slack = std::max(inputs[0].noise.slack, inputs[1].noise.slack);
    expected_.add(std::min(forward_.score_spread(rounding_), 1.0) * inherited, slack);
    expected_.add(rounding_ * size());
    return expected_;
  }

  Expectation unknown() {
    const bool is_vector = (call_.input != nullptr || gradient_.count() < incoming_.count()) &&
                           gradient_.tensor->shape.size() <= 1;
    scaled(is_vector && !is_of_first_input() ? incoming_.norm : 0, kUnknownSlack);
    if (call_.result) expected_.inherit(*call_.result, size(), kUnknownSlack);
    if (!forward_.inputs.empty()) expected_.inherit(forward_.inputs[0], size(), kUnknownSlack);
    expected_.add(rounding_ * size(), kUnknownSlack);
    return expected_;
  }

  const Differentiation& call_;
  const Invocation& forward_;
  const Operand& incoming_;
  const Operand& gradient_;
  double rounding_;
  Expectation expected_;
};

}  // namespace

Expectation expect_gradient(const Differentiation& call, const Operand& gradient, double rounding) {
  Expectation expected;
  if (gradient.count() == 0) return expected;
  if (!call.incoming.empty()) expected = Rules(call, gradient, rounding).apply();
  expected.add(rounding * gradient.norm);
  if (rounding < kWideRounding) expected.add(rounding * expected.natural);
  return expected;
}

}  // namespace tensorprobe
