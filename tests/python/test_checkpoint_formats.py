"""compare-checkpoints on what PyTorch, safetensors and transformers write, sound and damaged."""

import json
import os
import pickle
import random
import resource
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed.checkpoint as dcp
from huggingface_hub import hf_hub_download, save_torch_state_dict
from safetensors.torch import load_file, save_file

from checkpoint_ranks import HAS_NEWER_FORMATS
from checkpoints import compare, small_state
from gloo_ranks import launch_ranks
from recordings import COMMAND

FC = "blocks.1.fc.weight"
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture
def state():
    return small_state()


def sharded(state, folder, **options):
    folder.mkdir()
    save_torch_state_dict(dict(state), folder, max_shard_size=500, **options)
    return folder


def saved_as(form, state, path):
    if form in ("model", "state_dict", "module", "unheard_of"):
        torch.save({form: state, "epoch": 3, "tags": {"a"}}, path, pickle_protocol=5)
    elif form.startswith("old"):
        protocol = int(form.removeprefix("old") or 2)
        torch.save(state, path, pickle_protocol=protocol, _use_new_zipfile_serialization=False)
    elif form == "deflated":
        torch.save(state, path.with_name("plain"))
        with (
            zipfile.ZipFile(path.with_name("plain")) as source,
            zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as copy,
        ):
            for name in source.namelist():
                copy.writestr(name, source.read(name))
    elif form == "safetensors":
        save_file(state, path)
    elif form == "distributed":
        dcp.save(state, checkpoint_id=path)
    else:
        sharded(state, path, safe_serialization="bin" not in form)
        if "unindexed" in form:
            next(path.glob("*.index.json")).unlink()
    return path


FORMS = "model state_dict module unheard_of old old3 old5 deflated safetensors distributed".split()


@pytest.mark.parametrize("form", [*FORMS, "shards", "bins", "unindexed", "unindexed bins"])
def test_each_format_is_read(form, state, tmp_path):
    path = saved_as(form, state, tmp_path / "saved")
    assert compare(tmp_path, path, state).is_identical(len(state))
    assert compare(tmp_path, state | {FC: state[FC] + 1}, path).found == [("changed", FC)]


def test_a_whole_module_has_the_names_of_its_state_dict(tmp_path):
    parts = {"model": torch.nn.Linear(3, 4), "scaler": torch.nn.BatchNorm1d(4)}
    model = torch.nn.ModuleDict(parts)
    model.register_buffer("cache", torch.ones(2), persistent=False)
    model.scaler.owner = [model]
    assert compare(tmp_path, model, model.state_dict()).is_identical(7)


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    extremes = {"thin": torch.randn(1, 1), "wide": torch.randn(301, 999).bfloat16()}
    torch.save(small_state() | extremes, folder / "whole.pt")
    return launch_ranks("checkpoint_ranks.py", folder)


needs_newer_formats = pytest.mark.skipif(
    not HAS_NEWER_FORMATS, reason="this PyTorch saves shards in one format only"
)
NEWER = [pytest.param(name, marks=needs_newer_formats) for name in ("uncoordinated", "safe", "hub")]


@pytest.mark.parametrize("name", ["rows", "columns", *NEWER])
def test_shards_of_two_ranks_make_the_whole(name, two_ranks, tmp_path):
    state = torch.load(two_ranks / "whole.pt")
    assert compare(tmp_path, two_ranks / name, two_ranks / "rows").is_identical(len(state))
    state["wide"][300, 998] += 1
    answer = compare(tmp_path, two_ranks / name, state | {FC: state[FC].T.contiguous()})
    assert answer.found == [("changed", "wide"), ("transposed", FC)]
    assert answer.cause["worst_index"] == [300, 998]


@needs_newer_formats
def test_copies_that_two_ranks_saved_must_agree(two_ranks, tmp_path):
    answer = compare(
        tmp_path, two_ranks / "drifted", {"same": torch.ones(3), "own": torch.zeros(3)}
    )
    assert answer.found == [("replicas_differ", "own")]


