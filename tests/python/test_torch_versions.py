"""What differs between versions of PyTorch, and a version that lacks private API."""

import sys

import pytest
import torch
import torch.distributed as dist
from torch import nn

from recordings import calls, compare, load, own, record, records, run_python
from tensorprobe.pytorch import _internals
from warm import warm_python

WITHOUT = """
import torch
del torch._C._get_function_stack_at, torch._C._current_graph_task_id
from tensorprobe.pytorch import PrecisionDebugger, seed_all
seed_all(1, rm_dropout=True, is_enhanced=True)
model, debugger = torch.nn.Linear(2, 2), PrecisionDebugger(dump_path="dump", level="mix")
for _ in range(2):
    debugger.start(model)
    model(torch.randn(2)).sum().backward()
    debugger.stop()
    debugger.step()
"""


def gaps(path, step=0):
    return load(path, step=step)["tensorprobe"]["gaps"]


def test_without_what_all_hooks_need_the_job_runs_and_its_recording_never_passes(tmp_path):
    done = run_python(WITHOUT, tmp_path, warm_python())
    assert done.returncode == 0 and done.stderr.count("tensorprobe: ") == 1, done.stderr
    assert "lacks torch._C._current_graph_task_id, torch._C._get_function_stack_at" in done.stderr
    assert "nothing is recorded" in gaps(tmp_path / "dump", step=1)[0]
    assert compare(tmp_path / "dump", tmp_path / "dump", tmp_path / "out").status == 2


@pytest.fixture
def lone_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield
    dist.destroy_process_group()


def test_what_a_collective_has_filled_is_no_longer_a_shard(tmp_path, monkeypatch, lone_rank):
    monkeypatch.setattr(sys.modules["tensorprobe.pytorch._capture"], "place_in_job", lambda: (1, 2))
    model, parallel = nn.Linear(2, 3), {"tp": 2, "modules": {"Linear": "column"}}

    def run_step(_):
        shard = model(torch.ones(2)).detach()
        shard.sin()
        dist.all_gather([shard], torch.ones(3))
        shard.sin()

    found = records(record(tmp_path / "dump", model, run_step, rank=1, parallel=parallel), rank=1)
    before, after = (own(found[f"Tensor.sin.{at}.forward"]["output"][0]) for at in (0, 1))
    assert "global_shape" in before and "global_shape" not in after


def test_without_the_hook_for_collectives_all_else_is_recorded(tmp_path, monkeypatch, lone_rank):
    monkeypatch.delattr(torch._C, "_dispatch_keyset_full_after")
    path = record(tmp_path / "dump", None, lambda _: dist.all_reduce(torch.ones(1)), steps=2)
    assert "_dispatch_keyset_full_after" in gaps(path, step=1)[0]
    assert "Torch.ones.0.forward" in load(path, step=1)["data"]


def test_compiled_code_that_cannot_be_seen_is_a_gap(tmp_path, monkeypatch):
    monkeypatch.setattr(_internals, "_wrapper_code", lambda _dynamo: None)
    compiled, results = torch.compile(lambda x: x + 1, backend="eager"), []
    path = record(tmp_path / "dump", None, lambda _: results.append(compiled(torch.ones(1))))
    assert results == [2] and "compiled code is not recorded" in gaps(path)[0]


def test_a_compiled_call_inside_an_except_block_has_its_result(tmp_path):
    compiled, profiler = torch.compile(lambda x: x + 1, backend="eager"), sys.getprofile()
    try:
        raise KeyError
    except KeyError:
        found = calls(tmp_path, lambda: compiled(torch.ones(1)))
    assert found["Compiled.lambda.0.forward"]["output"][0]["Max"] == 2
    assert sys.getprofile() is profiler


def test_asking_for_dynamos_state_loses_no_reference():
    before = sys.getrefcount(None)
    assert not any(_internals.is_tracing() for _ in range(2000))
    assert sys.getrefcount(None) > before - 1000


def test_an_operator_that_fills_out_and_moves_no_version(tmp_path):
    def fill(out):
        out[0].data.fill_(3)

    torch.library.define("versions::fill", "(*, Tensor(a!)[] out) -> ()")
    torch.library.impl("versions::fill", "CPU", fill)
    found = calls(tmp_path, lambda: torch.ops.versions.fill(out=[torch.zeros(2)]))
    assert found["versions.fill.0.forward"]["output"][0]["Max"] == 3


def test_a_function_whose_forward_is_a_class_method(tmp_path):
    class Twice(torch.autograd.Function):
        factor = 2

        @classmethod
        def forward(cls, ctx, x):
            return x * cls.factor

    class Thrice(Twice):
        factor = 3

    found = calls(tmp_path, lambda: Thrice.apply(Twice.apply(torch.ones(1))))
    call = found["Function.Thrice.0.forward"]
    assert [one["Max"] for one in (*call["input_args"], *call["output"])] == [2, 6]


@pytest.mark.skipif(
    not hasattr(torch.autograd.function.FunctionCtx, "input_grad_buffers"),
    reason="this PyTorch has no input_grad_buffers",
)
def test_a_function_that_accumulates_into_the_engines_buffers(tmp_path, capfd):
    class Twice(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            (buffer,) = ctx.input_grad_buffers
            if buffer is None:
                return gradient * 2
            buffer.add_(gradient, alpha=2)
            return None

    x = nn.Parameter(torch.ones(1))
    found = calls(tmp_path, lambda: (Twice.apply(x) + x * 3).backward())
    assert (x.grad, found["Function.Twice.0.backward"]["output"][0]["Max"]) == (5, 2)
    assert "TwiceBackward gets no input_grad_buffers" in capfd.readouterr().err
