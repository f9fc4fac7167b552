"""From the recorder and the monitor to the CUDA kernel and back, with a stand-in for the driver."""

import contextlib
import ctypes
import os
import random
import re
import threading

import pytest
import torch
from torch import nn

from cuda_stand_in import StandIn
from monitored import EVERYTHING, OPS, figures, monitoring, small_model, train
from oracle import view_of
from recordings import calls, capturing, compare, load, own, records
from small_net import trained
from tensorprobe import _core
from tensorprobe._debugger import Start
from tensorprobe.pytorch import _device_kernel, _device_queue, _tensors
from tensorprobe.pytorch._collectives import Collectives
from tensorprobe.pytorch._device_batches import DeviceBatches
from test_device_path import DTYPES, assert_same, random_tensor

SELF_CHECK_LAUNCHES = 6


@pytest.fixture
def driver():
    yield (driver := StandIn())
    driver.check_manners()


@pytest.fixture
def on_gpu(driver, monkeypatch):
    """Inside it, host tensors are taken for a GPU's, and the current stream is driver["stream"]."""

    @contextlib.contextmanager
    def forced(kernel=None, may_fall_back=False):
        queue = _core.CudaQueue(kernel or driver.kernel(), lambda _: driver["stream"])
        with monkeypatch.context() as patch:
            patch.setenv("TENSORPROBE_HOST_IS_DEVICE", "1")
            patch.setattr(_device_kernel, "cuda_queue", lambda: queue)
            patch.setattr(_tensors, "is_capturing", lambda _: driver["captured"] != 0)
            if not may_fall_back:
                patch.setattr(DeviceBatches, "read", None)
            yield

    return forced


def entries(path, tensors, **settings):
    found = calls(path, lambda: nn.Identity()(tensors), level="L0", **settings)
    return found["Input.Identity.0.forward"]["input_args"][0]


def assert_as_on_the_host(found, folder, tensors, **settings):
    for one, expected in zip(found, entries(folder / "host", tensors, **settings), strict=True):
        own(one)["device"] = own(expected)["device"] = None
        assert_same(one, expected)
        assert one.get("md5") == expected.get("md5")


@pytest.mark.parametrize("mode", ["statistics", "xor"])
def test_no_tensor_is_copied_or_goes_through_python(mode, on_gpu, tmp_path, monkeypatch):
    draw = random.Random(mode)
    tensors = [random_tensor(getattr(torch, name), draw) for name in DTYPES[:-1] * 3]
    with on_gpu(), monkeypatch.context() as patch:
        patch.setattr(_tensors, "unwrap", None)
        patch.setattr(_device_queue.DeviceQueue, "drain_if_due", None)
        found = entries(tmp_path, tensors, options={"summary_mode": mode})
    assert {own(one)["device"] for one in found} == {"cuda:0"}
    assert ("md5" in found[0]) == (mode == "xor")
    assert_as_on_the_host(found, tmp_path, tensors, options={"summary_mode": mode})


def test_unusual_tensors_and_cuts_reach_it_too(on_gpu, tmp_path):
    class Marked(torch.Tensor):
        pass

    dense = torch.randn(6, 40)
    tensors = [dense.as_subclass(Marked), dense.relu().to_sparse(), dense._neg_view(), dense.t()]
    settings = {"options": {"slice": [{"dim": 0, "size": 6, "begin": 2, "end": 5}]}}
    with on_gpu():
        found = entries(tmp_path, tensors, **settings)
    assert found[0]["shape"] == [3, 40]
    assert_as_on_the_host(found, tmp_path, tensors, **settings)


def test_what_it_does_not_take_keeps_its_place(driver, on_gpu, tmp_path):
    driver["behind"] = 1
    tensors = [torch.randn(50, dtype=dtype) for dtype in (torch.float32, torch.complex64) * 2]
    with on_gpu(may_fall_back=True):
        found = entries(tmp_path, tensors)
    assert driver["cuLaunchKernel"] == SELF_CHECK_LAUNCHES + 2
    assert_as_on_the_host(found, tmp_path, tensors)


def test_a_training_step_gives_the_same_recording(on_gpu, tmp_path):
    golden = trained(tmp_path / "host", options={"summary_mode": "xor"})
    torch.manual_seed(0)
    with on_gpu():
        target = trained(tmp_path / "gpu", options={"summary_mode": "xor"})
    assert list(records(target)) == list(records(golden))
    found, expected = (re.findall("'md5': [^,]+", str(records(one))) for one in (target, golden))
    assert found == expected and len(found) > 100
    linear = records(target)["Functional.linear.1.forward"]["input_args"][0]
    assert own(linear)["producer"] == "Functional.gelu.0.forward.output.0"
    assert compare(target, golden, tmp_path / "out").verdict == "within_noise"


