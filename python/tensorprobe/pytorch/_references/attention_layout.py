"""Takes the arguments of fusion attention apart into sequences with the axes (B, N, S, D)."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

_RANKS = {"BSH": 3, "SBH": 3, "BSND": 4, "BNSD": 4, "TND": 3}


@dataclasses.dataclass
class Layout:
    """It checks the arguments, and raises ValueError."""

    name: str
    query_ends: Sequence[int] | Tensor | None
    key_ends: Sequence[int] | Tensor | None

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or self.name.upper() not in _RANKS:
            raise ValueError(f"input_layout must be one of {', '.join(_RANKS)}, not {self.name!r}")
        self.name = self.name.upper()

    def split(
        self, query: Tensor, key: Tensor, value: Tensor, heads: int
    ) -> list[tuple[Tensor, Tensor, Tensor]]:
        """One entry for a batch, or one for each sequence of TND."""
        for title, tensor in (("query", query), ("key", key), ("value", value)):
            if tensor.dim() != _RANKS[self.name]:
                raise ValueError(
                    f"{self.name} needs {_RANKS[self.name]} axes, but {title} has {tensor.dim()}"
                )
        if not isinstance(heads, int) or heads <= 0:
            raise ValueError(f"head_num must be a positive integer, not {heads!r}")
        key_heads = self._key_heads(query, key, value, heads)
        queries = self.split_like_query(query, heads)
        keys, values = (
            self._sequences(self._by_head(one, key_heads), self.key_ends, "actual_seq_kvlen")
            for one in (key, value)
        )
        if len(queries) != len(keys):
            raise ValueError("actual_seq_qlen and actual_seq_kvlen differ in length")
        for q, k, v in zip(queries, keys, values, strict=True):
            _check_shapes(q, k, v, heads)
        return list(zip(queries, keys, values, strict=True))

    def split_like_query(self, tensor: Tensor, heads: int) -> list[Tensor]:
        return self._sequences(self._by_head(tensor, heads), self.query_ends, "actual_seq_qlen")

    def join(self, sequences: Sequence[Tensor]) -> Tensor:
        whole = torch.cat(list(sequences), 2)
        if self.name == "BNSD":
            return whole
        whole = whole.transpose(1, 2)
        if self.name == "SBH":
            return whole.flatten(2).transpose(0, 1)
        return {"BSH": whole.flatten(2), "BSND": whole, "TND": whole[0]}[self.name]

    def _key_heads(self, query: Tensor, key: Tensor, value: Tensor, heads: int) -> int:
        if "H" not in self.name:
            return key.shape[self.name.index("N")]
        size, rest = divmod(query.shape[-1], heads)
        if size == 0 or rest:
            raise ValueError(f"query's {query.shape[-1]} channels do not split into {heads} heads")
        count, rest = divmod(key.shape[-1], size)
        if count == 0 or rest or value.shape[-1] % count:
            widths = f"{key.shape[-1]} and {value.shape[-1]}"
            raise ValueError(
                f"key's and value's {widths} channels do not split into heads of {size}"
            )
        return count

    def _by_head(self, tensor: Tensor, heads: int) -> Tensor:
        if self.name == "BNSD":
            return tensor
        if "H" in self.name:
            tensor = tensor.unflatten(2, (heads, -1))
        if self.name == "SBH":
            tensor = tensor.transpose(0, 1)
        return (tensor[None] if self.name == "TND" else tensor).transpose(1, 2)

    def _sequences(
        self, tensor: Tensor, ends: Sequence[int] | Tensor | None, title: str
    ) -> list[Tensor]:
        if self.name != "TND":
            return [tensor]
        if ends is None:
            raise ValueError(f"TND needs {title}")
        stops = [int(end) for end in ends]
        while len(stops) > 1 and stops[-1] == 0:  # Padding.
            stops.pop()
        lengths = [stop - start for start, stop in itertools.pairwise([0, *stops])]
        if not stops or min(lengths) < 0 or stops[-1] != tensor.shape[2]:
            raise ValueError(f"{title} must rise to the {tensor.shape[2]} tokens, but is {stops}")
        return list(torch.split(tensor, lengths, 2))


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, heads: int) -> None:
    if query.shape[1] != heads:
        raise ValueError(f"head_num is {heads}, but query has {query.shape[1]} heads")
    if key.shape[1] == 0 or heads % key.shape[1]:
        raise ValueError(f"query's {heads} heads are no multiple of key's {key.shape[1]}")
    if query.shape[3] == 0 or query.shape[3] != key.shape[3]:
        sizes = f"{query.shape[3]} and {key.shape[3]}"
        raise ValueError(
            f"the head sizes of query and key must be equal and not 0, but are {sizes}"
        )
    if len(query) != len(key) or key.shape[:3] != value.shape[:3]:
        raise ValueError(
            "query, key and value differ in their batch, or key and value in heads or length"
        )
