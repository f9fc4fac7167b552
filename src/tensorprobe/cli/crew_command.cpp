#include "tensorprobe/cli/crew_command.h"

#include <unistd.h>

#include <cstdio>
#include <ctime>

#include "tensorprobe/cluster/vigil.h"
#include "tensorprobe/report/terminal_layout.h"

namespace tensorprobe {
namespace {

constexpr int kUnsettled = -1;

void write_without_answer(const Path& summary, const std::string& problem) {
  const Json::Object nothing{
      {"compared", 0}, {"target_only", 0}, {"golden_only", 0}, {"unreadable", 0}};
  make_folders(summary.parent_path());
  write_file(summary, indented_json(Json::Object{{"schema", 1},
                                                 {"verdict", "inconclusive"},
                                                 {"coverage", nothing},
                                                 {"findings", Json::Array()},
                                                 {"problems", Json::Array{problem}}}));
}

class Shift {
 public:
  Shift(const Launch& launch, const Path& output)
      : launch_(launch), summary_(output / "summary.json") {}

  int run(std::string_view command, const std::function<int(Crew&)>& work) {
    try {
      // An earlier run's verdict must not outlast a leader that is killed.
      if (launch_.number == 0) write_without_answer(summary_, "The workers have not finished.");
    } catch (const Error& error) {
      unwritable_ = error.what();
    }
    try {
      if (launch_.count > 1)
        vigil_.emplace(launch_, [this](const std::string& trouble) { give_up(trouble); });
      if (!unwritable_.empty()) throw Error(unwritable_);
      Crew crew(launch_, vigil_ ? &*vigil_ : nullptr);
      crew.agree_on("version and command", fmt::format("{} {}", TENSORPROBE_VERSION, command));
      return part(crew, work(crew));
    } catch (const CrewError& error) {
      give_up(tell(error.what()));
    } catch (const std::exception& error) {
      give_up(tell(fmt::format("worker {} on {}: {}", launch_.number, host_name(), error.what())));
    }
  }

 private:
  // torchrun kills a node's workers when one of them fails, and the store goes with its node. So
  // nobody leaves before the answer is out, and all have its status.
  int part(Crew& crew, int own_status) {
    std::fflush(stdout);
    crew.gather("");
    const int status = std::stoi(crew.broadcast(std::to_string(own_status)));
    if (status != kNothingFound) {
      leave_word(fmt::format(
          "Not a crash: tensorprobe has ended with status {}, for \"{}\". The answer is above "
          "the lines of worker 0's torchrun, and there in {}.",
          status, status == kSomethingFound ? "something found" : "could not judge",
          summary_.string()));
    }
    settled_ = status;
    crew.gather("");
    crew.broadcast("");
    return status;
  }

  // Returns the trouble that came first.
  std::string tell(const std::string& trouble) {
    if (!vigil_) return trouble;
    vigil_->raise(trouble);
    return vigil_->trouble().value_or(trouble);
  }

  void leave_word(const std::string& text) const {
    if (launch_.error_file.empty()) return;
    const Json::Object details{{"timestamp", std::to_string(std::time(nullptr))}};
    const Json::Object message{{"message", harmless(text)}, {"extraInfo", details}};
    try {
      write_file(launch_.error_file, compact_json(Json::Object{{"message", message}}));
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): torchrun then has its own words.
    }
  }

  // Threads may be in the midst of the work, or hang on the store, so nothing is wound up.
  [[noreturn]] void give_up(const std::string& trouble) {
    ending_.lock();
    if (settled_ != kUnsettled) _exit(settled_);
    std::fflush(stdout);
    std::fprintf(stderr, "tensorprobe: %s\n", harmless(trouble).c_str());
    if (launch_.number == 0 && unwritable_.empty()) {
      try {
        write_without_answer(summary_, trouble);
        if (path_exists(summary_.parent_path() / "finished_work"))
          std::fputs("Run the same command again; it reuses the work that is finished.\n", stderr);
      } catch (const Error& error) {
        std::fprintf(stderr, "tensorprobe: %s\n", harmless(error.what()).c_str());
      }
    }
    leave_word("tensorprobe has ended with status 2: " + trouble);
    if (vigil_) vigil_->linger();
    _exit(kCouldNotJudge);
  }

  const Launch& launch_;
  Path summary_;
  std::string unwritable_;
  std::atomic<int> settled_ = kUnsettled;  // Once the answer is out, no loss changes the status.
  std::mutex ending_;
  std::optional<Vigil> vigil_;
};

}  // namespace

int run_with_crew(const Framework& framework, std::string_view command, const Path& output,
                  const std::function<int(Crew&)>& work) {
  if (framework.launch != nullptr) return Shift(*framework.launch, output).run(command, work);
  Crew alone;
  return work(alone);
}

}  // namespace tensorprobe
