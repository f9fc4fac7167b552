#include "tensorprobe/setup/script_settings.h"

#include <fmt/core.h>

#include "tensorprobe/base/error.h"
#include "tensorprobe/setup/here_document.h"
#include "tensorprobe/setup/secrets.h"

namespace tensorprobe::setup {

FileSettings ScriptSettings::result(Entries job_size) {
  if (!has_launched_) found_.hyperparameters = others_;
  take(std::move(job_size));
  // A file that only sets variables is meant to be sourced.
  if (!has_launched_ && others_.empty()) {
    for (const auto& [name, source] : state_.assigned()) {
      if (state_.exported().contains(name)) continue;
      const std::string value = state_.value_of(name);
      found_.hyperparameters.push_back(
          {name, keeps_variable(name, value) ? value : std::string(kWithheld), source});
    }
  }
  if (!has_launched_) take_exports();
  take(std::move(written_));
  found_.secrets.insert(found_.secrets.end(), state_.variables().secrets().begin(),
                        state_.variables().secrets().end());
  return std::move(found_);
}

void ScriptSettings::take(Entries entries) {
  for (Entry& entry : entries) found_.hyperparameters.push_back(std::move(entry));
}

void ScriptSettings::take_login(const Words& words, const std::string& source) {
  if (words.size() > 1 && words[0] == "login" && !words.back().starts_with('-') &&
      !is_hidden(words.back()))
    found_.secrets.push_back({"password", words.back(), source});
}

bool ScriptSettings::launch(std::span<const Argument> command) {
  const std::optional<size_t> start = find_launcher(command);
  if (!start || holds(command[*start].text, " ")) return false;
  take_launch(command.first(*start), launch_settings(command.subspan(*start)));
  return true;
}

void ScriptSettings::take_launch(std::span<const Argument> before, Entries settings) {
  has_launched_ = true;
  take_exports();
  for (const auto& [word, source, is_quoted] : before) {
    if (const size_t length = assigned_length(word))
      found_.exports.push_back({word.substr(0, length), word.substr(length + 1), source});
  }
  take(job_size_settings(before));
  take(std::move(settings));
}

void ScriptSettings::take_other(std::span<const Argument> command, size_t first) {
  Entries options = long_options(command.subspan(first));
  if (has_hyperparameter(options)) return take_launch(command.first(first), std::move(options));
  others_.insert(others_.end(), options.begin(), options.end());
}

void ScriptSettings::take_exports() {
  for (const auto& [name, source] : state_.exported()) {
    if (state_.variables().find(name) != nullptr)
      found_.exports.push_back({name, state_.value_of(name), source});
  }
}

void ScriptSettings::take_document(std::string_view text, std::string_view file,
                                   const std::string& source) {
  try {
    for (Entry& entry : document_settings(text, file, source)) written_.push_back(std::move(entry));
  } catch (const Error& error) {
    found_.problems.push_back(
        fmt::format("{}: the here-document cannot be read: {}", source, error.what()));
  }
}

}  // namespace tensorprobe::setup
