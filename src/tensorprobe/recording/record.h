#pragma once

// What a recording holds. docs/format.md gives the stored form of each field.

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "tensorprobe/base/json.h"
#include "tensorprobe/tensor/view.h"

namespace tensorprobe {

struct TensorInfo {
  std::string type;   // "torch.Tensor".
  std::string dtype;  // "torch.float32".
  Shape shape;
  std::optional<Number> max;
  std::optional<Number> min;
  std::optional<Number> mean;
  std::optional<Number> norm;
  std::optional<bool> requires_grad;
  std::string checksum;
  std::string data_name;  // The tensor's file, if it was saved.
  Json distribution;      // Of a DTensor: an object of device_mesh and placements.

  // The rest is absent from msprobe's dumps.
  std::string device;
  Shape strides;
  std::optional<Placement> placement;
  std::string producer;   // "<record>.<slot>", or empty where unknown.
  std::string parameter;  // Its name in the model, if it is a parameter or a buffer.
  std::string unread;     // Why the values were not read, if they were not.
  Json form;              // An object that says how an unusual tensor is laid out, or was cut.
  int64_t nan_count = 0;
  int64_t inf_count = 0;
  int64_t masked_count = 0;
  std::vector<double> sketch;
  std::vector<double> positions;  // Empty unless values were left out of the sketch.
  double kept_norm = 0;           // Set with `positions`.
};

// An argument or a result. Anything but a tensor or a container is kept in its stored form.
struct Value {
  using Tensor = std::shared_ptr<const TensorInfo>;
  using List = std::vector<Value>;
  struct Member;
  using Dict = std::vector<Member>;

  std::variant<Json, Tensor, List, Dict> content;
};

struct Value::Member {
  std::string key;
  Value value;
};

enum class RecordKind : uint8_t {
  kCall,
  kModule,
  kParameterGradients,
  kUpdate,   // What an optimizer did to one parameter.
  kInputs,   // What a root module was given.
  kOutputs,  // What it returned, at a level without module records.
  kBuffers,  // A root module's buffers when the step began.
  kSaved,    // A value that the program passed to save(). It is the one output.
};

enum class Phase : uint8_t { kInput, kForward, kBackward, kOptimizer };
std::string_view phase_name(Phase phase);

struct Record {
  std::string name;
  RecordKind kind = RecordKind::kCall;
  bool is_gradient = false;  // The backward record of a call or a module.
  Phase phase = Phase::kForward;
  std::string op;       // The qualified operator, module class or optimizer class.
  std::string module;   // The path of the module itself, or of the innermost one around it.
  std::string parent;   // The record around this one.
  std::string forward;  // For a gradient record: the record that it differentiates.
  int stack = -1;

  std::string autocast;  // "cpu:bfloat16", or empty.
  bool grad_enabled = true;
  bool is_recompute = false;
  std::optional<bool> is_nan;  // In the task nan_check: whether it made a NaN or an Inf.
  std::string raised;          // The exception that ended the call.
  Json collective;             // An object: who takes part in a communication, and how.

  bool has_inputs = true;  // False for a side that data_mode left out.
  bool has_outputs = true;
  Value::List args;  // For a gradient record: the gradients of the outputs.
  Value::Dict kwargs;
  Value::List outputs;     // For a gradient record: the gradients of the inputs.
  Value::Dict parameters;  // A module's own parameters, or their gradients.

  size_t written = 0;          // How many of the last outputs are inputs that changed, not results.
  Json::Array tuples;          // The slots of those lists that were tuples.
  Json::Array opaque;          // "<slot>: <type>" for each object that was stored as null.
  std::vector<double> update;  // The sketch of a parameter's change.

  // Frees the arguments and the results.
  void drop_values();
};

// A tensor or an argument, and its place in the record: "input.0", "kwargs.mask", "output.0.1".
struct Leaf {
  std::string slot;
  bool is_output;
  const TensorInfo* tensor;  // Exactly one of these two is set.
  const Json* argument;
};

// Inputs, then parameters, then outputs. The leaves point into the record.
std::vector<Leaf> leaves(const Record& record);

// An argument as a user would write it: 1e-05, 'tanh', None.
std::string argument_text(const Json& argument);

}  // namespace tensorprobe
