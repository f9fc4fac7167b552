"""compare-checkpoints on Megatron's layouts, and under msprobe's name."""

import importlib.util
import json
import os
import random
import shutil
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp

from checkpoints import compare, gpt_state, save_megatron
from gloo_ranks import launch_ranks
from recordings import run

DEFAULT = Path(__file__).resolve().parents[3] / "shared/fixtures/msprobe"
FIXTURES = Path(os.environ.get("MSPROBE_FIXTURES", DEFAULT)).with_name("msprobe-monitor")
NORM = "decoder.layers.0.input_layernorm.weight"
EMBEDDING = "embedding.word_embeddings.weight"


@pytest.mark.parametrize("seed", range(12))
def test_any_layout_makes_the_whole_model(seed, tmp_path):
    rng = random.Random(seed)
    pp, ep = rng.choice([1, 2, 3]), rng.choice([1, 2])
    counts = [rng.randint(1, 3) for _ in range(pp * rng.choice([1, 2]))]
    kind = {"gated": seed % 2 == 0, "experts": ep * rng.randint(ep - 1, 2)}
    state = gpt_state(sum(counts), **kind)
    layout = {"tp": rng.choice([1, 2, 4]), "pp": pp, "ep": ep}
    tracker = rng.choice(["20", "release"])
    root = save_megatron(tmp_path / "m", state, counts, **layout, **kind, tracker=tracker)
    assert compare(tmp_path, root, state).is_identical(len(state))

    name = rng.choice(sorted(state))
    index = [rng.randrange(extent) for extent in state[name].shape]
    state[name][tuple(index)] += 1
    answer = compare(tmp_path, root, state)
    assert (answer.found, answer.cause["worst_index"]) == ([("changed", name)], index)


OLDER = {
    "decoder": "language_model.encoder",
    "embedding.": "language_model.embedding.",
    "input_layernorm": "input_norm",
    "linear_qkv": "query_key_value",
    "linear_proj": "dense",
    "linear_fc1": "dense_h_to_4h",
    "linear_fc2": "dense_4h_to_h",
    "mlp.experts": "mlp",
    "final_layernorm": "final_norm",
    "output_layer": "word_embeddings_for_head",
}
ENGINE = {"input_layernorm.": "self_attention.linear_qkv.layer_norm_"} | {
    f"local_experts.{at}.{leaf}": f"{leaf}{at}"
    for at in range(2)
    for leaf in ("linear_fc1.weight", "linear_fc1.bias", "linear_fc2.weight")
}


@pytest.mark.parametrize("names", [OLDER, ENGINE], ids=["older", "transformer_engine"])
def test_other_generations_of_names(names, tmp_path):
    def rename(_, saved):
        for old, new in names.items():
            saved["model"] = {k.replace(old, new): v for k, v in saved["model"].items()}
        saved["model"]["decoder._extra_state"] = torch.rand(3)

    state = gpt_state(2, gated=True, experts=4)
    layout = {"tp": 2, "pp": 2, "ep": 2, "gated": True, "experts": 4}
    root = save_megatron(tmp_path / "m", state, [1, 1], **layout, edit=rename)
    assert compare(tmp_path, root / "iter_0000020", state).is_identical(len(state))


@pytest.mark.parametrize(
    ("folder", "name"),
    [
        ("mp_rank_01_000", NORM),
        ("mp_rank_00_001", "decoder.layers.0.self_attention.linear_qkv.weight"),
    ],
)
def test_replicas_that_differ(folder, name, tmp_path):
    def drift(rank, saved):
        saved["model"][name][0] += float(rank == folder)

    state = gpt_state(1, experts=2)
    root = save_megatron(tmp_path / "m", state, [1], tp=2, ep=2, experts=2, edit=drift)
    answer = compare(tmp_path, state, root)
    assert answer.found == [("replicas_differ", name)]
    assert (
        f"golden checkpoint, its copies in mp_rank_00_000 and {folder}" in answer.cause["message"]
    )


def test_a_tensor_that_is_cut_in_an_unknown_way_is_not_judged(tmp_path):
    def add(_, saved):
        saved["model"]["mixer.in_proj.weight"] = torch.randn(4, 4)

    state = gpt_state(1)
    root = save_megatron(tmp_path / "m", state, [1], tp=2, edit=add)
    answer = compare(tmp_path, root, state | {"mixer.in_proj.weight": torch.randn(8, 4)})
    assert answer.is_inconclusive("mixer.in_proj.weight: .*is not known")


def test_the_last_stage_s_copy_of_a_tied_embedding(tmp_path):
    state = gpt_state(2)
    tied = {"untie_embeddings_and_output_weights": False}
    drifted = save_megatron(tmp_path / "drifted", state, [1, 1], pp=2, **tied)
    assert compare(tmp_path, drifted, drifted).found == [("replicas_differ", EMBEDDING)] * 2
    state["output_layer.weight"] = state[EMBEDDING]
    two = save_megatron(tmp_path / "two", state, [1, 1], pp=2, **tied)
    del state["output_layer.weight"]
    one = save_megatron(tmp_path / "one", state, [2], **tied)
    assert compare(tmp_path, one, two).is_identical(len(state) + 1)


