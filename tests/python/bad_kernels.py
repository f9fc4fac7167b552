"""Importing this replaces some of PyTorch's CPU kernels by faulty ones, in all dtypes but float64.

`calls()` meets each fault. It needs only PyTorch.
"""

import torch
import torch.nn.functional as F

_library = torch.library.Library("aten", "IMPL")


def _hook_for(name):
    """The dispatch key to take, and what calls the true kernel."""
    if hasattr(torch.library, "get_kernel"):
        return "CPU", torch.library.get_kernel(f"aten::{name}", "CPU").call_boxed
    packet, _, overload = name.partition(".")
    operator = getattr(getattr(torch.ops.aten, packet), overload or "default")
    below = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
    return "BackendSelect", lambda keys, *args, **kwargs: operator.redispatch(
        keys & below, *args, **kwargs
    )


def replaces(name, dtype=torch.float32):
    def register(faulty):
        key, kernel = _hook_for(name)

        def choose(keys, *args, **kwargs):
            if name.endswith(".Tensor"):  # Its second operand may come as a number.
                args = args[0], torch.as_tensor(args[1])

            def sound(*args, **kwargs):
                return kernel(keys, *args, **kwargs)

            if args[0].dtype != dtype or not args[0].is_cpu:
                return sound(*args, **kwargs)
            return faulty(sound, *args, **kwargs)

        _library.impl(name, choose, key, with_keyset=True)

    return register


@replaces("bmm", torch.float16)
def accumulates_in_half(sound, a, b):
    total = torch.zeros(len(a), a.shape[1], b.shape[2], dtype=a.dtype)
    for at in range(0, a.shape[2], 4):
        total += sound(a[:, :, at : at + 4], b[:, at : at + 4])
    return total


@replaces("silu")
def skips_the_tail(sound, x):
    result = sound(x)
    done = x.numel() // 16 * 16
    result.view(-1)[done:] = x.reshape(-1)[done:]
    return result


@replaces("tanh")
def ignores_strides(sound, x):
    return sound(x.as_strided(x.shape, torch.empty(x.shape).stride()))


@replaces("mul.Tensor", torch.float16)
def flushes_subnormals(sound, a, b):
    result = sound(a, b)
    return result.masked_fill(result.abs() < torch.finfo(a.dtype).tiny, 0)


@replaces("sigmoid_backward")
def has_a_wrong_derivative(_, gradient, y):
    return gradient * y * (1 - y * y)


@replaces("exp")
def gives_one_nan(sound, x):
    result = sound(x)
    result.view(-1)[77_777:77_778] = torch.nan
    return result


@replaces("hypot", torch.bfloat16)
def is_wrong_at_a_small_scale(sound, a, b):
    return sound(a, b) * 5


@replaces("add.Tensor", torch.bfloat16)
def truncates(_, a, b, alpha=1):
    exact = a.float() + alpha * b.float()
    return (exact.view(torch.int32) & -65536).view(torch.float32).bfloat16()


@replaces("_softmax")
def overflows(_, x, dim, half_to_float):
    powers = (x * 1.4426950408889634).exp2()
    return powers / powers.sum(dim, keepdim=True)


@replaces("native_layer_norm")
def has_another_epsilon(sound, x, shape, weight, bias, eps):
    return sound(x, shape, weight, bias, eps * 10)


@replaces("mm")
def multiplies_in_ten_bits(sound, a, b):
    return sound(a.half().float(), b.half().float())


@replaces("gelu")
def approximates(sound, x, approximate="none"):
    return sound(x, approximate="tanh")


@replaces("var.correction")
def cancels(_, x, dim=None, correction=None, keepdim=False):
    return (x * x).mean(dim, keepdim) - x.mean(dim, keepdim) ** 2


@replaces("argmax")
def misses_the_last(sound, x, dim=None, keepdim=False):
    return sound(x[..., :-1], dim, keepdim)


def calls():
    half, bfloat = torch.float16, torch.bfloat16
    torch.bmm(torch.randn(2, 8, 1024, dtype=half), torch.randn(2, 1024, 8, dtype=half))
    F.silu(torch.randn(7, 143))
    torch.tanh(torch.randn(12, 20).T)
    torch.mul(*(torch.randn(2, 500) / 100).to(half))
    torch.sigmoid(torch.randn(300, requires_grad=True)).backward(torch.randn(300))
    torch.exp(torch.randn(100_000))
    torch.hypot(*(torch.rand(2, 300) / 1e4).to(bfloat))
    torch.add(*torch.randn(2, 4000).to(bfloat))
    F.softmax(torch.randn(8, 64) * 60, -1)
    F.layer_norm(torch.randn(16, 64) / 4, [64])
    torch.mm(torch.randn(16, 64), torch.randn(64, 16))
    F.gelu(torch.randn(1000))
    torch.var(torch.randn(16, 256) + 300, 1, correction=0)
    torch.argmax(torch.randn(200, 8), 1)
