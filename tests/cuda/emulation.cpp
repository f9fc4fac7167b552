// A fortified longjmp refuses to go to another stack.
#undef _FORTIFY_SOURCE

#include "emulation.h"

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace emulation {
namespace {

constexpr unsigned kLanes = 32;
constexpr unsigned kMostThreads = 1024;

enum class Stop { kExchange, kBarrier, kEnd };

struct Fiber {
  bool is_made;
  Stop stop;
  jmp_buf place;
  alignas(64) char stack[32768];
};

Fiber fibers[kMostThreads];
jmp_buf scheduler;
const std::function<void()>* work;
uint64_t offered[kLanes];
uint64_t exchanged[kLanes];

// swapcontext would make a system call each time.
[[gnu::noinline]] void stop_at(Stop stop) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.stop = stop;
  if (_setjmp(fiber.place) == 0) _longjmp(scheduler, 1);
}

void run_fiber() {
  for (;; stop_at(Stop::kEnd)) (*work)();
}

[[gnu::noinline]] void resume(unsigned thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  if (_setjmp(scheduler) != 0) return;
  if (fiber.is_made) _longjmp(fiber.place, 1);
  fiber.is_made = true;
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fiber.stack, .ss_size = sizeof fiber.stack};
  context.uc_link = nullptr;
  makecontext(&context, run_fiber, 0);
  setcontext(&context);
}

// A real warp would hang, or go on with undefined values.
void require_same_stops(unsigned first, unsigned count) {
  for (unsigned thread = first; thread < first + count; ++thread) {
    if (fibers[thread].stop == fibers[first].stop) continue;
    std::fputs("the emulated threads have parted ways\n", stderr);
    std::abort();
  }
}

void run_warp(unsigned first, unsigned lane_order) {
  do {
    for (unsigned lane = 0; lane < kLanes; ++lane) resume(first + (lane ^ lane_order));
    require_same_stops(first, kLanes);
    std::copy_n(offered, kLanes, exchanged);
  } while (fibers[first].stop == Stop::kExchange);
}

std::vector<unsigned> shuffled(unsigned first, unsigned end, std::minstd_rand& random) {
  std::vector<unsigned> order(end - first);
  std::iota(order.begin(), order.end(), first);
  std::shuffle(order.begin(), order.end(), random);
  return order;
}

}  // namespace

const uint64_t* exchange(unsigned mask, uint64_t value) {
  if (mask != ~0U) violation("an exchange within part of a warp");
  offered[threadIdx.x % kLanes] = value;
  stop_at(Stop::kExchange);
  return exchanged;
}

void barrier() { stop_at(Stop::kBarrier); }

void run_grid(unsigned first_block, unsigned blocks, unsigned threads, unsigned seed,
              const std::function<void()>& kernel) {
  std::minstd_rand random(seed + 1);
  work = &kernel;
  gridDim.x = blocks;
  blockDim.x = threads;
  for (const unsigned block : shuffled(first_block, blocks, random)) {
    blockIdx.x = block;
    do {
      for (const unsigned warp : shuffled(0, threads / kLanes, random)) {
        run_warp(warp * kLanes, random() % kLanes);
      }
      require_same_stops(0, threads);
    } while (fibers[0].stop == Stop::kBarrier);
  }
}

}  // namespace emulation
