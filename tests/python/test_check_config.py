"""check-config on scripts, configs, logs, and zips that no running model made."""

import csv
import json
import os
import pprint
import random
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from setups import all_bytes, check_config, findings, settings, sheet
from tensorprobe._command import run_command

DEFAULT = Path(__file__).resolve().parents[3] / "shared/fixtures/msprobe"
FIXTURES = Path(os.environ.get("MSPROBE_FIXTURES", DEFAULT)).parent / "msprobe-monitor/config_check"


@pytest.fixture
def check(tmp_path, capfd):
    return lambda *arguments: check_config(capfd, tmp_path / "out", *arguments)


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def pack(tmp_path, capfd, monkeypatch):
    def pack(name, *files, **variables):
        with monkeypatch.context() as patch:
            for key, value in variables.items():
                patch.setenv(key, value)
            assert check_config(capfd, tmp_path / name, "-d", *files).status == 0
        return tmp_path / name

    return pack


def zipped(path, entries):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in entries.items():
            file.writestr(name, content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.mark.parametrize(
    ("target", "golden", "expected"),
    [
        ("--lr 1e-4 --n 1_000", "--learning-rate=0.0001 --n 1e3", {}),
        ("--betas 0.9 0.95 --dtype bf16", "--betas '[.9,0.950]' --dtype torch.bfloat16", {}),
        ("--fused True --num_layers 2", "--num-layers 2 --fused", {}),
        ("--output_dir a --log-interval 1", "--output_dir b --wandb-project x", {}),
        ("--data $HOME/a --b $(pwd)", "--data $HOME/a --b `pwd`", {}),
        (
            "--log-scale 1 a.out=1",
            "--log-scale 2 a.out=2",
            {"log-scale": "possible", "a.out": "possible"},
        ),
        ("--bf16 --seed 1", "--bf16 --seed 2", {"seed": "results"}),
        ("--seed 9007199254740993", "--seed 9007199254740992", {"seed": "results"}),
        ("""--c '{"a": 1e-4, "b": 2}'""", """--c '{"b":2,"a":0.0001}' """, {}),
        ("--experiment-seed 1", "--experiment-seed 2", {"experiment-seed": "results"}),
        ("experiment=a", "experiment=b", {"experiment": "possible"}),
        ("--clip none", "", {"clip": "possible"}),
        ("--token-budget 100000", "--token-budget 200000", {"token-budget": "possible"}),
        ("--auth-weight 0.25", "--auth-weight 0.5", {"auth-weight": "possible"}),
        ("--a Qwen2VLForConditionalGeneration", "--a Qwen3", {"a": "possible"}),
        ("--a '[key_proj, v_proj]'", "--a '[key_proj, q_proj]'", {"a": "possible"}),
        ("--version 1.10 --p 1.10", "--version 1.1 --p 1.1", {"version": "possible"}),
        ("model.name=1.10", "model.name=1.1", {"model.name": "possible"}),
        ("--pin-params a.b=1", "--pin-params a.b=2", {"a.b": "possible"}),
        ("--shuffle false", "--no-shuffle", {}),
        ("--no-shuffle", "--shuffle", {"shuffle": "results"}),
        ("--bf16", "--fp32", {"bf16": "results"}),
        ("--use-flash-attn", "", {"use-flash-attn": "rounding"}),
        ("--tensor-parallel 2", "--tensor-parallel 4", {"tensor-parallel": "rounding"}),
        ("--own-thing 1", "--own-thing 2", {"own-thing": "possible"}),
        (
            "--adam-beta1 .9",
            "--adam-beta2 .9",
            {"adam-beta1": "possible", "adam-beta2": "possible"},
        ),
        ("--warmup-step 5", "--warmup-steps 5", {"warmup-step": "possible"}),
        ("--lr 1 --lr 2", "--lr 2 --lr 1", {"lr": "results"}),
        ("a.lr=1 a.x=1 c.x=1", "c.lr=1 a.x=1 c.x=1", {"a.lr": "possible", "c.lr": "possible"}),
    ],
)
def test_options_are_compared_by_meaning(target, golden, expected, check, write):
    answer = check(write("a.sh", f"python t.py {target}"), write("b.sh", f"python t.py {golden}"))
    assert findings(answer) == expected
    assert answer.status == (1 if expected else 0)


def test_any_spelling_of_a_number_is_equal_and_no_other_number_is(check, write):
    draw = random.Random(0)
    numbers = [draw.randrange(1, 1000) * 10.0 ** draw.randrange(-9, 6) for _ in range(200)]

    def config(name, values):
        forms = ["{!r}", "{:.16e}", "{:.16E}", "{:+.30f}", "'{!r}'"]
        lines = (f"k{at}: {draw.choice(forms).format(one)}" for at, one in enumerate(values))
        return write(name, "\n".join(lines))

    golden = config("golden.yaml", numbers)
    assert check(config("same.yaml", numbers), golden).verdict == "same"
    nearly = config("nearly.yaml", [one * (1 + 1e-12) for one in numbers])
    assert len(findings(check(nearly, golden))) == len(numbers)


def test_yaml_and_json_are_held_against_a_script(check, write, pack):
    config = write(
        "a.yml", "base: &b {wd: 0.1}\noptim: {<<: *b, lr: 1.0e-3}\ncompute_dtype: bfloat16"
    )
    other = write("b.json", '{"base": {"wd": 0.1}, "optim": {"wd": 0.2}, // why\n "bf16": true}')
    script = write("b.sh", "python -m torch.distributed.launch --learning_rate 0.001")
    answer = check(pack("a.zip", config), pack("b.zip", other, script))
    assert findings(answer) == {"optim.wd": "results"}
    assert answer.summary["findings"][0]["source"] == "a.yml"


def test_a_tag_that_names_a_class_is_compared(check, write):
    adam, sgd = (write(f"{one}.yaml", f"opt: !new:{one}\n  lr: 1") for one in ("Adam", "SGD"))
    assert list(findings(check(adam, sgd))) == ["opt(tag)"]


def test_variables_are_judged_and_stay_on_their_side(check, pack, write):
    script = write("a.sh", "export OMP_NUM_THREADS=4 OWN_MODE=1\nNCCL_ALGO=Ring torchrun t.py")
    target = pack("a.zip", script, NVIDIA_TF32_OVERRIDE="0", CUDA_LAUNCH_BLOCKING="0", RANK="3")
    answer = check("-c", pack("b.zip", write("b.sh", "torchrun t.py"), OMP_NUM_THREADS="1"), target)
    rounding = dict.fromkeys(["NVIDIA_TF32_OVERRIDE", "OMP_NUM_THREADS", "NCCL_ALGO"], "rounding")
    assert findings(answer) == rounding | {"OWN_MODE": "possible"}
    assert answer.summary["harmless"] == ["RANK"]
    (row,) = (row for row in sheet(answer, "env") if row["cmp_env_name"] == "OMP_NUM_THREADS")
    assert (row["bench_value"], row["cmp_value"], row["level"]) == ("1", "4", "error")
    passes = {row["filename"]: row["pass_check"] for row in sheet(answer, "summary")}
    assert (passes["env"], passes["pip"], passes["random"]) == ("error", "pass", "unchecked")


def test_ascends_variables_meet_nvidias(check, pack):
    npu = pack("a.zip", ASCEND_LAUNCH_BLOCKING="1", HCCL_DETERMINISTIC="true", HCCL_ALGO="ring")
    gpu = pack("b.zip", CUDA_LAUNCH_BLOCKING="1", NCCL_DETERMINISTIC="1", NCCL_ALGO="tree")
    assert findings(check(npu, gpu)) == {"HCCL_ALGO": "rounding"}


def test_versions_are_text(check, tmp_path):
    target = zipped(tmp_path / "a.zip", {"pip": "torch=2.1\nrich=1\nFlash_Attn=2\nnumpy=2.0\n"})
    golden = zipped(tmp_path / "b.zip", {"pip": "torch=2.10\nrich=2\nflash-attn=2\nnumpy=2.0\n"})
    assert findings(check(target, golden)) == {"torch": "rounding"}


def test_users_text_is_no_formula(check, write):
    answer = check(write("a.yaml", "x: =1+1"), write("b.yaml", "x: '@SUM(A1)'"))
    assert sheet(answer, "hyperparameters")[0]["cmp_value"] == "=1+1"
    assert b"<f>" not in all_bytes(answer.folder)


SECRET = "Tr0ub4dor"
LEAKS = {
    "a.sh": f"""
        export WANDB_API_KEY={SECRET}1 OWN_THING={SECRET}2
        PASS={SECRET}3; COPY=$PASS; PART=${{PASS:0:9}}
        huggingface-cli login --token {SECRET}4
        curl -H "Authorization: Bearer {SECRET}5" https://example.org
        cat <<EOF > c.json
        {{"api_key": "{SECRET}6"}}
EOF
        DB_PASSWORD={SECRET}7 torchrun t.py --hub_token {SECRET}8 --a $COPY --b $PART \\
          --c $HF_TOKEN --d $PLAIN \\
          --data s3://me:{SECRET}9@bucket/x --url 'https://h/x?sig={SECRET}a' \\
          --e hf_{SECRET}{SECRET} --f $(get --password {SECRET}b) --g '{{"token": "{SECRET}c"}}' \\
          --h ${{API_KEY:-{SECRET}d}} wandb.key={SECRET}e --eos_token '</s>' --max_tokens 100000
    """,
    "b.yaml": f"""
        credentials: {{user: me, phrase: {SECRET}f}}
        env: [{{name: ACCESS_TOKEN, value: {SECRET}g}}]
        command: [run, --password, {SECRET}h]
        note: made with {SECRET}1
    """,
    "c.log": f"{{'actor_rollout_ref': {{'api_key': '{SECRET}i'}}}}",
}


def test_no_secret_enters_a_snapshot_or_a_result(check, write, pack, tmp_path):
    files = [write(name, text) for name, text in LEAKS.items()]
    snapshot = pack("a.zip", *files, HF_TOKEN=f"{SECRET}j", PLAIN=f"{SECRET}k")
    assert SECRET.encode() not in all_bytes(snapshot)
    kept = settings(snapshot, "hyperparameters")
    assert (kept["eos_token"], kept["max_tokens"]) == ("</s>", "100000")
    assert kept["data"] == "s3://<withheld>@bucket/x"
    theirs = {"env": {"HF_TOKEN": SECRET, "OWN": SECRET}}
    theirs["hyperparameters/hyperparameters_static.json"] = {"api-key": SECRET}
    for pair in [(snapshot, zipped(tmp_path / "b.zip", theirs)), (files[0], files[2])]:
        answer = check(*pair)
        assert answer.status == 1
        assert SECRET.encode() not in all_bytes(answer.folder) + (answer.out + answer.err).encode()


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("sh", "python t.py --token @== --password -@1 --wandb_api @2 '--env[HF_TOKEN]=@3'"),
        ("sh", "python t.py --set wandb.api_key @ --notify https://hooks.example.org/T0/@1"),
        ("sh", """python t.py --a '{"password": ["a", "@"]}' --b 'x {"secret": [1, "@1"]}'"""),
        ("sh", "K=@; TOKEN=-@; wandb login $K; python t.py --k $K --t=$TOKEN"),
        ("sh", "sshpass -p@ a --x 1; sshpass -p @ ssh host ./train --lr 1"),
        ("sh", "export DATASET_CONN=@ MODEL_PASS2=@1; python t.py"),
        ("sh", "cat <<E >a.yaml\nenv:\n- name: HF_TOKEN\n  value: @\nE"),
        ("yaml", "hf_token: {desc: null, value: @}\nenv: [{key: HF_TOKEN, value: @1, x: 1}]"),
        ("yaml", "a: ${oc.env:HF_TOKEN,@}\nlabel_studio_token: @1\nenv: [[HF_TOKEN, @2]]"),
    ],
)
def test_a_secret_is_known_wherever_its_name_stands(ending, text, write, pack):
    first, *rest = text.split("@")
    # Each has its own, so that none is withheld for being known from another.
    text = first + "".join(f"{SECRET}{'xyzw'[at]}{part}" for at, part in enumerate(rest))
    assert SECRET.encode() not in all_bytes(pack("a.zip", write(f"a.{ending}", text)))


