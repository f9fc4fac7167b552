#include "tensorprobe/capture/live/held_values.h"

#include "tensorprobe/recording/names.h"
#include "tensorprobe/tensor/element_reader.h"

namespace tensorprobe {
namespace {

// An optimizer's step would otherwise need four times the model.
constexpr uint64_t kMostCopiedBytes = uint64_t{1} << 31;
// Copying these costs little beside the call, and is safe even if the call is not what it seems.
constexpr uint64_t kAlwaysCopiedBytes = uint64_t{1} << 14;

uint64_t bytes_of(const TensorSource& source) {
  return static_cast<uint64_t>(element_count(source.info->shape)) * traits(*source.dtype).size;
}

class HostCopy : public HeldValues {
 public:
  explicit HostCopy(const TensorSource& source)
      : dtype_(*source.dtype), shape_(source.info->shape) {
    bytes_.reserve(bytes_of(source));
    for_each_chunk({source.data, dtype_, shape_, source.info->strides},
                   [&](std::string_view chunk) { bytes_ += chunk; });
  }

  void visit(const Visitor& take) const override {
    take(contiguous_view(bytes_.data(), dtype_, shape_));
  }

 private:
  DType dtype_;
  Shape shape_;
  std::string bytes_;
};

// A gradient is never borrowed: autograd adds in place only to those that nobody else holds.
bool may_borrow(const Call& call, std::string_view slot, bool is_input) {
  const Record& record = call.record;
  if (record.is_gradient || record.kind == RecordKind::kParameterGradients) return false;
  if (!is_input) return record.collective.is_null();
  return slot.starts_with("parameters.") || (call.spares_inputs && slot.starts_with("input."));
}

}  // namespace

void Holdings::hold(const Call& call, std::string_view slot, bool is_input,
                    const TensorSource& source, const HoldOffer& offer) {
  const uint64_t bytes = bytes_of(source);
  if (bytes == 0) return;
  HeldPtr values = source.reading->copy.lock();
  const bool is_borrowed = !values && bytes > kAlwaysCopiedBytes && source.data != nullptr &&
                           !offer.is_judged_later && may_borrow(call, slot, is_input);
  if (!values) values = is_borrowed ? offer.borrow() : copy(source, offer);
  by_serial_[call.serial].push_back(
      {std::string(slot), source.info, source.reading, std::move(values), is_borrowed});
}

HeldPtr Holdings::copy(const TensorSource& source, const HoldOffer& offer) {
  const uint64_t bytes = bytes_of(source);
  if (copied_bytes_ + bytes > kMostCopiedBytes) return nullptr;
  HeldPtr made;
  try {
    made = source.data != nullptr ? std::make_shared<HostCopy>(source) : offer.copy_on_device();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
  if (!made) return nullptr;
  copied_bytes_ += bytes;
  HeldPtr counted(made.get(), [this, made, bytes](const HeldValues* /*values*/) mutable {
    copied_bytes_ -= bytes;
    made.reset();  // The reading's weak pointer keeps this function alive.
  });
  source.reading->copy = counted;
  return counted;
}

// Freeing a framework's tensor may let another thread in, so none is freed inside the map.
std::vector<Holdings::Tensor> Holdings::release(const Call& call) {
  auto entry = by_serial_.extract(call.serial);
  return entry ? std::move(entry.mapped()) : std::vector<Tensor>();
}

void Holdings::clear() { std::exchange(by_serial_, {}); }

std::vector<std::string> save_held(const Record& record, std::span<const Holdings::Tensor> tensors,
                                   StepOutput& output) {
  output.write_records();  // A draft of the record shares its tensors.
  std::vector<std::string> lost;
  for (const Holdings::Tensor& tensor : tensors) {
    const auto save = [&](const View& values) {
      const Summary summary = tensor.reading->summarize(values, {.checksum = true});
      if (tensor.is_borrowed && content_hash(summary) != tensor.reading->content) return;
      tensor.info->data_name =
          output.add_tensor(slot_name(record.name, tensor.slot), values, summary);
    };
    if (tensor.values) tensor.values->visit(save);
    if (tensor.info->data_name.empty()) lost.push_back(tensor.slot);
  }
  return lost;
}

}  // namespace tensorprobe
