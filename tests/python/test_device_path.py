"""The code for accelerators, forced on the CPU, against the kernel."""

import contextlib
import random
import threading

import pytest
import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

from recordings import calls, capturing, compare, load, own, records, unpack
from small_net import Net, trained
from tensorprobe import _core
from tensorprobe._debugger import Start
from tensorprobe.pytorch import _device_batches, _device_queue, _device_summary

DTYPES = """float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int64 int32 int16 int8 uint8
    uint32 bool complex64""".split()
SPECIAL = [torch.nan, torch.inf, -torch.inf]


@pytest.fixture
def on_device(monkeypatch):
    @contextlib.contextmanager
    def forced():
        with monkeypatch.context() as patch:
            patch.setenv("TENSORPROBE_HOST_IS_DEVICE", "1")
            yield

    return forced


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(_device_summary, "PIECE", 8192)
    _device_summary._tables.cache_clear()
    yield
    _device_summary._tables.cache_clear()


def random_tensor(dtype, draw):
    shape = draw.choice([(), (0, 3), (1,), (37,), (130, 70), (3, 9000), (5, 40, 101)])
    if dtype.is_floating_point or dtype.is_complex:
        wide = torch.complex128 if dtype.is_complex else torch.float64
        scale = draw.choice([1, 1e-25, 1e20]) if dtype.itemsize > 2 else 1
        values = torch.randn(shape, dtype=wide) * scale
        for special in draw.sample([*SPECIAL, torch.finfo(dtype).min], draw.randrange(3)):
            values = values.masked_fill(torch.rand(shape) < 0.01, special)
    else:
        limit = 2 if dtype is torch.bool else min(torch.iinfo(dtype).max, 2**62)
        values = torch.randint(-limit if dtype.is_signed else 0, limit, shape)
    tensor = values.to(dtype)
    return tensor.permute(draw.sample(range(len(shape)), len(shape)))


def assert_same(found, expected):
    if expected["Norm"] is None:
        assert found == expected
        return
    size = own(expected).get("kept_norm", abs(expected["Norm"]))
    for key in ("Max", "Min"):
        assert repr(found[key]) == repr(expected[key])
    assert found["Norm"] == pytest.approx(expected["Norm"], rel=1e-5, nan_ok=True)
    assert found["Mean"] == pytest.approx(expected["Mean"], rel=1e-5, abs=1e-6 * size, nan_ok=True)
    assert own(found).keys() == own(expected).keys()
    for key, value in own(expected).items():
        if key == "sketch":
            assert unpack(own(found)[key]) == pytest.approx(unpack(value), rel=0, abs=1e-5 * size)
        else:
            assert own(found)[key] == (pytest.approx(value, 1e-5) if key == "kept_norm" else value)


@pytest.mark.parametrize("name", DTYPES)
def test_agrees_with_the_kernel(name, on_device, small_pieces, tmp_path):
    draw = random.Random(name)
    tensors = [random_tensor(getattr(torch, name), draw) for _ in range(25)]

    def entries(path):
        found = calls(path, lambda: nn.Identity()(tensors), level="L0")
        return found["Input.Identity.0.forward"]["input_args"][0]

    with on_device():
        found = entries(tmp_path / "device")
    for one, expected in zip(found, entries(tmp_path / "host"), strict=True):
        assert_same(one, expected)


def test_shards_are_sketched_by_global_index(small_pieces):
    draw = random.Random(0)
    for _ in range(30):
        whole = draw.choice([(50, 700), (3, 2, 9000), (20, 30, 40)])
        bounds = [sorted(draw.sample(range(extent + 1), 2)) for extent in whole]
        offset, shard = [a for a, _ in bounds], torch.randn([b - a for a, b in bounds])
        rows = _device_summary.summarize(shard, (whole, offset), None)
        view = shard.data_ptr(), "float32", shard.shape, shard.stride()
        expected = _core.summarize(view, shard=(whole, offset)).sketch
        assert sum(rows)[-64:-32].tolist() == pytest.approx(
            expected, abs=1e-5 * shard.norm().item()
        )


@pytest.mark.parametrize("settings", [{}, {"options": {"summary_mode": "md5"}}, {"task": "tensor"}])
def test_a_training_step_gives_the_same_recording(settings, on_device, tmp_path, monkeypatch):
    monkeypatch.setattr(_device_queue, "MOST_WAITING", 50)
    golden = trained(tmp_path / "host", **settings)
    torch.manual_seed(0)
    with on_device():
        target = trained(tmp_path / "device", **settings)
    assert list(records(target)) == list(records(golden))
    linear = records(target)["Functional.linear.1.forward"]["input_args"][0]
    assert own(linear)["producer"] == "Functional.gelu.0.forward.output.0"
    answer = compare(target, golden, tmp_path / "out")
    assert answer.verdict == ("identical" if settings else "within_noise")


