#pragma once

// Records a C++ program's tensors, for `tensorprobe compare` to hold against PyTorch or another
// such program. This is the library's only public header. It needs C++17; see docs/native.md.
//
//   namespace tp = tensorprobe::native;
//   tp::Recorder recorder("target");
//   {
//     tp::Scope scope = recorder.scope("layers.0");  // The path of a PyTorch module.
//     scope.input({x, {rows, width}});
//     run_layer(x, y);
//     scope.output({y, {rows, width}});
//   }
//   recorder.save("logits", {logits, {rows, words}});
//   recorder.step();
//
// No call of a Recorder or a Scope throws, and any thread may make one. What goes wrong is said
// once on standard error, and marks the recording as incomplete.

#include <complex>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace tensorprobe::native {

// The numbers are part of the library's binary interface, so new dtypes go last.
enum class DType : uint8_t {
  kFloat64,
  kFloat32,
  kFloat16,
  kBFloat16,
  kFloat8E4M3FN,
  kFloat8E4M3FNUZ,
  kFloat8E5M2,
  kFloat8E5M2FNUZ,
  kFloat8E8M0FNU,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kBool,
  kComplex64,
  kComplex128,
};

// A number for each axis, the outermost first: `{rows, 64}`, or any container of integers.
struct Axes {
  Axes() = default;
  // NOLINTNEXTLINE(modernize-use-constraints): engines may be C++17.
  template <typename... Numbers, std::enable_if_t<(std::is_integral_v<Numbers> && ...), int> = 0>
  Axes(Numbers... each) : numbers{static_cast<int64_t>(each)...} {}
  template <typename List, typename = decltype(std::begin(std::declval<const List&>()))>
  Axes(const List& list) : numbers(std::begin(list), std::end(list)) {}

  std::vector<int64_t> numbers;
};

// Borrowed host memory. It is read during the call that is given it, and never written.
struct Tensor {
  // Strides count elements. Without them, the last axis is contiguous and nothing is padded.
  Tensor(const void* first, DType type, Axes extents, Axes steps = {})
      : data(first), dtype(type), shape(std::move(extents)), strides(std::move(steps)) {}

  // For float, double, bool, integers and std::complex.
  template <typename Element>
  Tensor(const Element* first, Axes extents, Axes steps = {})
      : Tensor(first, dtype_of<Element>(), std::move(extents), std::move(steps)) {}

  // The same values, as the block at `start` within a tensor of the shape `whole`: one rank's
  // shard, or one token's row.
  Tensor part_of(Axes whole, Axes start) const {
    Tensor part = *this;
    part.global_shape = std::move(whole);
    part.offset = std::move(start);
    return part;
  }

  const void* data;
  DType dtype;
  Axes shape;
  Axes strides;
  Axes global_shape;
  Axes offset;

 private:
  template <typename T>
  static constexpr DType dtype_of() {
    if constexpr (std::is_same_v<T, bool>) {
      return DType::kBool;
    } else if constexpr (std::is_integral_v<T> && sizeof(T) <= 8) {
      const DType byte = std::is_signed_v<T> ? DType::kInt8 : DType::kUInt8;
      return static_cast<DType>(static_cast<size_t>(byte) + (sizeof(T) == 8 ? 3 : sizeof(T) / 2));
    } else if constexpr (std::is_same_v<T, float> || std::is_same_v<T, double>) {
      return sizeof(T) == 4 ? DType::kFloat32 : DType::kFloat64;
    } else {
      static_assert(
          std::is_same_v<T, std::complex<float>> || std::is_same_v<T, std::complex<double>>,
          "name the dtype, as in {pointer, DType::kBFloat16, {rows, columns}}");
      return sizeof(T) == 8 ? DType::kComplex64 : DType::kComplex128;
    }
  }
};

// The line that a finding names: by default, the caller's. A helper of your own passes its
// caller's on, if it takes a last parameter `Source source = Source::here()`.
struct Source {
  static constexpr Source here(const char* file = __builtin_FILE(), int line = __builtin_LINE(),
                               const char* function = __builtin_FUNCTION()) {
    return {file, line, function};
  }

  const char* file;
  int line;
  const char* function;
};

// Under `tensorprobe run`, the command's settings take the place of the first three.
struct Options {
  std::string dump_path;    // Where to record. With no config_path either, nothing is recorded.
  std::string config_path;  // A config.json. The other options override its keys.
  std::string task;         // "statistics" by default. "tensor" also saves every tensor.
  int64_t rank = -1;        // By default that of torchrun, MPI or Slurm, or else 0.
  int64_t world_size = -1;
};

// One call of a module, from its making to its destruction. What a thread records meanwhile is
// inside it. Each tensor is optional, and there may be several inputs and outputs.
class __attribute__((visibility("default"))) Scope {
 public:
  Scope() noexcept;  // One that records nothing.
  Scope(Scope&& other) noexcept;
  Scope& operator=(Scope&&) = delete;  // The new one would have been opened inside the old.
  ~Scope();

  Scope& input(const Tensor& tensor) noexcept;
  Scope& output(const Tensor& tensor) noexcept;
  Scope& parameter(std::string_view name, const Tensor& tensor) noexcept;  // Such as "weight".

  // Ends it before its destruction.
  void close() noexcept;

  // Whether its tensors are wanted, and so worth copying from a device.
  bool is_recording() const noexcept;

 private:
  friend class Recorder;
  struct State;
  std::unique_ptr<State> state_;
};

class __attribute__((visibility("default"))) Recorder {
 public:
  explicit Recorder(std::string_view dump_path = {}) noexcept;
  explicit Recorder(const Options& options) noexcept;
  Recorder(Recorder&& other) noexcept;
  Recorder& operator=(Recorder&& other) noexcept;
  ~Recorder();  // Ends the last step, as unfinished if an exception is on its way.

  // Why the settings were refused, in which case nothing is recorded. Else empty.
  std::string_view error() const noexcept;

  // Its path is that of the scope around it, a dot, and `name`, unless `name` begins that way
  // itself. The whole model's name is empty.
  [[nodiscard]] Scope scope(std::string_view name = {}, Source source = Source::here()) noexcept;

  // It pairs with the value that PyTorch's save() is given under this name, or else with the
  // output of the module at this path.
  void save(std::string_view name, const Tensor& tensor, Source source = Source::here()) noexcept;

  // Writes the step's files, and goes on to the next step, or to the one with this number.
  void step() noexcept;
  void go_to_step(int64_t step) noexcept;

  // Whether the settings select this step and rank.
  bool is_recording() const noexcept;

 private:
  friend class Scope;
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tensorprobe::native
