#include "tensorprobe/report/repeated_cells.h"

#include <bit>
#include <tuple>

#include "tensorprobe/base/hash.h"

namespace tensorprobe {
namespace {

// Of the bits, since -0.0 equals 0.0 and is spelt otherwise.
uint64_t with_number(uint64_t hash, const Number& number) {
  return mixed(hash, std::bit_cast<uint64_t>(to_double(number)));
}

uint64_t with_argument(uint64_t hash, const Json& value) {
  if (value.number() != nullptr) return with_number(hash, *value.number());
  if (value.string() != nullptr) return mixed(hash, std::hash<std::string>()(*value.string()));
  if (const Json::Object* object = value.object()) {
    for (const auto& [key, member] : *object) hash = with_argument(hash, member);
  } else if (const Json::Array* array = value.array()) {
    for (const Json& item : *array) hash = with_argument(hash, item);
  }
  return mixed(hash, value.is_true() ? 1 : 0);
}

uint64_t with_leaf(uint64_t hash, const Leaf& leaf) {
  const TensorInfo* tensor = leaf.tensor;
  if (tensor == nullptr) return with_argument(hash, *leaf.argument);
  for (const auto* statistic : {&tensor->max, &tensor->min, &tensor->mean, &tensor->norm})
    hash = with_number(hash, statistic->value_or(0.0));
  for (const int64_t extent : tensor->shape) hash = mixed(hash, static_cast<uint64_t>(extent));
  return mixed(hash, tensor->requires_grad == true ? 1 : 0);
}

auto shown_fields(const TensorInfo& tensor) {
  return std::tie(tensor.max, tensor.min, tensor.mean, tensor.norm, tensor.shape, tensor.dtype,
                  tensor.requires_grad, tensor.checksum);
}

}  // namespace

uint64_t RepeatedCells::hash_of(const Leaf& target, const Leaf& golden) {
  return with_leaf(with_leaf(0, target), golden);
}

bool RepeatedCells::is_alike(const Leaf* known, const Leaf& leaf) {
  if (known == nullptr || (known->tensor == nullptr) != (leaf.tensor == nullptr)) return false;
  return leaf.tensor != nullptr
             ? shown_fields(*known->tensor) == shown_fields(*leaf.tensor)
             : *known->argument == *leaf.argument && names_peer(*known) == names_peer(leaf);
}

}  // namespace tensorprobe
