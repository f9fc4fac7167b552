#pragma once

// msprobe's mapping files, which say what the target's names are in the golden run.

#include <map>
#include <string>
#include <vector>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

using NamePairs = std::vector<std::pair<std::string, std::string>>;

struct ApiMapping {
  std::string golden;  // "Torch.abs".
  // Positions or keywords, as paired lists. Where one is empty, they pair by name.
  NamePairs inputs;
  NamePairs outputs;
  NamePairs parameters;
  NamePairs parameter_gradients;
};

// docs/mappings.md describes each.
struct Mappings {
  NamePairs rows;
  NamePairs cells;
  std::map<std::string, ApiMapping, std::less<>> apis;
  std::map<std::string, NamePairs, std::less<>> layers;  // By the parent's class.

  // The golden run's name for an operator or class.
  std::string_view golden_subject(std::string_view subject) const;
};

// Each throws, naming the file and the entry, on what it cannot use.
void read_data_mapping(const Path& path, Mappings& mappings);
void read_cell_mapping(const Path& path, Mappings& mappings);
void read_api_mapping(const Path& path, Mappings& mappings);
void read_layer_mapping(const Path& path, Mappings& mappings);

}  // namespace tensorprobe
