"""Finds what a record of MindSpore's names: only an operator that has a reference."""

from __future__ import annotations

import re

from tensorprobe._mindspore_names import COMMUNICATES, JUDGED_OUTPUTS, RANDOM, UNINITIALISED
from tensorprobe._refusal import LeftOut, Unchecked
from tensorprobe.pytorch import _references
from tensorprobe.pytorch._references.mindspore import DIFFERENTIATED, REFERENCES
from tensorprobe.pytorch._replay.operators import Operator
from tensorprobe.pytorch._replay.request import Message, tensors_described

# msprobe names only a prefix.
_PLACES = {
    "Functional": "ops",
    "Mint": "mint",
    "MintFunctional": "mint.nn.functional",
    "Primitive": "ops",
    "Tensor": "Tensor",
}
_INNER = re.compile(
    r"mindspore\.ops\.(?:functional_overload\.(\w+)|auto_generate\.gen_ops_def\.(\w+)_ext)"
)
_NAME = re.compile(r"mindspore(\.[A-Za-z_]\w*)+", re.ASCII)


def knows(name: str) -> bool:
    """Whether an allow or deny list may have it."""
    places = [name, _qualified(name), *(f"mindspore.{one}.{name}" for one in _PLACES.values())]
    return any(place in REFERENCES or _references.find(place) for place in places)


def find(request: Message) -> Operator:
    """Its `source` is its name in MindSpore, unless it comes with a kernel of the user's."""
    qualified, subject = request["operator"], request["subject"]
    prefix, name = subject.partition(".")[0], subject.rpartition(".")[2]
    source = _public(qualified) if qualified else _qualified(subject)
    # A dump may come from anyone. The user vouches for an operator by its full name.
    if given := _references.find(source):
        is_named = given.kernel is None and bool(_NAME.fullmatch(source))
        return Operator(name, given.kernel, given.function, source if is_named else None)
    is_known = source in REFERENCES
    if given := _references.find(subject) or _references.find(name):
        is_named = given.kernel is None and is_known
        return Operator(name, given.kernel, given.function, source if is_named else None)
    if qualified is None and name.startswith("dropout"):
        raise LeftOut("msprobe turns it off while it records.")
    if is_known:
        judged = JUDGED_OUTPUTS.get(name), DIFFERENTIATED.get(name)
        return Operator(name, None, REFERENCES[source], source, *judged)
    if prefix == "Jit":
        raise Unchecked("It is compiled, and the operators inside it were not recorded.")
    if prefix in _PLACES and source.startswith("mindspore."):
        for names, reason in (
            (COMMUNICATES, "It is a collective."),
            (RANDOM, "Its result is random."),
            (UNINITIALISED, "Its result is uninitialised."),
        ):
            if names.fullmatch(name):
                raise LeftOut(reason)
        if request["outputs"] and not tensors_described(request["outputs"]):
            raise LeftOut("It gives no tensor.")
    elif request["has_insides"]:
        raise LeftOut("The calls inside it are checked in its place.")
    raise Unchecked("It has no reference. Register one, in a module given with --import.")


def _public(qualified: str) -> str:
    """Layers call some of mint's functions under the names that they have inside MindSpore."""
    if (inner := _INNER.fullmatch(qualified)) is None:
        return qualified
    names = (
        f"mindspore.{place}.{inner[1] or inner[2]}" for place in ("mint", "mint.nn.functional")
    )
    return next((name for name in names if name in REFERENCES), qualified)


def _qualified(subject: str) -> str:
    prefix, name = subject.partition(".")[0], subject.rpartition(".")[2]
    return f"mindspore.{_PLACES[prefix]}.{name}" if prefix in _PLACES else subject
