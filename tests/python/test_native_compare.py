"""A native program's scopes and saved values, against PyTorch's records and each other."""

import copy
import random
from collections import OrderedDict

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorprobe
from engines import as_engine, spoil
from recordings import capturing, compare, record, run
from tensorprobe.native import Recorder

TOKENS, WIDTH, WORDS = 6, 32, 50


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 64), nn.Linear(64, WIDTH)

    def forward(self, x):
        return x + self.down(self.activate(self.up(self.norm(x))))

    def activate(self, x):
        return F.gelu(x)


class Model(nn.Module):
    """Each token is on its own, so it can also be run token by token."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, tokens):
        return self.head(self.blocks(self.embed(tokens)))


@pytest.fixture
def model():
    return Model()


@pytest.fixture
def tokens():
    return torch.randint(WORDS, (1, TOKENS))


@pytest.fixture
def golden(model, tokens, tmp_path):
    return record(tmp_path / "golden", model, lambda _: model(tokens), level="L0")


@pytest.fixture
def engine(model, tokens, tmp_path):
    """Records the model, or another, as an engine."""

    def engine(own=model, batches=(tokens,), **options):
        path = tmp_path / f"engine{len(list(tmp_path.iterdir()))}"
        with as_engine(path, own, **options):
            for batch in batches:
                own(batch)
        return path

    return engine


def judge(native, other, **options):
    """The answer, which must not depend on which run is the target."""
    answers = [tensorprobe.compare(*runs, **options) for runs in ((native, other), (other, native))]
    first, second = (
        (answer.verdict, [(one["kind"], one["module"], one["source"]) for one in answer.findings])
        for answer in answers
    )
    assert first == second
    return answers[0]


def cause(answer):
    (finding,) = answer.findings
    return finding["kind"], finding["module"]


@pytest.mark.parametrize("seed", range(12))
def test_any_part_of_the_model_passes_and_has_its_fault_located(
    seed, model, tokens, engine, tmp_path
):
    chance = random.Random(seed)
    names = [name for name, _ in model.named_modules() if name != "blocks"]
    faulty = chance.choice(names)
    kept = {faulty, *chance.sample(names, chance.randint(0, len(names)))}
    dtype, error = chance.choice([(torch.float32, 1e-3), (torch.bfloat16, 0.3), (torch.half, 0.05)])
    options = {"inputs": chance.random() < 0.5, "weights": chance.random() < 0.5}
    options["form"] = chance.choice([None, torch.flatten, lambda x: x[0]])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    own = copy.deepcopy(model).to(dtype)

    def train(_step):
        model(tokens).square().mean().backward()
        optimizer.step()

    golden = record(tmp_path / "golden", model, train, level=chance.choice(["L0", "mix"]))
    sound = judge(engine(own, keeps=kept.__contains__, **options), golden)
    assert (sound.verdict, sound.notes) == ("within_noise", [])
    spoil(own.get_submodule(faulty), error)
    answer = judge(engine(own, keeps=kept.__contains__, **options), golden)
    assert cause(answer)[1] == faulty
    assert answer.findings[0]["source"].startswith("engine.cpp:")


def test_a_mistake_between_two_scopes_is_found_at_the_next(model, engine, golden):
    model.blocks[1].activate = lambda x: F.gelu(x, approximate="tanh")
    for inputs in (True, False):
        answer = judge(engine(inputs=inputs), golden)
        assert cause(answer) == ("unrecorded", "blocks.1.down")
        assert "agrees is the output of blocks.1.up (engine.cpp:" in answer.findings[0]["message"]


def test_other_data_weights_shapes_and_nans_have_their_kinds(model, tokens, engine, golden):
    assert cause(judge(engine(batches=[tokens.flip(1)]), golden)) == ("input", "")
    hook = model.head.register_forward_hook(lambda _module, _args, y: y[..., :-1])
    assert cause(judge(engine(), golden)) == ("shape", "head")
    hook.remove()
    hook = model.blocks[2].up.register_forward_hook(lambda _module, _args, y: y.sqrt())
    assert cause(judge(engine(), golden)) == ("nan_or_inf", "blocks.2.up")
    hook.remove()
    model.blocks[0].down.weight.data *= 1.01
    assert cause(judge(engine(weights=True), golden)) == ("weights", "blocks.0.down")


@pytest.mark.parametrize("is_placed", [False, True])
def test_a_call_for_each_token_adds_up_to_one_for_all(is_placed, model, tokens, engine, golden):
    def run_engine(order):
        position = []

        def rows():
            for at, source in enumerate(order):
                position[:] = [at]
                yield tokens[:, source : source + 1]

        def place(x):
            return x.reshape(1, -1), ((TOKENS, x.numel()), (position[0], 0))

        return engine(batches=rows(), form=place if is_placed else None)

    sound = judge(run_engine(range(TOKENS)), golden)
    assert sound.verdict == "within_noise"
    assert any("compared by statistics" in note for note in sound.notes) != is_placed
    backwards = judge(run_engine(range(TOKENS)[::-1]), golden)
    assert backwards.verdict == ("diverged" if is_placed else "within_noise")
    spoil(model.blocks[1].up, 0.01)
    assert cause(judge(run_engine(range(TOKENS)), golden))[1] == "blocks.1.up"


def test_decode_loops_pair_call_by_call(model, tokens, engine, tmp_path):
    batches = [tokens[:, :3], *tokens[:, 3:].split(1, dim=1)]
    golden = record(tmp_path / "golden", model, lambda _: [model(batch) for batch in batches])
    warm_up = torch.zeros_like(batches[0])
    for own in (batches, batches[:2], [warm_up, *batches]):
        assert judge(engine(batches=own, inputs=False), golden).verdict == "within_noise"
    calls = iter([1, 1, 1.01, 1])
    model.blocks[2].norm.register_forward_hook(lambda _module, _args, y: y * next(calls))
    (finding,) = judge(engine(batches=batches, inputs=False), golden).findings
    assert finding["name"] == "Module.blocks.2.norm.Scope.forward.2"


def test_other_layouts_are_noted_and_no_finding(model, engine, golden):
    answer = judge(engine(form=lambda x: x.transpose(-1, -2)), golden)
    assert (answer.verdict, "order of axes" in answer.notes[0]) == ("within_noise", True)
    model.head.register_forward_pre_hook(lambda _module, args: args[0][:, -1])
    answer = judge(engine(inputs=False), golden)
    assert (answer.verdict, answer.notes[0].endswith("the model, head.")) == ("within_noise", True)


def test_what_cannot_be_compared_is_no_pass(model, tokens, engine, golden, tmp_path):
    stranger = nn.Sequential(OrderedDict(embed=model.embed, a=nn.ReLU(), b=nn.ReLU()))
    answer = judge(engine(stranger, keeps=bool), golden)
    assert (answer.verdict, "It has a, b; " in answer.problems[0]) == ("inconclusive", True)
    calls = record(tmp_path / "calls", model, lambda _: model(tokens), level="L1")
    assert "at level L0 or mix" in judge(engine(), calls).problems[0]


def test_an_outer_scope_of_any_name_is_the_model(model, engine, golden):
    wrapper = nn.Sequential()
    wrapper.add_module("net", model)
    spoil(model.head, 0.01)
    assert cause(judge(engine(wrapper, keeps=bool), golden))[1] == "net.head"


def test_criteria_apply(model, engine, golden):
    spoil(model.blocks[0].up, 0.01)
    noisy = engine()
    assert judge(noisy, golden, ignore=["blocks.0.up"]).verdict == "within_noise"
    assert judge(noisy, golden, tolerance=0.02).verdict == "within_noise"
    assert tensorprobe.compare(noisy, golden, noise=engine()).verdict == "within_noise"
    assert judge(noisy, golden, tolerance=0.002).verdict == "diverged"


def test_saved_values_pair_by_name_or_with_modules(model, tokens, golden, tmp_path):
    hidden = [model.blocks[: depth + 1](model.embed(tokens)).detach() for depth in range(3)]
    with capturing(tmp_path / "saved", level="debug") as capture:
        for state in hidden:
            capture.save(state, "hidden", False)
        capture.save({"choice": hidden[2].argmax(-1), "peak": hidden[2].amax(-1)}, "best", False)

    def native(name, factors=(1, 1, 1), shift=0):
        with Recorder(tmp_path / name) as recorder:
            for depth, factor in enumerate(factors):
                state = hidden[depth][0].numpy() * np.float32(factor)
                with recorder.scope("blocks"):
                    recorder.save("hidden", state)
                    recorder.save(str(depth), state)
            recorder.save("best", [state.max(-1), state.argmax(-1).astype("int32") + shift])
        return tmp_path / name

    for other in (tmp_path / "saved", golden):
        assert judge(native("sound"), other).verdict == "within_noise"
    faulty = native("faulty", (1, 1.001, 1.001))
    assert judge(faulty, tmp_path / "saved").findings[0]["name"] == "Saved.hidden.1.forward"
    assert cause(judge(faulty, golden))[1] == "blocks.1"
    (finding,) = judge(native("shifted", shift=1), tmp_path / "saved").findings
    assert finding["name"] == "Saved.best.0.forward"


def test_noise_may_change_a_choice_in_bfloat16(model, tokens, tmp_path):
    logits = model(tokens).detach()
    with capturing(tmp_path / "saved", level="debug") as capture:
        capture.save(logits.bfloat16(), "logits", False)
        capture.save(torch.tensor([3]), "token", False)
    with Recorder(tmp_path / "native") as recorder:
        recorder.save("logits", logits.numpy())
        recorder.save("token", [4])
    answer = judge(tmp_path / "native", tmp_path / "saved")
    assert (answer.verdict, "discrete choice" in answer.notes[0]) == ("within_noise", True)


def test_whole_tensors_the_report_and_find_nan(model, tokens, engine, tmp_path, open_report):
    golden = record(tmp_path / "golden", model, lambda _: model(tokens), task="tensor")
    own = copy.deepcopy(model).bfloat16()
    own.blocks[1].up.register_forward_hook(lambda _module, _args, y: y.sqrt())
    native = engine(own, task="tensor", inputs=False, form=torch.flatten)
    answer = compare(native, golden, tmp_path / "output")
    assert answer.cause["module"] == "blocks.1.up"
    assert answer.summary["evidence"]["sketches"] == 0
    assert "blocks.1.up" in open_report(tmp_path / "output").page.inner_text("body")
    assert "blocks.1.up" in run("find-nan", native, "-o", tmp_path / "nan").stdout.splitlines()[0]
    refused = run("check-ops", native, "-o", tmp_path / "ops")
    assert (refused.returncode, "no calls to run again" in refused.stderr) == (2, True)
