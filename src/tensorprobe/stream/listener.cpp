#include "tensorprobe/stream/listener.h"

#include <algorithm>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/warning.h"
#include "tensorprobe/stream/batch.h"
#include "tensorprobe/stream/mailbox.h"

namespace tensorprobe {
namespace {

using namespace std::chrono_literals;

constexpr auto kTimeToGreet = 10s;
constexpr ptrdiff_t kMostStrangers = 256;
constexpr uint64_t kLargestBatch = uint64_t{1} << 36;

// Memory grows with what has come, not with what was announced.
std::string read_batch_bytes(Connection& connection, uint64_t size) {
  constexpr uint64_t kPiece = uint64_t{1} << 24;
  if (size > kLargestBatch) fail("it announces a batch of {} bytes", size);
  std::string batch;
  while (batch.size() < size) {
    const size_t start = batch.size();
    batch.resize(std::min(size, start + kPiece));
    connection.read(batch.data() + start, batch.size() - start);
  }
  return batch;
}

}  // namespace

Listener::Listener(const Endpoint& endpoint, Path mailbox)
    : mailbox_(std::move(mailbox)), tls_(load_tls(endpoint.tls_folder, TlsRole::kServer)) {
  Address address = resolve(endpoint);
  socket_ = Descriptor(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (bind(socket_.get(), address.get(), address.size) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0) {
    fail("cannot listen on {}: {}", endpoint.text(), std::generic_category().message(errno));
  }
  getsockname(socket_.get(), address.get(), &address.size);
  address_ = address.text();
  acceptor_ = std::thread([this] { accept_peers(); });
}

Listener::~Listener() {
  is_closing_ = true;
  shutdown(socket_.get(), SHUT_RDWR);
  acceptor_.join();
  // A job may be about to ask for its last answer.
  const auto deadline = std::chrono::steady_clock::now() + 3s;
  for (Peer& peer : peers_) {
    while (peer.is_admitted && !peer.is_done && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(10ms);
    }
    shutdown(peer.connection.descriptor(), SHUT_RDWR);
    peer.thread.join();
  }
}

void Listener::accept_peers() {
  while (!is_closing_) {
    Address address;
    Descriptor socket(accept4(socket_.get(), address.get(), &address.size, SOCK_CLOEXEC));
    for (Peer& peer : peers_) {
      if (peer.is_done) peer.thread.join();
    }
    peers_.remove_if([](const Peer& peer) { return !peer.thread.joinable(); });
    const auto is_stranger = [](const Peer& peer) { return !peer.is_admitted; };
    if (!socket || std::ranges::count_if(peers_, is_stranger) >= kMostStrangers) {
      std::this_thread::sleep_for(10ms);
      continue;
    }
    Peer& peer = peers_.emplace_back(Connection(std::move(socket), kTimeToGreet), address.text());
    peer.thread = std::thread([this, &peer] { serve(peer); });
  }
}

void Listener::serve(Peer& peer) {
  try {
    peer.connection.shake_hands(tls_, TlsRole::kServer);
    uint64_t greeting = 0;
    peer.connection.read(&greeting, sizeof greeting);
    if (greeting != kGreeting) fail("it is not a job of this version of tensorprobe");
    peer.is_admitted = true;
    peer.connection.set_patience(0s);
    receive(peer);
  } catch (const std::exception& error) {
    warn(fmt::format("refused {}: {}", peer.name, error.what()));
  }
  shutdown(peer.connection.descriptor(), SHUT_WR);
  peer.is_done = true;
}

void Listener::receive(Peer& peer) {
  uint64_t confirmed = 0;
  const auto reply = [&](bool is_done) {
    const Reply answer{is_done ? 1U : 0U, confirmed};
    peer.connection.write(&answer, sizeof answer);
  };
  bool is_connected = true;
  FolderChannel folder(mailbox_, [&] {
    if (is_connected) reply(false);
  });
  try {
    for (uint64_t size = 1; size > 0;) {
      reply(true);
      peer.connection.read(&size, sizeof size);
      if (size > 0) folder.send(read_batch_bytes(peer.connection, size));
      confirmed = static_cast<uint64_t>(folder.confirmed());
    }
    for (; std::cmp_less(confirmed, folder.sent());
         confirmed = static_cast<uint64_t>(folder.confirmed())) {
      reply(false);
      std::this_thread::sleep_for(50ms);
    }
    reply(true);
  } catch (const Error& error) {
    is_connected = false;
    const std::string problem = fmt::format("the job at {} was lost: {}", peer.name, error.what());
    folder.send(BatchBuilder().take({.ends_step = true, .ends_stream = true, .problem = problem}));
  }
}

}  // namespace tensorprobe
