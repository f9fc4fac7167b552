#pragma once

// Names such as "layers.3.mlp.weight", part by part.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tensorprobe::checkpoint {

using Parts = std::vector<std::string>;

// Empty parts are dropped.
Parts parts_of(std::string_view name);
std::string dotted(std::span<const std::string> parts);

// All but the last part, and the last.
std::string_view module_of(std::string_view name);
std::string_view leaf_of(std::string_view name);

// Whether the name's last parts are these.
bool ends_with_parts(std::string_view name, std::string_view parts);
bool mentions(std::string_view name, std::initializer_list<std::string_view> words);

// Alphabetical, but with layer 2 before layer 10.
bool comes_before(std::string_view a, std::string_view b);

}  // namespace tensorprobe::checkpoint
