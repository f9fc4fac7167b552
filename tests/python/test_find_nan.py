"""`tensorprobe find-nan` on recordings of real PyTorch runs."""

import math
import random
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.utils.checkpoint import checkpoint

from nan_searches import as_msprobe, assert_clean, only_finding, place, search
from programs import run as run_program
from recordings import record

LEVELS = ["mix", "L1", "L0"]


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def sandwich(function=torch.tanh):
    """The function is module "1"."""
    return nn.Sequential(nn.Linear(6, 6), Apply(function), nn.Linear(6, 6), nn.LayerNorm(6))


def train(folder, model, *, before=None, data=None, optimizer=None, steps=2, **settings):
    optimizer = optimizer or torch.optim.AdamW(model.parameters())
    batches = data or [(torch.randn(6, 6), torch.randn(6, 6)) for _ in range(steps)]

    def run_step(step):
        if before:
            before(step)
        x, target = batches[step]
        optimizer.zero_grad()
        F.mse_loss(model(x), target).backward()
        optimizer.step()

    return record(folder / "dump", model, run_step, steps=steps, **settings)


def infer(folder, model, x=None, **settings):
    x = torch.randn(6, 6) if x is None else x
    return record(folder / "dump", model, torch.no_grad()(lambda _: model(x)), **settings)


def negative_root(x):
    return (x - 100).sqrt()


def causal_softmax(x, diagonal=1):
    hidden = torch.ones(6, 6, dtype=torch.bool).triu(diagonal)
    return x.masked_fill(hidden, -math.inf).softmax(-1)


# Births in one process


@pytest.mark.parametrize("level", LEVELS)
def test_a_forward_call(tmp_path, level):
    model = sandwich()

    def before(step):
        model[1].function = negative_root if step == 1 else torch.tanh

    answer = search(train(tmp_path, model, before=before, steps=3, level=level))
    assert place(answer) == ("nan_or_inf", "1", "forward", 1)
    if level != "L0":
        found = only_finding(answer)
        assert (found["name"], found["reaches"]) == ("Tensor.sqrt.0.forward", "loss")
        assert found["code"] == "return (x - 100).sqrt()"
        assert "root of a negative number" in found["message"]
        assert [hop["name"].split(".")[1] for hop in found["way"]] == [
            *("sqrt", "linear", "layer_norm", "mse_loss")
        ]
        assert "Its way to the loss" in answer.out


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    "function",
    [lambda x: (x - x.detach()).sqrt(), lambda x: torch.where(x > 0, x.sqrt(), 0)],
    ids=["pole", "masked too late"],
)
def test_a_backward_call(tmp_path, level, function):
    answer = search(train(tmp_path, sandwich(function), level=level))
    assert place(answer) == ("nan_or_inf", "1", "backward", 0)
    assert level == "L0" or only_finding(answer)["name"] == "Tensor.sqrt.0.backward"


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_the_data(tmp_path, level, value):
    data = [(torch.randn(6, 6), torch.randn(6, 6)) for _ in range(2)]
    data[1][0][2, 3] = value
    answer = search(train(tmp_path, sandwich(), data=data, level=level))
    assert place(answer) == ("input", "", "input", 1)


def test_the_labels(tmp_path):
    data = [(torch.randn(6, 6), torch.randn(6, 6).log())]
    answer = search(train(tmp_path, sandwich(), data=data, steps=1))
    assert place(answer, "kind", "name") == ("input", "Functional.mse_loss.0.forward")


@pytest.mark.parametrize("level", LEVELS)
def test_a_weight(tmp_path, level):
    model = sandwich()
    model[2].weight.data[1, 1] = math.nan
    answer = search(train(tmp_path, model, level=level))
    assert place(answer) == ("weights", "2", "forward", 0)
    assert "2.weight" in only_finding(answer)["message"]


@pytest.mark.parametrize("level", LEVELS)
def test_the_optimizer(tmp_path, level):
    model = sandwich(lambda x: x * 0)  # Adam divides the first layer's zero gradient by zero.
    optimizer = torch.optim.Adam([model[0].weight], eps=0)
    answer = search(train(tmp_path, model, optimizer=optimizer, level=level))
    assert place(answer) == ("optimizer", "0", "optimizer", 0)


