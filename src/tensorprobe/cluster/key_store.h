#pragma once

#include <optional>
#include <string>

namespace tensorprobe {

// Keys and values that all of a job's processes can reach. Its methods throw once it is gone.
class KeyStore {
 public:
  KeyStore() = default;
  KeyStore(const KeyStore&) = delete;
  KeyStore& operator=(const KeyStore&) = delete;
  virtual ~KeyStore() = default;

  virtual void set(const std::string& key, const std::string& value) = 0;
  // It does not wait for the key.
  virtual std::optional<std::string> get(const std::string& key) = 0;
  virtual void remove(const std::string& key) = 0;
};

}  // namespace tensorprobe
