"""One seeded run of one architecture: training with AdamW, or cached decoding."""

import contextlib
import gc
from dataclasses import dataclass

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from architectures import PRETRAINED, batch, build

aten = torch.ops.aten

# What may differ between two sound runs. The golden run is float32, with the default attention.
VARIANTS = {
    "bfloat16": {"autocast": torch.bfloat16},
    "float16": {"autocast": torch.float16},
    "summation_order": {"reverses_sums": True},
    "eager": {"attention": "eager"},
    "eager_bfloat16": {"attention": "eager", "autocast": torch.bfloat16},
    "checkpointing": {"checkpoints": True},
    "checkpointing_bfloat16": {"checkpoints": True, "autocast": torch.bfloat16},
    "bfloat16_weights": {"weights": torch.bfloat16},
    "float16_weights": {"weights": torch.float16},
}
LOSS_SCALES = (256.0, 1.0)  # By seed, in both runs. Without one, float16 gradients underflow.


class ReversedSums(TorchDispatchMode):
    """Matrix products and convolutions add their terms last to first."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        args = list(args)
        with torch._C.DisableTorchFunction():
            if function in (aten.mm.default, aten.bmm.default, aten.addmm.default):
                args[-2:] = args[-2].flip(-1), args[-1].flip(-2)
            elif function is aten.convolution.default and args[-1] == 1:
                args[:2] = args[0].flip(1), args[1].flip(1)
            return function(*args, **(kwargs or {}))


class WideKernels(TorchDispatchMode):
    """16-bit products are summed in float32 and rounded once, as an accelerator's are.

    A processor without 16-bit instructions takes fifty times as long over its own.
    """

    PRODUCTS = (aten.mm, aten.bmm, aten.addmm, aten.convolution, aten.convolution_backward)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            if function.overloadpacket not in self.PRODUCTS:
                return function(*args, **(kwargs or {}))
            results = function(*tree_map_only(torch.Tensor, torch.Tensor.float, args), **kwargs)
            return tree_map_only(torch.Tensor, lambda result: result.to(args[0].dtype), results)


@dataclass
class Job:
    architecture: str
    seed: int = 0
    decodes: bool = False
    autocast: torch.dtype | None = None
    weights: torch.dtype | None = None
    attention: str | None = None
    checkpoints: bool = False
    reverses_sums: bool = False

    def __post_init__(self):
        if self.architecture in PRETRAINED:
            gc.collect()  # Earlier jobs hold gigabytes, in cycles through their hooks.
        torch.manual_seed(self.seed)
        self.model = build(self.architecture)
        self.data = [batch(self.architecture, self.model) for _ in range(10)]
        if self.attention:
            self.model.set_attn_implementation(self.attention)
        if self.checkpoints:
            self.model.activation_checkpointing_enable({"use_reentrant": self.seed % 2 == 1})
        if self.weights:
            self.model.to(self.weights)
            self.data = tree_map_only(torch.Tensor, self._like_weights, self.data)
        if self.decodes:
            self.model.eval()
            self.cache, self.tokens = None, self.data[0]["input_ids"]
        rate = 2e-5 if self.architecture in PRETRAINED else 1e-3
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=rate)

    def run_step(self, step):
        kernels = ReversedSums() if self.reverses_sums else contextlib.nullcontext()
        if self.architecture in PRETRAINED and (self.autocast or self.weights):
            kernels = WideKernels()
        with kernels:
            self._decode() if self.decodes else self._train(self.data[step])

    def _like_weights(self, tensor):
        return tensor.to(self.weights) if tensor.is_floating_point() else tensor

    def _precision(self):
        return torch.autocast("cpu", self.autocast, enabled=self.autocast is not None)

    def _train(self, data):
        self.optimizer.zero_grad()
        with self._precision():
            loss = self.model(**data).loss
        (loss * LOSS_SCALES[self.seed % 2]).backward()
        self.optimizer.step()

    def _decode(self):
        key = "state" if self.architecture == "rwkv" else "cache"
        inputs = {"input_ids": self.tokens}
        if self.model.config.is_encoder_decoder:
            inputs = {"input_ids": self.data[1]["input_ids"], "decoder_input_ids": self.tokens}
        with torch.no_grad(), self._precision():
            output = self.model(**inputs, **{key: self.cache}, use_cache=True)
        self.cache, self.tokens = output[key], output.logits[:, -1:].argmax(-1)


def variants_of(architecture):
    """The (variant, decodes) that this architecture can run."""
    model = build(architecture)
    lacks = set()
    if getattr(getattr(model, "config", None), "_attn_implementation", None) != "sdpa":
        lacks.add("eager")
    if not getattr(model, "supports_gradient_checkpointing", False):
        lacks.add("checkpointing")
    names = [name for name in VARIANTS if name.split("_")[0] not in lacks]
    found = [(name, False) for name in names if "weights" not in name]
    if hasattr(model, "generate") and model.can_generate():
        found += [(name, True) for name in names if "checkpointing" not in name]
    return found
