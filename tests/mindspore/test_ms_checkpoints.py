"""compare-checkpoints, show and convert on what MindSpore's save_checkpoint writes."""

import mindspore as ms
import numpy as np
import pytest
import torch
from mindspore import Parameter, Tensor, mint, nn, ops
from mindspore.experimental import optim
from mindspore.train import serialization

from checkpoints import compare
from tensorprobe._command import run_command

KEY = b"0123456789abcdef"


def saved(path, content, **options):
    if isinstance(content, dict):
        content = {name: Parameter(Tensor(value), name) for name, value in content.items()}
    ms.save_checkpoint(content, str(path), format=path.suffix[1:], **options)
    path.chmod(0o600)
    return path


def layers():
    return nn.SequentialCell(
        nn.Embedding(7, 4),
        nn.Dense(4, 4),
        nn.LayerNorm((4,)),
        nn.BatchNorm1d(4),
        nn.Conv1d(4, 3, 2, has_bias=True),
        nn.PReLU(3),
    )


def ported():
    """The same weights in each framework."""
    theirs = torch.nn.Sequential(
        torch.nn.Embedding(7, 4),
        torch.nn.Linear(4, 4),
        torch.nn.LayerNorm(4),
        torch.nn.BatchNorm1d(4),
        torch.nn.Conv1d(4, 3, 2),
        torch.nn.PReLU(3),
    ).state_dict()
    ours = layers()
    order = """0.weight 1.weight 1.bias 2.weight 2.bias 3.running_mean 3.running_var 3.weight 3.bias
        4.weight 4.bias 5.weight""".split()
    for parameter, name in zip(ours.get_parameters(), order, strict=True):
        parameter.set_data(Tensor(theirs[name].normal_().numpy().reshape(parameter.shape)))
    return ours, theirs


def test_every_dtype_is_read_as_pytorch_has_it(tmp_path):
    names = """float64 float32 float16 bfloat16 float8_e4m3fn float8_e5m2 int8 int16 int32 int64
        uint8 uint16 uint32 uint64 bool complex64 complex128""".split()
    values = np.array([[0, 1, 2], [3, 6, 96]], "f4")
    ours = {name: Tensor(values, getattr(ms, name)) for name in names}
    theirs = {name: torch.tensor(values).to(getattr(torch, name)) for name in names}
    ours["temperature"], theirs["temperature"] = np.float32(0.5), torch.tensor(0.5)
    assert compare(tmp_path, saved(tmp_path / "a.ckpt", ours), theirs).is_identical(18)


@pytest.mark.parametrize("is_async", [False, True])
def test_slices_are_joined_wherever_they_end(tmp_path, monkeypatch, is_async):
    monkeypatch.setattr(serialization, "SLICE_SIZE", 1)
    rng = np.random.default_rng(0)
    shapes = [(1000,), *(rng.integers(1, 14, rng.integers(2, 5)) for _ in range(30))]
    state = {f"w{at}": rng.normal(size=shape).astype("f4") for at, shape in enumerate(shapes)}
    path = tmp_path / "a.ckpt"
    if is_async:  # That path cuts along the first axis, into unequal parts.
        arrays = {name: [list(one.shape), "Float32", one] for name, one in state.items()}
        serialization._exec_save(str(path), arrays)
    else:
        saved(path, state, crc_check=True)
    assert path.read_bytes().count(b"Float32") > 2 * len(state)
    theirs = {name: torch.tensor(value) for name, value in state.items()}
    assert compare(tmp_path, path, theirs).is_identical(len(state))
    theirs["w0"][777] += 1
    answer = compare(tmp_path, path, theirs)
    assert answer.found == [("changed", "w0")] and "at [777]" in answer.out
    assert run_command(["convert", str(path), "-o", str(tmp_path / "npy")]) == 0
    for name, value in state.items():
        (file,) = (tmp_path / "npy").rglob(f"*{name}.npy")
        np.testing.assert_array_equal(np.load(file), value)


@pytest.mark.parametrize("suffix", ["ckpt", "safetensors"])
def test_a_port_needs_no_mapping(tmp_path, suffix):
    ours, theirs = ported()
    path = saved(tmp_path / f"a.{suffix}", ours, crc_check=True, append_dict={"epoch_num": 3})
    assert compare(tmp_path, path, theirs).is_identical(12)
    wrapped = {"model": {f"backbone.{name}": value for name, value in theirs.items()}}
    assert compare(tmp_path, wrapped, path).is_identical(12)
    theirs["2.bias"][1] += 1
    theirs["1.weight"] = theirs["1.weight"].T
    assert compare(tmp_path, path, theirs).found == [
        ("changed", "2.beta"),
        ("transposed", "1.weight"),
    ]


