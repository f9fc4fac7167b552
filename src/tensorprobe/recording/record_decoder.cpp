#include <array>
#include <bit>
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

using Kind = JsonNode::Kind;

template <typename T>
std::vector<double> unpack(std::string_view text) {
  std::array<T, kBuckets> buckets;
  if (!decode_base64(text, {reinterpret_cast<char*>(buckets.data()), sizeof buckets}))
    fail("a sketch is damaged");
  return {buckets.begin(), buckets.end()};
}

std::vector<double> decode_sketch(const JsonNode& stored) {
  if (stored.is_null()) return {};
  const std::string_view text = stored.text;
  if (text.starts_with("f32:")) return unpack<float>(text.substr(4));
  if (text.starts_with("f64:")) return unpack<double>(text.substr(4));
  fail("a sketch is damaged");
}

Shape decode_shape(const JsonNode& stored) {
  if (stored.items().size > kMostAxes) fail("a shape has more than {} axes", kMostAxes);
  Shape shape;
  shape.reserve(stored.size);
  for (const JsonNode& extent : stored.items()) {
    if (extent.integer() == nullptr) fail("{} is not a shape", compact_json(stored.json()));
    shape.push_back(*extent.integer());
  }
  return shape;
}

std::optional<Number> decode_statistic(const JsonNode& stored) {
  if (stored.is_boolean()) return int64_t{stored.is_true() ? 1 : 0};
  if (stored.number() != nullptr) return *stored.number();
  return std::nullopt;
}

int64_t decode_count(const JsonNode& stored) {
  constexpr int64_t kMostElements = int64_t{1} << 48;  // So that counts can be added up.
  const int64_t count = stored.integer() != nullptr ? *stored.integer() : 0;
  if (count < 0 || count > kMostElements) fail("{} is not a count of elements", count);
  return count;
}

