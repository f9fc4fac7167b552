"""Tensors that are not plain and dense."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch._subclasses import FakeTensorMode

import oracle
from recordings import calls, own, unpack
from tensorprobe.pytorch import _tensors


def described(tensor, path, **settings):
    found = calls(path, lambda: nn.Identity()(tensor), level="L0", **settings)
    return found["Module.Identity.forward.0"]["output"][0]


def quietly(make):
    with warnings.catch_warnings(action="ignore"):
        return make()


DENSE = torch.tensor([[0.0, -2.0, 0.0], [4.0, 0.0, 0.5]])
PARTS = [DENSE[:1], DENSE[1:]]
KINDS = {
    "uncoalesced": lambda: torch.sparse_coo_tensor([[1, 0, 1, 1], [0, 1, 2, 0]], [1, -2, 0.5, 3]),
    "csr": DENSE.to_sparse_csr,
    "mkldnn": DENSE.to_mkldnn,
    "quantized": lambda: torch.quantize_per_tensor(DENSE, 0.5, 3, torch.qint8),
    "jagged": lambda: torch.nested.nested_tensor(PARTS, layout=torch.jagged),
    "nested": lambda: torch.nested.nested_tensor(PARTS),
    "float8": lambda: DENSE.to(torch.float8_e5m2),
    "negated": lambda: torch.complex(DENSE, -DENSE).conj().imag,
}


@pytest.mark.parametrize("on_device", ["0", "1"])
@pytest.mark.parametrize("task", ["statistics", "tensor"])
@pytest.mark.parametrize("kind", KINDS)
def test_values_are_those_of_the_dense_tensor(kind, task, on_device, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", on_device)
    tensor = quietly(KINDS[kind])
    entry = described(tensor, tmp_path, task=task)
    assert (entry["dtype"], entry["Max"], entry["Min"]) == (str(tensor.dtype), 4, -2)
    assert list(unpack(own(entry)["sketch"])) == list(oracle.sketch(DENSE.flatten().tolist()))
    if task == "tensor":
        saved = torch.load(next(tmp_path.rglob(entry["data_name"])))
        assert saved.float().flatten().tolist() == DENSE.flatten().tolist()


def test_forms(tmp_path, monkeypatch):
    jagged = described(KINDS["jagged"](), tmp_path / "a")
    assert jagged["type"] == "torch.nested._internal.nested_tensor.NestedTensor"
    assert (own(jagged)["layout"], own(jagged)["components"]) == ("jagged", 2)
    monkeypatch.setattr(_tensors, "_MOST_DENSIFIED", 5)
    large = described(quietly(KINDS["uncoalesced"]), tmp_path / "b")
    assert (large["shape"], large["Max"]) == ([3], 4)
    assert [own(large)[key] for key in ("layout", "nnz", "dense_shape")] == [
        "sparse_coo",
        4,
        [2, 3],
    ]


def test_tensors_without_values_say_why(tmp_path):
    freed = torch.ones(8)[4:]
    freed.untyped_storage().resize_(0)
    fake = FakeTensorMode().from_tensor(DENSE)
    entries = described([torch.ones(2, device="meta"), fake, freed], tmp_path, task="tensor")
    assert [(own(entry)["unread"], entry["shape"], entry["Max"]) for entry in entries] == [
        ("meta", [2], None),
        ("fake", [2, 3], None),
        ("no storage", [4], None),
    ]
    assert entries[1]["type"] == "torch._subclasses.fake_tensor.FakeTensor"


def test_inside_transforms(tmp_path):
    def work():
        torch.func.grad(lambda x: x.sin().sum())(DENSE)
        torch.vmap(torch.cos)(DENSE)

    found = calls(tmp_path, work)
    tracked, batched = (
        found[f"{name}.0.forward"]["output"][0] for name in ("Tensor.sin", "Torch.cos")
    )
    assert (tracked["type"], tracked["Max"]) == ("GradTrackingTensor", pytest.approx(np.sin(0.5)))
    assert (batched["type"], batched["shape"], batched["Max"]) == ("BatchedTensor", [3], None)
