"""A native program of two ranks, against one process of PyTorch."""

import contextlib

import pytest
import torch
from torch import nn

import tensorprobe
from recordings import record
from tensorprobe.native import Recorder, part_of

RANKS = (0, 1)


@pytest.fixture
def model():
    return nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 8, bias=False), nn.Tanh())


@pytest.fixture
def judge(model, tmp_path):
    """Runs the first layers of the model, split as in Megatron, and compares them."""
    x = torch.randn(6, 8)

    def judge(layers=4, *, fault=None, is_placed=True, has_root=True, shown="sum"):
        """`shown` is what the scope of layer 2 has for its output."""
        folder, own = tmp_path / str(len(list(tmp_path.iterdir()))), model[:layers]
        golden = record(folder / "golden", own, lambda _: own(x), level="L0")

        def made(name, pieces):
            return [one * 1.05 if fault == (name, rank) else one for rank, one in enumerate(pieces)]

        up = made("0", model[0](x).chunk(2, 1))
        hidden = made("1", [piece.tanh() for piece in up])
        addends = made(
            "2", [a @ b.T for a, b in zip(hidden, model[2].weight.chunk(2, 1), strict=True)]
        )
        sums = addends if fault == "no sum" else [sum(addends)] * 2
        results = made("3", [total.tanh() for total in sums])
        calls = [([x, x], up), (up, hidden), (hidden, addends if shown == "addend" else sums)]
        calls = [*calls, (sums, results)][:layers]

        def piece(pieces, rank):
            array = pieces[rank].detach().numpy()
            is_shard = is_placed and (pieces is up or pieces is hidden)
            return part_of(array, (6, 16), (0, 8 * rank)) if is_shard else array

        for rank in RANKS:
            recorder = Recorder(folder / "native", rank=rank, world_size=2)
            with recorder, recorder.scope() if has_root else contextlib.nullcontext():
                for layer, (inputs, outputs) in enumerate(calls):
                    if (shown, layer, rank) == ("on rank 0", 2, 1):
                        continue
                    with recorder.scope(str(layer)) as scope:
                        scope.input(piece(inputs, rank))
                        scope.output(piece(outputs, rank))
        return tensorprobe.compare(folder / "native", golden)

    return judge


@pytest.mark.parametrize("is_placed", [False, True])
@pytest.mark.parametrize(
    "shown, has_root",
    [("sum", True), ("addend", True), ("on rank 0", True), ("sum", False), ("addend", False)],
)
def test_a_clean_run_passes_and_a_fault_has_its_rank(shown, is_placed, has_root, judge):
    options = {"shown": shown, "is_placed": is_placed, "has_root": has_root}
    assert judge(**options).verdict == "within_noise"
    for fault in [("0", 1), ("1", 0), ("1", 1), ("3", 1)]:
        (finding,) = judge(fault=fault, **options).findings
        assert (finding["module"], finding["rank"]) == fault
        assert f"on rank {fault[1]}." in finding["message"]


@pytest.mark.parametrize("shown", ["sum", "on rank 0"])
def test_a_wrong_sum_is_found_and_not_laid_to_one_of_its_copies(shown, judge):
    (finding,) = judge(fault=("2", 1), shown=shown).findings
    assert finding["module"] == "2"
    assert ("alike" in finding["message"]) == (shown == "sum")


@pytest.mark.parametrize("has_root", [False, True])
def test_a_missing_reduction_is_found_where_the_addends_are_used(has_root, judge):
    (finding,) = judge(fault="no sum", has_root=has_root).findings
    assert (finding["module"], "reduction may be missing" in finding["message"]) == ("3", True)


def test_the_last_scope_may_not_leave_addends(judge):
    (finding,) = judge(3, fault="no sum", has_root=False).findings
    assert (finding["kind"], finding["module"]) == ("collective", "2")
