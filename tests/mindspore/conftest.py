"""These tests have a pytest run of their own: MindSpore's threads do not survive a fork."""

import gc

import mindspore
import pytest
from mindspore import _c_expression

# Its threads spin while they wait for each other, which makes an operator take milliseconds on a
# busy machine. The programs that run in processes of their own keep them.
_c_expression.disable_multi_thread()


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path_factory, monkeypatch):
    """A graph that fails to compile leaves files in the working folder."""
    monkeypatch.chdir(tmp_path_factory.getbasetemp())


@pytest.fixture(autouse=True)
def _seeded():
    mindspore.set_seed(0)
    mindspore.manual_seed(0)


def pytest_configure(config):
    config.option.loadscopereorder = False


def pytest_collection_modifyitems(items):
    """That file has operators raise inside GradOperation, which leaves MindSpore's grad flag on.

    Each later jit call is then differentiated once more, and save_grad has no second derivative.
    """
    items.sort(key=lambda item: item.path.name == "test_ms_references.py")
