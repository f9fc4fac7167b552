import gc
import os
from collections import Counter
from pathlib import Path

import pytest
import torch

from chromium import chromium
from report_page import Report
from tensorprobe import _core

ROOT = Path(__file__).resolve().parents[2]
# Files of few but long tests. If one came last, the other cores would wait for it.
FIRST = ("test_suites.py", "test_installation.py", "test_pretrained.py", "test_how_to.py")

torch.set_num_threads(1)
# For the programs that tests start. With all cores busy, a thread that spins only delays the rest.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would order the files by their counts alone.


def pytest_collection_modifyitems(config, items):
    if hasattr(config, "workerinput"):
        counts = Counter(item.path for item in items)
        items.sort(key=lambda item: (item.path.name not in FIRST, -counts[item.path]))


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


@pytest.fixture(params=["host", "device"])
def host_or_device(request, monkeypatch):
    monkeypatch.setenv("TENSORPROBE_HOST_IS_DEVICE", str(int(request.param == "device")))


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
