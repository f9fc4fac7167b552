"""Faulty stand-ins for some of MindSpore's operators. `calls()` meets each fault.

check-ops imports this file under its own name, and then gets them for good.
"""

import sys

import mindspore as ms
import numpy as np
from mindspore import mint, ops

FAULTS = {}


def replaces(owner, name):
    def register(faulty):
        sound = getattr(owner, name)
        FAULTS[owner, name] = lambda *args, **kwargs: faulty(sound, *args, **kwargs)

    return register


@replaces(ops, "gelu")
def approximates(sound, x, approximate="none"):
    return sound(x, approximate="tanh")


@replaces(ops, "matmul")
def multiplies_in_ten_bits(sound, a, b):
    return sound(a.half().float(), b.half().float())


@replaces(mint, "sigmoid")
def has_a_wrong_derivative(sound, x):
    return sound(x) + (x - ops.stop_gradient(x)) / 1000


@replaces(mint.nn.functional, "softmax")
def overflows(_, x, dim):
    return x.exp() / x.exp().sum(dim, keepdim=True)


@replaces(ms.Tensor, "argmax")
def misses_the_last(sound, x, dim):
    return sound(x[..., :-1], dim)


@replaces(ops, "cos")
def raises(_, x):
    if "pytest" in sys.modules:
        return ops.sin(x + np.pi / 2)
    raise RuntimeError("the kernel has failed")


def normal(*shape, scale=1):
    return ms.Tensor(np.random.default_rng(shape).standard_normal(shape) * scale, ms.float32)


def calls():
    ops.gelu(normal(1000))
    ops.matmul(normal(64, 16).T, normal(64, 16))
    ms.grad(lambda x: mint.sigmoid(x) * normal(300))(normal(300))
    mint.nn.functional.softmax(normal(8, 64, scale=60), -1)
    normal(200, 8).argmax(1)
    ops.cos(normal(4, scale=0.1))


if "pytest" not in sys.modules:
    for (owner, name), faulty in FAULTS.items():
        setattr(owner, name, faulty)