@pytest.mark.parametrize(
    ("ending", "text"),
    [
        ("sh", "export MODEL_API=@; python t.py"),
        ("sh", "export LOSS_KEY=@; python t.py --a $LOSS_KEY"),
        ("sh", "KEY_LOSS=@ python t.py"),
        ("sh", "python t.py --a ${MODEL_API:-@}"),
        ("sh", "python t.py pass.x=@"),
        ("sh", "python t.py --pw-db @"),
        ("sh", "python t.py --loss_key -@"),
        ("sh", "python t.py --token '--@' --lr 1"),
        ("sh", "python t.py --token '--@=1' data"),
        ("sh", "A=(--token '--@' --lr 1); python t.py ${A[*]}"),
        ("sh", "TOKEN=--@; python t.py --a=$TOKEN"),
        ("sh", "wandb login @; python t.py --a @"),
        ("sh", "cat <<E >a.yaml\npassword: |\n  @: x\n  @\nlr: 1\nE"),
        ("sh", "cat <<E >a.yaml\nrun:\n- >-\n  wandb login @\nE"),
        ("yaml", "pass: {x: @}"),
        ("yaml", "run: |\n  cd a\n  wandb login @\nk: @"),
        ("yaml", "run: |\n  wandb login \\\n    @\n  ls"),
        ("yaml", "run: |\n  echo @ | docker login --password-stdin"),
        ("yaml", "run: |\n  sshpass -p @ ssh host"),
        ("yaml", "run: |\n  aws configure set aws_secret_access_key @"),
        ("yaml", "run: |\n  export LOSS_KEY=@\n  python t.py --token --@"),
        ("yaml", "run: |\n  cat <<E\n  password: |\n    a\n    @\n  E"),
        ("yaml", "run: |\n  password:\n    @\n  secret: two @"),
        ("yaml", "run: [wandb, login, @]"),
    ],
)
def test_a_short_secret_is_withheld_when_in_doubt(ending, text, write, pack):
    snapshot = pack("a.zip", write(f"a.{ending}", text.replace("@", "zq7xw")))
    assert b"zq7xw" not in all_bytes(snapshot)


