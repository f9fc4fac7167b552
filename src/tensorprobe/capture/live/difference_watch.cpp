#include "tensorprobe/capture/live/difference_watch.h"

#include <algorithm>
#include <cmath>
#include <tuple>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/compiled_names.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// Inputs that are further apart do not agree, whatever made them so.
constexpr double kMostNoise = 0.1;
// For how many calls a doubt stays open.
constexpr int64_t kPatience = 32;
// An input may be this many times as noisy as the results that have been seen.
constexpr double kNoiseGain = 8;
constexpr double kTf32Rounding = 0x1p-11;

// What a call is handed only to fill.
bool is_destination(const Leaf& leaf, Nature nature) {
  if (leaf.slot == "kwargs.out" || leaf.slot.starts_with("kwargs.out.")) return true;
  if (nature != Nature::kOpaque && nature != Nature::kExchanges) return false;
  return nature_of({.name = producer_of(*leaf.tensor)}) == Nature::kAllocates;
}

double rounding_in(const TensorPair& pair) {
  return std::max(rounding_of(*pair.target->tensor), rounding_of(*pair.golden));
}

Gap gap_of(const TensorPair& pair) {
  return {pair.golden, pair.measured.size, pair.measured.error()};
}

// A call may take and return float32, and still multiply in a narrower type.
double inner_rounding(const Record& record, const TensorInfo& result, Nature nature) {
  if (nature != Nature::kComputes && nature != Nature::kOpaque) return 0;
  const std::optional<DType> dtype =
      parse_dtype(record.autocast.substr(record.autocast.rfind(':') + 1));
  if (dtype) return traits(*dtype).rounding_unit;
  return result.device.starts_with("cuda") && result.dtype.ends_with("float32") ? kTf32Rounding : 0;
}

// A result may have underflowed in float16, and been handed over in float32.
double underflow_rounding(Leaves call, const TensorInfo& result) {
  const auto is_float16 = [](const Leaf& leaf) {
    return leaf.tensor != nullptr && parse_dtype(leaf.tensor->dtype) == DType::kFloat16;
  };
  return std::ranges::any_of(call, is_float16) ? float16_rounding(rms_of(result)) : 0;
}

std::string_view hint_for(Nature nature) {
  if (nature == Nature::kDraws) return "; it draws random numbers, so seed both runs alike";
  return nature == Nature::kExchanges ? "; the cause may lie on another rank" : "";
}

}  // namespace

bool DifferenceWatch::begin_step(const Config& config, int64_t step, int64_t rank,
                                 StepOutput& output) {
  step_ = step;
  try {
    const Trace& trace = golden_.emplace(config.bench_path, step, rank).trace();
    const std::string folder = trace.folder.string();
    by_checksum_ = golden_->has_checksums(config.summary_mode);
    if (trace.records.empty()) fail("{}: it has no records", folder);
    if (!by_checksum_ && !trace.is_ours) {
      fail(R"({}: it has no sketches, so both runs need the "summary_mode" "md5", or both "xor")",
           folder);
    }
    if (!by_checksum_ && config.summary_mode != SummaryMode::kStatistics) {
      output.report(
          folder +
          R"(: it has no checksums of this "summary_mode", so calls are compared within noise)");
    }
    for (const std::string& problem : trace.problems) output.report(problem);
  } catch (const std::exception& error) {
    golden_.reset();
    // A job may go on for many steps after the golden one's last.
    if (!std::exchange(has_lacked_step_, true)) {
      output.report(
          fmt::format(R"("bench_path" cannot be used in step {}: {}; the job goes on unchecked)",
                      step, error.what()));
    }
    return false;
  }
  has_lacked_step_ = false;
  return true;
}

void DifferenceWatch::end_step() {
  doubts_.clear();
  forwards_.clear();
  tainted_.clear();
  golden_.reset();
}

bool DifferenceWatch::agrees(const Record& record, const TensorPair& input) const {
  if (by_checksum_) return input.is_same();
  const Measurement& measured = input.measured;
  const TensorInfo& own = *input.target->tensor;
  if (own.shape != input.golden->shape || !own.unread.empty() || !input.golden->unread.empty()) {
    return false;
  }
  if (!measured.differs) return true;
  // The gradients of kinks, and adaptive optimizers, turn noise into about its square root.
  const double noise = std::max(ambient_, rounding_in(input));
  const bool is_amplified = record.phase != Phase::kForward || !own.parameter.empty();
  const double most = std::min(kMostNoise, kNoiseGain * (is_amplified ? std::sqrt(noise) : noise));
  return input.is_float() && measured.error() <= most && !tainted_.contains(producer_of(own));
}

// From what a call reads besides its inputs: other ranks' tensors, or the weights of inner modules.
double DifferenceWatch::unseen_noise(const Subject& subject, const Entry& entry) const {
  const bool lacks_forward = entry.record->is_gradient && subject.forward == nullptr;
  const bool reads_more = subject.nature == Nature::kExchanges || subject.call.has_children ||
                          names_compiled_code(subject.call.stem);
  const double inherited = subject.forward != nullptr ? subject.forward->gaps.least_noise : 0;
  return std::max(inherited, reads_more || lacks_forward ? ambient_ : 0);
}

