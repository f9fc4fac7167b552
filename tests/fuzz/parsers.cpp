#include "parsers.h"

#include <map>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/checkpoint/formats.h"
#include "tensorprobe/checkpoint/model_state.h"
#include "tensorprobe/checkpoint/name_mapping.h"
#include "tensorprobe/checkpoint/weight_reader.h"
#include "tensorprobe/compare/comparison.h"
#include "tensorprobe/inspect/code_mapping.h"
#include "tensorprobe/kernels/closeness.h"
#include "tensorprobe/kernels/summary.h"
#include "tensorprobe/nan/nan_search.h"
#include "tensorprobe/recording/graph_dump/dumped_tensor.h"
#include "tensorprobe/report/page/report_page.h"
#include "tensorprobe/report/result_rows.h"
#include "tensorprobe/setup/shell_script.h"
#include "tensorprobe/setup/snapshot_file.h"
#include "tensorprobe/setup/training_log.h"
#include "tensorprobe/table/workbook_reader.h"
#include "tensorprobe/tensor/pt_file.h"
#include "tensorprobe/tensor/safetensors_file.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe {
namespace {

constexpr int64_t kMostElements = 1 << 16;

Path saved(const Path& path, std::string_view bytes) {
  write_file(path, bytes);
  return path;
}

// A checksum would turn nearly every changed entry away.
Path zipped(const Path& path, const std::map<std::string, std::string_view>& entries) {
  OutputFile file(path);
  ZipWriter archive(file);
  for (const auto& [name, bytes] : entries) archive.add(name, bytes);
  archive.finish();
  file.flush();
  return path;
}

void read_tensors(const Path& path) {
  const TensorFile file(path);
  for (size_t index = 0; index < std::min<size_t>(8, file.tensors().size()); ++index) {
    TensorReader reader(file, file.tensors()[index]);
    const int64_t count = element_count(reader.tensor().shape);
    if (count > kMostElements) continue;
    next_numbers(reader, count);
    summarize(reader.view(), {.checksum = true});
  }
}

void read_checkpoint(const Path& path) {
  checkpoint::Checkpoint opened = checkpoint::open_checkpoint(path);
  find_model(opened, true);
  opened.weights.resize(std::min<size_t>(8, opened.weights.size()));
  for (const checkpoint::Weight& weight : opened.weights) {
    if (!weight.problem.empty() || element_count(weight.shape) > kMostElements) continue;
    const checkpoint::Weight turned = transposed(weight);
    for_each_tile(turned, turned, [](const auto&... /*tile*/) { return true; });
  }
}

// The bytes are one file of a checkpoint, or the pickle of each of Megatron's ranks.
void read_checkpoint(std::string_view parser, std::string_view bytes, const Path& folder) {
  const std::string storage(256, '\1');
  make_folders(folder);
  if (parser == "megatron") {
    for (const char* rank :
         {"mp_rank_00_000", "mp_rank_01_000", "mp_rank_00_001", "mp_rank_01_001"}) {
      make_folders(folder / rank);
      zipped(folder / rank / "model_optim_rng.pt", {{"t/data.pkl", bytes}, {"t/data/0", storage}});
    }
  } else if (parser == "metadata") {
    saved(folder / ".metadata", bytes);
    saved(folder / "metadata.json", R"({"sharded_backend": "torch_dist"})");
    write_pt(folder / "__0_0.distcp", contiguous_view(storage.data(), DType::kUInt8, {2, 3, 4}));
  } else if (bytes.starts_with('{')) {
    write_safetensors(folder / "a", {{"w", contiguous_view(storage.data(), DType::kUInt8, {4})}});
    return read_checkpoint(saved(folder / "index.json", bytes));
  } else {
    saved(folder / "shard.safetensors", bytes);
  }
  read_checkpoint(folder);
}

// The bytes up to the first zero are the target's, and any after it the golden run's.
void compare_files(std::string_view name, std::string_view bytes, const Path& folder) {
  const size_t zero = bytes.find('\0');
  make_folders(folder / "target");
  make_folders(folder / "golden");
  saved(folder / "target" / name, bytes.substr(0, zero));
  saved(folder / "golden" / name, bytes.substr(zero + 1));
  CompareHooks hooks;
  ReportPage page(folder / "output", 1);
  // With two, the page also packs what links steps and ranks.
  for (int count = 0; count < 2; ++count) page.expect({});
  hooks.on_pair = [&](const StepPair& pair) {
    page.add(pair);
    const TableForm form = TableForm::of(pair);
    CsvRows rows;
    for (size_t at = 0; at < record_count(pair); ++at) write_rows(pair, form, at, rows);
  };
  const Comparison comparison = compare_runs(folder / "target", folder / "golden", {}, hooks);
  search_for_nan(folder / "target", {.on_graph = [&](const Graph& graph, const Location& location) {
                   page.add(graph, location);
                 }});
  std::vector<Path> written;
  page.write(page::answer_of(comparison, "target", "golden", {}), written);
}

// The bytes up to the first zero are a graph's IR, and any after it the statistics of its kernels.
void read_kernels(std::string_view bytes, const Path& folder) {
  const size_t zero = bytes.find('\0');
  const Path rank = folder / "rank_0";
  make_folders(rank / "graphs");
  make_folders(rank / "Net/0/0");
  saved(rank / "graphs/ms_output_trace_code_graph_0.ir", bytes.substr(0, zero));
  saved(rank / "Net/0/0/statistic.csv", bytes.substr(zero + 1));
  graph_dump::parse_file_name(bytes.substr(0, bytes.find('\n')));
  compare_runs(folder, folder, {}, {});
  search_for_nan(folder, {});
  std::filesystem::remove_all(folder / "output");
  map_code(folder, {}, folder / "output");
}

// The first byte says what the rest is.
void read_set_up(std::string_view bytes, const Path& path) {
  if (bytes.starts_with('{')) {
    setup::read_snapshot(
        zipped(path, {{"snapshot.json", R"({"version":1,"ranks":1})"}, {"rank0.json", bytes}}));
  } else if (bytes.starts_with('#')) {
    setup::read_shell_script(saved(path, bytes), {});
  } else {
    setup::read_logged_settings(saved(path, bytes));
  }
}

void run(std::string_view parser, std::string_view bytes, const Path& folder) {
  const auto ignore = [](const std::vector<std::string>& /*cells*/) {};
  const Path path = folder / "input";
  if (parser == "tensor") return read_tensors(saved(path, bytes));
  if (parser == "pickle") {
    const std::string storage(256, '\1');
    return read_tensors(
        zipped(path, {{"t/data.pkl", bytes}, {"t/data/0", storage}, {"t/data/1", ""}}));
  }
  if (parser == "checkpoint" || parser == "metadata" || parser == "megatron") {
    return read_checkpoint(parser, bytes, folder / parser);
  }
  if (parser == "names") {
    checkpoint::NameMapping(saved(path, bytes)).apply("a.b.0.c");
    return;
  }
  if (parser == "setup") return read_set_up(bytes, path);
  if (parser == "dump") return compare_files("dump.json", bytes, folder);
  if (parser == "journal") return compare_files("journal.txt", bytes, folder);
  if (parser == "kernels") return read_kernels(bytes, folder / parser);
  if (parser == "csv") return read_csv(saved(path, bytes), ignore);
  if (parser == "sheet") {
    return read_workbook(zipped(path, {{"xl/sharedStrings.xml", "<a><si><t>b</t></si></a>"},
                                       {"xl/worksheets/sheet1.xml", bytes}}),
                         ignore);
  }
  if (parser != "typed") throw std::invalid_argument("no such parser: " + std::string(parser));
  saved(path, bytes);
  for (const auto read : {read_data_mapping, read_api_mapping, read_layer_mapping}) {
    try {
      Mappings mappings;
      read(path, mappings);
    } catch (const Error&) {
      continue;
    }
  }
  parse_json(strict_json_text(read_typed_text(path)), "input");
}

}  // namespace

void feed(std::string_view parser, std::string_view bytes, const Path& folder) {
  try {
    run(parser, bytes, folder);
  } catch (const Error&) {
    return;
  }
}

}  // namespace tensorprobe
