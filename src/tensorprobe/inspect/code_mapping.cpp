#include "tensorprobe/inspect/code_mapping.h"

#include <algorithm>
#include <map>

#include "tensorprobe/base/clock.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/recording/graph_dump/dump_folders.h"
#include "tensorprobe/recording/graph_dump/node_matching.h"
#include "tensorprobe/recording/graph_dump/scopes.h"
#include "tensorprobe/recording/graph_dump/statistic_table.h"
#include "tensorprobe/table/csv.h"

namespace tensorprobe {
namespace {

using namespace graph_dump;  // NOLINT(google-build-using-namespace)

std::string code_stack(const IrNode& node) {
  std::string stack;
  for (const SourceLine& frame : node.frames) {
    stack += fmt::format("{}In file {}:{}/{}/", stack.empty() ? "" : "\n", frame.file, frame.line,
                         frame.code);
  }
  return stack;
}

class Mapper {
 public:
  Mapper(Path ir, CodeMapping& result) : ir_(std::move(ir)), result_(result) {
    if (!ir_.empty()) graphs_.emplace(ir_, read_ir(ir_));
  }

  // `only` is one file of the folder, or empty for all.
  void add(const Path& folder, const Path& only) {
    const GraphFiles files = graph_files(folder);
    const Path path = ir_.empty() ? files.ir : ir_;
    if (!path_exists(path)) fail("{}: the dump has no IR; name one with --ir", folder.string());
    if (!graphs_.contains(path)) graphs_.emplace(path, read_ir(path));
    const IrFile& ir = graphs_.at(path);
    if (ir.graph && files.graph && *ir.graph != *files.graph) {
      other_graph_ = fmt::format("{} is of graph {}, and {} of graph {}", path.string(), *ir.graph,
                                 folder.string(), *files.graph);
      return;
    }
    const Path table = folder / kStatisticFile;
    const std::vector<DumpedTensor> saved = list_tensor_files(folder, result_.problems);
    std::set<std::string> kernels;
    for (const DumpedTensor& tensor : saved) kernels.insert(flat_name(tensor.kernel));
    if (path_exists(table)) {
      for (const DumpedTensor& row : read_statistics(table, result_.problems))
        kernels.insert(flat_name(row.kernel));
    }
    nodes_ = match_nodes(ir, kernels);
    for (const DumpedTensor& tensor : saved) {
      if (!only.empty() && tensor.file.filename() != only) continue;
      files_.text(tensor.file.string());
      end_row(ir, tensor.kernel, files_);
    }
    if (path_exists(table) && (only.empty() || only == kStatisticFile)) add_table(ir, table);
  }

  void write(const Path& dump, const Path& output) {
    if (result_.tensors == 0)
      fail("{}", other_graph_.empty() ? dump.string() + ": it holds no kernel" : other_graph_);
    if (result_.matched == 0)
      fail("{}: the IR has none of its kernels; it must be of the same run", dump.string());
    make_folders(output);
    const auto save = [&](std::string_view kind, std::string_view titles, const CsvRows& rows) {
      if (rows.bytes().empty()) return;
      result_.written.push_back(output /
                                fmt::format("code_mapping_{}{}.csv", kind, time_for_names()));
      write_file(result_.written.back(), std::string(titles).append(rows.bytes()));
    };
    save("", "File Path,Code Stack,Scope Name\r\n", files_);
    save("statistic_", {}, rows_);
  }

 private:
  void add_table(const IrFile& ir, const Path& table) {
    std::optional<StatisticColumns> columns;
    read_csv(table, [&](const std::vector<std::string>& cells) {
      if (std::ranges::all_of(cells, &std::string::empty)) return;
      if (columns) {
        for (const std::string& title : titles_) rows_.text(columns->cell(cells, title));
        rows_.text(table.string());
        end_row(ir, columns->cell(cells, "op name"), rows_);
        return;
      }
      columns.emplace(cells);
      if (titles_.empty()) add_titles(cells, *columns);
    });
  }

  void add_titles(const std::vector<std::string>& cells, const StatisticColumns& columns) {
    for (const std::string& title : columns.titles()) {
      if (title.empty() || title == "tensorprobe") continue;
      titles_.push_back(title);
      rows_.text(columns.cell(cells, title));
    }
    for (const char* title : {"File Path", "Code Stack", "Scope Name"}) rows_.word(title);
    rows_.end_row();
  }

  void end_row(const IrFile& ir, std::string_view kernel, CsvRows& rows) {
    const auto found = nodes_.find(flat_name(kernel));
    const IrNode* node = found == nodes_.end() ? nullptr : &ir.nodes[found->second];
    rows.text(node != nullptr ? code_stack(*node) : "");
    rows.text(node != nullptr ? node->name : "");
    rows.end_row();
    ++result_.tensors;
    result_.matched += node != nullptr ? 1 : 0;
    result_.located += node != nullptr && !node->frames.empty() ? 1 : 0;
  }

  Path ir_;
  CodeMapping& result_;
  std::map<Path, IrFile> graphs_;
  std::unordered_map<std::string, size_t> nodes_;
  std::string other_graph_;
  std::vector<std::string> titles_;
  CsvRows files_;
  CsvRows rows_;
};

}  // namespace

CodeMapping map_code(const Path& dump, const Path& ir, const Path& output) {
  std::error_code error;
  const Path path = std::filesystem::canonical(dump, error);
  if (error) fail("{}: {}", dump.string(), error.message());
  CodeMapping result;
  Mapper mapper(ir, result);
  if (!std::filesystem::is_directory(path, error)) {
    mapper.add(path.parent_path(), path.filename());
  } else if (const std::optional<Layout> layout = find_kernel_layout(path)) {
    for (const Location& location : layout->locations) {
      for (const Path& folder : location.kernel_folders) mapper.add(folder, {});
    }
  }
  mapper.write(dump, output);
  return result;
}

}  // namespace tensorprobe
