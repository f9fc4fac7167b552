// The judge of operators, and its tables. _core.pyi describes each member.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <span>
#include <vector>

#include "areas.h"
#include "python_json.h"
#include "python_text.h"
#include "python_view.h"
#include "tensorprobe/check/check_tables.h"
#include "tensorprobe/check/compile_judge.h"
#include "tensorprobe/check/free_benchmark.h"
#include "tensorprobe/check/rebuild.h"
#include "tensorprobe/check/result_judge.h"
#include "tensorprobe/kernels/widened_npy.h"
#include "tensorprobe/report/check_answer.h"
#include "tensorprobe/report/compile_answer.h"
#include "tensorprobe/report/terminal_layout.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace tensorprobe::bindings {
namespace {

std::span<double> doubles_of(const RawView& raw) {
  const View view = to_view(raw);
  if (view.dtype != DType::kFloat64) fail("float64 is needed, not {}", traits(view.dtype).name);
  return {reinterpret_cast<double*>(const_cast<std::byte*>(view.data)),
          static_cast<size_t>(element_count(view.shape))};
}

nb::bytearray bytes_of(const std::vector<double>& values) {
  return nb::bytearray(values.data(), values.size() * sizeof(double));
}

DType dtype_of(std::string_view name) {
  const std::optional<DType> dtype = parse_dtype(name);
  if (!dtype) fail("unsupported dtype {}", name);
  return *dtype;
}

void bind_noise(nb::module_& module) {
  nb::enum_<Behaviour>(module, "Behaviour")
      .value("EXACT", Behaviour::kExact)
      .value("SELECTS", Behaviour::kSelects)
      .value("ARITHMETIC", Behaviour::kArithmetic)
      .value("ELEMENTARY", Behaviour::kElementary)
      .value("CANCELLING", Behaviour::kCancelling)
      .value("PRODUCT", Behaviour::kProduct)
      .value("SCATTERS", Behaviour::kScatters)
      .value("FUSED", Behaviour::kFused);
  module.def("behaviour_of", behaviour_of);
  nb::class_<OperatorUse>(module, "OperatorUse")
      .def(nb::init<std::string, bool, std::vector<int64_t>, std::vector<int64_t>, int64_t,
                    int64_t>())
      .def_ro("name", &OperatorUse::name);
  const nb::class_<NoiseProfile> profile(module, "NoiseProfile");
  nb::class_<OperatorNoise>(module, "OperatorNoise")
      .def_ro("inputs", &OperatorNoise::inputs)
      .def_ro("of_first_input", &OperatorNoise::of_first_input)
      .def_prop_ro("output_count", [](const OperatorNoise& self) { return self.outputs.size(); })
      .def("add_to_output",
           [](const OperatorNoise& self, size_t index, const RawView& values, uint64_t seed) {
             add_output_noise(doubles_of(values), self.outputs.at(index), seed);
           });
  nb::class_<NoiseModel>(module, "NoiseModel")
      .def("__init__",
           [](NoiseModel* self, const std::vector<std::string>& names, bool matrices,
              bool convolutions, bool has_coarse_exp) {
             std::vector<DType> dtypes(names.size());
             std::ranges::transform(names, dtypes.begin(), dtype_of);
             new (self) NoiseModel(dtypes, {matrices, convolutions}, has_coarse_exp);
           })
      .def("observe", &NoiseModel::observe)
      .def_prop_ro("profile", [](const NoiseModel& self) { return self.profile(); })
      .def("noise_of", &NoiseModel::noise_of)
      .def("rounded", &NoiseModel::rounded);
  module.def("add_input_noise", [](const RawView& values, double relative, uint64_t seed) {
    add_input_noise(doubles_of(values), relative, seed);
  });
  module.def("break_ties", [](const RawView& values, uint64_t seed, bool reverses) {
    break_ties(doubles_of(values), seed, reverses);
  });
}

void bind_judge(nb::module_& module) {
  nb::class_<ResultJudge>(module, "ResultJudge")
      .def("__init__",
           [](ResultJudge* self, int64_t index, const RawView& result, const RawView& reference,
              const NoiseProfile& profile) {
             new (self) ResultJudge(index, to_view(result), to_view(reference), profile);
           })
      .def("add_sample",
           [](ResultJudge& self, const RawView& sample) { self.add_sample(to_view(sample)); })
      .def_ro_static("MOST_SAMPLES", &ResultJudge::kMostSamples)
      .def_prop_ro("wants_samples", &ResultJudge::wants_samples)
      .def("outcome", [](const ResultJudge& self) { return from_json(to_json(self.outcome())); })
      .def("limits", [](const ResultJudge& self) { return bytes_of(self.limits()); })
      .def("deviations", [](const ResultJudge& self) { return bytes_of(self.deviations()); })
      .def_prop_ro("spread_limit", &ResultJudge::spread_limit);
  module.def("rebuild", [](nb::handle recipe, const RawView& values) {
    rebuild(to_json(recipe), std::get<2>(values), doubles_of(values));
  });
}

Path new_folder(const Path& wanted) {
  make_folders(wanted.parent_path());
  Path path = wanted;
  for (int copy = 2; path_exists(path); ++copy) path = fmt::format("{}_{}", wanted.string(), copy);
  make_folders(path);
  return path;
}

// The tables of the online dispatch, and its sum.
class DispatchTables {
 public:
  DispatchTables(const Path& folder, int64_t rank)
      : folder_(folder), rank_(rank), tables_(new_result_table(folder), dispatch_form()) {}

