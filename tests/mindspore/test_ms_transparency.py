import json

import mindspore as ms
import pytest
from mindspore import nn, ops

from ms_programs import PROGRAMS, Block, batch
from ms_recordings import capturing, record
from recordings import compare, records
from tensorprobe._debugger import Start
from tensorprobe.mindspore import seed_all

STEPS = 2


def run(name, path=None, **settings):
    seed_all(3)
    model, run_step = PROGRAMS[name]()
    results = []

    def keep(step):
        results.extend(tensor.asnumpy().tobytes() for tensor in run_step(step))

    if path is None:
        for step in range(STEPS):
            keep(step)
    else:
        record(path, model, keep, steps=STEPS, **settings)
    return [*results, ms.get_rng_state().asnumpy().tobytes()]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_recorded_run_is_bit_identical(name, tmp_path):
    plain = run(name)
    assert run(name, tmp_path / "mix", options={"summary_mode": "md5"}) == plain
    assert run(name, tmp_path / "cells", level="L0") == plain
    assert len(records(tmp_path / "cells", step=1)) > 0

    # A summary that was reused is the one that reading again gives.
    assert run(name, tmp_path / "again", options={"summary_mode": "md5"}, reread=True) == plain
    first, again = (json.dumps(records(tmp_path / side, step=1)) for side in ("mix", "again"))
    assert first == again
    assert compare(tmp_path / "mix", tmp_path / "again", tmp_path / "out").verdict == "identical"


def test_graph_mode_is_bit_identical(tmp_path):
    ms.set_context(mode=ms.GRAPH_MODE)
    try:
        plain = run("train_one_step_cell")
        assert run("train_one_step_cell", tmp_path / "dump") == plain
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)
    assert "Jit.TrainOneStepCell.0.forward" in records(tmp_path / "dump", step=1)


def test_nothing_of_ours_is_left_behind(tmp_path):
    def state():
        functions = (ops.gelu, nn.Cell.__call__, ops.MatMul.__call__, ms.Tensor.astype)
        owners = (ms.Tensor, ms.mint, nn.Optimizer, nn.Cell, ms._c_expression.JitExecutor_)
        return (
            [(function.__code__, dict(vars(function))) for function in functions],
            [{name: id(value) for name, value in vars(owner).items()} for owner in owners],
            [(sorted(vars(cell)), cell.up.weight.hooks()) for cell in [net]],
        )

    net = Block()
    net(batch(0))
    before = state()
    with capturing(tmp_path / "dump") as capture:
        capture.start(Start(net))
        assert state() != before
        with pytest.raises(ValueError, match="MatMul"):
            net.up(batch(0, 4, 3))
        capture.stop()
        capture.step()
        assert state()[0] == before[0]
    assert state() == before
    raised = records(tmp_path / "dump")["Cell.up.Dense.forward.0"]
    assert raised["tensorprobe"]["raised"] == "ValueError"
