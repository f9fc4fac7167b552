import numpy as np
import pytest
import torch

from checks import Check, table
from jobs import Job
from tensorprobe.pytorch import PtdbgDispatch, register_reference


@torch.library.custom_op("dispatched::cube", mutates_args=())
def cube(x: torch.Tensor) -> torch.Tensor:
    return x**3 + 0.01


@torch.library.custom_op("dispatched::unknown", mutates_args=())
def unknown(x: torch.Tensor) -> torch.Tensor:
    return x + 1


register_reference("dispatched::cube", lambda x: x * x * x)


def answer(dispatch):
    return Check(0, "", "", dispatch.folder)


@pytest.mark.parametrize(("name", "threads"), [("llama", 0), ("resnet", 2), ("bert", 1)])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_a_sound_step_passes_and_is_unchanged(name, threads, autocast, tmp_path):
    plain = Job(name, autocast=autocast)
    plain.run_step(0)
    job = Job(name, autocast=autocast)
    with PtdbgDispatch(dump_path=tmp_path, process_num=threads) as dispatch:
        job.run_step(0)
    assert answer(dispatch).failures == {} and answer(dispatch).verdict == "accurate"
    assert any("backward" in name for name in answer(dispatch).calls)
    torch.testing.assert_close(job.model.state_dict(), plain.model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("mode", "saved"),
    [("OFF", []), ("auto", ["cube"]), ("list", ["exp"]), ("all", ["cube", "exp"])],
)
def test_which_tensors_are_saved(mode, saved, tmp_path, capfd):
    x = torch.randn(4, 3)
    with PtdbgDispatch(mode, ["exp"], False, str(tmp_path), "mine") as dispatch:
        cube(x.T).exp()
    assert dispatch.folder.name.startswith("msprobe_mine_rank0_")
    assert "cube_1.forward" in capfd.readouterr().err
    files = {str(path.relative_to(dispatch.folder)) for path in dispatch.folder.glob("*/*")}
    forms = ("npu/{}_1_input.0.npy", "npu/{}_1_output.0.npy", "cpu/{}_1_output.0.npy")
    assert files == {form.format(name) for name in saved for form in forms}
    if "cube" in saved:
        expected = x.T.double().numpy() ** 3
        np.testing.assert_allclose(np.load(dispatch.folder / "cpu/cube_1_output.0.npy"), expected)
    row = table(dispatch.folder, "accuracy_checking_details")[0]
    assert (row["Status"], float(row["max_abs_diff"])) == ("error", pytest.approx(0.01, rel=0.01))


def test_what_cannot_be_checked_is_no_pass(tmp_path):
    x = torch.randn(3)
    with PtdbgDispatch(dump_path=tmp_path) as dispatch:
        unknown(x).to_sparse().sum()
        x.to("meta").exp()
    assert answer(dispatch).verdict == "inconclusive"
    assert "no reference" in answer(dispatch).calls["unknown_1"]["Message"]


def test_the_jobs_error_comes_through_and_the_tables_are_whole(tmp_path):
    x = torch.randn(3)
    with (
        pytest.raises(RuntimeError, match="size"),
        PtdbgDispatch(dump_path=tmp_path, process_num=1) as dispatch,
    ):
        x.exp() + torch.zeros(4)
    assert list(answer(dispatch).calls) == ["exp_1"]


@pytest.mark.parametrize(
    "bad", [{"dump_mode": "some"}, {"api_list": "mm"}, {"process_num": -1}, {"tag": "a/b"}]
)
def test_bad_arguments(bad, tmp_path):
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        PtdbgDispatch(dump_path=tmp_path, **bad)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["foreach", "fused"])
def test_what_an_optimizer_and_a_batch_norm_change_in_place_is_judged(kind, tmp_path):
    model = torch.nn.Sequential(torch.nn.Linear(6, 6), torch.nn.BatchNorm1d(6))
    optimizer = torch.optim.AdamW(model.parameters(), **{kind: True})
    scaler = torch.amp.GradScaler("cpu")
    with PtdbgDispatch(dump_path=tmp_path) as dispatch:
        scaler.scale(model(torch.randn(8, 6)).sin().mean()).backward()
        scaler.step(optimizer)
        scaler.update()
    assert {row["Forward Result"] for row in answer(dispatch).calls.values()} == {"passed"}
    update = "_fused_adamw__1" if kind == "fused" else "_foreach_addcdiv__1"
    judged = {f"{update}.forward.output.3", "native_batch_norm_1.forward.output.4"}
    assert judged < {row["Npu Name"] for row in table(dispatch.folder, "accuracy_checking_details")}
