"""`show` and `convert` on tensor files, against NumPy, PyTorch and safetensors."""

import io
import pickle
import re
import zlib

import numpy as np
import pytest
import safetensors.torch
import torch

import ascend_dumps
from recordings import run
from tensorprobe._command import run_command

SAVERS = {
    "pt": torch.save,
    "npy": lambda tensor, path: np.save(path, tensor.numpy()),
    "safetensors": lambda tensor, path: safetensors.torch.save_file({"x": tensor.clone()}, path),
}
LOADERS = {
    "pt": torch.load,
    "npy": lambda path: torch.from_numpy(np.load(path)),
    "safetensors": lambda path: next(iter(safetensors.torch.load_file(path).values())),
}


def shown(*arguments, status=0):
    done = run("show", *arguments)
    assert done.returncode == status, done.stderr
    return dict(re.findall(r"^  (\S+(?: \S+)?) +(.*)$", done.stdout, re.MULTILINE)), done.stdout


def converted(*arguments):
    done = run("convert", *arguments)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("kind", SAVERS)
def test_show_gives_the_figures(kind, tmp_path):
    x = torch.randn(7, 5)
    SAVERS[kind](x, tmp_path / f"x.{kind}")
    fields, _ = shown(tmp_path / f"x.{kind}")
    exact = x.numpy().astype(float)
    expected = [exact.max(), exact.min(), exact.mean(), np.linalg.norm(exact)]
    figures = [float(fields[key]) for key in ("max", "min", "mean", "norm")]
    assert figures == pytest.approx(expected, rel=1e-5)
    assert (fields["dtype"], fields["shape"]) == ("float32", "[7, 5]")
    assert fields["crc32"] == f"{zlib.crc32(x.numpy().tobytes()):08x}"


def test_show_compares_two_files(tmp_path):
    golden = torch.randn(4, 6)
    target = golden.clone()
    target[2, 3] += 1
    target[0, 0] += 1e-5
    torch.save(target, tmp_path / "t.pt")
    np.save(tmp_path / "g.npy", np.asfortranarray(golden.numpy().astype(">f8")))
    files = (tmp_path / "t.pt", tmp_path / "g.npy")
    fields, out = shown(*files, status=1)
    assert (fields["unequal"], fields["not close"][:2]) == ("2 of 24", "1 ")
    assert float(fields["distance"]) == pytest.approx(1, rel=1e-5)
    assert "[2, 3]: " in out
    shown(*files, "--atol", 2)


def test_show_pairs_the_tensors_of_checkpoints_by_name(tmp_path):
    state = torch.nn.Linear(3, 2).state_dict()
    torch.save({"model": state, "epoch": 3}, tmp_path / "a.pt")
    safetensors.torch.save_file({f"model.{k}": v for k, v in state.items()}, tmp_path / "b.st")
    files = (tmp_path / "a.pt", (tmp_path / "b.st").rename(tmp_path / "b.safetensors"))
    assert "model.bias" in shown(*files)[1]
    assert "model.bias" not in shown(files[0], "--name", "weight")[1]
    torch.save({"model": state | {"extra": torch.ones(1)}}, files[0])
    assert "only in the target" in shown(*files, status=1)[1]


@pytest.mark.parametrize("source", SAVERS)
@pytest.mark.parametrize("result", LOADERS)
def test_random_tensors_survive_conversion(source, result, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "in").mkdir()
    tensors = []
    for index, dtype in enumerate(3 * ["f2", "f4", "f8", "i1", "u1", "i2", "i4", "i8", "?"]):
        shape = rng.integers(0 if index % 5 == 0 else 1, 5, rng.integers(0, 4))
        x = torch.from_numpy(np.array(rng.uniform(0, 100, shape)).astype(dtype))
        tensors.append(
            x if source == "safetensors" else x.permute(*[rng.permutation(x.ndim).tolist()])
        )
        SAVERS[source](tensors[-1], tmp_path / f"in/{index}.{source}")
    converted(tmp_path / "in", "-t", result, "-o", tmp_path / "out")
    for index, x in enumerate(tensors):
        (path,) = (tmp_path / "out").glob(f"{index}.*")
        torch.testing.assert_close(LOADERS[result](path), x, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e4m3fn])
