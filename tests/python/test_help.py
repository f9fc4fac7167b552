"""--help, its examples, mistyped words, and completion in real shells."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from recordings import COMMAND, run

COMMANDS = run("--complete", "").stdout.split()


def test_the_first_help_lists_each_command_under_a_heading():
    text = run("--help").stdout
    assert re.findall(r"^  ([a-z][\w-]+)  +\S", text, re.MULTILINE) == COMMANDS
    assert text.index("Record:") < text.index("  run ") < text.index("Find the cause:")


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_has_none_of_the_parsers_own_words(command):
    text = run(command, "--help").stdout
    assert re.findall(r"REQUIRED|Excludes:|Needs:|TEXT:|INT:|\.\.\. \.\.\.| x 2", text) == []


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_examples_that_its_parser_takes(command, tmp_path):
    examples = re.findall(r"^  tensorprobe (.*)", run(command, "--help").stdout, re.MULTILINE)
    assert examples
    for example in examples:
        words = shlex.split(example.partition(">")[0].partition(" -- ")[0])
        # With one word that is wrong nothing runs, and the message is of the first such word.
        refused = run(*words, "--zzz", cwd=tmp_path)
        assert refused.stderr.startswith('tensorprobe: there is no option "--zzz"'), example


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("comapre a b", 'there is no command "comapre"; did you mean "compare"?'),
        ("compare a b --ignroe=x", 'there is no option "--ignroe"; did you mean "--ignore"?'),
        ("compare a b c", '"c" is one argument too many. See: tensorprobe compare --help'),
        ("report", "DUMP is required. See: tensorprobe report --help"),
    ],
)
def test_a_mistake_is_named(words, message):
    refused = run(*words.split())
    assert (refused.returncode, message in refused.stderr) == (2, True), refused.stderr


SHELLS = {
    "bash": """source <(tensorprobe completion bash)
        read -ra COMP_WORDS <<<"$LINE."; COMP_WORDS[-1]=${COMP_WORDS[-1]%.}
        COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _tensorprobe; echo "${COMPREPLY[@]}" """,
    # compadd works only at a prompt.
    "zsh": """compdef() {}; compadd() { print -- ${(P)2} }; _files() {}
        source <(tensorprobe completion zsh)
        words=("${(@s/ /)LINE}"); CURRENT=$#words; _tensorprobe""",
    "fish": 'tensorprobe completion fish | source; complete --do-complete "$LINE"',
}


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.parametrize(
    ("line", "offers"),
    [
        ("tensorprobe che", {"check-ops", "check-config"}),
        ("tensorprobe compare a b --ex", {"--exact"}),
        ("tensorprobe run --level ", {"mix", "L0", "L1", "L2", "debug"}),
        ("tensorprobe schema s", {"summary"}),
        ("tensorprobe run -- python --le", set()),
        ("tensorprobe compare -o ", set()),
    ],
)
def test_completion(shell, line, offers, tmp_path):
    path = f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "LINE": line, "HOME": str(tmp_path)}
    (folder := tmp_path / "empty").mkdir()
    command = [shell, "-c", SHELLS[shell]]
    done = subprocess.run(command, env=variables, cwd=folder, capture_output=True, text=True)
    assert (set(done.stdout.split()), done.stderr) == (offers, "")
