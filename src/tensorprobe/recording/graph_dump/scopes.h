#pragma once

// The names of kernels: "Gradients/Default/blocks-CellList/0-Block/Grad_Erf/Mul-op3".

#include <string>
#include <string_view>
#include <vector>

#include "tensorprobe/recording/record.h"

namespace tensorprobe::graph_dump {

// As it stands in the name of a file.
std::string flat_name(std::string_view name);

// A guess at the name that a flat one was made of. It is exact unless a class has an underscore.
std::string restored_name(std::string_view flat);

struct NumberedName {
  std::string_view stem;
  std::optional<int64_t> number;  // After "-op".
};
NumberedName split_number(std::string_view name);

struct ScopeCell {
  std::string name;
  std::string type;

  bool is_container() const { return type == "CellList" || type == "CellDict"; }
};

struct Scope {
  Phase phase = Phase::kForward;
  std::vector<ScopeCell> cells;  // Outermost first.
  bool is_lost = false;          // The kernel is a piece of one that the device does not have.
};
Scope scope_of(std::string_view name);

// The path in the model, without the Cells that wrap a model for training.
std::string module_path(const std::vector<ScopeCell>& cells);

}  // namespace tensorprobe::graph_dump
