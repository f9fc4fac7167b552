"""Runs the free benchmark, and reads its tables."""

import csv

import recordings


def flagged(path, run_step, steps=1, model=None, record=recordings.record, **options):
    settings = {"level": "L1", "task": "free_benchmark", "options": options}
    dump = record(path / "dump", model, run_step, steps=steps, **settings)
    assert not list(dump.rglob("dump_error_info.log"))
    rows = []
    for table in sorted(dump.glob("step*/rank0/free_benchmark.csv")):
        with table.open(newline="") as file:
            rows += csv.DictReader(file)
    return rows


def names(rows):
    return [row["api_name"] for row in rows]
