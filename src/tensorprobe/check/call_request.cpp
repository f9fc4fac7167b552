#include "tensorprobe/check/call_request.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tensorprobe/base/base64.h"
#include "tensorprobe/base/error.h"
#include "tensorprobe/base/random.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/check/rebuild.h"
#include "tensorprobe/recording/names.h"
#include "tensorprobe/recording/native_names.h"

namespace tensorprobe {
namespace {

constexpr std::array<std::string_view, 3> kFrameworks{"pytorch", "mindspore", "mindtorch"};

// The worker knows a dtype by PyTorch's name for it.
std::string torch_dtype(const std::string& name) {
  const std::optional<DType> dtype = parse_dtype(name);
  return dtype ? fmt::format("torch.{}", traits(*dtype).name) : name;
}

Json array_of(const Shape& shape) { return Json::Array(shape.begin(), shape.end()); }

Demand demand_on(std::string_view name, std::string_view slot, const TensorInfo& tensor) {
  const std::optional<DType> dtype = parse_dtype(tensor.dtype);
  const bool is_integer = dtype && traits(*dtype).is_exact() && *dtype != DType::kBool;
  if (name.ends_with('_') && !name.ends_with("__")) name.remove_suffix(1);
  if (is_integer && is_one_of(name, "NLLLoss cross_entropy nll_loss")) return Demand::kClasses;
  if (is_integer && is_one_of(name, "__setitem__ index_copy index_put put scatter")) {
    return slot == "input.0" ? Demand::kNone : Demand::kDistinct;
  }
  const bool is_ordered = is_one_of(slot, "kwargs.boundaries kwargs.offs kwargs.offsets") ||
                          (name == "searchsorted" && slot == "input.0") ||
                          (is_one_of(name, "bucketize tensor_split") && slot == "input.1") ||
                          (is_one_of(name, "_grouped_mm embedding_bag") && slot == "input.2");
  if (is_ordered) return Demand::kAscending;
  const bool is_attention = name.starts_with("npu_fusion_attention") ||
                            is_one_of(name, "FlashAttentionScore flash_attention_score");
  const bool is_mask =
      is_attention && dtype && traits(*dtype).is_exact() && tensor.shape.size() > 1;
  return is_mask ? Demand::kHidesFuture : Demand::kNone;
}

std::vector<const TensorInfo*> tensors_of(const Record& record, bool are_outputs) {
  std::vector<const TensorInfo*> tensors;
  for (const Leaf& leaf : leaves(record)) {
    if (leaf.tensor != nullptr && leaf.is_output == are_outputs) tensors.push_back(leaf.tensor);
  }
  return tensors;
}

const TensorInfo* tensor_in(const Value::List& values, size_t at) {
  const auto* tensor =
      at < values.size() ? std::get_if<Value::Tensor>(&values[at].content) : nullptr;
  return tensor != nullptr ? tensor->get() : nullptr;
}

bool look_alike(const TensorInfo* a, const TensorInfo* b) {
  return a != nullptr && b != nullptr && a->shape == b->shape && a->dtype == b->dtype &&
         a->sketch == b->sketch;
}

// For each input, the first that may be the very same tensor. Both then list the summed gradient.
Json twins_of(const Record& forward, const Record& backward) {
  const std::vector<const TensorInfo*> inputs = tensors_of(forward, false);
  Json::Array twins;
  for (size_t at = 0; at < inputs.size(); ++at) {
    size_t first = tensor_in(backward.outputs, at) == nullptr ? at : 0;
    while (first < at &&
           !(look_alike(inputs[first], inputs[at]) &&
             look_alike(tensor_in(backward.outputs, first), tensor_in(backward.outputs, at)))) {
      ++first;
    }
    twins.emplace_back(first);
  }
  return twins;
}

class Describer {
 public:
  Describer(const RecordedCall& call, const RequestOptions& options, const Record& record)
      : call_(call), options_(options), record_(record) {}

  Json list(const Value::List& values, const std::string& prefix) {
    Json::Array items;
    for (const Value& item : values)
      items.push_back(value(item, prefix + std::to_string(items.size())));
    return items;
  }

