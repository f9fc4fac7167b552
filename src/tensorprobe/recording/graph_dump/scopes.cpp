#include "tensorprobe/recording/graph_dump/scopes.h"

#include <algorithm>

#include "tensorprobe/base/word_list.h"

namespace tensorprobe::graph_dump {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

constexpr std::string_view kWrappers =
    "WithLossCell WithEvalCell WithGradCell TrainOneStepCell TrainOneStepWithLossScaleCell "
    "_VirtualDatasetCell _DataWrapper _TrainGradAccuStepCell GradAccumulationCell PipelineCell";

}  // namespace

std::string flat_name(std::string_view name) {
  std::string flat(name);
  std::ranges::replace_if(
      flat, [](char letter) { return std::string_view("/.\\ ").find(letter) != kNowhere; }, '_');
  return flat;
}

std::string restored_name(std::string_view flat) {
  std::string name(flat);
  size_t at = 0;
  for (const std::string_view root : {"Gradients_", "recompute_", "Default_", "Expand_"}) {
    if (!std::string_view(name).substr(at).starts_with(root)) continue;
    at += root.size();
    name[at - 1] = '/';
  }
  // A Cell is "<attribute>-<Class>", and its class may begin with an underscore.
  for (at = name.find('-', at); at != kNowhere; at = name.find('-', at)) {
    at = name.find('_', at + 2);
    if (at != kNowhere) name[at] = '/';
  }
  return name;
}

NumberedName split_number(std::string_view name) {
  const size_t mark = name.rfind("-op");
  const auto number = mark == kNowhere ? std::nullopt : parse_index(name.substr(mark + 3));
  return {number ? name.substr(0, mark) : name, number};
}

Scope scope_of(std::string_view name) {
  Scope scope{.is_lost = name.starts_with("Expand/")};
  if (name.starts_with("Gradients/") || name.starts_with("recompute_"))
    scope.phase = Phase::kBackward;
  for (size_t slash = name.find('/'); slash != kNowhere; slash = name.find('/')) {
    const std::string_view part = name.substr(0, slash);
    name.remove_prefix(slash + 1);
    const size_t dash = part.rfind('-');
    if (dash == kNowhere) continue;
    scope.cells.push_back({std::string(part.substr(0, dash)), std::string(part.substr(dash + 1))});
    if (scope.cells.back().name == "optimizer" && scope.phase == Phase::kForward)
      scope.phase = Phase::kOptimizer;
  }
  return scope;
}

std::string module_path(const std::vector<ScopeCell>& cells) {
  std::string path;
  bool is_wrapped = false;
  for (const ScopeCell& cell : cells) {
    const bool is_model = is_wrapped && is_one_of(cell.name, "_backbone _network network");
    is_wrapped = is_one_of(cell.type, kWrappers);
    if (is_model || is_wrapped || (path.empty() && cell.name == "_backbone")) continue;
    path += path.empty() ? cell.name : "." + cell.name;
  }
  return path;
}

}  // namespace tensorprobe::graph_dump
