#include "shard_flow.h"

#include <algorithm>
#include <array>

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

// Longer lists are data.
constexpr Py_ssize_t kMostItems = 256;

bool is_sequence(nb::handle value) {
  return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr());
}

// Calls visit on the items of a list or a tuple, or else on the value itself.
template <typename Visit>
void for_each_item(nb::handle value, Visit visit) {
  if (!is_sequence(value)) return visit(value);
  for (Py_ssize_t at = 0; at < std::min(kMostItems, Py_SIZE(value.ptr())); ++at) {
    visit(nb::borrow(PySequence_Fast_GET_ITEM(value.ptr(), at)));
  }
}

nb::handle keyword(nb::handle kwargs, const char* name) {
  PyObject* value = kwargs.is_none() ? nullptr : PyDict_GetItemString(kwargs.ptr(), name);
  return value != nullptr ? value : Py_None;
}

std::optional<int64_t> whole_number(nb::handle value) {
  if (!PyLong_CheckExact(value.ptr())) return std::nullopt;
  int overflow = 0;
  return PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
}

// A DTensor's is that of the whole. It is empty for a parameter that is not initialised.
Shape shape_of(nb::handle tensor) {
  static const Name shape("shape");
  const nb::object extents = shape.try_of(tensor);
  return extents.is_valid() ? to_shape(extents) : Shape();
}

std::optional<Subscript> to_subscript(nb::handle item) {
  using enum Subscript::Kind;
  if (item.is_none()) return Subscript{kNone};
  if (item.is(Py_Ellipsis)) return Subscript{kEllipsis};
  if (whole_number(item)) return Subscript{kNumber};
  if (!PySlice_Check(item.ptr())) return std::nullopt;
  const auto* slice = reinterpret_cast<PySliceObject*>(item.ptr());
  const auto start = slice->start == Py_None ? 0 : whole_number(slice->start);
  const auto step = slice->step == Py_None ? 1 : whole_number(slice->step);
  if (!start || !step || *step < 1) return std::nullopt;
  return Subscript{kSlice, *start, *step};
}

// Turns a call's arguments into an Operation.
class ArgumentReader {
 public:
  ArgumentReader(const Framework& api, ShardTable& table, ShardRule rule)
      : api_(api), table_(table) {
    operation.rule = rule;
    operation.swaps_two_axes = api.name == "pytorch";
  }

  // False if no operand is a shard, or the arguments are beyond the rule.
  bool read(nb::handle args, nb::handle kwargs) {
    using enum ShardRule;
    const ShardRule rule = operation.rule;
    for (const char* name : {"input", "query", "tensors"}) add(keyword(kwargs, name));
    for (const nb::handle value : args) add(value);
    // In any other call, the meaning of an operand goes by its position.
    const size_t positional = operation.operands.size();
    if (!kwargs.is_none()) add_other_tensors(kwargs);
    const bool needs_positions = rule == kLinear || rule == kEmbedding || rule == kCopy;
    if (needs_positions && positional < 2) return false;
    if (rule == kProduct && positional != operation.operands.size()) return false;
    if (!is_understood_ || shards_.empty()) return false;
    for (const char* name : {"dim", "dims", "axis", "dim0", "dim1"}) add(keyword(kwargs, name));
    return rule != kIndex || read_subscripts(args);
  }

  Operation operation;

 private:
  void add(nb::handle value) {
    for_each_item(value, [&](nb::handle item) {
      if (const auto number = whole_number(item)) operation.numbers.push_back(*number);
      if (api_.is_tensor(item)) add_tensor(item);
    });
  }

  void add_other_tensors(nb::handle kwargs) {
    constexpr std::array<std::string_view, 3> kNoFurtherOperands{"input", "query", "out"};
    for (const auto [key, value] : nb::borrow<nb::dict>(kwargs)) {
      if (api_.is_tensor(value) && std::ranges::count(kNoFurtherOperands, to_text(key)) == 0) {
        add_tensor(value);
      }
    }
  }

