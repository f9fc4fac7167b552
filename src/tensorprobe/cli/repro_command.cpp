#include "tensorprobe/cli/repro_command.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/spelling.h"
#include "tensorprobe/capture/setting.h"
#include "tensorprobe/check/dump_check.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

// The name without its direction, and that.
std::pair<std::string, std::string> split_direction(const std::string& name) {
  const size_t dot = name.rfind('.');
  if (!name.ends_with(".forward") && !name.ends_with(".backward")) return {name, ""};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

// Gives `use` the first call of that name in the chosen steps and ranks.
void with_call(const ReproRequest& request,
               const std::function<void(const Trace&, const CheckTask&)>& use) {
  const auto [name, direction] = split_direction(request.record);
  std::string advice = "; it has no such step and rank";
  for (const Location& location : find_layout(request.dump).locations) {
    if (request.step.value_or(location.step) != location.step ||
        request.rank.value_or(location.rank) != location.rank)
      continue;
    const Trace trace = read_trace(location);
    const std::vector<CheckTask> tasks = tasks_of(trace, location);
    std::vector<std::string_view> names;
    for (const CheckTask& task : tasks) {
      names.push_back(task.row.name);
      if (task.row.name != name && !name.empty()) continue;
      if (task.call.forward == nullptr)
        fail("{}: the forward call of {} was not recorded", request.dump.string(), task.row.name);
      if (direction == "backward" && task.call.backward == nullptr) {
        fail("{}: {} has no backward record", request.dump.string(), task.row.name);
      }
      return use(trace, task);
    }
    advice = did_you_mean(name, names);
  }
  fail(R"({}: it has no call "{}"{})", request.dump.string(), request.record, advice);
}

void write_script(const ReproRequest& request, const Trace& trace, const CheckTask& task) {
  CheckOptions options = request.options;
  adapt_to(trace, options);
  const auto refuse = [&](const std::string& reason) {
    fail("{}: {} cannot be replayed. {}", request.dump.string(), task.row.name, reason);
  };
  if (const std::string lack = why_incomplete(*task.call.forward); !lack.empty()) refuse(lack);
  make_folders(options.output);
  WorkerPool pool(options.worker_command, greetings_for(options),
                  std::chrono::duration<double>(options.time_limit));
  CheckedCall row = task.row;
  const std::string direction =
      task.judges_forward ? split_direction(request.record).second : "backward";
  RequestOptions how = options.request;
  Json answer;
  const auto ask = [&](const char* job) {
    Json::Object message = request_for(task.call, how);
    message.emplace_back("job", job);
    message.emplace_back("direction", direction);
    message.emplace_back("judges_forward", direction != "backward");
    message.emplace_back("save_as", encoded_path(options.output / fitted_file_name(row.name)));
    pool.run(
        1, [&](size_t) { return Json(message); }, [&](size_t, const Json& got) { answer = got; });
    row.outcome = outcome_of(answer, direction != "backward");
  };
  for (int64_t attempt = 1;; ++attempt, ++how.seed) {
    ask("repro");
    if (attempt >= request.attempts || row.decisive().evidence != "rebuilt" ||
        row.decisive().result != CheckResult::kPassed)
      break;
  }
  const CheckedCall checked = row;
  if (!answer["death"].is_null()) ask("repro_of_crash");
  const std::string* ending = answer["script"].string();
  if (ending == nullptr) refuse(checked.decisive().message);
  const std::string script = (options.output / fitted_file_name(row.name)).string() + *ending;
  const bool fails = is_failure(checked.decisive().result);
  fmt::print("{}", paragraph(fails ? fmt::format("{} fails. {}", checked.record_name(),
                                                 checked.decisive().message)
                                   : fmt::format("{} passes here.", checked.name)));
  fmt::print("Wrote a script, with its tensors beside it. It needs only {}:\n  python {}\n",
             options.framework == CheckedFramework::kPyTorch     ? "PyTorch"
             : options.framework == CheckedFramework::kMindSpore ? "MindSpore"
                                                                 : "NumPy",
             harmless(shell_word(script)));
}

// A dump of this one call, with its tensors beside it.
void extract(const Trace& trace, const CheckTask& task, const Path& file, bool keeps_tensors) {
  Json::Object top{
      {"task", trace.task}, {"level", "L1"}, {"framework", framework_name(task.call.framework)}};
  if (trace.is_ours) {
    top.emplace_back(kOwnKey, Json::Object{{"format", kFormatVersion},
                                           {"settings", trace.settings},
                                           {"extra_info", false},
                                           {"finished", true}});
  }
  std::string text = compact_json(top);
  text.back() = ',';
  text += R"("data":{)";
  const Path folder = std::filesystem::absolute(file).parent_path() / kTensorFolder;
  make_folders(folder.parent_path());
  for (const Record* record : {task.call.forward, task.call.backward}) {
    if (record == nullptr) continue;
    text += record->is_gradient ? ",\n" : "\n";
    append_json_string(text, record->name);
    append_record(text += ':', *record);
    for (const Leaf& leaf : leaves(*record)) {
      if (!keeps_tensors || leaf.tensor == nullptr || leaf.tensor->data_name.empty()) continue;
      const MappedFile original(trace.tensor_path(*leaf.tensor));
      make_folders(folder);
      write_file(folder / leaf.tensor->data_name, original.bytes());
    }
  }
  write_file(file, text + "\n}}\n");
}

}  // namespace

ExitStatus run_repro(const ReproRequest& request) {
  with_call(request,
            [&](const Trace& trace, const CheckTask& task) { write_script(request, trace, task); });
  return kNothingFound;
}

void read_generator_config(const Path& file, ReproRequest& request) {
  const Settings settings = read_settings(file);
  const auto setting = [&](std::string_view key) {
    return Setting{settings.origin, key, settings.values[key]};
  };
  const auto is_given = [&](std::string_view key) {
    return !settings.values[key].is_null() && settings.values[key] != Json("");
  };
  const auto is_second = [&](std::string_view key, const std::array<std::string_view, 2>& choices) {
    return is_given(key) && setting(key).choice(choices) == 1;
  };
  if (!is_given("extract_api_path")) fail(R"({}: "extract_api_path" is missing)", settings.origin);
  const Path extracted = setting("extract_api_path").text();
  request.options.request.rebuilds = !is_second("data_mode", {"random_data", "real_data"});
  if (is_given("random_seed"))
    request.options.request.seed =
        static_cast<uint64_t>(setting("random_seed").whole(0, INT64_MAX));
  if (is_given("iter_times")) request.attempts = setting("iter_times").whole(1, 1000);
  const char* direction =
      is_second("propagation", {"forward", "backward"}) ? ".backward" : ".forward";
  if (is_given("api_name")) request.record = split_direction(setting("api_name").text()).first;
  request.record += direction;
  request.dump = extracted;
  if (!is_given("dump_json_path")) return;
  if (!is_given("api_name")) fail(R"({}: "api_name" is missing)", settings.origin);
  request.dump = setting("dump_json_path").text();
  std::error_code missing;
  if (std::filesystem::equivalent(request.dump, extracted, missing) ||
      extracted.filename() == kDumpFile) {
    fail(R"({}: "extract_api_path" would overwrite a dump)", settings.origin);
  }
  with_call(request, [&](const Trace& trace, const CheckTask& task) {
    extract(trace, task, extracted, !request.options.request.rebuilds);
  });
}

}  // namespace tensorprobe
