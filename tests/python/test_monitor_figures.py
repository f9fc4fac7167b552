"""The monitor's figures, against plain PyTorch and float64 NumPy."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from monitored import (
    EVERYTHING,
    OPS,
    assert_figures,
    figures,
    monitoring,
    of_kinds,
    oracle,
    query,
    small_model,
    train,
)
from tensorprobe import _core


@pytest.fixture(params=["host", "device"])
def place(request, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", str(int(request.param == "device")))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).tanh()) * x


def watch_by_hooks(model, expected, clock):
    """PyTorch's own hooks are the oracle."""
    for name, module in model.named_modules():

        def note(kind, inputs, output, name=name):
            for side, tensor in (("input", inputs[0]), ("output", output)):
                if tensor is not None:
                    expected[clock[0], kind, f"{name}.{side}", clock[1]] = oracle(tensor)

        module.register_forward_hook(lambda _, x, y, note=note: note("actv", x, y))
        module.register_full_backward_hook(lambda _, x, y, note=note: note("actv_grad", x, y[0]))


def test_every_kind_equals_plain_pytorch(tmp_path, place):
    model = nn.Sequential(Block(), nn.ReLU(), Block())
    plain, expected, clock = copy.deepcopy(model), {}, [0, 0]
    watch_by_hooks(plain, expected, clock)
    batches = torch.randn(3, 2, 5, 4, requires_grad=True)

    def run(model, optimizer, note):
        for clock[0], micro_batches in enumerate(batches):
            optimizer.zero_grad()
            for clock[1], batch in enumerate(micro_batches):
                model(batch * 1).square().mean().backward(retain_graph=True)
            note("grad_unreduced", lambda parameter: parameter.grad)
            for parameter in model.parameters():
                parameter.grad.data.clamp_(-0.1, 0.1)
            note("grad_reduced", lambda parameter: parameter.grad)
            note("param_origin", lambda parameter: parameter)
            for key in ("exp_avg", "exp_avg_sq") if optimizer.state else ():
                note(key, lambda parameter, key=key: optimizer.state[parameter][key])
            optimizer.step()
            note("param_updated", lambda parameter: parameter)

    def note(kind, tensor_of):
        for name, parameter in plain.named_parameters():
            expected[clock[0], kind, name, None] = oracle(tensor_of(parameter))

    run(plain, torch.optim.AdamW(plain.parameters()), note)
    optimizer = torch.optim.AdamW(model.parameters())
    with monitoring(tmp_path, model, optimizer, **EVERYTHING, ops=OPS):
        run(model, optimizer, lambda *_: None)
    assert_figures(figures(tmp_path), expected)


NARROW = {"fp16": torch.float16, "fp8": torch.float8_e4m3fn, "fp8_e5m2": torch.float8_e5m2}
SHARES = [f"{name}_{side}flow" for name in NARROW for side in ("under", "over")]


def hard_values(seed):
    """Of every magnitude, and on both sides of each type's limits."""
    generator = torch.Generator().manual_seed(seed)
    edges = torch.tensor([2.0**-25, 2.0**-17, 2.0**-10, 464, 61440, 65520])
    near = [edges, edges.nextafter(edges * 0), edges.nextafter(edges * 2)]
    spread = 2 ** torch.empty(5000 + seed).uniform_(-40, 20, generator=generator)
    values = torch.cat([*near, spread, torch.tensor([0, 0, torch.inf])])
    return values * torch.randint(2, values.shape, generator=generator).mul(2).sub(1)


def shares_by_casting(values):
    shares = {}
    for name, dtype in NARROW.items():
        cast = values.float().to(dtype).float()
        # Some versions saturate a cast to e4m3. At half the size, none has to.
        halved = (values.float() / 2).clamp(-448, 448).to(dtype).float().abs()
        overflows = halved > 224 if name == "fp8" else cast.isinf()
        shares[f"{name}_underflow"] = ((cast == 0) & (values != 0)).double().mean().item()
        shares[f"{name}_overflow"] = overflows.double().mean().item()
    return shares


