#pragma once

#include <span>

#include "model_table.h"
#include "operators.h"
#include "tensorprobe/capture/shards/rules.h"

namespace tensorprobe::bindings {

// Tells the table of shards what the settings say of modules, and what follows for each call's
// results. It does so whether or not they are recorded. `args` is a tuple, `kwargs` a dict or None.
class ShardFlow {
 public:
  explicit ShardFlow(Session& session) : session_(session), table_(session.reader.shards()) {}

  void place_parameters(const KnownModule& module);
  void enter_module(const KnownModule& module, nanobind::handle args, nanobind::handle kwargs);
  void leave_module(const KnownModule& module, nanobind::handle args, nanobind::handle kwargs,
                    nanobind::handle result);
  void enter_collective(const Operator& op, nanobind::handle args, nanobind::handle kwargs);
  void leave_call(const Operator& op, nanobind::handle args, nanobind::handle kwargs,
                  nanobind::handle result);

  // Notes the shards of those that have none yet, so that their gradients get the same.
  void note_for_gradients(std::span<const Seen> tensors, std::vector<ShardPtr>& shards);

 private:
  using HintedSplit = std::optional<AxisSplit> (ModuleHint::*)(std::string_view, const Shape&,
                                                               const Shape&) const;

  Shape weight_of(const KnownModule& module, nanobind::handle args, nanobind::handle kwargs) const;
  void place_values(const KnownModule& module, HintedSplit split_of, const Shape& weight,
                    nanobind::handle args, nanobind::handle kwargs);
  void apply(ShardRule rule, bool keeps_known, nanobind::handle args, nanobind::handle kwargs,
             nanobind::handle result);

  Session& session_;
  ShardTable& table_;
};

}  // namespace tensorprobe::bindings