@pytest.mark.parametrize("options", ["--loss_key @", "pass.x=@", "--token --@"])
def test_what_is_withheld_in_doubt_is_no_pass(options, check, write):
    a, b = (write(f"{n}.sh", "python t.py " + options.replace("@", n)) for n in ("abc", "xyz"))
    assert check(a, b).verdict == "inconclusive"


def test_ordinary_values_under_doubtful_names_are_kept(write, pack):
    kept = {
        "prompt_key": "prompt",
        "reward_fn_key": "data_source",
        "pad_token": "[PAD]",
        "eos_token_id": "151643",
        "num_key_value_heads": "8",
        "moe_token_dispatcher_type": "alltoall",
        "keys_to_ignore_at_inference": "[past_key_values]",
        "pin_memory": "true",
        "num_tokens": "1.5B",
    }
    options = " ".join(f"--{name} '{value}'" for name, value in kept.items())
    snapshot = pack("a.zip", write("a.sh", f"python t.py --token --bf16 {options}"))
    assert settings(snapshot, "hyperparameters").items() >= (kept | {"bf16": "true"}).items()


def test_another_secret_is_no_difference(check, write, pack):
    snapshots = [
        pack(f"{one}.zip", write("a.sh", f"python t.py --api-key {one}"), HF_TOKEN=one)
        for one in ("first", "second")
    ]
    answer = check(*snapshots)
    assert answer.verdict == "same"
    assert "not compared: api-key" in answer.out


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", "text", "not a readable snapshot"),
        ("a.zip", {"other": ""}, "neither tensorprobe's entries nor msprobe's"),
        ("a.zip", {"snapshot.json": {"version": 2}}, "format version 2"),
        ("a.zip", {"snapshot.json": {"version": 1, "ranks": 1}, "rank0.json": "{"}, "rank0.json"),
        ("a.zip", {"env": f'{{"A": {SECRET}}}', "pip": "a=1"}, "env"),
        ("a.yaml", "a: [1", "not valid YAML"),
        ("a.yaml", "- 1", "not a map"),
        ("a.yaml", "a: 1\n---\na: 2", "only its first document"),
        ("a.json", f'{{"key": {SECRET}}}', "not valid JSON"),
        ("a.log", "nothing", "neither verl's config"),
        ("a.log", "x\n{'actor_rollout_ref': {'a': 1,\n", "line 2 cannot be read: it is cut short"),
        ("a.py", "lr = 1", "shell scripts, YAML, JSON and logs only"),
    ],
)
def test_bad_input_is_named(name, content, cause, check, write, tmp_path):
    path = write(name, content) if isinstance(content, str) else zipped(tmp_path / name, content)
    answer = check(path, path)
    assert answer.status == 2
    assert name in answer.err
    assert cause in answer.err
    assert SECRET not in answer.err


