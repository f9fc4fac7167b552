#pragma once

#include <functional>
#include <memory>
#include <string>

#include "tensorprobe/base/files.h"
#include "tensorprobe/cluster/key_store.h"

namespace tensorprobe {

// What torchrun tells a worker that it has started.
struct Launch {
  size_t number = 0;
  size_t count = 1;
  size_t node = 0;          // The numbers of a node's workers follow one another.
  size_t local_number = 0;  // Among those.
  size_t local_count = 1;
  std::string address;  // Of the store, for messages.
  Path error_file;      // torchrun ends its own output with the text in it. It may be empty.
  // Waits so many seconds for a store, which several threads may use at once.
  std::function<std::unique_ptr<KeyStore>(double seconds)> connect;
};

}  // namespace tensorprobe
