#pragma once

#include <memory>

#include "tensorprobe/base/files.h"

struct ssl_ctx_st;

namespace tensorprobe {

enum class TlsRole : uint8_t { kServer, kClient };
using TlsContext = std::shared_ptr<ssl_ctx_st>;

// Mutual TLS, from <role>.key, <role>.crt, ca.crt and perhaps crl.pem in the folder. A peer must
// show a certificate from that authority. Null for an empty path. Errors name the file.
TlsContext load_tls(const Path& folder, TlsRole role);

// The cause of this thread's last failure in OpenSSL, or nothing.
std::string take_tls_error();

}  // namespace tensorprobe
