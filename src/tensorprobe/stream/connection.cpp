#include "tensorprobe/stream/connection.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

// Writing to a peer that has gone raises SIGPIPE, which would end the job.
class NoBrokenPipe {
 public:
  NoBrokenPipe() {
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &signals_, &before_);
  }
  NoBrokenPipe(const NoBrokenPipe&) = delete;
  NoBrokenPipe& operator=(const NoBrokenPipe&) = delete;
  ~NoBrokenPipe() {
    const timespec at_once{};
    sigtimedwait(&signals_, nullptr, &at_once);
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
  }

 private:
  sigset_t signals_{};
  sigset_t before_{};
};

bool is_loopback(const sockaddr_storage& address) {
  if (address.ss_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
  }
  return ntohl(reinterpret_cast<const sockaddr_in&>(address).sin_addr.s_addr) >> 24 ==
         IN_LOOPBACKNET;
}

// Repeats a call that a signal has interrupted.
template <typename Call>
ssize_t uninterrupted(Call call) {
  ssize_t result = 0;
  do {
    errno = 0;
    result = call();
  } while (result < 0 && errno == EINTR);
  return result;
}

int piece(size_t size) { return static_cast<int>(std::min<size_t>(size, 1 << 30)); }

}  // namespace

std::string Address::text() {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  getnameinfo(get(), size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return fmt::format("{}:{}", host.data(), port.data());
}

Address resolve(const Endpoint& endpoint) {
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const std::string port = std::to_string(endpoint.port);
  if (const int error = getaddrinfo(endpoint.host.c_str(), port.c_str(), &hints, &found)) {
    fail("the host {}: {}", endpoint.host, gai_strerror(error));
  }
  Address address{.size = found->ai_addrlen};
  std::memcpy(&address.storage, found->ai_addr, found->ai_addrlen);
  freeaddrinfo(found);
  if (endpoint.tls_folder.empty() && !is_loopback(address.storage)) {
    fail("the host {} is beyond loopback, so it needs certificates: give tls_path", endpoint.host);
  }
  return address;
}

Connection::Connection(Descriptor socket, std::chrono::seconds patience)
    : socket_(std::move(socket)), tls_(nullptr, SSL_free) {
  if (!socket_) refuse();
  set_patience(patience);
  // A machine that vanishes closes nothing.
  const auto set = [&](int level, int option, int value) {
    setsockopt(descriptor(), level, option, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 10);
  set(IPPROTO_TCP, TCP_NODELAY, 1);
}

void Connection::set_patience(std::chrono::seconds patience) {
  const timeval limit{.tv_sec = patience.count()};
  setsockopt(descriptor(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(descriptor(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}

void Connection::refuse() const {
  const int cause = errno;
  std::string reason = take_tls_error();
  if (tls_ && SSL_get_verify_result(tls_.get()) != X509_V_OK) {
    reason = fmt::format("its certificate is refused: {}",
                         X509_verify_cert_error_string(SSL_get_verify_result(tls_.get())));
  } else if (cause == EAGAIN || cause == EINPROGRESS) {
    reason = "it does not answer";
  } else if (reason.empty() || reason.starts_with("unexpected eof")) {
    reason = cause == 0 ? "it closed the connection" : std::generic_category().message(cause);
  }
  throw Error(reason);
}

void Connection::connect(Address address) {
  const auto attempt = [&] { return ::connect(descriptor(), address.get(), address.size); };
  if (uninterrupted(attempt) != 0 && errno != EISCONN) refuse();
}

void Connection::shake_hands(const TlsContext& context, TlsRole role) {
  if (!context) return;
  const NoBrokenPipe guard;
  tls_.reset(SSL_new(context.get()));
  if (!tls_ || SSL_set_fd(tls_.get(), descriptor()) != 1) refuse();
  const auto shake = role == TlsRole::kServer ? SSL_accept : SSL_connect;
  if (uninterrupted([&] { return shake(tls_.get()); }) != 1) refuse();
}

void Connection::write(const void* data, size_t size) {
  const NoBrokenPipe guard;
  for (const char* next = static_cast<const char*>(data); size > 0;) {
    const ssize_t count = uninterrupted([&] {
      return tls_ ? SSL_write(tls_.get(), next, piece(size)) : ::write(descriptor(), next, size);
    });
    if (count <= 0) refuse();
    next += count;
    size -= static_cast<size_t>(count);
  }
}

void Connection::read(void* data, size_t size) {
  const NoBrokenPipe guard;
  for (char* next = static_cast<char*>(data); size > 0;) {
    const ssize_t count = uninterrupted([&] {
      return tls_ ? SSL_read(tls_.get(), next, piece(size)) : ::read(descriptor(), next, size);
    });
    if (count <= 0) refuse();
    next += count;
    size -= static_cast<size_t>(count);
  }
}

}  // namespace tensorprobe
