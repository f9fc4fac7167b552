"""Records clean and faulty pairs of runs, compares them, and counts the right answers."""

import argparse
import json
import sys
import tempfile
import warnings
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "python"))

from scoring import report, score

SETS = ("tuning", "held_out", "pretrained")


def record_trials(options):
    import torch
    import transformers

    import architectures
    from trials import clean_trials, fault_trials

    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    for name in options.only or getattr(architectures, options.set.upper()):
        for seed in options.seeds:
            if options.steps:
                yield from clean_trials(options.out, name, seed, options.steps)
            if options.faults:
                yield from fault_trials(options.out, name, seed, options.faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=SETS)
    parser.add_argument("--only", nargs="+", metavar="ARCHITECTURE")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--steps", type=int, default=10, help="of each clean pair; 0 for none")
    parser.add_argument("--faults", type=int, default=16, help="for each architecture and seed")
    parser.add_argument("--out", type=Path, help="keep the recordings here")
    parser.add_argument("--again", action="store_true", help="only compare what --out holds")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        options.out = (options.out or Path(scratch)).resolve()
        options.out.mkdir(parents=True, exist_ok=True)
        index = options.out / "trials.jsonl"
        scored = []
        if options.again:
            trials = map(json.loads, index.read_text().splitlines())
            wanted = (t for t in trials if not options.only or t["architecture"] in options.only)
            scored = [score(trial) for trial in wanted]
        else:
            for trial in record_trials(options):
                with index.open("a") as file:
                    print(json.dumps(trial), file=file)
                scored.append(score(trial))
    return report(scored)


if __name__ == "__main__":
    sys.exit(main())