std::optional<DifferenceWatch::Match> DifferenceWatch::try_match(const Subject& subject,
                                                                 Entry& entry) const {
  const auto inputs = pair_inputs(subject.leaves, entry.leaves);
  if (!inputs || !entry.record->has_inputs || !entry.record->has_outputs) return std::nullopt;
  Match match{.entry = &entry};
  match.floats_differ = subject.forward != nullptr && subject.forward->floats_differ;
  double& least = match.gaps.least_noise = unseen_noise(subject, entry);
  for (const TensorPair& input : *inputs) {
    if (input.golden->requires_grad) match.differentiable.push_back(input.golden);
    if (is_destination(*input.target, subject.nature)) continue;
    if (!agrees(subject.call.record, input)) return std::nullopt;
    if (by_checksum_ || !input.is_float()) continue;
    match.input_error += input.measured.error();
    match.floats_differ |= input.measured.differs;
    match.gaps.inputs.push_back(gap_of(input));
    least = std::max({least, rounding_in(input), input.measured.is_known() ? 0 : ambient_});
  }

  // A number that the program read out of a tensor carries its noise.
  const double slack = std::min(kNoiseGain * ambient_, kMostNoise);
  match.argument = other_argument(subject.leaves, entry.leaves, slack, golden_->trace().is_ours);
  if (match.argument.empty()) {
    const double error = argument_error(subject.leaves, entry.leaves);
    least = std::max(least, error);
    match.floats_differ |= error > 0;
  } else if (inputs->empty() || entry.is_paired || extras_.contains(subject.call.record.name)) {
    return std::nullopt;
  }
  judge_outputs(subject, match);
  if (!match.argument.empty() && match.has_other_shape) return std::nullopt;
  // msprobe's records show too little of the arguments to tell an extra call by them.
  if (!golden_->trace().is_ours && entry.is_paired && !match.fault.empty()) return std::nullopt;
  return match;
}

bool DifferenceWatch::is_noise(const Subject& subject, const Match& match,
                               const TensorPair& output) const {
  if (output.measured.mismatch != Mismatch::kNo) return false;
  const Record& record = subject.call.record;
  // An optimizer may give a whole step to a gradient that is only noise.
  if (record.kind == RecordKind::kUpdate && match.floats_differ) return true;
  const Gap* input = nullptr;
  if (const Match* forward = subject.forward) {
    const std::string_view slot = output.target->slot;
    const auto at = static_cast<size_t>(parse_index(slot.substr(slot.find('.') + 1)).value_or(0));
    for (const Gap& gap : forward->gaps.inputs) {
      if (at < forward->differentiable.size() && gap.tensor == forward->differentiable[at])
        input = &gap;
    }
  }
  return output.measured.error() <=
         allowed_error(record, match.gaps, gap_of(output),
                       subject.forward != nullptr ? &subject.forward->gaps : nullptr, input);
}

void DifferenceWatch::judge_outputs(const Subject& subject, Match& match) const {
  const std::vector<TensorPair> outputs = pair_outputs(subject.leaves, match.entry->leaves);
  for (const TensorPair& output : outputs) {
    if (by_checksum_ || !output.is_float()) continue;
    match.gaps.outputs.push_back(gap_of(output));
    match.gaps.least_noise =
        std::max({match.gaps.least_noise, rounding_in(output),
                  underflow_rounding(subject.leaves, *output.golden),
                  underflow_rounding(match.entry->leaves, *output.golden),
                  inner_rounding(subject.call.record, *output.target->tensor, subject.nature),
                  inner_rounding(*match.entry->record, *output.golden, subject.nature)});
  }
  for (const TensorPair& output : outputs) {
    const TensorInfo& own = *output.target->tensor;
    const bool has_other_shape = own.shape != output.golden->shape;
    match.has_other_shape |= has_other_shape;
    if (!has_other_shape) {
      const bool is_known = by_checksum_ ? !own.checksum.empty() && !output.golden->checksum.empty()
                                         : output.measured.is_known();
      if (!is_known || (by_checksum_ ? output.is_same() : !output.measured.differs)) continue;
      if (!by_checksum_ && output.is_float() && is_noise(subject, match, output)) continue;
    }
    // Which elements are chosen, and how many, may turn on noise.
    if (match.floats_differ && match.argument.empty() && !output.is_float()) {
      match.has_flipped = true;
    } else if (match.fault.empty()) {
      match.fault = difference_text(output);
    }
  }
}

