"""Each reference against NumPy loops or PyTorch's operators, each backward against autograd."""

import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from tensorprobe.pytorch import _references


def reference(name):
    return _references.find(name).function


def values(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


def same(actual, expected):
    assert_close(actual, expected, rtol=1e-10, atol=1e-12)


def gradients(output, *inputs):
    upstream = torch.randn_like(output)
    return upstream, torch.autograd.grad(output, inputs, upstream)


@pytest.mark.parametrize("normed", [(6,), (5, 6)])
def test_rms_norm(normed):
    x, gamma = values(2, 5, 6), values(*normed)
    y, rstd = reference("npu_rms_norm")(x, gamma, 1e-3)
    same(y, F.rms_norm(x, normed, gamma, 1e-3))
    same(rstd * x * gamma, y)
    upstream, expected = gradients(y, x, gamma)
    same(reference("npu_rms_norm_backward")(upstream, x, gamma, rstd), expected)


@pytest.mark.parametrize("shape", [(1, 5, 1, 8), (1, 1, 3, 8), (2, 1, 1, 8), (2, 5, 3, 8), (3, 8)])
@pytest.mark.parametrize("mode", ["half", "interleave"])
def test_rotary_mul(shape, mode):
    x, angle = values(2, 5, 3, 8), values(*shape[:-1], 4)
    if mode == "half":
        turned = torch.complex(x[..., :4], x[..., 4:]) * torch.exp(1j * angle)
        expected, angles = torch.cat([turned.real, turned.imag], -1), angle.tile(2)
    else:
        turned = torch.complex(x[..., ::2], x[..., 1::2]) * torch.exp(1j * angle)
        expected, angles = torch.view_as_real(turned).flatten(-2), angle.repeat_interleave(2, -1)
    cos, sin = angles.cos(), angles.sin()
    y = reference("npu_rotary_mul")(x, cos, sin, mode)
    same(y, expected)
    upstream, expected = gradients(y, x, cos, sin)
    same(reference("npu_rotary_mul_backward")(upstream, x, cos, sin, mode), expected)


@pytest.mark.parametrize("dim", [-1, 0])
def test_swiglu(dim):
    x = values(4, 6)
    y = reference("npu_swiglu")(x, dim)
    a, b = np.split(x.detach().numpy(), 2, dim)
    same(y, torch.tensor(a / (1 + np.exp(-a)) * b))
    upstream, (expected,) = gradients(y, x)
    same(reference("npu_swiglu_backward")(upstream, x, dim), expected)


def test_fast_gelu_and_mish():
    x = values(50)
    y = reference("npu_fast_gelu")(x)
    same(y, x * (1 + torch.tanh(0.851 * x)) / 2)
    upstream, (expected,) = gradients(y, x)
    same(reference("npu_fast_gelu_backward")(upstream, x), expected)
    same(reference("npu_mish")(x), x * x.exp().log1p().tanh())


@pytest.mark.parametrize("is_causal", [False, True])
def test_scaled_masked_softmax(is_causal):
    x, mask = values(2, 3, 5, 5), torch.rand(2, 1, 5, 5) < 0.3
    y = reference("npu_scaled_masked_softmax")(x, mask, 0.7, is_causal)
    hidden = np.triu(np.ones((5, 5), bool), 1) if is_causal else mask.numpy()
    scores = np.where(hidden, -10000, 0.7 * x.detach().numpy())
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    same(y, torch.tensor(powers / powers.sum(-1, keepdims=True)))
    upstream, (expected,) = gradients(y, x)
    same(
        reference("npu_scaled_masked_softmax_backward")(upstream, y, mask, 0.7, is_causal), expected
    )


@pytest.mark.parametrize("amsgrad", [False, True])
@pytest.mark.parametrize("maximize", [False, True])
def test_adam_w_follows_pytorchs(amsgrad, maximize):
    parameter = values(30)
    state = (parameter.detach().clone(), *torch.zeros(2, 30, dtype=torch.float64))
    optimizer = torch.optim.AdamW(
        [parameter], 0.1, (0.9, 0.5), 1e-3, 0.2, amsgrad, maximize=maximize
    )
    largest = torch.zeros(30, dtype=torch.float64)
    for step in range(4):
        parameter.grad = torch.randn_like(parameter)
        optimizer.step()
        rest = (0.1, 0.2, 0.9, 0.5, 1e-3, parameter.grad, largest, amsgrad, maximize)
        weights, _, second = reference("npu_apply_adam_w")(0.9**step, 0.5**step, *rest, out=state)
        largest = largest.maximum(second)
        same(weights, parameter.detach())


@pytest.mark.parametrize("nesterov", [False, True])
def test_adam(nesterov):
    w, m, v, g = torch.rand(4, 9, dtype=torch.float64)
    first, second = m.lerp(g, 0.1), v.lerp(g**2, 0.01)
    direction = first.lerp(g, 0.1) if nesterov else first
    expected = w - 0.3 * (direction / 0.19) / ((second.sqrt() + 1e-3) / math.sqrt(0.02))
    state = reference("npu_apply_adam")(
        0.81, 0.98, 0.3, 0.9, 0.99, 1e-3, g, False, nesterov, out=(w, m, v)
    )
    same(state, (expected, first, second))


def test_group_norm_silu_and_layer_norm():
    x, gamma, beta = values(2, 6, 3, 3), values(6), values(6)
    y, mean, rstd = reference("npu_group_norm_silu")(x, gamma, beta, 2, 1e-3)
    normed, *statistics = torch.native_group_norm(x, gamma, beta, 2, 6, 9, 2, 1e-3)
    same((y, mean, rstd), (normed * normed.sigmoid(), *statistics))
    x = values(4, 6)
    centred = x - x.mean(1, keepdim=True)
    expected = centred / (centred.square().mean(1, keepdim=True) + 0.1).sqrt() * gamma + beta
    same(reference("npu_layer_norm_eval")(x, [6], gamma, beta, 0.1), expected)


def test_moe_gating():
    x, finished = values(5, 7).detach().round(), torch.tensor([False, True, False, False, True])
    weights, experts, places = reference("npu_moe_gating_top_k_softmax")(x, finished, 3)
    for row in range(5):
        order = sorted(range(7), key=lambda expert: -x[row, expert])[:3]
        same(weights[row], x[row, order].exp() / x[row].exp().sum())
        assert experts[row].tolist() == ([7] * 3 if finished[row] else order)
        assert places[row].tolist() == [row, row + 5, row + 10]


def test_sort_and_linear():
    x, w, b = values(2, 4, 5), values(3, 5), values(3)
    same(reference("npu_sort_v2")(x, 1, True), torch.tensor(-np.sort(-x.detach().numpy(), 1)))
    y = reference("npu_linear")(x, w, b)
    same(y, torch.einsum("abi,oi->abo", x, w) + b)
    upstream, expected = gradients(y, x, w)
    same(reference("npu_linear_backward")(upstream, x, w), expected)


@pytest.mark.parametrize("transpose_first", [False, True])
def test_confusion_transpose(transpose_first):
    x, perm, shape = values(2, 3, 4), (1, 2, 0), (4, 3, 2)
    y = reference("npu_confusion_transpose")(x, perm, shape, transpose_first)
    array = x.detach().numpy()
    expected = (
        array.transpose(perm).reshape(shape)
        if transpose_first
        else array.reshape(shape).transpose(perm)
    )
    same(y, torch.tensor(expected))
    upstream, (expected,) = gradients(y, x)
    same(
        reference("npu_confusion_transpose_backward")(upstream, perm, x.shape, transpose_first),
        expected,
    )


@pytest.mark.parametrize("left", [(4,), (3, 4), (2, 1, 3, 4)])
@pytest.mark.parametrize("right", [(4,), (4, 5), (6, 4, 5)])
def test_matmul_backward(left, right):
    a, b = values(*left), values(*right)
    upstream, expected = gradients(a @ b, a, b)
    same(reference("matmul_backward")(upstream, a, b, [True, True]), expected)
    assert reference("matmul_backward")(upstream, a, b, [False, True])[0] is None


# Fusion attention

HEADS, SIZE = 4, 3
PACK = {
    "BNSD": lambda x: x,
    "BSND": lambda x: x.permute(0, 2, 1, 3),
    "BSH": lambda x: x.permute(0, 2, 1, 3).flatten(2),
    "SBH": lambda x: x.permute(2, 0, 1, 3).flatten(2),
    "TND": lambda x: x.permute(0, 2, 1, 3).flatten(0, 1),
}
# Whether query i of sequence b sees key j, with `more` keys than queries.
RULES = {
    0: lambda b, i, j, more: -2 <= j - i <= 1,
    1: lambda b, i, j, more: True,
    2: lambda b, i, j, more: j <= i,
    3: lambda b, i, j, more: j <= i + more,
    4: lambda b, i, j, more: -2 <= j - i - more <= 1,
    5: lambda b, i, j, more: j <= i + more or j < (4, 5)[b],
    6: lambda b, i, j, more: j <= i + more or j < (4, 5)[b],
}


def attend(*args, **options):
    return reference("npu_fusion_attention")(*args, **options)


def backward_agrees(output, inputs, layout, scale, **options):
    upstream, expected = gradients(output, *inputs)
    own = reference("npu_fusion_attention_grad")(
        *inputs, upstream, HEADS, layout, scale_value=scale, **options
    )
    same(own, expected)


@pytest.mark.parametrize("layout", PACK)
@pytest.mark.parametrize("key_heads", [4, 2, 1])
@pytest.mark.parametrize("mode", RULES)
def test_attention_in_each_layout_and_sparse_mode(layout, key_heads, mode):
    q, k, v = values(2, HEADS, 4, SIZE), values(2, key_heads, 6, SIZE), values(2, key_heads, 6, 5)
    pse = values(2, HEADS, 4, 6).detach()
    places = itertools.product(range(2), range(4), range(6))
    sees = torch.tensor([RULES[mode](*place, 2) for place in places]).view(2, 1, 4, 6)
    bias = (0.4 * pse).masked_fill(~sees, -math.inf)
    expected = F.scaled_dot_product_attention(q, k, v, bias, scale=0.4, enable_gqa=True)
    options = {
        "pse": pse,
        "sparse_mode": mode,
        "pre_tockens": 2,
        "next_tockens": 1,
        "prefix": [4, 5],
    }
    options |= {"actual_seq_qlen": [4, 8], "actual_seq_kvlen": [6, 12]}
    inputs = [PACK[layout](one) for one in (q, k, v)]
    output = attend(*inputs, HEADS, layout, scale=0.4, **options)[0]
    same(output, PACK[layout](expected))
    backward_agrees(output, inputs, layout, 0.4, **options)


def test_attention_with_a_mask_and_dropout_by_position():
    q, k, v = (values(2, HEADS, 5, SIZE) for _ in range(3))
    mask, keep = (torch.rand(5, 5) < 0.4) & ~torch.eye(5).bool(), torch.rand(2, HEADS, 5, 5) < 0.8
    output, peak, total = attend(
        q, k, v, HEADS, "BNSD", None, None, mask, 0.5, 0.8, dropout_mask=keep
    )
    scores = (torch.einsum("bnid,bnjd->bnij", q, k) / 2).masked_fill(mask, -math.inf)
    same(output, torch.einsum("bnij,bnjd->bnid", scores.softmax(-1) * keep / 0.8, v))
    same(peak + total.log(), scores.logsumexp(-1, keepdim=True).expand(2, HEADS, 5, 8))
    backward_agrees(
        output, (q, k, v), "BNSD", 0.5, atten_mask=mask, keep_prob=0.8, dropout_mask=keep
    )


def test_sequences_of_unequal_lengths_with_the_compressed_mask():
    q, k, v = (values(9, HEADS, SIZE) for _ in range(3))
    options = {"atten_mask": torch.ones(2048, 2048).triu(1).bool(), "sparse_mode": 3}
    options |= {"actual_seq_qlen": [2, 2, 9], "actual_seq_kvlen": [2, 2, 9]}
    output = attend(q, k, v, HEADS, "TND", **options)[0]
    for part in (slice(2), slice(2, 9)):
        own = (one[part].transpose(0, 1) for one in (q, k, v))
        same(
            output[part].transpose(0, 1),
            F.scaled_dot_product_attention(*own, is_causal=True, scale=1),
        )
    backward_agrees(output, (q, k, v), "TND", 1, **options)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"input_layout": "BHS"}, "input_layout must be one of"),
        ({"input_layout": "BNSD"}, "needs 4 axes"),
        ({"head_num": 0}, "head_num must be a positive"),
        ({"head_num": 5}, "do not split into 5 heads"),
        ({"key": values(2, 5, 9), "value": values(2, 5, 9)}, "no multiple"),
        ({"key": values(2, 5, 2)}, "do not split into heads of 3"),
        ({"value": values(2, 4, 12)}, "differ"),
        ({"keep_prob": 0}, "keep_prob"),
        ({"sparse_mode": 9}, "sparse_mode"),
        ({"sparse_mode": 5}, "needs prefix"),
        ({"pse": values(3, 5)}, "does not broadcast"),
        ({"input_layout": "TND", "head_num": 5}, "needs actual_seq_qlen"),
    ],
)
def test_bad_arguments_of_attention(change, complaint):
    arguments = {name: values(2, 5, 12) for name in ("query", "key", "value")}
    with pytest.raises(ValueError, match=complaint):
        attend(**arguments | {"head_num": HEADS, "input_layout": "BSH"} | change)