def check_shares(folder):
    model = small_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    tensors = [hard_values(0), hard_values(1)[::2], hard_values(2).bfloat16()]
    tensors += [hard_values(3).double(), torch.cat([hard_values(4), torch.tensor([torch.nan])])]
    tensors += [torch.full([3], 1e-4)]
    with monitoring(folder, model, optimizer, wg_distribution=True, ops=SHARES) as monitor:
        for tensor in tensors:
            monitor.adhoc_check(tensor, "hard", "values")
        train(model, optimizer)
    found = figures(folder)
    for index, tensor in enumerate(tensors):
        row = found[0, "adhoc", "hard.values", index]
        assert {name: row[name] for name in SHARES} == pytest.approx(shares_by_casting(tensor))


def test_underflow_and_overflow_are_those_of_a_cast(tmp_path, instruction_set):
    check_shares(tmp_path)


def test_a_device_counts_the_same_shares(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", "1")
    check_shares(tmp_path)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_direction_and_adams_update(tmp_path, place, dtype):
    model = small_model(width=1500).to(dtype)
    model.register_forward_pre_hook(lambda _, args: args[0].to(dtype))
    weight, optimizer = model.fc1.weight, torch.optim.Adam(model.parameters(), lr=0.01)
    settings = {"mg_direction": True, "ur_distribution": True, "param_distribution": True}
    with monitoring(tmp_path, model, optimizer, **settings, ops=OPS):
        train(model, optimizer)
        before, moment = (
            weight.detach().double().clone(),
            optimizer.state[weight]["exp_avg"].clone(),
        )
        train(model, optimizer)
    found = figures(tmp_path)
    assert found[0, "mg_direction", "fc1.weight", None]["mg_direction"] == 1
    agreement = (weight.grad.double().sign() * moment.double().sign()).mean().item()
    direction = found[1, "mg_direction", "fc1.weight", None]["mg_direction"]
    assert direction == pytest.approx((agreement + 1) / 2)
    change = before - weight.detach().double()
    ratio = found[1, "param_updated", "fc1.weight", None]["update_ratio"]
    assert ratio == pytest.approx(
        (change.norm() / weight.detach().double().norm()).item(), rel=0.35
    )
    norm = found[1, "adam_update", "fc1.weight", None]["norm"]
    assert norm == pytest.approx(
        change.norm().item() / 0.01, rel=1e-4 if dtype.itemsize > 2 else 0.1
    )


class Attend(nn.Module):
    def forward(self, query, key):
        return query + key


class Featured(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.wide = nn.Embedding(9, 64), nn.Linear(64, 200)
        self.thin, self.attend, self.router = nn.Linear(200, 64), Attend(), nn.Linear(64, 5)
        self.thin.weight.data = torch.randn(64, 2) @ torch.randn(2, 200) / 20

    def forward(self, tokens):
        self.query = self.embed(tokens).view(2, 7, 4, 16)
        self.key = self.thin(self.wide(self.embed(tokens))).view(2, 7, 4, 16)
        self.logits = self.router(self.attend(self.query, self.key).flatten(2))
        return self.logits


def softmax(scores):
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


def entropy(shares):
    return -(shares * np.log(np.maximum(shares, 1e-300))).sum(-1).mean()


def test_features_equal_numpys_and_draw_no_random_number(tmp_path, place, capfd):
    model, tokens = Featured(), torch.randint(9, (2, 7))
    optimizer = torch.optim.SGD(model.parameters(), 0)
    targets = {"linear_hook": [], "attention_hook": ["attend"]}
    targets |= {"moe_router_weight_hook": ["router"], "moe_router_logit_hook": []}
    state = torch.get_rng_state()
    settings = {"recording_l2_features": True, "l2_targets": targets, "sa_order": "b, s, h, d"}
    with monitoring(tmp_path, model, optimizer, **settings):
        model(tokens).sum().backward()
        optimizer.step()
    assert torch.equal(state, torch.get_rng_state())
    assert capfd.readouterr().err == ""

    def numbers(tensor):
        return tensor.detach().double().numpy()

    expected = {}
    for name in ("wide", "thin", "router"):
        weight = numbers(getattr(model, name).weight)
        largest = np.linalg.norm(weight, 2)
        spectrum = {"kernel_norm": largest, "sr": np.linalg.norm(weight) / largest}
        expected[0, "linear_hook", f"{name}.linear", None] = spectrum
    scores = numbers(model.query)[0, :, 0] @ numbers(model.key)[0, :, 0].T / 4
    shares = softmax(np.where(np.tri(7), scores, -np.inf))
    attention = {"entropy": entropy(shares), "softmax_max": shares.max(-1).mean()}
    expected[0, "attention_hook", "attend.attention", 0] = attention
    units = weight / np.linalg.norm(weight, axis=1, keepdims=True)
    similarity = {"router_weight_similarity": (units @ units.T)[np.triu_indices(5, 1)].mean()}
    expected[0, "moe_router_weight_hook", "router.router", None] = similarity
    routing = {"per_token_expert_entropy": entropy(softmax(numbers(model.logits)))}
    expected[0, "moe_router_logit_hook", "router.router", 0] = routing
    found = figures(tmp_path)
    assert found.keys() == expected.keys()
    for key, own in expected.items():
        assert {name: found[key][name] for name in own} == pytest.approx(own, rel=1e-3), key


class Checkpointed(nn.Sequential):
    is_reentrant = None

    def forward(self, x):
        for block in self:
            plain = self.is_reentrant is None
            x = block(x) if plain else checkpoint(block, x, use_reentrant=self.is_reentrant)
        return x


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize("is_reentrant", [False, True])
def test_recomputation_and_evaluation_add_and_lose_nothing(tmp_path, is_reentrant):
    model, batches = Checkpointed(Block(), Block()), torch.randn(2, 5, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0)
    for model.is_reentrant in (None, is_reentrant):
        with monitoring(
            tmp_path / str(model.is_reentrant), model, optimizer, **EVERYTHING, ops=OPS
        ):
            optimizer.zero_grad()
            for batch in batches:
                model.train()(batch.clone().requires_grad_() * 1).sum().backward()
                if model.is_reentrant is not None:
                    model.eval()(batch.clone().requires_grad_())
                    with torch.no_grad():
                        model.train()(batch.clone().requires_grad_())
            optimizer.step()
    plain = figures(tmp_path / "None")
    expected = {key: {name: row[name] for name in OPS} for key, row in plain.items()}
    assert_figures(figures(tmp_path / str(is_reentrant)), expected)


class Odd(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.relu = nn.Embedding(9, 4, sparse=True), nn.ReLU(inplace=True)
        self.unused, self.frozen = nn.Linear(1, 1), nn.Linear(4, 4).requires_grad_(False)

    def forward(self, tokens, *, scale, pair):
        self.first = self.table(tokens) * scale
        self.before = self.first.detach().clone()
        hidden = self.relu(self.frozen(self.relu(self.first)) + pair[1])
        return {"loss": hidden.sum(), "none": None, "rest": (hidden,)}


def test_keywords_containers_repeats_and_missing_gradients(tmp_path):
    model = Odd()
    optimizer = torch.optim.SGD(model.parameters(), 0)
    with monitoring(
        tmp_path, model, optimizer, xy_distribution=True, wg_distribution=True, ops=OPS
    ):
        inputs = {"scale": torch.tensor(2.0), "pair": (None, torch.ones(4))}
        model(torch.arange(3), **inputs)["loss"].backward()
        optimizer.step()
    found = figures(tmp_path)
    assert {name for _, _, name, _ in of_kinds(found, "actv")} == {
        *(".input_0", ".input_1", ".input_pair_1", ".output_loss", ".output_rest_0"),
        *(f"{name}.{side}put" for name in ("table", "relu", "frozen") for side in ("in", "out")),
        *("relu.input#2", "relu.output#2"),
    }
    expected = {
        (0, "actv", "relu.input", 0): oracle(model.before),
        (0, "actv", "relu.output", 0): oracle(model.first),
        (0, "grad_reduced", "table.weight", None): oracle(model.table.weight.grad),
    }
    assert_figures({key: found[key] for key in expected}, expected)
    norms = {key[2]: row["norm"] for key, row in of_kinds(found, "grad_reduced").items()}
    assert [name for name, norm in norms.items() if norm is None] == [
        "unused.weight",
        "unused.bias",
    ]
    assert "frozen.weight" not in norms


def test_main_grad_and_each_micro_step(tmp_path):
    model, sums = small_model(), {}
    weight, optimizer = model.fc1.weight, torch.optim.SGD(model.parameters(), 0.1)
    weight.main_grad = torch.zeros(8, 4)

    def move(parameter):
        parameter.main_grad += parameter.grad
        parameter.grad = None

    weight.register_post_accumulate_grad_hook(move)
    settings = {"wg_distribution": True, "monitor_mbs_grad": True, "targets": {"fc1.w": {}}}
    with monitoring(tmp_path, model, optimizer, **settings, ops=OPS):
        for micro_step in range(3):
            model(torch.randn(5, 4)).sum().backward()
            sums[0, "grad_unreduced", "fc1.weight", micro_step] = oracle(weight.main_grad)
        weight.main_grad /= 3
        optimizer.step()
    sums[0, "grad_reduced", "fc1.weight", None] = oracle(weight.main_grad)
    assert_figures(figures(tmp_path), sums)


def test_a_closure_and_two_optimizers_make_one_step(tmp_path):
    model = small_model()
    first = torch.optim.SGD(model.fc1.parameters(), 0.1, momentum=0.9)
    second = torch.optim.Adam(model.fc2.parameters())
    with monitoring(tmp_path, model, [first, second], **EVERYTHING, ops=OPS):
        schedule = torch.optim.lr_scheduler.StepLR(first, 1)
        for _ in range(2):
            model.zero_grad()
            state = copy.deepcopy(first.state.get(model.fc1.bias))
            first.step(lambda: model(torch.randn(5, 4)).sum().backward())
            second.step()
            schedule.step()
    expected = {
        (1, "grad_reduced", "fc1.bias", None): oracle(model.fc1.bias.grad),
        (1, "exp_avg", "fc1.bias", None): oracle(state["momentum_buffer"]),
        (1, "param_updated", "fc2.bias", None): oracle(model.fc2.bias),
    }
    assert_figures({key: figures(tmp_path)[key] for key in expected}, expected)
    assert len(query(tmp_path, "SELECT * FROM steps")) == 2


def test_each_parameter_is_taken_at_its_own_optimizers_step(tmp_path, capfd):
    model, expected = small_model(), {}
    optimizers = {
        name: torch.optim.SGD(getattr(model, name).parameters(), 0.1) for name in ("fc2", "fc1")
    }
    with monitoring(tmp_path, model, [*optimizers.values()], wg_distribution=True, ops=OPS):
        for step, name in [(0, "fc2"), (0, "fc1"), (1, "fc2"), (2, "fc2"), (2, "fc1")]:
            model.zero_grad()
            model(torch.randn(5, 4)).square().sum().backward()
            for key, parameter in getattr(model, name).named_parameters(name):
                expected[step, "grad_reduced", key, None] = oracle(parameter.grad)
            optimizers[name].step()
        torch.optim.Adam(model.parameters()).step()
    assert_figures(of_kinds(figures(tmp_path), "grad_reduced"), expected)
    assert "Adam that the monitor was not given" in capfd.readouterr().err


def test_the_float_bound_keeps_the_order():
    generator = np.random.default_rng(0)
    for bound in generator.standard_normal(200) * 10.0 ** generator.integers(-50, 38, 200):
        found = np.float32(_core.float_at_most(bound))
        assert float(found) <= bound < float(np.nextafter(found, np.float32(np.inf)))
