"""The CUDA kernel on a real GPU."""

import ctypes

import numpy as np
import pytest
import torch

import cuda_properties as properties
import oracle
from oracle import view_of
from tensorprobe import _core
from tensorprobe.pytorch._device_kernel import cuda_kernel

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def start(tensor):
    stream = torch.cuda.current_stream(tensor.device).cuda_stream
    return cuda_kernel().start(view_of(tensor), tensor.get_device(), stream)


def summarize(sample, shard=None):
    """On a copy with the same strides and alignment."""
    address, dtype, shape, strides = sample.view
    spans = [(extent - 1) * step for extent, step in zip(shape, sample.items.strides, strict=True)]
    low = (address + sum(span for span in spans if span < 0)) // 16 * 16
    high = address + sum(span for span in spans if span > 0) + sample.items.itemsize
    raw = bytearray(ctypes.string_at(low, high - low))
    memory = torch.frombuffer(raw, dtype=torch.uint8).cuda()
    view = memory.data_ptr() + address - low, dtype, shape, strides
    return cuda_kernel().start(view, 0, torch.cuda.current_stream().cuda_stream, shard=shard).wait()


def assert_as_on_the_cpu(found, tensor):
    on_host = tensor.cpu()
    expected = _core.summarize(view_of(on_host), checksum=True, threads=8)
    assert (found.max, found.min, found.xor_sum) == (expected.max, expected.min, expected.xor_sum)
    assert found.norm == pytest.approx(expected.norm, rel=1e-6)
    assert found.sketch == pytest.approx(expected.sketch, abs=1e-6 * expected.norm)


@pytest.mark.parametrize("dtype", properties.DTYPES)
def test_agrees_with_float64_oracle(dtype):
    properties.check_random_tensors(summarize, dtype, 60)
    properties.check_shards(summarize, dtype, 15)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", *oracle.FLOAT8])
def test_every_bit_pattern(dtype):
    properties.check_every_pattern(summarize, dtype)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
def test_one_unusual_value(dtype):
    properties.check_one_unusual_value(summarize, dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_the_same_bits_for_any_layout_and_load(dtype):
    tensor = torch.randn(8, 70, 150, 152, device="cuda").to(dtype)
    layouts = [tensor, tensor.to(memory_format=torch.channels_last), tensor.mT.contiguous().mT]
    rival, matrix = torch.cuda.Stream(), torch.randn(4096, 4096, device="cuda")
    torch.cuda.synchronize()
    started = []
    for layout in layouts * 30:
        with torch.cuda.stream(rival):
            matrix @ matrix
        started.append(start(layout))
    assert len({properties.bits(one.wait()) for one in started}) == 1
    assert_as_on_the_cpu(started[0].wait(), tensor)
    torch.cuda.synchronize()


def test_streams_run_side_by_side_and_each_in_its_order():
    streams = [torch.cuda.Stream() for _ in range(4)]
    tensors = [torch.zeros(300_000, device="cuda") for _ in streams]
    torch.cuda.synchronize()
    started = []
    for _ in range(100):
        for step, (stream, tensor) in enumerate(zip(streams, tensors, strict=True), 1):
            with torch.cuda.stream(stream):
                started.append(start(tensor.add_(step)))
    expected = [turn * step for turn in range(1, 101) for step in range(1, 5)]
    assert [one.wait().norm for one in started] == pytest.approx(np.sqrt(3e5) * np.array(expected))
    assert [(one.wait().min, one.wait().max) for one in started] == [(n, n) for n in expected]


@pytest.mark.parametrize("step", [1, 2])
def test_indices_beyond_32_bits(step):
    tensor = torch.zeros(2**32 + 20_000, dtype=torch.int8, device="cuda")[::step]
    end = np.random.default_rng(0).integers(-128, 128, 9000, dtype=np.int8)
    tensor[-9000:] = torch.from_numpy(end).cuda()
    found, count = start(tensor).wait(), tensor.numel()
    assert found.sketch == list(oracle.sketch(end, np.arange(count - 9000, count)))


def test_each_gpu_whichever_is_current():
    for device in range(torch.cuda.device_count()):
        tensor = torch.randn(100_000, device=torch.device("cuda", device))
        assert_as_on_the_cpu(start(tensor).wait(), tensor)
        assert torch.cuda.current_device() == 0
