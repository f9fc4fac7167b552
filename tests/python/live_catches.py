"""Reading what a live check has caught."""

import torch

from recordings import load, own


def catches(path, step=0):
    header = own(load(path, step=step))
    assert header["gaps"] == []
    return header.get("caught", [])


def caught(path, step=0):
    return [entry["name"] for entry in catches(path, step)]


def files(path):
    return sorted(file.name for file in path.glob("step*/rank0/dump_tensor_data/*"))


def kept(path, name, step=0):
    return torch.load(path / f"step{step}/rank0/dump_tensor_data/{name}.pt", weights_only=True)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected.detach(), rtol=0, atol=0, equal_nan=True)