  void add_tensor(nb::handle tensor) {
    const auto spot = is_understood_ ? table_.spot_of(tensor) : std::nullopt;
    is_understood_ = spot.has_value();
    if (!spot) return;
    ShardPtr shard = table_.find(*spot);
    operation.operands.push_back({spot->shape, shard.get()});
    if (shard) shards_.push_back(std::move(shard));
  }

  bool read_subscripts(nb::handle args) {
    if (PyTuple_GET_SIZE(args.ptr()) != 2) return false;
    const nb::handle index = PyTuple_GET_ITEM(args.ptr(), 1);
    bool is_basic = !PyList_Check(index.ptr());
    for_each_item(index, [&](nb::handle item) {
      const std::optional<Subscript> subscript = to_subscript(item);
      is_basic = is_basic && subscript;
      if (subscript) operation.subscripts.push_back(*subscript);
    });
    return is_basic;
  }

  const Framework& api_;
  ShardTable& table_;
  std::vector<ShardPtr> shards_;
  bool is_understood_ = true;
};

ShardPtr shared(std::optional<Shard> shard) {
  return shard ? std::make_shared<Shard>(std::move(*shard)) : nullptr;
}

}  // namespace

// A layer that is tied to another is handed that one's weight.
Shape ShardFlow::weight_of(const KnownModule& module, nb::handle args, nb::handle kwargs) const {
  const Framework& api = session_.api;
  nb::object weight = nb::borrow(keyword(kwargs, "weight"));
  if (weight.is_none() && PyTuple_GET_SIZE(args.ptr()) > 1) weight = args[1];
  api.for_each_member(module.module, Members::kParameters,
                      [&](const std::string& name, nb::handle tensor) {
                        if (name == "weight") weight = nb::borrow(tensor);
                      });
  return api.is_tensor(weight) ? shape_of(weight) : Shape();
}

void ShardFlow::place_parameters(const KnownModule& module) {
  const Shape weight = weight_of(module, nb::tuple(), nb::none());
  const std::string prefix = module.path.empty() ? "" : module.path + ".";
  session_.api.for_each_member(
      module.module, Members::kParameters, [&](const std::string& name, nb::handle tensor) {
        const Shape shape = shape_of(tensor);
        const std::optional<AxisSplit> split = module.hint->of_parameter(name, shape, weight);
        if (!split) return;
        const ShardPtr shard = shared(shard_of(shape, *split, session_.recorder.split().share()));
        if (!shard) return session_.recorder.split().note_misfit(prefix + name, shape, *split);
        table_.set_parameter(prefix + name, shard);
        // A tied parameter goes by the name that it got first.
        if (const std::string* first = session_.reader.name_of(tensor)) {
          table_.set_parameter(*first, shard);
        }
        table_.set(tensor, shard);
      });
}

void ShardFlow::place_values(const KnownModule& module, HintedSplit split_of, const Shape& weight,
                             nb::handle args, nb::handle kwargs) {
  const auto place = [&](const std::string& slot, nb::handle value) {
    const auto spot = session_.api.is_tensor(value) ? table_.spot_of(value) : std::nullopt;
    const auto split =
        spot ? (module.hint.get()->*split_of)(slot, spot->shape, weight) : std::nullopt;
    if (!split || element_count(spot->shape) == 0) return;
    const ShardPtr shard = shared(shard_of(spot->shape, *split, session_.recorder.split().share()));
    if (shard) return table_.set(*spot, shard);
    session_.recorder.split().note_misfit("a tensor of " + module.path, spot->shape, *split);
  };
  size_t position = 0;
  for_each_item(args, [&](nb::handle value) { place(std::to_string(position++), value); });
  if (!PyDict_Check(kwargs.ptr())) return;
  for (const nb::handle item : checked(PyDict_Items(kwargs.ptr())))
    place(to_text(item[0]), item[1]);
}

