#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace tensorprobe::cuda {

// The name of the kernel for a format of device/formats.h.
std::string entry_name(std::string_view format);

// NVRTC, of CUDA 11.2 or later.
class Compiler {
 public:
  // Takes the first of these libraries that loads.
  explicit Compiler(const std::vector<std::string>& libraries);
  ~Compiler();

  // Machine code for a compute capability such as 90. For one that is newer than this NVRTC, PTX,
  // which the driver finishes. Each is compiled once.
  const std::string& image(std::string_view format, int capability);

 private:
  struct Nvrtc;

  std::unique_ptr<Nvrtc> nvrtc_;
  std::mutex mutex_;
  std::map<std::pair<std::string, int>, std::string> images_;
};

}  // namespace tensorprobe::cuda
