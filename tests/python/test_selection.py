"""What config.json and the arguments of `start` keep, and what they leave out."""

import json
import random

import numpy as np
import pytest
import torch
from torch import nn

from recordings import calls, capturing, compare, load, own, records
from small_net import Net, trained
from tensorprobe._debugger import Start


def names(path, **settings):
    return list(records(trained(path, **settings)))


@pytest.mark.parametrize(
    ("level", "first", "last"),
    [
        ("L1", "Functional.batch_norm.0.forward", "Functional.linear.1.forward"),
        ("L1", "Tensor.square.0.forward", "Functional.gelu.0.backward"),
        ("L0", "Module.block.2.GELU.backward.0", "Module.block.0.Linear.backward.0"),
    ],
)
def test_scope_is_a_stretch_of_the_whole(level, first, last, tmp_path):
    whole = names(tmp_path / "whole", level=level)
    scoped = names(tmp_path / "scoped", level=level, options={"scope": [first, last]})
    assert scoped == whole[whole.index(first) : whole.index(last) + 1]


def test_a_module_as_a_bound_spans_its_call_and_list_narrows_it(tmp_path):
    scope = ["Module.block.1.BatchNorm1d.forward.0", "Module.head.Linear.forward.0"]
    found = names(tmp_path / "a", options={"scope": scope})
    assert found[0] == "Tensor.add_.0.forward" and found[-2:] == [
        "Functional.linear.1.forward",
        scope[1],
    ]
    both = names(tmp_path / "b", options={"scope": scope, "list": ["linear"]})
    assert both == ["Functional.linear.1.forward"]


def test_a_backward_record_can_be_listed_alone(tmp_path):
    found = names(tmp_path / "a", options={"list": ["head.Linear.backward"]})
    assert found == ["Functional.linear.1.backward", "Module.head.Linear.backward.0"]


@pytest.mark.parametrize(
    ("mode", "forward", "backward"),
    [
        (["forward"], {"input_args", "input_kwargs", "output"}, None),
        (["backward", "output"], None, {"output"}),
        (["input"], {"input_args", "input_kwargs"}, {"input"}),
        (["input", "output"], {"input_args", "input_kwargs", "output"}, {"input", "output"}),
    ],
)
def test_data_mode(mode, forward, backward, tmp_path):
    path = trained(tmp_path / "dump", task="tensor", options={"data_mode": mode})
    found = records(path)
    for direction, keys in (("forward", forward), ("backward", backward)):
        record = found.get(f"Functional.gelu.0.{direction}")
        assert (record and set(record) - {"tensorprobe"}) == keys
    files = {file.name for file in path.glob("*/*/dump_tensor_data/Functional.gelu*")}
    assert len(files) == sum(
        len((keys or set()) - {"input_kwargs"}) for keys in (forward, backward)
    )
    assert compare(path, path, tmp_path / "out").status == 0


def test_risk_levels(tmp_path):
    def work():
        x = nn.functional.linear(torch.ones(2, 3), torch.eye(3)).view(-1).double().sin()
        nn.functional.layer_norm(x, [6])

    def kept(level, **options):
        found = calls(tmp_path / level, work, level="L1", risk_level=level, options=options)
        return [name.split(".")[1] for name in found]

    assert kept("ALL") == ["ones", "eye", "linear", "view", "double", "sin", "layer_norm"]
    assert kept("FOCUS") == ["linear", "sin", "layer_norm"]
    assert kept("CORE") == ["linear", "layer_norm"]
    assert kept("CORE", list=["view"]) == ["view"]


def test_xor_is_msprobes_and_never_held_against_a_crc(tmp_path):
    x = torch.arange(12) - 2.5
    tensors = [x, torch.tensor(0.25), torch.tensor(6), torch.arange(3, dtype=torch.uint8), x[:0]]
    found = calls(tmp_path, lambda: nn.Identity()(tensors), options={"summary_mode": "xor"})
    sums = [entry.get("md5") for entry in found["Module.Identity.forward.0"]["output"][0]]
    assert sums == ["0x81a8000000c00000", 0.25, f"0x{6:016x}", f"0x{0x020100:016x}", None]

    big = torch.randn(1500, 1500).t()[:, 1:]
    found = calls(tmp_path / "big", big.neg, options={"summary_mode": "xor"})
    words = np.bitwise_xor.reduce(big.contiguous().view(-1).numpy().view(np.uint64))
    assert found["Tensor.neg.0.forward"]["input_args"][0]["md5"] == f"0x{words:016x}"
    calls(tmp_path / "crc", big.neg, options={"summary_mode": "md5"})
    answer = compare(tmp_path / "big/dump", tmp_path / "crc/dump", tmp_path / "out")
    assert answer.verdict == "within_noise"


