"""What compare-checkpoints says about two sets of weights."""

import json
import random
import shlex

import numpy as np
import pytest
import torch

from checkpoints import compare, small_state
from recordings import run

FC = "blocks.1.fc.weight"
SQUARE = "blocks.1.square.weight"
NORM = "blocks.1.norm.weight"


@pytest.fixture
def state():
    return small_state()


def cast(state, *dtypes):
    for dtype in dtypes:
        state = {k: v.to(dtype) if v.is_floating_point() else v for k, v in state.items()}
    return state


def test_the_last_bit_of_one_element_is_found(state, tmp_path):
    changed = state[FC].clone()
    changed[4, 2] = torch.nextafter(changed[4, 2], torch.tensor(9.0))
    answer = compare(tmp_path, state | {FC: changed}, state)
    assert answer.found == [("changed", FC)]
    assert (answer.cause["module"], answer.cause["worst_index"]) == ("blocks.1.fc", [4, 2])
    assert answer.out.startswith(f"diverged at {FC}\n\n  1 of 54 elements differs")
    assert list(answer.results.values()).count("identical") == len(state) - 1


def scattered(tensor, rng):
    """The same values, with gaps, in another order and at an offset in their storage."""
    order = rng.sample(range(tensor.ndim), tensor.ndim)
    steps = [rng.choice([1, 1, 2, 7] if tensor.numel() < 10_000 else [1]) for _ in order]
    shape = [tensor.shape[axis] * step + 1 for axis, step in zip(order, steps, strict=True)]
    view = torch.zeros(shape, dtype=tensor.dtype)[tuple(slice(1, None, step) for step in steps)]
    return view.permute([order.index(axis) for axis in range(tensor.ndim)]).copy_(tensor)


def test_figures_equal_numpy_in_any_layout(tmp_path):
    rng = random.Random(0)
    shapes = [[rng.randint(2, 7) for _ in range(rng.randint(0, 4))] for _ in range(120)]
    shapes += [[700, 650], [300_001], [3, 140_000], [70, 50, 60]]
    dtypes = [torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.int32]
    target, golden = {}, {}
    for at, shape in enumerate(shapes):
        tensor = (torch.randn(shape) * 100 + 0.5).to(rng.choice(dtypes))
        changed = tensor.clone()
        part = changed[tuple(slice(rng.randrange(n), None) for n in shape)]
        part += (torch.rand(part.shape) * 50 + 10).to(tensor.dtype)
        target[f"t{at}"], golden[f"t{at}"] = scattered(changed, rng), scattered(tensor, rng)
    table = compare(tmp_path, target, golden).table
    for name in golden:
        t, g, row = target[name].double().numpy(), golden[name].double().numpy(), table[name]
        norm = np.linalg.norm
        expected = {
            "unequal": (t != g).sum(),
            "l2": norm(t - g),
            "relative_l2": norm(t - g) / norm(g),
            "cos": (t * g).sum() / norm(t) / norm(g),
            "max_abs": abs(t - g).max(),
        }
        assert {key: float(row[key]) for key in expected} == pytest.approx(expected, rel=1e-10)
        assert abs(t - g)[tuple(json.loads(row["worst_index"]))] == expected["max_abs"]
        starts = np.argwhere(t != g).min(0)
        slices = [
            ":" if a == 0 else str(a) if a == n - 1 else f"{a}:{n}"
            for a, n in zip(starts, t.shape, strict=True)
        ]
        assert row["region"] == f"[{', '.join(slices)}]"


def test_unusual_values_that_are_equal(tmp_path):
    state = {
        "odd": torch.tensor([float("nan"), float("inf"), 0.0]),
        "empty": torch.ones(0, 3),
        "flags": torch.tensor([True, False]),
        "complex": torch.randn(3, dtype=torch.cfloat),
        "repeated": torch.randn(4).expand(5, 4),
    }
    other = state | {"odd": torch.tensor([-float("nan"), float("inf"), -0.0])}
    assert compare(tmp_path, state, {k: v.contiguous() for k, v in other.items()}).is_identical(5)


