#include "tensorprobe/checkpoint/sharded_files.h"

#include <algorithm>
#include <map>
#include <set>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/checkpoint/repeated_shards.h"
#include "tensorprobe/checkpoint/state_file.h"

namespace tensorprobe::checkpoint {
namespace {

std::string format_in(const std::string& format, size_t files) {
  return files == 1 ? format : fmt::format("{} in {}", format, counted(files, "file"));
}

// The names of the tensors in each file.
std::map<std::string, std::set<std::string>> read_index(const Path& path) {
  const Json index = parse_json(read_typed_text(path), path.string());
  std::map<std::string, std::set<std::string>> files;
  for (const auto& [name, file] : index["weight_map"].members()) files[file.text()].insert(name);
  if (files.empty()) fail("{}: not an index of shards: it has no weight_map", path.string());
  return files;
}

// "model-00002-of-00003.safetensors" calls for two more.
void add_absent_files(const std::vector<Path>& files, std::vector<std::string>& problems) {
  constexpr size_t kDigits = 5;
  std::map<std::string, std::pair<int64_t, int64_t>> series;  // How many are here, of how many.
  for (const Path& file : files) {
    std::string name = file.filename();
    const size_t of = name.rfind("-of-");
    // The ranks of HuggingFaceStorageWriter each write only the files that they have parts of.
    if (of == std::string::npos || of < kDigits || name.starts_with("shard-")) continue;
    const size_t end = std::min(name.find('.', of), name.size());
    const auto total = parse_index(std::string_view(name).substr(of + 4, end - of - 4));
    auto& [present, wanted] = series[file.parent_path() / name.replace(of - kDigits, kDigits, "*")];
    ++present;
    wanted = total.value_or(0);
  }
  for (const auto& [pattern, counts] : series) {
    if (counts.first >= counts.second) continue;
    problems.push_back(
        fmt::format("{}: only {} of the {} files are there", pattern, counts.first, counts.second));
  }
}

struct Part {
  Weight weight;
  std::optional<Shape> origin;
  Path file;
};

std::map<std::string, Shape> origins_in(const Json& metadata, const Path& file) {
  std::map<std::string, Shape> origins;
  const std::string& text = metadata["DCP_SHARDING_INFO"].text();
  if (text.empty()) return origins;
  const Json shards = parse_json(text, file.string());
  for (const auto& [name, shard] : shards.members()) {
    Shape& origin = origins[name];
    for (const Json& offset : shard["saved_offsets"].items()) {
      origin.push_back(offset.integer() != nullptr ? *offset.integer() : -1);
    }
  }
  return origins;
}

Weight assembled(const std::vector<Part>& parts, std::vector<Replica>& replicas) {
  const Weight& first = parts.front().weight;
  if (parts.size() == 1 && !parts.front().origin) return first;
  Weight whole{first.name, first.dtype, first.shape};
  try {
    for (const auto& [weight, origin, file] : parts) {
      if (!origin) fail("it is also in {}, and no index chooses", parts.back().file.string());
      const size_t axes = std::min({origin->size(), weight.shape.size(), whole.shape.size()});
      for (size_t axis = 0; axis < axes; ++axis) {
        int64_t end = 0;
        if (__builtin_add_overflow((*origin)[axis], weight.shape[axis], &end)) continue;
        whole.shape[axis] = std::max(whole.shape[axis], end);
      }
    }
    for (const Part& part : parts) place(whole, part.weight, *part.origin);
    move_repeated_shards(whole, replicas);
    check_cover(whole);
    return whole;
  } catch (const Error& error) {
    return unreadable_weight(first.name, fmt::format("{}: {}: {}", parts.front().file.string(),
                                                     first.name, error.what()));
  }
}

}  // namespace

Checkpoint read_indexed_files(const Path& index) {
  const auto files = read_index(index);
  std::set<std::string_view> listed;
  for (const auto& [file, names] : files) listed.insert(names.begin(), names.end());
  Checkpoint checkpoint;
  std::string format = "shards";
  for (const auto& [file, names] : files) {
    std::set<std::string> awaited = names;
    std::string problem;
    try {
      StateFile state = read_state_file(listed_file(index, file));
      format = state.format;
      checkpoint.is_mindspore = state.is_mindspore;
      for (Weight& weight : state.weights) {
        if (awaited.erase(weight.name) == 0 && listed.contains(weight.name)) continue;
        checkpoint.weights.push_back(std::move(weight));
      }
    } catch (const Error& error) {
      problem = error.what();
    }
    for (const std::string& name : awaited) {
      checkpoint.weights.push_back(unreadable_weight(
          name, problem.empty() ? fmt::format("{}: {} is not in {}", index.string(), name, file)
                                : problem));
    }
  }
  checkpoint.format = format_in(format, files.size());
  return checkpoint;
}

Checkpoint read_loose_files(const std::vector<Path>& files) {
  Checkpoint checkpoint;
  add_absent_files(files, checkpoint.problems);
  std::map<std::string, std::vector<Part>> parts;
  for (const Path& file : files) {
    try {
      StateFile state = read_state_file(file);
      checkpoint.format = format_in(state.format, files.size());
      checkpoint.is_mindspore = state.is_mindspore;
      const std::map<std::string, Shape> origins = origins_in(state.metadata, file);
      for (Weight& weight : state.weights) {
        const auto origin = origins.find(weight.name);
        std::vector<Part>& named = parts[weight.name];
        named.push_back({std::move(weight), std::nullopt, file});
        if (origin != origins.end()) named.back().origin = origin->second;
      }
    } catch (const Error& error) {
      checkpoint.problems.emplace_back(error.what());
    }
  }
  for (const auto& [name, named] : parts)
    checkpoint.weights.push_back(assembled(named, checkpoint.replicas));
  return checkpoint;
}

}  // namespace tensorprobe::checkpoint
