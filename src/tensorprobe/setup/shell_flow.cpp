#include "tensorprobe/setup/shell_flow.h"

#include <utility>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/word_list.h"

namespace tensorprobe::setup {

using enum Truth;

ShellFlow::ShellFlow(ShellState& state) : state_(state) {
  branchings_.push_back({kYes, kYes, Scope::kShell});
}

Truth ShellFlow::active() const {
  Truth runs = branchings_.back().now;
  for (const Branching& open : branchings_)
    runs = std::min({runs, negated(open.is_left), negated(open.is_round_left)});
  return runs;
}

void ShellFlow::open_scope(Scope scope, Truth runs) {
  constexpr size_t kDeepest = 256;
  if (branchings_.size() > kDeepest) fail("its blocks are nested more than {} deep", kDeepest);
  Branching& open = branchings_.emplace_back(Branching{runs, runs, scope});
  if (scope != Scope::kShell) return;
  open.variables = state_.variables().saved();
  open.exported = state_.exported();
}

void ShellFlow::close_scope() {
  Branching& open = branchings_.back();
  for (auto& [name, old] : open.hidden)
    old ? state_.variables().set(name, std::move(*old)) : state_.variables().unset(name);
  if (open.scope == Scope::kShell) {
    state_.variables().restore(std::move(open.variables));
    state_.exported() = std::move(open.exported);
  }
  branchings_.pop_back();
}

ShellFlow::Branching* ShellFlow::innermost(Scope scope) {
  const auto found = std::find_if(branchings_.rbegin(), branchings_.rend(),
                                  [&](const Branching& open) { return open.scope == scope; });
  return found == branchings_.rend() ? nullptr : &*found;
}

void ShellFlow::jump(const std::string& word) {
  const Truth runs = active();
  Branching* open = innermost(word == "exit"     ? Scope::kShell
                              : word == "return" ? Scope::kFunction
                                                 : Scope::kLoop);
  if (open == nullptr) return;
  Truth& is_left = word == "continue" ? open->is_round_left : open->is_left;
  is_left = std::max(is_left, runs);
}

Truth ShellFlow::condition_after(Ending before) const {
  return before == Ending::kAnd ? status_ : before == Ending::kOr ? negated(status_) : kYes;
}

bool ShellFlow::follow_case(const ShellCommand& command) {
  if (!branchings_.back().wants_pattern || command.words.empty() || command.words[0] == "esac")
    return false;
  Branching& open = branchings_.back();
  matched_ =
      std::max(matched_, matches_pattern(open.subject, state_.variables().text(command.words[0])));
  open.wants_pattern = command.ending == Ending::kPipe;
  if (!open.wants_pattern) enter_branch(std::exchange(matched_, kNo));
  return true;
}

void ShellFlow::enter_branch(Truth condition) {
  Branching& open = branchings_.back();
  open.now = std::min({open.outer, negated(open.taken), condition});
  open.taken = std::max(open.taken, condition);
}

bool ShellFlow::follow_keyword(const ShellCommand& command, size_t outside, Ending before) {
  if (command.words.empty()) return true;
  const std::string& word = command.words[0];
  if (is_one_of(word, "if while until for case { (")) {
    open_scope(word == "("                          ? Scope::kShell
               : is_one_of(word, "while until for") ? Scope::kLoop
                                                    : Scope::kNone,
               std::min(active(), condition_after(before)));
    branchings_.back().is_until = word == "until";
    if (word == "for") begin_loop(command);
    if (word == "case" && command.words.size() > 1) {
      branchings_.back().subject = state_.variables().text(command.words[1]);
      branchings_.back().wants_pattern = true;
    }
    return true;
  }
  if (!is_one_of(word, "then do elif else fi done esac } )")) return false;
  if (branchings_.size() <= outside) return true;
  Branching& open = branchings_.back();
  if (word == "then" || word == "do") enter_branch(open.is_until ? kMaybe : status_);
  if (word == "elif" || word == "else") open.now = std::min(open.outer, negated(open.taken));
  if (is_one_of(word, "fi done esac } )")) close_scope();
  return true;
}

bool ShellFlow::next_round() {
  Branching& loop = branchings_.back();
  if (loop.values.empty() || loop.now == kNo || loop.is_left == kYes) return false;
  loop.is_round_left = kNo;
  state_.variables().set(loop.counter, {loop.values.front()});
  loop.values.pop_front();
  return true;
}

void ShellFlow::begin_loop(const ShellCommand& command) {
  if (command.words.size() < 2) return;
  const Words values = command.words.size() < 3
                           ? *state_.variables().find("@")
                           : state_.fields_of(std::span(command.words).subspan(3));
  status_ = command.words[1].starts_with("((") ? kMaybe : values.empty() ? kNo : kYes;
  branchings_.back().counter = command.words[1];
  branchings_.back().values.assign(values.begin(), values.end());
  next_round();
}

std::optional<size_t> ShellFlow::follow(const ShellCommand& command, size_t at, size_t outside,
                                        Ending before) {
  const bool is_inside = depth() > outside;
  if (command.words == Words{"done"} && is_inside && branchings_.back().body > 0 && next_round())
    return branchings_.back().body;
  if (!follow_case(command) && !follow_keyword(command, outside, before)) return std::nullopt;
  if (command.words == Words{"do"} && is_inside) branchings_.back().body = at;
  return at;
}

void ShellFlow::run_in_list(Ending before, const std::function<Truth()>& run) {
  const Truth earlier = status_;
  const Truth runs = std::min(active(), condition_after(before));
  if (runs == kNo) return;
  branchings_.push_back({runs, runs});
  const Truth status = run();
  branchings_.pop_back();
  status_ = before == Ending::kAnd  ? std::min(earlier, status)
            : before == Ending::kOr ? std::max(earlier, status)
                                    : status;
}

void ShellFlow::make_local(const std::string& name) {
  Branching* call = innermost(Scope::kFunction);
  if (call == nullptr || name == "@") return;
  const Words* old = state_.variables().find(name);
  call->hidden.try_emplace(name, old != nullptr ? std::optional(*old) : std::nullopt);
}

}  // namespace tensorprobe::setup
