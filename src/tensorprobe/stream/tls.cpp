#include "tensorprobe/stream/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <unistd.h>

#include <cstdlib>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

constexpr const char* kPassphraseVariable = "TENSORPROBE_TLS_PASSPHRASE";

// A job without a terminal must not wait for one.
int passphrase(char* buffer, int size, int is_writing, void* was_asked) {
  *static_cast<bool*>(was_asked) = true;
  if (char* given = std::getenv(kPassphraseVariable)) {
    return PEM_def_callback(buffer, size, is_writing, given);
  }
  return isatty(STDIN_FILENO) != 0 ? PEM_def_callback(buffer, size, is_writing, nullptr) : -1;
}

void require(bool succeeded, const Path& file, std::string_view wanted) {
  if (succeeded) return;
  const std::string cause = take_tls_error();
  fail("{}: {}", file.string(),
       path_exists(file) ? fmt::format("not {} ({})", wanted, cause) : "no such file");
}

void load_key(SSL_CTX* context, const Path& key) {
  bool was_asked = false;
  SSL_CTX_set_default_passwd_cb(context, passphrase);
  SSL_CTX_set_default_passwd_cb_userdata(context, &was_asked);
  const bool is_loaded = SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) == 1;
  SSL_CTX_set_default_passwd_cb_userdata(context, nullptr);
  if (!is_loaded && was_asked) {
    fail("{}: cannot be unlocked ({}); put its passphrase in {}", key.string(), take_tls_error(),
         kPassphraseVariable);
  }
  require(is_loaded && SSL_CTX_check_private_key(context) == 1, key, "the certificate's key");
}

}  // namespace

std::string take_tls_error() {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return reason != nullptr ? reason : "";
}

TlsContext load_tls(const Path& folder, TlsRole role) {
  if (folder.empty()) return nullptr;
  TlsContext owner(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (context == nullptr) fail("OpenSSL does not start: {}", take_tls_error());
  SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
  SSL_CTX_set_num_tickets(context, 0);

  const std::string name = role == TlsRole::kServer ? "server" : "client";
  const Path certificate = folder / (name + ".crt");
  require(SSL_CTX_use_certificate_chain_file(context, certificate.c_str()) == 1, certificate,
          "a certificate");
  if (X509_cmp_current_time(X509_get0_notAfter(SSL_CTX_get0_certificate(context))) <= 0) {
    fail("{}: the certificate has expired", certificate.string());
  }
  load_key(context, folder / (name + ".key"));
  const Path authority = folder / "ca.crt";
  require(SSL_CTX_load_verify_locations(context, authority.c_str(), nullptr) == 1, authority,
          "a certificate");
  if (const Path revoked = folder / "crl.pem"; path_exists(revoked)) {
    X509_STORE* store = SSL_CTX_get_cert_store(context);
    X509_LOOKUP* lookup = X509_STORE_add_lookup(store, X509_LOOKUP_file());
    require(X509_load_crl_file(lookup, revoked.c_str(), X509_FILETYPE_PEM) > 0, revoked,
            "a revocation list");
    X509_STORE_set_flags(store, X509_V_FLAG_CRL_CHECK);
  }
  return owner;
}

}  // namespace tensorprobe
