#include "tensorprobe/tensor/pt_search.h"

#include <algorithm>
#include <unordered_set>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"

namespace tensorprobe {
namespace {

using Kind = PickleNode::Kind;
using Nodes = std::vector<const PickleNode*>;

const PickleNode& item(const PickleNode& parent, size_t index, Kind kind) {
  if (index >= parent.items.size() || parent.items[index]->kind != kind) {
    fail("a tensor's description is damaged");
  }
  return *parent.items[index];
}

[[noreturn]] void refuse_call(std::string_view function) {
  fail("the file holds a call of {:.200} and not a plain tensor; it was not run", function);
}

// torch_npu's, for a tensor in one of Ascend's own layouts. Its storage is saved in the plain one.
bool is_npu_rebuild(std::string_view function) {
  return function.starts_with("torch_npu.") && function.ends_with("._rebuild_npu_tensor");
}

bool is_rebuild_from_type(std::string_view function) {
  return function == "torch._tensor._rebuild_from_type_v2" ||
         function == "torch._tensor._rebuild_from_type";
}

bool is_storage(const PickleNode& node) {
  return node.kind == Kind::kPersistent && !node.items[0]->items.empty() &&
         node.items[0]->items[0]->text == "storage";
}

// `typed` is for _rebuild_tensor_v2. Version 3 has untyped storage, and the dtype as an argument.
StoredTensor describe_plain(const PickleNode& arguments, bool typed, const PtArchive& archive) {
  const size_t metadata = typed ? 6 : 7;
  if (arguments.items.size() > metadata && arguments.items[metadata]->has_keys) {
    fail("the tensor has a pending conjugation or negation, which is not supported");
  }
  const PickleNode& storage = item(item(arguments, 0, Kind::kPersistent), 0, Kind::kTuple);
  if (storage.items.size() > 5 && storage.items[5]->kind != Kind::kOther) {
    fail("views of storages, from before PyTorch 0.4, are not supported");
  }
  const std::string_view type =
      (typed ? item(storage, 1, Kind::kGlobal) : item(arguments, 6, Kind::kGlobal)).text;
  const std::optional<DType> dtype = pickled_dtype(type);
  if (!dtype) fail("tensors of {:.200} are not supported", type);
  return {{},
          *dtype,
          unpickled_shape(item(arguments, 2, Kind::kTuple)),
          archive.locate(item(storage, 2, Kind::kText).text),
          unpickled_shape(item(arguments, 3, Kind::kTuple)),
          item(arguments, 1, Kind::kInteger).integer};
}

StoredTensor describe(const std::string& function, const PickleNode& arguments,
                      const PtArchive& archive, int depth = 0) {
  if (depth > kMostNesting) fail("nested more than {} deep", kMostNesting);
  const bool typed = function == "torch._utils._rebuild_tensor_v2" || is_npu_rebuild(function);
  if (typed || function == "torch._utils._rebuild_tensor_v3") {
    return describe_plain(arguments, typed, archive);
  }
  if (function.starts_with("torch._utils._rebuild_parameter") ||
      function == "torch._utils._rebuild_device_tensor_from_cpu_tensor") {
    const PickleNode& data = item(arguments, 0, Kind::kCall);
    return describe(data.items[0]->text, *data.items[1], archive, depth + 1);
  }
  if (!is_rebuild_from_type(function)) refuse_call(function);
  // A tensor with attributes: its function, its class, then that function's arguments.
  const std::string& inner = item(arguments, 0, Kind::kGlobal).text;
  if (inner.ends_with("_wrapper_subclass")) refuse_call(item(arguments, 1, Kind::kGlobal).text);
  return describe(inner, item(arguments, 2, Kind::kTuple), archive, depth + 1);
}

// Before protocol 4, a set is a call on a list.
const Nodes& members_of(const PickleNode& set) {
  const bool is_call = set.kind == Kind::kCall && !set.items[1]->items.empty();
  return is_call ? set.items[1]->items[0]->contents : set.contents;
}

class TensorSearch {
 public:
  TensorSearch(const PtArchive& archive, Objects objects)
      : archive_(archive), opens_objects_(objects == Objects::kOpened) {}

  PtContents run() {
    visit(archive_.root(), "");
    return std::move(found_);
  }

 private:
  // A pickle may refer to one part many times over.
  static constexpr size_t kMostVisits = 4'000'000;
  static constexpr size_t kLongestName = 1024;
  static constexpr size_t kMostKeys = 4;

  void count_visit() {
    if (++visits_ > kMostVisits || found_.entries.size() > kMostArchiveEntries) {
      fail("the pickle has too many parts");
    }
  }