  Json dict(const Value::Dict& members, const std::string& prefix) {
    Json::Object items;
    for (const auto& [key, member] : members) items.emplace_back(key, value(member, prefix + key));
    return items;
  }

  // Whether every tensor since the last call had its values.
  bool take_wholeness() { return std::exchange(is_whole_, true); }

 private:
  Json value(const Value& item, const std::string& slot) {
    if (const auto* items = std::get_if<Value::List>(&item.content)) {
      return Json::Object{{is_tuple(*items, slot) ? "tuple" : "list", list(*items, slot + ".")}};
    }
    if (const auto* members = std::get_if<Value::Dict>(&item.content)) {
      return Json::Object{{"dict", dict(*members, slot + ".")}};
    }
    if (const auto* info = std::get_if<Value::Tensor>(&item.content)) {
      return Json::Object{{"tensor", tensor(**info, slot)}};
    }
    const Json& plain = std::get<Json>(item.content);
    return plain.is_null() ? plain : Json::Object{{"plain", plain}};
  }

  // msprobe does not say. It matters only in an index, where x[0, 1] has fewer axes than x[[0, 1]].
  bool is_tuple(const Value::List& items, const std::string& slot) const {
    if (call_.is_ours) return std::ranges::count(record_.tuples, Json(slot)) > 0;
    // MindSpore takes a tuple wherever it takes a list, and often only that.
    if (slot != "input.1") return call_.framework == CheckedFramework::kMindSpore;
    const auto is_number = [](const Value& item) {
      const Json* plain = std::get_if<Json>(&item.content);
      return plain != nullptr && (*plain)["type"].text() == "int";
    };
    const TensorInfo* input = tensor_in(record_.args, 0);
    const TensorInfo* output = tensor_in(record_.outputs, 0);
    return bare_name(record_) != "__getitem__" || input == nullptr || output == nullptr ||
           !std::ranges::all_of(items, is_number) || output->shape.size() < input->shape.size();
  }

  Json tensor(const TensorInfo& info, const std::string& slot) {
    Json::Object out{{"dtype", torch_dtype(info.dtype)},
                     {"device", info.device},
                     {"requires_grad", info.requires_grad == true}};
    const Json& whole_shape = info.form["cut_from"];
    const bool is_cut = !whole_shape.is_null();
    out.emplace_back("shape", is_cut ? whole_shape : array_of(info.shape));
    if (!is_cut && info.strides.size() == info.shape.size())
      out.emplace_back("strides", array_of(info.strides));
    const Json place = is_cut || options_.rebuilds ? Json() : call_.locate(info);
    out.insert(out.end(), place.members().begin(), place.members().end());
    if (!place.is_null()) return out;
    is_whole_ = is_whole_ && !is_cut && element_count(info.shape) == 0;
    TensorInfo statistics = info;
    if (is_cut) statistics.norm.reset();
    if (is_cut) statistics.positions.clear();
    out.emplace_back("recipe", recipe_for(statistics, demand_on(bare_name(record_), slot, info),
                                          seed_from(slot_name(record_.name, slot), options_.seed)));
    return out;
  }

