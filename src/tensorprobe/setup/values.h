#pragma once

// Settings are kept as they were typed, and compared by what they mean.

#include <optional>

#include "tensorprobe/base/json.h"
#include "tensorprobe/setup/entry.h"
#include "tensorprobe/setup/names.h"

namespace tensorprobe::setup {

// Equal for 1e-4 and 0.0001, true and 1, bf16 and torch.bfloat16, "0.9 0.95" and [0.9, 0.95].
std::string meaning_of(std::string_view value);

// The same, but 1.10 is not 1.1 where the name says that it is a version or a name.
std::string meaning_of(std::string_view name, std::string_view value);

// Also reads +1 and 1_000.
std::optional<Number> typed_number(std::string_view value);

// Whether it is a word for true, for false, or for nothing.
bool is_switch_word(std::string_view value);

std::string list_text(const Words& items);

// Adds each scalar, and each list of scalars, under its dotted path. YAML's merge keys are applied.
void flatten(const Json& tree, const std::string& source, Entries& entries);

// An object's members, with no regard for dots in their names.
Entries entries_of(const Json& object);

}  // namespace tensorprobe::setup
