#pragma once

#include <string>
#include <unordered_map>

#include "../dlpack_view.h"
#include "tensorprobe/recording/record.h"
#include "torch_api.h"

namespace tensorprobe::bindings {

Shape to_shape(nanobind::handle tuple);

// Finds the memory of dense PyTorch tensors without linking to PyTorch.
class TensorLayouts {
 public:
  struct KnownDType {
    nanobind::object object;
    std::string name;
    std::optional<DType> dtype;
  };

  // Where a dense tensor's elements are. Its shape and strides go straight into a TensorInfo.
  struct Layout {
    const KnownDType* type;
    const std::byte* address;
  };

  explicit TensorLayouts(const TorchApi& api) : api_(api) {}

  bool is_tensor(nanobind::handle object) const;
  const KnownDType& dtype_of(nanobind::handle tensor);
  // Nothing unless the tensor has memory of a known dtype; for the first, plain and on the host.
  std::optional<Layout> plain_layout(nanobind::handle tensor, TensorInfo& info);
  std::optional<Layout> any_layout(nanobind::handle tensor, TensorInfo& info);

 protected:
  const TorchApi& api_;

 private:
  DLPackViewer viewer_{api_.tensor_type};
  std::unordered_map<const void*, KnownDType> dtypes_;
  std::vector<std::pair<uint32_t, const KnownDType*>> dlpack_dtypes_;
};

}  // namespace tensorprobe::bindings
