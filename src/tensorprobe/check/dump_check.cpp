#include "tensorprobe/check/dump_check.h"

#include <algorithm>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

// A list may also name an operator that only the recording knows, such as a custom one.
void require_known_names(const Layout& layout, const std::vector<std::string>& unknown) {
  std::set<std::string, std::less<>> recorded;
  auto location = layout.locations.begin();
  for (const std::string& name : unknown) {
    for (; !recorded.contains(name) && location != layout.locations.end(); ++location) {
      if (!path_exists(location->dump_file)) continue;
      for (const Record& record : read_trace(*location).records) {
        if (record.kind != RecordKind::kCall) continue;
        recorded.insert({std::string(bare_name(record)), record.op,
                         std::string(parse_name(record.name).subject)});
      }
    }
    if (recorded.contains(name)) continue;
    const std::vector<std::string_view> names(recorded.begin(), recorded.end());
    fail(R"(the list of operators has "{}", which is no operator{})", name,
         did_you_mean(name, names));
  }
}

void note_missing_ranks(const Layout& layout, int64_t world_size, CheckTally& tally) {
  std::map<int64_t, std::set<int64_t>> by_step;
  std::set<int64_t> all;
  for (const Location& location : layout.locations) {
    by_step[location.step].insert(location.rank);
    all.insert(location.rank);
  }
  for (const auto& [step, ranks] : by_step) {
    if (ranks.size() == all.size()) continue;
    tally.problems.push_back(fmt::format("step {} has only {} of the {} recorded ranks", step,
                                         ranks.size(), all.size()));
  }
  if (layout.extent != Extent::kRank && std::ssize(all) < world_size) {
    tally.notes.push_back(
        fmt::format("The recording has {} of the job's {} ranks.", all.size(), world_size));
  }
}

}  // namespace

std::vector<CheckTask> tasks_of(const Trace& trace, const Location& location) {
  const auto locate = [&trace](const TensorInfo& tensor) {
    return tensor.data_name.empty()
               ? Json()
               : Json::Object{{"file", encoded_path(trace.tensor_path(tensor))}};
  };
  std::vector<CheckTask> tasks;
  std::unordered_map<size_t, size_t> task_of_record;
  for (size_t at = 0; at < trace.records.size(); ++at) {
    const Record& record = trace.records[at];
    if (record.kind != RecordKind::kCall) continue;
    const auto forward = task_of_record.find(trace.links[at].forward);
    RecordedCall call{&record,         nullptr, trace.is_ours,
                      &trace.settings, locate,  parse_framework(trace.framework)};
    if (record.is_gradient) {
      RecordedCall* first =
          forward == task_of_record.end() ? nullptr : &tasks[forward->second].call;
      if (first != nullptr && first->backward == nullptr) {
        first->backward = &record;
        continue;
      }
      call.forward = first != nullptr ? first->forward : nullptr;
      call.backward = &record;
    } else {
      task_of_record[at] = tasks.size();
    }
    const SourceLine source = record.stack < 0
                                  ? SourceLine()
                                  : source_line(trace.stacks[static_cast<size_t>(record.stack)]);
    tasks.push_back(
        {row_for(record, location.step, location.rank, source), call, !record.is_gradient});
    if (location.extra_process > 0)
      tasks.back().row.name += fmt::format("@{}", location.extra_process);
  }
  return tasks;
}

void adapt_to(const Trace& trace, CheckOptions& options) {
  options.framework = parse_framework(trace.framework);
  options.has_results = trace.task == "tensor";
}

void adapt_to(const Layout& layout, CheckOptions& options) {
  for (const Location& location : layout.locations) {
    try {
      return adapt_to(read_trace(location), options);
    } catch (const Error&) {
      continue;  // check_dump() reports it.
    }
  }
}

void check_dump(const Layout& layout, Checker& checker,
                const std::function<void(double)>& on_progress) {
  require_known_names(layout, checker.unknown_names());
  checker.open_tables();
  CheckTally& tally = checker.tally();
  const auto count = static_cast<double>(layout.locations.size());
  double done = 0;
  int64_t world_size = 0;
  bool has_updates = false;
  for (const Location& location : layout.locations) {
    Trace trace;
    try {
      trace = read_trace(location);
      const CheckedFramework framework = checker.options().framework;
      if (parse_framework(trace.framework) != framework) {
        fail("{}: it is not a recording of {}, as the first is", trace.folder.string(),
             framework_name(framework));
      }
    } catch (const Error& error) {
      tally.problems.emplace_back(error.what());
      ++tally.results[CheckResult::kUnreadable];
      continue;
    }
    world_size = std::max(world_size, trace.world_size);
    has_updates =
        has_updates || std::ranges::count(trace.records, RecordKind::kUpdate, &Record::kind) > 0;
    // A lone dump.json will do: the side files only give the source lines.
    for (const std::string& problem : trace.problems) {
      const bool is_of_side_file = problem.find(kStackFile) != std::string::npos ||
                                   problem.find(kConstructFile) != std::string::npos;
      (is_of_side_file ? tally.notes : tally.problems).push_back(problem);
    }
    std::vector<CheckTask> tasks = tasks_of(trace, location);
    if (checker.options().checks_overflow) {
      std::erase_if(tasks, [](const CheckTask& task) { return !task.judges_forward; });
    }
    checker.check(tasks, [&](const CheckedCall& row) {
      checker.keep(row);
      done += 1 / static_cast<double>(tasks.size());
      on_progress(done / count);
    });
  }
  note_missing_ranks(layout, world_size, tally);
  if (has_updates) {
    tally.notes.emplace_back(
        "The optimizer's kernels are not in a recording, and were not checked. PtdbgDispatch "
        "around its step() checks them.");
  }
  if (tally.results.empty()) {
    tally.problems.push_back(
        fmt::format(R"({}: it has no calls; record at the level "L1" or "mix")",
                    layout.locations.front().dump_file.string()));
  }
}

}  // namespace tensorprobe
