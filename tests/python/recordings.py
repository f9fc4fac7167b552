"""Makes recordings, reads them with plain Python, and runs the command on them."""

import base64
import contextlib
import csv
import functools
import json
import subprocess
import sys
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import numpy as np

from tensorprobe._debugger import Start
from tensorprobe.pytorch._capture import TorchCapture

COMMAND = str(Path(sys.executable).with_name("tensorprobe"))


@contextlib.contextmanager
def capturing(
    path, *, level="mix", task="statistics", options=None, capture_type=TorchCapture, **settings
):
    """What PrecisionDebugger drives. That is one to a process, and tests need many."""
    config = Path(f"{path}.json")
    config.parent.mkdir(parents=True, exist_ok=True)
    content = {"dump_path": str(path), "level": level, "task": task, task: options or {}}
    config.write_text(json.dumps(content | settings))
    capture = capture_type(config, {})
    try:
        yield capture
    finally:
        capture.close(finished=True)
        capture.abandon()


def record(path, model, run_step, *, steps=1, rank=0, **settings):
    """Record `run_step(step)` for each step."""
    with capturing(path, **settings) as capture:
        for step in range(steps):
            capture.start(Start(model, rank))
            run_step(step)
            capture.stop()
            capture.step()
    return path


def load(path, name="dump.json", step=0, rank=0):
    return json.loads((Path(path) / f"step{step}" / f"rank{rank}" / name).read_text())


def records(path, step=0, rank=0):
    dump = load(path, step=step, rank=rank)
    assert dump["tensorprobe"]["gaps"] == []
    return dump["data"]


def calls(path, work, model=None, **settings):
    """The records of one step."""
    return records(record(path / "dump", model, lambda _: work(), **settings))


def own(entry):
    return entry["tensorprobe"]


def unpack(sketch):
    kind, _, text = sketch.partition(":")
    return np.frombuffer(base64.b64decode(text), {"f32": "<f4", "f64": "<f8"}[kind]).astype(float)


@functools.cache
def summary_validator():
    from jsonschema import Draft202012Validator  # The tests' programs import this file too.

    schema = files("tensorprobe") / "schemas/summary.json"
    return Draft202012Validator(json.loads(schema.read_text()))


@dataclass
class Answer:
    status: int
    out: str
    err: str
    folder: Path

    @property
    def summary(self):
        def refuse(token):
            raise AssertionError(f"summary.json holds {token}")

        summary = json.loads((self.folder / "summary.json").read_text(), parse_constant=refuse)
        summary_validator().validate(summary)
        return summary

    @property
    def verdict(self):
        return self.summary["verdict"]

    @property
    def cause(self):
        assert (self.status, self.verdict) == (1, "diverged"), self.out + self.err
        return self.summary["findings"][0]

    @property
    def rows(self):
        with (self.folder / "compare_result.csv").open(newline="") as file:
            return list(csv.DictReader(file))


def run(*arguments, cwd=None, program=(COMMAND,)):
    return subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True, cwd=cwd)


def compare(target, golden, output, *flags):
    done = run("compare", target, golden, "-o", output, *flags)
    return Answer(done.returncode, done.stdout, done.stderr, output)


def run_python(source, folder, python=sys.executable, **keywords):
    """Run a program in a process of its own."""
    script = Path(folder) / "program.py"
    script.write_text(source)
    command = [python, str(script)]
    return subprocess.run(command, capture_output=True, text=True, cwd=folder, **keywords)
