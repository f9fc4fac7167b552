#pragma once

// SQLite files. Every error names the file.

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "tensorprobe/base/files.h"

struct sqlite3;
struct sqlite3_stmt;

namespace tensorprobe {

class Database {
 public:
  enum class Access : uint8_t { kCreate, kExtend, kRead };

  // A file that is read may be anybody's: none of its views, triggers or functions will run.
  Database(Path path, Access access);

  const Path& path() const { return path_; }
  void execute(const std::string& sql);

  // Begins a transaction, unless another process has the file in use for longer than that.
  bool lock(int most_milliseconds);
  void commit() { execute("COMMIT"); }
  int64_t last_row() const;

 private:
  friend class Statement;
  [[noreturn]] void refuse() const;

  Path path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

// SQLite would turn NaN into NULL, so it is stored as the text 'NaN', which sorts after all
// numbers.
class Statement {
 public:
  // The database must outlive it.
  Statement(Database& database, const std::string& sql);

  // Each sets the next parameter.
  Statement& integer(int64_t value);
  Statement& real(double value);
  Statement& text(std::string_view value);
  Statement& null();

  // Runs it as far as the next row. After the last, it is ready for new parameters.
  bool next();
  // Runs it to the end, and gives the first cell unless that is missing or NULL.
  std::optional<int64_t> run();

  bool is_null(int column) const;
  int64_t integer_at(int column) const;
  std::optional<double> real_at(int column) const;
  std::string text_at(int column) const;

 private:
  Statement& bound(int status);

  Database& database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
  int parameter_ = 1;
};

}  // namespace tensorprobe
