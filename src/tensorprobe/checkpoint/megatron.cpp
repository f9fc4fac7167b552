#include "tensorprobe/checkpoint/megatron.h"

#include <algorithm>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/number.h"
#include "tensorprobe/checkpoint/dotted_name.h"
#include "tensorprobe/checkpoint/megatron_names.h"
#include "tensorprobe/checkpoint/megatron_ranks.h"
#include "tensorprobe/tensor/pt_archive.h"

namespace tensorprobe::checkpoint {
namespace {

// Layers run through all stages of the first virtual stage, then all of the second. Stages may have
// any number of them.
class LayerNumbers {
 public:
  explicit LayerNumbers(const MegatronRanks& found) {
    std::set<int64_t> stages;
    for (const MegatronRank& rank : found.ranks) {
      for (const auto& [chunk, weights] : rank.chunks) {
        stages.insert(rank.stage);
        for (const Weight& weight : weights) count(weight.name, {chunk, rank.stage});
      }
    }
    while (stages.contains(first_lost_)) ++first_lost_;
    is_whole_ = first_lost_ == found.settings.stages;
  }

  // None if it comes after a stage that could not be read.
  std::optional<std::string> whole_name(const std::string& name, int64_t chunk,
                                        int64_t stage) const {
    const std::optional<Numbered> layer = layer_in(name);
    if (!layer) return name;
    if (!is_whole_ && (chunk > 0 || stage > first_lost_)) return std::nullopt;
    int64_t before = 0;
    for (const auto& [place, range] : stacks_.at(layer->before)) {
      if (place >= Place(chunk, stage)) return layer->plus(before - std::min(before, range.first));
      before = std::max(before, range.first) + range.second - range.first + 1;
    }
    return std::nullopt;
  }

 private:
  using Place = std::pair<int64_t, int64_t>;

  void count(const std::string& name, const Place& place) {
    const std::optional<Numbered> layer = layer_in(name);
    if (!layer) return;
    auto& [lowest, highest] =
        stacks_[layer->before].try_emplace(place, layer->number, layer->number).first->second;
    lowest = std::min(lowest, layer->number);
    highest = std::max(highest, layer->number);
  }

  // The lowest and the highest number in each place. Some converters already count through.
  std::map<std::string, std::map<Place, std::pair<int64_t, int64_t>>> stacks_;
  int64_t first_lost_ = 0;
  bool is_whole_ = false;
};

struct Held {
  const Weight* weight;
  const MegatronRank* rank;
};
using Holders = std::map<std::string, std::vector<Held>>;

int64_t experts_on_a_rank(const MegatronRanks& found) {
  if (found.settings.experts > 0) return found.settings.experts / found.settings.expert_ranks;
  int64_t count = 0;
  for (const MegatronRank& rank : found.ranks) {
    for (const auto& [chunk, weights] : rank.chunks) {
      for (const Weight& weight : weights) {
        if (const auto expert = expert_in(weight.name)) count = std::max(count, expert->number + 1);
      }
    }
  }
  return count;
}

Holders holders_of(const MegatronRanks& found) {
  const LayerNumbers layers(found);
  const int64_t experts = experts_on_a_rank(found);
  Holders holders;
  for (const MegatronRank& rank : found.ranks) {
    for (const auto& [chunk, weights] : rank.chunks) {
      for (const Weight& weight : weights) {
        std::optional<std::string> name = layers.whole_name(weight.name, chunk, rank.stage);
        if (!name) continue;
        if (const auto expert = expert_in(*name)) name = expert->plus(rank.expert_rank * experts);
        holders[*name].push_back({&weight, &rank});
      }
    }
  }
  return holders;
}

class Joiner {
 public:
  Joiner(const MegatronRanks& found, const Path& iteration, Checkpoint& checkpoint)
      : settings_(found.settings),
        holders_(holders_of(found)),
        iteration_(iteration),
        checkpoint_(checkpoint) {}

  void run() {
    for (const auto& [name, held] : holders_) {
      try {
        checkpoint_.weights.push_back(join(name, held));
        checkpoint_.weights.back().name = name;
        if (is_vocabulary(name)) checkpoint_.weights.back().most_padding = settings_.most_padding;
      } catch (const Error& error) {
        checkpoint_.weights.push_back(unreadable_weight(
            name, fmt::format("{}: {}: {}", iteration_.string(), name, error.what())));
      }
    }
    if (settings_.ties_embeddings && settings_.stages > 1) add_tied_replica();
  }

 private:
  Weight join(const std::string& name, const std::vector<Held>& held) {
    const Split split = split_of(name);
    const bool is_cut = split == Split::kRows || split == Split::kColumns;
    const int64_t ranks = expert_in(name) ? settings_.expert_tensor_ranks : settings_.tensor_ranks;
    const std::vector<const Held*> firsts = first_copies(name, held, is_cut ? ranks : 1);
    Weights parts;
    for (const Held* first : firsts) {
      if (first == nullptr) {
        if (!checkpoint_.problems.empty()) return unreadable_weight(name, checkpoint_.problems[0]);
        fail("tensor-parallel rank {} has no part of it", parts.size());
      }
      if (!first->weight->problem.empty()) return *first->weight;
      parts.push_back(*first->weight);
    }
    if (parts.size() == 1) return parts[0];
    if (split == Split::kColumns) return joined(parts, 1);
    return joined(is_gated(name, parts[0]) ? gates_then_ups(parts) : parts, 0);
  }