def test_one_rank_of_two_is_never_a_pass(two_ranks, tmp_path):
    alone = two_ranks / "rank0.pt"
    assert compare(tmp_path, alone, alone).is_inconclusive(r"rank0\.pt: .*DTensor")
    copy = shutil.copytree(two_ranks / "rows", tmp_path / "copy")
    (copy / "__1_0.distcp").unlink()
    assert compare(tmp_path, copy, copy).is_inconclusive(r"__1_0\.distcp: cannot read")


@needs_newer_formats
def test_one_ranks_metadata_of_two_is_never_a_pass(two_ranks, tmp_path):
    copy = shutil.copytree(two_ranks / "uncoordinated", tmp_path / "other")
    (copy / "__1.metadata").unlink()
    assert compare(tmp_path, copy, copy).is_inconclusive("shards hold 5 of its 9 elements")


def test_damaged_metadata(state, tmp_path):
    folder = saved_as("distributed", state, tmp_path / "saved")
    path = folder / ".metadata"
    sound = path.read_bytes()
    path.write_bytes(sound.replace(b"__0_0.distcp", b"../_0.distcp"))
    assert compare(tmp_path, folder, state).is_inconclusive("not a file in its folder")
    path.write_bytes(sound[:-20])
    assert compare(tmp_path, folder, state).is_inconclusive(r"\.metadata: .*cut short")
    path.unlink()
    assert compare(tmp_path, folder, state).is_inconclusive(r"\.metadata: it is missing")


def test_nothing_is_run(state, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    assert compare(tmp_path, {"model": state, "args": Trap()}, state).is_identical(len(state))
    (tmp_path / ".metadata").write_bytes(pickle.dumps(Trap()))
    assert compare(tmp_path, tmp_path, state).is_inconclusive("not the metadata")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("indexed", [True, False])
def test_a_missing_shard_is_no_pass_and_hides_no_finding(indexed, state, tmp_path):
    folder = saved_as("shards" if indexed else "unindexed", state, tmp_path / "saved")
    lost = next(path for path in folder.glob("*.safetensors") if FC not in load_file(path))
    lost.unlink()
    assert compare(tmp_path, folder, state).is_inconclusive(lost.name if indexed else "only . of")
    assert compare(tmp_path, folder, state | {FC: -state[FC]}).found == [("changed", FC)]


def test_an_index_that_is_wrong(state, tmp_path):
    path = sharded(state, tmp_path / "saved") / "model.safetensors.index.json"
    index = json.loads(path.read_text())
    index["weight_map"]["ghost"] = index["weight_map"][FC]
    path.write_text(json.dumps(index))
    assert compare(tmp_path, path, state).is_inconclusive("ghost is not in model-0")
    path.write_text("{}")
    assert compare(tmp_path, path.parent, state).is_inconclusive("no weight_map")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b"", "empty"),
        (b"some text that is long enough", "neither"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"PK\3\4 and no more", "cut short"),
    ],
)
def test_a_file_that_is_no_checkpoint(content, cause, state, tmp_path):
    if content is not None:
        (tmp_path / "bad.pt").write_bytes(content)
    assert compare(tmp_path, state, tmp_path / "bad.pt").is_inconclusive(rf"bad\.pt: .*{cause}")


def test_a_folder_of_several_checkpoints_is_not_guessed_at(state, tmp_path):
    assert compare(tmp_path, state, state).is_identical(len(state))
    assert compare(tmp_path, tmp_path, state).is_inconclusive(r"golden\.pt, target\.pt")


def test_a_tensor_that_cannot_be_read_spoils_only_itself(state, tmp_path):
    state["sparse"] = torch.eye(3).to_sparse()
    answer = compare(tmp_path, state, state)
    assert answer.is_inconclusive(r"target\.pt: sparse: .*_rebuild_sparse_tensor")
    assert answer.summary["coverage"]["compared"] == len(state) - 1


