#include "tensorprobe/check/crew_check.h"

#include <fmt/format.h>

#include <algorithm>

#include "tensorprobe/base/counted.h"
#include "tensorprobe/check/dump_check.h"
#include "tensorprobe/cluster/digest.h"
#include "tensorprobe/cluster/finished_work.h"
#include "tensorprobe/cluster/sharing.h"
#include "tensorprobe/compare/finding_json.h"

namespace tensorprobe {

auto wire_fields(Wired<OutputOutcome> auto& output) {
  return std::tie(output.index, output.result, output.message, output.dtype, output.shape,
                  output.error, output.allowed, output.metrics);
}

auto wire_fields(Wired<SideOutcome> auto& side) {
  return std::tie(side.result, side.message, side.evidence, side.outputs);
}

auto wire_fields(Wired<CheckedCall> auto& call) {
  return std::tie(call.step, call.rank, call.name, call.op, call.module, call.source,
                  call.fingerprint, call.outcome.forward, call.outcome.backward);
}

auto wire_fields(Wired<RankRemarks> auto& remarks) {
  return std::tie(remarks.error, remarks.problems, remarks.world_size, remarks.has_updates);
}

namespace {

// One step of one rank can take hours, so its work is kept in batches of this many calls.
constexpr size_t kBatchCalls = 128;

using Rows = std::vector<CheckedCall>;
// Of the first call of a kind: its location's number, its own among that one's, and its name.
using FirstCall = std::tuple<size_t, size_t, std::string>;
using FirstCalls = std::map<std::string, FirstCall>;

struct Account {
  int64_t calls = 0;
  int64_t reused = 0;
  std::set<std::string> devices;
  std::string note;
  Path saved;
};

auto wire_fields(Wired<Account> auto& account) {
  return std::tie(account.calls, account.reused, account.devices, account.note, account.saved);
}

// Those that bear on the results, as they would be typed.
std::string spelled(const CheckOptions& options) {
  std::string text =
      fmt::format("--seed {} --timeout {}", options.request.seed, options.time_limit);
  if (!options.only.empty()) text += fmt::format(" --only {}", fmt::join(options.only, ","));
  if (!options.skipped.empty()) text += fmt::format(" --skip {}", fmt::join(options.skipped, ","));
  if (options.request.replays) text += " --replay";
  if (options.skips_repeats) text += " --unique";
  if (options.checks_overflow) text += " --overflow";
  if (options.saves_failures) text += " --save";
  if (options.compiles) text += " -j";
  return text;
}

// The devices that are named are dealt out among a node's workers.
void take_share_of_node(const Crew& crew, CheckOptions& options) {
  options.local_rank = crew.local_number();
  options.cores = crew.cores();
  const std::vector<std::string> all = std::exchange(options.devices, {});
  if (all.empty()) return;
  for (size_t at = crew.local_number() % all.size(); at < all.size(); at += crew.local_count())
    options.devices.push_back(all[at]);
}

class CrewChecker {
 public:
  CrewChecker(Crew& crew, const Path& dump, CheckOptions options)
      : crew_(crew), options_(std::move(options)), survey_(survey(crew, dump)) {
    const Shares shares(crew, survey_);
    for (const Location& location : survey_.layout.locations) {
      readers_.push_back(reader_of(location, survey_, shares));
      if (readers_.back() != crew.number()) continue;
      own_numbers_.push_back(readers_.size() - 1);
      own_.push_back(location);
    }
  }

  CrewCheck run(const std::function<void(double)>& on_progress) {
    start();
    const std::vector<Location>& all = survey_.layout.locations;
    std::optional<DumpRemarks> remarks;
    if (crew_.is_leader()) {
      checker_->tally().problems = survey_.problems;
      remarks.emplace(checker_->tally());
    }
    size_t own = 0;
    // The others do not wait for the leader, which takes their rows a step at a time.
    for (size_t first = 0, end = 0; first < all.size(); first = end) {
      while (end < all.size() && all[end].step == all[first].step) ++end;
      std::vector<std::string> results;
      for (; own < own_.size() && own_numbers_[own] < end; ++own)
        results.push_back(check_own(own, on_progress));
      const std::vector<std::string> bundles = crew_.gather(bundled(results));
      if (remarks) keep(std::span(readers_).subspan(first, end - first), bundles, *remarks);
    }
    if (remarks) remarks->finish(survey_.layout);
    return settle_accounts();
  }

