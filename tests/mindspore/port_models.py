"""Ports of port_originals.py, in MindSpore's several styles. A variant is a style, or a mistake."""

import math

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, nn, ops
from mindspore.experimental import optim

WORDS, WIDTH, HEADS, GROUPS, LENGTH, CLASSES = 40, 32, 4, 2, 8, 10
PYTORCH_NAMES = {
    "gamma": "weight",
    "beta": "bias",
    "embedding_table": "weight",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
    "dense1": "linear1",
    "dense2": "linear2",
    "scale": "weight",
}


def parameter(*shape):
    return ms.Parameter(np.zeros(shape, np.float32))


class Cnn(nn.Cell):
    def __init__(self, variant):
        super().__init__()
        self.variant = variant
        self.stem = nn.SequentialCell(
            nn.Conv2d(3, 8, 3, pad_mode="pad", padding=1),
            nn.BatchNorm2d(8, momentum=0.1 if variant == "momentum" else 0.9),
            nn.ReLU(),
            nn.MaxPool2d(2, 2),
        )
        padding = {} if variant == "padding" else {"pad_mode": "pad", "padding": 1}
        self.down = nn.Conv2d(8, 16, 3, stride=2, has_bias=True, **padding)
        self.norm = nn.BatchNorm2d(16, eps=1e-3 if variant == "eps" else 1e-5)
        self.act = nn.LeakyReLU() if variant == "slope" else nn.LeakyReLU(0.01)
        self.pool = (nn.MaxPool2d if variant == "pool" else nn.AvgPool2d)(2, 2)
        self.head = nn.Dense(64, CLASSES)

    def construct(self, x):
        x = self.pool(self.act(self.norm(self.down(self.stem(x)))))
        if self.variant == "channels_last":
            x = ops.transpose(x, (0, 2, 3, 1))
        return self.head(ops.flatten(x))


class RmsNorm(nn.Cell):
    def __init__(self, eps):
        super().__init__()
        self.scale, self.eps = parameter(WIDTH), eps

    def construct(self, x):
        variance = mint.mean(mint.square(x), -1, keepdim=True)
        return mint.mul(x, mint.rsqrt(variance + self.eps)) * self.scale


