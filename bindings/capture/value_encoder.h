#pragma once

#include <span>
#include <string>
#include <vector>

#include "session.h"

namespace tensorprobe::bindings {

// Turns one call's Python arguments or results into Values, and collects the tensors among them.
// It changes no object, and calls no code of the user's.
class ValueEncoder {
 public:
  // Tensors that are in `written` were changed in place.
  ValueEncoder(Session& session, Call& call, Role role,
               std::span<const nanobind::object> written = {})
      : session_(session),
        call_(call),
        role_(role),
        wants_values_(session.recorder.wants_values(call, role)),
        written_(written) {}

  Value encode(nanobind::handle object, const std::string& slot);
  Value::List encode_items(nanobind::handle sequence, const std::string& prefix);
  Value::Dict encode_members(nanobind::handle dict, const std::string& prefix);

  std::vector<Seen>& tensors() { return tensors_; }

 private:
  Value encode_tensor(nanobind::handle tensor, const std::string& slot);
  Value encode_container(nanobind::handle object, const std::string& slot);
  Value opaque(nanobind::handle object, const std::string& slot);

  Session& session_;
  Call& call_;
  Role role_;
  bool wants_values_;
  std::span<const nanobind::object> written_;
  std::vector<Seen> tensors_;
  std::vector<const void*> open_containers_;
};

bool holds(std::span<const nanobind::object> objects, nanobind::handle object);

// These fill in a side of the record, and return the tensors on it. `kwargs` may be None.
std::vector<Seen> add_inputs(Session& session, Call& call, nanobind::handle args,
                             nanobind::handle kwargs);
// Adds to the keywords. The tensors among them are no inputs.
void add_keywords(Session& session, Call& call, nanobind::handle dict);
// Those of `written` that are not among the results follow them.
std::vector<Seen> add_outputs(Session& session, Call& call, nanobind::handle results,
                              std::span<const nanobind::object> written);

// Sets a saved value, or the part of it that `place` leads to: an index and a key for each level.
void set_saved(Session& session, Call& call, nanobind::handle value,
               std::span<const std::pair<size_t, std::string>> place);

}  // namespace tensorprobe::bindings
