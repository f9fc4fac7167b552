#include "tensorprobe/check/checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/random.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"

namespace tensorprobe {
namespace {

using enum CheckResult;

bool is_listed(const std::vector<std::string>& names, const Record& record) {
  return std::ranges::any_of(names, [&](const std::string& name) {
    return name == bare_name(record) || name == record.op ||
           name == parse_name(record.name).subject;
  });
}

std::string fingerprint_of(const CheckTask& task, const CheckOptions& options) {
  std::string text = fmt::format("{} {}", options.request.replays, options.checks_overflow);
  for (const Record* record : {task.call.forward, task.call.backward}) {
    if (record != nullptr) append_record(text, *record);
  }
  // The letter keeps a spreadsheet from taking it for a number.
  return fmt::format("x{:012x}", seed_from(text, options.request.seed) >> 16);
}

CallOutcome only(const SideOutcome& side, bool is_forward) {
  return is_forward ? CallOutcome{side} : CallOutcome{std::nullopt, side};
}

}  // namespace

CheckedCall row_for(const Record& record, int64_t step, int64_t rank, SourceLine source) {
  const bool has_direction = record.is_gradient || record.name.ends_with(".forward");
  return {step,
          rank,
          record.name.substr(0, has_direction ? record.name.rfind('.') : std::string::npos),
          record.op,
          record.module,
          std::move(source)};
}

CallOutcome outcome_of(const Json& answer, bool judges_forward) {
  const std::string* death = answer["death"].string();
  if (death == nullptr) return parse_outcome(answer);
  const std::string& stage = answer["stage"].text();
  if (stage == "forward" || stage == "backward") {
    return only({kCrash, fmt::format("The process that ran it {}.", *death), "replayed"},
                judges_forward && stage == "forward");
  }
  return only(
      {kUnreadable, fmt::format("The process that prepared it, or ran it in float64, {}.", *death)},
      judges_forward);
}

Checker::Checker(CheckOptions options)
    : options_(std::move(options)),
      pool_(options_.worker_command, greetings_for(options_),
            std::chrono::duration<double>(options_.time_limit)) {
  const std::string& note = pool_.welcomes().front()["note"].text();
  if (!note.empty()) tally_.notes.push_back(note);
}

std::vector<std::string> Checker::unknown_names() const {
  std::vector<std::string> names;
  for (const Json& name : pool_.welcomes().front()["unknown"].items()) names.push_back(name.text());
  return names;
}

std::string Checker::open_tables() {
  make_folders(options_.output);
  const Path& resumed = options_.resumed_table;
  const Path table = resumed.empty() ? new_result_table(options_.output) : resumed;
  const bool is_pytorch = options_.framework == CheckedFramework::kPyTorch;
  tables_.emplace(table, is_pytorch ? pre_check_form() : mindspore_form());
  std::string time = table.stem().string().substr(kResultPrefix.size());
  name_failure_folder(time);
  return time;
}

void Checker::name_failure_folder(const std::string& time) {
  if (!options_.saves_failures) return;
  const bool is_pytorch = options_.framework == CheckedFramework::kPyTorch;
  failure_folder_ = (options_.failure_folder.empty() ? options_.output : options_.failure_folder) /
                    (is_pytorch ? "ut_error_data" + time : "error_data");
}

std::optional<SideOutcome> reason_not_to_replay(const CheckTask& task,
                                                const CheckOptions& options) {
  const Record* forward = task.call.forward;
  const Record& record = forward != nullptr ? *forward : *task.call.backward;
  if (is_listed(options.skipped, record)) return SideOutcome{kLeftOut, "It is on the deny list."};
  if (!options.only.empty() && !is_listed(options.only, record)) {
    return SideOutcome{kLeftOut, "It is not on the allow list."};
  }
  if (record.name.starts_with("Distributed.") || record.name.starts_with("MintDistributed.") ||
      !record.collective.is_null()) {
    return SideOutcome{kLeftOut, "It is a collective."};
  }
  if (forward == nullptr) return SideOutcome{kUnchecked, "Its forward call was not recorded."};
  if (!record.raised.empty())
    return SideOutcome{kLeftOut, "It raised " + record.raised + " in the job."};
  if (const std::string lack = why_incomplete(record); !lack.empty()) {
    if (record.name.starts_with("Function.") && has_insides(record))
      return SideOutcome{kLeftOut, "The calls inside it are checked in its place."};
    return SideOutcome{kUnchecked, lack};
  }
  return std::nullopt;
}

std::optional<SideOutcome> Checker::reason_to_pass_over(const CheckTask& task) {
  if (std::optional<SideOutcome> reason = reason_not_to_replay(task, options_)) return reason;
  std::string repeats = task.repeats;
  if (options_.skips_repeats) {
    const auto [first, is_new] =
        first_by_signature_.try_emplace(signature_of(task.call), task.row.name);
    if (!is_new) repeats = first->second;
  }
  if (repeats.empty()) return std::nullopt;
  return SideOutcome{kLeftOut, "It repeats " + repeats + "."};
}

// Null if the row has its outcome.
Json Checker::request(const CheckTask& task, CheckedCall& row) {
  row.fingerprint = fingerprint_of(task, options_);
  std::optional<SideOutcome> settled = reason_to_pass_over(task);
  if (std::optional<CallOutcome> earlier = tables_ ? tables_->earlier(row) : std::nullopt) {
    row.outcome = std::move(*earlier);
    return {};
  }
  try {
    if (!settled) {
      Json::Object message = request_for(task.call, options_.request);
      message.emplace_back("job", options_.checks_overflow ? "overflow" : "check");
      message.emplace_back("judges_forward", task.judges_forward);
      if (failure_folder_.empty()) return message;
      const bool is_first = row.step == 0 && row.rank == 0;
      const std::string place = is_first ? "" : fmt::format("step{}.rank{}.", row.step, row.rank);
      message.emplace_back("save_as",
                           encoded_path(failure_folder_ / fitted_file_name(place + row.name)));
      return message;
    }
  } catch (const Error& error) {
    settled = {kUnreadable, error.what()};
  }
  row.outcome = only(*settled, task.judges_forward);
  return {};
}

void Checker::check(const std::vector<CheckTask>& tasks, const Visitor& visit) {
  std::map<size_t, CheckedCall> rows;
  pool_.run(
      tasks.size(), [&](size_t at) { return request(tasks[at], rows[at] = tasks[at].row); },
      [&](size_t at, const Json& answer) {
        CheckedCall row = std::move(rows.extract(at).mapped());
        if (!answer.is_null()) row.outcome = outcome_of(answer, tasks[at].judges_forward);
        visit(row);
      });
}

void Checker::keep(const CheckedCall& row) {
  tally_.add(row);
  if (!tables_->earlier(row)) tables_->add(row);
}

std::vector<Path> Checker::files() const {
  std::vector<Path> paths = tables_->paths();
  if (path_exists(failure_folder_)) paths.insert(paths.begin() + 1, failure_folder_);
  return paths;
}

std::string Checker::devices() const {
  std::set<std::string> names;
  for (const Json& welcome : pool_.welcomes()) names.insert(welcome["device"].text());
  return fmt::format("{}", fmt::join(names, ", "));
}

}  // namespace tensorprobe
