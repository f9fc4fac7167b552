#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe {

// Steps or ranks, as inclusive ranges. None means all.
struct IndexSet {
  std::vector<std::pair<int64_t, int64_t>> ranges;

  bool contains(int64_t index) const;
};

struct Config {
  std::string task = "statistics";
  std::string level = "L1";
  Path dump_path = "./dump_path";
  IndexSet steps;
  IndexSet ranks;
  std::vector<std::string> list;
  std::vector<std::string> tensor_list;
  bool checksums = false;

  // About settings that were understood but have no effect, or not understood at all.
  std::vector<std::string> warnings;

  bool records_calls() const { return level != "L0"; }
  bool records_modules() const { return level != "L1"; }
};

// Reads msprobe's config.json, if one is given. The members of `arguments` override its top-level
// keys. Throws on a value that cannot be used.
Config load_config(const std::optional<Path>& file, const Json& arguments);

}  // namespace tensorprobe
