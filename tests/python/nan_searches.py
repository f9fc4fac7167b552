"""Running `find-nan`, and reading its answer."""

import json
from pathlib import Path

from recordings import Answer, run


def search(dump, output=None):
    output = output or Path(f"{dump}_out")
    done = run("find-nan", dump, "-o", output)
    return Answer(done.returncode, done.stdout, done.stderr, output)


def only_finding(answer):
    assert (answer.status, answer.verdict) == (1, "found"), answer.out + answer.err
    assert len(answer.summary["findings"]) == 1, answer.out
    return answer.summary["findings"][0]


def place(answer, *keys):
    found = only_finding(answer)
    return tuple(found[key] for key in keys or ("kind", "module", "phase", "step"))


def assert_clean(answer):
    assert (answer.status, answer.verdict, answer.err) == (0, "clean", ""), answer.out


def strip_additions(value):
    if isinstance(value, dict):
        return {key: strip_additions(value[key]) for key in value if key != "tensorprobe"}
    return [strip_additions(item) for item in value] if isinstance(value, list) else value


def as_msprobe(dump):
    """No producers, counts or sketches, and none of the records that only tensorprobe writes."""
    for path in dump.glob("*/*/dump.json"):
        content = strip_additions(json.loads(path.read_text()))
        ours = ("Input.", "Output.", "Buffers.", "Optimizer.")
        data = content["data"]
        content["data"] = {name: data[name] for name in data if not name.startswith(ours)}
        path.write_text(json.dumps(content))
    return dump
