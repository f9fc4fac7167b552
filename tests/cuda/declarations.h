// It compiles only if kernels/cuda/driver.h agrees with NVIDIA's header. The test adds a SAME for
// each function.

#include <cuda.h>

#include <string_view>
#include <type_traits>

#include "tensorprobe/kernels/cuda/driver.h"

using tensorprobe::cuda::Driver;

// An enumeration is passed as an int.
template <typename T>
using Plain = std::conditional_t<std::is_enum_v<std::remove_pointer_t<T>>,
                                 std::conditional_t<std::is_pointer_v<T>, int*, int>, T>;

template <typename... Arguments>
tensorprobe::cuda::Function<Plain<Arguments>...> declaration_of(CUresult (*)(Arguments...));

#define TEXT(symbol) #symbol
#define SAME(member, function, symbol)                                                          \
  static_assert(std::is_same_v<decltype(Driver::member), decltype(declaration_of(function))> && \
                std::string_view(TEXT(function)) == symbol)

static_assert(Driver::kNotReady == CUDA_ERROR_NOT_READY);
static_assert(Driver::kWouldJoinCapture == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
static_assert(Driver::kMultiprocessorCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(Driver::kCapabilityMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(Driver::kCapabilityMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(Driver::kRelaxedCaptureMode == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(Driver::kNonBlockingStream == CU_STREAM_NON_BLOCKING);
static_assert(Driver::kUntimedEvent == CU_EVENT_DISABLE_TIMING);
static_assert(Driver::kPortableAndMapped == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
static_assert(CU_STREAM_CAPTURE_STATUS_NONE == 0);