@pytest.mark.parametrize("settings", [{}, {"task": "tensor"}])
def test_nothing_reaches_the_host_between_drains(settings, on_device, tmp_path, monkeypatch):
    def forbidden(*_args, **_kwargs):
        raise AssertionError("a value was fetched")

    model, x = Net(), torch.randn(5, 4)
    with on_device(), capturing(tmp_path / "dump", async_dump=True, **settings) as capture:
        with monkeypatch.context() as patch, profile(activities=[ProfilerActivity.CPU]) as seen:
            for name in "item tolist cpu numpy __bool__ __int__ __float__ __index__".split():
                patch.setattr(torch.Tensor, name, forbidden, raising=False)
            capture.start(Start(model, 0))
            model(x).sum().backward()
        assert not list((tmp_path / "dump").rglob("*.pt"))
        assert "record\t" not in (tmp_path / "dump/step0/rank0/journal.txt").read_text()
    syncs = {"aten::item", "aten::_local_scalar_dense", "aten::nonzero", "aten::masked_select"}
    operators = {event.name for event in seen.events()}
    assert not operators & syncs and ("aten::clone" if settings else "aten::gather") in operators
    assert records(tmp_path / "dump")["Functional.gelu.0.backward"]["output"][0]["Norm"] > 0


def test_it_drains_on_time_without_async_dump(on_device, tmp_path, monkeypatch):
    monkeypatch.setattr(_device_queue, "MOST_SECONDS", 0)
    with on_device(), capturing(tmp_path / "dump", task="tensor") as capture:
        capture.start(Start(None, 0))
        torch.ones(3)
        assert len(list((tmp_path / "dump").rglob("*.pt"))) == 1


class Stream:
    """It is its own event, and has caught up when that has been asked so many times."""

    def __init__(self, questions):
        self.questions = questions

    def record_event(self, _event):
        return self

    def query(self):
        self.questions -= 1
        return self.questions <= 0


@pytest.mark.parametrize("is_stuck", [False, True])
def test_each_stream_is_awaited_but_not_for_ever(is_stuck, on_device, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_DEVICE_TIMEOUT", "0.02" if is_stuck else "inf")
    streams = [Stream(torch.inf if is_stuck else 3)]
    monkeypatch.setattr(_device_batches, "_current_stream", lambda _: streams[-1])
    with on_device(), capturing(tmp_path / "dump", async_dump=True) as capture:
        capture.start(Start(None, 0))
        torch.ones(3)
        streams.append(Stream(2))
    (ones,) = load(tmp_path / "dump")["data"]["Torch.ones.0.forward"]["output"]
    assert ("stuck for 0.02 seconds" in str(own(load(tmp_path / "dump"))["gaps"])) == is_stuck
    assert own(ones).get("unread") == ("lost on its device" if is_stuck else None)
    assert is_stuck or [stream.questions for stream in streams] == [0, 0]


@pytest.mark.parametrize("text", ["0", "nan", "soon"])
def test_a_bad_timeout_is_refused(text, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_DEVICE_TIMEOUT", text)
    with pytest.raises(ValueError, match="TENSORPROBE_DEVICE_TIMEOUT must be seconds"):
        _device_queue.DeviceQueue()


def test_a_graph_that_autograds_own_thread_creates_is_no_recomputation(tmp_path):
    """Autograd hands a pass on the CPU to another thread too, once passes nest over 60 deep."""

    class Nested(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, gradient):
            if threading.current_thread() is not threading.main_thread():
                return gradient.sin()
            differentiate()
            return gradient

    def differentiate():
        x = torch.ones((), requires_grad=True)
        torch.autograd.grad(Nested.apply(x), x, create_graph=True)

    found = calls(tmp_path, differentiate)
    assert not found["Tensor.sin.0.forward"].get("is_recompute")


class NoDoubles(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        assert getattr(result, "dtype", None) != torch.float64
        return result


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.int64])
def test_temporary_memory_is_capped_and_never_float64(dtype):
    piece = _device_summary.PIECE
    tensor = torch.ones(1, dtype=dtype).expand(7 * piece // 1000, 1000).t()
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as seen:
        _device_summary.summarize(tensor, None, None)
    changes = [e for e in seen.profiler.kineto_results.events() if e.name() == "[memory]"]
    in_use = torch.tensor([e.nbytes() for e in sorted(changes, key=lambda e: e.start_ns())]).cumsum(
        0
    )
    assert 4 * piece < in_use.max() < (64 if dtype is torch.int64 else 32) * piece
    with NoDoubles():
        _device_summary.summarize(tensor[:3], None, None)