def test_what_only_one_side_has_is_no_pass(check, write, pack):
    answer = check(pack("a.zip", write("a.sh", "python t.py --lr 1")), pack("b.zip"))
    assert (answer.status, answer.summary["items"]["one_sided"]) == (2, ["hyperparameters"])


def test_no_framework_is_imported(write, tmp_path):
    program = """if True:
        import sys
        from tensorprobe._command import run_command
        from tensorprobe.core import ConfigChecker
        assert run_command(["config_check", "-d", "a.sh"]) == 0
        ConfigChecker(shell_path=["a.sh"], output_zip_path="b.zip")
        ConfigChecker.compare("config_check_pack.zip", "b.zip", "out")
        assert not {"torch", "numpy"} & sys.modules.keys()
    """
    write("a.sh", "python t.py --lr 1")
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert json.loads((tmp_path / "out/summary.json").read_text())["verdict"] == "same"


def test_msprobes_import_path_is_answered(root):
    program = "from msprobe.core.config_check import ConfigChecker; print(ConfigChecker.__module__)"
    alias = root / "python/tensorprobe/_alias"
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=alias, text=True)
    assert printed.startswith("tensorprobe.")


def verl_config(**actor):
    optimizer = {"lr": 1e-6, "betas": (0.9, 0.99), "note": "long, 'quoted' words: " * 8}
    return {
        "actor_rollout_ref": {"actor": {"shuffle": False, "optim": optimizer, **actor}},
        "data": {"array_size": actor.get("size"), "shuffle": False},
        "global_profiler": {"steps": actor.get("size")},
        "ray_kwargs": {"cpus": actor.get("size"), "env": {"VLLM_ASCEND_ENABLE_NZ": "0"}},
    }


