// Every record passes through here while the job waits, so text is appended directly, without
// building a Json first.

#include <array>
#include <charconv>

#include "tensorprobe/base/base64.h"
#include "tensorprobe/kernels/sketch.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/record_json.h"

namespace tensorprobe {
namespace {

void append(std::string& out, std::string_view text) { append_json_string(out, text); }
void append(std::string& out, const std::string& text) { append_json_string(out, text); }
void append(std::string& out, const Json& value) { append_json(out, value); }
void append(std::string& out, int64_t value) {
  std::array<char, 20> digits;
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr - digits.data());
}
void append(std::string& out, bool value) { out += value ? "true" : "false"; }
void append(std::string& out, const Value& value);
void append(std::string& out, const Value::Dict& dict);

template <typename T>
void append(std::string& out, const std::vector<T>& list) {
  out += '[';
  for (const T& item : list) {
    if (&item != list.data()) out += ',';
    append(out, item);
  }
  out += ']';
}

// Writes an object's braces, commas and keys.
class ObjectWriter {
 public:
  explicit ObjectWriter(std::string& out) : out_(out) { out_ += '{'; }

  // For our own keys, which need no escapes.
  template <size_t Size>
  std::string& key(const char (&name)[Size]) {
    std::array<char, Size + 3> text{',', '"'};
    std::copy_n(name, Size - 1, text.begin() + 2);
    text[Size + 1] = '"';
    text[Size + 2] = ':';
    const size_t skipped = out_.back() == '{' ? 1 : 0;
    return out_.append(text.data() + skipped, text.size() - skipped);
  }

  std::string& key(std::string_view name) {
    if (out_.back() != '{') out_ += ',';
    append_json_string(out_, name);
    return out_ += ':';
  }

  template <typename Key, typename T>
  void add(const Key& name, const T& value) {
    append(key(name), value);
  }

  template <typename Key, typename T>
  void add_unless_empty(const Key& name, const T& value) {
    if (!value.empty()) add(name, value);
  }

  // The prefix also keeps the text from starting with "+", which msprobe refuses.
  void add_sketch(std::string_view name, const std::vector<double>& sketch, bool is_wide) {
    if (sketch.empty()) return;
    std::array<float, kBuckets> narrow{};
    std::copy(sketch.begin(), sketch.end(), narrow.begin());
    key(name) += is_wide ? "\"f64:" : "\"f32:";
    if (is_wide) {
      append_base64(out_, {reinterpret_cast<const char*>(sketch.data()), sizeof(Sketch)});
    } else {
      append_base64(out_, {reinterpret_cast<const char*>(narrow.data()), sizeof narrow});
    }
    out_ += '"';
  }

  void close() { out_ += '}'; }

 private:
  std::string& out_;
};

bool has_wide_sketch(const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  return dtype && !sketches_in_float(*dtype);
}

void append_additions(std::string& out, const TensorInfo& tensor) {
  ObjectWriter own(out);
  own.add("device", tensor.device);
  own.add("strides", tensor.strides);
  own.add_unless_empty("producer", tensor.producer);
  if (tensor.producer.empty()) own.key("producer") += "null";
  own.add_unless_empty("parameter", tensor.parameter);
  if (tensor.placement) {
    own.add("global_shape", tensor.placement->global_shape);
    own.add("offset", tensor.placement->offset);
  }
  for (const auto& [name, value] : tensor.form.members()) own.add(name, value);
  own.add_unless_empty("unread", tensor.unread);
  if (!tensor.sketch.empty()) {
    own.add("nan", tensor.nan_count);
    own.add("inf", tensor.inf_count);
    own.add_sketch("sketch", tensor.sketch, has_wide_sketch(tensor));
  }
  if (!tensor.positions.empty()) {
    own.add("masked", tensor.masked_count);
    own.add("kept_norm", Json(tensor.kept_norm));
    own.add_sketch("positions", tensor.positions, false);
  }
  own.close();
}

void append(std::string& out, const Value::Tensor& shared) {
  const TensorInfo& tensor = *shared;
  const auto statistic = [](const std::optional<Number>& value) {
    return value ? Json(*value) : Json();
  };
  const auto extreme = [&](const std::optional<Number>& value) {
    return value && tensor.dtype.ends_with("bool") ? Json(to_double(*value) != 0)
                                                   : statistic(value);
  };
  ObjectWriter object(out);
  object.add("type", tensor.type);
  object.add("dtype", tensor.dtype);
  object.add("shape", tensor.shape);
  object.add("Max", extreme(tensor.max));
  object.add("Min", extreme(tensor.min));
  object.add("Mean", statistic(tensor.mean));
  object.add("Norm", statistic(tensor.norm));
  if (tensor.requires_grad) object.add("requires_grad", *tensor.requires_grad);
  for (const auto& [name, value] : tensor.distribution.members()) object.add(name, value);
  // The xor of a 0-d float is the number itself.
  if (tensor.checksum.find_first_of(".+-IN") != std::string::npos) {
    object.key("md5") += tensor.checksum;
  } else {
    object.add_unless_empty("md5", tensor.checksum);
  }
  object.add_unless_empty("data_name", tensor.data_name);
  append_additions(object.key(kOwnKey), tensor);
  object.close();
}

void append(std::string& out, const Value::Dict& dict) {
  ObjectWriter object(out);
  for (const auto& [name, value] : dict) object.add(name, value);
  object.close();
}

void append(std::string& out, const Value& value) {
  std::visit([&](const auto& content) { append(out, content); }, value.content);
}

void append_additions(std::string& out, const Record& record) {
  ObjectWriter own(out);
  own.add("phase", phase_name(record.phase));
  own.add("operator", record.op);
  own.add("module", record.module);
  if (record.is_gradient) {
    own.add("forward", record.forward);
  } else {
    own.add("autocast", record.autocast.empty() ? Json() : Json(record.autocast));
    own.add("grad_enabled", record.grad_enabled);
  }
  if (!record.collective.is_null()) own.add("collective", record.collective);
  own.add_unless_empty("raised", record.raised);
  if (record.written > 0) own.add("written", static_cast<int64_t>(record.written));
  own.add_unless_empty("tuples", record.tuples);
  own.add_unless_empty("opaque", record.opaque);
  own.add_sketch("update", record.update, true);
  own.close();
}

}  // namespace

void append_record(std::string& out, const Record& record) {
  // msprobe takes every key of such a record for a parameter, so it can hold no additions.
  if (record.kind == RecordKind::kParameterGradients) return append(out, record.parameters);
  if (record.kind == RecordKind::kSaved) return append(out, record.outputs.at(0));

  ObjectWriter object(out);
  if (record.has_inputs) object.add(record.is_gradient ? "input" : "input_args", record.args);
  if (record.has_inputs && !record.is_gradient) object.add("input_kwargs", record.kwargs);
  if (record.has_outputs) object.add("output", record.outputs);
  if (record.has_inputs && record.kind == RecordKind::kModule && !record.is_gradient) {
    object.add("parameters", record.parameters);
  }
  if (record.is_recompute) object.add("is_recompute", true);
  if (record.is_nan) object.add("is_nan", *record.is_nan);
  append_additions(object.key(kOwnKey), record);
  object.close();
}

}  // namespace tensorprobe