class LlamaAttention(nn.Cell):
    def __init__(self, variant):
        super().__init__()
        self.variant = variant
        self.q, self.o = (mint.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k = mint.nn.Linear(WIDTH, WIDTH // HEADS * GROUPS, bias=False)
        self.v = mint.nn.Linear(WIDTH, WIDTH // HEADS * GROUPS, bias=False)
        size, base = WIDTH // HEADS, 5e5 if variant == "base" else 1e4
        angles = np.tile(np.outer(np.arange(LENGTH), base ** (-np.arange(0, size, 2) / size)), 2)
        self.cos, self.sin = (Tensor(f(angles), ms.float32) for f in (np.cos, np.sin))
        future = np.triu(np.full((LENGTH, LENGTH), -1e9), 2 if variant == "mask" else 1)
        self.mask = Tensor(future, ms.float32)

    def rotate(self, x):
        first, second = ops.split(x, x.shape[-1] // 2, -1)
        turned = (second, -first) if self.variant == "rotation" else (-second, first)
        return mint.cat(turned, -1) * self.sin + x * self.cos

    def share(self, x):
        if self.variant == "tile":
            return mint.tile(x, (1, HEADS // GROUPS, 1, 1))
        copies = mint.tile(x.unsqueeze(2), (1, 1, HEADS // GROUPS, 1, 1))
        return copies.reshape(len(x), HEADS, LENGTH, -1)

    def construct(self, x):
        v, k, q = (
            mint.permute(layer(x).reshape(len(x), LENGTH, -1, WIDTH // HEADS), (0, 2, 1, 3))
            for layer in (self.v, self.k, self.q)
        )
        q, k, v = self.rotate(q), self.share(self.rotate(k)), self.share(v)
        scale = 1 / math.sqrt(WIDTH if self.variant == "scale" else WIDTH // HEADS)
        scores = mint.matmul(q * scale, k.swapaxes(-1, -2)) + self.mask
        mixed = mint.matmul(mint.nn.functional.softmax(scores, -1), v)
        return self.o(mint.permute(mixed, (0, 2, 1, 3)).reshape(x.shape))


class LlamaMlp(nn.Cell):
    def __init__(self, variant):
        super().__init__()
        self.variant = variant
        self.gate, self.up = (mint.nn.Linear(WIDTH, 64, bias=False) for _ in range(2))
        self.down = mint.nn.Linear(64, WIDTH, bias=False)

    def construct(self, x):
        up, gate = self.up(x), self.gate(x)
        if self.variant == "swapped":
            up, gate = gate, up
        if self.variant == "stopped":
            gate = ops.stop_gradient(gate)
        return self.down(up * (ops.sigmoid if self.variant == "sigmoid" else ops.silu)(gate))


class Llama(nn.Cell):
    def __init__(self, variant):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.norm1, self.attention = RmsNorm(1e-6), LlamaAttention(variant)
        self.norm2, self.mlp = RmsNorm(1e-5 if variant == "eps" else 1e-6), LlamaMlp(variant)
        self.head = mint.nn.Linear(WIDTH, CLASSES, bias=False)

    def construct(self, tokens):
        x = self.words(tokens)
        x = self.attention(self.norm1(x)) + x
        x = mint.add(x, self.mlp(self.norm2(x)))
        return mint.mean(self.head(x), 1)


class Encoder(nn.Cell):
    def __init__(self, variant):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.layer = nn.TransformerEncoderLayer(
            WIDTH,
            2 if variant == "heads" else HEADS,
            64,
            dropout=0.0,
            activation="gelu" if variant == "gelu" else "relu",
            batch_first=variant != "batch",
        )
        self.head = nn.Dense(WIDTH, CLASSES)

    def construct(self, tokens):
        return self.head(self.layer(self.words(tokens))[:, 0])


class HandLinear(nn.Cell):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.weight, self.bias = parameter(outputs, inputs), parameter(outputs)

    def construct(self, x):
        return ops.matmul(x, self.weight.T) + self.bias


class HandNorm(nn.Cell):
    def __init__(self, ddof):
        super().__init__()
        self.gamma, self.beta, self.ddof = parameter(48), parameter(48), ddof

    def construct(self, x):
        centred = x - x.mean(-1, keep_dims=True)
        variance = (centred * centred).sum(-1, keepdims=True) / (48 - self.ddof)
        return centred / ops.sqrt(variance + 1e-5) * self.gamma + self.beta


class HandGelu(nn.Cell):
    def construct(self, x):
        return 0.5 * x * (1 + ops.erf(x / math.sqrt(2)))


class PrimitiveGelu(nn.Cell):
    def __init__(self):
        super().__init__()
        self.gelu = ops.GeLU()

    def construct(self, x):
        return self.gelu(x)


class Mlp(nn.Cell):
    def __init__(self, variant):
        super().__init__()
        is_by_hand = variant in ("hand", "unbiased")
        linear = HandLinear if is_by_hand else mint.nn.Linear if variant == "mint" else nn.Dense
        self.up = linear(WIDTH, 48)
        if is_by_hand:
            self.norm, self.act = HandNorm(int(variant == "unbiased")), HandGelu()
        else:
            self.norm = nn.LayerNorm((48,), epsilon=1e-7 if variant == "eps" else 1e-5)
            self.act = PrimitiveGelu() if variant == "primitive" else nn.GELU(approximate=False)
        self.head = linear(48, CLASSES)

    def construct(self, x):
        return self.head(self.act(self.norm(self.up(x))))


class Bert(nn.Cell):
    """Of Primitives, with another mask, and with Cells where the original has functions."""

    def __init__(self, variant):
        super().__init__()
        self.words, self.drop = nn.Embedding(WORDS, WIDTH), nn.Dropout(p=0.0)
        self.q, self.k = (nn.Dense(WIDTH, WIDTH) for _ in range(2))
        self.pool = nn.Dense(WIDTH, WIDTH, activation="tanh")
        self.head = nn.Dense(WIDTH, CLASSES)
        self.scores, self.mix = ops.BatchMatMul(transpose_b=True), ops.BatchMatMul()
        self.add, self.mul = ops.Add(), ops.Mul()
        self.softmax = nn.Softmax(1 if variant == "axis" else 2)
        self.act = nn.GELU(approximate=variant == "gelu")

    def construct(self, tokens):
        x = self.drop(self.words(tokens))
        mask = self.mul(ops.le(tokens, 5).astype(ms.float32).expand_dims(1), -1e9)
        scores = self.add(mask, self.mul(self.scores(self.q(x), self.k(x)), 0.25))
        x = self.add(self.act(self.mix(self.softmax(scores), x)), x)
        return self.head(self.pool(x[:, 0]))


def optimizer_for(name, variant, parameters):
    if name == "llama" and variant == "uncorrected":  # It has no correction of the moments' bias.
        return nn.AdamWeightDecay(parameters, 1e-3, eps=1e-8, weight_decay=0.01)
    if name == "llama":
        return optim.AdamW(parameters, lr=1e-3, weight_decay=0.1 if variant == "decay" else 0.01)
    if name in ("encoder", "bert"):
        return nn.Adam(parameters, 1e-3)
    return nn.Momentum(parameters, 0.06 if variant == "rate" else 0.05, 0.9)


def prepare(name, variant, start):
    """The model and its training step."""
    model = {"cnn": Cnn, "llama": Llama, "encoder": Encoder, "mlp": Mlp, "bert": Bert}[name](
        variant
    )
    model.set_train(variant != "inference")
    for path, weight in model.parameters_and_names():
        weight.name = path
        value = start[".".join(PYTORCH_NAMES.get(part, part) for part in path.split("."))]
        weight.set_data(Tensor(value * (variant != "bias" or path != "up.bias")))
    optimizer = optimizer_for(name, variant, model.trainable_params())
    criterion = nn.CrossEntropyLoss(reduction="sum" if variant == "reduction" else "mean")
    if name == "bert":
        model = run_step = nn.TrainOneStepCell(nn.WithLossCell(model, criterion), optimizer)
    else:
        gradients = ms.grad(
            lambda x, labels: criterion(model(x), labels), None, optimizer.parameters
        )

        def run_step(x, labels):
            optimizer(gradients(x, labels))

    data = start["data"] if start["data"].dtype == np.float32 else start["data"].astype(np.int32)

    def train(step):
        labels = Tensor(start["labels"][step].astype(np.int32))
        run_step(Tensor(data[step].copy()), labels)

    return model, train