class Reduced:
    """Saved as a call of this function."""

    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def test_tensors_of_other_devices_are_compared(state, tmp_path, monkeypatch):
    def rebuild():
        pass

    rebuild.__module__, rebuild.__qualname__ = "torch_npu.utils.storage", "_rebuild_npu_tensor"
    for name in ("torch_npu", rebuild.__module__):
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(_rebuild_npu_tensor=rebuild))
    from_host = torch._utils._rebuild_device_tensor_from_cpu_tensor
    for saved in (
        Reduced(rebuild, *state[FC].__reduce_ex__(2)[1], 29),
        Reduced(from_host, state[FC], torch.float32, "xla:0", False),
    ):
        assert compare(tmp_path, state | {FC: saved}, state).is_identical(len(state))


def test_values_of_an_unknown_kind_are_not_passed_over(state, tmp_path):
    target, golden = (
        state | {"odd": Reduced(len, torch.full((2,), value).untyped_storage())} for value in (1, 2)
    )
    assert compare(tmp_path, target, golden).is_inconclusive(r"target\.pt: odd.*storage")


@pytest.mark.skipif(not hasattr(torch, "float4_e2m1fn_x2"), reason="this PyTorch has no float4")
def test_a_float4_tensor_spoils_only_itself(state, tmp_path):
    packed = torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    save_file(state | {"packed": packed}, path := tmp_path / "a.safetensors")
    answer = compare(tmp_path, path, path)
    assert answer.is_inconclusive(r"a\.safetensors: packed: .*less than a byte")
    assert answer.summary["coverage"]["compared"] == len(state)


def test_rot_is_not_taken_for_a_change(state, tmp_path):
    path = saved_as("model", state, tmp_path / "rotten.pt")
    content = bytearray(path.read_bytes())
    content[content.index(state[FC].numpy().tobytes())] ^= 1
    path.write_bytes(content)
    assert compare(tmp_path, path, state).is_inconclusive(rf"rotten\.pt: {FC}: .*checksum")


@pytest.mark.parametrize("form", ["model", "old", "safetensors", "distributed"])
def test_a_file_cut_short_is_never_a_pass(form, state, tmp_path):
    path = saved_as(form, state, tmp_path / "saved")
    file = path / "__0_0.distcp" if path.is_dir() else path
    size, rng = file.stat().st_size, random.Random(0)
    for length in sorted([size - 1, *rng.sample(range(size), 3)], reverse=True):
        os.truncate(file, length)
        assert compare(tmp_path, path, state).is_inconclusive(file.name)


def test_a_tensor_larger_than_the_memory_cap_compares(tmp_path):
    side = 8192
    for name, position in (("a", 1), ("b", side)):
        entry = {"dtype": "F32", "shape": [side, side], "data_offsets": [0, 4 * side * side]}
        header = json.dumps({"w": entry}).encode()
        with (tmp_path / name).open("wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            file.truncate(file.tell() + 4 * side * side)
            file.seek(4 * position + 3, os.SEEK_CUR)
            file.write(b"\x3f")
    (tmp_path / "map").write_text("w: transpose(w)")

    def limit():
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
        resource.setrlimit(resource.RLIMIT_AS, (192 << 20, 192 << 20))

    done = subprocess.run(
        [COMMAND, "compare-checkpoints", "a", "b", "-m", "map"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=limit,
    )
    assert (done.returncode, done.stdout.split(":")[0]) == (0, "identical"), done.stderr


def test_distilgpt2_equals_its_resharded_copy(tmp_path):
    from transformers import GPT2LMHeadModel

    try:
        for name in ("config.json", "model.safetensors"):
            original = hf_hub_download("distilbert/distilgpt2", name)
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
    original, copy = Path(original).parent, tmp_path / "copy"
    GPT2LMHeadModel.from_pretrained(original).save_pretrained(copy, max_shard_size="50MB")
    assert len(list(copy.glob("*.safetensors"))) > 3
    assert compare(tmp_path, copy, original).is_identical(76)

    name = "transformer.h.3.mlp.c_fc.weight"
    shard = copy / json.loads(next(copy.glob("*.index.json")).read_text())["weight_map"][name]
    tensors = {key: tensor.clone() for key, tensor in load_file(shard).items()}
    tensors[name][700, 3000] += 1e-6
    save_file(tensors, shard)
    answer = compare(tmp_path, copy, original)
    assert (answer.found, answer.cause["worst_index"]) == ([("changed", name)], [700, 3000])
    shutil.rmtree(copy)
