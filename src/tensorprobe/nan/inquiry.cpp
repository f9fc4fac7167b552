#include "tensorprobe/nan/inquiry.h"

#include <fmt/format.h>

#include <algorithm>

#include "tensorprobe/base/counted.h"

namespace tensorprobe {
namespace {

// A GradScaler halves its scale at each overflow, and begins at 2^16.
constexpr int64_t kMostSkippedSteps = 32;

bool is_same(const Caption& one, const Caption& other) {
  const auto fields = [](const Caption& caption) {
    return std::tie(caption.name, caption.op, caption.module, caption.forward, caption.source.file,
                    caption.source.line, caption.source.function, caption.source.code);
  };
  return fields(one) == fields(other);
}

}  // namespace

std::vector<std::span<const Location>> steps_of(const Layout& layout) {
  std::vector<std::span<const Location>> steps;
  for (std::span<const Location> rest = layout.locations; !rest.empty();) {
    const auto end = std::ranges::upper_bound(rest, rest.front().step, {}, &Location::step);
    steps.emplace_back(rest.begin(), end);
    rest = rest.subspan(steps.back().size());
  }
  return steps;
}

void Inquiry::start(const Layout& layout) {
  layout_ = &layout;
  result_.first_step = layout.locations.front().step;
  for (const Location& location : layout.locations) all_ranks_.insert(location.rank);
}

void Inquiry::add_unreadable(std::string problem) {
  ++result_.coverage.unreadable;
  result_.problems.push_back(std::move(problem));
}

Carryover Inquiry::carryover_for(const Location& location) const {
  const auto found = processes_.find({location.rank, location.extra_process});
  return found == processes_.end() ? Carryover() : found->second.carryover;
}

void Inquiry::add(const Location& location, Extract extract) {
  for (std::string& problem : extract.unreadable) add_unreadable(std::move(problem));
  if (!extract.is_read) return;
  if (!extract.shortage.empty()) result_.problems.push_back(std::move(extract.shortage));
  NanCoverage& coverage = result_.coverage;
  coverage.records += extract.records;
  coverage.tensors += extract.tensors;
  coverage.unread_tensors += extract.unread_tensors;
  world_size_ = std::max(world_size_, extract.world_size);
  has_gradients_ = has_gradients_ || extract.has_gradients;
  has_keyed_exchanges_ = has_keyed_exchanges_ || !extract.passages.empty();
  result_.shows_calls = result_.shows_calls || extract.shows_calls;

  TracedStep& traced = extract.traced;
  const auto folder = std::make_shared<const Path>(std::move(extract.folder));
  adopt_taints(processes_[{location.rank, location.extra_process}], folder, traced);
  adopt_channels(extract);
  for (Contribution& part : extract.contributions) adopt(part.site, folder);
  symptoms_.insert(symptoms_.end(), traced.symptoms.begin(), traced.symptoms.end());
  links_.add(location.rank, extract.passages, traced);
  deliveries_.add(location.rank, std::move(extract.contributions));
}

void Inquiry::adopt(Site& site, const std::shared_ptr<const Path>& folder) {
  site.folder = folder;
  std::vector<std::shared_ptr<const Caption>>& namesakes = captions_[site.name()];
  const auto same = std::ranges::find_if(
      namesakes, [&](const auto& other) { return is_same(*other, *site.caption); });
  if (same == namesakes.end()) {
    namesakes.push_back(site.caption);
  } else {
    site.caption = *same;
  }
}

// They get their numbers among all ranks' taints.
void Inquiry::adopt_taints(Process& process, const std::shared_ptr<const Path>& folder,
                           TracedStep& traced) {
  const std::vector<LastingTaint>& carried = process.carryover.taints;
  const size_t first = taints_.size();
  const auto renumber = [&](size_t& number) {
    number = number < carried.size() ? process.first_taint + carried[number].place
                                     : first + number - carried.size();
  };
  for (Taint& taint : traced.taints) {
    adopt(taint.site, folder);
    std::ranges::for_each(taint.sources, renumber);
    taints_.push_back(std::move(taint));
  }
  for (Symptom& symptom : traced.symptoms) renumber(symptom.taint);
  for (Parcel& parcel : traced.outgoing) renumber(parcel.taint);
  for (Parcel& parcel : traced.incoming) renumber(parcel.taint);
  process = {std::move(traced.carryover), first};
}

void Inquiry::adopt_channels(Extract& extract) {
  std::vector<size_t> numbers;
  numbers.reserve(extract.channels.size());
  for (const Channel& channel : extract.channels) numbers.push_back(channels_.number_of(channel));
  const auto renumber = [&](Passage& key) { key.channel = numbers.at(key.channel); };
  std::ranges::for_each(extract.passages, renumber);
  for (Contribution& part : extract.contributions) renumber(part.key);
  for (std::vector<Parcel>* parcels : {&extract.traced.outgoing, &extract.traced.incoming}) {
    for (Parcel& parcel : *parcels) {
      if (parcel.key) renumber(*parcel.key);
    }
  }
}

void Inquiry::end_step(std::span<const Location> locations) {
  ++result_.coverage.steps;
  note_missing_ranks(locations);
  CheckedDeliveries checked = std::exchange(deliveries_, {}).finish(channels_);
  result_.coverage.collectives += checked.checked;
  result_.coverage.unchecked_collectives += checked.unchecked;
  std::ranges::move(checked.problems, std::back_inserter(result_.problems));
  if (result_.wrong_deliveries.empty()) result_.wrong_deliveries = std::move(checked.findings);
  const bool is_last = &locations.back() == &layout_->locations.back();
  has_waited_ = links_.link() && !has_waited_ && !is_last;
  if (!has_waited_) judge_symptoms();
}

NanSearch Inquiry::finish(const Path& dump) {
  result_.coverage.ranks = std::ssize(processes_);
  for (const Birth& birth : result_.births) {
    std::erase_if(result_.wrong_deliveries, [&](const Finding& delivery) {
      return delivery.name == birth.finding.name && delivery.step == birth.finding.step;
    });
  }
  if (layout_ != nullptr) weigh_coverage(dump);
  const bool has_findings = !result_.births.empty() || !result_.wrong_deliveries.empty();
  result_.verdict = has_findings               ? NanVerdict::kFound
                    : result_.problems.empty() ? NanVerdict::kClean
                                               : NanVerdict::kInconclusive;
  return std::move(result_);
}

void Inquiry::note_missing_ranks(std::span<const Location> locations) {
  if (layout_->extent == Extent::kRank) return;
  std::set<int64_t> present;
  for (const Location& location : locations) present.insert(location.rank);
  std::set<int64_t> expected = all_ranks_;
  // Only the first few are named, however large the job is.
  for (int64_t rank = 0; rank < std::min(world_size_, std::ssize(present) + 8); ++rank) {
    expected.insert(rank);
  }
  std::vector<int64_t> missing;
  std::ranges::set_difference(expected, present, std::back_inserter(missing));
  if (missing.empty()) return;
  add_unreadable(
      fmt::format("{}: rank {}{} is not recorded; name a rank's folder to check that rank alone",
                  locations.front().dump_file.parent_path().parent_path().string(),
                  fmt::join(missing, ", "), world_size_ > std::ssize(expected) ? ", ..." : ""));
}

void Inquiry::judge_symptoms() {
  Blame found = blame(taints_, std::exchange(symptoms_, {}), result_.shows_calls);
  result_.births = std::move(found.births);
  const size_t first = std::exchange(judged_, taints_.size());
  if (found.scaled == kNone) {
    skipped_in_a_row_ = 0;
    if (result_.births.empty()) find_harmless(first);
    return;
  }
  const Site& site = taints_[found.scaled].site;
  scaled_steps_.push_back(site.step);
  if (scaled_steps_.size() == 1) first_scaled_ = site.name();
  if (++skipped_in_a_row_ == kMostSkippedSteps) {
    result_.problems.push_back(fmt::format(
        "The gradients overflow in {} steps in a row, last at {}: no loss scale seems to help.",
        kMostSkippedSteps, site.name()));
  }
}

void Inquiry::find_harmless(size_t first) {
  for (size_t at = first; at < taints_.size() && harmless_ == kNone; ++at) {
    const Taint& taint = taints_[at];
    const bool is_meant = taint.masking == Masking::kYes || taint.handling != Handling::kComputed;
    if (taint.sources.empty() && !is_meant) harmless_ = at;
  }
}

void Inquiry::weigh_coverage(const Path& dump) {
  std::vector<std::string>& notes = result_.notes;
  const NanCoverage& coverage = result_.coverage;
  if (!scaled_steps_.empty()) {
    notes.push_back(fmt::format(
        "Scaled gradients overflowed in {}, first in step {} at {}. No update used them, which "
        "is how a GradScaler finds its scale.",
        counted(scaled_steps_.size(), "step"), scaled_steps_.front(), first_scaled_));
  }
  if (harmless_ != kNone) {
    const Taint& taint = taints_[harmless_];
    notes.push_back(fmt::format(
        "Some values are not finite and do no harm that the recording shows. The first is {} at "
        "{} in step {} on rank {}.",
        taint.values.word(), taint.site.name(), taint.site.step, taint.site.rank));
  }
  if (!has_gradients_ && coverage.tensors > 0 && result_.findings().empty())
    notes.emplace_back("No backward pass is recorded.");
  if (has_gradients_ && !result_.shows_calls && result_.births.empty()) {
    notes.emplace_back(
        "No calls are recorded, so a loss outside the model shows only in its gradients.");
  }
  if (coverage.unread_tensors > 0) {
    notes.push_back(
        fmt::format("Recorded without values: {}.", counted(coverage.unread_tensors, "tensor")));
  }
  if (layout_->extent == Extent::kRank && world_size_ > 1) {
    notes.push_back(
        fmt::format("{} is one rank of {}. The others, and the collectives, were not "
                    "checked.",
                    dump.string(), world_size_));
  } else if (coverage.ranks > 1 && !has_keyed_exchanges_) {
    notes.emplace_back(
        "No collective is recorded with its group, so none was checked. Levels L1 and mix have "
        "them.");
  }
}

}  // namespace tensorprobe
