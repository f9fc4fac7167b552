import gc
from pathlib import Path

import pytest
import torch

from chromium import chromium
from report_page import Report
from tensorprobe import _core

ROOT = Path(__file__).resolve().parents[2]

torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # Collections then skip the millions of objects that the imports have made.


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(params=_core.instruction_sets())
def instruction_set(request):
    _core.use_instruction_set(request.param)
    yield request.param
    _core.use_instruction_set("")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def open_report(browser):
    """Each page must also get through its test without an error, or a request for anything."""
    reports = []

    def open_report(folder, fragment="", **options):
        reports.append(Report(browser, folder / "report.html", fragment, **options))
        return reports[-1]

    yield open_report
    for report in reports:
        report.page.close()
    assert [trouble for report in reports for trouble in report.troubles] == []