def test_each_kind_of_difference_is_named(state, tmp_path):
    golden = state | {
        "conv": torch.randn(2, 3, 4, 5),
        "flat": torch.randn(12),
        "large": torch.tensor([2**60, 1]),
        "phase": torch.randn(3, dtype=torch.cfloat),
    }
    broken = state["blocks.0.fc.bias"].clone()
    broken[3] = float("nan")
    edits = {
        "blocks.0.fc.bias": (broken, "nan_or_inf", "nan in the target"),
        "blocks.0.fc.weight": (state["blocks.2.fc.weight"], "misplaced", "blocks.2.fc.weight"),
        "blocks.0.square.weight": (state["blocks.0.square.weight"] / 2, "changed", "0.5 times"),
        "blocks.2.square.weight": (state["blocks.2.square.weight"].flip(0), "changed", "order"),
        "blocks.2.fc.bias": (torch.zeros(9), "changed", "all zeros"),
        "embed.weight": (state["embed.weight"][:8], "shape", "first 8 along axis 0 agree"),
        SQUARE: (state[SQUARE].T.contiguous(), "transposed", "transposed"),
        FC: (state[FC].T.bfloat16().contiguous(), "transposed", "and rounded"),
        "conv": (golden["conv"].permute(2, 3, 1, 0).contiguous(), "transposed", "[3, 2, 0, 1]"),
        "flat": (golden["flat"].view(3, 4), "reshaped", "[3, 4]"),
        "large": (torch.tensor([2**60 + 1, 1]), "changed", "1 of 2"),
        "phase": (golden["phase"].real, "changed", "complex"),
        "new": (torch.randn(5), "target_only", "only the target"),
    }
    target = golden | {name: edit[0] for name, edit in edits.items()}
    del target[NORM]
    answer = compare(tmp_path, target, golden)
    kinds = {name: edit[1] for name, edit in edits.items()} | {NORM: "golden_only"}
    assert {name: kind for kind, name in answer.found} == kinds
    assert answer.cause["name"] == "blocks.0.fc.bias"
    for name, (_, _, words) in edits.items():
        assert words in answer.table[name]["message"]
    assert len(answer.out.splitlines()) < 30


@pytest.mark.parametrize(
    ("target", "golden", "words"),
    [
        ("bfloat16", "", "target is the golden tensor rounded to bfloat16"),
        ("", "float16", "golden tensor is the target rounded to float16"),
        ("bfloat16 float32", "", "rounded to bfloat16"),
        ("float8_e4m3fn", "", "rounded to float8_e4m3fn"),
        ("float16", "bfloat16", "both are one tensor"),
        ("bfloat16 float16", "bfloat16", "values are the same"),
        ("float64", "", "values are the same"),
    ],
)
def test_rounding_is_recognised_and_hides_no_change(target, golden, words, state, tmp_path):
    state |= {NORM: 1 + torch.rand(6) * 1e-4, FC: torch.randn(30, 30)}
    sides = [cast(state, *(getattr(torch, n) for n in s.split())) for s in (target, golden)]
    answer = compare(tmp_path, *sides)
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out
    assert words in answer.table[FC]["message"]
    assert words in " ".join(answer.out.split())

    coarse = min(sides, key=lambda side: (side[FC].itemsize, side[FC].dtype != torch.bfloat16))
    coarse[FC] = coarse[FC].clone()
    coarse[FC].view(torch.uint8)[0, 0] ^= 2
    assert compare(tmp_path, *sides).found == [("changed", FC)]


def test_one_weight_that_went_through_a_narrow_dtype_is_recognised_alone(tmp_path):
    for golden, dtype in [(torch.float32, torch.float16), (torch.float16, torch.bfloat16)]:
        for size in (16, 40, 200, 50_000):
            weight = torch.randn(size).to(golden).float()
            answer = compare(tmp_path, {"w": weight.to(dtype).float()}, {"w": weight})
            assert answer.verdict == "within_noise", (size, answer.out)


@pytest.mark.parametrize(
    ("dtypes", "words"),
    [
        ("float64 float16", "float32 and then to float16"),
        ("float32 bfloat16 float16", "bfloat16 and then to float16"),
        ("float32 float16 bfloat16", "float16 and then to bfloat16"),
        ("bfloat16 float16 bfloat16", "rounded to float16"),
        ("bfloat16 float16 float32", "rounded to float16"),
    ],
)
def test_a_chain_of_casts_is_rounding_and_hides_no_change(dtypes, words, tmp_path):
    first, *others = (getattr(torch, name) for name in dtypes.split())
    golden = cast({"w": torch.randn(400, 400, dtype=torch.float64) / 50}, first)
    target = cast(golden, *others)
    for sides in ((target, golden), (golden, target)):
        answer = compare(tmp_path, *sides)
        assert answer.verdict == "within_noise", answer.out
        assert words in answer.table["w"]["message"]
    target["w"].view(torch.uint8)[0, 0] ^= 2
    assert compare(tmp_path, target, golden).found == [("changed", "w")]


