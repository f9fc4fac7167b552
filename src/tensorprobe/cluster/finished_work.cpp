#include "tensorprobe/cluster/finished_work.h"

#include <dlfcn.h>

#include <algorithm>
#include <atomic>

#include "tensorprobe/base/file_stamp.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/cluster/digest.h"
#include "tensorprobe/recording/names.h"

namespace tensorprobe {
namespace {

namespace fs = std::filesystem;

void add_files_under(const Path& folder, std::vector<Path>& files) {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error);
       !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    files.push_back(entry->path());
  }
}

std::string stamp_of_all(std::vector<Path> files) {
  std::ranges::sort(files);
  std::error_code unknown;
  std::string text = fs::current_path(unknown).string();
  for (const Path& file : files) {
    const FileStamp stamp = FileStamp::of(file);
    text += fmt::format("\n{} {} {}", stamp.size, stamp.changed.time_since_epoch().count(),
                        file.string());
  }
  return digest_of(text);
}

// Builds between two releases have one version, but hardly ever one size.
std::string program_version() {
  Dl_info found{};
  const bool is_found = dladdr(reinterpret_cast<const void*>(&program_version), &found) != 0;
  return fmt::format("{} {}", TENSORPROBE_VERSION,
                     is_found ? FileStamp::of(found.dli_fname).size : 0);
}

}  // namespace

std::string stamp_of(const Path& file) { return stamp_of_all({file}); }

std::string stamp_of(const Location& location) {
  std::vector<Path> files{location.dump_file, location.stack_file};
  for (const Path& folder : location.kernel_folders) add_files_under(folder, files);
  if (location.kernel_folders.empty()) {
    const Path folder = location.dump_file.parent_path();
    for (const std::string_view name : {kDebugFile, kStackFile, kConstructFile, kJournalFile})
      files.push_back(folder / name);
    add_files_under(folder / kTensorFolder, files);
  }
  return stamp_of_all(std::move(files));
}

FinishedWork::FinishedWork(const Crew& crew, const Path& output, std::string_view command,
                           std::string_view options) {
  if (!crew.is_launched()) return;
  folder_ = output / "finished_work" / command;
  circumstances_ = digest_of(fmt::format("{}\n{}", program_version(), options));
}

std::string FinishedWork::key_of(std::string_view inputs) const {
  return digest_of(circumstances_ + digest_of(inputs));
}

// An entry is a line with its key, a line with the digest of the result, and the result.
std::optional<std::string> FinishedWork::find(std::string_view name,
                                              std::string_view inputs) const {
  if (!is_on()) return std::nullopt;
  try {
    const InputFile file(folder_ / fitted_file_name(name));
    const std::string key = key_of(inputs) + '\n';
    const size_t line = key.size();
    if (file.size() < 2 * line || file.read(0, line) != key) return std::nullopt;
    std::string result = file.read(2 * line, file.size() - 2 * line);
    if (file.read(line, line) != digest_of(result) + '\n') return std::nullopt;
    return result;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void FinishedWork::keep(std::string_view name, std::string_view inputs,
                        std::string_view result) const {
  if (!is_on()) return;
  try {
    make_folders(folder_);
    AtomicFile file(folder_ / fitted_file_name(name));
    file.write(fmt::format("{}\n{}\n", key_of(inputs), digest_of(result)));
    file.write(result);
    file.commit();
  } catch (const Error& error) {
    static std::atomic_flag has_warned;
    if (!has_warned.test_and_set())
      warn(fmt::format("warning: a rerun will do this work again: {}", error.what()));
  }
}

std::string entry_name(const Location& location) {
  const std::string name = fmt::format("step{}.rank{}", location.step, location.rank);
  return location.extra_process == 0 ? name : fmt::format("{}.{}", name, location.extra_process);
}

}  // namespace tensorprobe
