#include "tensorprobe/report/checkpoint_answer.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/compare/difference_text.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr size_t kMostOthers = 4;
constexpr size_t kMostRemarks = 4;

std::string describe_type(const Weight& weight) {
  return fmt::format("{} {}", traits(weight.dtype).name, shape_text(weight.shape));
}

// With as many digits as the dtype has.
std::string value_text(double value, DType dtype) {
  const DTypeTraits& type = traits(traits(dtype).component);
  if (type.is_exact() || type.size == sizeof(double)) return fmt::format("{}", value);
  return fmt::format("{}", static_cast<float>(value));
}

std::string describe_place(const Outcome& finding) {
  if (!finding.deviation || !finding.deviation->worst) return {};
  const auto& [index, target, golden] = *finding.deviation->worst;
  const std::string region = region_text(*finding.deviation->region, finding.golden->shape);
  std::string out;
  if (finding.deviation->unequal > 1 && region.find_first_of("0123456789") != std::string::npos) {
    out += field("only in", region);
  }
  return out + field("worst",
                     fmt::format("{} against {}, at {}", value_text(target, finding.target->dtype),
                                 value_text(golden, finding.golden->dtype), shape_text(index)));
}

std::string describe_findings(const std::vector<const Outcome*>& findings) {
  const Outcome& first = *findings.front();
  std::string out =
      paragraph("diverged at " + first.name()) + "\n" + paragraph(first.message, "  ") + "\n";
  out += field("kind", std::string(relation_name(first.relation)));
  std::string type = describe_type(first.target != nullptr ? *first.target : *first.golden);
  if (first.is_pair() && describe_type(*first.golden) != type) {
    type += " against " + describe_type(*first.golden);
  }
  out += field("tensor", type);
  if (first.relation != Relation::kTransposed && first.relation != Relation::kRenamed) {
    out += describe_place(first);
  }
  if (findings.size() > 1) out += "\nOther findings:\n";
  for (size_t at = 1; at < findings.size() && at <= kMostOthers; ++at) {
    out += paragraph(findings[at]->name() + ": " + findings[at]->message, "  ");
  }
  if (findings.size() > kMostOthers + 1) {
    out += fmt::format("  and {} more\n", findings.size() - kMostOthers - 1);
  }
  return out + "\n";
}

std::string describe_counts(const Result& result) {
  std::map<Relation, int64_t, std::greater<>> counts;
  for (const Outcome& outcome : result.outcomes) ++counts[outcome.relation];
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [relation, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, relation_name(relation)));
  }
  const auto describe = [](const Checkpoint& checkpoint) {
    return fmt::format("{}  ({})", checkpoint.path.string(), checkpoint.format);
  };
  return paragraph(fmt::format("Compared {}. In all: {}.",
                               counted(result.coverage.compared, "tensor"),
                               fmt::join(parts, ", "))) +
         field("target", describe(*result.target)) + field("golden", describe(*result.golden));
}

// Outcomes that say the same are told of once.
std::vector<std::string> remarks_on(const Outcomes& outcomes, Relation relation) {
  std::map<std::string_view, std::vector<const Outcome*>> groups;
  for (const Outcome& outcome : outcomes) {
    if (outcome.relation == relation) groups[outcome.message].push_back(&outcome);
  }
  std::vector<std::string> remarks;
  for (const auto& [message, group] : groups) {
    if (remarks.size() == kMostRemarks) break;
    double largest = 0;
    for (const Outcome* outcome : group) {
      if (outcome->deviation) largest = std::max(largest, outcome->deviation->relative_error);
    }
    remarks.push_back(fmt::format(
        "{}{}{}: {}{}.", relation == Relation::kLeftOut ? "Left out " : "", group[0]->name(),
        group.size() > 1 ? fmt::format(" and {} more", group.size() - 1) : "", message,
        largest > 0 && std::isfinite(largest) ? ", with an error of up to " + error_text(largest)
                                              : ""));
  }
  return remarks;
}

void remark_on_training_state(const Checkpoint* checkpoint, std::string_view side,
                              std::vector<std::string>& notes) {
  if (checkpoint == nullptr || checkpoint->left_out.empty()) return;
  notes.push_back(fmt::format("Left out {} of the {}'s training state, such as {}{}.",
                              counted(checkpoint->left_out.size(), "tensor"), side,
                              checkpoint->left_out.front(),
                              checkpoint->is_megatron ? "" : "; --all compares that too"));
}

}  // namespace

std::string terminal_answer(const Result& result) {
  std::string out;
  if (result.verdict == Verdict::kDiverged) {
    out = describe_findings(result.findings);
  } else if (result.verdict == Verdict::kInconclusive) {
    out = "inconclusive: no difference was found, but not all could be checked\n";
  } else {
    out = result.verdict == Verdict::kIdentical
              ? "identical: every weight is the same in both checkpoints\n"
              : "within_noise: the weights are the same but for rounding to another dtype\n";
  }
  if (!result.outcomes.empty()) out += describe_counts(result);
  for (const std::string& note : notes_of(result)) out += paragraph(note);
  return out;
}

std::vector<std::string> notes_of(const Result& result) {
  std::vector<std::string> notes = result.notes;
  for (const Relation relation :
       {Relation::kRounded, Relation::kPadded, Relation::kTied, Relation::kLeftOut}) {
    std::ranges::move(remarks_on(result.outcomes, relation), std::back_inserter(notes));
  }
  remark_on_training_state(result.target.get(), "target", notes);
  remark_on_training_state(result.golden.get(), "golden checkpoint", notes);
  return notes;
}

std::string region_text(const Box& region, const Shape& shape) {
  std::vector<std::string> slices;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t start = region.origin[axis];
    slices.push_back(region.shape[axis] == shape[axis] ? ":"
                     : region.shape[axis] == 1
                         ? std::to_string(start)
                         : fmt::format("{}:{}", start, start + region.shape[axis]));
  }
  return fmt::format("[{}]", fmt::join(slices, ", "));
}

}  // namespace tensorprobe::checkpoint
