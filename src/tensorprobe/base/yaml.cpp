#include "tensorprobe/base/yaml.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/base/typed_text.h"

namespace tensorprobe {
namespace {

// Aliases let a small file stand for a vast tree, or an endless one.
class Expander {
 public:
  Expander(const Path& path, uint64_t bytes) : path_(path), budget_(8 * bytes + 4 * kMiB) {}

  Json expand(const YAML::Node& node, int depth) {
    const uint64_t cost = kNodeCost + (node.IsScalar() ? node.Scalar().size() : 0);
    if (depth > kMostNesting) fail("{}: nested more than {} deep", path_.string(), kMostNesting);
    if (cost > budget_) fail("{}: its aliases expand too far", path_.string());
    budget_ -= cost;
    if (node.IsScalar()) return node.Scalar();
    if (node.IsSequence()) {
      Json::Array items;
      for (const YAML::Node& item : node) items.push_back(expand(item, depth + 1));
      return items;
    }
    if (!node.IsMap()) return {};
    Json::Object members;
    for (const auto& member : node) {
      if (!member.first.IsScalar()) {
        fail("{}: line {}: a key must be plain text", path_.string(), member.first.Mark().line + 1);
      }
      members.emplace_back(expand(member.first, depth).text(), expand(member.second, depth + 1));
    }
    return members;
  }

 private:
  static constexpr uint64_t kNodeCost = 8;

  const Path& path_;
  uint64_t budget_;
};

}  // namespace

Json read_yaml(const Path& path) {
  std::string text = read_typed_text(path);
  // YAML takes a lone carriage return for a line break, and the library does not.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  try {
    return Expander(path, text.size()).expand(YAML::Load(text), 0);
  } catch (const YAML::DeepRecursion&) {
    fail("{}: nested too deep", path.string());
  } catch (const YAML::Exception& error) {
    fail("{}: not valid YAML near line {}: {}", path.string(), error.mark.line + 1, error.msg);
  }
}

std::string yaml_text(const Json::Object& pairs) {
  YAML::Emitter out;
  out << YAML::BeginMap;
  for (const auto& [key, value] : pairs) out << YAML::Key << key << YAML::Value << value.text();
  out << YAML::EndMap;
  return std::string(out.c_str()) + '\n';
}

}  // namespace tensorprobe
