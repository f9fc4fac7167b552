"""Writes series as msprobe's monitor does, and runs `trend`."""

import csv

import numpy as np

from recordings import Answer, run

NAMES = ["embed.weight", "blocks.0.fc.weight", "blocks.1.fc.weight", "head.weight"]
HEADER = ["vpp_stage", "name", "step", "norm", "shape", "dtype"]


def trend(output, *arguments):
    done = run("trend", *arguments, "-o", output)
    return Answer(done.returncode, done.stdout, done.stderr, output)


def places(answer):
    return [(it["kind"], it["step"], it["rank"], it["name"]) for it in answer.summary["findings"]]


def healthy(steps=60, ranks=1, seed=0, names=NAMES):
    """Norms by rank, step and series."""
    return np.random.default_rng(seed).uniform(1, 1.5, (ranks, steps, len(names)))


def write_run(folder, kinds, *, names=NAMES, time="Mar01_10-00-00", first=0, steps_per_file=25):
    """`kinds` has the norms of each kind. NaN is written as it is."""
    for kind, norms in kinds.items():
        for rank, own in enumerate(norms):
            rank_folder = folder / f"{time}-rank{rank}-0a1b2c3d"
            rank_folder.mkdir(parents=True, exist_ok=True)
            for start in range(0, len(own), steps_per_file):
                steps = f"{first + start}-{first + start + steps_per_file - 1}"
                with (rank_folder / f"{kind}_{steps}.csv").open("w", newline="") as file:
                    rows = [
                        [0, name, step, round(float(norm), 6), "[4, 4]", "torch.float32"]
                        for step, row in enumerate(own[start:][:steps_per_file], first + start)
                        for name, norm in zip(names, row, strict=True)
                    ]
                    csv.writer(file).writerows([HEADER, *rows])
    return folder


def write_probe(folder, gradients):
    """`gradients` has each step's arrays by name. The level is L2, with the bound 0."""
    header = ["param_name", "(-inf, 0]", "(0, inf)", "=0", "max", "min", "norm", "shape"]
    for step, arrays in enumerate(gradients):
        (folder / f"rank0/step{step}").mkdir(parents=True)
        rows = []
        for name, it in arrays.items():
            np.save(folder / f"rank0/step{step}/{name}.npy", it > 0)
            shares = [(it <= 0).mean(), (it > 0).mean(), (it == 0).mean()]
            rows.append([name, *shares, it.max(), it.min(), np.linalg.norm(it), list(it.shape)])
        with (folder / f"rank0/grad_summary_{step}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([header, *rows])
    return folder
