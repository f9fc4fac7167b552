#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

#include "tensor_reader.h"

namespace tensorprobe::bindings {

// Turns one call's Python arguments or results into Values, and collects the tensors among them.
// It changes no object, and calls no code of the user's.
class ValueEncoder {
 public:
  // `describe` gives the stored form of the framework's own objects, or None.
  // Tensors that are in `written` were changed in place.
  ValueEncoder(Recorder& recorder, TensorReader& reader, nanobind::handle describe, Call& call,
               Role role, nanobind::handle written = {})
      : recorder_(recorder),
        reader_(reader),
        describe_(describe),
        call_(call),
        role_(role),
        written_(written) {}

  Value encode(nanobind::handle object, const std::string& slot);
  Value::List encode_items(nanobind::handle sequence, const std::string& prefix);
  Value::Dict encode_members(nanobind::handle dict, const std::string& prefix);

  const nanobind::list& tensors() const { return tensors_; }

 private:
  Value encode_tensor(nanobind::handle tensor, const std::string& slot);
  Value encode_container(nanobind::handle object, const std::string& slot);
  Value opaque(nanobind::handle object, const std::string& slot);

  Recorder& recorder_;
  TensorReader& reader_;
  nanobind::handle describe_;
  Call& call_;
  Role role_;
  nanobind::handle written_;
  nanobind::list tensors_;
  std::vector<const void*> open_containers_;
};

bool holds(nanobind::handle sequence, nanobind::handle object);

}  // namespace tensorprobe::bindings
