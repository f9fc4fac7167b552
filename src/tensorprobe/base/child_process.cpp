#include "tensorprobe/base/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

// Reports errno through `failure` if the command cannot be run.
[[noreturn]] void become(std::vector<std::string> command, const Environment& additions,
                         const sigset_t& mask, int failure) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // Python, which this process may be, ignores these two.
  std::signal(SIGPIPE, SIG_DFL);
  std::signal(SIGXFSZ, SIG_DFL);
  sigprocmask(SIG_SETMASK, &mask, nullptr);
  for (const auto& [name, value] : additions) setenv(name.c_str(), value.c_str(), 1);
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  execvp(words[0], words.data());
  const int cause = errno;
  _exit(write(failure, &cause, sizeof cause) < 0 ? 126 : 127);
}

int wait_for(pid_t child, const sigset_t& watched) {
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int number = sigwaitinfo(&watched, &info);
    // What the terminal sends has gone to the child as well.
    if (number > 0 && number != SIGCHLD && info.si_code != SI_KERNEL) kill(child, number);
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

int run_child(const std::vector<std::string>& command, const Environment& additions) {
  sigset_t watched;
  sigset_t before;
  sigemptyset(&watched);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&watched, number);
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("{}: cannot start it: no pipe", command.at(0));
  const Descriptor reading(ends[0]);
  std::signal(SIGCHLD, SIG_DFL);
  sigprocmask(SIG_BLOCK, &watched, &before);
  const pid_t child = fork();
  if (child == 0) become(command, additions, before, ends[1]);
  int cause = errno;
  close(ends[1]);
  const bool has_failed = child < 0 || read(reading.get(), &cause, sizeof cause) > 0;
  const int status = child < 0 ? 0 : wait_for(child, watched);
  sigprocmask(SIG_SETMASK, &before, nullptr);
  if (has_failed)
    fail("{}: cannot start it: {}", command[0], std::generic_category().message(cause));
  return status;
}

int start_worker(const std::vector<std::string>& command, const Descriptor& channel) {
  constexpr int kChannel = 3;
  const pid_t child = fork();
  if (child < 0)
    fail("{}: cannot start it: {}", command.at(0), std::generic_category().message(errno));
  if (child > 0) return child;
  dup2(channel.get(), kChannel);
  fcntl(kChannel, F_SETFD, 0);
  dup2(STDERR_FILENO, STDOUT_FILENO);
  std::signal(SIGINT, SIG_IGN);  // It would only add a traceback to its parent's end.
  sigset_t none;
  sigemptyset(&none);
  become(command, {}, none, -1);
}

}  // namespace tensorprobe
