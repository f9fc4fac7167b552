#include "tensorprobe/report/crew_results.h"

#include <algorithm>

#include "tensorprobe/report/page/parcel.h"
#include "tensorprobe/report/page/selection.h"

namespace tensorprobe {

auto wire_fields(Wired<Advisor::Row> auto& row) { return std::tie(row.line, row.name, row.record); }

auto wire_fields(Wired<Advisor> auto& advisor) { return Advisor::fields(advisor); }

auto wire_fields(Wired<CrewResults::Slip> auto& slip) {
  auto& added = slip.added;
  return std::tie(added.place, added.files, added.advisor, added.draft, slip.stamps, slip.part,
                  slip.page_bytes);
}

namespace {

// The page takes some pieces of a part without the others, so more is fetched than would fit.
constexpr double kBytesForEachMegabyte = 2e6;

// Those with a finding, and then the nearest to the first finding. Places are those in `parts`.
std::vector<size_t> parts_by_worth(const std::vector<page::Part>& parts,
                                   const std::vector<Finding>& findings) {
  std::map<Path, size_t> by_folder;
  for (size_t at = 0; at < parts.size(); ++at) by_folder.try_emplace(parts[at].folder, at);
  std::vector<size_t> order;
  for (const Finding& finding : findings) {
    if (const auto found = by_folder.extract(finding.place.folder)) order.push_back(found.mapped());
  }
  if (parts.empty()) return order;
  const std::set<size_t> blamed(order.begin(), order.end());
  for (const size_t at : page::parts_by_nearness(parts, order.empty() ? 0 : order[0])) {
    if (!blamed.contains(at)) order.push_back(at);
  }
  return order;
}

std::vector<std::string> stamps_of(const std::vector<Path>& files) {
  std::vector<std::string> stamps(files.size());
  std::ranges::transform(files, stamps.begin(), [](const Path& file) { return stamp_of(file); });
  return stamps;
}

}  // namespace

CrewResults::CrewResults(Crew& crew, const Outputs& outputs, const ResultFiles& files)
    : crew_(crew), outputs_(outputs), files_(files) {}

void CrewResults::start(const Pairing& pairing) {
  std::set<int64_t> steps;
  for (const LocationPair& places : pairing.pairs) {
    const Location& target = places.target;
    numbers_.emplace(Place{target.step, target.rank, target.extra_process}, numbers_.size());
    steps.insert(target.step);
  }
  // The files' names, and what a part holds, depend on which other steps and ranks there are.
  const auto shape = std::tuple(numbers_.size() > 1, steps.size() > 1, pairing.extent);
  const auto options =
      std::tuple(outputs_.has_msprobe_names, outputs_.suffix, outputs_.xlsx, outputs_.advisor,
                 outputs_.first_difference, outputs_.data_mapping, outputs_.report_megabytes > 0);
  work_.emplace(crew_, outputs_.folder, "compare", to_wire(std::pair(shape, options)));
}

size_t CrewResults::number_of(const Location& location) const {
  return numbers_.at({location.step, location.rank, location.extra_process});
}

void CrewResults::keep(const StepPair& pair, const Location& location, const std::string& key) {
  const bool is_first = number_of(location) == 0;
  Slip slip{files_.write_apart(pair, is_first)};
  slip.stamps = stamps_of(slip.added.files);
  if (outputs_.report_megabytes > 0) {
    page::Parcel parcel = page::pack_parcel(pair, numbers_.size() > 1);
    work_->keep(entry_name(location) + ".page", key, parcel.contents);
    slip.part = std::move(parcel.part);
    slip.page_bytes = parcel.contents.size();
  }
  work_->keep(entry_name(location) + ".files", to_wire(std::pair(key, is_first)), to_wire(slip));
  hold(location, key, std::move(slip));
}

bool CrewResults::recall(const Location& location, const std::string& key) {
  const std::string name = entry_name(location);
  const std::optional<std::string> found =
      work_->find(name + ".files", to_wire(std::pair(key, number_of(location) == 0)));
  if (!found) return false;
  Slip slip = from_wire<Slip>(*found);
  if (slip.stamps != stamps_of(slip.added.files) ||
      (slip.part && !work_->find(name + ".page", key)))
    return false;
  hold(location, key, std::move(slip));
  return true;
}

void CrewResults::hold(const Location& location, const std::string& key, Slip slip) {
  slip.stamps.clear();
  const std::scoped_lock lock(mutex_);
  slips_.insert_or_assign(number_of(location), std::move(slip));
  page_entries_[number_of(location)] = {entry_name(location) + ".page", key};
}

void CrewResults::gather(const std::vector<Finding>& findings, ResultFiles& files,
                         ReportPage& page) {
  const std::vector<std::string> texts = crew_.gather(deflated(to_wire(slips_)));
  std::map<size_t, std::pair<size_t, Slip>> all;  // Each with its worker.
  for (size_t worker = 0; worker < texts.size(); ++worker) {
    for (auto& [number, slip] : from_wire<std::map<size_t, Slip>>(inflated(texts[worker])))
      all.emplace(number, std::pair(worker, std::move(slip)));
  }
  std::vector<page::Part> parts;
  std::vector<size_t> numbers;
  for (auto& [number, entry] : all) {
    files.adopt(number, std::move(entry.second.added));
    if (!entry.second.part) continue;
    parts.push_back(std::move(*entry.second.part));
    numbers.push_back(number);
  }

  std::vector<std::vector<size_t>> wishes(texts.size());
  double room = kBytesForEachMegabyte * outputs_.report_megabytes;
  for (const size_t at : parts_by_worth(parts, findings)) {
    const auto& [worker, slip] = all.at(numbers[at]);
    wishes[worker].push_back(numbers[at]);
    room -= static_cast<double>(slip.page_bytes);
    if (room <= 0) break;
  }
  std::map<size_t, std::string> contents = fetch(wishes);
  for (size_t at = 0; at < parts.size(); ++at)
    page.add(numbers[at], {std::move(parts[at]), std::move(contents[numbers[at]])});
}

std::map<size_t, std::string> CrewResults::fetch(const std::vector<std::vector<size_t>>& wishes) {
  std::vector<std::string> texts(wishes.size());
  std::ranges::transform(wishes, texts.begin(), to_wire<std::vector<size_t>>);
  std::vector<std::string> own;
  for (const size_t number : from_wire<std::vector<size_t>>(crew_.scatter(std::move(texts)))) {
    const auto& [name, key] = page_entries_.at(number);
    own.push_back(work_->find(name, key).value_or(""));
  }
  texts = crew_.gather(bundled(own));
  std::map<size_t, std::string> contents;
  for (size_t worker = 0; worker < texts.size(); ++worker) {
    std::vector<std::string> sent = unbundled(std::exchange(texts[worker], {}));
    for (size_t at = 0; at < sent.size(); ++at)
      contents[wishes[worker].at(at)] = std::move(sent[at]);
  }
  return contents;
}

}  // namespace tensorprobe
