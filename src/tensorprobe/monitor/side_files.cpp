#include "tensorprobe/monitor/side_files.h"

#include <fmt/core.h>
#include <libdeflate.h>

#include <algorithm>

#include "tensorprobe/kernels/decode.h"
#include "tensorprobe/table/csv.h"
#include "tensorprobe/tensor/element_reader.h"
#include "tensorprobe/tensor/npy_file.h"

namespace tensorprobe::monitor {
namespace {

Path rank_folder(const Path& parent, int64_t rank) {
  Path folder = parent / fmt::format("rank{}", rank);
  make_folders(folder);
  return folder;
}

template <typename T, typename Take>
void for_each_run(const View& view, Take take) {
  std::vector<T> values;
  for_each_chunk(view, [&](std::string_view bytes) {
    values.resize(bytes.size() / traits(view.dtype).size);
    decode(view.dtype, reinterpret_cast<const std::byte*>(bytes.data()), values.size(),
           values.data());
    take(values);
  });
}

void write_probe_header(const GradientProbeOptions& options, CsvRows& rows) {
  rows.word("param_name");
  if (options.level == 0) rows.word("MD5");
  if (options.level == 2) {
    std::string low = "-inf";
    for (const double bound : options.bounds) {
      rows.word(fmt::format("({}, {}]", low, bound));
      low = fmt::format("{}", bound);
    }
    rows.word(fmt::format("({}, inf)", low));
    rows.word("=0");
  }
  for (const std::string_view title : {"max", "min", "norm", "shape"}) rows.word(title);
  rows.end_row();
}

void write_shares(const Point& point, int64_t count, CsvRows& rows) {
  const auto all = static_cast<double>(count);
  double below = 0;
  for (const int64_t at_most : point.histogram) {
    rows.number((static_cast<double>(at_most) - below) / all);
    below = static_cast<double>(at_most);
  }
  rows.number((all - point.figures[Figure::kNans].value_or(0) - below) / all);
  rows.number(point.figures[Figure::kZeros].value_or(0));
}

}  // namespace

Path write_structure(const MonitorConfig& config, const Step& step, const Catalog& catalog) {
  Json::Object modules;
  std::map<std::string, Json::Object> tensors;
  for (const Point& point : step.points) {
    const Series& series = catalog.series[point.series];
    const bool is_gradient = series.kind == Kind::kActivationGradient;
    if ((series.kind != Kind::kActivation && !is_gradient) || point.micro_step > 0) continue;
    const std::string module = module_of(series);
    const std::string key = fmt::format("{}:{}", series.chunk, module);
    if (!tensors.contains(key)) modules.emplace_back(key, Json());
    const Form& form = catalog.forms[point.form];
    tensors[key].emplace_back(
        series.name.substr(module.size() + 1) + (is_gradient ? "_grad" : ""),
        Json::Object{{"size", Json::Array(form.shape.begin(), form.shape.end())},
                     {"dtype", form.dtype}});
  }
  for (auto& [key, value] : modules) value = std::move(tensors[key]);
  Path path = rank_folder(config.output / "module_struct", step.rank) / "module_struct.json";
  write_file(path, indented_json(modules));
  return path;
}

void write_stacks(const Path& folder,
                  const std::vector<std::pair<std::string, std::string>>& stacks) {
  CsvRows rows;
  rows.word("module_name");
  rows.word("stack_info");
  rows.end_row();
  for (const auto& [module, stack] : stacks) {
    rows.text(module);
    rows.text(stack);
    rows.end_row();
  }
  write_file(folder / "stack_info.csv", rows.bytes());
}

void ProbeFiles::add(const MonitorConfig& config, const Step& step, const std::string& name,
                     const View& gradient) {
  if (config.probe.level == 0) {
    uint32_t& crc = checksums_[name] = 0;
    for_each_run<float>(gradient, [&](const std::vector<float>& values) {
      crc = libdeflate_crc32(crc, values.data(), values.size() * sizeof(float));
    });
    return;
  }
  std::vector<uint8_t> signs;
  for_each_run<double>(gradient, [&](const std::vector<double>& values) {
    std::ranges::transform(values, std::back_inserter(signs),
                           [](double value) { return value > 0; });
  });
  const Path folder = rank_folder(config.output, step.rank) / fmt::format("step{}", step.number);
  make_folders(folder);
  write_npy(folder / (fitted_file_name(name) + ".npy"),
            contiguous_view(signs.data(), DType::kBool, gradient.shape));
}

void ProbeFiles::write_summary(const MonitorConfig& config, const Step& step,
                               const Catalog& catalog) {
  CsvRows rows;
  write_probe_header(config.probe, rows);
  for (const Point& point : step.points) {
    if (point.figures.empty()) continue;
    const std::string& name = catalog.series[point.series].name;
    const Shape& shape = catalog.forms[point.form].shape;
    rows.text(name);
    if (config.probe.level == 0) rows.word(fmt::format("{:08x}", checksums_[name]));
    if (config.probe.level == 2) write_shares(point, element_count(shape), rows);
    for (const Figure figure : {Figure::kMax, Figure::kMin, Figure::kNorm})
      rows.number(point.figures[figure].value_or(0));
    rows.word(shape_text(shape));
    rows.end_row();
  }
  write_file(
      rank_folder(config.output, step.rank) / fmt::format("grad_summary_{}.csv", step.number),
      rows.bytes());
}

}  // namespace tensorprobe::monitor
