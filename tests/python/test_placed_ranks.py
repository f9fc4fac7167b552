"""The shards of four gloo ranks add up to the tensors of a single process."""

import collections
import functools
import math
import re

import numpy as np
import pytest
import torch

import oracle
from gloo_ranks import launch_ranks
from placed_ranks import CASES, RANKS, STEPS, gpt, llama
from recordings import compare, load, own, record, records, run, unpack

LAST = STEPS - 1


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    return launch_ranks("placed_ranks.py", tmp_path_factory.mktemp("placed"))


@pytest.fixture(scope="module")
def single(dumps):
    """The tensors of a single process, by the same keys."""
    builds = {
        "gpt": gpt,
        "stages": functools.partial(gpt, layers=2),
        "llama": llama,
        "inference": functools.partial(llama, is_training=False),
    }

    @functools.cache
    def tensors_of(name):
        path = dumps / f"single-{name}"
        record(path, *builds[name](), steps=STEPS, task="tensor", step=[LAST])
        files = path / f"step{LAST}/rank0/dump_tensor_data"
        return {key: (files, tensor) for key, tensor in keyed(records(path, LAST))}

    return lambda case: tensors_of("inference" if "inference" in case else case.split("-")[0])


def tensors_in(value, slot):
    if isinstance(value, dict) and "dtype" in value and "shape" in value:
        yield slot, value
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from tensors_in(item, f"{slot}.{key}" if slot else key)


def keyed(found):
    """Calls are counted within their modules, since a layout adds calls of its own."""
    counts, numbers = collections.Counter(), {}
    for name, entry in found.items():
        details = entry.get("tensorprobe", {})
        title = name.replace(".FSDP", ".")
        if not name.startswith(("Module.", "Optimizer.")):
            stem = f"{details['module']}:{name.rsplit('.', 2)[0]}"
            if "forward" not in details:
                numbers[name] = counts[stem]
                counts[stem] += 1
            title = f"{stem}.{numbers[details.get('forward', name)]}.{name.rpartition('.')[2]}"
        for slot, tensor in tensors_in(entry, ""):
            yield f"{title} {slot}", tensor


def shards_of(dumps, case):
    """For each tensor, the ranks' records of it by their placements."""
    shards = collections.defaultdict(lambda: collections.defaultdict(list))
    for rank in range(RANKS):
        for key, tensor in keyed(records(dumps / case, LAST, rank)):
            if "global_shape" in own(tensor):
                whole = key.replace("layers.0", f"layers.{rank // 2}") if case == "stages" else key
                place = (*own(tensor)["global_shape"], *own(tensor)["offset"], *tensor["shape"])
                shards[whole][place].append(tensor)
    return shards


@functools.cache
def sketch_of(file):
    return oracle.sketch(torch.load(file).double().numpy())


def is_near(total, files, tensor):
    is_plausible = np.linalg.norm(total - unpack(own(tensor)["sketch"])) < 1e-2 * tensor["Norm"]
    return (is_plausible or not total.any()) and np.linalg.norm(
        total - sketch_of(files / tensor["data_name"])
    ) <= 1e-4 * tensor["Norm"] + 1e-7


@pytest.mark.parametrize("case", CASES)
def test_all_shards_add_up(dumps, single, case):
    wholes, wrong = single(case), []
    shards = shards_of(dumps, case)
    for key, by_place in shards.items():
        distinct = [replicas[0] for replicas in by_place.values()]
        count = sum(math.prod(tensor["shape"]) for tensor in distinct)
        assert {math.prod(own(tensor)["global_shape"]) for tensor in distinct} == {count}, key
        total = sum(unpack(own(tensor)["sketch"]) for tensor in distinct)
        # A call that only the sharded run makes hands on some tensor of the single process.
        candidates = [wholes[key]] if key in wholes else wholes.values()
        candidates = [pair for pair in candidates if math.prod(pair[1]["shape"]) == count]
        is_noise = np.linalg.norm(total) < 1e-6  # Such as the gradient of the keys' bias.
        is_internal = ":Aten." in key  # The parallel loss has steps of its own.
        if (
            not is_noise
            and not is_internal
            and not any(is_near(total, *pair) for pair in candidates)
        ):
            wrong.append(key)
    assert not wrong
    assert len(shards) >= 20