@pytest.mark.parametrize("settings", [{"options": {"summary_mode": "md5"}}, {"task": "tensor"}])
def test_files_and_crcs_still_come_from_copies(settings, driver, on_gpu, tmp_path):
    with on_gpu(may_fall_back=True):
        (found,) = entries(tmp_path, [torch.arange(12) - 2.5], **settings)
    assert driver["cuLaunchKernel"] == 0
    assert found.get("md5") == "ff1097d2" or list(tmp_path.rglob(found["data_name"]))


def test_results_are_taken_as_they_come_and_waited_for_only_at_stop(driver, on_gpu, tmp_path):
    with on_gpu(), capturing(tmp_path / "dump") as capture:
        capture.start(Start(None, 0))
        recorder, x = capture._recorder, torch.ones(3)
        driver["behind"] = 1
        x = x * 2 * 3
        assert recorder.waiting > 0 and driver["cuStreamQuery"] == 0
        driver.deliver()
        before = recorder.waiting
        x.neg().neg()
        assert 0 < recorder.waiting <= before and driver["cuStreamQuery"] == 0
        capture.stop()
        assert recorder.waiting == 0 and driver["cuStreamQuery"] > 0
    assert records(tmp_path / "dump")["Tensor.neg.1.forward"]["output"][0]["Max"] == 6


def test_each_stream_has_its_own_scratch_and_each_gpu_its_own_context(driver):
    kernel, tensor = driver.kernel(), torch.randn(40_000)
    lanes = [(0, 0), (0, 7), (1, 0), (0, 0), (1, 9), (0, 7)]
    started = []
    for device, stream in lanes:
        started.append(kernel.start(view_of(tensor), device, stream))
        assert driver["last_stream"] == stream
    assert len({tuple(one.wait().sketch) for one in started}) == 1
    assert (driver["nvrtcCompileProgram"], driver["cuModuleLoadData"]) == (1, 2)
    assert driver["cuLaunchKernel"] == 2 * SELF_CHECK_LAUNCHES + len(lanes)


def test_threads_may_record_at_once(on_gpu, tmp_path):
    model = nn.ReLU()

    def work():
        def run(value):
            for _ in range(20):
                model(torch.full((9,), value))

        threads = [threading.Thread(target=run, args=[value]) for value in (1.0, 2.0, 3.0)]
        for act in (threading.Thread.start, threading.Thread.join):
            for thread in threads:
                act(thread)

    with on_gpu():
        found = calls(tmp_path, work, model, level="L0")
    pairs = [
        (one["input_args"][0]["Mean"], one["output"][0]["Mean"])
        for name, one in found.items()
        if name.startswith("Module")
    ]
    assert sorted(pairs) == [(value, value) for value in (1, 2, 3) for _ in range(20)]


def test_more_results_than_fit_in_one_allocation(driver):
    kernel, values = driver.kernel(), torch.arange(4200.0)
    started = [kernel.start(view_of(value), 0, 0) for value in values]
    assert [one.wait().max for one in started] == values.tolist()
    allocations = driver["cuMemHostAlloc"]
    assert kernel.start(view_of(values[5]), 0, 0).wait().max == 5
    assert driver["cuMemHostAlloc"] == allocations == 3


def test_a_capture_is_left_alone(driver, on_gpu, tmp_path):
    """Not even the first use of another stream, or a stop(), may disturb it."""
    x = torch.randn(40_000)
    with on_gpu(), capturing(tmp_path / "dump") as capture:
        capture.start(Start(None, 0))
        driver["stream"], driver["captured"] = 5, 5 + 1
        x.sin()
        assert driver["cuLaunchKernel"] == driver["cuModuleLoadData"] == 0
        driver["stream"], driver["behind"] = 6, 1
        x.cos()
        driver["stream"] = 5
        capture.stop()
    found = records(tmp_path / "dump")
    assert own(found["Tensor.sin.0.forward"]["output"][0])["unread"] == "inside a graph capture"
    assert found["Tensor.cos.0.forward"]["output"][0]["Max"] == pytest.approx(1, 1e-3)


