"""check-ops replays real models, and fails none of their sound operators."""

import pytest
import torch

from checks import table, warm_check
from jobs import Job
from recordings import capturing
from tensorprobe._debugger import Start

PRECISIONS = (
    {},
    {"weights": torch.bfloat16},
    {"weights": torch.float16},
    {"autocast": torch.bfloat16},
    {"autocast": torch.float16},
)
NOTHING_TO_CHECK = {"Its result is random.", "Its result is uninitialised."}


@pytest.mark.parametrize(
    ("architecture", "task"),
    [
        *((name, "tensor") for name in ("llama", "bert", "resnet", "mixtral", "lstm")),
        *((name, "statistics") for name in ("gpt2", "vit")),
    ],
)
def test_sound_operators_pass_in_each_precision(architecture, task, tmp_path):
    if architecture == "mixtral" and not hasattr(torch, "_grouped_mm"):
        pytest.skip("this PyTorch has no grouped_mm, so transformers uses an operator of its own")
    with capturing(tmp_path / "dump", level="L1", task=task) as capture:
        for precision in PRECISIONS:
            job = Job(architecture, **precision)
            capture.start(Start(job.model, 0))
            job.run_step(0)
            capture.stop()
            capture.step()
    answer = warm_check(tmp_path / "dump", tmp_path / "out").passes()
    rows = table(answer.folder, "accuracy_checking_result")
    assert {row["Step"] for row in rows} == set("01234")
    assert {row["Message"] for row in rows if row["Forward Result"] != "passed"} <= NOTHING_TO_CHECK
    assert answer.summary["coverage"]["backward"] > len(rows) / 4
