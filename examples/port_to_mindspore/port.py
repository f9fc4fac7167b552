"""The transformer of original.py, ported to MindSpore, with three mistakes to choose from.

A port makes them by leaving things to MindSpore's defaults, or by converting a weight wrongly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from pathlib import Path

import mindspore as ms
import numpy as np
from mindspore import Tensor, nn, ops

WORDS, LENGTH, WIDTH, HEADS, LAYERS = 96, 16, 32, 4, 2
PYTORCH_NAMES = {"gamma": "weight", "beta": "bias", "embedding_table": "weight"}


def layer_norm(mistake: str | None) -> nn.LayerNorm:
    if mistake == "epsilon":
        return nn.LayerNorm((WIDTH,))  # MindSpore's default is 1e-7.
    return nn.LayerNorm((WIDTH,), epsilon=1e-5)


def gelu(mistake: str | None) -> nn.GELU:
    if mistake == "gelu":
        return nn.GELU()  # MindSpore's default is the approximation by tanh.
    return nn.GELU(approximate=False)


class Attention(nn.Cell):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Dense(WIDTH, 3 * WIDTH)
        self.proj = nn.Dense(WIDTH, WIDTH)
        self.scores = ops.BatchMatMul(transpose_b=True)

    def construct(self, x: Tensor) -> Tensor:
        batch, length, _ = x.shape
        parts = ops.split(self.qkv(x), WIDTH, axis=-1)
        q, k, v = (part.reshape(batch, length, HEADS, -1).transpose(0, 2, 1, 3) for part in parts)
        scores = self.scores(q, k) / math.sqrt(WIDTH // HEADS)
        future = Tensor(np.triu(np.ones((length, length), bool), 1))
        weights = ops.softmax(ops.masked_fill(scores, future, -math.inf), axis=-1)
        mixed = ops.matmul(weights, v).transpose(0, 2, 1, 3)
        return self.proj(mixed.reshape(batch, length, WIDTH))


class Block(nn.Cell):
    def __init__(self, mistake: str | None) -> None:
        super().__init__()
        self.norm1 = layer_norm(mistake)
        self.attention = Attention()
        self.norm2 = layer_norm(mistake)
        self.mlp = nn.SequentialCell(
            nn.Dense(WIDTH, 4 * WIDTH), gelu(mistake), nn.Dense(4 * WIDTH, WIDTH)
        )

    def construct(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Transformer(nn.Cell):
    def __init__(self, mistake: str | None) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.positions = ms.Parameter(np.zeros((LENGTH, WIDTH), np.float32))
        self.blocks = nn.CellList([Block(mistake) for _ in range(LAYERS)])
        self.norm = layer_norm(mistake)
        self.head = nn.Dense(WIDTH, WORDS, has_bias=False)

    def construct(self, tokens: Tensor) -> Tensor:
        x = self.words(tokens) + self.positions
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def prepare(start: Path, mistake: str | None = None) -> tuple[Transformer, Callable[[int], None]]:
    """The model, with the original's weights, and its training step."""
    saved = np.load(start)
    model = Transformer(mistake).set_train()
    for name, parameter in model.parameters_and_names():
        path, dot, last = name.rpartition(".")
        value = saved[path + dot + PYTORCH_NAMES.get(last, last)]
        if mistake == "transposed" and name == "blocks.1.attention.proj.weight":
            value = value.T.copy()  # It is square, so nothing complains.
        parameter.set_data(Tensor(value))
    text = saved["text"].astype(np.int32)
    optimizer = nn.SGD(model.trainable_params(), learning_rate=0.05, momentum=0.9)

    def loss_of(tokens: Tensor, labels: Tensor) -> Tensor:
        return ops.cross_entropy(model(tokens).reshape(-1, WORDS), labels.reshape(-1))

    loss_and_gradients = ms.value_and_grad(loss_of, None, optimizer.parameters)

    def train(step: int) -> None:
        _, gradients = loss_and_gradients(Tensor(text[step, :, :-1]), Tensor(text[step, :, 1:]))
        optimizer(gradients)

    return model, train
