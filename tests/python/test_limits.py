"""What a hostile or a huge input can cost, and what the results give away."""

import json
import os
import resource
import struct
import subprocess
import zipfile

import numpy as np
import openpyxl
import pytest
import torch
from torch import nn

from recordings import COMMAND, compare, record, run
from small_job import recorded

MIB = 1 << 20


def sparse(path, size, head=b""):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)


def archive(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
        for name, data in entries:
            file.writestr(name, data)


def bomb(path):
    torch.save(torch.zeros(300 * MIB, dtype=torch.uint8), path)
    with zipfile.ZipFile(path) as file:
        entries = [(name, file.read(name)) for name in file.namelist()]
    archive(path, entries)


class Call:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


FILES = {
    "large/dump.json": (lambda path: sparse(path, 5000 * MIB, b"{"), "too large"),
    "header.safetensors": (
        lambda p: sparse(p, 200 * MIB, struct.pack("<Q", 101 * MIB) + b"{"),
        "header",
    ),
    "entries.pt": (lambda p: archive(p, ((str(i), "") for i in range(200_001))), "entries"),
    "bomb.pt": (bomb, "expand"),
    "repeated.pt": (lambda path: torch.save(torch.ones(1).expand(1 << 40), path), "expand|repeat"),
    "pickle.pt": (lambda path: torch.save("a" * 17 * MIB, path), "pickle|data.pkl"),
    "code.pt": (lambda path: torch.save(Call(path.with_name("ran")), path), "no tensor|mkdir"),
    "objects.npy": (lambda p: np.save(p, np.array([Call(p.with_name("ran"))])), "never loaded"),
    "pipe.pt": (os.mkfifo, "not a regular file"),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit_is_refused(name, tmp_path):
    make, causes = FILES[name]
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    make(path)
    done = run("show", path)
    assert (done.returncode, str(path) in done.stderr) == (2, True)
    message = done.stderr.replace(str(path), "")
    assert any(cause in message for cause in causes.split("|")), message
    assert not (tmp_path / "ran").exists()


def test_aliases_cannot_blow_up_a_mapping(tmp_path):
    lines = ["a0: &a0 x", *(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}, *a{i}]" for i in range(40))]
    (tmp_path / "map.yaml").write_text("\n".join(lines))
    assert "expand too far" in compare("a", "b", tmp_path, "-dm", tmp_path / "map.yaml").err


def test_a_tensor_larger_than_the_memory_cap_compares(tmp_path):
    cap, count = 192 * MIB, 64 * MIB
    for side, last in (("target", 3), ("golden", 1)):
        folder = tmp_path / side / "dump_tensor_data"
        folder.mkdir(parents=True)
        np.lib.format.open_memmap(folder / "x.npy", "w+", "f4", (count,))[-1] = last
        tensor = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [count]}
        entry = {"input_args": [], "output": [tensor | {"data_name": "x.npy"}]}
        dump = {"task": "tensor", "level": "L1", "data": {"Torch.ones.0.forward": entry}}
        (tmp_path / side / "dump.json").write_text(json.dumps(dump))

    def limit():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        resource.setrlimit(resource.RLIMIT_AS, (cap, cap))

    command = [COMMAND, "compare", "target", "golden"]
    done = subprocess.run(command, cwd=tmp_path, preexec_fn=limit, capture_output=True, text=True)
    assert done.returncode == 1, done.stderr
    assert ",1.0,2.0,2.0," in (tmp_path / "output/compare_result.csv").read_text()


def test_a_name_stays_text_and_the_results_are_private(tmp_path):
    model = nn.ModuleDict({"=1+1": nn.Identity()})
    dump = record(tmp_path / "dump", model, lambda _: model["=1+1"]([torch.ones(2), "@SUM(A1)"]))
    mask = os.umask(0)
    try:
        answer = compare(dump, dump, tmp_path / "out", "--xlsx")
    finally:
        os.umask(mask)
    cells = {cell for row in answer.rows for cell in row.values()}
    assert {"'=1+1", "'@SUM(A1)"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    sheet = openpyxl.load_workbook(answer.folder / "compare_result.xlsx").active
    assert {cell.data_type for row in sheet for cell in row if cell.value == "=1+1"} == {"s"}
    results = [answer.folder, *answer.folder.iterdir()]
    assert [path.stat().st_mode & 0o027 for path in results] == [0] * 5


def link(path):
    path.symlink_to(path.rename(path.with_name("elsewhere")))


def give_away(path):
    if os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    os.chown(path, 12345, -1)


@pytest.mark.parametrize("name", ["step0", "step0/rank0/dump.json", "step0/rank0/*/*gelu*.pt"])
@pytest.mark.parametrize(
    ("change", "status", "message"),
    [
        (link, 2, "symbolic link"),
        (give_away, 2, "another user"),
        (lambda path: path.chmod(0o757), 2, "others can write"),
        (lambda path: path.chmod(0o770), 0, "is group-writable"),
    ],
)
def test_strict_paths(name, change, status, message, tmp_path):
    dump = recorded(tmp_path / "dump", steps=1, task="tensor")
    change(min(dump.glob(name)))
    lenient = compare(dump, dump, tmp_path / "out")
    assert (lenient.status, lenient.err) == (0, "")
    strict = compare(dump, dump, tmp_path / "out", "--strict-paths")
    assert (strict.status, message in strict.err) == (status, True)
    assert ("running as root" in strict.err) == (os.geteuid() == 0)
