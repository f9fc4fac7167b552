#include "tensorprobe/capture/dumper/dumper_output.h"

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/recording/graph_dump/dump_folders.h"
#include "tensorprobe/recording/graph_dump/kernel_trace.h"
#include "tensorprobe/recording/graph_dump/operand_roles.h"
#include "tensorprobe/recording/graph_dump/statistic_table.h"

namespace tensorprobe {
namespace {

namespace fs = std::filesystem;
using graph_dump::DumpedTensor;
using graph_dump::Launch;

bool suits_dumper(const Path& path) {
  return std::ranges::all_of(path.native(), [](unsigned char letter) {
    return (letter < 0x80 && std::isalnum(letter) != 0) || letter == '-' || letter == '_' ||
           letter == '/';
  });
}

Path plain_link_to(const Path& path) {
  std::error_code error;
  const Path temporary = fs::temp_directory_path(error);
  std::string folder =
      (!error && suits_dumper(temporary) ? temporary : "/tmp") / "tensorprobe-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) fail("{}: {}", folder, std::strerror(errno));
  fs::create_directory_symlink(path, Path(folder) / "dump", error);
  if (error) fail("{}: cannot link to {}: {}", folder, path.string(), error.message());
  return Path(folder) / "dump";
}

// The dumper would add its files to those of the earlier run.
void move_aside(const Path& folder) {
  if (!path_exists(folder)) return;
  Path shelf;
  for (int number = 1; shelf.empty() || path_exists(shelf / folder.filename()); ++number)
    shelf = folder.parent_path() / "previous" / std::to_string(number);
  make_folders(shelf);
  std::error_code error;
  fs::rename(folder, shelf / folder.filename(), error);
  if (error) fail("{}: cannot move the earlier run aside: {}", folder.string(), error.message());
  warn(fmt::format("moved the earlier dump of {} to {}", folder.filename().string(),
                   shelf.string()));
}

// 2 for a NaN, and 1 for an Inf.
int badness(const TensorInfo& tensor) {
  return tensor.nan_count > 0 ? 2 : tensor.inf_count > 0 ? 1 : 0;
}

bool overflows(const Launch& launch) {
  int given = 0;
  int made = 0;
  for (const auto& [slot, tensor] : launch.inputs) {
    int& worst = is_written(launch, slot) ? made : given;
    if (!is_scratch(launch, false, slot)) worst = std::max(worst, badness(tensor));
  }
  for (const auto& [slot, tensor] : launch.outputs) {
    if (!is_scratch(launch, true, slot)) made = std::max(made, badness(tensor));
  }
  return made > given;
}

}  // namespace

DumperOutput::DumperOutput(DumperSettings settings, const DumperHost& host, int64_t rank)
    : settings_(std::move(settings)),
      reduces_(needs_reducing(settings_, host)),
      folder_(settings_.config.dump_path / fmt::format("rank_{}", rank)),
      settings_file_(folder_ /
                     (host.has_graph_engine ? "kernel_graph_dump.json" : "kernel_kbyk_dump.json")) {
  const Path& root = settings_.config.dump_path;
  Json json = dumper_json(settings_, host, root);  // It may refuse, before anything is moved.
  move_aside(folder_);
  make_folders(folder_);
  if (!suits_dumper(root)) {
    link_ = plain_link_to(root);
    json = dumper_json(settings_, host, link_);
  }
  write_file(settings_file_, indented_json(json));
}

std::vector<Path> DumperOutput::step_folders(std::optional<int64_t> step) const {
  std::vector<Path> folders;
  if (!path_exists(folder_ / kDumpedNet)) return folders;
  for (const NumberedFolder& graph : numbered_folders(folder_ / kDumpedNet, "")) {
    if (!step) {
      for (const NumberedFolder& each : numbered_folders(graph.path, ""))
        folders.push_back(each.path);
    } else if (path_exists(graph.path / std::to_string(*step))) {
      folders.push_back(graph.path / std::to_string(*step));
    }
  }
  return folders;
}

void DumperOutput::reduce(std::optional<int64_t> step) {
  if (!reduces_) return;
  std::map<std::optional<int64_t>, std::vector<Path>> by_step;
  for (const Path& folder : step_folders(step))
    by_step[parse_index(folder.filename().string())].push_back(folder);
  for (const auto& [number, folders] : by_step) {
    try {
      keep_listed(folders);
      for (const Path& folder : folders) reduce_folder(folder);
    } catch (const Error& error) {
      warn(fmt::format("{}; the tensors stay as they are", error.what()));
    }
  }
}

void DumperOutput::keep_listed(const std::vector<Path>& folders) {
  const std::vector<std::string>& parts = settings_.config.tensor_list;
  if (parts.empty()) return;
  const Trace trace = graph_dump::read_kernel_trace({.kernel_folders = folders});
  for (const Record& record : trace.records) {
    const auto is_named = [&](const std::string& part) {
      return record.name.find(part) != std::string::npos;
    };
    if (std::ranges::none_of(parts, is_named)) continue;
    for (const Leaf& leaf : leaves(record)) {
      if (leaf.tensor != nullptr && !leaf.tensor->data_name.empty())
        kept_.insert(trace.tensor_path(*leaf.tensor));
    }
  }
}

void DumperOutput::keep_overflows(const Path& folder) {
  const Config& config = settings_.config;
  if (!config.checks_overflow() || overflows_ >= config.overflow_nums) return;
  const graph_dump::Launches launches = graph_dump::read_launches({folder});
  for (const Launch& launch : launches.list) {
    if (overflows_ >= config.overflow_nums || !overflows(launch)) continue;
    const size_t before = kept_.size();
    for (const auto* side : {&launch.inputs, &launch.outputs}) {
      for (const auto& entry : *side) {
        if (!entry.second.data_name.empty()) kept_.insert(folder / entry.second.data_name);
      }
    }
    if (kept_.size() == before) continue;
    ++overflows_;
    warn(fmt::format("{} made a NaN or an Inf in step {}; its tensors are in {}", launch.name,
                     folder.filename().string(), folder.string()));
  }
}

void DumperOutput::reduce_folder(const Path& folder) {
  std::vector<std::string> problems;
  const Path table = folder / graph_dump::kStatisticFile;
  std::vector<DumpedTensor> fresh =
      graph_dump::read_tensor_files(folder, settings_.wants_checksums(), problems);
  std::erase_if(fresh,
                [&](const DumpedTensor& tensor) { return summed_up_.contains(tensor.file); });
  if (fresh.empty()) return;
  if (std::ranges::any_of(fresh, [](const auto& tensor) { return badness(tensor.info) > 0; }))
    keep_overflows(folder);
  std::vector<std::string> damage;
  std::vector<DumpedTensor> rows;
  if (path_exists(table)) rows = graph_dump::read_statistics(table, damage);
  if (!damage.empty()) throw Error(damage.front());
  rows.insert(rows.end(), fresh.begin(), fresh.end());
  graph_dump::write_statistics(table, rows);

  std::error_code error;
  for (const DumpedTensor& tensor : fresh) {
    if (kept_.contains(tensor.file)) {
      summed_up_.insert(tensor.file);
    } else {
      fs::remove(tensor.file, error);
    }
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with("Parameter.")) fs::remove(entry.path(), error);
  }
}

void DumperOutput::discard() {
  std::error_code error;
  fs::remove_all(folder_ / kDumpedNet, error);
}

bool DumperOutput::has_kernels() const {
  return graph_dump::find_kernel_layout(folder_).has_value();
}

void DumperOutput::close() {
  if (link_.empty()) return;
  std::error_code error;
  fs::remove(link_, error);
  fs::remove(link_.parent_path(), error);
}

}  // namespace tensorprobe
