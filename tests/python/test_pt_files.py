import os
import random
import zipfile

import pytest
import torch

import oracle
from oracle import view_of
from tensorprobe import _core

DTYPES = [getattr(torch, name) for name in oracle.DTYPES if hasattr(torch, name)]
pytestmark = pytest.mark.filterwarnings("ignore:.*experimental")


def raw(tensor):
    return tensor.contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def described(tensor):
    return str(tensor.dtype).removeprefix("torch."), list(tensor.shape), raw(tensor)


def layouts(dtype):
    top = 2 if dtype == torch.bool else 256
    whole = torch.randint(top, (6, 5, 4 * dtype.itemsize), dtype=torch.uint8).view(dtype)
    return [whole, whole.permute(2, 0, 1)[1:, ::2], whole[2, 3, 1], whole[:0]]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_torch_loads_what_we_write(dtype, tmp_path):
    for tensor in layouts(dtype):
        _core.write_pt(tmp_path / "t.pt", view_of(tensor))
        assert zipfile.ZipFile(tmp_path / "t.pt").testzip() is None
        for mmap in (False, True):
            loaded = torch.load(tmp_path / "t.pt", weights_only=True, mmap=mmap)
            assert loaded.is_contiguous()
            assert described(loaded) == described(tensor)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("protocol", [2, 4])
def test_we_read_what_torch_writes(dtype, protocol, tmp_path):
    for tensor in layouts(dtype):
        torch.save(tensor, tmp_path / "t.pt", pickle_protocol=protocol)
        assert _core.read_pt(tmp_path / "t.pt") == described(tensor)


def test_tensor_larger_than_the_buffers(tmp_path):
    tensor = torch.randn(700, 900).t()
    _core.write_pt(tmp_path / "t.pt", view_of(tensor))
    assert zipfile.ZipFile(tmp_path / "t.pt").testzip() is None
    assert torch.equal(torch.load(tmp_path / "t.pt"), tensor)


def test_parameter_in_a_recompressed_archive(tmp_path):
    parameter = torch.nn.Parameter(torch.randn(30, 20))
    torch.save(parameter, tmp_path / "a.pt")
    with (
        zipfile.ZipFile(tmp_path / "a.pt") as source,
        zipfile.ZipFile(tmp_path / "b.pt", "w", zipfile.ZIP_DEFLATED) as copy,
    ):
        for name in source.namelist():
            copy.writestr(name, source.read(name))
    assert _core.read_pt(tmp_path / "b.pt") == described(parameter.detach())


def test_a_pickle_is_never_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    torch.save(Trap(), tmp_path / "t.pt")
    with pytest.raises(ValueError, match=r"t\.pt: .*call of posix\.mkdir.*not run"):
        _core.read_pt(tmp_path / "t.pt")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({"a": torch.ones(2)}, "one plain tensor"),
        (torch.ones(2, dtype=torch.cfloat).conj(), "conj"),
    ],
)
def test_other_contents_are_refused(value, cause, tmp_path):
    torch.save(value, tmp_path / "t.pt")
    with pytest.raises(ValueError, match=cause):
        _core.read_pt(tmp_path / "t.pt")


def test_damage_is_refused_or_harmless(tmp_path):
    tensor, path, rng = torch.randn(5, 7), tmp_path / "t.pt", random.Random(0)
    _core.write_pt(path, view_of(tensor))
    sound = path.read_bytes()
    refusals = []
    for trial in range(1500):
        damaged = bytearray(sound[: trial if trial < len(sound) - 30 else None])
        if len(damaged) == len(sound):
            damaged[rng.randrange(len(sound))] ^= 1 << rng.randrange(8)
        path.write_bytes(damaged)
        try:
            assert _core.read_pt(path) == described(tensor)
        except ValueError as error:
            refusals.append(str(error))
    assert len(refusals) > 1000
    assert all(message.startswith(str(path)) for message in refusals)
