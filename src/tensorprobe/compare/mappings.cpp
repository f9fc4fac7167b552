#include "tensorprobe/compare/mappings.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/base/yaml.h"

namespace tensorprobe {
namespace {

Json read_entries(const Path& path) {
  Json entries = read_yaml(path);
  if (entries.string() == nullptr && entries.items().empty() && entries.members().empty())
    warn(path.string() + ": the mapping is empty");
  return entries;
}

NamePairs name_pairs(const Json& map, const Path& path, std::string_view form) {
  if (map.object() == nullptr && !map.is_null()) {
    fail("{}: expected lines of the form '{}'", path.string(), form);
  }
  NamePairs pairs;
  std::map<std::string_view, std::string_view> seen;
  for (const auto& [key, value] : map.members()) {
    if (key.empty() || value.string() == nullptr) {
      fail("{}: the entry '{}' is not of the form '{}'", path.string(), key, form);
    }
    const auto [first, is_new] = seen.emplace(key, value.text());
    if (first->second != value.text()) fail("{}: '{}' is mapped twice", path.string(), key);
    if (is_new) pairs.emplace_back(key, value.text());
  }
  return pairs;
}

NamePairs paired_lists(const Json& entry, const std::string& kind, const Path& path) {
  const Json& targets = entry["ms_" + kind];
  const Json& goldens = entry["pt_" + kind];
  const auto refuse = [&] {
    fail("{}: in the entry for {}, ms_{} and pt_{} must be lists of positions, equal in length",
         path.string(), entry["ms_api"].text(), kind, kind);
  };
  const auto is_list = [](const Json& list) { return list.is_null() || list.array() != nullptr; };
  if (!is_list(targets) || !is_list(goldens) || targets.items().size() != goldens.items().size()) {
    refuse();
  }
  NamePairs pairs;
  for (size_t index = 0; index < targets.items().size(); ++index) {
    pairs.emplace_back(targets.items()[index].text(), goldens.items()[index].text());
    if (pairs.back().first.empty() || pairs.back().second.empty()) refuse();
  }
  return pairs;
}

void check_keys(const Json& entry, const Path& path) {
  static const std::vector<std::string_view> known{"ms_api",
                                                   "pt_api",
                                                   "ms_args",
                                                   "pt_args",
                                                   "ms_outputs",
                                                   "pt_outputs",
                                                   "ms_parameters",
                                                   "pt_parameters",
                                                   "ms_parameters_grad",
                                                   "pt_parameters_grad",
                                                   "ms_output",
                                                   "pt_output"};
  for (const auto& [key, value] : entry.members()) {
    if (std::ranges::count(known, key) > 0) continue;
    fail("{}: unknown key '{}'{}", path.string(), key, did_you_mean(key, known));
  }
  if (entry["ms_api"].text().empty() || entry["pt_api"].text().empty()) {
    fail("{}: each entry needs ms_api and pt_api", path.string());
  }
}

}  // namespace

std::string_view Mappings::golden_subject(std::string_view subject) const {
  const auto found = apis.find(subject);
  return found == apis.end() ? subject : found->second.golden;
}

void read_data_mapping(const Path& path, Mappings& mappings) {
  mappings.rows = name_pairs(read_entries(path), path, "<target row>: <golden row>");
}

void read_cell_mapping(const Path& path, Mappings& mappings) {
  mappings.cells = name_pairs(read_entries(path), path, "<path>.<Class>: <path>.<Class>");
}

void read_api_mapping(const Path& path, Mappings& mappings) {
  Json entries = read_entries(path);
  if (entries.object() != nullptr) entries = Json::Array{entries};
  if (entries.string() != nullptr) fail("{}: expected a list of ms_api and pt_api", path.string());
  for (const Json& entry : entries.items()) {
    check_keys(entry, path);
    const bool is_singular = !entry["ms_output"].is_null() || !entry["pt_output"].is_null();
    mappings.apis[entry["ms_api"].text()] = {
        entry["pt_api"].text(), paired_lists(entry, "args", path),
        paired_lists(entry, is_singular ? "output" : "outputs", path),
        paired_lists(entry, "parameters", path), paired_lists(entry, "parameters_grad", path)};
  }
}

void read_layer_mapping(const Path& path, Mappings& mappings) {
  constexpr std::string_view kForm = "<parent class>: {<target child>: <golden child>}";
  const Json classes = read_entries(path);
  if (classes.object() == nullptr && !classes.is_null()) {
    fail("{}: expected lines of the form '{}'", path.string(), kForm);
  }
  for (const auto& [name, children] : classes.members()) {
    NamePairs& pairs = mappings.layers[name];
    for (auto& pair : name_pairs(children, path, kForm)) pairs.push_back(std::move(pair));
  }
}

}  // namespace tensorprobe
