"""Why a call gets no judgement. The results are those of check/outcome.h."""

from __future__ import annotations

from typing import Any

Side = dict[str, Any]  # What came of a forward or of a backward pass.


class Refusal(Exception):
    result: str

    def side(self) -> Side:
        return {"result": self.result, "message": str(self)}


class LeftOut(Refusal):
    """There is nothing to check."""

    result = "left_out"


class Unchecked(Refusal):
    result = "unchecked"


class Unreadable(Refusal):
    result = "unreadable"


def first_line(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0][:300].rstrip(".: ")