def test_what_numpy_lacks_is_widened(dtype, tmp_path):
    x = torch.randn(3, 4).to(dtype)
    torch.save(x, tmp_path / "x.pt")
    for kind in ("npy", "txt", "safetensors"):
        converted(tmp_path / "x.pt", "-o", tmp_path / f"y.{kind}")
    assert np.array_equal(np.load(tmp_path / "y.npy"), x.float())
    assert np.array_equal(np.loadtxt(tmp_path / "y.txt"), x.double())
    assert LOADERS["safetensors"](tmp_path / "y.safetensors").dtype == dtype


def test_ascend_dumps_are_untiled(tmp_path):
    rng = np.random.default_rng(0)
    image, kernel, matrix = (
        rng.normal(size=shape).astype("f2")
        for shape in [(2, 19, 3, 5), (18, 19, 3, 2), (2, 17, 35)]
    )
    counts = rng.integers(100, size=(3, 4))
    inputs = [ascend_dumps.nc1hwc0(image, 16), ascend_dumps.fractal_z(kernel, 16)]
    outputs = [ascend_dumps.fractal_nz(matrix, 16), ascend_dumps.plain(counts)]
    name = "Conv2D.conv1.2.7.1700000000000000"
    (tmp_path / "dump/0").mkdir(parents=True)
    (tmp_path / "dump/0" / name).write_bytes(ascend_dumps.dump_file(inputs, outputs))
    assert run("parse", "-d", tmp_path / "dump", "-o", tmp_path / "out").returncode == 0
    arrays = {"input.0": image, "input.1": kernel, "output.0": matrix, "output.1": counts}
    for slot, array in arrays.items():
        result = torch.load(tmp_path / f"out/0/{name}.{slot}.pt").numpy()
        np.testing.assert_array_equal(result, array, strict=True)
    assert shown(tmp_path / "dump/0" / name, "--name", "input.1")[0]["shape"] == "[18, 19, 3, 2]"


@pytest.mark.parametrize("kind", SAVERS)
def test_a_cut_file_is_named_and_the_rest_are_converted(kind, tmp_path):
    for name in ("cut", "whole"):
        SAVERS[kind](torch.ones(100), tmp_path / f"{name}.{kind}")
    cut = tmp_path / f"cut.{kind}"
    cut.write_bytes(cut.read_bytes()[:-30])
    for command in (["show", cut], ["convert", tmp_path, "-t", "txt", "-o", tmp_path / "out"]):
        done = run(*command)
        assert (done.returncode, str(cut) in done.stderr) == (2, True)
    assert [path.name[:5] for path in (tmp_path / "out").iterdir()] == ["whole"]


def written(save, *values):
    save(file := io.BytesIO(), *values)
    return file.getvalue()


def encrypted(archive):
    flags = archive.index(b"PK\1\2") + 8
    return archive[:flags] + b"\1" + archive[flags + 1 :]


ONES = np.ones((2, 3), np.float32)
MISTAKEN = {
    "a.npz": (written(np.savez, ONES), "unzip it"),
    "locked.pt": (encrypted(written(np.savez, ONES)), "encrypted"),
    "plain.pt": (pickle.dumps(ONES), "plain pickle"),
    "later.npy": (written(np.save, ONES).replace(b"NUMPY\1", b"NUMPY\4"), "version 4"),
    "shape.safetensors": (
        safetensors.torch.save({"x": torch.ones(2, 3)}).replace(b"[2,3]", b"[2,2]"),
        "x has 24 bytes",
    ),
}


@pytest.mark.parametrize("name", MISTAKEN)
def test_a_file_that_is_not_read_is_called_what_it_is(name, tmp_path, capfd):
    content, cause = MISTAKEN[name]
    (tmp_path / name).write_bytes(content)
    assert run_command(["show", tmp_path / name]) == 2
    assert re.search(f"{name}: .*{cause}", capfd.readouterr().err)


def test_a_source_is_never_replaced(tmp_path):
    torch.save({"a": torch.ones(2)}, tmp_path / "x.pt")
    before = (tmp_path / "x.pt").read_bytes()
    assert run("convert", tmp_path / "x.pt", "-o", tmp_path / "x.pt").returncode == 2
    assert (tmp_path / "x.pt").read_bytes() == before


def test_two_tensors_of_one_name_are_not_merged(tmp_path):
    torch.save({"a.b": torch.ones(2), "a": {"b": torch.zeros(2)}}, tmp_path / "both.pt")
    done = run("convert", tmp_path / "both.pt", "-o", tmp_path / "both.safetensors")
    assert (done.returncode, "two tensors are named 'a.b'" in done.stderr) == (2, True)
    assert not (tmp_path / "both.safetensors").exists()
