#include "tensorprobe/check/dump_check.h"

#include <algorithm>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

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

RecordedNames names_until_found(std::span<const Location> locations,
                                const std::vector<std::string>& wanted) {
  RecordedNames recorded;
  const auto is_found = [&](const std::string& name) { return recorded.contains(name); };
  for (const Location& location : locations) {
    if (std::ranges::all_of(wanted, is_found)) break;
    if (!path_exists(location.dump_file)) continue;
    for (const Record& record : read_trace(location).records) {
      if (record.kind != RecordKind::kCall) continue;
      recorded.insert({std::string(bare_name(record)), record.op,
                       std::string(parse_name(record.name).subject)});
    }
  }
  return recorded;
}

void require_names(const std::vector<std::string>& wanted, const RecordedNames& recorded) {
  for (const std::string& name : wanted) {
    if (recorded.contains(name)) continue;
    const std::vector<std::string_view> names(recorded.begin(), recorded.end());
    fail(R"(the list of operators has "{}", which is no operator{})", name,
         did_you_mean(name, names));
  }
}

RankCalls::RankCalls(const Location& location, const CheckOptions& options) {
  try {
    trace = read_trace(location);
    if (parse_framework(trace.framework) != options.framework) {
      fail("{}: it is not a recording of {}, as the first is", trace.folder.string(),
           framework_name(options.framework));
    }
  } catch (const Error& error) {
    remarks.error = error.what();
    return;
  }
  remarks = {"", trace.problems, trace.world_size,
             std::ranges::count(trace.records, RecordKind::kUpdate, &Record::kind) > 0};
  tasks = tasks_of(trace, location);
  if (options.checks_overflow)
    std::erase_if(tasks, [](const CheckTask& task) { return !task.judges_forward; });
}

void DumpRemarks::add(const RankRemarks& remarks) {
  if (!remarks.error.empty()) {
    tally_.problems.push_back(remarks.error);
    ++tally_.results[CheckResult::kUnreadable];
  }
  world_size_ = std::max(world_size_, remarks.world_size);
  has_updates_ = has_updates_ || remarks.has_updates;
  // A lone dump.json will do: the side files only give the source lines.
  for (const std::string& problem : remarks.problems) {
    const bool is_of_side_file = problem.find(kStackFile) != std::string::npos ||
                                 problem.find(kConstructFile) != std::string::npos;
    (is_of_side_file ? tally_.notes : tally_.problems).push_back(problem);
  }
}

void DumpRemarks::finish(const Layout& layout) {
  note_missing_ranks(layout, world_size_, tally_);
  if (has_updates_) {
    tally_.notes.emplace_back(
        "The optimizer's kernels are not in a recording, and were not checked. PtdbgDispatch "
        "around its step() checks them.");
  }
  if (tally_.results.empty()) {
    tally_.problems.push_back(
        fmt::format(R"({}: it has no calls; record at the level "L1" or "mix")",
                    layout.locations.front().dump_file.string()));
  }
}

void check_dump(const Layout& layout, Checker& checker,
                const std::function<void(double)>& on_progress) {
  const std::vector<std::string> unknown = checker.unknown_names();
  require_names(unknown, names_until_found(layout.locations, unknown));
  checker.open_tables();
  DumpRemarks remarks(checker.tally());
  const auto count = static_cast<double>(layout.locations.size());
  double done = 0;
  for (const Location& location : layout.locations) {
    const RankCalls calls(location, checker.options());
    remarks.add(calls.remarks);
    checker.check(calls.tasks, [&](const CheckedCall& row) {
      checker.keep(row);
      done += 1 / static_cast<double>(calls.tasks.size());
      on_progress(done / count);
    });
  }
  remarks.finish(layout);
}

}  // namespace tensorprobe
