"""Runs check-config in this process, and reads what it writes."""

import json
import zipfile

import openpyxl

from recordings import Answer
from tensorprobe._command import run_command


def check_config(capfd, output, *arguments):
    capfd.readouterr()
    status = run_command(["check-config", *map(str, arguments), "-o", str(output)])
    return Answer(status, *capfd.readouterr(), output)


def findings(answer):
    """Each one's name and effect."""
    return {finding["name"]: finding["effect"] for finding in answer.summary["findings"]}


def stored(path, rank=0):
    with zipfile.ZipFile(path) as snapshot:
        return json.loads(snapshot.read(f"rank{rank}.json"))


def settings(path, item):
    return {entry["name"]: entry["value"] for entry in stored(path).get(item, [])}


def sheet(answer, name):
    header, *rows = openpyxl.load_workbook(answer.folder / "result.xlsx")[name].values
    return [dict(zip(header, row, strict=True)) for row in rows]


def all_bytes(*paths):
    """Of files and folders, with zips and workbooks unpacked."""
    content = b""
    for file in [one for path in paths for one in (path.iterdir() if path.is_dir() else [path])]:
        content += file.read_bytes()
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as packed:
                content += b"".join(packed.read(name) for name in packed.namelist())
    return content
