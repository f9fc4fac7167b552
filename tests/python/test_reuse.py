"""A summary is reused only while it is true."""

import random

import pytest
import torch
from torch import nn

from recordings import calls

SIZE = 40_000  # Far more than is sampled.


class Overwrite(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, array, at, value):
        array[at] = value
        return x.new_zeros(())


def by_data(x, array, at, value):
    x.data[at] = value


def by_numpy(x, array, at, value):
    x.numpy()[at] = value


def by_view(x, array, at, value):
    x.view(2, -1).view(-1)[at : at + 1].fill_(value)


def by_function(x, array, at, value):
    Overwrite.apply(x, array, at, value)


def by_rebinding(x, array, at, value):
    x.data = x.clone().index_fill_(0, torch.tensor(at), value)
    x.data = torch.from_numpy(array).copy_(x)


@pytest.mark.parametrize("on_device", ["0", "1"])
@pytest.mark.parametrize("level", ["L0", "mix"])
def test_every_way_of_writing_one_element_is_seen(level, on_device, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", on_device)
    draw, look = random.Random(1), nn.Identity()
    tensors = [torch.zeros(SIZE) for _ in range(8)]
    arrays = [tensor.numpy() for tensor in tensors]
    expected = []

    def work():
        for value in range(1, 60):
            which = draw.randrange(len(tensors))
            x, array = tensors[which], arrays[which]
            look(x)
            expected.append(float(array.max()))
            write = draw.choice(
                [by_data, by_view, by_function, by_rebinding, *[by_numpy] * (value > 50)]
            )
            write(x, array, draw.randrange(SIZE), value)
            look(x.view(draw.choice([1, 4]), -1))
            expected.append(value)

    found = calls(tmp_path, work, look, level=level)
    assert [
        r["output"][0]["Max"] for name, r in found.items() if name.startswith("Module")
    ] == expected


def test_a_new_tensor_at_a_dead_ones_address_is_read(tmp_path):
    look = nn.Identity()

    def work():
        for value in range(1, 30):
            look(torch.where(torch.arange(SIZE) == 1234, value, 0))

    found = calls(tmp_path, work, look, level="L0")
    assert [r["output"][0]["Max"] for n, r in found.items() if n.startswith("Module")] == [
        *range(1, 30)
    ]


@pytest.mark.parametrize("on_device", ["0", "1"])
def test_reread_reports_what_changed_behind_autograds_back(on_device, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", on_device)
    x = torch.zeros(SIZE)
    array = x.numpy()

    def work():
        x.sin(), x.add_(1), x.cos()
        array[1234] = 7
        x.tan()

    found = calls(tmp_path, work, reread=True)
    assert found["Tensor.tan.0.forward"]["input_args"][0]["Max"] == 7
    (line,) = capfd.readouterr().err.splitlines()
    assert "Tensor.tan.0.forward.input.0 has changed since it was last seen" in line


def test_a_models_input_is_always_read(tmp_path):
    look, array = nn.Identity(), torch.zeros(SIZE).numpy()
    x = torch.from_numpy(array)
    found = calls(tmp_path, lambda: (look(x), array.put(1234, 7), look(x)), look)
    assert found["Module.Identity.forward.1"]["input_args"][0]["Max"] == 7


def test_tensors_can_still_be_swapped(tmp_path):
    a, b = torch.zeros(3), torch.ones(3)
    found = calls(tmp_path, lambda: (a + b, torch.utils.swap_tensors(a, b), a.neg()))
    assert found["Tensor.neg.0.forward"]["input_args"][0]["Max"] == 1
