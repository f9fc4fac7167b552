#include "tensorprobe/recording/graph_dump/dump_folders.h"

#include <algorithm>
#include <map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/graph_dump/dumped_tensor.h"

namespace tensorprobe::graph_dump {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kIrPrefix = "ms_output_trace_code_graph_";
constexpr int kDeepest = 7;

std::optional<int64_t> number_in(const Path& path, std::string_view prefix = {}) {
  const std::string name = path.filename().string();
  if (!name.starts_with(prefix)) return std::nullopt;
  return parse_index(std::string_view(name).substr(prefix.size()));
}

Path ancestor(Path path, int levels) {
  for (; levels > 0; --levels) path = path.parent_path();
  return path;
}

// The innermost folder named <prefix><number> around `path`, or nothing.
Path enclosing(Path path, std::string_view prefix) {
  for (int level = 0; level < kDeepest; ++level, path = path.parent_path()) {
    if (number_in(path, prefix)) return path;
  }
  return {};
}

// Its folders are named by the time, as YYYYmmddHHMMSS.
bool is_of_graph_engine(const Path& folder) {
  constexpr int64_t kEarliest = 20'000'000'000'000;
  return number_in(ancestor(folder, 4)) >= kEarliest && number_in(ancestor(folder, 3));
}

bool is_in_step_folder(const Path& folder) {
  const Path rank = enclosing(folder, "rank_");
  return !rank.empty() && enclosing(folder, "step_").native().size() > rank.native().size();
}

// rank_<R>/<net>/<graph>/<step>, rank_<R>/<time>/step_<N>/..., or
// [<step>/]<time>/<device>/<model>/<graph>/<iteration>.
Location place_of(const Path& folder) {
  Location place{.step = number_in(folder).value_or(0)};
  Path process = enclosing(folder, "rank_");
  if (is_of_graph_engine(folder)) {
    place.step = number_in(ancestor(folder, 5)).value_or(place.step);
    if (process.empty()) process = ancestor(folder, 3);
  }
  if (is_in_step_folder(folder))
    place.step = number_in(enclosing(folder, "step_"), "step_").value_or(0);
  place.rank = number_in(process, "rank_").value_or(number_in(process).value_or(0));
  place.dump_file = (process.empty() ? folder : process) / fmt::format("step {}", place.step);
  return place;
}

bool is_kernel_file(const Path& path) {
  const std::string name = path.filename().string();
  return name == kStatisticFile || name == kMappingFile || parse_file_name(name).has_value();
}

// So that a path to some other large tree is given up at once.
bool may_lead_to_kernels(const Path& folder) {
  if (folder.filename() == "constants" || folder.filename() == "previous") return false;
  return !enclosing(folder, "rank_").empty() || number_in(folder) ||
         number_in(folder.parent_path());
}

void collect(const Path& folder, int depth, std::vector<Path>& found) {
  std::vector<Path> children;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    std::error_code unreadable;
    if (entry->is_directory(unreadable)) {
      if (depth < kDeepest && may_lead_to_kernels(entry->path())) children.push_back(entry->path());
    } else if (is_kernel_file(entry->path()) &&
               (depth == 0 || number_in(folder) || is_in_step_folder(folder))) {
      found.push_back(folder);
      return;
    }
  }
  if (error) fail("{}: cannot list the folder: {}", folder.string(), error.message());
  for (const Path& child : children) collect(child, depth + 1, found);
}

}  // namespace

std::optional<Layout> find_kernel_layout(const Path& path) {
  std::error_code error;
  Path top = fs::canonical(path, error);
  if (top.filename() == kStatisticFile) top = top.parent_path();
  if (error || !fs::is_directory(top, error)) return std::nullopt;
  std::vector<Path> folders;
  collect(top, 0, folders);
  if (folders.empty()) return std::nullopt;
  std::sort(folders.begin(), folders.end());

  std::map<std::pair<int64_t, int64_t>, Location> places;
  for (const Path& folder : folders) {
    const Location place = place_of(folder);
    places.try_emplace({place.step, place.rank}, place)
        .first->second.kernel_folders.push_back(folder);
  }
  const bool is_one_step = folders.front() == top || is_in_step_folder(top);
  Layout layout{is_one_step && places.size() == 1 ? Extent::kRank : Extent::kRun, {}};
  for (auto& entry : places) layout.locations.push_back(std::move(entry.second));
  return layout;
}

GraphFiles graph_files(const Path& folder) {
  const Path rank = ancestor(folder, 3);
  const std::optional<int64_t> graph = number_in(folder.parent_path());
  if (!graph || is_of_graph_engine(folder) || is_in_step_folder(folder)) return {};
  return {graph, rank / "graphs" / fmt::format("{}{}.ir", kIrPrefix, *graph),
          rank / "execution_order" / fmt::format("ms_execution_order_graph_{}.csv", *graph),
          rank / ".dump_metadata" / "data_dump.json"};
}

std::vector<Path> earlier_graphs(const Path& ir) {
  const std::optional<int64_t> own = number_in(ir.stem(), kIrPrefix);
  std::vector<Path> found;
  std::error_code error;
  for (fs::directory_iterator entry(fs::absolute(ir, error).parent_path(), error);
       own && !error && entry != fs::directory_iterator(); entry.increment(error)) {
    const std::optional<int64_t> graph = number_in(entry->path().stem(), kIrPrefix);
    if (graph && *graph < *own && entry->path().extension() == ".ir")
      found.push_back(entry->path());
  }
  return found;
}

}  // namespace tensorprobe::graph_dump