void ShardFlow::enter_module(const KnownModule& module, nb::handle args, nb::handle kwargs) {
  place_parameters(module);  // Their memory may have moved, or FSDP2 may have gathered them.
  place_values(module, &ModuleHint::of_input, weight_of(module, args, kwargs), args, kwargs);
}

void ShardFlow::leave_module(const KnownModule& module, nb::handle args, nb::handle kwargs,
                             nb::handle result) {
  if (module.hint) {
    place_values(module, &ModuleHint::of_output, weight_of(module, args, kwargs), result, result);
  } else if (const ShardRule rule = rule_of_module(module.qualified);
             rule != ShardRule::kNone && !session_.recorder.config().records_calls()) {
    apply(rule, true, args, kwargs, result);
  }
}

// A buffer that began as a copy of this rank's shard may be filled with another rank's.
void ShardFlow::enter_collective(const Operator& op, nb::handle args, nb::handle kwargs) {
  if (op.subject.ends_with("send") || op.subject.ends_with("reduce")) return;
  const auto forget = [&](nb::handle value) {
    if (session_.api.is_tensor(value)) table_.set(value, nullptr);
  };
  bool is_first = true;
  for (const nb::handle value : args) {
    if (std::exchange(is_first, false) || is_sequence(value)) for_each_item(value, forget);
  }
  if (kwargs.is_none()) return;
  for (const nb::handle value : checked(PyDict_Values(kwargs.ptr()))) for_each_item(value, forget);
}

void ShardFlow::leave_call(const Operator& op, nb::handle args, nb::handle kwargs,
                           nb::handle result) {
  if (op.subject.empty() || op.has_insides || op.is_collective) return;
  using enum ShardRule;
  const ShardRule rule = op.hazard == Hazard::kNone ? rule_of_call(op.subject) : kNone;
  // What its operand was before is gone by now.
  if (op.writes_first && rule != kElementwise && rule != kCopy) return;
  // A buffer that is filled anew is no longer what it was. Any other write moves no element.
  const bool is_refilled = rule == kCopy || !keyword(kwargs, "out").is_none();
  if (rule != kNone || is_refilled) apply(rule, !is_refilled, args, kwargs, result);
}

void ShardFlow::apply(ShardRule rule, bool keeps_known, nb::handle args, nb::handle kwargs,
                      nb::handle result) {
  ArgumentReader reader(session_.api, table_, rule);
  bool follows = rule != ShardRule::kNone && reader.read(args, kwargs);
  if (!follows && keeps_known) return;
  std::vector<ShardTable::Spot> spots;
  for_each_item(result, [&](nb::handle item) {
    auto spot = session_.api.is_tensor(item) ? table_.spot_of(item) : std::nullopt;
    follows = follows && spot;
    if (!spot) return;
    reader.operation.results.push_back(spot->shape);
    spots.push_back(std::move(*spot));
  });
  for (size_t at = 0; at < spots.size(); ++at) {
    const ShardPtr shard = follows ? shared(shard_of_result(reader.operation, at)) : nullptr;
    // Views that differ only in their axes of one element cannot be told apart.
    const ShardPtr known = shard && keeps_known ? table_.find(spots[at]) : nullptr;
    const bool is_contested = known && known->placement() != shard->placement();
    table_.set(spots[at], is_contested ? nullptr : shard);
  }
}

void ShardFlow::note_for_gradients(std::span<const Seen> tensors, std::vector<ShardPtr>& shards) {
  for (size_t at = 0; at < tensors.size(); ++at) {
    if (at < shards.size() && shards[at]) continue;
    if (ShardPtr shard = table_.find(tensors[at].tensor)) {
      shards.resize(tensors.size());
      shards[at] = std::move(shard);
    }
  }
}

}  // namespace tensorprobe::bindings
