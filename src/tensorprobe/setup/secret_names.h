#pragma once

// Which names say that their value is a secret.

#include <string_view>

namespace tensorprobe::setup {

// Whether the value must be withheld: any of hub_token, and of eos_token any that is not ordinary.
bool is_secret(std::string_view name, std::string_view value);

// Whether some value of it would be withheld.
bool may_name_secret(std::string_view name);

// Whether its value only grants access, so that a comparison can pass without it.
bool names_secret(std::string_view name);

// Not key_proj, which may be one of a list of layers.
bool surely_names_secret(std::string_view name);

// Of the environment, only values that are known to be of use are kept at all.
bool keeps_variable(std::string_view name, std::string_view value);

}  // namespace tensorprobe::setup