void decode_common_field(const JsonNode& value, TensorInfo& tensor) {
  const std::string_view key = value.key;
  if (key == "Max") {
    tensor.max = decode_statistic(value);
  } else if (key == "Min") {
    tensor.min = decode_statistic(value);
  } else if (key == "Mean") {
    tensor.mean = decode_statistic(value);
  } else if (key == "Norm") {
    tensor.norm = decode_statistic(value);
  } else if (key == "type") {
    tensor.type = value.text;
  } else if (key == "dtype") {
    tensor.dtype = value.text;
  } else if (key == "shape") {
    tensor.shape = decode_shape(value);
    element_count(tensor.shape);  // Refuses an impossible shape.
  } else if (key == "requires_grad" && value.is_boolean()) {
    tensor.requires_grad = value.is_true();
  } else if (key == "md5") {
    tensor.checksum =
        value.number() != nullptr ? compact_json(*value.number()) : std::string(value.text);
  } else if (key == "data_name") {
    tensor.data_name = value.text;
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

void decode_own_field(const JsonNode& own, const JsonNode& value, TensorInfo& tensor) {
  const std::string_view key = value.key;
  if (key == "device") {
    tensor.device = value.text;
  } else if (key == "strides") {
    tensor.strides = decode_shape(value);
  } else if (key == "producer") {
    tensor.producer = value.text;
  } else if (key == "nan") {
    tensor.nan_count = decode_count(value);
  } else if (key == "inf") {
    tensor.inf_count = decode_count(value);
  } else if (key == "sketch") {
    tensor.sketch = decode_sketch(value);
  } else if (key == "parameter") {
    tensor.parameter = value.text;
  } else if (key == "global_shape" && !value.is_null()) {
    tensor.placement = {decode_shape(value), decode_shape(own["offset"])};
  } else if (key == "unread") {
    tensor.unread = value.text;
  } else if (key == "masked") {
    tensor.masked_count = decode_count(value);
  } else if (key == "positions") {
    tensor.positions = decode_sketch(value);
  } else if (key == "kept_norm") {
    tensor.kept_norm = to_double(decode_statistic(value).value_or(0.0));
  }
}

Phase decode_phase(const JsonNode& stored, const Record& record) {
  for (const Phase phase : {Phase::kInput, Phase::kForward, Phase::kBackward, Phase::kOptimizer}) {
    if (stored.text == phase_name(phase)) return phase;
  }
  const bool is_backward =
      record.is_gradient || record.is_recompute || record.kind == RecordKind::kParameterGradients;
  return is_backward ? Phase::kBackward : Phase::kForward;
}

}  // namespace

Value::Tensor RecordDecoder::decode_tensor(const JsonNode& stored) {
  constexpr size_t kRemembered = 8191;
  const auto decode_common_fields = [&](TensorInfo& tensor) {
    for (const JsonNode& value : stored.members()) decode_common_field(value, tensor);
  };
  if (const JsonNode& own = stored[kOwnKey]; !own.is_null()) {
    auto ours = std::make_shared<TensorInfo>();
    decode_common_fields(*ours);
    for (const JsonNode& value : own.members()) decode_own_field(own, value, *ours);
    if (ours->type.ends_with("DTensor"))
      ours->distribution = Json::Object{{"placements", stored["placements"].json()}};
    return ours;
  }
  TensorInfo tensor;
  decode_common_fields(tensor);
  recent_.resize(kRemembered);
  const uint64_t hash = hash_of(tensor);
  Recent& recent = recent_[hash % kRemembered];
  if (recent.hash != hash || !recent.tensor ||
      common_fields(*recent.tensor) != common_fields(tensor)) {
    recent = {hash, std::make_shared<TensorInfo>(std::move(tensor))};
  }
  return recent.tensor;
}

Value::List RecordDecoder::decode_list(const JsonNode& stored) {
  Value::List list;
  list.reserve(stored.size);
  for (const JsonNode& item : stored.items()) list.push_back(decode_value(item));
  return list;
}

Value::Dict RecordDecoder::decode_dict(const JsonNode& stored) {
  Value::Dict dict;
  dict.reserve(stored.members().size);
  for (const JsonNode& member : stored.members())
    dict.push_back({std::string(member.key), decode_value(member)});
  return dict;
}

Value RecordDecoder::decode_value(const JsonNode& stored) {
  if (stored.kind == Kind::kArray) return {decode_list(stored)};
  const bool is_typed = stored["type"].kind == Kind::kString;
  if (is_typed && stored["shape"].kind == Kind::kArray) return {decode_tensor(stored)};
  if (stored.kind != Kind::kObject || is_typed || stored["class_type"].kind == Kind::kString) {
    return {stored.json()};
  }
  return {decode_dict(stored)};
}

Record RecordDecoder::decode(std::string_view name, const Json& stored) {
  return decode(name, nodes_of(stored)[0]);
}

Record RecordDecoder::decode(std::string_view name, const JsonNode& stored) {
  const ParsedName parsed = parse_name(name);
  if (stored.kind != Kind::kObject && parsed.kind != RecordKind::kSaved) fail("not a JSON object");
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
  const JsonNode& own = stored[kOwnKey];
  record.phase = decode_phase(own["phase"], record);
  if (own.is_null()) {
    if (record.is_gradient) {
      record.forward = record.name;
      record.forward.replace(record.name.rfind("backward"), 4, "for");
    }
    return record;
  }
  record.op = own["operator"].text;
  record.module = own["module"].text;
  record.forward = own["forward"].text;
  record.autocast = own["autocast"].text;
  record.grad_enabled = own["grad_enabled"].is_true();
  record.collective = own["collective"].json();
  record.raised = own["raised"].text;
  record.written = static_cast<size_t>(decode_count(own["written"]));
  record.tuples = own["tuples"].json().items();
  record.opaque = own["opaque"].json().items();
  record.update = decode_sketch(own["update"]);
  return record;
}

}  // namespace tensorprobe