def test_a_layer_with_a_gamma_and_a_weight_keeps_them_apart(tmp_path):
    state = {name: np.random.default_rng(at).normal(size=3) for at, name in enumerate("ab")}
    state = {"block.gamma": state["a"], "block.weight": state["b"]}
    theirs = {f"net.x.{name}": torch.tensor(value) for name, value in state.items()}
    assert compare(tmp_path, saved(tmp_path / "a.ckpt", state), theirs).is_identical(2)


OPTIMIZERS = [
    *(nn.Adam, nn.AdamWeightDecay, nn.AdaFactor, nn.AdaMax, nn.Adadelta, nn.Adagrad, nn.ASGD),
    *(nn.FTRL, nn.RMSProp, nn.Rprop, nn.SGD),
    lambda weights: nn.Lamb(weights, 0.1),
    lambda weights: nn.LARS(nn.SGD(weights)),
    lambda weights: nn.Momentum([{"params": weights, "lr": [0.1, 0.2]}], 0.1, 0.9),
    *(optim.AdamW, optim.Adamax, optim.NAdam, optim.RMSprop, optim.ASGD, mint.optim.AdamW),
    lambda weights: mint.optim.SGD(weights, 0.1),
]


def test_the_state_of_training_is_left_out_unless_asked_for(tmp_path):
    model = nn.SequentialCell(nn.Dense(3, 2))
    bare = saved(tmp_path / "bare.ckpt", model)
    extras = {"epoch_num": 2, "lr": 0.1, "best": 7, "note": "text", "random_op": ms.Generator()}
    for make in OPTIMIZERS:
        step = nn.TrainOneStepCell(model, make(model.trainable_params()))
        whole = saved(tmp_path / "whole.ckpt", step, append_dict=dict(extras))
        assert compare(tmp_path, whole, bare).is_identical(2)

    optimizer = nn.Adam(model.trainable_params())
    before = saved(tmp_path / "before.ckpt", optimizer)
    optimizer.moment2[1].set_data(ops.ones(2))
    after = saved(tmp_path / "after.ckpt", optimizer)
    assert compare(tmp_path, after, before).is_identical(2)
    assert compare(tmp_path, after, before, "--all").found == [("changed", "moment2.0.bias")]


def test_layers_and_scalars_that_look_like_state_are_compared(tmp_path):
    names = ["weight", "linear.weight", "stat.bias"]
    state = {name: np.full(2, at, "f4") for at, name in enumerate(names)} | {"scale": np.float32(1)}
    golden = saved(tmp_path / "a.ckpt", state)
    target = saved(tmp_path / "b.ckpt", {name: value + 9 for name, value in state.items()})
    assert {name for _, name in compare(tmp_path, target, golden).found} == set(state)


@pytest.mark.parametrize("mode", ["AES-GCM", "AES-CBC", "SM4-CBC"])
def test_an_encrypted_file_is_called_that(tmp_path, capfd, mode):
    path = saved(tmp_path / "a.ckpt", layers(), enc_key=KEY, enc_mode=mode)
    assert run_command(["show", str(path)]) == 2
    assert "a.ckpt: the file is encrypted" in capfd.readouterr().err
    assert compare(tmp_path, path, path).is_inconclusive("a.ckpt: the file is encrypted")


@pytest.mark.parametrize("suffix", ["ckpt", "safetensors"])
def test_damage_is_no_finding(tmp_path, suffix):
    state = {"a": np.arange(300, dtype="f4"), "b": np.arange(200, dtype="f4")}
    golden = saved(tmp_path / f"golden.{suffix}", state, crc_check=True)
    whole, target = golden.read_bytes(), tmp_path / f"target.{suffix}"
    target.write_bytes(whole[:700] + b"\xff" + whole[701:])
    assert compare(tmp_path, target, golden).is_inconclusive("target.*checksum does not match")
    for end in (1, 5, 700, len(whole) - 30, len(whole) - 3):
        target.write_bytes(whole[:end])
        assert compare(tmp_path, target, golden).is_inconclusive(f"target.{suffix}: ")


def test_a_lost_slice_spoils_only_its_tensor(tmp_path, monkeypatch):
    monkeypatch.setattr(serialization, "SLICE_SIZE", 1)
    golden = saved(tmp_path / "a.ckpt", {"a": np.ones(2, "f4"), "b": np.ones(512, "f4")})
    whole = golden.read_bytes()
    (tmp_path / "b.ckpt").write_bytes(whole[: whole.rindex(b"\n\x01b") - 3])
    answer = compare(tmp_path, tmp_path / "b.ckpt", golden)
    assert answer.is_inconclusive("b.ckpt: b: .* it has 256 of 512 elements")
    assert answer.results == {"a": "identical", "b": "unreadable"}
