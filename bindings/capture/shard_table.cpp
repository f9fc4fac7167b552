#include "shard_table.h"

#include <algorithm>

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

constexpr size_t kLeastToSweep = 1024;

nb::object alive(nb::handle weak) { return weak.is_valid() ? call(weak) : nb::none(); }

nb::object weak_reference(nb::handle object) {
  return checked(PyWeakref_NewRef(object.ptr(), nullptr));
}

Shape whole_shape(const Shard& shard) {
  Shape shape;
  for (const ShardAxis& axis : shard.axes) {
    shape.push_back(1);
    for (const Stretch& stretch : axis.stretches) shape.back() *= stretch.whole;
  }
  return shape;
}

}  // namespace

ShardPtr to_shard(nb::handle axes) {
  if (axes.is_none()) return nullptr;
  auto shard = std::make_shared<Shard>();
  for (const nb::handle axis : axes) {
    std::vector<Stretch>& stretches = shard->axes.emplace_back().stretches;
    for (const nb::handle stretch : axis) {
      const Shape numbers = to_shape(stretch);
      stretches.push_back({numbers.at(0), numbers.at(1), numbers.at(2)});
    }
  }
  return shard;
}

std::optional<ShardTable::Spot> ShardTable::spot_of(nb::handle tensor) const {
  const bool is_plain = dense_of_.is_none() || tensor.type().is(api_.tensor_type) ||
                        tensor.type().is(api_.parameter_type);
  nb::object dense = is_plain ? nb::borrow(tensor) : dense_of_(tensor);
  TensorInfo info;
  const std::optional<Layout> layout =
      dense.is_none() ? std::nullopt : api_.any_layout(dense, info);
  if (!layout) return std::nullopt;
  const auto address = reinterpret_cast<uintptr_t>(layout->address);
  // Empty tensors have no memory to tell them apart by.
  const uintptr_t identity =
      element_count(info.shape) > 0 ? address : reinterpret_cast<uintptr_t>(dense.ptr());
  // An alias may have another stride along an axis of one element.
  for (size_t axis = 0; axis < info.shape.size(); ++axis) {
    if (info.shape[axis] == 1) info.strides[axis] = 0;
  }
  const uint64_t key =
      TensorPlace::of(identity, *layout->type->dtype, info.shape, info.strides).key;
  return Spot{std::move(dense), std::move(info.shape), address, key};
}

bool ShardTable::vouches(nb::handle witness, const Spot& spot) const {
  if (witness.is_none()) return false;
  const nb::object address = api_.pointer_of(witness);
  return address.is_valid() && nb::cast<uintptr_t>(address) == spot.address;
}

// A call into Python may let another thread at the table, so no iterator outlives one.
ShardPtr ShardTable::find(const Spot& spot) {
  const auto found = entries_.find(spot.key);
  if (found == entries_.end()) return nullptr;
  Entry entry = found->second;
  const std::array witnesses{alive(entry.witnesses[0]), alive(entry.witnesses[1])};
  if (witnesses[0].is(spot.tensor) || witnesses[1].is(spot.tensor)) return entry.shard;
  const bool has_first = vouches(witnesses[0], spot);
  if (!has_first && !vouches(witnesses[1], spot)) return nullptr;
  entry.witnesses[has_first ? 1 : 0] = weak_reference(spot.tensor);
  entries_[spot.key] = entry;
  return entry.shard;
}

ShardPtr ShardTable::find(nb::handle tensor) {
  const std::optional<Spot> spot = entries_.empty() ? std::nullopt : spot_of(tensor);
  return spot ? find(*spot) : nullptr;
}

void ShardTable::set(const Spot& spot, const ShardPtr& shard) {
  if (!shard) {
    entries_.erase(spot.key);
    return;
  }
  if (shard->shape() != spot.shape) return;
  if (find(spot)) {
    entries_[spot.key].shard = shard;
    return;
  }
  if (entries_.size() >= sweep_at_) sweep();
  Entry entry{shard, {weak_reference(spot.tensor)}};
  entries_[spot.key] = std::move(entry);
}

void ShardTable::set(nb::handle tensor, const ShardPtr& shard) {
  if (const std::optional<Spot> spot = spot_of(tensor)) set(*spot, shard);
}

void ShardTable::sweep() {
  std::erase_if(entries_, [](const auto& item) {
    return std::ranges::all_of(item.second.witnesses,
                               [](nb::handle weak) { return alive(weak).is_none(); });
  });
  sweep_at_ = std::max(kLeastToSweep, 2 * entries_.size());
}

void ShardTable::set_parameter(const std::string& name, ShardPtr shard) {
  parameters_[name] = std::move(shard);
}

ShardPtr ShardTable::of_parameter(const Call& call, std::string_view slot, const TensorInfo& info) {
  if (parameters_.empty()) return nullptr;
  const Record& record = call.record;
  std::string name = info.parameter;
  if (record.kind == RecordKind::kParameterGradients) {
    name = record.module.empty() ? std::string(slot) : record.module + "." + std::string(slot);
  } else if (record.kind == RecordKind::kUpdate) {
    name = call.stem.substr(call.stem.find('.') + 1);
  }
  const auto found = parameters_.find(name);
  return found == parameters_.end() ? nullptr : found->second;
}

void ShardTable::place(const Call& call, std::string_view slot, nb::handle tensor,
                       TensorSource& source) {
  TensorInfo& info = *source.info;
  const ShardPtr own = info.distribution.is_null() ? nullptr : source.shard;
  ShardPtr shard = own;
  // What one rank sends is checked against what another receives, by sketches of the same indices.
  if (!is_empty() && !call.is_collective) {
    const ShardPtr named = of_parameter(call, slot, info);
    if (named && named->shape() == (own ? whole_shape(*own) : info.shape)) {
      // FSDP2 may shard again what was split by hand.
      const std::optional<Shard> both = own ? nested(*named, *own) : *named;
      shard = both ? std::make_shared<Shard>(*both) : nullptr;
    } else if (info.distribution.is_null()) {
      shard = source.shard ? source.shard : find(tensor);
    }
  }
  if (!shard || shard->shape() != info.shape) return;
  info.placement = shard->placement();
  if (const Shape box = shard->box(); box != info.shape) set_shard_shape(info, box);
}

void ShardTable::clear() {
  release_tensors();
  parameters_.clear();
}

}  // namespace tensorprobe::bindings