  void visit(const PickleNode& node, const std::string& name) {
    count_visit();
    if (node.items.empty() && node.contents.empty()) return;
    // To pass over values that we cannot describe would let two checkpoints agree without them.
    if (opens_objects_ && is_storage(node)) {
      return add({.refusal = "it is a storage outside any tensor of a known kind"}, name);
    }
    if (open_.size() > kMostNesting) fail("nested more than {} deep", kMostNesting);
    if (!open_.insert(&node).second) return;
    if (node.kind == Kind::kTuple) visit_all(node.items, false, name);
    if (node.kind == Kind::kCall) visit_call(node, name);
    visit_all(node.contents, node.has_keys, name);
    open_.erase(&node);
  }

  void visit_all(const Nodes& nodes, bool has_keys, const std::string& name) {
    for (size_t index = has_keys ? 1 : 0; index < nodes.size(); index += has_keys ? 2 : 1) {
      visit_member(*nodes[index],
                   has_keys ? key_text(*nodes[index - 1], index / 2) : std::to_string(index), name);
    }
  }

  static std::string key_text(const PickleNode& key, size_t position) {
    if (key.kind == Kind::kText) return key.text.substr(0, kLongestName);
    return std::to_string(key.as_integer().value_or(static_cast<int64_t>(position)));
  }

  void visit_member(const PickleNode& node, const std::string& key, const std::string& name) {
    keys_.push_back(key);
    visit(node, (name.empty() ? key : name + "." + key).substr(0, kLongestName));
    keys_.pop_back();
  }

  void visit_call(const PickleNode& call, const std::string& name) {
    const std::string& function = call.items[0]->text;
    const bool is_array = opens_objects_ && (function.ends_with(".multiarray._reconstruct") ||
                                             function.ends_with(".numeric._frombuffer"));
    if (is_array || function.starts_with("torch._utils._rebuild_") ||
        is_rebuild_from_type(function) || is_npu_rebuild(function)) {
      return add(entry_of(call), name);
    }
    if (call.contents.empty() && found_.first_call.empty() &&
        function != "collections.OrderedDict") {
      found_.first_call = function.substr(0, kLongestName);
    }
    if (!opens_objects_) return;
    // Looking for an attribute passes all the others.
    if (call.state != nullptr) visits_ += call.state->contents.size() / 2;
    if (call["_modules"].kind != Kind::kOther) return visit_module(call, name);
    visit(*call.items[1], name);
    // Dicts with attributes for keys hold each value twice.
    if (call.state != nullptr && call.contents.empty()) visit(*call.state, name);
  }

  // Gives the names that state_dict() would.
  void visit_module(const PickleNode& module, const std::string& name) {
    visit(module["_parameters"], name);
    std::unordered_set<std::string_view> passing;
    for (const PickleNode* buffer : members_of(module["_non_persistent_buffers_set"])) {
      count_visit();
      passing.insert(buffer->text);
    }
    const Nodes& buffers = module["_buffers"].contents;
    for (size_t at = 1; at < buffers.size(); at += 2) {
      count_visit();
      if (passing.contains(buffers[at - 1]->text)) continue;
      visit_member(*buffers[at], key_text(*buffers[at - 1], at / 2), name);
    }
    if (!module_depth_) module_depth_ = keys_.size();
    const bool is_outermost = module_depth_ == keys_.size();
    visit(module["_modules"], name);
    if (is_outermost) module_depth_.reset();
  }

  PtEntry entry_of(const PickleNode& call) const {
    try {
      return {.tensor = describe(call.items[0]->text, *call.items[1], archive_)};
    } catch (const Error& error) {
      return {.refusal = error.what()};
    }
  }

  void add(PtEntry entry, const std::string& name) {
    entry.tensor.name = name;
    const size_t containers = module_depth_.value_or(keys_.empty() ? 0 : keys_.size() - 1);
    entry.keys.assign(keys_.begin(),
                      keys_.begin() + static_cast<ptrdiff_t>(std::min(containers, kMostKeys)));
    found_.entries.push_back(std::move(entry));
  }

  const PtArchive& archive_;
  bool opens_objects_;
  PtContents found_;
  std::vector<std::string> keys_;
  std::optional<size_t> module_depth_;  // The children of a module are not containers.
  std::unordered_set<const PickleNode*> open_;
  size_t visits_ = 0;
};

}  // namespace

void PtContents::refuse_as_empty() const {
  if (!first_call.empty()) refuse_call(first_call);
  fail("the file holds no tensor");
}

PtContents search_pt(const PtArchive& archive, Objects objects) {
  return TensorSearch(archive, objects).run();
}

Shape unpickled_shape(const PickleNode& node) {
  const PickleNode& tuple = node.kind == Kind::kCall ? item(*node.items[1], 0, Kind::kTuple) : node;
  if (tuple.kind != Kind::kTuple) fail("a tensor's description is damaged");
  if (tuple.items.size() > kMostAxes) fail("a shape has more than {} axes", kMostAxes);
  Shape shape;
  for (size_t axis = 0; axis < tuple.items.size(); ++axis) {
    shape.push_back(item(tuple, axis, Kind::kInteger).integer);
  }
  return shape;
}

}  // namespace tensorprobe
