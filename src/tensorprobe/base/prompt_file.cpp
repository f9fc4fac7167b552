#include "tensorprobe/base/prompt_file.h"

#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "tensorprobe/base/error.h"

namespace tensorprobe {

struct PromptFile::Shared {
  explicit Shared(const Path& path) : file(path), flusher([this] { keep_flushing(); }) {}

  void keep_flushing() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);  // Signals are the job's.
    std::unique_lock lock(mutex);
    while (!closed.wait_for(lock, std::chrono::milliseconds(200), [this] { return is_closed; })) {
      try {
        file.flush();
      } catch (const Error&) {
        continue;  // The writer will meet the same error, and can report it.
      }
    }
  }

  OutputFile file;
  std::mutex mutex;
  std::condition_variable closed;
  bool is_closed = false;
  std::thread flusher;
};

PromptFile::PromptFile(const Path& path)
    : path_(path), process_(getpid()), shared_(new Shared(path)) {}

PromptFile::~PromptFile() {
  if (process_ != getpid()) return;  // The thread is not here, and may have held the mutex.
  {
    const std::scoped_lock lock(shared_->mutex);
    shared_->is_closed = true;
  }
  shared_->closed.notify_one();
  shared_->flusher.join();
  delete shared_;
}

void PromptFile::write(std::string_view bytes) {
  const std::scoped_lock lock(shared_->mutex);
  shared_->file.write(bytes);
  size_ += bytes.size();
}

void PromptFile::flush() {
  const std::scoped_lock lock(shared_->mutex);
  shared_->file.flush();
}

}  // namespace tensorprobe
