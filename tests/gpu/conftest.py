import pytest
import torch


def pytest_sessionstart():
    if not torch.version.cuda or not torch.cuda.is_available():
        pytest.exit("These tests need an NVIDIA GPU, and PyTorch sees none.", returncode=2)


@pytest.fixture(autouse=True)
def _seeded_and_without_warnings(capfd):
    """Any fallback is a failure here."""
    torch.manual_seed(0)
    yield
    assert "tensorprobe:" not in capfd.readouterr().err
