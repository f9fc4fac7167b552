#include "gradients.h"

#include <algorithm>

#include "../python_calls.h"
#include "tensorprobe/base/hash.h"

namespace nb = nanobind;

namespace tensorprobe::bindings {
namespace {

constexpr size_t kMostSharedHooks = size_t{1} << 14;

// Null where there is none.
nb::handle gradient_at(nb::handle gradients, size_t position) {
  if (position >= static_cast<size_t>(PyTuple_GET_SIZE(gradients.ptr()))) return {};
  const nb::handle gradient = PyTuple_GET_ITEM(gradients.ptr(), position);
  return gradient.is_none() ? nb::handle() : gradient;
}

}  // namespace

void Gradients::follow(const CallPtr& call, Boundary boundary, bool is_leaf_call) {
  if (boundary.crossings.empty()) return;
  auto followed = std::make_shared<Followed>(Followed{
      call, order_++, boundary.first_node, boundary.input_count, boundary.output_count, 0});
  std::vector<bool> has_share(boundary.input_count);
  for (const Crossing& crossing : boundary.crossings) {
    followed->exit_count += crossing.outgoing.empty() ? 0 : 1;
    for (const Tap& tap : crossing.outgoing) {
      if (has_share[tap.slot]) followed->summed_slots.push_back(tap.slot);
      has_share[tap.slot] = true;
    }
  }
  if (!is_leaf_call) followed->exit_count = -1;
  for (Crossing& crossing : boundary.crossings) attach(crossing, followed);
}

void Gradients::attach(Crossing& crossing, const std::shared_ptr<Followed>& followed) {
  static const Name register_hook("register_hook");
  static const Name register_prehook("register_prehook");
  const nb::handle node = crossing.node.object;
  Hook::Visit visit{followed, std::move(crossing.incoming), std::move(crossing.outgoing)};
  const uint64_t key =
      mixed(mixed(0, crossing.number), std::hash<std::thread::id>()(std::this_thread::get_id()));
  if (const auto known = hooks_.find(key); known != hooks_.end()) {
    const std::shared_ptr<Hook> shared = known->second.lock();
    if (shared && shared->node_type == node.type().ptr()) {
      shared->visits.push_back(std::move(visit));
      return;
    }
  }

  auto hook = std::make_shared<Hook>(Hook{weak_from_this(), crossing.number, node.type().ptr()});
  const Hook::Visit& first = hook->visits.emplace_back(std::move(visit));
  // A built-in node leaves its gradients as they came, so one hook after it sees both sides.
  // But a device's overflow flag must be read before the node as well.
  if (!watch_.looks_before_nodes() && !watch_.api.is_custom(crossing.node)) {
    if (hooks_.size() >= kMostSharedHooks) hooks_.clear();
    hooks_[key] = hook;
    register_hook.call(node, nb::cast(HookHandle{hook, true}));
    return;
  }
  if (!first.incoming.empty()) register_prehook.call(node, nb::cast(HookHandle{hook, true}));
  if (!first.outgoing.empty()) register_hook.call(node, nb::cast(HookHandle{hook, false}));
}

void Gradients::on_node(const Hook& hook, nb::handle incoming, nb::handle outgoing) {
  if (hook.visits.front().followed->order < first_of_step_) return;
  if (watch_.is_traced()) return;
  watch_.guarded([&] {
    const int64_t pass = watch_.backward_pass();
    reach(hook.number, pass);
    for (size_t index = hook.visits.size(); incoming.is_valid() && index-- > 0;) {
      come_in(hook.visits[index], incoming, pass);
    }
    const nb::object given =
        outgoing.is_valid() ? watch_.api.aligned(hook.number, outgoing) : nb::object();
    for (size_t index = 0; given.is_valid() && index < hook.visits.size(); ++index) {
      go_out(hook.visits[index], given, pass);
    }
  });
}

Gradients::OpenPtr Gradients::find_open(const Followed& followed, int64_t pass) const {
  const auto found = std::find_if(open_.rbegin(), open_.rend(), [&](const OpenPtr& open) {
    return open->followed.get() == &followed && open->pass == pass;
  });
  return found == open_.rend() ? nullptr : *found;
}

Gradients::OpenPtr Gradients::open(const std::shared_ptr<Followed>& followed, int64_t pass) {
  if (OpenPtr known = find_open(*followed, pass)) return known;
  if (std::ranges::count(passes_, pass) == 0) {
    passes_.push_back(pass);
    watch_.api.after_backward_pass(nb::cpp_function([weak = weak_from_this(), pass] {
      const std::shared_ptr<Gradients> self = weak.lock();
      if (!self) return;
      std::erase(self->passes_, pass);
      self->watch_.guarded(
          [&] { self->close_if([&](const Open& open) { return open.pass == pass; }); });
    }));
  }
  const CallPtr record =
      watch_.begin_gradient(followed->call, followed->output_count, followed->input_count);
  return open_.emplace_back(
      std::make_shared<Open>(Open{followed, record, pass, std::this_thread::get_id()}));
}

nb::object Gradients::shaped(nb::handle gradient, const Tap& tap) const {
  if (!tap.window.is_valid() && !tap.dtype.is_valid()) return nb::borrow(gradient);
  return watch_.api.bridge.attr("shaped")(gradient, tap.window.is_valid() ? tap.window : tap.dtype);
}

void Gradients::come_in(const Hook::Visit& visit, nb::handle gradients, int64_t pass) {
  for (const Tap& tap : visit.incoming) {
    const nb::handle gradient = gradient_at(gradients, tap.position);
    if (!gradient.is_valid()) continue;
    const OpenPtr state = open(visit.followed, pass);
    if (std::ranges::count(state->arrived, tap.slot) > 0) continue;
    state->arrived.push_back(tap.slot);
    watch_.set_gradient(*state->record, false, tap.slot, shaped(gradient, tap));
  }
}

void Gradients::go_out(const Hook::Visit& visit, nb::handle gradients, int64_t pass) {
  const OpenPtr state = visit.outgoing.empty() ? nullptr : find_open(*visit.followed, pass);
  if (!state) return;
  for (const Tap& tap : visit.outgoing) {
    const nb::handle gradient = gradient_at(gradients, tap.position);
    if (!gradient.is_valid() || !watch_.wants_outgoing(*state->record)) continue;
    if (std::ranges::count(visit.followed->summed_slots, tap.slot) == 0) {
      watch_.set_gradient(*state->record, true, tap.slot, shaped(gradient, tap));
      continue;
    }
    auto sum = std::ranges::find(state->sums, tap.slot, &std::pair<size_t, nb::object>::first);
    if (sum == state->sums.end()) sum = state->sums.emplace(sum, tap.slot, nb::none());
    sum->second = watch_.api.added(sum->second, shaped(gradient, tap));
  }
  if (++state->exits_passed == visit.followed->exit_count) {
    close_if([&](const Open& open) { return &open == state.get(); });
  }
}

void Gradients::reach(uint64_t node_number) { reach(node_number, watch_.backward_pass()); }

void Gradients::reach(uint64_t node_number, int64_t pass) {
  const std::thread::id thread = std::this_thread::get_id();
  close_if([&](const Open& open) {
    return open.pass == pass && open.thread == thread && open.followed->first_node > node_number;
  });
}

template <typename Predicate>
void Gradients::close_if(Predicate is_done) {
  std::vector<OpenPtr> done;
  std::erase_if(open_, [&](const OpenPtr& open) {
    if (!is_done(*open)) return false;
    done.push_back(open);
    return true;
  });
  std::ranges::sort(done, {}, [](const OpenPtr& open) {
    return std::pair(~open->followed->first_node, open->followed->order);
  });
  for (const OpenPtr& state : done) {
    for (const auto& [slot, total] : state->sums) {
      watch_.set_gradient(*state->record, true, slot, total);
    }
    watch_.finish_gradient(*state->record);
  }
}

void Gradients::flush() {
  close_if([](const Open& /*open*/) { return true; });
}

void Gradients::forget() {
  open_.clear();
  passes_.clear();
  hooks_.clear();
  first_of_step_ = order_;
}

}  // namespace tensorprobe::bindings
