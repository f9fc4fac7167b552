"""Usage: report_ranks.py FOLDER. Records a few of the cases of nan_ranks.py."""

from gloo_ranks import record_cases
from nan_ranks import CASES, RANKS

if __name__ == "__main__":
    names = ("ddp", "ddp_forward", "pipeline", "shifted_pipeline", "subgroup")
    record_cases({name: CASES[name] for name in names}, RANKS)
