#include "tensorprobe/compare/file_comparisons.h"

#include <sys/stat.h>

#include <algorithm>
#include <atomic>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/parallel.h"
#include "tensorprobe/compare/saved_tensor.h"
#include "tensorprobe/recording/native_names.h"

namespace tensorprobe {
namespace {

bool is_same_but_for_ones(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

}  // namespace

std::optional<size_t> FileComparisons::add(const TensorInfo& target, const TensorInfo& golden) {
  // A native program may flatten its shapes.
  const bool is_alike =
      target_.framework == kNativeFramework || golden_.framework == kNativeFramework
          ? element_count(target.shape) == element_count(golden.shape)
          : is_same_but_for_ones(target.shape, golden.shape);
  if (!has_file(target_, target) || !has_file(golden_, golden) || !is_alike) return std::nullopt;
  Job job{&target, &golden};
  struct stat t {};
  struct stat g {};
  try {
    // Only our own recordings link their files.
    if (target_.is_ours && golden_.is_ours && lstat(target_.tensor_path(target).c_str(), &t) == 0 &&
        lstat(golden_.tensor_path(golden).c_str(), &g) == 0) {
      const auto [entry, is_new] =
          by_inodes_.try_emplace({t.st_dev, t.st_ino, g.st_dev, g.st_ino}, jobs_.size());
      if (!is_new) return entry->second;
    }
  } catch (const Error& error) {
    job.problem = error.what();
  }
  jobs_.push_back(std::move(job));
  return jobs_.size() - 1;
}

const std::vector<FileComparisons::Job>& FileComparisons::run(
    const std::function<void(double)>& progress) {
  std::atomic<size_t> done = 0;
  parallel_for(jobs_.size(), available_cores(), [&](size_t index) {
    Job& job = jobs_[index];
    try {
      if (job.problem.empty()) compare(job);
    } catch (const Error& error) {
      job.problem = error.what();
    }
    progress(static_cast<double>(++done) / static_cast<double>(jobs_.size()));
  });
  return jobs_;
}

void FileComparisons::compare(Job& job) const {
  const TensorFile target_file(target_.tensor_path(*job.target));
  const TensorFile golden_file(golden_.tensor_path(*job.golden));
  TensorReader target(target_file, as_recorded(target_file, *job.target));
  TensorReader golden(golden_file, as_recorded(golden_file, *job.golden));
  const auto is_complex = [](const TensorReader& reader) {
    return traits(reader.tensor().dtype).category == DTypeClass::kComplex;
  };
  if (is_complex(target) != is_complex(golden)) return;
  job.difference = std::make_shared<Difference>(difference(target, golden));
}

}  // namespace tensorprobe
