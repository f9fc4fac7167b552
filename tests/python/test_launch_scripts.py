"""The reading of launch scripts, against what bash gives the program when it runs them."""

import os
import random
import subprocess

import pytest

from setups import check_config, findings, settings

SCRIPTS = {
    "megatron": """
        #!/bin/bash
        set -euo pipefail
        GPUS=4; NODES=2   # --lr 9
        WORLD=$(($GPUS * NODES))
        DISTRIBUTED_ARGS="--nproc_per_node $GPUS --nnodes $NODES"
        GPT_ARGS="
            --num-layers 24 \\
            --global-batch-size $((WORLD * 16 / 2)) \\
            --bf16 --seed 1 --lr 1.5e-4
        "
        torchrun $DISTRIBUTED_ARGS pretrain.py $GPT_ARGS \\
            --min-lr=1e-5 --offset -1 2>&1 | tee train.log
    """,
    "arrays": """
        MODEL=(
            --hidden 1024  # it's the width
            --name "a b"
        )
        MODEL+=(--heads 16)
        MODEL[1]=2048
        SIZES=(1 2 3)
        declare -A WIDTHS=([small]=8 [big]=64); WIDTHS[huge]=512; KIND=big
        torchrun t.py "${MODEL[@]}" --second ${SIZES[1]} --count ${#SIZES[@]} \\
            --width ${WIDTHS[$KIND]} --most ${WIDTHS[huge]} "$@"
    """,
    "defaults": """
        : ${DEPTH:=12}
        RATE=${RATE:-${OTHER_RATE:-3e-4}}
        SIZE=${1:-small}
        torchrun t.py --depth $DEPTH --rate $RATE --size $SIZE ${DEPTH:+--deep} $EXTRA_ARGS
    """,
    "branches": """
        SIZE=7b; FAST=true
        case $SIZE in
            1b|3b) H=1024 ;;
            7b) H=4096; L=32 ;;
            *) exit 1 ;;
        esac
        if [ "$FAST" = true ] && [[ $H -gt 2048 ]]; then OPTS="--flash"
        elif [ $H -gt 1 ]; then OPTS="--slow"
        else OPTS=""; fi
        [ -z "$L" ] && L=1
        [ $L -ne 32 ] || L=33
        if (( H < 100 )); then H=1; fi
        torchrun t.py --hidden $H --layers $L $OPTS
    """,
    "functions": """
        start() {
            local rate=$1; shift
            torchrun t.py --rate $rate "$@"
        }
        function unused { torchrun t.py --never 1; }
        start 0.1 --depth 3
    """,
    "loops": """
        for part in a b c; do
            if [ $part != b ]; then OPTS="$OPTS --with-$part"; fi
            N=$((${N:-0} + 1))
        done
        let N=N*2; ((N++)); ((N += 10))
        torchrun t.py $OPTS --n $N --m $(expr $N \\* 2) --k `expr 1 + 2`
    """,
    "scopes": """
        A=1 B=1 C=1 D=1
        own() { local A=2 D; D=2; B=2; return; B=3; }
        apart() ( C=2 )
        own; apart
        (C=3; case $C in (3) C=4 ;; 5) C=5 ;; esac) && E=1
        bash common.sh
        for n in 1 2 3 4; do
            [ $n = 1 ] && continue; F=${F:-0}$n; if [ $n = 3 ]; then break; fi
        done
        (cd . && torchrun t.py --a $A --b $B --c $C --d $D --e $E --f $F --rate ${RATE:-1})
        exit
        torchrun t.py --never 1
    """,
    "edits": """
        FILE=/data/set.v1.bin; NAME=Llama-7B
        torchrun t.py --a ${FILE%.*} --b ${FILE%%.*} --c ${FILE##*/} --d ${FILE#/data} \\
            --e ${NAME,,} --f ${NAME^^} --g ${NAME/7/13} --h ${NAME:6:1} --i ${#NAME} \\
            --j $(basename $FILE) --k ${NAME//a/o}
    """,
    "eval": """
        RATE=2
        CMD="torchrun t.py --rate $RATE --text 'x y'"
        echo $CMD --not-this 1
        eval $CMD
    """,
    "wrapped": """
        RATE=1
        cat > notes.md <<EOF
        torchrun t.py --not-this 1
        EOF
        OPTS=$(cat <<EOF
        --rate $RATE
        --depth 2
        EOF
        )
        RATE=5 env torchrun t.py $OPTS --quoted '$RATE' --late "$RATE" > log.txt 2>&1 &
        wait
    """,
    "sourced": """
        echo 'RATE=0.5' > /dev/null
        source ./common.sh
        . "$(dirname "$0")/common.sh"
        torchrun t.py --rate $RATE trainer.epochs=3 +data.name="c4"
    """,
}


