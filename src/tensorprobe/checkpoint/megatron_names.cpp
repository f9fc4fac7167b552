#include "tensorprobe/checkpoint/megatron_names.h"

#include <fmt/core.h>

#include <array>

#include "tensorprobe/base/number.h"
#include "tensorprobe/base/word_list.h"
#include "tensorprobe/checkpoint/dotted_name.h"

namespace tensorprobe::checkpoint {
namespace {

constexpr int64_t kMostLayers = 1'000'000;

// Each is tried in turn, on the name with a dot before it.
constexpr std::array<std::array<std::string_view, 2>, 13> kOlderNames{{
    {".self_attention.linear_qkv.layer_norm_", ".input_layernorm."},
    {".mlp.linear_fc1.layer_norm_", ".pre_mlp_layernorm."},
    {".language_model.", "."},
    {".input_norm.", ".input_layernorm."},
    {".query_key_value.", ".linear_qkv."},
    {"attention.dense.", "attention.linear_proj."},
    {".post_attention_norm.", ".pre_mlp_layernorm."},
    {".post_attention_layernorm.", ".pre_mlp_layernorm."},
    {".dense_h_to_4h.", ".linear_fc1."},
    {".dense_4h_to_h.", ".linear_fc2."},
    {".mlp.local_experts.", ".mlp.experts.local_experts."},
    {".final_norm.", ".final_layernorm."},
    {".word_embeddings_for_head.", ".output_layer."},
}};

void replace(std::string& name, std::string_view from, std::string_view to) {
  const size_t at = name.find(from);
  if (at != std::string::npos) name.replace(at, from.size(), to);
}

// Grouped experts are "experts.linear_fc1.weight3".
std::string ungrouped(const std::string& name) {
  const std::string_view layer = module_of(name);
  const std::string_view leaf = leaf_of(name);
  const size_t digits = leaf.find_first_of("0123456789");
  if (!ends_with_parts(module_of(layer), "experts") || digits == std::string_view::npos)
    return name;
  return fmt::format("{}.local_experts.{}.{}.{}", module_of(layer), leaf.substr(digits),
                     leaf_of(layer), leaf.substr(0, digits));
}

std::optional<Numbered> number_after(std::string_view name, std::string_view list) {
  const Parts parts = parts_of(name);
  for (size_t at = 1; at + 1 < parts.size(); ++at) {
    const std::optional<int64_t> number = parse_index(parts[at]);
    if (parts[at - 1] != list || !number || *number > kMostLayers) continue;
    return Numbered{dotted(std::span(parts).first(at)) + ".", *number,
                    "." + dotted(std::span(parts).subspan(at + 1))};
  }
  return std::nullopt;
}

}  // namespace

std::string core_name(std::string name, bool has_decoder) {
  name.insert(0, 1, '.');
  for (const auto& [from, to] : kOlderNames) replace(name, from, to);
  if (!has_decoder) replace(name, ".encoder.", ".decoder.");
  return ungrouped(name.substr(1));
}

Split split_of(std::string_view name) {
  const std::string_view layer = leaf_of(module_of(name));
  const std::string_view leaf = leaf_of(name);
  // Transformer Engine keeps a norm inside the linear layer that follows it.
  if (leaf.starts_with("layer_norm_")) return Split::kCopies;
  if (is_one_of(leaf, "weight bias")) {
    if (is_one_of(layer,
                  "linear_qkv linear_fc1 word_embeddings output_layer linear_q linear_kv query "
                  "key_value linear_q_proj linear_q_up_proj linear_kv_up_proj eh_proj")) {
      return Split::kRows;
    }
    if (is_one_of(layer, "linear_proj linear_fc2")) {
      return leaf == "weight" ? Split::kColumns : Split::kCopies;
    }
  }
  const bool is_copied = mentions(name, {"norm", "router", "position_embeddings", "tokentype_",
                                         "shared_experts.gate_weight", "pooler", "binary_head"});
  // Mamba's mixers cut even their norms.
  return is_copied && !mentions(name, {"mixer."}) ? Split::kCopies : Split::kUnknown;
}

bool is_vocabulary(std::string_view name) {
  return is_one_of(leaf_of(module_of(name)), "word_embeddings output_layer");
}

std::optional<Numbered> layer_in(std::string_view name) { return number_after(name, "layers"); }

std::optional<Numbered> expert_in(std::string_view name) {
  return number_after(name, "local_experts");
}

}  // namespace tensorprobe::checkpoint
