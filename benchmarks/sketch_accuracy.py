"""How often the distance of two sketches is within a factor of 2 of that of their tensors."""

import sys
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tensorprobe import _core

Matrix = NDArray[np.float32]
Rng = np.random.Generator

SIDES = {32: 2000, 64: 2000, 128: 1000, 256: 500, 512: 300, 1024: 200, 2048: 100, 4096: 100}


def _some_error(rng: Rng, size: int) -> float | Matrix:
    """Constant in half of the trials: that is what a weak pattern of signs would cancel."""
    return 0.5 if rng.random() < 0.5 else rng.standard_normal(size, np.float32)


def dense_noise(x: Matrix, rng: Rng) -> None:
    x += 0.01 * rng.standard_normal(x.shape, np.float32)


def constant_offset(x: Matrix, rng: Rng) -> None:
    x += rng.uniform(0.01, 1)


def one_element(x: Matrix, rng: Rng) -> None:
    x.flat[rng.integers(x.size)] += 1


def one_row(x: Matrix, rng: Rng) -> None:
    x[rng.integers(x.shape[0])] += _some_error(rng, x.shape[1])


def one_column(x: Matrix, rng: Rng) -> None:
    x[:, rng.integers(x.shape[1])] += _some_error(rng, x.shape[0])


def permutation(x: Matrix, rng: Rng) -> None:
    """Of the rows, of the columns, or by a transposition."""
    kind = rng.integers(3)
    x[...] = x.T.reshape(x.shape) if kind == 2 else x.take(rng.permutation(x.shape[kind]), kind)


FAULTS = (dense_noise, constant_offset, one_element, one_row, one_column, permutation)


def sketch(x: Matrix) -> NDArray[np.float64]:
    return np.array(_core.summarize((x.ctypes.data, "float32", [x.size], [1])).sketch)


def ratios(fault: Callable[[Matrix, Rng], None], side: int, trials: int) -> NDArray[np.float64]:
    """Estimate over truth. Half of the matrices are side by side, and half a little smaller."""
    rng = np.random.default_rng([side, FAULTS.index(fault)])
    values = rng.standard_normal(side * side + trials + 64 * 64, np.float32)
    found = []
    for trial in range(trials):
        bounds = (side // 2, side + 1) if side > 32 else (32, 64)
        rows, columns = rng.integers(*bounds, size=2) if trial % 2 else (side, side)
        golden = values[trial : trial + rows * columns].reshape(rows, columns)
        target = golden.copy()
        fault(target, rng)
        estimate = np.linalg.norm(sketch(target) - sketch(golden))
        target -= golden
        found.append(estimate / np.sqrt(np.einsum("ij,ij->", target, target, dtype=np.float64)))
    return np.array(found)


def share_within_2(found: NDArray[np.float64]) -> float:
    return float(np.mean((found >= 0.5) & (found <= 2)))


def main() -> int:
    print("\nShare of trials within a factor of 2 (target 99%), by the matrix's side")
    print(f"{'':<16}" + "".join(f"{side:>8}" for side in SIDES) + "   range of estimate / truth")
    print(f"{'trials':<16}" + "".join(f"{trials:>8}" for trials in SIDES.values()))
    worst = 1.0
    for fault in FAULTS:
        results = [ratios(fault, side, trials) for side, trials in SIDES.items()]
        shares = [share_within_2(found) for found in results]
        every = np.concatenate(results)
        cells = "".join(f"{share:>8.1%}" for share in shares)
        print(f"{fault.__name__:<16}{cells}   {every.min():.2f} to {every.max():.2f}", flush=True)
        worst = min(worst, *shares)
    return 0 if worst >= 0.99 else 1


if __name__ == "__main__":
    sys.exit(main())
