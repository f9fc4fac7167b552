"""The sketch of docs/sketch.md in plain PyTorch operators, for any device.

It needs no atomics, no index as large as the tensor, and no float64 unless the dtype does. Run it
to print the test vectors.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

BUCKETS, ROWS = 32, 128
TILE = ROWS * BUCKETS
SEED = 54


def _signed(number: int) -> int:
    return number - 2**64 if number >= 2**63 else number


def _shift_right(bits: Tensor, count: int) -> Tensor:
    return (bits >> count) & (2 ** (64 - count) - 1)


def splitmix(keys: Tensor) -> Tensor:
    """The hash, as the bits of an int64. Its arithmetic wraps around, as it must here."""
    bits = SEED + (keys + 1) * _signed(0x9E3779B97F4A7C15)
    bits = (bits ^ _shift_right(bits, 30)) * _signed(0xBF58476D1CE4E5B9)
    bits = (bits ^ _shift_right(bits, 27)) * _signed(0x94D049BB133111EB)
    return bits ^ _shift_right(bits, 31)


def _scramble(values: Tensor, hashes: Tensor, masks: Tensor) -> Tensor:
    """Sign the last axis by the bits of a hash, and move entry i to i ^ mask."""
    lanes = torch.arange(BUCKETS, device=values.device)
    signs = 1 - 2 * ((hashes[:, None] >> lanes) & 1).to(values.dtype)
    return (values * signs).gather(-1, (lanes ^ masks[:, None]).expand_as(values))


def sketch(tensor: Tensor) -> Tensor:
    values = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    is_wide = values.element_size() > (4 if values.is_floating_point() else 1)
    low = -64512.0 if values.dtype == torch.float16 else -(2.0**99)
    flat = values.reshape(-1).to(torch.float64 if is_wide else torch.float32)
    flat = torch.where((flat > low) & (flat < 2.0**99), flat, 0)
    tiles = F.pad(flat, (0, -len(flat) % TILE)).view(-1, ROWS, BUCKETS)

    hashes = splitmix(torch.arange(ROWS + len(tiles), device=tensor.device))
    row_hashes, tile_hashes = hashes[:ROWS], hashes[ROWS:]
    as_unsigned = (row_hashes ^ -(2**63)).view(
        -1, BUCKETS
    )  # Flipping the top bit keeps that order.
    row_masks = as_unsigned.argsort(-1).argsort(-1).view(-1)

    partial_sums = _scramble(tiles, row_hashes, row_masks).sum(1)
    return _scramble(partial_sums, tile_hashes, _shift_right(tile_hashes, 59)).sum(0)


def main() -> None:
    for index in (0, 1, 31, 32, 33, 4095, 4096, 4097, 1_000_000):
        buckets = sketch(F.one_hot(torch.tensor(index)).float())
        print(f"| {index} | {buckets.abs().argmax()} | {buckets.sum():+.0f} |")
    for count in (12, 10_000):
        values = torch.arange(count) % 13 - 2.5
        print(f"n = {count}:", *(f"{bucket + 0.0:g}" for bucket in sketch(values)))


if __name__ == "__main__":
    main()
