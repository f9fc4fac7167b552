#include "tensorprobe/setup/effects.h"

#include <array>
#include <optional>
#include <span>

#include "tensorprobe/base/word_list.h"
#include "tensorprobe/setup/entry.h"
#include "tensorprobe/setup/names.h"

namespace tensorprobe::setup {
namespace {

using enum Effect;

struct Rule {
  std::string_view names;
  Bearing bearing;
};

constexpr std::string_view kTf32 =
    "It decides whether float32 products are taken with 10 bits of mantissa in place of 23.";
constexpr std::string_view kRepeatable =
    "It decides whether kernels add in a fixed order; if they do not, each run rounds anew.";
constexpr std::string_view kThreads = "CPU kernels split their sums by the number of threads.";
constexpr std::string_view kKernels = "It chooses among kernels, which round differently.";
constexpr std::string_view kCollectives = "It changes the order in which ranks' values are added.";
constexpr std::string_view kLayout =
    "It changes how the work is split among ranks: the order of sums, and perhaps each one's data.";
constexpr std::string_view kSeed = "It decides the initial weights, the data's order and dropout.";
constexpr std::string_view kPrecision = "It sets the precision of the arithmetic.";
constexpr std::string_view kBookkeeping = "It is about files, logs or addresses.";

constexpr Rule kVariables[] = {
    {"NVIDIA_TF32_OVERRIDE", {kRounding, kTf32}},
    {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE HIPBLASLT_ALLOW_TF32", {kRounding, kTf32, "0"}},
    {"ONEDNN_DEFAULT_FPMATH_MODE DNNL_DEFAULT_FPMATH_MODE TRITON_F32_DEFAULT XLA_USE_BF16 "
     "XLA_DOWNCAST_BF16 ACCELERATE_MIXED_PRECISION ACL_PRECISION_MODE",
     {kRounding, kPrecision}},
    {"CUBLAS_WORKSPACE_CONFIG MKL_CBWR", {kRounding, kRepeatable}},
    {"HCCL_DETERMINISTIC NCCL_DETERMINISTIC LCCL_DETERMINISTIC FLASH_ATTENTION_DETERMINISTIC "
     "CLOSE_MATMUL_K_SHIFT",
     {kRounding, kRepeatable, "0"}},
    {"NVTE_ALLOW_NONDETERMINISTIC_ALGO", {kRounding, kRepeatable, "1"}},
    {"OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS OMP_DYNAMIC MKL_DYNAMIC",
     {kRounding, kThreads}},
    {"ATEN_CPU_CAPABILITY ONEDNN_MAX_CPU_ISA DNNL_MAX_CPU_ISA MKL_ENABLE_INSTRUCTIONS "
     "TORCH_BLAS_PREFER_CUBLASLT DISABLE_ADDMM_CUDA_LT TORCH_CUDNN_V8_API_DISABLED NVTE_FLASH_ATTN "
     "NVTE_FUSED_ATTN NVTE_UNFUSED_ATTN VLLM_ATTENTION_BACKEND PYTORCH_TUNABLEOP_ENABLED "
     "TORCHINDUCTOR_MAX_AUTOTUNE VLLM_ASCEND_ENABLE_NZ",
     {kRounding, kKernels}},
    {"TORCHDYNAMO_DISABLE TORCH_COMPILE_DISABLE",
     {kRounding, "It turns torch.compile off, whose fused kernels round differently.", "0"}},
    {"NCCL_ALGO NCCL_PROTO NCCL_NVLS_ENABLE NCCL_COLLNET_ENABLE NCCL_MAX_NCHANNELS "
     "NCCL_MIN_NCHANNELS HCCL_ALGO HCCL_OP_EXPANSION_MODE",
     {kRounding, kCollectives}},
    {"HCCL_INTRA_ROCE_ENABLE", {kRounding, kCollectives, "0"}},
    {"MS_JIT MS_DISABLE_KERNEL_BACKOFF MS_DEV_GRAPH_KERNEL_FLAGS MS_ENABLE_LCCL "
     "MS_ENABLE_INTERNAL_KERNELS MS_DISABLE_INTERNAL_KERNELS_LIST",
     {kRounding, kKernels}},
    {"WORLD_SIZE MS_WORKER_NUM", {kResults, kLayout, "1"}},
    {"INF_NAN_MODE_ENABLE MS_ASCEND_CHECK_OVERFLOW_MODE",
     {kResults, "It decides whether an overflow saturates or gives Inf."}},
    {"CUDA_LAUNCH_BLOCKING ASCEND_LAUNCH_BLOCKING",
     {kPossible, "Waiting for each kernel changes no sound result, but it hides races.", "0"}},
    {"CUDA_VISIBLE_DEVICES ASCEND_RT_VISIBLE_DEVICES HIP_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES",
     {kPossible, "The number of devices may decide how the work is split."}},
    {"PYTHONHASHSEED",
     {kPossible, "It decides the order of sets of strings, and so of anything built from one."}},
    {"LD_PRELOAD", {kPossible, "It can put another math library in place."}},
    {"PYTORCH_CUDA_ALLOC_CONF PYTORCH_NPU_ALLOC_CONF PYTORCH_ALLOC_CONF",
     {kPossible, "It moves tensors in memory, which matters to a kernel that reads too far."}},
};

// The first words of the variables of numerical libraries.
constexpr std::string_view kLibraries =
    "cuda cublas cublaslt cudnn nvidia nccl nvte torch pytorch torchinductor torchdynamo aten "
    "triton omp kmp mkl openblas onednn dnnl hip rocm rocblas miopen rccl ascend acl aclnn hccl "
    "atb npu xla vllm sglang deepspeed accelerate fsdp megatron flash ms";

// A variable that begins with one of these is no bookkeeping, though it ends in PATH, NAME or RANK.
constexpr std::string_view kInputs = "data dataset model tokenizer pretrained lora";

constexpr std::string_view kVariableBookkeeping =
    "debug log logs logging path home dir root cache file port addr host ifname hca timeout trace "
    "profile profiler verbose verbosity id uuid rank require visible version url uri endpoint "
    "proxy registered name";

constexpr Rule kPackages[] = {
    {"torch torch-npu mindspore jax jaxlib torch-xla",
     {kRounding, "Kernels, defaults and random streams change between its versions."}},
    {"triton pytorch-triton flash-attn flash-attn-3 xformers transformer-engine apex bitsandbytes "
     "torchao liger-kernel flashinfer-python mamba-ssm deep-gemm mkl intel-openmp kernels",
     {kRounding, "It supplies kernels, and is often used merely because it is installed."}},
    {"transformers deepspeed megatron megatron-core megatron-lm mindspeed mindspeed-llm "
     "mindformers peft accelerate trl diffusers timm lightning pytorch-lightning verl vllm "
     "vllm-ascend sglang torchtitan ms-swift llamafactory",
     {kPossible, "It defines models or the training loop, and their defaults."}},
    {"numpy scipy datasets tokenizers sentencepiece tiktoken torchvision torchaudio torchdata "
     "pillow opencv-python opencv-python-headless albumentations librosa scikit-learn",
     {kPossible, "It can change how data is decoded, shuffled or tokenised."}},
    {"python", {kPossible, "Its random module and sum() have changed between versions."}},
};

constexpr Rule kSwitches[] = {
    {"default_dtype autocast amp_level cell_dtypes precision_mode op_precision_mode "
     "reduce_precision gradient_fp32_sync",
     {kRounding, kPrecision}},
    {"training modules_in_eval",
     {kResults, "Dropout and batch norm act differently in train() and in eval()."}},
    {"ranks parallel_mode full_batch", {kResults, kLayout}},
    {"pipeline_stages enable_parallel_optimizer", {kRounding, kLayout}},
    {"gradients_mean loss_repeated_mean",
     {kResults, "It decides whether the ranks' gradients are averaged or summed."}},
    {"launch_blocking",
     {kPossible, "Waiting for each kernel changes no sound result, but it hides races."}},
    {"frozen_weights", {kResults, "A weight that needs no gradient is not trained.", "0"}},
    {"seed_all_rm_dropout seed_all_is_enhanced", {kResults, "It changes what is drawn at random."}},
    {"cuda_tf32_matmul cuda_tf32_convolution cuda_tf32_rnn npu_hf32_matmul npu_hf32_convolution",
     {kRounding, kTf32}},
    {"mkldnn_fp32_matmul mkldnn_fp32_convolution cuda_fp16_reduction cuda_bf16_reduction "
     "cuda_fp16_accumulation flush_denormal",
     {kRounding, kPrecision}},
    {"deterministic cudnn_deterministic mkldnn_deterministic", {kRounding, kRepeatable}},
    {"cudnn_benchmark", {kRounding, "It lets cuDNN choose kernels by timing, anew in each run."}},
    {"threads", {kRounding, kThreads}},
    {"compiled jit_level graph_kernel",
     {kRounding, "Compiled code fuses kernels, and may draw other random numbers."}},
    {"device cpu_capability cuda_version",
     {kRounding, "Other hardware or libraries run other kernels, and may draw other numbers."}},
    {"grad_enabled", {kPossible, "Without gradients, attention layers may take other kernels."}},
};

// By a word of the name. The first rule that has one decides.
constexpr Rule kHyperparameters[] = {
    {"seed seeds", {kResults, kSeed}},
    {"bf16 fp16 fp32 fp8 fp4 tf32 dtype precision amp autocast quantization",
     {kResults, kPrecision}},
    {"lr learning learningrate warmup scheduler",
     {kResults, "It sets the size of the optimizer's steps."}},
    {"optimizer optim adam adamw sgd beta1 beta2 betas momentum wd decay weightdecay clip clipping",
     {kResults, "It changes the optimizer's updates."}},
    {"batch bs bsz mbs gbs accumulation accum seq seqlen shuffle sampler packing",
     {kResults, "It changes which data goes into a step."}},
    {"dropout drop temperature smoothing loss coef coeff eps epsilon",
     {kResults, "It enters the forward pass or the loss."}},
    {"layers hidden heads ffn vocab experts topk rope rotary activation swiglu normalization "
     "lora embeddings init std",
     {kResults, "It changes the model or its initial weights."}},
    {"parallel tp pp cp ep dp nproc nnodes nodes ntasks npernode gres zero fsdp gpus",
     {kRounding, kLayout}},
    {"deterministic determinism", {kRounding, kRepeatable}},
    {"flash fused fusion compile attn attention kernel kernels", {kRounding, kKernels}},
};

constexpr Rule kIndirect[] = {
    {"data dataset datasets tokenizer files",
     {kPossible, "It names the data, which may or may not be the same."}},
    {"load resume pretrained checkpoint ckpt model config program arguments",
     {kPossible, "It names code, weights or settings, which may or may not be the same."}},
    {"epoch epochs iters steps samples",
     {kPossible, "A schedule of learning rates usually depends on the run's length."}},
    {"workers", {kPossible, "Each loader's worker draws its own random numbers."}},
    {"recompute checkpointing offload",
     {kPossible, "It should only save memory, unless what is run again is random."}},
};

constexpr std::string_view kLoggers =
    "wandb tensorboard mlflow comet swanlab logging logger profiler profile rdzv";
constexpr std::string_view kBookkeepingWords =
    "log logs logdir save out output outdir outputs port addr host timeout verbose report project "
    "experiment exp tqdm print cache description comment tags";

// With one of these, a word of bookkeeping has its other meaning, as in log_scale or project_dim.
constexpr std::string_view kNumericalWords =
    "prob probs std sigma var variance softmax scale dim dims size channels features transform "
    "space temperature offload activations target targets mel lr learning weight alpha uniform "
    "seed seeds dtype dropout embed embeddings";

std::optional<Bearing> by_name(std::span<const Rule> rules, std::string_view name) {
  for (const Rule& rule : rules) {
    if (is_one_of(name, rule.names)) return rule.bearing;
  }
  return std::nullopt;
}

std::optional<Bearing> by_word(std::span<const Rule> rules, const Words& words) {
  for (const Rule& rule : rules) {
    if (has_any(words, rule.names)) return rule.bearing;
  }
  return std::nullopt;
}

// "log_interval" and "output_dir" are, but "log_prob_temperature" and "output_size" are not.
bool is_bookkeeping(const Words& leaf, const Words& all) {
  // Hydra's experiment=x chooses a whole config.
  if (leaf.empty() || has_any(leaf, kNumericalWords) || all == Words{"experiment"}) return false;
  if (has_any(leaf, "project") && is_one_of(leaf.back(), "in out")) return false;
  if (has_any(leaf, "run job node local") && is_one_of(leaf.back(), "name id rank dir"))
    return true;
  if (has_any(leaf, "out output outputs"))
    return all.size() == 1 || has_any(leaf, "dir path file folder root overwrite zip");
  if (has_any(leaf, "exp cache report"))
    return has_any(leaf, "name dir path id to") && !has_any(leaf, "dtype");
  return has_any(leaf, kBookkeepingWords);
}

}  // namespace

std::string_view effect_name(Effect effect) {
  constexpr std::array<std::string_view, 4> kNames{"results", "rounding", "possible", "none"};
  return kNames[static_cast<size_t>(effect)];
}

Bearing variable_effect(std::string_view name, bool is_exported) {
  if (const auto known = by_name(kVariables, name)) return *known;
  const Words words = words_of(name);
  if (is_exported && is_one_of(name, "PYTHONPATH LD_LIBRARY_PATH"))
    return {kPossible, "It decides which code is loaded."};
  if (!words.empty() && is_one_of(words.front(), kInputs) &&
      !has_any(words, "log logs cache save output port addr host"))
    return {kPossible, "It may name the data or the model, or set its size."};
  if (words.empty() || has_any(words, kVariableBookkeeping) || has_any(words, kLoggers) ||
      is_one_of(words.front(), "slurm sbatch pbs lsb torchelastic ssh ci github"))
    return {kNone, kBookkeeping};
  if (is_one_of(words.front(), kLibraries))
    return {kPossible, "A numerical library reads it; its effect is not known here."};
  if (by_word(kHyperparameters, words) || has_any(words, "model epoch epochs iters steps dataset"))
    return {kPossible, "Its name is that of a hyperparameter, which the program may read."};
  if (is_exported) return {kPossible, "The script sets it, so the program may read it."};
  return {kNone, "No numerical library is known to read it."};
}

Bearing package_effect(std::string_view name) {
  if (const auto known = by_name(kPackages, name)) return *known;
  for (const char* library :
       {"cublas", "cudnn", "nccl", "cusolver", "cufft", "curand", "cusparse"}) {
    if (name.starts_with("nvidia-") && holds(name, library))
      return {kRounding, "It supplies PyTorch's kernels on NVIDIA's devices."};
  }
  return {kNone, "It is not known to take part in the arithmetic."};
}

Bearing switch_effect(std::string_view name) {
  return by_name(kSwitches, name).value_or(Bearing{kRounding, kKernels});
}

Bearing generator_effect(std::string_view name) {
  if (name.ends_with("seed")) return {kResults, kSeed};
  return {kPossible,
          "What is drawn from it next will differ: it had another seed, or other calls."};
}

Bearing hyperparameter_effect(std::string_view name) {
  const Words leaf = words_of(leaf_of(name));
  const Words all = words_of(name);
  const bool is_loggers = has_any(all, kLoggers) && !has_any(leaf, "seed lr dtype");
  if (is_loggers || is_bookkeeping(leaf, all)) return {kNone, kBookkeeping};
  const bool is_place = has_any(leaf, "path dir file files");
  for (const Words* words : {&leaf, &all}) {
    if (const auto known = by_word(kHyperparameters, *words); known && !is_place) return *known;
    if (const auto known = by_word(kIndirect, *words)) return *known;
  }
  return {kPossible, "What the program does with it is not known here."};
}

}  // namespace tensorprobe::setup
