#include "tensorprobe/trend/discovery.h"

#include <fmt/format.h>
#include <sys/resource.h>

#include <algorithm>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/monitor/rank_folder.h"
#include "tensorprobe/monitor/series_schema.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe::trend {
namespace {

namespace fs = std::filesystem;
using Sources = std::vector<std::unique_ptr<Source>>;

constexpr int64_t kYear = int64_t{12} * 31 * 24 * 3600;

struct Folder {
  Path path;
  FolderName name;
  fs::file_time_type changed;
  Sources sources;
};

std::vector<Path> entries_of(const Path& folder) {
  std::vector<Path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  if (error) fail("{}: cannot list the folder: {}", folder.string(), error.message());
  return entries;
}

bool is_folder(const Path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

int64_t rank_of(const Path& folder) {
  std::error_code error;
  const Path real = fs::canonical(folder.empty() ? "." : folder, error);
  return parse_folder_name(real.filename().string()).value_or(FolderName{}).rank;
}

// The database, where there is one, has all that the other files have, and unrounded.
Sources sources_among(const std::vector<Path>& files, int64_t rank, Reading& reading) {
  Sources sources;
  const auto add = [&](std::unique_ptr<Source> source) {
    if (source) sources.push_back(std::move(source));
  };
  for (const std::string_view name : {kSeriesFile, kWaitingFile}) {
    const auto file = std::ranges::find(files, Path(name), &Path::filename);
    // The job removes the second when it has caught up.
    if (file != files.end() && (name == kSeriesFile || path_exists(*file)))
      add(open_database(*file, reading));
  }
  if (sources.empty()) add(open_monitor_csv(files, rank, reading));
  if (sources.empty()) add(open_probe(files, rank, reading));
  return sources;
}

Sources sources_in_file(const Path& file, Reading& reading) {
  Sources sources;
  if (file.extension() == ".csv") {
    sources = sources_among({file}, rank_of(file.parent_path()), reading);
    if (sources.empty()) {
      fail("{}: its name must say what it holds, as grad_reduced_0-9.csv and module_step0-9.csv do",
           file.string());
    }
    return sources;
  }
  if (file.filename() == kSeriesFile) {
    sources = sources_among({file, file.parent_path() / kWaitingFile}, 0, reading);
  } else if (auto source = open_database(file, reading)) {
    sources.push_back(std::move(source));
  }
  if (sources.empty()) fail("{}: it holds no step", file.string());
  return sources;
}

int64_t time_or(const std::string& text, int64_t otherwise) {
  if (text.empty()) return otherwise;
  const std::optional<int64_t> time = parse_folder_time(text);
  if (!time) fail(R"("{}" is not a time such as Dec25_13-14-57)", text);
  return *time;
}

// Oldest first.
std::vector<Folder> rank_folders(const std::vector<Path>& entries, const TimeRange& times) {
  const int64_t first = time_or(times.first, 0);
  const int64_t last = time_or(times.last, INT64_MAX);
  std::vector<Folder> folders;
  int64_t latest = 0;
  for (const Path& entry : entries) {
    const std::optional<FolderName> name = parse_folder_name(entry.filename().string());
    if (!name || !is_folder(entry)) continue;
    if (name->dialect == Dialect::kFirst && !is_between(name->time, first, last)) continue;
    std::error_code error;
    folders.push_back({entry, *name, fs::last_write_time(entry, error)});
    latest = std::max(latest, name->time);
  }
  // The names have no year, so January beside December is the later.
  for (Folder& folder : folders) {
    const bool is_timed = folder.name.dialect == Dialect::kFirst;
    if (is_timed && latest - folder.name.time > kYear / 2) folder.name.time += kYear;
  }
  std::ranges::sort(folders, {}, [](const Folder& folder) {
    return std::tie(folder.name.time, folder.changed, folder.path);
  });
  return folders;
}

// Each rank has a file open.
void allow_more_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// A folder goes on with its rank's run if it begins at a later step, and else begins a new run.
void keep_latest_run(const Path& root, std::vector<Folder>& folders, Discovery& found,
                     Reading& reading) {
  std::map<int64_t, int64_t> times;
  int64_t divide = INT64_MIN;  // Halfway from the earlier run to the latest.
  for (Folder& folder : folders) {
    if (folder.sources.empty()) continue;
    const int64_t rank = folder.sources.front()->place.rank;
    Sources& own = found.ranks[rank];
    if (!own.empty() && folder.sources.front()->first_step <= own.back()->first_step) {
      own.clear();
      divide = std::max(divide, (times[rank] + folder.name.time + 1) / 2);
      reading.notes.insert(fmt::format(
          "{} holds several runs, and the latest was read. For another, name its rank folders.",
          root.string()));
    } else if (!own.empty()) {
      reading.notes.insert(fmt::format(
          "{} has folders that go on from each other's steps, and were read as one resumed run.",
          root.string()));
    }
    times[rank] = folder.name.time;
    std::ranges::move(folder.sources, std::back_inserter(own));
  }
  std::erase_if(found.ranks, [&](const auto& rank) { return times[rank.first] < divide; });
}

void check_ranks(const Path& root, const Discovery& found, Reading& reading) {
  if (found.ranks.empty()) return;
  int64_t wanted = found.ranks.rbegin()->second.back()->writers;
  const bool is_known = wanted > 0;
  if (!is_known) wanted = found.ranks.size() > 1 ? found.ranks.rbegin()->first + 1 : 1;
  if (std::ssize(found.ranks) >= wanted) return;
  reading.problems.add(fmt::format(
      "{}: it has {} of {}{}", root.string(), found.ranks.size(), counted(wanted, "rank"),
      is_known ? "" : ". If the others were not to be recorded, name the ranks' folders instead"));
}

void open_ranks(const Path& root, std::vector<Folder> folders, Discovery& found, Reading& reading) {
  allow_more_files();
  std::map<int64_t, std::string> failures;  // Of each rank's latest folder.
  for (Folder& folder : folders) {
    try {
      folder.sources = sources_among(entries_of(folder.path), folder.name.rank, reading);
      if (folder.sources.empty()) fail("{}: it holds no step", folder.path.string());
      failures.erase(folder.name.rank);
    } catch (const Error& error) {
      failures[folder.name.rank] = error.what();
    }
  }
  for (const auto& failure : failures) reading.problems.add(failure.second);
  keep_latest_run(root, folders, found, reading);
  if (failures.empty()) check_ranks(root, found, reading);
}

Discovery discover_dump(const Layout& layout, Reading& reading) {
  Discovery found{.is_one_rank = layout.extent == Extent::kRank, .is_dump = true};
  std::map<int64_t, std::vector<Location>> steps;
  for (const Location& location : layout.locations) {
    if (location.extra_process == 0) {
      steps[location.rank].push_back(location);
    } else {
      reading.notes.insert("The dump's processes that have no rank were left out.");
    }
  }
  for (auto& [rank, own] : steps) found.ranks[rank].push_back(open_dump(std::move(own), reading));
  return found;
}

bool is_dump(const Path& folder) {
  try {
    const Layout layout = find_layout(folder);
    return std::ranges::any_of(layout.locations, [](const Location& location) {
      return !location.kernel_folders.empty() || path_exists(location.dump_file) ||
             path_exists(location.dump_file.parent_path() / kJournalFile);
    });
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Discovery discover(const Path& path, const TimeRange& times, Reading& reading) {
  std::error_code error;
  if (!fs::exists(fs::status(path, error))) fail("{}: {}", path.string(), error.message());
  if (is_folder(path) ? is_dump(path) : path.extension() == ".json")
    return discover_dump(find_layout(path), reading);
  const std::vector<Path> entries = is_folder(path) ? entries_of(path) : std::vector<Path>();
  Sources own = is_folder(path) ? sources_among(entries, rank_of(path), reading)
                                : sources_in_file(path, reading);
  Discovery found{.is_one_rank = !own.empty()};
  if (found.is_one_rank) {
    const int64_t rank = own.front()->place.rank;
    found.ranks[rank] = std::move(own);
    return found;
  }
  std::vector<Folder> folders = rank_folders(entries, times);
  if (folders.empty()) {
    fail(
        "{}: no series here{}; expected a monitor's rank folders, a series.db, CSV files or a dump",
        path.string(), times.first.empty() && times.last.empty() ? "" : " of those times");
  }
  open_ranks(path, std::move(folders), found, reading);
  return found;
}

}  // namespace tensorprobe::trend
