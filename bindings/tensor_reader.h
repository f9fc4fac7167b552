#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <unordered_map>

#include "tensorprobe/capture/recorder.h"

namespace tensorprobe::bindings {

// Reads a PyTorch tensor through its Python attributes, so that nothing links to PyTorch.
//
// `framework` has `tensor_type`; `plain_types`, whose dense host tensors are read here directly;
// and `unwrap`, which turns any other tensor into an Unwrapped (see pytorch/_values.py).
class TensorReader {
 public:
  explicit TensorReader(nanobind::handle framework);

  bool is_tensor(nanobind::handle object) const;

  // `owner` receives the object, if any, that must stay alive while the values are in use.
  TensorSource read(nanobind::handle tensor, nanobind::object& owner);

  // Parameters and buffers, by their names in the model.
  void name(nanobind::handle tensor, const std::string& name);
  void forget_names() { names_.clear(); }

 private:
  struct KnownDType {
    nanobind::object object;
    std::string name;
    std::optional<DType> dtype;
  };

  const KnownDType& dtype_of(nanobind::handle tensor);
  bool is_plain(nanobind::handle tensor) const;
  void find_values(nanobind::handle tensor, TensorSource& source);

  nanobind::object tensor_type_;
  nanobind::tuple plain_types_;
  nanobind::object strided_;
  nanobind::object unwrap_;
  std::unordered_map<const void*, KnownDType> dtypes_;
  std::unordered_map<const void*, std::pair<nanobind::object, std::string>> names_;
};

}  // namespace tensorprobe::bindings