  // One for each of the parts. The others are its replicas.
  std::vector<const Held*> first_copies(const std::string& name, const std::vector<Held>& held,
                                        int64_t parts) {
    std::vector<const Held*> firsts(static_cast<size_t>(parts));
    for (const Held& copy : held) {
      const Held*& first = firsts[static_cast<size_t>(copy.rank->tensor_rank % parts)];
      if (first == nullptr) {
        first = &copy;
        continue;
      }
      const bool may_be_cut =
          copy.rank->tensor_rank != first->rank->tensor_rank || mentions(name, {".experts."});
      checkpoint_.replicas.push_back({*first->weight, *copy.weight,
                                      first->rank->folder + " and " + copy.rank->folder,
                                      may_be_cut && split_of(name) == Split::kUnknown});
      checkpoint_.replicas.back().first.name = name;
    }
    return firsts;
  }

  // The shapes know better than the args, which are those of only one of a model's towers.
  bool is_gated(const std::string& name, const Weight& part) const {
    const std::string_view layer = module_of(name);
    if (leaf_of(layer) != "linear_fc1" || part.shape.empty()) return false;
    const auto down = holders_.find(fmt::format("{}2.weight", layer.substr(0, layer.size() - 1)));
    if (down == holders_.end()) return settings_.is_gated;
    const Shape& shape = down->second[0].weight->shape;
    return shape.size() == 2 ? part.shape[0] / 2 == shape[1] : settings_.is_gated;
  }

  // Each rank has its rows of the gate, and then its rows of the up projection.
  static Weights gates_then_ups(const Weights& parts) {
    Weights halves;
    for (const int64_t half : {0, 1}) {
      for (const Weight& part : parts) {
        if (part.shape.empty() || part.shape[0] % 2 != 0) {
          fail("a gated layer cannot have a shard of shape {}", shape_text(part.shape));
        }
        halves.push_back(narrowed(part, 0, half * (part.shape[0] / 2), part.shape[0] / 2));
      }
    }
    return halves;
  }

  // The last stage keeps a copy of the embedding as its output layer.
  void add_tied_replica() {
    Weights& weights = checkpoint_.weights;
    const auto input =
        std::ranges::find(weights, "embedding.word_embeddings.weight", &Weight::name);
    const auto output = std::ranges::find(weights, "output_layer.weight", &Weight::name);
    if (input == weights.end() || output == weights.end()) return;
    checkpoint_.replicas.push_back(
        {*input, *output, "the first stage and output_layer.weight on the last"});
  }

  const MegatronSettings& settings_;
  Holders holders_;
  const Path& iteration_;
  Checkpoint& checkpoint_;
};

// Replaces `marker` in the name by `list` and a number, for each index of the first axis.
Weights unstacked(Weights weights, std::string_view marker, std::string_view list) {
  Weights result;
  for (Weight& weight : weights) {
    const size_t at = weight.name.find(marker);
    const std::string rest = at == std::string::npos ? "" : weight.name.substr(at + marker.size());
    if (rest.empty() || parse_index(rest.substr(0, rest.find('.'))) || weight.shape.empty() ||
        mentions(weight.name, {"optimizer.", "_extra_state"})) {
      result.push_back(std::move(weight));
      continue;
    }
    if (static_cast<uint64_t>(weight.shape[0]) + result.size() > kMostArchiveEntries) {
      fail("{} makes more than {} tensors", weight.name, kMostArchiveEntries);
    }
    for (int64_t index = 0; index < weight.shape[0]; ++index) {
      result.push_back(selected(weight, index));
      result.back().name = fmt::format("{}{}{}.{}", weight.name.substr(0, at), list, index, rest);
    }
  }
  return result;
}

// Without it the weights are still whole.
int64_t most_padding_in(const Path& common) {
  try {
    const InputFile file(common);
    return megatron_settings(PtArchive(file).root()).most_padding;
  } catch (const Error&) {
    return 0;
  }
}

}  // namespace

Checkpoint read_megatron(const Path& iteration) {
  Checkpoint checkpoint{.is_megatron = true};
  const MegatronRanks found = read_megatron_ranks(iteration, checkpoint);
  const MegatronSettings& settings = found.settings;
  checkpoint.format = fmt::format("Megatron, TP {}, PP {}", settings.tensor_ranks, settings.stages);
  if (const size_t chunks = found.ranks[0].chunks.size(); chunks > 1) {
    checkpoint.format += fmt::format(", VPP {}", chunks);
  }
  if (settings.expert_ranks > 1) checkpoint.format += fmt::format(", EP {}", settings.expert_ranks);
  Joiner(found, iteration, checkpoint).run();
  return checkpoint;
}

void unstack_megatron(Checkpoint& checkpoint, const Path& iteration) {
  checkpoint.is_megatron = true;
  checkpoint.format = "Megatron's " + checkpoint.format;
  Weights& weights = checkpoint.weights;
  try {
    weights = unstacked(unstacked(std::move(weights), ".layers.", ".layers."), ".experts.experts.",
                        ".experts.local_experts.");
  } catch (const Error& error) {
    fail("{}: {}", iteration.string(), error.what());
  }
  const int64_t most_padding = most_padding_in(iteration / "common.pt");
  for (Weight& weight : weights) {
    weight.name = core_name(weight.name, true);
    if (is_vocabulary(weight.name)) weight.most_padding = most_padding;
  }
}

}  // namespace tensorprobe::checkpoint
