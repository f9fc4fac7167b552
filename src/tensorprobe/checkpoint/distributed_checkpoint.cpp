#include "tensorprobe/checkpoint/distributed_checkpoint.h"

#include <algorithm>
#include <map>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/checkpoint/repeated_shards.h"
#include "tensorprobe/checkpoint/state_file.h"
#include "tensorprobe/tensor/pt_search.h"
#include "tensorprobe/tensor/tensor_file.h"

namespace tensorprobe::checkpoint {
namespace {

using Kind = PickleNode::Kind;

// It describes each rank's part of each tensor, so it is far larger than a .pt file's pickle.
constexpr uint64_t kMostMetadataBytes = 512 * kMiB;
constexpr size_t kMostMetadataParts = 64'000'000;
constexpr size_t kMostKeys = 4;

struct Chunk {
  std::string name;
  Shape origin;
  uint64_t start = 0;
  uint64_t size = 0;
  bool is_transformed = false;
};

template <typename Visit>
void for_each_entry(const PickleNode& dict, Visit visit) {
  for (size_t at = 1; dict.has_keys && at < dict.contents.size(); at += 2) {
    visit(*dict.contents[at - 1], *dict.contents[at]);
  }
}

DType dtype_in(const PickleNode& properties) {
  // They are a tuple since PyTorch 2.3.
  const bool is_tuple = properties.state != nullptr && !properties.state->items.empty();
  const std::string& name = (is_tuple ? *properties.state->items[0] : properties["dtype"]).text;
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) fail("tensors of '{:.200}' are not supported", name);
  return *dtype;
}

// A chunk is what torch.save writes, in the midst of a file.
Weight saved_chunk(const InputFile& file, const std::shared_ptr<const Path>& path,
                   const Chunk& chunk) {
  if (chunk.is_transformed) fail("chunks that an extension has compressed are not supported");
  PtContents contents = search_pt(PtArchive(file, chunk.start, chunk.size), Objects::kClosed);
  if (contents.entries.empty()) contents.refuse_as_empty();
  PtEntry& entry = contents.entries.front();
  if (!entry.refusal.empty()) throw Error(entry.refusal);
  check_stored(file, entry.tensor);
  return weight_of(entry.tensor, path);
}

class Assembly {
 public:
  void read_metadata(const Path& path) {
    const InputFile file(path, kMostMetadataBytes);
    try {
      const Pickle pickle(file.read(0, file.size()), kMostMetadataParts);
      const PickleNode& root = pickle.root();
      if (!root["state_dict_metadata"].has_keys) {
        fail("it lists nothing, or is not the metadata of torch.distributed.checkpoint");
      }
      for_each_entry(root["state_dict_metadata"], [&](const auto& name, const auto& tensor) {
        declare(name.text, tensor, path);
      });
      for_each_entry(root["planner_data"],
                     [&](const auto& name, const auto& keys) { add_keys(name.text, keys); });
      for_each_entry(root["storage_data"],
                     [&](const auto& index, const auto& place) { add_chunk(index, place); });
    } catch (const Error& error) {
      fail("{}: {}", path.string(), error.what());
    }
  }

  Checkpoint finish(const Path& metadata) {
    for (const auto& [file, chunks] : chunks_) read_chunks(metadata, file, chunks);
    Checkpoint checkpoint{.format =
                              "torch.distributed.checkpoint in " + counted(chunks_.size(), "file")};
    for (auto& [name, weight] : weights_) {
      try {
        move_repeated_shards(weight, checkpoint.replicas);
        if (weight.problem.empty()) check_cover(weight);
      } catch (const Error& error) {
        spoil(weight, metadata, error);
      }
      checkpoint.weights.push_back(std::move(weight));
    }
    return checkpoint;
  }

 private:
  static void spoil(Weight& weight, const Path& file, const Error& error) {
    if (!weight.problem.empty()) return;
    weight.problem = fmt::format("{}: {}: {}", file.string(), weight.name, error.what());
  }

  void declare(const std::string& name, const PickleNode& tensor, const Path& path) {
    if (tensor.kind == Kind::kCall && tensor.items[0]->text.ends_with(".BytesStorageMetadata"))
      return;
    if (weights_.contains(name)) return;
    Weight& weight = weights_[name] = {name};
    try {
      const Shape shape = unpickled_shape(tensor["size"]);
      row_major_strides(shape);
      weight.shape = shape;
      weight.dtype = dtype_in(tensor["properties"]);
    } catch (const Error& error) {
      spoil(weight, path, error);
    }
  }

  void add_keys(const std::string& name, const PickleNode& keys) {
    const auto weight = weights_.find(name);
    if (weight == weights_.end() || !weight->second.keys.empty()) return;
    for (size_t at = 0; at + 1 < keys.items.size() && at < kMostKeys; ++at) {
      const PickleNode& key = *keys.items[at];
      weight->second.keys.push_back(key.kind == Kind::kText ? key.text.substr(0, name.size())
                                                            : std::to_string(key.integer));
    }
  }

  void add_chunk(const PickleNode& index, const PickleNode& place) {
    const std::string& name = index["fqn"].text;
    if (!weights_.contains(name)) return;
    chunks_[place["relative_path"].text].push_back(
        {name, unpickled_shape(index["offset"]), static_cast<uint64_t>(place["offset"].integer),
         static_cast<uint64_t>(place["length"].integer),
         place["transform_descriptors"].kind != Kind::kOther});
  }

  void read_chunks(const Path& metadata, const std::string& name,
                   const std::vector<Chunk>& chunks) {
    try {
      const auto path = std::make_shared<const Path>(listed_file(metadata, name));
      const InputFile file(*path);
      // With SerializationFormat.SAFETENSORS, the metadata's positions mean nothing.
      std::map<std::string, Weight> by_name;
      const std::string opening = file.read(0, std::min<uint64_t>(file.size(), 9));
      if (!is_pt_opening(opening) && opening.ends_with('{')) {
        for (const Weight& part : read_state_file(*path).weights) by_name[part.name] = part;
      }
      for (const Chunk& chunk : chunks) {
        Weight& weight = weights_.at(chunk.name);
        try {
          if (!weight.problem.empty()) continue;
          place(weight,
                by_name.contains(chunk.name) ? by_name[chunk.name] : saved_chunk(file, path, chunk),
                chunk.origin);
        } catch (const Error& error) {
          spoil(weight, *path, error);
        }
      }
    } catch (const Error& error) {
      for (const Chunk& chunk : chunks) weights_.at(chunk.name).problem = error.what();
    }
  }

  std::map<std::string, Weight> weights_;
  std::map<std::string, std::vector<Chunk>> chunks_;  // By their file.
};

}  // namespace

Checkpoint read_distributed_checkpoint(const std::vector<Path>& metadata_files) {
  Assembly assembly;
  for (const Path& path : metadata_files) assembly.read_metadata(path);
  return assembly.finish(metadata_files.front());
}

}  // namespace tensorprobe::checkpoint