std::optional<DifferenceWatch::Match> DifferenceWatch::find_match(Subject& subject) {
  const Record& record = subject.call.record;
  std::vector<Entry*> candidates;
  if (const auto forward = forwards_.find(record.forward); forward == forwards_.end()) {
    candidates = golden_->candidates(subject.call);
  } else if (forward->second) {
    subject.forward = &*forward->second;
    candidates = subject.forward->entry->gradients;
  } else {
    return std::nullopt;  // What the forward call saved is an input too.
  }
  const auto rank = [](const Match& match) {
    return std::tuple(match.input_error, !match.fault.empty(), !match.argument.empty());
  };
  std::optional<Match> best;
  for (Entry* entry : candidates) {
    std::optional<Match> match = try_match(subject, *entry);
    if (match && (!best || rank(*match) < rank(*best))) best = std::move(match);
    if (best && rank(*best) == std::tuple(0.0, false, false)) break;
  }
  if (!best) note_unmatched(subject, candidates.empty() ? nullptr : candidates.front());
  return best;
}

void DifferenceWatch::note_unmatched(const Subject& subject, const Entry* likeliest) {
  const Record& record = subject.call.record;
  const auto is_tainted = [&](const Leaf& leaf) {
    return leaf.tensor != nullptr && tainted_.contains(producer_of(*leaf.tensor));
  };
  if (std::ranges::any_of(subject.leaves, is_tainted)) tainted_.insert(record.name);
  const auto is_input = [](const Leaf& leaf) { return leaf.tensor != nullptr && !leaf.is_output; };
  if (likeliest == nullptr || std::ranges::none_of(subject.leaves, is_input)) {
    ++alone_;
    return;
  }
  if (first_parted_.empty()) first_parted_ = fmt::format("{} in step {}", record.name, step_);
  // Other weights are no fault of the modules around them.
  const auto inputs = pair_inputs(subject.leaves, likeliest->leaves);
  const auto is_other_weight = [&](const TensorPair& input) {
    return !input.target->tensor->parameter.empty() && !agrees(record, input);
  };
  if (inputs && std::ranges::any_of(*inputs, is_other_weight)) {
    last_explained_ = std::max(last_explained_, subject.call.serial);
  }
}

void DifferenceWatch::accuse(const Subject& subject, const Match& match, Verdict& verdict) {
  const Call& call = subject.call;
  const std::string& golden = match.entry->record->name;
  Catch caught(
      call, "differs",
      fmt::format("differs from the golden run{}, though its input tensors agree: {}{}{}",
                  golden == call.record.name ? "" : "'s " + golden, match.fault,
                  match.argument.empty() ? "" : "; " + match.argument, hint_for(subject.nature)));
  if (match.argument.empty()) {
    verdict.catches = settle();
    verdict.catches.push_back(std::move(caught));
  } else {
    doubts_.push_back({std::move(caught), match.entry, seen_ + kPatience});
    verdict.is_in_doubt = true;
  }
}

DifferenceWatch::Verdict DifferenceWatch::judge(const Call& call) {
  const Record& record = call.record;
  const bool is_operation = record.kind == RecordKind::kCall ||
                            record.kind == RecordKind::kModule ||
                            record.kind == RecordKind::kUpdate;
  // msprobe's backward records are those of a call's last autograd node.
  if (!is_operation || (record.is_gradient && !golden_->trace().is_ours)) return {};
  Subject subject{call, leaves(record), nature_of(record)};
  if (subject.nature == Nature::kAllocates) return {};
  ++seen_;

  Verdict verdict;
  std::optional<Match> match = find_match(subject);
  if (match) {
    ++compared_;
    const bool is_explained = call.has_children && last_explained_ > call.serial;
    const bool is_faulty = !match->fault.empty() && !match->has_flipped;
    if (match->argument.empty() || !is_faulty) {
      golden_->pair(call, *match->entry);
      std::erase_if(doubts_, [&](const Doubt& doubt) {
        return doubt.entry == match->entry && extras_.insert(doubt.suspect.name).second;
      });
    }
    if (is_faulty && !is_explained) accuse(subject, *match, verdict);
    if (is_faulty || match->has_flipped) {
      tainted_.insert(record.name);
      last_explained_ = std::max(last_explained_, call.serial);
      match.reset();
    } else if (!call.has_children) {
      for (const Gap& gap : match->gaps.outputs) {
        if (gap.error <= kMostNoise) ambient_ = std::max(ambient_, gap.error);
      }
    }
  }
  if (call.wants_gradient) forwards_[record.name] = std::move(match);
  for (; !doubts_.empty() && doubts_.front().deadline <= seen_; doubts_.pop_front()) {
    verdict.catches.push_back(std::move(doubts_.front().suspect));
  }
  return verdict;
}

std::vector<Catch> DifferenceWatch::settle() {
  std::vector<Catch> catches;
  for (Doubt& doubt : std::exchange(doubts_, {})) catches.push_back(std::move(doubt.suspect));
  return catches;
}

std::string DifferenceWatch::coverage() const {
  std::string text = fmt::format("compared {} of {}", compared_, counted(seen_, "call"));
  if (alone_ > 0) text += fmt::format("; {} had no counterpart", alone_);
  if (const int64_t parted = seen_ - compared_ - alone_; parted > 0) {
    text += fmt::format("; {} had other inputs", parted);
    if (!first_parted_.empty()) text += ", first " + first_parted_;
  }
  return text;
}

}  // namespace tensorprobe