def ray_log(*configs):
    lines = []
    for config in configs:
        for line in pprint.pformat(config, width=60).splitlines():
            lines += [f"\x1b[36m(Runner pid=7)\x1b[0m {line}", "(Worker pid=8)   it's {busy"]
    return "\n".join([*lines, "(Runner pid=7) step: 1"])


def table(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return {key: rest for key, *rest in csv.reader(file)}


def test_verl_logs_are_compared_by_their_last_config(check, write):
    target = write("a.log", ray_log(verl_config(shuffle=True), verl_config(size=1)))
    stamped = (
        f"[12:00:{at % 60:02}] {line}"
        for at, line in enumerate(pprint.pformat(verl_config(size=2)).splitlines())
    )
    answer = check("-vc", target, write("b.txt", "\r\n".join(stamped)))
    assert list(findings(answer)) == ["actor_rollout_ref.actor.size", "data.array_size"]
    rows = table(answer.folder / "hyper_params_compare.csv")
    assert rows["data/array_size"][:3] == ["1", "2", "no"]
    assert rows["actor_rollout_ref/actor/optim/note"][0] == "long, 'quoted' words: " * 8


def test_a_verl_log_is_verified(check, write, tmp_path):
    good = write("a.log", ray_log(verl_config()))
    assert check("-vv", good).status == 0
    answer = check("-vv", write("b.log", ray_log(verl_config(use_dynamic_bsz=True))))
    assert list(findings(answer)) == ["actor_rollout_ref.actor.use_dynamic_bsz"]
    expected = write("e.yaml", "actor_rollout_ref/actor/optim/lr: 0.000001\ndata: {seed: 1}")
    assert list(findings(check("-vv", expected, good))) == ["data.seed"]
    arguments = ["config_check", "-vv", str(expected), str(good), "-o", str(tmp_path)]
    assert run_command(arguments, as_msprobe=True) == 0
    assert table(tmp_path / "hyper_params_verify.csv")["data/seed"][:3] == ["1", "NA", "否"]


def test_megatrons_table_is_read(check, write):
    def log(name, **arguments):
        lines = [f"  {key} {'.' * (48 - len(key))} {value}" for key, value in arguments.items()]
        lines = ["------ arguments ------", *lines, "------ end of arguments ------"]
        return write(name, "\n".join(f"[default0]:{line}" for line in lines))

    answer = check(log("a.log", lr=1e-4, bf16=True), log("b.log", lr="1e-4", bf16=False))
    assert findings(answer) == {"bf16": "results"}


@pytest.mark.skipif(not FIXTURES.is_dir(), reason="the fixtures are not here")
def test_msprobes_zips_show_all_that_was_planted(check):
    answer = check("-c", FIXTURES / "bench.zip", FIXTURES / "cmp.zip")
    assert findings(answer) == {
        **dict.fromkeys(["fp32", "fc.bias", "args.0"], "results"),
        "NVIDIA_TF32_OVERRIDE": "rounding",
        **dict.fromkeys(["clip-grad", "adam-beta1", "CUDA_LAUNCH_BLOCKING"], "possible"),
    }
    assert "random_calls" in answer.summary["items"]["unrecorded"]
    assert all(row["max_relative_diff"] >= 0 for row in sheet(answer, "weights"))
    assert check(FIXTURES / "cmp.zip", FIXTURES / "cmp.zip").status == 0


def test_text_that_xml_forbids_does_not_spoil_the_workbook(tmp_path, capfdbinary):
    (tmp_path / "a.sh").write_bytes(b"python train.py --title caf\xe9\xef\xbf\xbf\xc3\xa9\n")
    (tmp_path / "b.sh").write_text("python train.py --title plain\n")
    answer = check_config(capfdbinary, tmp_path / "out", tmp_path / "a.sh", tmp_path / "b.sh")
    assert "caf\ufffd\ufffd\xe9" in sheet(answer, "hyperparameters")[0].values()