def test_a_square_weight_that_was_transposed_and_changed(tmp_path):
    golden = torch.randn(20, 20)
    cause = compare(tmp_path, {"w": golden.T + 0.01}, {"w": golden}).cause
    assert (cause["kind"], "transposed, it is closer" in cause["message"]) == ("changed", True)


def test_truncation_is_recognised(state, tmp_path):
    cut = (state[FC].view(torch.int32) & -65536).view(torch.float32)
    answer = compare(tmp_path, state | {FC: cut}, state)
    assert answer.verdict == "within_noise"
    assert "truncated to bfloat16" in answer.table[FC]["message"]


def test_a_small_change_to_round_numbers_is_not_rounding(tmp_path):
    golden = {
        name: torch.randn(40, 40).bfloat16().float() for name in ("one", "scaled", "grown", "noisy")
    }
    golden["ones"] = torch.ones(64)
    target = {name: tensor.clone() for name, tensor in golden.items()}
    target["one"][3, 3] *= 1.001
    target["scaled"] *= 1.001
    target["grown"] *= 1.003
    target["noisy"] *= 1 + torch.randn(40, 40) * 1e-6
    target["ones"] += (torch.rand(64) - 0.5) * 1e-3
    assert set(compare(tmp_path, target, golden).results.values()) == {"changed"}


def test_overflow_in_a_narrow_dtype_is_a_finding(state, tmp_path):
    state[FC][0, 0] = 1e6
    cause = compare(tmp_path, cast(state, torch.float16), state).cause
    assert (cause["kind"], cause["name"]) == ("nan_or_inf", FC)
    assert "overflowed" in cause["message"]


def renamed(name):
    return name.replace("blocks", "h").replace("fc", "up")


def test_renamed_weights_are_paired_by_value_and_the_mapping_is_written(state, tmp_path):
    golden = {renamed(k): v.T.contiguous() if "fc.w" in k else v for k, v in state.items()}
    answer = compare(tmp_path, state, golden)
    assert {kind for kind, _ in answer.found} == {"renamed"}
    assert all(row["golden_name"] == renamed(name) for name, row in answer.table.items())
    done = run(*shlex.split(answer.summary["next"])[1:], cwd=tmp_path)
    assert (done.returncode, done.stdout.split(":")[0]) == (0, "identical"), done.stdout

    answer = compare(tmp_path, state | {FC: state[FC] + 1}, golden)
    assert (answer.cause["kind"], answer.cause["golden_name"]) == ("changed", "h.1.up.weight")


@pytest.mark.parametrize(
    "text",
    [
        "blocks.: h.\nfc: up\nsquare.weight: transpose(square.weight)\n",
        '{"blocks.*.fc": "h.*.up", "blocks": "h", "square.weight": "transpose(square.weight)"}'
        " // with a comment",
    ],
)
def test_mappings(text, state, tmp_path):
    state["fc2.bias"] = torch.randn(2)
    golden = {
        k if k == "fc2.bias" else renamed(k): v.T.contiguous() if "square" in k else v
        for k, v in state.items()
    }
    path = tmp_path / ("map.json" if text.startswith("{") else "map.yaml")
    path.write_text(text)
    assert compare(tmp_path, state, golden, "-m", path).is_identical(len(state))


def test_a_mapping_can_exchange_names_and_mentions_idle_lines(tmp_path):
    a, b = torch.randn(2, 4)
    (tmp_path / "map").write_text("a: b\nb: a\nabsent: c\n")
    answer = compare(tmp_path, {"a": a, "b": b}, {"a": b, "b": a}, "-m", tmp_path / "map")
    assert answer.is_identical(2)
    assert "'absent'" in answer.summary["notes"][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a\n", "expected lines"),
        ("fc: [a]\n", "'fc' is not of the form"),
        ("fc: a\nfc: b\n", "mapped twice"),
        ("fc: a.*\n", r"more \*"),
        ("blocks.0: blocks.1\n", "maps both"),
    ],
)
def test_bad_mappings(text, cause, state, tmp_path):
    (tmp_path / "map.yaml").write_text(text)
    answer = compare(tmp_path, state, state, "-m", tmp_path / "map.yaml")
    assert answer.is_inconclusive(rf"map\.yaml: .*{cause}")


