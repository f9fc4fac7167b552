#pragma once

// A TCP connection between a job and its checker, over TLS unless it is on loopback.
//
// The job sends kGreeting, and then batches, each after its size in 8 bytes. A size of 0 asks to be
// answered when all has been checked. The checker answers each with a Reply.

#include <sys/socket.h>

#include <chrono>

#include "tensorprobe/stream/endpoint.h"
#include "tensorprobe/stream/tls.h"

struct ssl_st;

namespace tensorprobe {

inline constexpr uint64_t kGreeting = 0x31'65'62'6f'72'70'74'00;

struct Reply {
  uint64_t is_done;  // Else another follows within a second or so.
  uint64_t confirmed;
};

struct Address {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;

  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
  std::string text();
};

// Throws for an address beyond loopback, unless the endpoint has TLS.
Address resolve(const Endpoint& endpoint);

// Every method throws on failure, and after a silence of `patience`.
class Connection {
 public:
  Connection(Descriptor socket, std::chrono::seconds patience);

  void connect(Address address);
  // Does nothing with a null context.
  void shake_hands(const TlsContext& context, TlsRole role);
  // With 0, for ever.
  void set_patience(std::chrono::seconds patience);

  void write(const void* data, size_t size);
  void read(void* data, size_t size);
  int descriptor() const { return socket_.get(); }
  void close() { socket_ = {}; }

 private:
  [[noreturn]] void refuse() const;

  Descriptor socket_;
  std::unique_ptr<ssl_st, void (*)(ssl_st*)> tls_;
};

}  // namespace tensorprobe
