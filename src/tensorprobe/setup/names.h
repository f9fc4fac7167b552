#pragma once

// The names of variables and hyperparameters, as words.

#include <string>
#include <string_view>
#include <vector>

namespace tensorprobe::setup {

using Words = std::vector<std::string>;

bool is_digit(char letter);
bool is_alphanumeric(char letter);
bool is_name_letter(char letter);  // The same, or an underscore.
std::string lower_case(std::string_view text);

// The pieces between any of the separators, without the empty ones.
Words split(std::string_view text, std::string_view separators);

// In lower case: "adam", "beta1" of both "ADAM_BETA1" and "adamBeta1".
Words words_of(std::string_view name);

// Whether any of the words is among `choices`, which spaces separate.
bool has_any(const Words& words, std::string_view choices);

// The last dotted part that is not a list's index, and what precedes its dot.
std::string_view leaf_of(std::string_view name);
std::string_view section_of(std::string_view name);

// From 0 to 1: the share of the two texts that is in their longest common subsequence.
double similarity(std::string_view a, std::string_view b);

}  // namespace tensorprobe::setup
