#include "tensorprobe/trend/naming.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/capture/config.h"
#include "tensorprobe/monitor/series.h"

namespace tensorprobe::trend {

std::vector<std::pair<std::string, std::string>> Naming::read_mapping(const Path& file) {
  std::vector<std::pair<std::string, std::string>> replacements;
  if (file.empty()) return replacements;
  const Settings mapping = read_settings(file);
  for (const auto& [key, value] : mapping.values.members()) {
    if (key.empty() || value.string() == nullptr) {
      fail(R"({}: each entry must replace some text by text, as in "decoder.": "model.", but "{}" )"
           "has {}",
           file.string(), key, compact_json(value));
    }
    replacements.emplace_back(key, value.text());
  }
  return replacements;
}

std::string Naming::operator()(std::string name) const {
  for (const auto& [from, to] : replacements) {
    for (size_t at = name.find(from); at != std::string::npos; at = name.find(from, at + to.size()))
      name.replace(at, from.size(), to);
  }
  return drops_wrappers ? monitor::bare_name(name) : name;
}

}  // namespace tensorprobe::trend
