#include "tensorprobe/stream/socket_channel.h"

#include "tensorprobe/base/error.h"
#include "tensorprobe/stream/mailbox.h"

namespace tensorprobe {

SocketChannel::SocketChannel(const Address& address, const TlsContext& tls)
    : connection_(Descriptor(socket(address.storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC, 0)),
                  std::chrono::seconds(10)) {
  connection_.connect(address);
  connection_.shake_hands(tls, TlsRole::kClient);
  // A checker refuses a certificate only after the handshake has ended here.
  try {
    connection_.write(&kGreeting, sizeof kGreeting);
    await_reply();
  } catch (const Error& error) {
    fail("it does not accept this job ({}); do the two agree on tls_path?", error.what());
  }
  connection_.set_patience(kPatience);
}

void SocketChannel::send(std::string_view batch) {
  const uint64_t size = batch.size();
  connection_.write(&size, sizeof size);
  connection_.write(batch.data(), batch.size());
  await_reply();
}

void SocketChannel::await_reply() {
  Reply reply{};
  while (reply.is_done == 0) {
    connection_.read(&reply, sizeof reply);
    confirmed_ = static_cast<int64_t>(reply.confirmed);
  }
}

}  // namespace tensorprobe
