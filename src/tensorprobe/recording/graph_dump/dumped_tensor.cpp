#include "tensorprobe/recording/graph_dump/dumped_tensor.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/recording/figures.h"
#include "tensorprobe/recording/graph_dump/dump_folders.h"
#include "tensorprobe/recording/graph_dump/scopes.h"
#include "tensorprobe/recording/graph_dump/statistic_table.h"
#include "tensorprobe/table/csv.h"
#include "tensorprobe/tensor/tensor_file.h"

namespace tensorprobe::graph_dump {
namespace {

namespace fs = std::filesystem;

// Each is the value after the step, under this operator's name. The kernels show them in use.
constexpr std::string_view kParameter = "Parameter";

std::vector<std::string_view> dotted_parts(std::string_view name) {
  std::vector<std::string_view> parts;
  for (size_t dot = 0; dot != std::string_view::npos; name.remove_prefix(dot + 1)) {
    dot = name.find('.');
    parts.push_back(name.substr(0, dot));
  }
  return parts;
}

// A name that is too long for a file is replaced by digits.
std::map<std::string, std::string> read_long_names(const Path& folder,
                                                   std::vector<std::string>& problems) {
  std::map<std::string, std::string> names;
  if (!path_exists(folder / kMappingFile)) return names;
  try {
    read_csv(folder / kMappingFile, [&](const std::vector<std::string>& cells) {
      if (cells.size() > 1) names[std::string(trimmed(cells[0]))] = trimmed(cells[1]);
    });
  } catch (const Error& error) {
    problems.emplace_back(error.what());
  }
  return names;
}

void sort_by_time(std::vector<DumpedTensor>& tensors) {
  std::stable_sort(tensors.begin(), tensors.end(), [](const auto& a, const auto& b) {
    return std::tie(a.time, a.kernel, a.is_output, a.slot) <
           std::tie(b.time, b.kernel, b.is_output, b.slot);
  });
}

void describe(const TensorFile& file, const StoredTensor& stored, bool with_checksum,
              TensorInfo& info) {
  TensorReader reader(file, stored);
  const Summary summary = summarize(reader.view(), {.checksum = with_checksum});
  info.dtype = dtype_text(stored.dtype);
  info.shape = stored.shape;
  fill_figures(summary, stored.dtype, info);
  if (with_checksum) info.checksum = fmt::format("{:08x}", summary.crc.value_or(0));
}

std::vector<DumpedTensor> tensors_in(DumpedTensor listed, bool with_checksums) {
  const TensorFile file(listed.file);
  if (listed.slot) {
    describe(file, file.only(), with_checksums, listed.info);
    listed.info.data_name = listed.file.filename().string();
    return {std::move(listed)};
  }
  std::vector<DumpedTensor> tensors;
  for (const StoredTensor& stored : file.tensors()) {
    DumpedTensor& tensor = tensors.emplace_back(listed);
    tensor.is_output = stored.name.starts_with("output");
    tensor.slot = parse_index(dotted_parts(stored.name).back()).value_or(0);
    describe(file, stored, with_checksums, tensor.info);
  }
  return tensors;
}

// With "full" the dumper writes both, and their times may differ.
void add_rows(std::vector<DumpedTensor> rows, std::vector<DumpedTensor>& files) {
  using Place = std::tuple<std::string, bool, std::optional<int64_t>>;
  const auto place_of = [](const DumpedTensor& tensor) {
    return Place(flat_name(tensor.kernel), tensor.is_output, tensor.slot);
  };
  std::map<Place, std::multiset<int64_t>> saved;
  std::map<Place, size_t> row_counts;
  for (const DumpedTensor& file : files) saved[place_of(file)].insert(file.time);
  for (const DumpedTensor& row : rows) ++row_counts[place_of(row)];
  for (DumpedTensor& row : rows) {
    const std::multiset<int64_t>& times = saved[place_of(row)];
    if (times.size() < row_counts[place_of(row)] && !times.contains(row.time) &&
        row.op != kParameter) {
      files.push_back(std::move(row));
    }
  }
}

}  // namespace

std::optional<DumpedTensor> parse_file_name(std::string_view name) {
  const std::vector<std::string_view> parts = dotted_parts(name);
  size_t end = parts.size();  // Of the parts that name the launch.
  DumpedTensor tensor;
  if (parts.back() == "npy") {
    while (end > 0 && parts[end - 1] != "input" && parts[end - 1] != "output") --end;
    if (end == 0) return std::nullopt;
    tensor.slot = parse_index(parts[end]);
    tensor.is_output = parts[--end] == "output";
    if (!tensor.slot) return std::nullopt;
  }
  if (end < 5 || parts[0] == "Opdebug") return std::nullopt;
  const auto task = parse_index(parts[end - 3]);
  const auto stream = parse_index(parts[end - 2]);
  const auto time = parse_index(parts[end - 1]);
  if (!task || !stream || !time) return std::nullopt;
  tensor.op = parts[0];
  tensor.kernel.assign(parts[1].data(), parts[end - 3].data() - 1);
  std::tie(tensor.task, tensor.stream, tensor.time) = std::tie(*task, *stream, *time);
  return tensor;
}

std::vector<DumpedTensor> list_tensor_files(const Path& folder,
                                            std::vector<std::string>& problems) {
  const std::map<std::string, std::string> long_names = read_long_names(folder, problems);
  std::vector<DumpedTensor> tensors;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const Path& path = entry->path();
    const auto mapped = long_names.find(path.filename().string());
    std::optional<DumpedTensor> tensor =
        parse_file_name(mapped != long_names.end() ? mapped->second : path.filename().string());
    if (tensor && tensor->op != kParameter) {
      tensor->file = path;
      tensors.push_back(std::move(*tensor));
    } else if (!tensor && path.extension() == ".npy") {
      problems.push_back(
          fmt::format("{}: neither its name nor mapping.csv names a kernel", path.string()));
    }
  }
  if (error) fail("{}: cannot list the folder: {}", folder.string(), error.message());
  sort_by_time(tensors);
  return tensors;
}

std::vector<DumpedTensor> read_tensor_files(const Path& folder, bool with_checksums,
                                            std::vector<std::string>& problems) {
  const std::vector<DumpedTensor> listed = list_tensor_files(folder, problems);
  std::vector<std::vector<DumpedTensor>> contents(listed.size());
  std::vector<std::string> failures(listed.size());
  parallel_for(listed.size(), available_cores(), [&](size_t index) {
    try {
      contents[index] = tensors_in(listed[index], with_checksums);
    } catch (const Error& error) {
      failures[index] = error.what();
    }
  });
  std::vector<DumpedTensor> tensors;
  for (size_t index = 0; index < listed.size(); ++index) {
    if (!failures[index].empty()) problems.push_back(failures[index]);
    std::move(contents[index].begin(), contents[index].end(), std::back_inserter(tensors));
  }
  return tensors;
}

std::vector<DumpedTensor> read_tensors(const Path& folder, std::vector<std::string>& problems) {
  std::vector<DumpedTensor> tensors = read_tensor_files(folder, false, problems);
  if (path_exists(folder / kStatisticFile))
    add_rows(read_statistics(folder / kStatisticFile, problems), tensors);
  sort_by_time(tensors);
  return tensors;
}

std::string dtype_text(DType dtype) {
  std::string text(traits(dtype).name);
  const size_t capitals = text.starts_with("uint") || text.starts_with("bfloat") ? 2 : 1;
  for (size_t at = 0; at < capitals; ++at) text[at] = static_cast<char>(std::toupper(text[at]));
  return text;
}

}  // namespace tensorprobe::graph_dump
