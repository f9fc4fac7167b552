#pragma once

#include "tensorprobe/stream/channel.h"
#include "tensorprobe/stream/connection.h"

namespace tensorprobe {

class SocketChannel final : public Channel {
 public:
  SocketChannel(const Address& address, const TlsContext& tls);

  void send(std::string_view batch) override;
  void finish() override { send({}); }
  int64_t confirmed() override { return confirmed_; }
  void abandon() override { connection_.close(); }

 private:
  void await_reply();

  Connection connection_;
  int64_t confirmed_ = 0;
};

}  // namespace tensorprobe
