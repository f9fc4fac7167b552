#include "tensorprobe/setup/settings_file.h"

#include <unistd.h>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/typed_text.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/base/yaml.h"
#include "tensorprobe/setup/snapshot_file.h"
#include "tensorprobe/setup/training_log.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

std::string ending_of(const Path& path) { return lower_case(path.extension().string()); }

FileSettings settings_of(const Json& tree, const Path& path) {
  FileSettings settings;
  if (tree.object() == nullptr) fail("{}: not a map of names to values", path.string());
  if (!tree.members().empty()) flatten(tree, path.filename().string(), settings.hyperparameters);
  return settings;
}

// The YAML reader gives the first document, and the others would go unchecked.
bool has_later_document(std::string_view yaml) {
  bool has_content = false;
  bool has_ended = false;
  for (const std::string& line : split(yaml, "\r\n")) {
    const std::string_view text = trimmed(line);
    if (line.starts_with("---") || line.starts_with("...")) {
      has_ended = has_content;
    } else if (!text.empty() && !text.starts_with('#') && !text.starts_with('%')) {
      if (has_ended) return true;
      has_content = true;
    }
  }
  return false;
}

// The YAML reader drops tags, though one such as !new:torch.optim.Adam chooses a class.
Entries tags_of(std::string_view yaml, const std::string& source) {
  Entries tags;
  std::string key;
  for (const std::string& line : split(yaml, "\r\n")) {
    for (const std::string& word : split(line, " \t")) {
      if (word.starts_with('!') && word.size() > 1) {
        const bool is_type = word.starts_with("!!") && !holds(word, ":");
        if (!is_type) tags.push_back({key + "(tag)", word, source});
        break;
      }
      if (word.ends_with(':') && !word.starts_with('#')) {
        key = word.substr(0, word.size() - 1);
      } else if (word != "-" && !word.starts_with('&')) {
        break;
      }
    }
  }
  return tags;
}

FileSettings read_by_ending(const Path& path, const Entries& environment) {
  const std::string ending = ending_of(path);
  if (is_one_of(ending, ".yaml .yml")) {
    FileSettings settings = settings_of(read_yaml(path), path);
    const std::string text = read_typed_text(path);
    const std::string name = path.filename().string();
    if (has_later_document(text))
      settings.problems.push_back(name + ": only its first document is read");
    for (Entry& tag : tags_of(text, name)) settings.hyperparameters.push_back(std::move(tag));
    return settings;
  }
  if (is_one_of(ending, ".json .jsonc"))
    return settings_of(parse_json(strict_json_text(read_typed_text(path)), path.native()), path);
  if (is_one_of(ending, ".log .txt .out .err")) return read_log(path);
  if (is_one_of(ending, ".py .toml .ini .cfg .ipynb .gin"))
    fail("{}: settings are read from shell scripts, YAML, JSON and logs only", path.string());
  return read_shell_script(path, environment);
}

bool is_zip(const Path& path) {
  const InputFile file(path);
  return ending_of(path) == ".zip" || (file.size() >= 4 && file.read(0, 4) == "PK\3\4");
}

}  // namespace

Entries current_environment() {
  Entries variables;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string text = *entry;
    const size_t sign = text.find('=');
    if (sign != std::string::npos)
      variables.push_back({text.substr(0, sign), text.substr(sign + 1)});
  }
  std::ranges::sort(variables, {}, &Entry::name);
  return variables;
}

FileSettings read_log(const Path& path) { return settings_of(read_logged_settings(path), path); }

FileSettings read_settings_file(const Path& path, const Entries& environment) {
  FileSettings settings;
  try {
    settings = read_by_ending(path, environment);
  } catch (const Error& error) {
    throw Error(without_quotation(error.what()));
  }
  if (settings.hyperparameters.empty() && settings.exports.empty())
    fail("{}: it has no setting, and no command that starts a program", path.string());
  return settings;
}

Snapshot snapshot_of(FileSettings settings) {
  Secrets secrets;
  secrets.learn(current_environment());
  secrets.learn(settings.secrets);
  secrets.learn(settings.hyperparameters);
  Snapshot snapshot{.origin = Origin::kFile};
  Process& process = snapshot.ranks[0];
  process.settings[Item::kEnvironment] = secrets.cleaned_environment(std::move(settings.exports));
  process.settings[Item::kHyperparameters] = secrets.cleaned(std::move(settings.hyperparameters));
  process.problems = std::move(settings.problems);
  return snapshot;
}

Snapshot read_setup(const Path& path) {
  if (is_zip(path)) return read_snapshot(path);
  return snapshot_of(
      read_settings_file(path, Secrets().cleaned_environment(current_environment())));
}

}  // namespace tensorprobe::setup
