#include "tensorprobe/setup/snapshot_taker.h"

#include <fmt/core.h>
#include <zlib.h>

#include "tensorprobe/capture/reading.h"
#include "tensorprobe/setup/settings_file.h"
#include "tensorprobe/setup/snapshot_file.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {

SnapshotTaker::SnapshotTaker(const Path& path, int64_t batch_limit)
    : path_(std::filesystem::absolute(path)), process_{.batch_limit = batch_limit} {
  if (lower_case(path.extension().string()) != ".zip") path_ /= kUsualName;
  take_environment();
}

void SnapshotTaker::take_environment() {
  process_.settings[Item::kEnvironment] = secrets_.cleaned_environment(current_environment());
}

void SnapshotTaker::add_file(const Path& path, bool applies_exports) {
  Entries& environment = process_.settings[Item::kEnvironment];
  FileSettings found = read_settings_file(path, environment);
  secrets_.learn(found.secrets);
  secrets_.learn(found.hyperparameters);
  const Entries exports = secrets_.cleaned_environment(std::move(found.exports));
  if (applies_exports) {
    std::erase_if(environment,
                  [&](const Entry& old) { return find_entry(exports, old.name) != nullptr; });
    environment.insert(environment.end(), exports.begin(), exports.end());
  }
  Entries& all = process_.settings[Item::kHyperparameters];
  all.insert(all.end(), found.hyperparameters.begin(), found.hyperparameters.end());
  all = secrets_.cleaned(std::move(all));
  for (const std::string& problem : found.problems) add_problem(problem);
}

void SnapshotTaker::set_settings(Item item, const Json& tree) {
  if (item != Item::kMegatron) {
    process_.settings[item] = entries_of(tree);
    return;
  }
  Entries entries;
  flatten(tree, "", entries);
  process_.settings[item] = secrets_.cleaned(std::move(entries));
}

void SnapshotTaker::set_random_calls(std::vector<RandomCalls> calls) {
  for (RandomCalls& site : calls) site.source = secrets_.cleaned(std::move(site.source));
  process_.random_calls = std::move(calls);
}

void SnapshotTaker::begin_step(Item item) {
  Steps& steps = process_.tensors[item];
  steps.try_emplace(std::ssize(steps));
}

void SnapshotTaker::add(Item item, Held held) {
  Steps& steps = process_.tensors[item];
  if (steps.empty()) begin_step(item);
  // The keys of a forward's dictionaries are the user's data.
  if (item == Item::kBatches) held.name = secrets_.cleaned(held.name);
  steps.rbegin()->second.push_back(std::move(held));
}

void SnapshotTaker::add_tensor(Item item, const std::string& name, const View& view) {
  TensorInfo info{.type = "torch.Tensor",
                  .dtype = fmt::format("torch.{}", traits(view.dtype).name),
                  .shape = view.shape};
  describe_values(summarize(view, {.checksum = true}), view.dtype, SummaryMode::kCrc, info);
  add(item, {name, std::make_shared<TensorInfo>(std::move(info))});
}

void SnapshotTaker::add_unread(Item item, const std::string& name, const std::string& reason) {
  add(item, {name, std::make_shared<TensorInfo>(
                       TensorInfo{.type = "torch.Tensor", .unread = secrets_.cleaned(reason)})});
}

void SnapshotTaker::add_text(Item item, const std::string& name, const std::string& text) {
  constexpr size_t kLongest = 60;
  std::string kept = secrets_.cleaned(text, name);
  if (kept.size() > kLongest) {
    kept = fmt::format("{} bytes with checksum {:08x}", kept.size(),
                       crc32_z(0, reinterpret_cast<const Bytef*>(kept.data()), kept.size()));
  }
  add(item, {name, nullptr, std::move(kept)});
}

void SnapshotTaker::add_problem(const std::string& problem) {
  process_.problems.push_back(secrets_.cleaned(problem));
}

void SnapshotTaker::save(int64_t rank, int64_t rank_count) {
  // What was taken early may hold a secret that a later source has named.
  for (const Item item : {Item::kEnvironment, Item::kHyperparameters}) {
    if (process_.has(item)) process_.settings[item] = secrets_.cleaned(process_.settings[item]);
  }
  save_process(path_, process_, rank, rank_count, !has_saved_);
  has_saved_ = true;
}

}  // namespace tensorprobe::setup
