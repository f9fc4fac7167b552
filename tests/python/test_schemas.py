"""The schemas against the code. Each summary.json that an `Answer` reads is held to its own too."""

import json
import re
from importlib.resources import files

import pytest
from jsonschema import Draft202012Validator

from recordings import capturing, run

CONFIG = json.loads(run("schema", "config").stdout)
TOP, OPTIONS = CONFIG["properties"], CONFIG["$defs"]["options"]["properties"]


def is_valid(config):
    return Draft202012Validator(CONFIG).is_valid(config)


def is_taken(config, folder):
    settings = dict(config)
    options = settings.pop("statistics", None)
    try:
        with capturing(folder / "dump", options=options, **settings):
            return True
    except ValueError:
        return False


@pytest.mark.parametrize("name", ["config", "summary"])
def test_the_command_prints_the_packages_file(name):
    text = (files("tensorprobe") / f"schemas/{name}.json").read_text()
    assert run("schema", name).stdout == text
    Draft202012Validator.check_schema(json.loads(text))


def test_it_has_the_keys_that_the_recorder_has(root):
    source = (root / "src/tensorprobe/capture/config.cpp").read_text()
    keys = re.findall(r'\{"([$\w]+)", (kTop|kSection|kEither)', source)
    sections = re.findall(r'"(\w+)"', re.search(r"kSections\{(.*?)\}", source, re.DOTALL)[1])
    assert set(TOP) == {key for key, place in keys if place != "kSection"}.union(sections)
    assert set(OPTIONS) == {key for key, place in keys if place != "kTop"}


def test_the_configs_in_the_docs_are_valid(root):
    texts = [page.read_text() for page in (root / "docs").rglob("*.md")]
    blocks = [block for text in texts for block in re.findall(r"```json\n(.*?)```", text, re.S)]
    configs = [block for block in blocks if '"task"' in block or block.startswith('"parallel"')]
    assert len(configs) > 3
    for text in configs:
        Draft202012Validator(CONFIG).validate(json.loads(text if text[0] == "{" else f"{{{text}}}"))


@pytest.mark.parametrize(
    ("config", "is_sound"),
    [
        ({"$schema": "config.schema.json", "step": [0, "2 - 5", "7"], "rank": None}, True),
        ({"disk_budget": "1.5 TiB", "risk_level": "CORE"}, True),
        ({"statistics": {"slice": [{"dim": 1, "end": -1}], "data_mode": ["input"]}}, True),
        ({"parallel": {"tp": 2, "modules": {"a": {"inputs": [None, {"axis": 1}]}}}}, True),
        ({"step": 3}, False),
        ({"step": [-1]}, False),
        ({"level": "L3"}, False),
        ({"reread": "yes"}, False),
        ({"disk_budget": "much"}, False),
        ({"statistics": {"data_mode": ["all", "input"]}}, False),
        ({"statistics": {"list": "gelu"}}, False),
        ({"statistics": {"scope": ["a", "b", "c"]}}, False),
        ({"statistics": {"overflow_nums": 0}}, False),
        ({"statistics": {"slice": [{"axis": 1}]}}, False),
        ({"parallel": {"modules": {}}}, False),
        ({"parallel": {"tp": 2, "modules": {"a": "rows"}}}, False),
    ],
)
def test_it_judges_as_the_recorder_does(config, is_sound, tmp_path, capfd):
    assert (is_valid(config), is_taken(config, tmp_path)) == (is_sound, is_sound)
    assert capfd.readouterr().err == ""