 private:
  void start() {
    const std::string asked = spelled(options_);
    crew_.agree_on("options", asked);
    adapt_to_first();
    if (std::exchange(options_.skips_repeats, false)) find_first_calls();
    take_share_of_node(crew_, options_);
    if (crew_.is_leader() || !own_.empty()) {
      checker_.emplace(options_);
      // The welcomes name the devices, and have a stamp of all code that a replay may run.
      work_.emplace(crew_, options_.output, "check-ops",
                    to_wire(std::tuple(asked, options_.framework, checker_->welcomes())));
    }
    require_known_names();
    const std::string time = crew_.broadcast(crew_.is_leader() ? checker_->open_tables() : "");
    if (checker_) checker_->name_failure_folder(time);
  }

  void adapt_to_first() {
    std::tuple<size_t, CheckedFramework, bool> first{readers_.size(), {}, false};
    for (size_t at = 0; at < own_.size(); ++at) {
      try {
        adapt_to(read_trace(own_[at]), options_);
        first = {own_numbers_[at], options_.framework, options_.has_results};
        break;
      } catch (const Error&) {
        continue;  // It is reported when it is checked.
      }
    }
    for (const std::string& text : crew_.all_gather(to_wire(first)))
      first = std::min(first, from_wire<decltype(first)>(text));
    std::tie(std::ignore, options_.framework, options_.has_results) = first;
  }

  std::optional<std::string> kind_of(const CheckTask& task) const {
    if (reason_not_to_replay(task, options_)) return std::nullopt;
    return digest_of(signature_of(task.call));
  }

  void find_first_calls() {
    FirstCalls firsts;
    for (size_t at = 0; at < own_.size(); ++at) {
      const RankCalls calls(own_[at], options_);
      for (size_t task = 0; task < calls.tasks.size(); ++task) {
        if (const std::optional<std::string> kind = kind_of(calls.tasks[task]))
          firsts.try_emplace(*kind, own_numbers_[at], task, calls.tasks[task].row.name);
      }
    }
    for (const std::string& text : crew_.gather(deflated(to_wire(firsts)))) {
      for (const auto& [kind, call] : from_wire<FirstCalls>(inflated(text))) {
        FirstCall& earliest = firsts.try_emplace(kind, call).first->second;
        earliest = std::min(earliest, call);
      }
    }
    first_calls_ = from_wire<FirstCalls>(crew_.broadcast(to_wire(firsts)));
  }

  void mark_repeats(size_t number, std::vector<CheckTask>& tasks) const {
    for (size_t at = 0; at < tasks.size() && !first_calls_.empty(); ++at) {
      const auto first = first_calls_.find(kind_of(tasks[at]).value_or(""));
      if (first == first_calls_.end()) continue;
      const auto& [location, task, name] = first->second;
      if (location != number || task != at) tasks[at].repeats = name;
    }
  }

  void require_known_names() {
    using Names = std::vector<std::string>;
    const auto unknown = from_wire<Names>(
        crew_.broadcast(to_wire(crew_.is_leader() ? checker_->unknown_names() : Names())));
    RecordedNames recorded;
    for (const std::string& text : crew_.gather(to_wire(names_until_found(own_, unknown))))
      recorded.merge(from_wire<RecordedNames>(text));
    if (crew_.is_leader()) require_names(unknown, recorded);
  }

  // Its remarks, and then the rows of each batch.
  std::string check_own(size_t own, const std::function<void(double)>& on_progress) {
    const std::string stamp = stamp_of(own_[own]);
    RankCalls calls(own_[own], options_);
    mark_repeats(own_numbers_[own], calls.tasks);
    std::vector<std::string> pieces{to_wire(calls.remarks)};
    const auto count = static_cast<double>(calls.tasks.size());
    for (std::span<const CheckTask> rest = calls.tasks; !rest.empty();) {
      const std::span<const CheckTask> batch = rest.first(std::min(rest.size(), kBatchCalls));
      pieces.push_back(check_batch(fmt::format("{}.batch{}", entry_name(own_[own]), pieces.size()),
                                   stamp, {batch.begin(), batch.end()}));
      rest = rest.subspan(batch.size());
      on_progress((static_cast<double>(own + 1) - static_cast<double>(rest.size()) / count) /
                  static_cast<double>(own_.size()));
    }
    return bundled(pieces);
  }