def test_a_buffer_that_overflows_while_the_loss_stays_finite(tmp_path):
    class Tracker(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.full((6,), 1e30))

        def forward(self, x):
            self.total.mul_(1e10)
            return x

    answer = search(train(tmp_path, sandwich(Tracker())))
    assert place(answer, "name", "step", "reaches") == ("Tensor.mul_.0.forward", 0, "state")


@pytest.mark.parametrize("level", LEVELS)
def test_an_overflow_is_blamed_and_not_the_nan_that_follows(tmp_path, level):
    model = sandwich(lambda x: (x.abs() * 1000).exp())
    answer = search(infer(tmp_path, model, level=level))
    assert place(answer, "module", "reaches") == ("1", "output")
    assert "turns into NaN" in only_finding(answer)["message"]


def test_independent_births_are_listed_in_order(tmp_path):
    answer = search(train(tmp_path, sandwich(lambda x: x.log() + x.sqrt())))
    names = [found["name"] for found in answer.summary["findings"]]
    assert names == ["Tensor.log.0.forward", "Tensor.sqrt.0.forward"]


def test_a_birth_that_repeats_is_listed_once(tmp_path):
    inner = sandwich(negative_root)
    model = Apply(lambda x: checkpoint(inner, x, use_reentrant=False) + inner(x))
    model.inner = inner
    assert place(search(train(tmp_path, model)), "name") == ("Tensor.sqrt.0.forward",)
    half = sandwich().half()
    data = [(torch.randn(6, 6).half(), torch.randn(6, 6).half())]
    found = only_finding(search(train(tmp_path / "half", half, data=data, steps=1)))
    assert "eps is 0 in float16" in found["message"]


def test_a_hook_on_a_gradient(tmp_path):
    def hooked(x):
        x.register_hook(lambda gradient: gradient / 0)
        return x.tanh()

    assert place(search(train(tmp_path, sandwich(hooked)))) == ("nan_or_inf", "0", "backward", 0)


def test_through_a_python_number(tmp_path):
    model = sandwich(lambda x: x * negative_root(x).sum().item())
    assert place(search(train(tmp_path, model)), "name") == ("Tensor.sqrt.0.forward",)


def test_calls_without_a_model(tmp_path):
    dump = record(tmp_path / "dump", None, lambda _: (torch.zeros(3) / torch.zeros(3)).sum())
    assert place(search(dump), "name", "reaches") == ("Tensor.__truediv__.0.forward", "result")


def test_a_loss_whose_backward_pass_is_skipped(tmp_path):
    model = sandwich()

    def run_step(_):
        for labels in (torch.arange(6), torch.full((6,), -100)):
            loss = F.cross_entropy(model(torch.randn(6, 6)), labels)
            if loss.isfinite():
                loss.backward()

    found = only_finding(search(record(tmp_path / "dump", model, run_step)))
    assert found["name"] == "Functional.cross_entropy.1.forward"
    assert "every target is ignored" in found["message"]


# What is not a cause


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize(
    "function",
    [
        causal_softmax,
        lambda x: (x + torch.ones(6, 6).tril().log()).softmax(-1),
        lambda x: x + negative_root(x.detach()).nan_to_num(),
    ],
    ids=["mask", "logarithm as a mask", "removed"],
)
def test_harmless_values(tmp_path, level, function):
    assert_clean(search(train(tmp_path, sandwich(function), level=level)))


@pytest.mark.parametrize("level", LEVELS)
def test_masked_logits_may_be_returned(tmp_path, level):
    model = nn.Sequential(sandwich(), Apply(lambda x: x.masked_fill(x < 0, -math.inf)))
    assert_clean(search(infer(tmp_path, model, level=level)))


