#pragma once

#include <string>

#include "tensorprobe/base/files.h"

namespace tensorprobe {

// Where a job and its online checker meet. A shared folder overrides the rest.
struct Endpoint {
  std::string host = "127.0.0.1";
  int port = -1;
  Path tls_folder;
  Path shared_folder;

  bool is_set() const { return port >= 0 || !shared_folder.empty(); }
  std::string text() const {
    return shared_folder.empty() ? host + ":" + std::to_string(port) : shared_folder.string();
  }
};

}  // namespace tensorprobe
