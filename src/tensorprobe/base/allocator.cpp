#include "tensorprobe/base/allocator.h"

#include <malloc.h>
#include <sys/mman.h>

#include <cstdint>
#include <memory>

namespace tensorprobe {
namespace {

constexpr int kHeapStep = 1 << 25;
bool is_tuned = false;

}  // namespace

void tune_allocator() {
#ifdef __GLIBC__
  // Reading a dump makes and frees millions of small blocks, which fast bins would merge at length.
  mallopt(M_MXFAST, 0);
  mallopt(M_TOP_PAD, kHeapStep);
  mallopt(M_MMAP_THRESHOLD, 1 << 22);
  is_tuned = true;
#endif
}

// Huge pages save faults and misses of the TLB, but glibc asks for them only if told at start-up.
void expect_heap_growth(size_t records) {
  if (!is_tuned || records == 0 || records % 1024 != 0) return;
  constexpr size_t kLargestPage = 1 << 16;
  // A block of this size mostly comes from the end of the heap.
  const auto block = std::make_unique_for_overwrite<char[]>(4 * kLargestPage);
  void* end = block.get();
  size_t room = 2 * kLargestPage;
  madvise(std::align(kLargestPage, 1, end, room), kHeapStep, MADV_HUGEPAGE);
}

}  // namespace tensorprobe