@pytest.mark.parametrize(
    ("function", "name", "words"),
    [
        (lambda x: causal_softmax(x, 0), "Tensor.softmax", "masked completely"),
        (lambda x: (y := x + torch.full((6, 1), -math.inf)) - y, "Tensor.__sub__", "Inf less Inf"),
        (lambda x: x.masked_fill(x < 0, -math.inf) * (x > 0), "Tensor.__mul__", "0 times Inf"),
        (lambda x: x + torch.ones(6, 6).triu(1) * -math.inf, "Tensor.__mul__", "0 times Inf"),
        (lambda x: x.masked_fill(x < 0, -math.inf), "Tensor.masked_fill", "turns into NaN"),
        (lambda x: causal_softmax(x * 1e30 * 1e30), "Tensor.__mul__", "overflow of float32"),
    ],
)
def test_a_mask_that_goes_wrong(tmp_path, function, name, words):
    found = only_finding(search(train(tmp_path, sandwich(function))))
    assert found["name"].startswith(name) and words in found["message"]


@pytest.fixture
def _poisoned_memory():
    """In this mode PyTorch fills what `empty` returns with NaN."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def filled_by_halves(x, end=6):
    buffer = torch.empty(6, 6)
    buffer[:3] = x[:3]
    buffer[3:end].copy_(x[3:end])
    return torch.addmm(torch.empty(6, 6), buffer, x, beta=0)


@pytest.mark.usefixtures("_poisoned_memory")
@pytest.mark.parametrize("use", [train, infer])
def test_uninitialised_memory_counts_only_if_it_is_read(tmp_path, use):
    assert_clean(search(use(tmp_path / "written", sandwich(filled_by_halves))))
    read = use(tmp_path / "read", sandwich(lambda x: filled_by_halves(x, 5)))
    assert place(search(read), "name") == ("Torch.empty.0.forward",)
    other = use(tmp_path / "other", sandwich(lambda x: filled_by_halves(negative_root(x))))
    assert place(search(other), "name") == ("Tensor.sqrt.0.forward",)


def test_a_logged_nan_is_a_note_and_does_not_hide_a_later_cause(tmp_path):
    def dump(name, late):
        model = sandwich()

        def before(step):
            (torch.zeros(()) / 0).item()
            model[1].function = late if step == 1 else torch.tanh

        return train(tmp_path / name, model, before=before)

    answer = search(dump("logged", torch.tanh))
    assert_clean(answer)
    assert "Tensor.__truediv__.0.forward" in answer.summary["notes"][0]
    assert place(search(dump("later", negative_root))) == ("nan_or_inf", "1", "forward", 1)


def train_scaled(
    folder, function=torch.tanh, *, scale=2.0**20, checks=True, fused=None, **settings
):
    model, x = sandwich(function), torch.randn(6, 6)
    optimizer = torch.optim.AdamW(model.parameters(), fused=fused)
    scaler = torch.amp.GradScaler("cpu", init_scale=scale, backoff_factor=2.0**-10)

    def run_step(_):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = F.mse_loss(model(x).float(), x)
        scaler.scale(loss).backward()
        if not checks:
            optimizer.step()
            return
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()

    return search(record(folder / "dump", model, run_step, steps=3, **settings))


@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("options", [{}, {"fused": True}, {"scale": 2.0**127}], ids=str)
def test_an_overflow_that_a_grad_scaler_handles(tmp_path, level, options):
    answer = train_scaled(tmp_path, level=level, **options)
    assert_clean(answer)
    assert "GradScaler" in answer.summary["notes"][0]


def test_what_a_grad_scaler_does_not_handle(tmp_path):
    forward = train_scaled(tmp_path / "forward", lambda x: x * 1e6)
    assert place(forward, "module", "phase") == ("1", "forward")
    pole = train_scaled(tmp_path / "pole", lambda x: (x - x.detach()).sqrt(), scale=1024.0)
    assert place(pole, "name") == ("Tensor.sqrt.0.backward",)
    assert place(train_scaled(tmp_path / "unchecked", checks=False), "phase", "reaches") == (
        *("backward", "update"),
    )


def test_a_large_loss_is_not_a_scaled_one(tmp_path):
    model, x = sandwich().half(), torch.randn(6, 6).half()
    dump = record(tmp_path / "dump", model, lambda _: (model(x).float().var() * 1e7).backward())
    assert place(search(dump), "phase", "reaches") == ("backward", "gradient")


def test_an_infinite_distance_that_is_meant(tmp_path):
    def nearest(_):
        (torch.rand(4, 4).fill_diagonal_(math.inf) / 2).argmin(1)

    assert_clean(search(record(tmp_path / "dump", None, nearest)))


def test_gradients_that_the_program_mends(tmp_path):
    model = sandwich(lambda x: (x - x.detach()).sqrt())
    optimizer = torch.optim.SGD(model.parameters())

    def run_step(_):
        model(torch.randn(6, 6)).square().mean().backward()
        for parameter in model.parameters():
            parameter.grad.nan_to_num_(0, 0, 0)
        optimizer.step()

    assert_clean(search(record(tmp_path / "dump", model, run_step)))


# Real architectures

SMALL = {"vocab_size": 64, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
DECODER = SMALL | {"intermediate_size": 32, "num_key_value_heads": 2}
ARCHITECTURES = {
    "llama": ("CausalLM", DECODER),
    "gpt2": ("CausalLM", SMALL | {"bos_token_id": 0, "eos_token_id": 0}),
    "bloom": ("CausalLM", SMALL),
    "mixtral": ("CausalLM", DECODER | {"num_local_experts": 4}),
    "bert": ("MaskedLM", SMALL | {"intermediate_size": 32}),
    "t5": (
        "Seq2SeqLM",
        SMALL | {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 2, "decoder_start_token_id": 0},
    ),
}


def pretrain(name, attention="eager"):
    """A model, and a function that records a step of it on a padded batch."""
    head, sizes = ARCHITECTURES[name]
    config = transformers.AutoConfig.for_model(name, **sizes)
    factory = getattr(transformers, f"AutoModelFor{head}")
    model = factory.from_config(config, attn_implementation=attention)
    optimizer = torch.optim.AdamW(model.parameters())
    tokens, mask = torch.randint(1, 64, (2, 6)), torch.ones(2, 6, dtype=torch.long)
    mask[1, :2] = 0

    def run_step(_):
        model(input_ids=tokens, attention_mask=mask, labels=tokens).loss.backward()
        optimizer.step()

    return model, lambda path, level: record(path, model, run_step, level=level)


@pytest.mark.usefixtures("_poisoned_memory")
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_healthy_models(tmp_path, name):
    model, record_step = pretrain(name, "sdpa" if name in ("llama", "bert") else "eager")
    for level in LEVELS:
        assert_clean(search(record_step(tmp_path / level, level)))
    if name != "bert":
        tokens = torch.randint(1, 64, (1, 4))
        options = {"do_sample": True, "top_k": 5, "min_new_tokens": 2, "max_new_tokens": 2}
        model.eval()
        dump = record(tmp_path / "generate", model, lambda _: model.generate(tokens, **options))
        assert_clean(search(dump))


def spike(x):
    """Ones, and a zero at the place of the largest value."""
    return (x.detach() != x.detach().max()).to(x.dtype)


FAULTS = {
    "NaN": ("forward", lambda x: x + (spike(x) - 0.5).sqrt()),
    "Inf": ("forward", lambda x: x + 1 / spike(x)),
    "gradient": ("backward", lambda x: x + (x - x.detach() + spike(x)).sqrt()),
}


def planted_trial(folder, name, seed):
    """The finding's module and phase, and those that are right."""
    choice = random.Random(f"{name} {seed}").choice
    level, fault = LEVELS[seed % 3], choice([*FAULTS, "weight"])
    model, record_step = pretrain(name)
    layers = dict(model.named_modules())
    has_weight = [key for key in layers if hasattr(layers[key], "weight")]
    # The head shares its weight with the embedding, and a router returns more than one tensor.
    path = choice([key for key in has_weight if hasattr(layers[key], "bias")][:-1])
    layer = layers[path]
    if fault == "weight":
        layer.weight.data.view(-1)[0] = math.nan
        phase = "forward"
    else:
        phase, function = FAULTS[fault]
        layer.forward = lambda *args, original=layer.forward: function(original(*args))
    return place(search(record_step(folder / str(seed), level)), "module", "phase"), (path, phase)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_faults_planted_at_random(tmp_path, name):
    for seed in range(6):
        found, planted = planted_trial(tmp_path, name, seed)
        assert found == planted, seed