LAYER = r"Module.decoder.layers.0."
OF_PARAMETERS = [
    LAYER + r"mlp.linear_fc1.\w+.forward.0 parameters.weight",
    LAYER + r"mlp.linear_fc2.\w+.parameters_grad.0 weight.0",
    r"Module.embedding.word_embeddings.\w+.parameters_grad.0 weight.0",
    r"Optimizer.output_layer.weight.0.forward input_args.1",
    r"Optimizer.decoder.layers.0.self_attention.linear_qkv.bias.0.forward output.0",
]
OF_MODULES = [
    LAYER + r"mlp.linear_fc1.\w+.forward.0 output.0",
    LAYER + r"mlp.linear_fc1.\w+.backward.0 input.0",
    LAYER + r"self_attention.linear_proj.\w+.forward.0 input_args.0",
    LAYER + r"self_attention.linear_proj.\w+.backward.0 output.0",
]
OF_CALLS = [
    r".*mlp:Torch.chunk.0.forward output.1",
    r".*activation:Functional.silu.0.backward output.0",
    r".*attention:Functional.scaled_dot_product_attention.0.forward output.0",
    r".*attention:Functional.scaled_dot_product_attention.0.backward output.1",
    r"output_layer:Functional.linear.0.forward output.0",
    r"Optimizer.decoder.layers.0.mlp.linear_fc1.weight.0.forward input_kwargs.state.exp_avg_sq",
]
OF_LOCAL_TENSORS = [
    r"Module.gate.Linear.forward.0 output.0",
    r"Module.act.SiLU.forward.0 output.0",
]
INSIDE_LLAMA = [
    r":Functional.scaled_dot_product_attention.0.forward output.0",
    r":Tensor.__mul__.0.backward output.1",
    r"Module.down.Linear.forward.0 input_args.0",
    r"Module.act.SiLU.backward.0 output.0",
]
EXPECTED = {
    "gpt-tp4": OF_PARAMETERS + OF_MODULES + OF_CALLS,
    "gpt-L0": OF_PARAMETERS + OF_MODULES,
    "gpt-L1": OF_CALLS,
    "gpt-device": OF_PARAMETERS + OF_MODULES,
    "gpt-sequence": [*OF_CALLS, r".*pre_mlp_layernorm:Functional.layer_norm.0.backward output.0"],
    "gpt-fsdp": OF_PARAMETERS + OF_MODULES,
    "stages": OF_PARAMETERS + OF_MODULES + OF_CALLS,
    "llama-tp": OF_LOCAL_TENSORS + INSIDE_LLAMA,
    "llama-inference": OF_LOCAL_TENSORS,
    "llama-sequence": [*INSIDE_LLAMA, r"Module.q.Linear.forward.0 input_args.0"],
    "llama-2d": OF_LOCAL_TENSORS + INSIDE_LLAMA,
}


@pytest.mark.parametrize("case", EXPECTED)
def test_what_is_placed(dumps, case):
    keys = list(shards_of(dumps, case))
    assert [one for one in EXPECTED[case] if not any(map(re.compile(one).fullmatch, keys))] == []


@pytest.mark.parametrize("case", ["llama-fsdp", "llama-hsdp", "llama-2d"])
def test_all_that_fsdp_updates_is_placed(dumps, single, case):
    shards = shards_of(dumps, case)
    slots = ("input_args.0", "input_args.1", "output.0", "state.exp_avg", "state.exp_avg_sq")
    wanted = [key for key in single(case) if key.startswith("Optimizer.") and key.endswith(slots)]
    assert len(wanted) == 5 * 20
    assert [key for key in wanted if key not in shards] == []


@pytest.mark.parametrize("case", ["gpt-tp4", "llama-fsdp"])
def test_updates_add_up(dumps, single, case):
    single(case)
    whole = records(dumps / f"single-{case.split('-')[0]}", LAST)
    name = "Optimizer.%s.0.forward" % ("scales" if "llama" in case else "output_layer.weight")
    updates = [own(records(dumps / case, LAST, rank)[name])["update"] for rank in range(RANKS)]
    assert sum(map(unpack, updates)) == pytest.approx(unpack(own(whole[name])["update"]), abs=2e-6)


def test_whole_tensors_have_no_placement(dumps):
    found = records(dumps / "gpt-tp4", LAST, 1)
    gathered = found["Module.output_layer.ColumnParallelLinear.forward.0"]["output"][0]
    unsharded = records(dumps / "llama-fsdp", LAST, 1)["Module.q.Linear.forward.0"]["parameters"]
    sent = [
        tensor
        for name, entry in records(dumps / "gpt-sequence", LAST, 1).items()
        for _, tensor in tensors_in(entry, "")
        if name.startswith("Distributed.")
    ]
    assert len(sent) > 10
    assert not any("offset" in own(tensor) for tensor in [gathered, unsharded["weight"], *sent])


def test_placements_cost_no_producer(dumps):
    hinted, unhinted = (
        [(key, own(tensor).get("producer")) for key, tensor in keyed(records(dumps / name, LAST))]
        for name in ("gpt-sequence", "unhinted")
    )
    # A tensor that no record made may land where a freed one lay, and inherit its producer.
    differing = [pair for pair in zip(hinted, unhinted, strict=True) if pair[0] != pair[1]]
    assert len(differing) <= len(hinted) // 200, differing


def test_the_dump_states_the_layout(dumps):
    settings = own(load(dumps / "stages"))["settings"]
    assert settings["parallel"] == {"tp": 2, "order": "tp-dp-pp"}


@pytest.mark.parametrize(
    ("target", "golden"),
    [
        ("gpt-sequence", "unhinted"),
        ("unhinted", "rounded"),
        ("rounded", "unhinted"),
        ("rounded", "gpt-sequence"),
    ],
)
def test_one_layout_with_and_without_placements(dumps, target, golden):
    answer = compare(dumps / target, dumps / golden, dumps / "out")
    assert (answer.status, answer.verdict) == (0, "within_noise"), answer.out + answer.err


@pytest.mark.parametrize("golden", ["gpt-sequence", "unhinted"])
def test_a_fault_in_a_shard_is_located(dumps, golden):
    cause = compare(dumps / "faulty", dumps / golden, dumps / "out").cause
    assert (cause["rank"], cause["step"], cause["phase"]) == (2, 1, "backward")
    assert cause["module"] == "decoder.layers.0.mlp.activation"


def test_collectives_are_still_checked(dumps):
    done = run("find-nan", dumps / "stages", "-o", dumps / "out")
    assert done.returncode == 0, done.stdout + done.stderr
