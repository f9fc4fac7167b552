#pragma once

// While a step runs, its records are appended to a journal: one line each, of tab-separated JSON
// values. The JSON files are pieced together from those lines without parsing them, in memory that
// does not grow with their number.

#include <functional>
#include <unordered_map>

#include "tensorprobe/base/files.h"
#include "tensorprobe/base/json.h"

namespace tensorprobe {

// The whole lines of a journal. A torn last line is dropped.
class Journal {
 public:
  using Sink = std::function<void(std::string_view)>;

  explicit Journal(const Path& path);

  const Json& header() const { return header_; }

  // Whether the JSON files beside it hold all that it does.
  bool is_published() const { return published_; }

  void write_dump(const Sink& sink, bool finished) const;
  void write_stacks(const Sink& sink) const;
  void write_construct(const Sink& sink) const;

 private:
  struct Entry {
    std::string_view name;
    std::string_view parent;
    std::string_view stack;
    std::string_view record;
  };

  template <typename Visit>
  void for_each_line(Visit visit) const;
  template <typename Visit>
  void for_each_entry(Visit visit) const;

  MappedFile file_;
  Json header_;
  std::unordered_map<std::string_view, std::string_view> stacks_;
  std::unordered_map<std::string_view, const char*> last_drafts_;  // Those that nothing replaced.
  Json::Array gaps_;
  Json::Array caught_;
  bool published_ = false;
};

}  // namespace tensorprobe
