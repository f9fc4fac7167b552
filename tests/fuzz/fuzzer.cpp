// libFuzzer's entry. run.py sets the two variables.

#include <cstdint>
#include <cstdlib>

#include "parsers.h"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensorprobe::feed(std::getenv("FUZZ_PARSER"), {reinterpret_cast<const char*>(data), size},
                    std::getenv("FUZZ_FOLDER"));
  return 0;
}
