#include "tensorprobe/setup/snapshot_file.h"

#include <fcntl.h>
#include <sys/file.h>

#include <thread>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/setup/msprobe_pack.h"
#include "tensorprobe/setup/process_json.h"
#include "tensorprobe/setup/secrets.h"
#include "tensorprobe/tensor/zip.h"

namespace tensorprobe::setup {
namespace {

constexpr const char* kHeader = "snapshot.json";

std::string entry_of(int64_t rank) { return fmt::format("rank{}.json", rank); }

int64_t rank_count_of(const ZipReader& zip) {
  const Json header = parse_json(zip.read(kHeader, kMiB), kHeader);
  const int64_t* version = header["version"].integer();
  const int64_t* ranks = header["ranks"].integer();
  if (version != nullptr && *version > kFormatVersion) {
    fail("it has format version {}, and this tensorprobe reads up to {}; upgrade it", *version,
         kFormatVersion);
  }
  if (version == nullptr || ranks == nullptr || *ranks < 1 || *ranks > kMostRanks)
    fail("{} must give a version, and from 1 to {} ranks", kHeader, kMostRanks);
  return *ranks;
}

Snapshot read_ours(const ZipReader& zip) {
  Snapshot snapshot{.rank_count = rank_count_of(zip)};
  for (int64_t rank = 0; rank < snapshot.rank_count; ++rank) {
    const std::string name = entry_of(rank);
    try {
      if (zip.contains(name))
        snapshot.ranks[rank] = decode_process(parse_json(zip.read(name, kMostTypedBytes), "it"));
    } catch (const Error& error) {
      snapshot.unreadable.push_back(fmt::format("{}: {}", name, without_quotation(error.what())));
    }
  }
  return snapshot;
}

// Each save holds the whole of its rank, so one that is lost where there are no locks is made good
// by the next. The wait is bounded, since a stopped rank must not hang the others.
Descriptor lock_beside(const Path& path) {
  constexpr int kMostTries = 6000;
  const std::string name = path.string() + ".lock";
  Descriptor file(open(name.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  for (int tries = 0; file && flock(file.get(), LOCK_EX | LOCK_NB) != 0; ++tries) {
    if (errno != EWOULDBLOCK && errno != EINTR) break;
    if (tries == kMostTries) fail("{}: another process does not release it", name);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return file;
}

std::map<int64_t, std::string> stored_ranks(const Path& path, int64_t rank_count) {
  std::map<int64_t, std::string> entries;
  try {
    const InputFile file(path);
    const ZipReader zip(file);
    if (rank_count_of(zip) != rank_count) return {};
    for (int64_t rank = 0; rank < rank_count; ++rank) {
      if (zip.contains(entry_of(rank))) entries[rank] = zip.read(entry_of(rank), kMostTypedBytes);
    }
  } catch (const Error&) {
    return {};  // There is none yet, or it is not of this job.
  }
  return entries;
}

}  // namespace

Snapshot read_snapshot(const Path& path) {
  const InputFile file(path);
  try {
    const ZipReader zip(file);
    Snapshot snapshot = zip.contains(kHeader) ? read_ours(zip) : read_msprobe_pack(zip);
    for (std::string& problem : snapshot.unreadable) problem.insert(0, path.string() + ": ");
    return snapshot;
  } catch (const Error& error) {
    fail("{}: not a readable snapshot: {}", path.string(), error.what());
  }
}

void save_process(const Path& path, const Process& process, int64_t rank, int64_t rank_count,
                  bool is_first) {
  if (rank < 0 || rank >= kMostRanks || rank_count > kMostRanks)
    fail("{}: a snapshot holds at most {} ranks", path.string(), kMostRanks);
  rank_count = std::max(rank_count, rank + 1);
  std::string own = compact_json(encode_process(process));
  if (path.has_parent_path()) make_folders(path.parent_path());
  const Descriptor lock = rank_count > 1 ? lock_beside(path) : Descriptor();
  std::map<int64_t, std::string> entries = stored_ranks(path, rank_count);
  if (is_first && entries.contains(rank)) entries.clear();
  entries[rank] = std::move(own);

  AtomicFile file(path);
  ZipWriter zip(file);
  zip.add(kHeader, indented_json(Json::Object{{"version", kFormatVersion}, {"ranks", rank_count}}));
  for (const auto& [number, text] : entries) zip.add(entry_of(number), text);
  zip.finish();
  file.commit();
}

}  // namespace tensorprobe::setup
