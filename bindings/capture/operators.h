#pragma once

#include <memory>
#include <string>
#include <unordered_map>

#include "framework.h"

namespace tensorprobe::bindings {

// What a function may do to memory without moving a version counter.
enum class Hazard : uint8_t {
  kNone,
  kWrites,  // It may write while it runs, or hand out the means to write soon after.
  kLends,   // It hands out a lasting alias of its first argument.
};

struct Operator {
  std::string subject;        // As in record names: "Torch.norm". Empty if it gets no record.
  std::string qualified;      // "torch.linalg.norm".
  bool writes_first = false;  // By its name, it changes its first argument.
  bool has_insides = false;   // Calls that it makes get records of their own.
  bool is_collective = false;
  Hazard hazard = Hazard::kNone;
  std::shared_ptr<const Operator> as_syntax;  // What it is called when spelt `a + b`.
  nanobind::object attributes;   // A dict of what it was constructed with, to follow the keywords.
  bool returns_scratch = false;  // Its results after the first may be memory that it never wrote.
};
using OperatorPtr = std::shared_ptr<const Operator>;

// Remembers what the bridge says about each function that PyTorch's mode is handed.
class Operators {
 public:
  explicit Operators(const Framework& api) : api_(api) {}

  // Call it from the mode's own frame.
  OperatorPtr find(nanobind::handle function);

 private:
  bool caller_uses_syntax() const;

  const Framework& api_;
  nanobind::object syntax_opcodes_ =
      nanobind::getattr(api_.bridge, "syntax_opcodes", nanobind::none());
  // Each holds its key alive.
  std::unordered_map<uintptr_t, std::pair<nanobind::object, OperatorPtr>> known_;
};

}  // namespace tensorprobe::bindings
