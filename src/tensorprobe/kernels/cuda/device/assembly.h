#pragma once

// The instructions for which CUDA has no function outside its headers.

#include "job.h"

#define TENSORPROBE_DEVICE __device__ __forceinline__

namespace tensorprobe::cuda {

// A warp's load takes half of each cache line, and its next loads take the other halves.
#if __CUDA_ARCH__ >= 750 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1104
#define TENSORPROBE_LOAD "ld.global.nc.L2::128B"
#else
#define TENSORPROBE_LOAD "ld.global.nc"
#endif

TENSORPROBE_DEVICE void load_two_words(const U8* address, U32* words) {
  asm volatile(TENSORPROBE_LOAD ".v2.u32 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "l"(address));
}

TENSORPROBE_DEVICE void load_four_words(const U8* address, U32* words) {
  asm volatile(TENSORPROBE_LOAD ".v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(address));
}

TENSORPROBE_DEVICE float float16_value(U16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

}  // namespace tensorprobe::cuda
