#include <array>
#include <bit>
#include <cstring>
#include <tuple>

#include "tensorprobe/base/base64.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/hash.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"

namespace tensorprobe {
namespace {

template <typename T>
std::vector<double> unpack(const std::optional<std::string>& bytes) {
  std::array<T, kBuckets> buckets{};
  if (!bytes || bytes->size() != sizeof buckets) fail("a sketch is damaged");
  std::memcpy(buckets.data(), bytes->data(), sizeof buckets);
  return {buckets.begin(), buckets.end()};
}

std::vector<double> decode_sketch(const Json& stored) {
  if (stored.is_null()) return {};
  const std::string_view text = stored.text();
  if (text.starts_with("f32:")) return unpack<float>(decode_base64(text.substr(4)));
  if (text.starts_with("f64:")) return unpack<double>(decode_base64(text.substr(4)));
  fail("a sketch is damaged");
}

Shape decode_shape(const Json& stored) {
  if (stored.items().size() > kMostAxes) fail("a shape has more than {} axes", kMostAxes);
  Shape shape;
  shape.reserve(stored.items().size());
  for (const Json& extent : stored.items()) {
    if (extent.integer() == nullptr) fail("{} is not a shape", compact_json(stored));
    shape.push_back(*extent.integer());
  }
  return shape;
}

std::optional<Number> decode_statistic(const Json& stored) {
  if (stored.boolean() != nullptr) return int64_t{stored.is_true() ? 1 : 0};
  if (stored.number() != nullptr) return *stored.number();
  return std::nullopt;
}

int64_t decode_count(const Json& stored) {
  constexpr int64_t kMostElements = int64_t{1} << 48;  // So that counts can be added up.
  const int64_t count = stored.integer() != nullptr ? *stored.integer() : 0;
  if (count < 0 || count > kMostElements) fail("{} is not a count of elements", count);
  return count;
}

void decode_common_field(std::string_view key, const Json& value, TensorInfo& tensor) {
  if (key == "Max") {
    tensor.max = decode_statistic(value);
  } else if (key == "Min") {
    tensor.min = decode_statistic(value);
  } else if (key == "Mean") {
    tensor.mean = decode_statistic(value);
  } else if (key == "Norm") {
    tensor.norm = decode_statistic(value);
  } else if (key == "type") {
    tensor.type = value.text();
  } else if (key == "dtype") {
    tensor.dtype = value.text();
  } else if (key == "shape") {
    tensor.shape = decode_shape(value);
    element_count(tensor.shape);  // Refuses an impossible shape.
  } else if (key == "requires_grad" && value.boolean() != nullptr) {
    tensor.requires_grad = value.is_true();
  } else if (key == "md5") {
    tensor.checksum = value.number() != nullptr ? compact_json(value) : value.text();
  } else if (key == "data_name") {
    tensor.data_name = value.text();
  }
}

auto common_fields(const TensorInfo& tensor) {
  return std::tie(tensor.max, tensor.min, tensor.mean, tensor.norm, tensor.shape, tensor.dtype,
                  tensor.type, tensor.requires_grad, tensor.checksum, tensor.data_name);
}

// Of the bits, so that it tells -0.0 from 0.0.
uint64_t hash_of(const TensorInfo& tensor) {
  uint64_t hash =
      std::hash<std::string>()(tensor.checksum) + (tensor.requires_grad == true ? 1 : 0);
  for (const auto* statistic : {&tensor.max, &tensor.min, &tensor.mean, &tensor.norm}) {
    hash = mixed(hash, std::bit_cast<uint64_t>(to_double(statistic->value_or(0.0))));
  }
  for (const int64_t extent : tensor.shape) hash = mixed(hash, static_cast<uint64_t>(extent));
  return hash;
}

void decode_own_fields(const Json& own, TensorInfo& tensor) {
  tensor.device = own["device"].text();
  tensor.strides = decode_shape(own["strides"]);
  if (!own["global_shape"].is_null()) {
    tensor.placement = {decode_shape(own["global_shape"]), decode_shape(own["offset"])};
  }
  tensor.producer = own["producer"].text();
  tensor.parameter = own["parameter"].text();
  tensor.unread = own["unread"].text();
  tensor.nan_count = decode_count(own["nan"]);
  tensor.inf_count = decode_count(own["inf"]);
  tensor.masked_count = decode_count(own["masked"]);
  tensor.sketch = decode_sketch(own["sketch"]);
  tensor.positions = decode_sketch(own["positions"]);
  tensor.kept_norm = to_double(decode_statistic(own["kept_norm"]).value_or(0.0));
}

Phase decode_phase(const Json& stored, const Record& record) {
  for (const Phase phase : {Phase::kInput, Phase::kForward, Phase::kBackward, Phase::kOptimizer}) {
    if (stored.text() == phase_name(phase)) return phase;
  }
  const bool is_backward =
      record.is_gradient || record.is_recompute || record.kind == RecordKind::kParameterGradients;
  return is_backward ? Phase::kBackward : Phase::kForward;
}

}  // namespace

Value::Tensor RecordDecoder::decode_tensor(const Json& stored) {
  constexpr size_t kRemembered = 8191;
  TensorInfo tensor;
  for (const auto& [key, value] : stored.members()) decode_common_field(key, value, tensor);
  if (const Json& own = stored[kOwnKey]; !own.is_null()) {
    decode_own_fields(own, tensor);
    return std::make_shared<TensorInfo>(std::move(tensor));
  }
  recent_.resize(kRemembered);
  const uint64_t hash = hash_of(tensor);
  Recent& recent = recent_[hash % kRemembered];
  if (recent.hash != hash || !recent.tensor ||
      common_fields(*recent.tensor) != common_fields(tensor)) {
    recent = {hash, std::make_shared<TensorInfo>(std::move(tensor))};
  }
  return recent.tensor;
}

Value::List RecordDecoder::decode_list(const Json& stored) {
  Value::List list;
  list.reserve(stored.items().size());
  for (const Json& item : stored.items()) list.push_back(decode_value(item));
  return list;
}

Value::Dict RecordDecoder::decode_dict(const Json& stored) {
  Value::Dict dict;
  dict.reserve(stored.members().size());
  for (const auto& [key, value] : stored.members()) dict.push_back({key, decode_value(value)});
  return dict;
}

Value RecordDecoder::decode_value(const Json& stored) {
  if (stored.array() != nullptr) return {decode_list(stored)};
  const bool is_typed = stored["type"].string() != nullptr;
  if (is_typed && stored["shape"].array() != nullptr) return {decode_tensor(stored)};
  if (stored.object() == nullptr || is_typed || stored["class_type"].string() != nullptr) {
    return {stored};
  }
  return {decode_dict(stored)};
}

Record RecordDecoder::decode(std::string_view name, const Json& stored) {
  const ParsedName parsed = parse_name(name);
  if (stored.object() == nullptr && parsed.kind != RecordKind::kSaved) fail("not a JSON object");
  Record record;
  record.name = name;
  record.kind = parsed.kind;
  record.is_gradient = parsed.is_gradient;
  record.op = parsed.subject;
  record.module = parsed.path;
  if (record.kind == RecordKind::kSaved) {
    record.outputs.push_back(decode_value(stored));
    return record;
  }
  if (record.kind == RecordKind::kParameterGradients) {
    record.phase = Phase::kBackward;
    record.parameters = decode_dict(stored);
    return record;
  }

  record.args = decode_list(stored[record.is_gradient ? "input" : "input_args"]);
  record.kwargs = decode_dict(stored["input_kwargs"]);
  record.outputs = decode_list(stored["output"]);
  record.parameters = decode_dict(stored["parameters"]);
  record.has_inputs = !stored[record.is_gradient ? "input" : "input_args"].is_null();
  record.has_outputs = !stored["output"].is_null();
  record.is_recompute = stored["is_recompute"].is_true();
  const Json& own = stored[kOwnKey];
  record.phase = decode_phase(own["phase"], record);
  if (own.is_null()) {
    if (record.is_gradient) {
      record.forward = record.name;
      record.forward.replace(record.name.rfind("backward"), 4, "for");
    }
    return record;
  }
  record.op = own["operator"].text();
  record.module = own["module"].text();
  record.forward = own["forward"].text();
  record.autocast = own["autocast"].text();
  record.grad_enabled = own["grad_enabled"].is_true();
  record.collective = own["collective"];
  record.raised = own["raised"].text();
  record.written = static_cast<size_t>(decode_count(own["written"]));
  record.tuples = own["tuples"].items();
  record.opaque = own["opaque"].items();
  record.update = decode_sketch(own["update"]);
  return record;
}

}  // namespace tensorprobe
