#pragma once

// DLPack's C exchange API, version 1, by which a framework describes a tensor in one call and
// without an allocation. Debian's dlpack.h is older than that API, so its layout is repeated here.

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>

namespace tensorprobe::bindings {

struct DLTensor {
  static constexpr int32_t kCpu = 1;
  static constexpr int32_t kCuda = 2;

  void* data;
  int32_t device_type;
  int32_t device_index;
  int32_t dimensions;
  uint32_t dtype;  // Its code, bits and lanes.
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};

class DLPackViewer {
 public:
  explicit DLPackViewer(nanobind::handle tensor_type) {
    const nanobind::object capsule =
        nanobind::getattr(tensor_type, "__dlpack_c_exchange_api__", nanobind::none());
    if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return;
    const auto* api = static_cast<const Api*>(PyCapsule_GetPointer(capsule.ptr(), kName));
    if (api->major_version == 1) describe_ = api->describe;
  }

  bool is_available() const { return describe_ != nullptr; }

  // Nothing if the tensor is not dense. It lasts until Python runs.
  std::optional<DLTensor> view(nanobind::handle tensor) const {
    DLTensor found{};
    if (describe_(tensor.ptr(), &found) == 0) return found;
    PyErr_Clear();
    return std::nullopt;
  }

 private:
  using Describe = int (*)(void* object, DLTensor* out);
  struct Api {
    uint32_t major_version;
    uint32_t minor_version;
    const void* older_api;
    const void* allocate;
    const void* export_owned;
    const void* import_owned;
    Describe describe;
  };
  static constexpr const char* kName = "dlpack_exchange_api";

  Describe describe_ = nullptr;
};

}  // namespace tensorprobe::bindings
