#include "tensorprobe/setup/launch_command.h"

#include <fmt/core.h>

#include <filesystem>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/effects.h"
#include "tensorprobe/setup/python_literal.h"
#include "tensorprobe/setup/secret_names.h"
#include "tensorprobe/setup/values.h"

namespace tensorprobe::setup {
namespace {

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

bool is_launcher(std::string_view word) {
  const std::string_view name = base_name(word);
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789.") + 1);
  return name.ends_with(".py") ||
         is_one_of(stem,
                   "python torchrun msrun deepspeed accelerate horovodrun colossalai fabric tune "
                   "swift megatron llamafactory-cli axolotl trl xtuner vllm");
}

bool is_option(std::string_view word) {
  const size_t start = word.find_first_not_of('-');
  return (start == 1 || start == 2) && is_alphanumeric(word[start]) && !is_digit(word[start]) &&
         !typed_number(word);
}

// The length of the key of `a.b=c`, `+a.b=c` or `--a=c`; else 0.
size_t key_length(std::string_view word) {
  const size_t sign = word.find('=');
  const auto belongs = [](char letter) {
    return is_name_letter(letter) || holds("-+~.@[]", {&letter, 1});
  };
  return sign != std::string_view::npos && std::ranges::all_of(word.substr(0, sign), belongs) ? sign
                                                                                              : 0;
}

std::string key_of(std::string_view word) {
  return std::string(word.substr(std::min(word.find_first_not_of("-+"), word.size())));
}

// The script, or the module after -m that is not itself a launcher.
std::optional<size_t> find_program(std::span<const Argument> command) {
  for (size_t at = 0; at < command.size(); ++at) {
    const std::string& word = command[at].text;
    const bool is_module = at > 0 && is_one_of(command[at - 1].text, "-m --module") &&
                           !word.starts_with("torch.distributed") && !word.starts_with('-');
    if (is_module || (word.ends_with(".py") && key_length(word) == 0)) return at;
  }
  return std::nullopt;
}

// A folder within the project tells one train.py from another. Any other is the machine's.
std::string program_name(const std::string& path) {
  if (path.starts_with('/') || path.starts_with('~') || is_hidden(path))
    return std::string(base_name(path));
  return std::filesystem::path(path).lexically_normal().string();
}

// A value that is JSON gives a setting for each of its keys.
void add_setting(Entry entry, Entries& entries) {
  if (entry.value.starts_with("{\"") || entry.value.starts_with("{'")) {
    try {
      return flatten(Json::Object{{entry.name, parse_python_literal(entry.value)}}, entry.source,
                     entries);
    } catch (const Error&) {
      return entries.push_back(std::move(entry));
    }
  }
  entries.push_back(std::move(entry));
}

bool wants_secret(const std::string& option) {
  const Words words = words_of(option);
  if (has_any(words, "use no with enable disable")) return false;
  // Many flags are about a text's tokens.
  return has_any(words, "token tokens") ? names_secret(option) : may_name_secret(option);
}

// A password may begin with dashes, and base64 ends in an equals sign.
bool takes_any_word(const Argument& option, const Argument& next) {
  const bool is_setting = key_length(next.text) > 0 && !next.text.ends_with('=');
  if (is_setting && !names_secret(option.text)) return false;
  return wants_secret(option.text) &&
         (!next.text.starts_with("--") || (next.is_quoted && !option.is_quoted));
}

// An unknown flag where a secret is due. Its quotes may have been lost in an array.
bool may_be_secret(std::span<const Argument> command, size_t at) {
  const std::string& word = command[at].text;
  return at > 0 && word.starts_with("--") && word.size() > 2 && is_option(command[at - 1].text) &&
         key_length(command[at - 1].text) == 0 && names_secret(command[at - 1].text) &&
         wants_secret(command[at - 1].text) && key_length(word) == 0 &&
         (at + 1 == command.size() || is_option(command[at + 1].text)) &&
         hyperparameter_effect(key_of(word)).effect == Effect::kPossible;
}

// Moves `at` from an option to the last of its values. One of a launcher's has only one.
std::string option_value(std::span<const Argument> command, std::optional<size_t> program,
                         bool is_launchers, size_t& at) {
  const auto has_next = [&] { return at + 1 < command.size() && at + 1 != program; };
  const auto is_value = [](const std::string& word) {
    return !is_option(word) && word != "--" && key_length(word) == 0;
  };
  Words values;
  if (has_next() && takes_any_word(command[at], command[at + 1]))
    values.push_back(command[++at].text);
  while (has_next() && is_value(command[at + 1].text) && (!is_launchers || values.empty()))
    values.push_back(command[++at].text);
  return values.empty() ? "true" : values.size() == 1 ? values[0] : list_text(values);
}

}  // namespace

bool is_chore(std::string_view command) {
  return is_one_of(
      base_name(command),
      "echo printf cd pushd popd mkdir rm cp mv ln ls cat tee touch chmod chown sed awk "
      "grep find tar unzip git pip pip3 conda mamba module apt apt-get wget curl rsync "
      "scp kill pkill killall pgrep ps sleep date set shift trap ulimit umask wait exit "
      "return read which type command hash head tail sort wc nvidia-smi npu-smi wandb "
      "huggingface-cli hf aws gsutil scontrol mysql psql");
}

std::optional<size_t> find_launcher(std::span<const Argument> command) {
  const auto found =
      std::ranges::find_if(command, [](const Argument& word) { return is_launcher(word.text); });
  if (found == command.end() || is_chore(command.front().text)) return std::nullopt;
  const auto at = static_cast<size_t>(found - command.begin());
  const auto next = [&](size_t step) {
    return at + step < command.size() ? command[at + step].text : "";
  };
  const bool is_errand = base_name(found->text).starts_with("python") &&
                         (is_one_of(next(1), "-c -V --version - setup.py") ||
                          (next(1) == "-m" && is_one_of(next(2), "pip venv wandb")));
  return is_errand ? std::nullopt : std::optional(at);
}

Entries launch_settings(std::span<const Argument> command) {
  const std::optional<size_t> program = find_program(command);
  Entries entries;
  Words positionals;
  for (size_t at = 0; at < command.size(); ++at) {
    const std::string& word = command[at].text;
    const std::string& source = command[at].source;
    const bool is_launchers = at < program.value_or(0) || (at == 1 && word == "-m");
    if (at == program) {
      entries.push_back({std::string(kProgram), program_name(word), source});
    } else if (may_be_secret(command, at)) {
      positionals.emplace_back(kWithheld);
    } else if (const size_t length = key_length(word)) {
      add_setting({key_of(word.substr(0, length)), word.substr(length + 1), source}, entries);
    } else if (is_option(word) && !(is_launchers && is_one_of(word, "-m -u --module"))) {
      add_setting({key_of(word), option_value(command, program, is_launchers, at), source},
                  entries);
    } else if (at > program.value_or(0) && !is_launchers && word != "--" &&
               !word.starts_with("torch.distributed.")) {
      positionals.push_back(word);
    }
  }
  if (!positionals.empty())
    entries.push_back({std::string(kPositionals), list_text(positionals), command.back().source});
  return entries;
}

Entries long_options(std::span<const Argument> command) {
  std::vector<Argument> kept;
  bool is_short = false;
  for (const Argument& word : command) {
    if (is_option(word.text)) is_short = !word.text.starts_with("--");
    if (!is_short || (!is_option(word.text) && key_length(word.text) > 0)) kept.push_back(word);
  }
  Entries entries = launch_settings(kept);
  std::erase_if(entries, [](const Entry& entry) { return entry.name == kPositionals; });
  return entries;
}

bool has_hyperparameter(const Entries& options) {
  return std::ranges::any_of(options, [](const Entry& option) {
    return hyperparameter_effect(option.name).effect == Effect::kResults;
  });
}

Entries job_size_settings(std::span<const Argument> words) {
  const auto starter = std::ranges::find_if(words, [](const Argument& word) {
    return is_one_of(base_name(word.text), "srun mpirun mpiexec #SBATCH");
  });
  Entries entries;
  for (auto word = starter; word != words.end(); ++word) {
    const std::string& text = word->text;
    if (!is_option(text)) continue;
    const bool is_joined = text.size() > 2 && is_digit(text[2]);  // As in -N2.
    const size_t end = is_joined ? 2 : std::min(text.find('='), text.size());
    std::string name = key_of(text.substr(0, end));
    if (is_one_of(name, "n np")) name = "ntasks";
    if (name == "N") name = starter->text.find("mpi") == std::string::npos ? "nodes" : "npernode";
    if (!is_one_of(name,
                   "nodes ntasks ntasks-per-node npernode gres gpus gpus-per-node gpus-per-task"))
      continue;
    if (end < text.size()) {
      entries.push_back({name, text.substr(is_joined ? end : end + 1), word->source});
    } else if (word + 1 != words.end()) {
      entries.push_back({name, word[1].text, word->source});
    }
  }
  return entries;
}

Entries slurm_settings(std::string_view script, const std::string& file) {
  std::vector<Argument> words;
  for (int64_t number = 1; !script.empty(); ++number) {
    const std::string_view line = script.substr(0, script.find('\n'));
    script.remove_prefix(std::min(line.size() + 1, script.size()));
    if (!line.starts_with("#SBATCH")) continue;
    for (std::string& word : split(line.substr(0, line.find(" #")), " \t"))
      words.push_back({std::move(word), fmt::format("{}:{}", file, number)});
  }
  return job_size_settings(words);
}

}  // namespace tensorprobe::setup
