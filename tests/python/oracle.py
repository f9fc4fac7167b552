"""Slow, plain versions of the kernels in float64 NumPy, and random tensors to try them on."""

import math
import zlib
from dataclasses import dataclass

import numpy as np
import torch

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"]
FLOATS = ["float64", "float32", "float16", "bfloat16"]
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "bool"]
COMPLEX = {"complex32": "float16", "bcomplex32": "bfloat16", "complex64": "float32"}
COMPLEX["complex128"] = "float64"
DTYPES = [*FLOATS, *FLOAT8, "float8_e5m3fnu", "hifloat8", *INTEGERS, *COMPLEX]


def _hash(keys):
    with np.errstate(over="ignore"):
        bits = np.uint64(54) + (np.asarray(keys, np.uint64) + 1) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def bucket_and_sign(indices):
    """Straight from docs/sketch.md."""
    indices = np.asarray(indices, np.uint64)
    tile, row, lane = indices // 4096, indices // 32 % 128, indices % 32
    rows = _hash(np.arange(128))
    ranks = [(rows[r // 32 * 32 :][:32] < rows[r]).sum() for r in range(128)]
    middle = lane ^ np.array(ranks, np.uint64)[row]
    tiles = _hash(128 + tile)
    flips = ((rows[row] >> lane) ^ (tiles >> middle)) & 1
    return (middle ^ (tiles >> 59)).astype(int), 1 - 2 * flips.astype(float)


def sketch(values, indices=None):
    flat = np.ravel(values)
    buckets, signs = bucket_and_sign(np.arange(flat.size) if indices is None else np.ravel(indices))
    return np.bincount(buckets, signs * flat, minlength=32)


def left_out_codes(values, dtype):
    low = -64512 if COMPLEX.get(dtype, dtype) == "float16" else -(2.0**99)
    return np.select([np.isnan(values), values <= low, values >= 2.0**99], [2.0, -1.0, 1.0], 0.0)


def norm(values):
    peak = np.abs(values).max(initial=0)
    return peak * np.linalg.norm(np.ravel(values) / peak) if 0 < peak < np.inf else peak


def _hifloat8(byte):
    sign, bits = (-1) ** (byte >> 7), f"{byte & 0x7F:07b}"
    if bits.startswith("0000"):
        return sign * 2.0 ** (int(bits, 2) - 23) if "1" in bits else (0.0, math.nan)[byte >> 7]
    widths = {"11": 4, "10": 3, "01": 2, "001": 1, "0001": 0}
    dot = next(prefix for prefix in widths if bits.startswith(prefix))
    field, mantissa = bits[len(dot) :][: widths[dot]], bits[len(dot) + widths[dot] :]
    exponent = (-1) ** int(field[0]) * int("1" + field[1:], 2) if field else 0
    value = 2.0**exponent * (1 + int(mantissa, 2) / 2 ** len(mantissa))
    return sign * (math.inf if value == 1.5 * 2**15 else value)


def _e5m3(byte):
    exponent, mantissa = divmod(byte, 8)
    value = (bool(exponent) + mantissa / 8) * 2.0 ** (max(exponent, 1) - 15)
    return math.nan if byte == 255 else value


def decode(raw, dtype):
    """Packed bytes to float64. A complex number gives two values."""
    dtype = COMPLEX.get(dtype, dtype)
    if own := {"hifloat8": _hifloat8, "float8_e5m3fnu": _e5m3}.get(dtype):
        return np.array([own(byte) for byte in range(256)])[np.frombuffer(raw, np.uint8)]
    if dtype in INTEGERS or not raw:
        return np.frombuffer(raw, dtype if raw else float).astype(float)
    return torch.frombuffer(bytearray(raw), dtype=getattr(torch, dtype)).double().numpy()


@dataclass
class Sample:
    """A strided array of opaque items, so that NumPy need not know the dtype."""

    dtype: str
    items: np.ndarray

    @property
    def view(self):
        strides = [stride // self.items.itemsize for stride in self.items.strides]
        return self.items.ctypes.data, self.dtype, list(self.items.shape), strides

    @property
    def values(self):
        return decode(self.items.tobytes(), self.dtype)

    @property
    def crc(self):
        return zlib.crc32(self.items.tobytes())


def random_items(rng, dtype, count):
    part = COMPLEX.get(dtype, dtype)
    parts = 2 if dtype in COMPLEX else 1
    if part in FLOATS:
        info = torch.finfo(getattr(torch, part))
        scale = rng.choice([1, 1, 1, 100, 1e-4, info.tiny * 8, min(info.max / 8, 1e25)])
        values = (rng.standard_normal(count * parts) + rng.choice([0, 0, 2])) * scale
        specials = [np.nan, np.inf, -np.inf, info.min, info.max, 0.0, -0.0, info.tiny / 4]
        for special in rng.choice(specials, rng.choice([0, 0, 1, 3])):
            values[rng.random(values.size) < rng.choice([0.001, 0.4])] = special
        raw = torch.from_numpy(values).to(getattr(torch, part)).view(torch.uint8).numpy()
    elif dtype == "bool":
        raw = rng.integers(2, size=count, dtype=np.uint8)
    elif dtype in INTEGERS:
        info = np.iinfo(dtype)
        bounds = (info.min, info.max) if rng.random() < 0.5 else (0, 100)
        raw = rng.integers(*bounds, size=count, dtype=dtype, endpoint=True)
    else:
        allowed = np.arange(256, dtype=np.uint8)
        if rng.random() < 0.7:
            allowed = allowed[np.isfinite(decode(allowed.tobytes(), dtype))]
        raw = rng.choice(allowed, count)
    return raw.view(f"V{raw.nbytes // count}")


def random_shape(rng):
    if rng.random() < 0.2:
        return [(), (0,), (3, 0, 2), (1,), (4096,), (4097,), (64, 128)][rng.integers(7)]
    rank = rng.integers(1, 5)
    return tuple(rng.integers(1, int(60_000 ** (1 / rank)) + 1, size=rank))


def random_sample(rng, dtype, shape):
    """Contiguous, or permuted, sliced, reversed and broadcast at random."""
    if rng.random() < 0.3 or not shape:
        count = math.prod(shape)
        return Sample(dtype, random_items(rng, dtype, count + 1)[1:].reshape(shape))
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1, 0], len(shape))
    stored = [max(1, shape[axis] * abs(step)) for axis, step in zip(order, steps, strict=True)]
    items = random_items(rng, dtype, math.prod(stored)).reshape(stored)
    items = items[tuple(slice(None, None, step or 1) for step in steps)]
    return Sample(dtype, np.broadcast_to(items.transpose(np.argsort(order)), shape))


def view_of(tensor):
    return tensor.data_ptr(), str(tensor.dtype), list(tensor.shape), list(tensor.stride())