  // Returns a line on the call if it fails.
  std::string add(const std::string& name, const std::string& op, const SourceLine& source,
                  const Json& answer) {
    const CheckedCall call{0, rank_, name, op, "", source, "", parse_outcome(answer)};
    tables_.add(call);
    tally_.add(call);
    return is_failure(call.decisive().result) ? describe_failure(call) : "";
  }

  std::string sum_up() const {
    write_file(folder_ / "summary.json", indented_json(summary_of(tally_, "")));
    return terminal_answer(tally_, "");
  }

 private:
  Path folder_;
  int64_t rank_;
  CheckTables tables_;
  CheckTally tally_;
};

void bind_live_checks(nb::module_& module) {
  nb::class_<DispatchTables>(module, "DispatchTables")
      .def(nb::init<const Path&, int64_t>())
      .def("add",
           [](DispatchTables& self, const std::string& name, const std::string& op, nb::handle file,
              int64_t line, nb::handle answer) {
             return to_python(self.add(name, op, {to_text(file), line}, to_json(answer)));
           })
      .def("sum_up", [](const DispatchTables& self) { return to_python(self.sum_up()); });
  nb::class_<FreeBenchmarkOptions>(module, "FreeBenchmarkOptions")
      .def_prop_ro(
          "perturbation",
          [](const FreeBenchmarkOptions& self) { return perturbation_name(self.perturbation); })
      .def_ro("fixes", &FreeBenchmarkOptions::fixes)
      .def_ro("checks_backward", &FreeBenchmarkOptions::checks_backward);
  nb::class_<FreeBenchmark>(module, "FreeBenchmark")
      .def(nb::init<FreeBenchmarkOptions, std::string>())
      .def("begin_step", &FreeBenchmark::begin_step)
      .def("takes_sample",
           [](FreeBenchmark& self, std::string_view record, std::string_view dtype) {
             return self.takes_sample(record, dtype_of(dtype));
           })
      .def("add_sample",
           [](FreeBenchmark& self, std::string_view record, std::string_view dtype, double change,
              double change_on_cpu) {
             self.add_sample(record, dtype_of(dtype), change, change_on_cpu);
           })
      .def("judge",
           [](FreeBenchmark& self, const std::string& record, int64_t index, std::string_view dtype,
              const Shape& shape, double change, double input_change, nb::handle source) {
             return self.judge({record, index, record.ends_with(".backward"), dtype_of(dtype),
                                std::string(dtype), shape, change, input_change, to_text(source)});
           })
      .def("miss", &FreeBenchmark::miss)
      .def("sum_up", &FreeBenchmark::sum_up);
  module.def("new_folder", new_folder);
  module.def("write_npy",
             [](const Path& path, const RawView& view) { write_widened_npy(path, to_view(view)); });
  module.def("largest_change", [](const RawView& original, const RawView& perturbed) {
    return largest_change(to_view(original), to_view(perturbed));
  });
  module.def("largest_undue_change",
             [](const RawView& original, const RawView& perturbed, const RawView& exact_original,
                const RawView& exact_perturbed) {
               return largest_undue_change(to_view(original), to_view(perturbed),
                                           to_view(exact_original), to_view(exact_perturbed));
             });
  module.def("perturb", [](const RawView& values, std::string_view mode) {
    const auto at = std::ranges::find(kPerturbations, mode) - kPerturbations.begin();
    return perturb(to_view(values), static_cast<Perturbation>(at));
  });
}

void bind_module_noise(nb::module_& module) {
  nb::class_<ModuleNoise>(module, "ModuleNoise")
      .def("__init__",
           [](ModuleNoise* self, bool matrices, bool convolutions) {
             new (self) ModuleNoise({matrices, convolutions});
           })
      .def("meet", &ModuleNoise::meet)
      .def("observe", [](ModuleNoise& self, const OperatorUse& use,
                         std::string_view dtype) { self.observe(use, dtype_of(dtype)); })
      .def("repeats",
           [](const ModuleNoise& self, const std::vector<std::pair<RawView, RawView>>& results) {
             std::vector<std::pair<View, View>> views;
             views.reserve(results.size());
             for (const auto& [one, other] : results)
               views.emplace_back(to_view(one), to_view(other));
             return self.repeats(views);
           })
      .def("disturbs_input",
           [](const ModuleNoise& self, const OperatorUse& use, std::string_view dtype) {
             return self.disturbs_input(use, dtype_of(dtype));
           })
      .def("disturb_input",
           [](ModuleNoise& self, const OperatorUse& use, std::string_view dtype,
              const RawView& values) {
             self.disturb_input(use, dtype_of(dtype), doubles_of(values));
           })
      .def("disturb_output", [](ModuleNoise& self, const OperatorUse& use, size_t index,
                                std::string_view dtype, const RawView& values,
                                const RawView& first) {
        self.disturb_output(use, index, dtype_of(dtype), doubles_of(values), doubles_of(first));
      });
  module.def("holds_whole_numbers",
             [](const RawView& view) { return holds_whole_numbers(to_view(view)); });
}

std::string report_compile_check(const CompileResult& result, const std::optional<Path>& table,
                                 const std::optional<Path>& summary) {
  std::vector<Path> files;
  const auto write = [&](const Path& path, std::string_view bytes) {
    if (path.has_parent_path()) make_folders(path.parent_path());
    write_file(files.emplace_back(path), bytes);
  };
  if (table) write(*table, table_of(result));
  if (summary) write(*summary, indented_json(summary_of(result)));
  return terminal_answer(result) + (files.empty() ? "" : describe_files(files));
}

void bind_compile_check(nb::module_& module) {
  using Side = std::optional<RawView>;
  nb::class_<CompileJudge>(module, "CompileJudge")
      .def(
          "__init__",
          [](CompileJudge* self, const Side& compiled, const Side& eager, const ModuleNoise& noise,
             double threshold) {
            const auto view = [](const Side& side) {
              return side ? std::optional(to_view(*side)) : std::nullopt;
            };
            new (self) CompileJudge(view(compiled), view(eager), noise, threshold);
          },
          "compiled"_a.none(), "eager"_a.none(), "noise"_a, "threshold"_a)
      .def("add_sample",
           [](CompileJudge& self, const RawView& sample) { self.add_sample(to_view(sample)); })
      .def_prop_ro("wants_samples", &CompileJudge::wants_samples)
      .def("row", [](const CompileJudge& self) { return from_json(to_json(self.row())); });
  nb::class_<CompileResult>(module, "CompileResult")
      .def("__init__", [](CompileResult* self,
                          nb::handle members) { new (self) CompileResult(to_json(members)); })
      .def_prop_ro("verdict",
                   [](const CompileResult& self) { return summary_of(self)["verdict"].text(); })
      .def_prop_ro("rows",
                   [](const CompileResult& self) {
                     nb::list rows;
                     for (const CompileRow& row : self.rows) rows.append(from_json(to_json(row)));
                     return rows;
                   })
      .def(
          "report",
          [](const CompileResult& self, const std::optional<Path>& table,
             const std::optional<Path>& summary) {
            return to_python(report_compile_check(self, table, summary));
          },
          "table"_a.none(), "summary"_a.none());
}

}  // namespace

void bind_checks(nb::module_& module) {
  bind_noise(module);
  bind_judge(module);
  bind_live_checks(module);
  bind_module_noise(module);
  bind_compile_check(module);
}

}  // namespace tensorprobe::bindings