def test_the_padding_of_the_vocabulary(tmp_path):
    state = gpt_state(1)
    root = save_megatron(tmp_path / "m", state, [1], tp=2, make_vocab_size_divisible_by=2)
    answer = compare(tmp_path, root, state | {EMBEDDING: state[EMBEDDING][:13]})
    assert (answer.status, answer.results[EMBEDDING]) == (0, "padded")
    answer = compare(tmp_path, root, state | {EMBEDDING: state[EMBEDDING][:12]})
    assert answer.found == [("shape", EMBEDDING)]


@pytest.mark.parametrize("lost", ["01_000", "0?_001", "0?_002"])
def test_a_lost_rank_is_no_pass_and_misleads_nothing(lost, tmp_path):
    state = gpt_state(5)
    root = save_megatron(tmp_path / "m", state, [1, 3, 1], tp=2, pp=3)
    folders = sorted(root.glob(f"*/mp_rank_{lost}"))
    for folder in folders:
        (folder / "model_optim_rng.pt").write_bytes(b"PK\3\4")
    assert compare(tmp_path, root, state).is_inconclusive(f"{folders[0].name}/model_optim_rng.pt")
    for folder in folders:
        shutil.rmtree(folder)
    assert compare(tmp_path, root, root).is_inconclusive(f"{folders[0].name}: .*missing")
    assert compare(tmp_path, root, state | {NORM: -state[NORM]}).found == [("changed", NORM)]


@pytest.mark.parametrize(("tracker", "cause"), [("soon", "not 'soon'"), ("7", "iter_0000007")])
def test_a_tracker_that_leads_nowhere(tracker, cause, tmp_path):
    root = save_megatron(tmp_path / "m", gpt_state(1), [1], tracker=tracker)
    assert compare(tmp_path, root, root).is_inconclusive(cause)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_stacked_layers_and_experts(tmp_path):
    experts, norms = torch.randn(2, 3, 4, 5), torch.randn(2, 4)
    stacked = {
        "decoder.layers.mlp.experts.experts.linear_fc2.weight": experts,
        "decoder.layers.self_attention.linear_qkv.layer_norm_weight": norms,
    }
    dcp.save(stacked, checkpoint_id=tmp_path / "m")
    (tmp_path / "m/metadata.json").write_text('{"sharded_backend": "torch_dist"}')
    state = {f"decoder.layers.{at}.input_layernorm.weight": norms[at] for at in range(2)} | {
        f"decoder.layers.{at}.mlp.experts.local_experts.{e}.linear_fc2.weight": experts[at, e]
        for at in range(2)
        for e in range(3)
    }
    assert compare(tmp_path, tmp_path / "m", state).is_identical(8)


@pytest.mark.skipif(not importlib.util.find_spec("megatron"), reason="megatron-core is not here")
def test_what_megatron_core_writes(tmp_path):
    saved = launch_ranks("megatron_core_ranks.py", tmp_path)
    for family, tensors, layouts in (("dense", 69, 4), ("moe", 89, 3)):
        paths = sorted(saved.glob(f"{family}_*"))
        assert len(paths) == 2 * layouts
        for path in paths:
            assert compare(tmp_path, path, saved / f"{family}_whole").is_identical(tensors)


def test_msprobe_s_spelling(tmp_path):
    torch.save(
        {"same": torch.zeros(2), "zero": torch.zeros(2), "cut": torch.ones(2)}, tmp_path / "a"
    )
    torch.save(
        {"same": torch.zeros(2), "zero": torch.ones(2), "cut": torch.ones(3)}, tmp_path / "b"
    )
    assert run("config_check", "-c", "a", "b", cwd=tmp_path).returncode == 1
    assert json.loads((tmp_path / "ckpt_similarity.json").read_text()) == {
        "same": {"l2": 0, "cos": 1, "numel": 2, "shape": [2]},
        "zero": {"l2": pytest.approx(2**0.5), "cos": None, "numel": 2, "shape": [2]},
        "cut": {"l2": None, "cos": None, "numel": 2, "shape": [[2], [3]]},
    }
    assert (tmp_path / "ckpt_similarity/summary.json").exists()
    again = run("config_check", "-c", "a", "b", cwd=tmp_path)
    assert (again.returncode, "exists already" in again.stderr) == (2, True)


@pytest.mark.skipif(not FIXTURES.exists(), reason="the fixtures are not here")
def test_msprobe_s_own_result(tmp_path):
    folder = FIXTURES / "ckpt_compare"
    pair = [folder / "tp1_pp1", folder / "tp2_pp2"]
    done = run("config_check", "-c", *pair, "-o", tmp_path / "ours.json")
    assert done.stdout.startswith("diverged at decoder.layers.1.mlp.linear_fc2.weight\n")
    ours = json.loads((tmp_path / "ours.json").read_text())
    theirs = json.loads((folder / "ckpt_similarity.json").read_text())
    assert ours == {
        name: entry | {key: pytest.approx(entry[key], abs=1e-6) for key in ("l2", "cos")}
        for name, entry in theirs.items()
    }