@pytest.mark.parametrize("task", ["statistics", "tensor", "overflow_check"])
def test_a_step_may_end_inside_a_capture(task, driver, on_gpu, tmp_path, monkeypatch):
    """By then all has been fetched and checked, and no collective is asked whether it is done."""

    def begin(_graph):
        driver["stream"], driver["captured"] = 5, 5 + 1

    monkeypatch.setattr(torch.cuda.CUDAGraph, "capture_begin", begin)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: driver["captured"] != 0)
    x = -torch.ones(3)
    with on_gpu(may_fall_back=True), capturing(tmp_path / "dump", task=task) as capture:
        capture.start(Start(None, 0))
        driver["behind"] = 1
        x.sqrt()
        torch.cuda.CUDAGraph.capture_begin(None)
        with monkeypatch.context() as patch:
            patch.setattr(_device_queue.DeviceQueue, "fetch", None)
            patch.setattr(Collectives, "settle_completed", None)
            x.abs()
            capture.step()
        driver["captured"] = 0
        assert records(tmp_path / "dump")["Tensor.sqrt.0.forward"]["input_args"][0]["Max"] == -1


@pytest.mark.parametrize("stream", [0, 5])
def test_a_stream_that_is_behind_is_not_asked_while_it_is_captured(stream, driver):
    kernel, tensor = driver.kernel(), torch.ones(3)
    kernel.start(view_of(tensor), 0, stream).wait()
    driver["behind"] = 1
    started = kernel.start(view_of(tensor), 0, stream)
    driver["captured"] = stream + 1
    assert kernel.start(view_of(tensor), 0, stream) is None
    (timer := threading.Timer(0.02, driver.deliver)).start()
    assert started.wait().mean == 1
    timer.join()


def test_a_stream_may_be_destroyed_while_it_is_behind(driver):
    kernel, tensor = driver.kernel(), torch.ones(3)
    driver["behind"] = 1
    started = kernel.start(view_of(tensor), 0, 5)
    driver["destroyed"] = 5 + 1
    assert started.wait().mean == 1


@pytest.mark.parametrize("level", ["L0", "mix"])
def test_what_a_replay_wrote_is_read_again(level, on_gpu, tmp_path, monkeypatch):
    x, model = torch.zeros(4, dtype=torch.uint8), nn.Sequential(nn.Identity())
    model.register_buffer("state", x)
    address = x.data_ptr()
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda _: ctypes.memset(address, 7, 4))

    def forward():
        model[0](x)
        torch.cuda.CUDAGraph.replay(None)
        model[0](x)

    model.forward = forward
    with on_gpu():
        found = calls(tmp_path, model, model, level=level)
    assert [found[f"Module.0.Identity.forward.{n}"]["output"][0]["Max"] for n in (0, 1)] == [0, 7]


def test_a_live_check_catches_with_it(driver, on_gpu, tmp_path):
    driver["behind"] = 1
    with on_gpu(may_fall_back=True):
        found = calls(tmp_path, lambda: (torch.ones(3) - 2).sqrt().sum(), task="overflow_check")
    assert list(found) == ["Tensor.sqrt.0.forward"] and driver["cuLaunchKernel"] > 0
    (saved,) = tmp_path.rglob("*input.0.pt")
    assert torch.load(saved).tolist() == [-1] * 3


@pytest.mark.parametrize("ops", [OPS, ["norm", "max"]])
def test_the_monitor_uses_it(ops, driver, on_gpu, tmp_path):
    def run(folder):
        model = small_model()
        optimizer = torch.optim.Adam(model.parameters())
        with monitoring(folder, model, optimizer, **EVERYTHING, ops=ops):
            train(model, optimizer, 2)
        return figures(folder)

    with on_gpu():
        found = run(tmp_path / "gpu")
    expected = run(tmp_path / "host")
    assert found.keys() == expected.keys() and driver["cuLaunchKernel"] > len(found)
    for key, row in expected.items():
        assert [found[key][op] for op in ops] == pytest.approx([row[op] for op in ops], 1e-5, 1e-7)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_worker_may_be_forked_in_the_step_after_an_alert(driver, on_gpu, tmp_path):
    model = small_model()
    optimizer = torch.optim.SGD(model.parameters(), torch.inf)
    settings = {"param_distribution": True, "alert": {"record_next_step": True}}
    with on_gpu(), monitoring(tmp_path, model, optimizer, **settings):
        train(model, optimizer)
        driver["behind"] = 1
        x = torch.ones(3).neg()
        if (worker := os.fork()) == 0:
            try:
                x.abs()
            finally:
                os._exit(0)
        assert os.waitpid(worker, 0)[1] == 0
    found = records(tmp_path / "recorded", step=1)
    assert "Tensor.neg.0.forward" in found and "Tensor.abs.0.forward" not in found


FAILING = """cuInit cuDevicePrimaryCtxRetain cuStreamCreate cuStreamIsCapturing nvrtcCompileProgram
    cuModuleLoadData cuMemHostAlloc cuMemAlloc_v2 cuLaunchKernel
    cuEventCreate cuEventRecord""".split()
