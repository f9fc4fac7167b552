#pragma once

// Keeps secrets out of snapshots and results. Not even a hash of one is kept, since a short
// password can be guessed from its hash.

#include <set>

#include "tensorprobe/recording/source_line.h"
#include "tensorprobe/setup/entry.h"
#include "tensorprobe/setup/secret_names.h"

namespace tensorprobe::setup {

class Secrets {
 public:
  // Takes note of the secrets among these, so that they are withheld under any other name too.
  void learn(const Entries& entries);

  // Free text, without what is known as a secret, is named as one or looks like one.
  std::string cleaned(std::string_view text, std::string_view name = "") const;

  // These learn first.
  Entries cleaned(Entries entries);
  Entries cleaned_environment(Entries variables);

  // Without its folder and its string literals.
  SourceLine cleaned(SourceLine source) const;

 private:
  // A longer secret must go before one that it begins with.
  std::set<std::string, std::greater<>> known_;
};

// A parser's message, without what it quotes from the file.
std::string without_quotation(std::string_view message);

}  // namespace tensorprobe::setup