def given_by_bash(script):
    """The options that reach a stand-in for torchrun."""
    folder = script.parent
    (folder / "torchrun").write_text(f"#!/bin/bash\nprintf '%s\\0' \"$@\" > '{folder}/given'\n")
    (folder / "torchrun").chmod(0o700)
    environment = {"PATH": f"{folder}:{os.defpath}"}
    subprocess.run(["bash", script], cwd=folder, env=environment, check=True, capture_output=True)
    options, key = {}, None
    for word in (folder / "given").read_text().split("\0")[:-1]:
        name, sign, value = word.lstrip("-+").partition("=")
        if word.endswith(".py"):
            options["(program)"] = word
        elif sign or word.startswith("--"):
            options[key := name] = value if sign else "true"
        else:
            options[key] = word
    return options


def given_by_us(script, capfd):
    answer = check_config(capfd, script.with_suffix(".zip"), "-d", script)
    assert (answer.status, answer.err) == (0, "")
    return settings(script.with_suffix(".zip"), "hyperparameters")


def write(path, text):
    path.write_text("\n".join(line.removeprefix(" " * 8) for line in text.splitlines()) + "\n")
    return path


@pytest.mark.parametrize("name", SCRIPTS)
def test_a_script_is_read_as_bash_runs_it(name, tmp_path, capfd):
    (tmp_path / "common.sh").write_text("RATE=0.25\n")
    script = write(tmp_path / "run.sh", SCRIPTS[name])
    assert given_by_us(script, capfd) == given_by_bash(script)


def test_random_words_expand_as_in_bash(tmp_path, capfd):
    draw = random.Random(0)

    def number(depth):
        if depth == 0:
            return draw.choice(["N", "$N", "${M}", "7", "-3", "M"])
        a, b = number(depth - 1), number(draw.randrange(depth))
        return draw.choice([f"{a} + {b}", f"({a}) * {b}", f"{a} - {b}", f"{a} / 2", f"({a}) % 5"])

    def piece(depth):
        plain = ["x", "$A", "${A}", "${E}", f"$(({number(2)}))", "${A%b*}", "${L[1]}", r"\$", "_"]
        if depth == 0:
            return draw.choice(plain)
        inner = piece(depth - 1)
        nested = [f"${{V:-{inner}}}", f"${{E:-{inner}}}", f"${{A:+{inner}}}", f"${{E-{inner}}}"]
        return draw.choice(plain + nested)

    def word():
        parts = [draw.choice(["{}", '"{} "', "'{}'"]).format(piece(2)) for _ in range(3)]
        return "v" + ".".join(parts)

    options = " \\\n".join(f"--o{index} {word()}" for index in range(300))
    script = write(tmp_path / "run.sh", f"A=abc E= N=12 M=-5 L=(p q)\ntorchrun t.py {options}")
    assert given_by_us(script, capfd) == given_by_bash(script)