# A word of the result, and the figure that it spoils.
SPOILED = {
    3: "sketch",
    40: "sketch of positions",
    64: "mean",
    65: "norm",
    72: "max",
    74: "checksum",
}


@pytest.mark.parametrize(
    "setting, value, cause",
    [
        (f"fail {name}", 1, "line 1." if "nvrtc" in name else f"{name} gave CUDA_")
        for name in FAILING
    ]
    + [("spoiled_word", word + 1, f"its {figure} of") for word, figure in SPOILED.items()]
    + [("capability", 70, "cannot compile for sm_70")],
)
def test_a_failure_is_said_once_and_loses_nothing(
    setting, value, cause, driver, on_gpu, tmp_path, capfd
):
    driver[setting] = value
    tensors = [torch.randn(100), torch.randn(7).double(), torch.randn(3)]
    with on_gpu(may_fall_back=True):
        found = entries(tmp_path, tensors)
    (message,) = capfd.readouterr().err.splitlines()
    assert message.startswith("tensorprobe: the CUDA kernel is not used") and cause in message
    assert_as_on_the_host(found, tmp_path, tensors)


def test_missing_libraries_are_named(driver, tmp_path, capfd):
    absent, view = str(tmp_path / "absent.so"), view_of(tensor := torch.ones(1))
    for libraries, cause in [
        ((absent, [driver.path]), "absent.so: cannot open"),
        ((driver.path, [absent, "libm.so.6"]), "NVRTC was not found"),
        (("libm.so.6", [driver.path]), "it has no cuInit"),
    ]:
        kernel = _core.CudaKernel(*libraries)
        assert [kernel.start(view, device, 0) for device in (0, 1)] == [None, None]
        (message,) = capfd.readouterr().err.splitlines()
        assert cause in message
    second = _core.CudaKernel(driver.path, [absent, driver.path])
    assert second.start(view, 0, 0).wait().max == tensor.item()


def test_a_failure_midway_keeps_what_was_started(driver, on_gpu, tmp_path):
    def work():
        driver["behind"] = 1
        x = torch.ones(3)
        driver["fail cuLaunchKernel"] = 1
        x.neg()

    with on_gpu(may_fall_back=True):
        found = calls(tmp_path, work)["Tensor.neg.0.forward"]
    assert (found["input_args"][0]["Max"], found["output"][0]["Max"]) == (1, -1)


def test_an_error_on_the_gpu_leaves_a_gap_and_no_hang(driver, on_gpu, tmp_path):
    with on_gpu(), capturing(tmp_path / "dump") as capture:
        capture.start(Start(None, 0))
        x = torch.ones(3)
        driver["behind"] = driver["fail cuStreamQuery"] = 1
        x.neg()
    dump = load(tmp_path / "dump")
    assert "cuStreamQuery gave CUDA_ERROR_LAUNCH_FAILED" in str(own(dump)["gaps"])
    assert own(dump["data"]["Tensor.neg.0.forward"]["output"][0])["unread"] == "lost on its device"


@pytest.mark.parametrize("stuck", [0, 5])
def test_a_stuck_stream_is_given_up_and_the_others_are_kept(
    stuck, driver, on_gpu, tmp_path, monkeypatch
):
    monkeypatch.setenv("TENSORPROBE_DEVICE_TIMEOUT", "0.02")
    with on_gpu(), capturing(tmp_path / "dump") as capture:
        capture.start(Start(None, 0))
        x = torch.ones(3)
        driver["stream"], driver["stuck"], driver["behind"] = stuck, stuck + 1, 1
        x.neg()
        driver["stream"], driver["behind"] = 6, 0
        x.mul(2)
    found = load(tmp_path / "dump")["data"]
    assert "stuck for 0.02 seconds" in str(own(load(tmp_path / "dump"))["gaps"])
    assert own(found["Tensor.neg.0.forward"]["output"][0])["unread"] == "lost on its device"
    assert found["Tensor.mul.0.forward"]["output"][0]["Max"] == 2


def test_the_switch_and_builds_without_cuda(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "12.4")
    monkeypatch.setattr(_device_kernel._internals, "current_cuda_stream", int)
    monkeypatch.setattr(_device_kernel, "cuda_kernel", _device_kernel.cuda_kernel.__wrapped__)
    assert _device_kernel.cuda_queue().started == 0
    assert _device_kernel.nvrtc_libraries()[0].endswith("libnvrtc.so.12")
    monkeypatch.setenv("TENSORPROBE_CUDA_KERNEL", "0")
    assert _device_kernel.cuda_queue() is None
    monkeypatch.delenv("TENSORPROBE_CUDA_KERNEL")
    monkeypatch.setattr(torch.version, "cuda", None)
    assert _device_kernel.cuda_queue() is None
