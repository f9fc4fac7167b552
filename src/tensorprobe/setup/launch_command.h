#pragma once

// The hyperparameters in the command that starts a training program.

#include <optional>
#include <span>

#include "tensorprobe/setup/entry.h"

namespace tensorprobe::setup {

// An expanded word of a command.
struct Argument {
  std::string text;
  std::string source;
  bool is_quoted = false;
};

// The place of the word that names a launcher, an interpreter or a .py file, if the command starts
// a program that way. Words before it belong to a wrapper, such as nohup, srun or docker.
std::optional<size_t> find_launcher(std::span<const Argument> command);

// Whether it is one of the commands that scripts use for their chores.
bool is_chore(std::string_view command);

// `--key value`, `--key=value`, bare flags, lists of values, and Hydra's `key=value`.
Entries launch_settings(std::span<const Argument> command);

// Of a command that is not known. A short option, as in `sshpass -p`, does not say what it holds.
Entries long_options(std::span<const Argument> command);

bool has_hyperparameter(const Entries& options);

// The numbers of nodes, processes and devices, in the words of srun or mpirun before a launcher.
Entries job_size_settings(std::span<const Argument> words);

// The same, in a script's #SBATCH lines.
Entries slurm_settings(std::string_view script, const std::string& file);

}  // namespace tensorprobe::setup
