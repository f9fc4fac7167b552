#include "tensorprobe/checkpoint/megatron_ranks.h"

#include <algorithm>
#include <array>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/checkpoint/dotted_name.h"
#include "tensorprobe/checkpoint/megatron_names.h"
#include "tensorprobe/checkpoint/state_file.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr std::string_view kPrefix = "mp_rank_";
constexpr int64_t kMostRanks = 1000;

// Empty unless it is a rank's folder.
Shape numbers_in(std::string folder) {
  if (!folder.starts_with(kPrefix) || mentions(folder, {"."})) return {};
  std::ranges::replace(folder, '_', '.');
  Shape numbers;
  for (const std::string& part : parts_of(folder.substr(kPrefix.size()))) {
    const std::optional<int64_t> number = parse_index(part);
    if (!number || *number >= kMostRanks || numbers.size() == 3) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

// "model", or "model0", "model1" and so on.
std::optional<int64_t> chunk_of(const Weight& weight) {
  if (weight.keys.empty() || !weight.keys[0].starts_with("model")) return std::nullopt;
  const auto chunk = weight.keys[0] == "model" ? 0 : parse_index(weight.keys[0].substr(5));
  return chunk < kMostRanks ? chunk : std::nullopt;
}

std::map<int64_t, Weights> chunks_of(Weights weights, std::set<std::string>& left_out) {
  std::map<int64_t, Weights> chunks;
  for (Weight& weight : weights) {
    const std::optional<int64_t> chunk = chunk_of(weight);
    if (!chunk || mentions(weight.name, {"_extra_state"})) {
      left_out.insert(weight.name);
      continue;
    }
    weight.name.erase(0, weight.keys[0].size() + 1);
    weight.keys.clear();
    chunks[*chunk].push_back(std::move(weight));
  }
  return chunks;
}

void give_core_names(std::vector<MegatronRank>& ranks) {
  std::vector<Weight*> all;
  for (MegatronRank& rank : ranks) {
    for (auto& [chunk, weights] : rank.chunks) {
      for (Weight& weight : weights) all.push_back(&weight);
    }
  }
  const bool has_decoder = std::ranges::any_of(
      all, [](const Weight* weight) { return mentions(weight->name, {"decoder.layers."}); });
  for (Weight* weight : all) weight->name = core_name(weight->name, has_decoder);
}

// A folder's name has the stage and the expert rank only where there are several.
void locate(MegatronRank& rank, const MegatronSettings& settings) {
  const Shape numbers = numbers_in(rank.folder);
  const bool has_stage =
      numbers.size() == 3 ||
      (numbers.size() == 2 && (settings.stages > 1 || settings.expert_ranks <= 1));
  rank.tensor_rank = numbers[0];
  if (has_stage) rank.stage = numbers[1];
  if (numbers.size() > (has_stage ? 2 : 1)) rank.expert_rank = numbers.back();
}

void settle_sizes(MegatronRanks& found, const Path& iteration) {
  MegatronSettings& settings = found.settings;
  for (MegatronRank& rank : found.ranks) locate(rank, settings);
  const auto settle = [&](int64_t& size, int64_t MegatronRank::*member) {
    const MegatronRank& last = *std::ranges::max_element(found.ranks, {}, member);
    if (size == 0) size = last.*member + 1;
    if (last.*member < size) return;
    fail("{}: it lies beyond the parallel sizes in the checkpoint's args",
         (iteration / last.folder).string());
  };
  settle(settings.tensor_ranks, &MegatronRank::tensor_rank);
  settle(settings.stages, &MegatronRank::stage);
  settle(settings.expert_ranks, &MegatronRank::expert_rank);
  if (settings.expert_tensor_ranks == 0) settings.expert_tensor_ranks = settings.tensor_ranks;
}

// Where experts are cut less finely than the rest, only some pairs of the two ranks exist.
void add_absent_ranks(const MegatronRanks& found, const Path& iteration,
                      std::vector<std::string>& problems) {
  const MegatronSettings& settings = found.settings;
  std::set<std::array<int64_t, 2>> tensor_ranks;
  std::set<std::array<int64_t, 3>> expert_ranks;
  for (const MegatronRank& rank : found.ranks) {
    tensor_ranks.insert({rank.stage, rank.tensor_rank});
    expert_ranks.insert(
        {rank.stage, rank.expert_rank, rank.tensor_rank % settings.expert_tensor_ranks});
  }
  const int64_t ranks =
      std::max(settings.tensor_ranks, settings.expert_tensor_ranks * settings.expert_ranks);
  for (int64_t at = 0; at < settings.stages * ranks && problems.size() < kMostRanks; ++at) {
    const int64_t stage = at / ranks;
    const int64_t tensor = at % ranks % settings.tensor_ranks;
    const int64_t expert = at % ranks / settings.expert_tensor_ranks % settings.expert_ranks;
    if (tensor_ranks.contains({stage, tensor}) &&
        expert_ranks.contains({stage, expert, tensor % settings.expert_tensor_ranks})) {
      continue;
    }
    std::string folder = fmt::format("{}{:02}", kPrefix, tensor);
    if (settings.stages > 1) folder += fmt::format("_{:03}", stage);
    if (settings.expert_ranks > 1) folder += fmt::format("_{:03}", expert);
    problems.push_back((iteration / folder).string() + ": this rank's folder is missing");
  }
}

}  // namespace

MegatronRanks read_megatron_ranks(const Path& iteration, Checkpoint& checkpoint) {
  MegatronRanks found;
  std::optional<MegatronSettings> settings;
  std::set<std::string> left_out;
  for (const std::string& folder : names_in(iteration)) {
    if (numbers_in(folder).empty()) continue;
    MegatronRank& rank = found.ranks.emplace_back(MegatronRank{folder});
    Path file = iteration / folder / "model_optim_rng.pt";
    if (const Path older = iteration / folder / "model_rng.pt"; path_exists(older)) file = older;
    try {
      StateFile state = read_state_file(file, [&](const PickleNode& root) {
        if (!settings) settings = megatron_settings(root);
      });
      rank.chunks = chunks_of(std::move(state.weights), left_out);
      if (rank.chunks.empty()) fail("{}: it has no tensors under 'model'", file.string());
    } catch (const Error& error) {
      checkpoint.problems.emplace_back(error.what());
    }
  }
  if (found.ranks.empty()) fail("{}: it has no folder such as mp_rank_00", iteration.string());
  found.settings = settings.value_or(MegatronSettings());
  settle_sizes(found, iteration);
  add_absent_ranks(found, iteration, checkpoint.problems);
  give_core_names(found.ranks);
  checkpoint.left_out.assign(left_out.begin(), left_out.end());
  return found;
}

}  // namespace tensorprobe::checkpoint
