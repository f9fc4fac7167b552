#pragma once

// Results that a rerun can take in place of doing the work again.

#include <optional>
#include <string>
#include <string_view>

#include "tensorprobe/cluster/crew.h"
#include "tensorprobe/recording/layout.h"

namespace tensorprobe {

// Each changes whenever a file that would be read does: it digests their paths, sizes and times.
std::string stamp_of(const Path& file);
std::string stamp_of(const Location& location);

// A file for each entry, in <output>/finished_work/<command>. Workers may share the folder, and
// threads the object. A crew that torchrun has not launched keeps nothing, and finds nothing.
class FinishedWork {
 public:
  // `options` spells out all that the results depend on, apart from the inputs and the version.
  FinishedWork(const Crew& crew, const Path& output, std::string_view command,
               std::string_view options);

  bool is_on() const { return !folder_.empty(); }

  // `name` is as in "step0.rank3". `inputs` holds the stamps, and any earlier results, that the
  // entry was made from. An entry of other inputs or options, or a damaged one, is not found.
  std::optional<std::string> find(std::string_view name, std::string_view inputs) const;
  // Replaces the entry, at once or not at all. It only warns if it cannot.
  void keep(std::string_view name, std::string_view inputs, std::string_view result) const;

 private:
  std::string key_of(std::string_view inputs) const;

  Path folder_;
  std::string circumstances_;
};

// "step0.rank3", with ".1" after it for a process beside the rank's own.
std::string entry_name(const Location& location);

}  // namespace tensorprobe