  const RecordedCall& call_;
  const RequestOptions& options_;
  const Record& record_;
  bool is_whole_ = true;
};

// "cuda", or nothing where the dump does not say.
std::string device_type(const Record& record) {
  std::string type;
  for (const Leaf& leaf : leaves(record)) {
    if (leaf.tensor == nullptr || (!type.empty() && type != "cpu")) continue;
    type = leaf.tensor->device.substr(0, leaf.tensor->device.find(':'));
  }
  return type;
}

Json backward_request(const RecordedCall& call, const RequestOptions& options, bool has_inputs) {
  const Record& record = *call.backward;
  Describer describer(call, options, record);
  Json::Object out{{"upstream", describer.list(record.args, "input.")}};
  out.emplace_back("has_inputs", describer.take_wholeness() && has_inputs);
  out.emplace_back("gradients", describer.list(record.outputs, "output."));
  out.emplace_back("has_outputs",
                   describer.take_wholeness() && record.has_outputs && !options.replays);
  if (call.is_ours) out.emplace_back("twins", twins_of(*call.forward, record));
  return out;
}

}  // namespace

CheckedFramework parse_framework(std::string_view name) {
  if (name == kNativeFramework) fail("a native program's recording has no calls to run again");
  const auto* found = std::ranges::find(kFrameworks, name);
  return static_cast<CheckedFramework>(found == kFrameworks.end() ? 0
                                                                  : found - kFrameworks.begin());
}

std::string_view framework_name(CheckedFramework framework) {
  return kFrameworks[static_cast<size_t>(framework)];
}

std::string_view bare_name(const Record& record) {
  const std::string_view subject = parse_name(record.name).subject;
  const size_t start = subject.starts_with("Aten.") ? 5 : subject.rfind('.') + 1;
  return subject.substr(start, subject.find('.', start) - start);
}

bool has_insides(const Record& forward) {
  const std::vector<const TensorInfo*> outputs = tensors_of(forward, true);
  const auto is_passed_on = [](const TensorInfo* tensor) { return !tensor->producer.empty(); };
  return !outputs.empty() && std::ranges::all_of(outputs, is_passed_on);
}

Json::Object request_for(const RecordedCall& call, const RequestOptions& options) {
  const Record& record = *call.forward;
  Describer describer(call, options, record);
  Json::Object out{{"name", record.name},
                   {"subject", parse_name(record.name).subject},
                   {"operator", call.is_ours ? Json(record.op) : Json()},
                   {"autocast", record.autocast},
                   {"device", device_type(record)},
                   {"settings", *call.settings},
                   {"seed", static_cast<int64_t>(seed_from(record.name, options.seed) >> 1)},
                   {"args", describer.list(record.args, "input.")},
                   {"kwargs", describer.dict(record.kwargs, "kwargs.")}};
  const bool has_inputs = describer.take_wholeness();
  out.emplace_back("has_inputs", has_inputs);
  out.emplace_back("outputs", describer.list(record.outputs, "output."));
  out.emplace_back("has_outputs",
                   describer.take_wholeness() && record.has_outputs && !options.replays);
  out.emplace_back("written", record.written);
  out.emplace_back("has_insides", has_insides(record));
  if (call.backward != nullptr)
    out.emplace_back("backward", backward_request(call, options, has_inputs));
  return out;
}

Json encoded_path(const Path& path) {
  std::string text;
  append_base64(text, path.string());
  return text;
}

std::string why_incomplete(const Record& forward) {
  if (!forward.has_inputs) return "Its inputs were not recorded.";
  for (const Json& entry : forward.opaque) {
    // With a generator it is random, which the replay finds out.
    if (entry.text().starts_with("output.") || entry.text().ends_with("Generator")) continue;
    return fmt::format("An argument was not recorded ({}).", entry.text());
  }
  for (const Leaf& leaf : leaves(forward)) {
    if (leaf.tensor == nullptr || leaf.is_output) continue;
    const TensorInfo& tensor = *leaf.tensor;
    if (!tensor.unread.empty())
      return fmt::format("{} was not read: {}.", leaf.slot, tensor.unread);
    if (tensor.type.ends_with("DTensor")) {
      return fmt::format("{} is a DTensor, whose operators may communicate.", leaf.slot);
    }
    if (tensor.form.members().size() > (tensor.form["cut_from"].is_null() ? 0 : 1)) {
      return fmt::format("{} is sparse, nested or quantised.", leaf.slot);
    }
  }
  return {};
}

std::string signature_of(const RecordedCall& call) {
  const Record& record = *call.forward;
  std::string text = fmt::format("{} {} {} {}", parse_name(record.name).subject, record.op,
                                 record.autocast, call.backward != nullptr);
  for (const Leaf& leaf : leaves(record)) {
    if (leaf.is_output) continue;
    text += leaf.tensor == nullptr
                ? fmt::format("|{}={}", leaf.slot, compact_json(*leaf.argument))
                : fmt::format("|{}={}{}{}{}", leaf.slot, leaf.tensor->dtype,
                              shape_text(leaf.tensor->shape), shape_text(leaf.tensor->strides),
                              leaf.tensor->requires_grad == true);
  }
  return text;
}

}  // namespace tensorprobe
