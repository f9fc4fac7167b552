#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>

#include "tensorprobe/kernels/difference.h"
#include "tensorprobe/recording/trace.h"

namespace tensorprobe {

// Reads each pair of two traces' tensor files once, however many records link to it.
class FileComparisons {
 public:
  struct Job {
    const TensorInfo* target;
    const TensorInfo* golden;
    std::shared_ptr<const Difference> difference;
    std::string problem;
  };

  FileComparisons(const Trace& target, const Trace& golden) : target_(target), golden_(golden) {}

  // Returns the number of the job, or nothing if there are no files to compare.
  std::optional<size_t> add(const TensorInfo& target, const TensorInfo& golden);

  // `progress` is told the share that is done, from any thread.
  const std::vector<Job>& run(const std::function<void(double)>& progress);

 private:
  void compare(Job& job) const;

  const Trace& target_;
  const Trace& golden_;
  std::vector<Job> jobs_;
  std::map<std::array<uint64_t, 4>, size_t> by_inodes_;
};

}  // namespace tensorprobe
