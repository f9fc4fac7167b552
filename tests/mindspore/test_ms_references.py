"""Holds the references of MindSpore's operators against the operators themselves."""

import contextlib

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import ops

from checks import check
from ms_operator_cases import CASES, call
from ms_recordings import record
from tensorprobe._core import Hidden
from tensorprobe._mindspore_names import JUDGED_OUTPUTS
from tensorprobe._nesting import leaves, mapped
from tensorprobe.pytorch._references.mindspore import REFERENCES

# docs/check-ops.md says what is wrong with each.
FAULTS_OF_MINDSPORE = {"selu", "SeLU", "Mod", "StridedSlice", "ReduceSum", "std", "expm1", "Expm1"}


def run_case(qualified, args, kwargs, random):
    judged = JUDGED_OUTPUTS.get(qualified.rpartition(".")[2], range(99))

    def weighted(*tensors):
        with Hidden():  # A leaf may not be changed in place.
            supply = iter([ops.deepcopy(tensor) for tensor in tensors])
        given = mapped((args, kwargs), lambda one: next(supply) if is_array(one) else one)
        outputs = leaves(call(qualified, *given))
        with Hidden():
            terms = [
                output * ms.Tensor(random.standard_normal(output.shape), ms.float32)
                for at, output in enumerate(outputs)
                if at in judged and getattr(output, "dtype", None) == ms.float32
            ]
        return tuple(terms) or ms.Tensor(0.0)

    tensors = [ms.Tensor(one.copy()) for one in leaves((args, kwargs)) if is_array(one)]
    with contextlib.suppress(RuntimeError, ValueError, TypeError):  # The CPU lacks many kernels.
        ops.GradOperation(get_all=True)(weighted)(*tensors) if tensors else weighted()


def is_array(value):
    return isinstance(value, np.ndarray)


def in_torch(value):
    if isinstance(value, ms.Type):
        return getattr(torch, str(value).lower())
    return torch.from_numpy(value.copy()) if is_array(value) else value


KNOWN = [case for case in CASES if case[0] in REFERENCES]


@pytest.mark.filterwarnings("error::UserWarning")
def test_every_reference_takes_the_arguments_of_its_cases():
    assert {qualified for qualified, _, _ in KNOWN} == REFERENCES.keys()
    for qualified, args, kwargs in KNOWN:
        args, kwargs = mapped((args, kwargs), in_torch)
        assert REFERENCES[qualified](*args, **kwargs) is not None, qualified


def test_the_references_agree_with_the_kernels(tmp_path):
    random = np.random.default_rng(0)
    dump = tmp_path / "dump"
    record(
        dump, None, lambda _: [run_case(*one, random) for one in KNOWN], level="L1", task="tensor"
    )
    answer = check(dump, tmp_path / "output")
    coverage = answer.summary["coverage"]
    assert {name.split(".")[1] for name in answer.failures} == FAULTS_OF_MINDSPORE
    assert (coverage["unchecked"], coverage["unreadable"]) == (0, 0), answer.summary["unchecked"]
    assert coverage["compared"] > 1000 and coverage["backward"] > 750


@pytest.mark.parametrize("layout", ["BSH", "BNSD"])
def test_flash_attention_is_attention(layout):
    random = np.random.default_rng(0)
    query, shift = random.standard_normal((2, 4, 5, 8)), random.standard_normal((1, 4, 5, 7))
    key, value = random.standard_normal((2, 2, 2, 7, 8))
    mask = np.triu(np.ones((5, 7), bool), 2)
    scores = (ms.Tensor(query) @ ms.Tensor(key.repeat(2, 1)).swapaxes(2, 3) + ms.Tensor(shift)) / 3
    weights = ops.softmax(ops.where(ms.Tensor(mask), -np.inf, scores), -1)
    expected = (weights @ ms.Tensor(value.repeat(2, 1))).asnumpy()

    def laid_out(array):
        return torch.from_numpy(
            array if layout == "BNSD" else np.concatenate(array.swapaxes(0, 1), -1)
        )

    tensors = [laid_out(one) for one in (query, key, value)]
    extras = torch.from_numpy(shift), None, None, torch.from_numpy(mask)
    options = {"input_layout": layout, "next_tokens": 1}
    of_function = REFERENCES["mindspore.ops.flash_attention_score"](
        *tensors, 4, *extras, scalar_value=1 / 3, **options
    )
    of_primitive = REFERENCES["mindspore.ops.FlashAttentionScore"](
        *tensors, *extras, head_num=4, scale_value=1 / 3, **options
    )
    torch.testing.assert_close([of_function, of_primitive[3]], [laid_out(expected)] * 2)
