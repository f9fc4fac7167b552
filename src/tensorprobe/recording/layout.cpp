#include "tensorprobe/recording/layout.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/number.h"
#include "tensorprobe/recording/graph_dump/dump_folders.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

namespace fs = std::filesystem;

std::optional<int64_t> number_after(std::string_view prefix, const Path& path) {
  const std::string name = path.filename().string();
  if (!name.starts_with(prefix)) return std::nullopt;
  return parse_index(std::string_view(name).substr(prefix.size()));
}

// So that "." and "rank0/" have a name and a parent to read numbers from.
Path resolved(const Path& path) {
  std::error_code error;
  const Path real = fs::canonical(path.empty() ? "." : path, error);
  return error ? path : real;
}

Location single(const Path& dump_file) {
  const Path folder = resolved(dump_file.parent_path());
  return {dump_file, number_after("step", folder.parent_path()).value_or(0),
          number_after("rank", folder).value_or(0)};
}

// A process without a rank writes "proc<pid>", or "rank" in older msprobe. The first counts as rank
// 0 where no folder has a rank number.
void add_processes(const Path& folder, int64_t step, std::vector<Location>& out) {
  const std::vector<NumberedFolder> ranks = numbered_folders(folder, "rank");
  for (const NumberedFolder& rank : ranks)
    out.push_back({rank.path / kDumpFile, step, rank.number});
  int extra = ranks.empty() ? 0 : 1;
  if (path_exists(folder / "rank")) out.push_back({folder / "rank" / kDumpFile, step, 0, extra++});
  for (const NumberedFolder& process : numbered_folders(folder, "proc")) {
    out.push_back({process.path / kDumpFile, step, 0, extra++});
  }
}

}  // namespace

std::vector<NumberedFolder> numbered_folders(const Path& parent, std::string_view prefix) {
  std::vector<NumberedFolder> found;
  std::error_code error;
  for (fs::directory_iterator entry(parent, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::optional<int64_t> number = number_after(prefix, entry->path());
    std::error_code unreadable;
    if (number && entry->is_directory(unreadable)) found.push_back({*number, entry->path()});
  }
  if (error) fail("{}: cannot list the folder: {}", parent.string(), error.message());
  std::ranges::sort(found, {}, &NumberedFolder::number);
  return found;
}

Layout find_layout(const Path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail("{}: {}", path.string(), error.message());
  if (!fs::is_directory(status)) {
    const bool is_table = path.filename() == graph_dump::kStatisticFile;
    return (is_table ? graph_dump::find_kernel_layout(path) : std::nullopt)
        .value_or(Layout{Extent::kRank, {single(path)}});
  }
  if (path_exists(path / kDumpFile) || path_exists(path / kDebugFile) ||
      path_exists(path / kJournalFile)) {
    return {Extent::kRank, {single(path / kDumpFile)}};
  }

  Layout layout{Extent::kRun, {}};
  for (const NumberedFolder& step : numbered_folders(path, "step")) {
    const size_t before = layout.locations.size();
    add_processes(step.path, step.number, layout.locations);
    // An emptied step is a loss to be reported, not a step that was never recorded.
    if (layout.locations.size() == before) {
      layout.locations.push_back({step.path / "rank0" / kDumpFile, step.number});
    }
  }
  if (layout.locations.empty()) {
    layout.extent = Extent::kStep;
    add_processes(path, number_after("step", resolved(path)).value_or(0), layout.locations);
  }
  if (!layout.locations.empty()) return layout;
  if (std::optional<Layout> kernels = graph_dump::find_kernel_layout(path)) return *kernels;
  fail(
      "{}: no recording here; expected step<N> folders, rank<R> folders or a dump.json, or the "
      "kernels that MindSpore dumps in rank_<R>",
      path.string());
}

}  // namespace tensorprobe
