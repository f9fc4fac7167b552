// libtensorprobe.so: native.h, over the session.

#include <algorithm>
#include <array>
#include <exception>
#include <thread>
#include <unordered_map>

#include "tensorprobe/native.h"
#include "tensorprobe/native/session.h"

namespace tensorprobe::native {
namespace {

using by_hand::Session;
using by_hand::Side;

std::optional<tensorprobe::DType> own_dtype(DType dtype) {
  using enum tensorprobe::DType;
  constexpr std::array kDTypes{kFloat64,       kFloat32,        kFloat16,    kBFloat16,
                               kFloat8E4M3FN,  kFloat8E4M3FNUZ, kFloat8E5M2, kFloat8E5M2FNUZ,
                               kFloat8E8M0FNU, kInt8,           kInt16,      kInt32,
                               kInt64,         kUInt8,          kUInt16,     kUInt32,
                               kUInt64,        kBool,           kComplex64,  kComplex128};
  static_assert(kDTypes.size() == static_cast<size_t>(DType::kComplex128) + 1);
  const auto index = static_cast<size_t>(dtype);
  return index < kDTypes.size() ? std::optional(kDTypes[index]) : std::nullopt;
}

by_hand::Shown shown(const Tensor& tensor) {
  by_hand::Shown result{"native.Tensor", own_dtype(tensor.dtype), tensor.data, tensor.shape.numbers,
                        tensor.strides.numbers};
  if (!tensor.global_shape.numbers.empty() || !tensor.offset.numbers.empty())
    result.placement = {tensor.global_shape.numbers, tensor.offset.numbers};
  return result;
}

SourceLine line_of(const Source& source) {
  const auto text = [](const char* words) { return words != nullptr ? words : ""; };
  return {text(source.file), source.line, text(source.function)};
}

std::optional<int64_t> unless_default(int64_t number) {
  return number == -1 ? std::nullopt : std::optional(number);
}

// The session guards its own work. This is for the memory that it takes to get there.
template <typename Work>
void attempt(Session* session, Work work) noexcept {
  try {
    if (session != nullptr && !session->is_in_fork()) work();
  } catch (const std::exception&) {
    session->add_gap("a tensor");
  }
}

}  // namespace

struct Recorder::State {
  Session::PlacePtr innermost() {
    const std::scoped_lock lock(mutex);
    const auto found = scopes.find(std::this_thread::get_id());
    return found == scopes.end() ? nullptr : found->second.back();
  }

  static Session* session_of(const std::shared_ptr<State>& state) {
    return state ? state->session.get() : nullptr;
  }

  std::shared_ptr<Session> session;  // Null if nothing is recorded.
  std::string error;
  int exceptions = std::uncaught_exceptions();
  std::mutex mutex;
  std::unordered_map<std::thread::id, std::vector<Session::PlacePtr>> scopes;  // The open ones.
};

struct Scope::State {
  ~State() {
    attempt(recorder->session.get(), [&] {
      recorder->session->close(*place);
      const std::scoped_lock lock(recorder->mutex);
      std::erase(recorder->scopes[thread], place);
      if (recorder->scopes[thread].empty()) recorder->scopes.erase(thread);
    });
  }

  void add(Side side, std::string_view name, const Tensor& tensor) const noexcept {
    attempt(recorder->session.get(),
            [&] { recorder->session->add(*place, side, name, shown(tensor)); });
  }

  std::shared_ptr<Recorder::State> recorder;
  Session::PlacePtr place;
  std::thread::id thread = std::this_thread::get_id();
};

Scope::Scope() noexcept = default;
Scope::Scope(Scope&& other) noexcept = default;
Scope::~Scope() = default;

Scope& Scope::input(const Tensor& tensor) noexcept {
  if (state_) state_->add(Side::kInput, {}, tensor);
  return *this;
}

Scope& Scope::output(const Tensor& tensor) noexcept {
  if (state_) state_->add(Side::kOutput, {}, tensor);
  return *this;
}

Scope& Scope::parameter(std::string_view name, const Tensor& tensor) noexcept {
  if (state_) state_->add(Side::kParameter, name, tensor);
  return *this;
}

void Scope::close() noexcept { state_.reset(); }

bool Scope::is_recording() const noexcept {
  return state_ && state_->recorder->session->is_recording(state_->place.get());
}

Recorder::Recorder(std::string_view dump_path) noexcept
    : Recorder(Options{std::string(dump_path)}) {}

Recorder::Recorder(const Options& options) noexcept : state_(std::make_shared<State>()) {
  try {
    if (auto launch = by_hand::plan_launch({"c++", options.dump_path, options.config_path,
                                            options.task, unless_default(options.rank),
                                            unless_default(options.world_size)})) {
      state_->session = Session::make(std::move(*launch));
    }
  } catch (const std::exception& error) {
    state_->error = error.what();
    warn(state_->error + "; nothing is recorded");
  }
}

Recorder::Recorder(Recorder&& other) noexcept = default;

Recorder& Recorder::operator=(Recorder&& other) noexcept {
  if (this != &other) {
    const Recorder ended(std::move(*this));
    state_ = std::move(other.state_);
  }
  return *this;
}

Recorder::~Recorder() {
  if (Session* session = State::session_of(state_))
    session->end(std::uncaught_exceptions() <= state_->exceptions);
}

std::string_view Recorder::error() const noexcept {
  return state_ ? state_->error : std::string_view();
}

Scope Recorder::scope(std::string_view name, Source source) noexcept {
  Scope scope;
  attempt(State::session_of(state_), [&] {
    Session::PlacePtr place = state_->session->open(state_->innermost(), name, line_of(source));
    if (!place) return;
    scope.state_ = std::make_unique<Scope::State>();
    scope.state_->recorder = state_;
    scope.state_->place = place;
    const std::scoped_lock lock(state_->mutex);
    state_->scopes[scope.state_->thread].push_back(std::move(place));
  });
  return scope;
}

void Recorder::save(std::string_view name, const Tensor& tensor, Source source) noexcept {
  attempt(State::session_of(state_), [&] {
    const by_hand::Shown one = shown(tensor);
    state_->session->save(state_->innermost(), name, {&one, 1}, line_of(source));
  });
}

void Recorder::step() noexcept {
  if (Session* session = State::session_of(state_)) session->go_to_step(std::nullopt);
}

void Recorder::go_to_step(int64_t step) noexcept {
  if (Session* session = State::session_of(state_)) session->go_to_step(step);
}

bool Recorder::is_recording() const noexcept {
  Session* session = State::session_of(state_);
  return session != nullptr && session->is_recording(nullptr);
}

}  // namespace tensorprobe::native
