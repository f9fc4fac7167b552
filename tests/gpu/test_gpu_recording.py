"""The recorder and the monitor on a real GPU."""

import contextlib
import random

import pytest
import torch
from torch import nn

from monitored import OPS, WEIGHTS, assert_figures, figures, monitoring, of_kinds, oracle
from recordings import calls, capturing, compare, own, record, records
from small_net import Net
from tensorprobe._debugger import Start
from tensorprobe.pytorch._device_batches import DeviceBatches
from test_cuda_path import assert_as_on_the_host, entries
from test_device_path import DTYPES, random_tensor

BUSY_CYCLES = 4 * 10**9  # Two seconds or so.


@pytest.fixture
def kernel_only(monkeypatch):
    monkeypatch.setattr(DeviceBatches, "read", None)


def training():
    """A model, and a function that takes one step."""
    torch.manual_seed(0)
    model, x = Net().cuda(), torch.randn(9000, 4).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step(_=None):
        optimizer.zero_grad()
        nn.functional.dropout(model(x), 0.1).square().mean().backward()
        optimizer.step()

    return model, step


@contextlib.contextmanager
def not_waiting():
    """The block must end while work that was started before it still runs."""
    torch.cuda._sleep(BUSY_CYCLES)
    (busy := torch.cuda.Event()).record()
    yield
    assert not busy.query()


@pytest.mark.parametrize("mode", ["statistics", "xor"])
def test_records_are_those_of_the_host(mode, kernel_only, tmp_path):
    draw = random.Random(mode)
    tensors = [random_tensor(getattr(torch, name), draw) for name in DTYPES[:-1] * 5]
    settings = {"options": {"summary_mode": mode}}
    on_gpu = [tensor.cuda() for tensor in tensors]
    found = entries(tmp_path, on_gpu, **settings)
    assert {own(one)["device"] for one in found} == {"cuda:0"}
    assert_as_on_the_host(found, tmp_path, [tensor.cpu() for tensor in on_gpu], **settings)


@pytest.mark.parametrize("level", ["L0", "mix"])
def test_recording_changes_no_result_and_repeats_itself(level, kernel_only, tmp_path):
    plain, step = training()
    for _ in range(2):
        step()
    generator = torch.cuda.get_rng_state()
    for name in "ab":
        model, step = training()
        record(tmp_path / name, model, step, steps=2, level=level, options={"summary_mode": "xor"})
        torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
        assert torch.equal(torch.cuda.get_rng_state(), generator)
    assert records(tmp_path / "a", 1) == records(tmp_path / "b", 1)


def test_the_portable_path_agrees(tmp_path, monkeypatch):
    target = record(tmp_path / "kernel", *training())
    monkeypatch.setenv("TENSORPROBE_CUDA_KERNEL", "0")
    golden = record(tmp_path / "portable", *training())
    assert compare(target, golden, tmp_path / "out").verdict == "within_noise"


@pytest.mark.parametrize("mode", ["statistics", "xor"])
def test_the_host_does_not_wait(mode, kernel_only, tmp_path):
    model, _ = training()
    x = torch.randn(9000, 4).cuda()
    with capturing(tmp_path / "dump", options={"summary_mode": mode}) as capture:
        # In the first step, CUDA loads each operator's kernel, and may wait to do so.
        for check in (contextlib.nullcontext, not_waiting):
            model.zero_grad()
            with check():
                capture.start(Start(model, 0))
                model(x).sum().backward()
            capture.step()
    assert records(tmp_path / "dump", 1)["Functional.gelu.0.backward"]["output"][0]["Norm"] > 0


def test_a_tensor_is_read_in_its_operators_stream(kernel_only, tmp_path):
    x, side = torch.zeros(10**6, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()

    def work():
        with torch.cuda.stream(side):
            for _ in range(3):
                torch.cuda._sleep(BUSY_CYCLES // 20)
                x.add_(1)

    found = calls(tmp_path, work)
    assert [found[f"Tensor.add_.{n}.forward"]["output"][0]["Min"] for n in range(3)] == [1, 2, 3]


@pytest.mark.parametrize("stops_inside", [False, True])
def test_a_graph_is_captured_and_replayed_as_without_us(stops_inside, kernel_only, tmp_path):
    x, graph = torch.ones(50_000, device="cuda"), torch.cuda.CUDAGraph()
    x.mul(2)
    with capturing(tmp_path / "dump") as capture:
        capture.start(Start(None, 0))
        x.neg()
        with torch.cuda.graph(graph):
            y = x.mul(2)
            if stops_inside:
                capture.stop()
        capture.start(Start(None, 0))
        for value in (3, 4):
            x.fill_(value)
            graph.replay()
            y.abs()
    found = records(tmp_path / "dump")
    assert own(found["Tensor.mul.0.forward"]["output"][0])["unread"] == "inside a graph capture"
    assert [found[f"Tensor.abs.{n}.forward"]["input_args"][0]["Mean"] for n in (0, 1)] == [6, 8]
    assert y.tolist() == [8] * 50_000


def test_the_monitor(kernel_only, tmp_path):
    model = nn.Linear(300, 200).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    with monitoring(tmp_path, model, optimizer, **WEIGHTS, ops=OPS):
        model(torch.randn(8, 300).cuda()).square().sum().backward()
        optimizer.step()
    expected = {
        (0, "param_updated", name, None): oracle(value.cpu())
        for name, value in model.named_parameters()
    }
    assert_figures(of_kinds(figures(tmp_path), "param_updated"), expected)