def test_nothing_is_run(tmp_path, capfd):
    mark = tmp_path / "mark"
    text = f"touch {mark}\nA=$(touch {mark})\neval `touch {mark}`\ntorchrun t.py --lr $A"
    assert given_by_us(write(tmp_path / "run.sh", text), capfd)["lr"] == "<unknown:touch>"
    assert not mark.exists()


@pytest.mark.parametrize(
    "text",
    [
        "torchrun t.py --lr $1",
        "torchrun t.py --lr $(cat rate)",
        "LR=1; if [ -f big ]; then LR=2; fi; torchrun t.py --lr $LR",
        "LR=1; read LR; torchrun t.py --lr $LR",
        "LR=1; f() { [ -f big ] && return; LR=2; }; f; torchrun t.py --lr $LR",
        "torchrun t.py --lr $(realpath $1)",
        "source absent.sh; torchrun t.py --lr 1",
        "torchrun t.py --lr 1\n  --seed 2",
    ],
)
def test_what_only_running_would_tell_is_no_pass(text, tmp_path, capfd):
    script = write(tmp_path / "run.sh", text)
    answer = check_config(capfd, tmp_path / "out", script, script)
    assert (answer.status, answer.verdict) == (2, "inconclusive")
    assert "Not checked: hyperparameter lr" in answer.out or "run.sh:" in answer.err


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("python v@/t.py", "(program)"),
        ("srun -N@ python t.py", "nodes"),
        ("mpirun -np @ python t.py", "ntasks"),
        ("#SBATCH --gpus-per-node=@\npython t.py", "gpus-per-node"),
        ("python prepare.py\n./train --lr @", "lr"),
        ("set -a; OMP_NUM_THREADS=@; python t.py", "OMP_NUM_THREADS"),
        ("export DATA_PATH=/d@; python t.py", "DATA_PATH"),
        ("export LORA_RANK=@; python t.py", "LORA_RANK"),
        ("export PYTHONPATH=/v@:$PYTHONPATH; python t.py", "PYTHONPATH"),
        ("python t.py --data $(realpath d@)", "data"),
        ("python t.py --data $(dirname /d@/f)", "data"),
        ("python t.py --data $(cd $(dirname $0)/d@; pwd)", "data"),
    ],
)
def test_what_a_script_decides_is_compared(text, name, tmp_path, capfd):
    one, two = (write(tmp_path / f"{n}.sh", text.replace("@", n)) for n in "12")
    assert list(findings(check_config(capfd, tmp_path / "out", one, two))) == [name]
    assert check_config(capfd, tmp_path / "out", one, one).verdict == "same"


@pytest.mark.parametrize(
    ("document", "name"),
    [
        ('> ds.json\n{"zero": {"stage": $N}, "out": "$(pwd)",}', "zero.stage"),
        ("> $DIR/a.yaml\noptim:\n  betas:\n  - 0.9\n  eps: $N # small\nseed: 1", "optim.eps"),
    ],
)
def test_a_config_that_the_script_writes_is_compared(document, name, tmp_path, capfd):
    scripts = [
        write(tmp_path / f"{n}.sh", f"N={n}\ncat <<EOT {document}\nEOT\ndeepspeed t.py")
        for n in (1, 2)
    ]
    assert list(findings(check_config(capfd, tmp_path / "out", *scripts))) == [name]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('A=1\nB="open\ntorchrun t.py', "line 2: a quote or a bracket is not closed"),
        ("echo hello", "it has no setting"),
        ("A=xx\n" + "A=$A$A\n" * 40, "its variables expand too far"),
        ("f() { f; f; f; f; }; f", "it runs more than"),
        ("\0", "not a text file"),
    ],
)
def test_a_bad_script_is_named(text, cause, tmp_path, capfd):
    answer = check_config(capfd, tmp_path / "a.zip", "-d", write(tmp_path / "run.sh", text))
    assert answer.status == 2
    assert f"run.sh: {cause}" in answer.err
    assert not (tmp_path / "a.zip").exists()
