#pragma once

// The setting "parallel": which modules the program has split by hand. See docs/config.md.

#include <string>

#include "tensorprobe/capture/setting.h"
#include "tensorprobe/capture/shards/shard.h"

namespace tensorprobe {

// By a pattern of a parameter's name, or by the position or keyword of an argument or a result.
using NamedSplits = std::vector<std::pair<std::string, AxisSplit>>;

struct ModuleHint {
  enum class Style : uint8_t { kColumn, kRow, kVocabulary, kWhole };

  std::string pattern;
  Style style = Style::kWhole;
  int64_t parts = 1;
  NamedSplits parameters;
  NamedSplits inputs;
  NamedSplits outputs;

  bool is_for(const std::string& path, std::string_view class_name) const;

  // `weight` is the shape of the module's weight, and empty if it has none. A style splits only
  // what fits that: a layer may gather its output, or be given its input whole.
  std::optional<AxisSplit> of_parameter(const std::string& name, const Shape& shape,
                                        const Shape& weight) const;
  std::optional<AxisSplit> of_input(std::string_view slot, const Shape& shape,
                                    const Shape& weight) const;
  std::optional<AxisSplit> of_output(std::string_view slot, const Shape& shape,
                                     const Shape& weight) const;
};

struct ShardHints {
  int64_t tp = 1;
  std::string order = "tp-dp-pp";
  // The product of the sizes before tp in that order, or if that is not known, of those after it.
  int64_t sizes_beside = 1;
  bool knows_sizes_before = true;
  std::vector<ModuleHint> modules;  // The first that is for a module counts.

  // Nothing if a job of that size cannot have this layout.
  std::optional<Share> share_of(int64_t rank, int64_t world_size) const;
};

// Throws on a value that cannot be used.
ShardHints read_shard_hints(const Setting& setting, std::vector<std::string>& warnings);

}  // namespace tensorprobe