@pytest.mark.parametrize("on_device", ["0", "1"])
def test_slices_are_pythons(on_device, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", on_device)
    draw = random.Random(0)
    x = torch.randn(5, 6, 7).permute(2, 0, 1)
    for trial in range(20):
        slices, expected = [], x
        for _ in range(2):
            dim, size = draw.randint(-4, 3), draw.choice([None, None, 5, 7])
            begin, end = (draw.choice([None, *range(-8, 9)]) for _ in range(2))
            slices.append({"dim": dim, "begin": begin, "end": end, "size": size})
            if -3 <= dim < 3 and size in (None, expected.shape[dim]):
                expected = expected[(slice(None),) * (dim % 3) + (slice(begin, end),)]
        path, task = tmp_path / str(trial), draw.choice(["tensor", "statistics"])
        found = calls(path, x.neg, task=task, options={"slice": slices})
        entry = found["Tensor.neg.0.forward"]["input_args"][0]
        assert entry["shape"] == list(expected.shape)
        assert entry["Max"] == (expected.max().item() if expected.numel() else None)
        if task == "tensor" and expected.numel():
            (file,) = path.rglob(entry["data_name"])
            assert torch.equal(torch.load(file), expected)


def test_request_id_keeps_that_requests_tokens(tmp_path):
    model, x = nn.Linear(3, 9), torch.arange(27.0).view(9, 3)
    with capturing(tmp_path / "dump", options={"request_id": "b"}) as capture:
        for scheduled in ([("a", 2), ("b", 3), ("c", 4)], [("a", 9)]):
            capture.start(Start(model, 0, scheduled_tokens=scheduled))
            model(x)
            capture.step()
    rows, weight, _ = records(tmp_path / "dump")["Functional.linear.0.forward"]["input_args"]
    assert (rows["shape"], rows["Min"], rows["Max"], own(rows)["cut_from"]) == (
        [3, 3],
        6,
        14,
        [9, 3],
    )
    assert weight["shape"] == [9, 3]
    assert not (tmp_path / "dump/step1").exists()


def test_token_range_counts_the_models_calls(tmp_path):
    model = nn.Sequential(nn.ReLU())
    with capturing(tmp_path / "dump") as capture:
        capture.start(Start(model, 0, token_range=(2, 3)))
        for token in range(6):
            model(torch.full((1,), float(token))).argmax()
    found = records(tmp_path / "dump")
    assert [r["output"][0]["Max"] for name, r in found.items() if "ReLU" in name] == [2, 3]
    assert sum("argmax" in name for name in found) == 2


def test_structure_and_extra_info(tmp_path):
    whole = trained(tmp_path / "whole")
    bare = trained(tmp_path / "bare", task="structure", level="L1")
    assert (load(bare)["level"], records(bare)) == ("mix", {})
    tree = load(whole, "construct.json")
    expected = {n: tree[n] for n in tree if not n.startswith(("Input", "Buffers", "Optimizer"))}
    assert load(bare, "construct.json") == expected
    assert "Functional.gelu.0.forward" in str(load(bare, "stack.json"))

    torch.manual_seed(0)
    lean = trained(tmp_path / "lean", extra_info=False)
    assert [file.name for file in (lean / "step0/rank0").iterdir()] == ["dump.json"]
    assert compare(lean, lean, tmp_path / "out").verdict == "within_noise"


def test_a_watched_config_switches_and_changes_the_recording(tmp_path, capfd):
    model, path, file = Net(), tmp_path / "dump", tmp_path / "dump.json"
    edits = [
        None,
        {"dump_enable": True},
        {"level": "L0"},
        "{ broken",
        {"dump_path": str(tmp_path / "b")},
    ]
    with capturing(path, dump_enable=False) as capture:
        for edit in edits:
            if edit:
                file.write_text(edit if isinstance(edit, str) else json.dumps(edit))
            capture.start(Start(model, 0))
            model(torch.ones(2, 4))
            capture.step()
    levels = {
        str(f.relative_to(tmp_path).parent): json.loads(f.read_text())["level"]
        for f in tmp_path.glob("*/*/*/dump.json")
    }
    assert levels == {"dump/step1/rank0": "mix", "dump/step2/rank0": "L0", "b/step4/rank0": "L0"}
    assert capfd.readouterr().err.count("recording is off until that is mended") == 1
