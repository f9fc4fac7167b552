#pragma once

// One vocabulary for both frameworks. It is PyTorch's, so the rules that know operators by name are
// written once. Records keep their own names, and those are what a user is shown.

#include <string>
#include <string_view>

namespace tensorprobe {

// What PyTorch calls a record's operator or class: "Primitive.add.BiasAdd" is "Torch.bias_add",
// "Mint.abs" "Torch.abs", and MindSpore's "Dense" "Linear". PyTorch's own names stay as they are.
std::string common_subject(std::string_view subject, bool is_mindspore);

// One word for all the ways to spell an operation, from a common subject: `a + b`, torch.add and
// ops.Add are "add", and linear, `@` and bmm are "matmul".
std::string operation_name(std::string_view subject);

// Whether an operation only gives a tensor another shape, order or dtype, or takes a part of it.
bool is_layout(std::string_view operation);

// The path of a module or a parameter, with PyTorch's names for the parts of the frameworks' own
// layers: "norm.gamma" is "norm.weight".
std::string common_path(std::string_view path);

// The slot of a keyword argument: "kwargs.epsilon" is "kwargs.eps". Any other stays as it is.
std::string_view common_slot(std::string_view slot);

// The method of an optimizer, from an update's operator: "SGD" for "torch.optim.sgd.SGD.step" and
// for MindSpore's Momentum.
std::string_view optimizer_name(std::string_view op);

}  // namespace tensorprobe
