#include "tensorprobe/checkpoint/mindspore.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/tensor/ckpt_file.h"

namespace tensorprobe::checkpoint {
namespace {

// An optimizer calls its state by one of these and the parameter's name.
constexpr std::string_view kStatePrefixes[] = {"moment1.",
                                               "moment2.",
                                               "vhat.",
                                               "adam_m.",
                                               "adam_v.",
                                               "lamb_m.",
                                               "lamb_v.",
                                               "exp_avg.",
                                               "exp_avg_sq.",
                                               "max_exp_avg_sq.",
                                               "exp_avg_sq_row_",
                                               "exp_avg_sq_col_",
                                               "exp_avg_sq_",
                                               "exp_inf.",
                                               "moments.",
                                               "moment.",
                                               "momentum_buf.",
                                               "accum.",
                                               "accum_update.",
                                               "stat.",
                                               "mean_square.",
                                               "mean_grad.",
                                               "prev.",
                                               "step_size.",
                                               "mu_",
                                               "mu_product_",
                                               "eta_",
                                               "ax_.",
                                               "ax.",
                                               "linear.",
                                               "accu_grads."};

constexpr std::string_view kCounters =
    "global_step learning_rate beta1_power beta2_power momentum state_step step_t afactor_step "
    "epoch_num step_num scale_sense loss_scale current_iterator_step last_overflow_iterator_step "
    "random_op epoch step lr loss fake_lr fake_param";

// A run of elements in row-major order, as the few boxes that it is made of.
void add_slice(Weight& weight, Piece piece, int64_t first, int64_t end) {
  const Shape& shape = weight.shape;
  for (int64_t at = first; at < end;) {
    size_t axis = 0;
    while (at % piece.strides[axis] != 0 || piece.strides[axis] > end - at) ++axis;
    for (size_t each = 0; each < shape.size(); ++each) {
      piece.box.origin[each] = at / piece.strides[each] % shape[each];
      piece.box.shape[each] = each > axis ? shape[each] : 1;
    }
    piece.box.shape[axis] =
        std::min(shape[axis] - piece.box.origin[axis], (end - at) / piece.strides[axis]);
    piece.offset = at - first;
    at += piece.box.shape[axis] * piece.strides[axis];
    weight.pieces.push_back(piece);
  }
}

Weight sliced_weight(const CkptEntry& entry, const std::shared_ptr<const Path>& file) {
  Weight weight{entry.name, entry.dtype, entry.shape};
  Piece piece{{Shape(entry.shape.size()), entry.shape}, file, {}, row_major_strides(entry.shape)};
  int64_t first = 0;
  for (const Storage& slice : entry.slices) {
    piece.storage = slice;
    const int64_t end = first + static_cast<int64_t>(slice.size / traits(entry.dtype).size);
    if (entry.slices.size() == 1) {
      weight.pieces.push_back(piece);
    } else {
      add_slice(weight, piece, first, end);
    }
    first = end;
  }
  return weight;
}

// A scalar of floats with another name may be learnt, as a temperature is.
bool is_counter(const Weight& weight) {
  const std::string& name = weight.name;
  if (name.find('.') != std::string::npos || !weight.problem.empty()) return false;
  if (name == "random_op" || name.starts_with("learning_rate")) return true;
  if (is_one_of(name, kCounters)) return element_count(weight.shape) == 1;
  return weight.shape.empty() && traits(weight.dtype).is_exact();
}

}  // namespace

Weights read_ckpt(const InputFile& file) {
  const auto path = std::make_shared<const Path>(file.path());
  Weights weights;
  for (const CkptEntry& entry : read_ckpt_entries(file)) {
    weights.push_back(entry.refusal.empty()
                          ? sliced_weight(entry, path)
                          : unreadable_weight(entry.name, fmt::format("{}: {}: {}", path->string(),
                                                                      entry.name, entry.refusal)));
  }
  return weights;
}

std::set<std::string> mindspore_training_state(const Weights& weights) {
  std::set<std::string, std::less<>> names;
  for (const Weight& weight : weights) names.insert(weight.name);
  std::set<std::string> state;
  for (const Weight& weight : weights) {
    if (is_counter(weight)) state.insert(weight.name);
    for (const std::string_view prefix : kStatePrefixes) {
      if (!weight.name.starts_with(prefix)) continue;
      const std::string parameter = weight.name.substr(prefix.size());
      // Only FTRL has this state, and many a model has a layer of this name.
      const bool may_be_layer = prefix == "linear." && !names.contains("moments." + parameter);
      if (names.contains(parameter) && !may_be_layer) state.insert(weight.name);
    }
  }
  return state;
}

std::optional<Weight> without_height(const Weight& kernel, const Shape& shape) {
  if (shape.size() != 3 || kernel.shape != Shape{shape[0], shape[1], 1, shape[2]})
    return std::nullopt;
  return permuted(kernel, std::array<size_t, 3>{0, 1, 3});
}

}  // namespace tensorprobe::checkpoint
