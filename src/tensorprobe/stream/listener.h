#pragma once

#include <atomic>
#include <list>
#include <thread>

#include "tensorprobe/stream/connection.h"

namespace tensorprobe {

// Accepts jobs, and puts their batches into a mailbox. Its threads run until it is destroyed.
class Listener {
 public:
  Listener(const Endpoint& endpoint, Path mailbox);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  // With the port that was chosen, if the endpoint's is 0.
  const std::string& address() const { return address_; }

 private:
  struct Peer {
    Peer(Connection open, std::string address)
        : connection(std::move(open)), name(std::move(address)) {}

    Connection connection;
    std::string name;
    std::thread thread;
    std::atomic<bool> is_admitted = false;
    std::atomic<bool> is_done = false;
  };

  void accept_peers();
  void serve(Peer& peer);
  void receive(Peer& peer);

  Path mailbox_;
  TlsContext tls_;
  Descriptor socket_;
  std::string address_;
  std::atomic<bool> is_closing_ = false;
  std::list<Peer> peers_;
  std::thread acceptor_;
};

}  // namespace tensorprobe