# Recordings that lack something


@pytest.mark.parametrize("level", LEVELS)
def test_without_producers(tmp_path, level):
    def answer(name, function):
        return search(as_msprobe(train(tmp_path / name, sandwich(function), level=level)))

    assert_clean(answer("mask", causal_softmax))
    forward = answer("forward", lambda x: negative_root(causal_softmax(x)))
    backward = answer("backward", lambda x: (x - x.detach()).sqrt())
    pattern = "Module.1.Apply.{}.0" if level == "L0" else "Tensor.sqrt.0.{}"
    assert place(forward, "name") == (pattern.format("forward"),)
    assert place(backward, "name") == (pattern.format("backward"),)


@pytest.mark.parametrize(
    "settings",
    [
        {"risk_level": "FOCUS"},
        {"options": {"data_mode": ["output"]}},
        {"options": {"data_mode": ["forward"]}},
        {"options": {"list": ["sqrt", "layer_norm"]}},
        {"level": "L2", "options": {"list": ["sqrt"]}},
    ],
    ids=str,
)
def test_a_selection_of_records(tmp_path, settings):
    model = sandwich(lambda x: negative_root(x).t().contiguous())
    found = only_finding(search(train(tmp_path, model, **settings)))
    assert "sqrt" in found["name"] and found["phase"] == "forward"


