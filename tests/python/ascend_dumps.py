"""Writes Ascend kernel dumps as their format is described, with the tiling done by NumPy."""

import struct
from typing import NamedTuple

import numpy as np

DTYPES = {"float32": 1, "float16": 2, "int8": 3, "int32": 7, "int64": 8, "bool": 11}


class Entry(NamedTuple):
    dtype: int
    layout: int
    shape: tuple
    original: tuple
    data: bytes


def _entry(stored, layout, original):
    return Entry(DTYPES[stored.dtype.name], layout, stored.shape, original, stored.tobytes())


def _split(array, axis, tile):
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % tile)
    padded = np.pad(array, widths, constant_values=99)
    return padded.reshape(*array.shape[:axis], -1, tile, *array.shape[axis + 1 :])


def plain(array):
    return _entry(array, 2, ())


def nc1hwc0(array, tile):
    return _entry(_split(array, 1, tile).transpose(0, 1, 3, 4, 2), 3, array.shape)


def fractal_z(array, tile):
    tiles = _split(_split(array, 1, tile), 0, tile).transpose(2, 4, 5, 0, 1, 3)
    return _entry(tiles.reshape(-1, *tiles.shape[3:]), 4, array.shape)


def fractal_nz(array, tile):
    tiles = _split(_split(array, array.ndim - 1, tile), array.ndim - 2, tile)
    return _entry(np.moveaxis(tiles, -2, -4), 29, array.shape)


def _varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)


def _field(number, value):
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _message(entry, size_field):
    packed = _field(1, b"".join(map(_varint, entry.shape)))
    one_by_one = b"".join(_field(1, extent) for extent in entry.original)
    fields = {1: entry.dtype, 2: entry.layout, 3: packed}
    fields |= {size_field: len(entry.data), size_field + 1: one_by_one}
    return b"".join(_field(*field) for field in fields.items())


def dump_file(inputs, outputs):
    header = _field(1, b"2.0") + _field(2, 1700000000000000)
    header += b"".join(_field(3, _message(entry, 6)) for entry in outputs)
    header += b"".join(_field(4, _message(entry, 5)) for entry in inputs) + _field(6, b"op")
    data = b"".join(entry.data for entry in (*inputs, *outputs))
    return struct.pack("<Q", len(header)) + header + data
