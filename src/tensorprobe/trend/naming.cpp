#include "tensorprobe/trend/naming.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/capture/config.h"

namespace tensorprobe::trend {

Naming Naming::read_mapping(const Path& file) {
  Naming naming;
  if (file.empty()) return naming;
  const Settings mapping = read_settings(file);
  for (const auto& [key, value] : mapping.values.members()) {
    if (key.empty() || value.string() == nullptr) {
      fail(R"({}: each entry must replace some text by text, as in "decoder.": "model.", but "{}" )"
           "has {}",
           file.string(), key, compact_json(value));
    }
    naming.replacements.emplace_back(key, value.text());
  }
  return naming;
}

std::string Naming::operator()(std::string name) const {
  for (const auto& [from, to] : replacements) {
    for (size_t at = name.find(from); at != std::string::npos; at = name.find(from, at + to.size()))
      name.replace(at, from.size(), to);
  }
  return name;
}

}  // namespace tensorprobe::trend