@pytest.mark.parametrize("prefix", ["module._orig_mod.", "base_model.model."])
def test_wrappers_do_not_count(prefix, state, tmp_path):
    wrapped = {
        prefix + name.replace(".fc", "._checkpoint_wrapped_module.fc"): tensor
        for name, tensor in state.items()
    }
    assert compare(tmp_path, wrapped, state).is_identical(len(state))
    assert compare(tmp_path, state, wrapped).is_identical(len(state))


def test_tied_weights(state, tmp_path):
    tied = state | {"out.weight": state["embed.weight"]}
    assert compare(tmp_path, tied, state).results["out.weight"] == "tied"
    copied = state | {"lm_head.weight": state["embed.weight"].clone()}
    assert compare(tmp_path, state, copied).is_identical(len(copied))

    untied = state | {"lm_head.weight": state["embed.weight"] + 1}
    assert compare(tmp_path, state, untied).found == [("golden_only", "lm_head.weight")]
    cloned = state | {"blocks.3.fc.weight": state[FC].clone()}
    assert compare(tmp_path, cloned, state).found == [("target_only", "blocks.3.fc.weight")]
    changed = dict.fromkeys(["embed.weight", "out.weight"], state["embed.weight"] + 1)
    assert compare(tmp_path, tied | changed, tied).found == [("changed", "embed.weight")]


def test_what_is_left_out_is_said(state, tmp_path):
    def saved():
        optimizer = {"state": {0: {"exp_avg": torch.randn(3)}}, "param_groups": [{"lr": 0.1}]}
        generator = np.random.default_rng(0).bit_generator.state
        history = {"losses": np.ones(3), "loss": torch.rand(())}
        return {"model": state, "optimizer": optimizer, "np": generator, **history}

    answer = compare(tmp_path, saved(), saved())
    assert answer.is_identical(len(state))
    assert "optimizer.state.0.exp_avg" in answer.out
    answer = compare(tmp_path, saved(), saved(), "--all")
    assert {name for _, name in answer.found} == {"loss", "optimizer.state.0.exp_avg"}

    other = state | {FC: -state[FC], "blocks.0.attn.bias": torch.ones(1, 1, 4, 4)}
    answer = compare(tmp_path, other, state, "--ignore", "*.1.fc.*")
    assert answer.is_identical(len(state) - 2)
    assert answer.out.count("Left out") == 2


def test_an_ignore_that_names_nothing_or_everything(state, tmp_path):
    assert "'blocks' names no tensor" in compare(tmp_path, state, state, "--ignore", "blocks").out
    assert compare(tmp_path, state, state, "--ignore", "*").is_inconclusive("leaves out every")


def test_a_part_of_the_model_may_be_named_like_training_state(state, tmp_path):
    sides = [{"model": {"body": state, "scaler": {"mean": torch.randn(3)}}} for _ in range(2)]
    assert compare(tmp_path, *sides).found == [("changed", "scaler.mean")]


def test_a_part_of_the_model_may_be_named_like_the_whole(state, tmp_path):
    parts = {"net": {"weight": torch.randn(3)}, "head": state}
    flat = {f"{key}.{name}": one for key, part in parts.items() for name, one in part.items()}
    assert compare(tmp_path, parts, flat).is_identical(len(flat))
    assert compare(tmp_path, flat, parts).is_identical(len(flat))


def test_an_average_beside_the_model(state, tmp_path):
    both = {"state_dict": state, "ema": state}
    assert compare(tmp_path, both, state).is_identical(len(state))
    drifted = both | {"ema": state | {FC: state[FC] + 1}}
    assert compare(tmp_path, drifted, both).found == [("changed", f"ema.{FC}")]


def test_nothing_in_common_is_not_an_answer(tmp_path):
    target, golden = ({name: torch.randn(4), f"{name}0": torch.zeros(4)} for name in "ab")
    assert compare(tmp_path, target, golden).is_inconclusive("no tensor in common")


def test_a_name_stays_text(tmp_path):
    answer = compare(tmp_path, *({"=1+1\x1b[2J": torch.randn(3)} for _ in range(2)))
    assert list(answer.table) == ["'=1+1\x1b[2J"]
    assert "\x1b" not in answer.out
