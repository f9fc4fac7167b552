#pragma once

// Records what a program shows by hand, with no framework to watch. native.h and the Python module
// tensorprobe.native are its two faces.

#include <map>
#include <mutex>

#include "tensorprobe/capture/recorder.h"
#include "tensorprobe/native/launch.h"
#include "tensorprobe/native/source_files.h"

namespace tensorprobe::by_hand {

// A tensor, as the program describes it.
struct Shown {
  std::string_view type;
  std::optional<DType> dtype;
  const void* data;
  Shape shape;
  Shape strides;  // Empty for row-major.
  std::optional<Placement> placement;
};

enum class Side : uint8_t { kInput, kOutput, kParameter };

// Any thread may call any method. Only the constructor throws, and in a forked child none does
// anything.
class Session {
 public:
  // A scope that is open. It has a record in each step that it is used in.
  struct Place {
    std::shared_ptr<Place> parent;
    std::string path;
    SourceLine source;
    CallPtr call;
    bool is_closed = false;
  };
  using PlacePtr = std::shared_ptr<Place>;

  // Leaves alone one that a forked child has inherited, whose locks may be held.
  static std::shared_ptr<Session> make(Launch launch);

  // The code of a source line is read from its file. A null place is outside all scopes.
  PlacePtr open(const PlacePtr& parent, std::string_view name, SourceLine source) noexcept;
  void add(Place& place, Side side, std::string_view name, const Shown& tensor) noexcept;
  void close(Place& place) noexcept;
  void save(const PlacePtr& parent, std::string_view name, std::span<const Shown> tensors,
            const SourceLine& source) noexcept;
  void add_gap(const std::string& cause) noexcept;

  // Without a number, to the next.
  void go_to_step(std::optional<int64_t> step) noexcept;
  void end(bool finished) noexcept;

  bool is_recording(Place* place) noexcept;
  bool is_in_fork() const noexcept;

 private:
  explicit Session(Launch launch);

  template <typename Work>
  void guarded(Work work) noexcept;
  bool start();
  const CallPtr& call_of(Place& place);
  CallPtr begin(const CallSite& site, Place* parent, const SourceLine& source);
  int stack_of(const SourceLine& source, const Place* parent);
  Value read(const Call& call, std::string_view slot, Role role, const Shown& tensor,
             std::string parameter = {});
  void finish(Place& place);
  void finish_open_scopes();

  int process_;
  Run run_;
  std::mutex mutex_;  // Guards the members below.
  Recorder recorder_;
  std::optional<bool> is_on_;  // Unknown until something happens in the step.
  bool has_ended_ = false;
  std::vector<PlacePtr> open_;  // In the order of opening.
  std::map<std::string, int> stacks_;
  SourceFiles sources_;
};

}  // namespace tensorprobe::by_hand
