"""The model of llama_pytorch.py, written in MindSpore, and its training step in PyNative mode."""

import time

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

VOCABULARY, LAYERS, HEADS = 2048, 4, 4


class RMSNorm(nn.Cell):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.weight = ms.Parameter(ops.ones(hidden))

    def construct(self, x):
        return self.weight * (x * ops.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def rotated(x, cos, sin):
    first, second = ops.chunk(x, 2, -1)
    return x * cos + ops.cat((-second, first), -1) * sin


class Attention(nn.Cell):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Dense(hidden, hidden, has_bias=False) for _ in "qkvo")

    def construct(self, x, cos, sin, mask):
        q, k, v = (
            layer(x).reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        scores = rotated(q, cos, sin) @ rotated(k, cos, sin).swapaxes(2, 3)
        weights = ops.softmax(scores * q.shape[-1] ** -0.5 + mask, -1)
        return self.o((weights @ v).swapaxes(1, 2).reshape(x.shape))


class Layer(nn.Cell):
    def __init__(self, hidden: int) -> None:
        super().__init__()
        wide = hidden * 11 // 4
        self.attention, self.before, self.after = (
            Attention(hidden),
            RMSNorm(hidden),
            RMSNorm(hidden),
        )
        self.gate, self.up = (nn.Dense(hidden, wide, has_bias=False) for _ in range(2))
        self.down = nn.Dense(wide, hidden, has_bias=False)

    def construct(self, x, cos, sin, mask):
        x = x + self.attention(self.before(x), cos, sin, mask)
        normed = self.after(x)
        return x + self.down(ops.silu(self.gate(normed)) * self.up(normed))


class Llama(nn.Cell):
    def __init__(self, hidden: int, sequence: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, hidden)
        self.layers = nn.CellList([Layer(hidden) for _ in range(LAYERS)])
        self.norm, self.head = RMSNorm(hidden), nn.Dense(hidden, VOCABULARY, has_bias=False)
        rates = 1e4 ** -np.linspace(0, 1, hidden // HEADS // 2, endpoint=False)
        angles = np.tile(np.outer(np.arange(sequence), rates), 2)
        mask = np.triu(np.full((sequence, sequence), -1e9), 1)
        self.tables = [Tensor(one, ms.float32) for one in (np.cos(angles), np.sin(angles), mask)]

    def construct(self, tokens):
        x = self.embedding(tokens)
        for layer in self.layers:
            x = layer(x, *self.tables)
        logits = self.head(self.norm(x))
        return ops.cross_entropy(logits[:, :-1].reshape(-1, VOCABULARY), tokens[:, 1:].reshape(-1))


class Training:
    def __init__(self, hidden: int, sequence: int) -> None:
        # Its threads spin while they wait for each other. On a few cores that makes a plain step
        # so slow that any recorder would seem free.
        ms._c_expression.disable_multi_thread()
        ms.set_seed(0)
        Tensor(1.0) * 2  # With NumPy 2, as the peer has it, another first operator may raise.
        # msprobe takes its norms with an operator that the CPU build has no kernel for.
        ms.mint.norm = lambda tensor: Tensor(np.linalg.norm(tensor.asnumpy().ravel()))
        self.sequence = sequence
        self.model = Llama(hidden, sequence).set_train()
        self.optimizer = nn.AdamWeightDecay(self.model.trainable_params())
        self.differentiate = ms.value_and_grad(self.model, None, self.optimizer.parameters)

    def step(self, tokens: Tensor) -> None:
        self.optimizer(self.differentiate(tokens)[1])
        self.model.head.weight.asnumpy()  # It waits for the update.

    def seconds(self, step) -> float:
        tokens = Tensor(np.random.randint(VOCABULARY, size=(4, self.sequence)), ms.int32)
        start = time.perf_counter()
        step(tokens)
        return time.perf_counter() - start
