#include "tensorprobe/base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace tensorprobe {
namespace {

// How many threads are at work for the outermost call that this thread is in.
thread_local std::atomic<int>* crew_of_thread = nullptr;

bool enlist(std::atomic<int>& crew, int most) {
  int size = crew;
  while (size < most && !crew.compare_exchange_weak(size, size + 1)) continue;
  return size < most;
}

}  // namespace

int available_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

// A call within another starts only as many threads as keep all of them together within `threads`.
void parallel_for(size_t count, int threads, const std::function<void(size_t)>& work) {
  std::atomic<size_t> next = 0;
  std::exception_ptr failure;
  std::once_flag failed;
  std::atomic<int> own_crew = 1;
  std::atomic<int>& crew = crew_of_thread != nullptr ? *crew_of_thread : own_crew;
  const auto drain = [&] {
    std::atomic<int>* const outer = std::exchange(crew_of_thread, &crew);
    try {
      for (size_t index = next++; index < count; index = next++) work(index);
    } catch (...) {
      std::call_once(failed, [&] { failure = std::current_exception(); });
      next = count;
    }
    crew_of_thread = outer;
    --crew;
  };
  {
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < count && enlist(crew, threads)) helpers.emplace_back(drain);
    } catch (const std::system_error&) {
      --crew;  // The process is out of threads. Those that started share the work.
    }
    drain();
  }
  ++crew;
  if (failure) std::rethrow_exception(failure);
}

void parallel_in_order(size_t count, size_t workers,
                       const std::function<void(size_t, size_t)>& make,
                       const std::function<void(size_t)>& use) {
  constexpr size_t kFailed = SIZE_MAX;
  std::atomic<size_t> next = 0;
  std::atomic<size_t> turn = 0;
  const auto work = [&](size_t worker) {
    for (size_t index = next++; index < count; index = next++) {
      make(index, worker);
      for (size_t now = turn; now != index; now = turn) {
        if (now == kFailed) return;
        turn.wait(now);
      }
      use(worker);
      size_t mine = index;
      turn.compare_exchange_strong(mine, index + 1);
      turn.notify_all();
    }
  };
  parallel_for(std::min(workers, count), static_cast<int>(workers), [&](size_t worker) {
    try {
      work(worker);
    } catch (...) {
      turn = kFailed;
      turn.notify_all();
      throw;
    }
  });
}

}  // namespace tensorprobe
