#include "tensorprobe/native/session.h"

#include <unistd.h>

#include <algorithm>
#include <cfenv>

#include "tensorprobe/base/error.h"
#include "tensorprobe/base/limits.h"
#include "tensorprobe/recording/native_names.h"

namespace tensorprobe::by_hand {
namespace {

// A program that recurses on its data may never run out of new stacks.
constexpr size_t kMostStacks = 50'000;

// An engine may trap on NaN, read the flags, or round in another direction.
class DefaultArithmetic {
 public:
  DefaultArithmetic() {
    std::fegetenv(&engines_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultArithmetic(const DefaultArithmetic&) = delete;
  DefaultArithmetic& operator=(const DefaultArithmetic&) = delete;
  ~DefaultArithmetic() { std::fesetenv(&engines_); }

 private:
  std::fenv_t engines_{};
};

std::string path_within(std::string_view outer, std::string_view name) {
  const bool is_whole = outer.empty() || (name.starts_with(outer) && name.size() > outer.size() &&
                                          name[outer.size()] == '.');
  if (is_whole) return std::string(name);
  return fmt::format("{}{}{}", outer, name.empty() ? "" : ".", name);
}

void require_readable(const Shown& tensor) {
  if (!tensor.dtype) fail("its dtype is unknown");
  if (tensor.shape.size() > kMostAxes) fail("it has more than {} axes", kMostAxes);
  if (!tensor.strides.empty() && tensor.strides.size() != tensor.shape.size()) {
    fail("its shape is {}, and its strides are {}", shape_text(tensor.shape),
         shape_text(tensor.strides));
  }
  if (element_count(tensor.shape) > 0 && tensor.data == nullptr) fail("its pointer is null");
}

Session::Place* still_open(Session::Place* place) {
  while (place != nullptr && place->is_closed) place = place->parent.get();
  return place;
}

}  // namespace

Session::Session(Launch launch)
    : process_(getpid()), run_(std::move(launch.run)), recorder_(std::move(launch.source)) {}

std::shared_ptr<Session> Session::make(Launch launch) {
  return {new Session(std::move(launch)), [](Session* session) {
            if (!session->is_in_fork()) delete session;
          }};
}

bool Session::is_in_fork() const noexcept { return getpid() != process_; }

template <typename Work>
void Session::guarded(Work work) noexcept {
  if (is_in_fork()) return;
  const DefaultArithmetic arithmetic;
  const std::scoped_lock lock(mutex_);
  if (has_ended_) return;
  try {
    try {
      work();
    } catch (const std::exception& error) {
      recorder_.output().add_gap(fmt::format("could not record {}", error.what()));
    }
    // A native program may die at any moment, and its last records tell where.
    recorder_.output().write_records();
  } catch (const std::exception&) {
    has_ended_ = true;  // There is not even the memory to say so. The step stays unfinished.
  }
}

bool Session::start() {
  if (!is_on_) is_on_ = recorder_.start(run_);
  return *is_on_ && recorder_.output().is_open();
}

int Session::stack_of(const SourceLine& source, const Place* parent) {
  std::vector<const SourceLine*> lines{&source};
  for (; parent != nullptr; parent = parent->parent.get()) lines.push_back(&parent->source);
  std::string key;
  for (const SourceLine* line : lines) key += fmt::format("{}:{}\n", line->file, line->line);
  if (const auto known = stacks_.find(key); known != stacks_.end()) return known->second;
  if (stacks_.size() >= kMostStacks) return -1;
  Frames frames;
  for (const SourceLine* line : lines) frames.push_back(frame_text(sources_.completed(*line)));
  return stacks_[key] = recorder_.output().add_stack(frames);
}

CallPtr Session::begin(const CallSite& site, Place* parent, const SourceLine& source) {
  CallPtr call = recorder_.begin(site, parent != nullptr ? call_of(*parent) : nullptr);
  call->record.grad_enabled = false;
  if (recorder_.config().extra_info && recorder_.wants(*call))
    call->record.stack = stack_of(source, parent);
  return call;
}

const CallPtr& Session::call_of(Place& place) {
  if (!place.call) {
    place.call = begin({RecordKind::kModule, kScopeClass, kScopeClass, place.path},
                       still_open(place.parent.get()), place.source);
  }
  return place.call;
}

Value Session::read(const Call& call, std::string_view slot, Role role, const Shown& tensor,
                    std::string parameter) {
  try {
    require_readable(tensor);
    TensorSource source{std::make_shared<TensorInfo>(), tensor.dtype};
    TensorInfo& info = *source.info;
    info = {std::string(tensor.type), std::string(traits(*tensor.dtype).name), tensor.shape};
    info.device = "cpu";
    info.strides = tensor.strides.empty() ? row_major_strides(tensor.shape) : tensor.strides;
    info.placement = tensor.placement;
    info.parameter = std::move(parameter);
    source.data = static_cast<const std::byte*>(tensor.data);
    const auto size = static_cast<int64_t>(traits(*tensor.dtype).size);
    for (const Cut& cut : recorder_.cut(info))
      source.data += cut.start * info.strides[cut.axis] * size;
    source.place = TensorPlace::of(reinterpret_cast<uintptr_t>(source.data), *tensor.dtype,
                                   info.shape, info.strides);
    recorder_.add_tensor(call, slot, role, source);
    // The memory is the program's again once this returns, so it cannot be borrowed.
    if (call.holds_values) {
      recorder_.live_check().hold(call, slot, role == Role::kInput, source,
                                  {.is_judged_later = true});
    }
    return {std::move(source.info)};
  } catch (const Error& error) {
    const std::string where = short_location(recorder_.output().source_of(call.record.stack));
    fail("{} of {}{}: {}", slot, call.stem, where.empty() ? "" : " at " + where, error.what());
  }
}

Session::PlacePtr Session::open(const PlacePtr& parent, std::string_view name,
                                SourceLine source) noexcept {
  PlacePtr place;
  guarded([&] {
    place = std::make_shared<Place>(
        Place{parent, path_within(parent ? parent->path : "", name), std::move(source)});
    open_.push_back(place);
    if (start()) call_of(*place);
  });
  return place;
}

void Session::add(Place& place, Side side, std::string_view name, const Shown& tensor) noexcept {
  guarded([&] {
    if (place.is_closed || !start()) return;
    Call& call = *call_of(place);
    Record& record = call.record;
    const Role role = side == Side::kOutput ? Role::kResult : Role::kInput;
    if (!recorder_.wants_values(call, role)) return;
    if (side == Side::kParameter) {
      if (std::ranges::count(record.parameters, name, &Value::Member::key) > 0) return;
      Value value = read(call, fmt::format("parameters.{}", name), role, tensor,
                         fmt::format("{}{}{}", place.path, place.path.empty() ? "" : ".", name));
      record.parameters.push_back({std::string(name), std::move(value)});
      return;
    }
    Value::List& list = side == Side::kInput ? record.args : record.outputs;
    const std::string slot =
        fmt::format("{}.{}", side == Side::kInput ? "input" : "output", list.size());
    list.push_back(read(call, slot, role, tensor));
    // If the program dies in the scope, this is what it was working on.
    if (side == Side::kInput) recorder_.finish(call, Finality::kDraft);
  });
}

void Session::finish(Place& place) {
  if (const CallPtr call = std::exchange(place.call, nullptr)) recorder_.finish(*call);
}

void Session::close(Place& place) noexcept {
  guarded([&] {
    place.is_closed = true;
    finish(place);
    std::erase_if(open_, [&](const PlacePtr& other) { return other.get() == &place; });
  });
}

void Session::save(const PlacePtr& parent, std::string_view name, std::span<const Shown> tensors,
                   const SourceLine& source) noexcept {
  guarded([&] {
    if (!start()) return;
    const std::string subject = fmt::format("{}{}", kSavedPrefix, name);
    const CallPtr call =
        begin({RecordKind::kCall, subject, name}, still_open(parent.get()), source);
    Value::List& outputs = call->record.outputs;
    for (const Shown& tensor : tensors) {
      if (!recorder_.wants_values(*call, Role::kResult)) break;
      outputs.push_back(
          read(*call, fmt::format("output.{}", outputs.size()), Role::kResult, tensor));
    }
    recorder_.finish(*call);
  });
}

void Session::add_gap(const std::string& cause) noexcept {
  guarded([&] {
    if (start()) throw Error(cause);
  });
}

void Session::finish_open_scopes() {
  std::for_each(open_.rbegin(), open_.rend(), [&](const PlacePtr& place) { finish(*place); });
}

void Session::go_to_step(std::optional<int64_t> step) noexcept {
  guarded([&] {
    if (step && *step < 0) fail("step {}: steps count from 0", *step);
    if (step == recorder_.step()) return;
    finish_open_scopes();
    is_on_.reset();
    recorder_.go_to_step(step.value_or(recorder_.step() + 1));
  });
}

void Session::end(bool finished) noexcept {
  guarded([&] {
    has_ended_ = true;
    finish_open_scopes();
    recorder_.close(finished);
    recorder_.abandon();  // Another recorder may want the folder.
  });
}

bool Session::is_recording(Place* place) noexcept {
  bool is_wanted = false;
  guarded([&] {
    if (place != nullptr) {
      is_wanted = !place->is_closed && start() && recorder_.wants(*call_of(*place));
    } else {
      // Asking must not open a step, which would stay empty.
      is_wanted = is_on_ ? start()
                         : recorder_.selects_step() && recorder_.config().ranks.contains(run_.rank);
    }
  });
  return is_wanted;
}

}  // namespace tensorprobe::by_hand
