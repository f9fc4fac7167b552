"""Reads result tables, ours or msprobe's, and holds their cells against each other."""

import csv
import math

import openpyxl

VERDICTS = ("Result", "Accuracy Reached or Not", "Err_message")


def only(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def read_table(path):
    if path.suffix == ".csv":
        with path.open(newline="") as file:
            return list(csv.DictReader(file))
    header, *rows = openpyxl.load_workbook(path).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def are_equal(ours, theirs):
    ours, theirs = (str(cell).strip() for cell in (ours, theirs))
    if ours == theirs or {ours, theirs} == {"0", "0.0%"}:
        return True
    try:
        numbers = [float(cell.removesuffix("%")) for cell in (ours, theirs)]
    except ValueError:
        return False
    is_alike = ours.endswith("%") == theirs.endswith("%")
    return is_alike and (math.isclose(*numbers, rel_tol=1e-9) or all(map(math.isnan, numbers)))


def differing_cells(ours, theirs, skipped=()):
    """Those of their rows and columns, but for the verdicts."""
    by_name = {row["NPU Name"]: row for row in ours}
    return [
        (row["NPU Name"], column, cell, by_name.get(row["NPU Name"], {}).get(column))
        for row in theirs
        for column, cell in row.items()
        if column not in (*VERDICTS, *skipped)
        and not are_equal(by_name.get(row["NPU Name"], {}).get(column, "no cell"), cell)
    ]