@pytest.mark.parametrize("level", LEVELS)
def test_without_the_module_tree(tmp_path, level):
    inner = sandwich(negative_root)
    model = nn.Sequential(Apply(lambda x: x + inner(x)), nn.Linear(6, 6))
    model[0].inner = inner
    answer = search(train(tmp_path, model, level=level, extra_info=False))
    assert place(answer, "module", "phase") == ("0.inner.1", "forward")


def test_a_killed_job_with_a_torn_journal(tmp_path):
    source = """
class Dying(torch.nn.Module):
    def forward(self, x):
        x.masked_fill(x < 0, -torch.inf).softmax(0).neg().log().exp()
        journal = "dump/step0/rank0/journal.txt"
        while "Tensor.exp" not in open(journal).read():
            time.sleep(0.02)
        os.kill(os.getpid(), signal.SIGKILL)
model.append(Dying())
PrecisionDebugger(dump_path="dump", level="mix").start(model)
model(torch.randn(64, 8))
"""
    run_program(source, tmp_path, status=-signal.SIGKILL, timeout=120)
    journal = tmp_path / "dump/step0/rank0/journal.txt"
    text = journal.read_text()
    journal.write_text(text[:-20])
    answer = search(tmp_path / "dump")
    assert place(answer, "name", "module") == ("Tensor.log.0.forward", "2")
    assert "did not finish" in answer.err
    journal.write_text(text[: text.index("Tensor.softmax")])
    answer = search(tmp_path / "dump")
    assert (answer.status, answer.verdict) == (2, "inconclusive")


def test_what_cannot_be_checked_is_no_pass(tmp_path):
    broken = train(tmp_path / "broken", sandwich())
    (broken / "step0/rank0/dump.json").write_text('{"data": {')
    structure = train(tmp_path / "structure", sandwich(negative_root), task="structure")
    for dump, words in [
        (broken, "step0/rank0/dump.json: not valid JSON"),
        (structure, "too little to check"),
        (tmp_path / "nowhere", "nowhere: No such file"),
    ]:
        answer = search(dump)
        assert (answer.status, answer.verdict) == (2, "inconclusive")
        assert words in answer.err


def test_the_next_steps_can_be_pasted(tmp_path):
    program = tmp_path / "train.py"
    program.write_text("import torch\ntorch.nn.Linear(2, 2)(torch.ones(2)).mul(0).log().sum()")
    output = tmp_path / "it's out"
    model = nn.Linear(2, 2)
    dump = record(tmp_path / "dump", model, lambda _: model(torch.ones(2)).mul(0).log().sum())

    def paste(answer):
        line = answer.out.splitlines()[-1]
        assert line.strip() == answer.summary["next"]
        line = line.replace("COMMAND", f"python {shlex.quote(str(program))}")
        path = f"PATH={shlex.quote(str(Path(sys.executable).parent))}:$PATH;"
        return subprocess.run(path + line, shell=True, check=True, capture_output=True, text=True)

    paste(search(dump, output))
    assert "0., " in paste(search(output / "next")).stdout