  std::string check_batch(const std::string& name, std::string inputs,
                          const std::vector<CheckTask>& tasks) {
    for (const CheckTask& task : tasks) inputs.append("\n") += task.repeats;
    account_.calls += std::ssize(tasks);
    if (std::optional<std::string> finished = work_->find(name, inputs)) {
      account_.reused += std::ssize(tasks);
      return std::move(*finished);
    }
    Rows rows;
    checker_->check(tasks, [&](const CheckedCall& row) { rows.push_back(row); });
    std::string bytes = deflated(to_wire(rows));
    // A crash may be of the machine's making, and failures are to be saved under this run's time.
    const auto is_final = [&](const CheckedCall& row) {
      const CheckResult result = row.decisive().result;
      return result != CheckResult::kCrash && result != CheckResult::kUnreadable &&
             !(options_.saves_failures && is_failure(result));
    };
    if (std::ranges::all_of(rows, is_final)) work_->keep(name, inputs, bytes);
    return bytes;
  }

  void keep(std::span<const size_t> readers, const std::vector<std::string>& bundles,
            DumpRemarks& remarks) {
    std::vector<std::vector<std::string>> sent(bundles.size());
    std::ranges::transform(bundles, sent.begin(), unbundled);
    std::vector<size_t> taken(sent.size());
    for (const size_t reader : readers) {
      const std::vector<std::string> pieces = unbundled(sent[reader].at(taken[reader]++));
      remarks.add(from_wire<RankRemarks>(pieces.at(0)));
      for (const std::string& batch : std::span(pieces).subspan(1)) {
        for (const CheckedCall& row : from_wire<Rows>(inflated(batch))) checker_->keep(row);
      }
    }
  }

  CrewCheck settle_accounts() {
    if (!own_.empty()) {
      for (const Json& welcome : checker_->welcomes())
        account_.devices.insert(welcome["device"].text());
      account_.note = checker_->welcomes().front()["note"].text();
      if (path_exists(checker_->failure_folder())) account_.saved = checker_->failure_folder();
    }
    const std::vector<std::string> texts = crew_.gather(to_wire(account_));
    if (!crew_.is_leader()) return {};
    CrewCheck result{std::move(checker_->tally()), "", checker_->files(), survey_.warnings};
    std::vector<std::string>& notes = result.tally.notes;
    Account total;
    for (size_t worker = 0; worker < texts.size(); ++worker) {
      auto account = from_wire<Account>(texts[worker]);
      total.calls += account.calls;
      total.reused += account.reused;
      total.devices.merge(account.devices);
      if (!account.note.empty() && std::ranges::count(notes, account.note) == 0)
        notes.insert(notes.begin(), fmt::format("For {}: {}", crew_.name_of(worker), account.note));
      if (!account.saved.empty() && worker > 0) {
        result.remarks.push_back(fmt::format("{} has any failing calls of its own in {}",
                                             crew_.name_of(worker), account.saved.string()));
      }
    }
    result.devices = fmt::format("{}", fmt::join(total.devices, ", "));
    if (total.reused > 0) {
      result.remarks.push_back(fmt::format("reused the finished work on {} of {}", total.reused,
                                           counted(total.calls, "call")));
    }
    return result;
  }

  Crew& crew_;
  CheckOptions options_;
  Survey survey_;
  std::vector<size_t> readers_;  // The worker of each location.
  std::vector<Location> own_;
  std::vector<size_t> own_numbers_;
  FirstCalls first_calls_;  // By the digest of a signature.
  std::optional<Checker> checker_;
  std::optional<FinishedWork> work_;
  Account account_;
};

}  // namespace

CrewCheck check_with_crew(Crew& crew, const Path& dump, CheckOptions options,
                          const std::function<void(double)>& on_progress) {
  return CrewChecker(crew, dump, std::move(options)).run(on_progress);
}

}  // namespace tensorprobe
