#include "tensorprobe/table/database.h"

#include <sqlite3.h>

#include <cmath>

#include "tensorprobe/base/error.h"

namespace tensorprobe {
namespace {

constexpr int kPatience = 10'000;  // Milliseconds.

}  // namespace

Database::Database(Path path, Access access)
    : path_(std::move(path)), handle_(nullptr, sqlite3_close_v2) {
  // These apply the rules for all files, and give the messages that all files get.
  if (access == Access::kCreate || (access == Access::kExtend && !path_exists(path_))) {
    const OutputFile created(path_);
  } else {
    const InputFile readable(path_);
  }
  // A reader may have to undo the half step that a killed writer left. An absolute path is no URI.
  sqlite3* opened = nullptr;
  const int status = sqlite3_open_v2(std::filesystem::absolute(path_).c_str(), &opened,
                                     SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(opened);
  if (status != SQLITE_OK) refuse();
  sqlite3_busy_timeout(opened, kPatience);
  if (access != Access::kRead) {
    // A write-ahead log would need shared memory, which network file systems lack.
    execute("PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = OFF");
    return;
  }
  for (const int feature : {SQLITE_DBCONFIG_ENABLE_VIEW, SQLITE_DBCONFIG_ENABLE_TRIGGER,
                            SQLITE_DBCONFIG_TRUSTED_SCHEMA}) {
    sqlite3_db_config(opened, feature, 0, nullptr);
  }
  sqlite3_db_config(opened, SQLITE_DBCONFIG_DEFENSIVE, 1, nullptr);
  execute("PRAGMA query_only = ON");
}

void Database::refuse() const { fail("{}: {}", path_.string(), sqlite3_errmsg(handle_.get())); }

void Database::execute(const std::string& sql) {
  if (sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) refuse();
}

bool Database::lock(int most_milliseconds) {
  sqlite3_busy_timeout(handle_.get(), most_milliseconds);
  const int status = sqlite3_exec(handle_.get(), "BEGIN EXCLUSIVE", nullptr, nullptr, nullptr);
  if (status != SQLITE_OK && status != SQLITE_BUSY) refuse();
  return status == SQLITE_OK;
}

int64_t Database::last_row() const { return sqlite3_last_insert_rowid(handle_.get()); }

Statement::Statement(Database& database, const std::string& sql)
    : database_(database), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* prepared = nullptr;
  if (sqlite3_prepare_v2(database.handle_.get(), sql.c_str(), -1, &prepared, nullptr) != SQLITE_OK)
    database.refuse();
  handle_.reset(prepared);
}

Statement& Statement::bound(int status) {
  if (status != SQLITE_OK) database_.refuse();
  ++parameter_;
  return *this;
}

Statement& Statement::integer(int64_t value) {
  return bound(sqlite3_bind_int64(handle_.get(), parameter_, value));
}

Statement& Statement::real(double value) {
  return std::isnan(value) ? text("NaN")
                           : bound(sqlite3_bind_double(handle_.get(), parameter_, value));
}

Statement& Statement::text(std::string_view value) {
  return bound(sqlite3_bind_text64(handle_.get(), parameter_, value.empty() ? "" : value.data(),
                                   value.size(), SQLITE_TRANSIENT,  // NOLINT(*-int-to-ptr)
                                   SQLITE_UTF8));
}

Statement& Statement::null() { return bound(sqlite3_bind_null(handle_.get(), parameter_)); }

bool Statement::next() {
  const int status = sqlite3_step(handle_.get());
  if (status == SQLITE_ROW) return true;
  parameter_ = 1;
  if (sqlite3_reset(handle_.get()) != SQLITE_OK || status != SQLITE_DONE) database_.refuse();
  return false;
}

std::optional<int64_t> Statement::run() {
  if (!next()) return std::nullopt;
  const auto first = is_null(0) ? std::nullopt : std::optional(integer_at(0));
  while (next()) {
  }
  return first;
}

bool Statement::is_null(int column) const {
  return sqlite3_column_type(handle_.get(), column) == SQLITE_NULL;
}

int64_t Statement::integer_at(int column) const {
  return sqlite3_column_int64(handle_.get(), column);
}

std::optional<double> Statement::real_at(int column) const {
  const int type = sqlite3_column_type(handle_.get(), column);
  if (type == SQLITE_NULL) return std::nullopt;
  return type == SQLITE_TEXT ? NAN : sqlite3_column_double(handle_.get(), column);
}

std::string Statement::text_at(int column) const {
  const unsigned char* letters = sqlite3_column_text(handle_.get(), column);
  if (letters == nullptr) return "";
  return {reinterpret_cast<const char*>(letters),
          static_cast<size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

}  // namespace tensorprobe
