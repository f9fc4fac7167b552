"""Check that the layers depend one way, and that only `_internals.py` uses private API.

The order of the C++ layers is that of the table in docs/architecture.md.
"""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = ROOT / "python/tensorprobe"
FRAMEWORKS = {"torch": "pytorch", "mindspore": "mindspore"}
ADAPTERS = ("pytorch", "mindspore", "native")
# These choose an adapter for their caller.
ENTRIES = ("_alias", "_demo", "_worker.py", "_torchrun.py", "testing.py")
# MindSpore's calls are judged against references in PyTorch.
BRIDGE = PACKAGE / "pytorch/_replay/mindspore"
# Python's own, and documented.
STANDARD = {"_getframe", "_asdict", "_fields", "_make", "_replace"}


def cpp_faults() -> Iterator[str]:
    table = (ROOT / "docs/architecture.md").read_text().partition("## Layers")[2].split("\n## ")[0]
    layers = re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)
    source = ROOT / "src/tensorprobe"
    for file in sorted(source.glob("*/**/*.*")):
        layer = file.relative_to(source).parts[0]
        if layer not in layers:
            yield f"{file}: docs/architecture.md does not list the layer {layer}"
            continue
        for name in re.findall(r'^#include ["<](.+)[">]', file.read_text(), re.MULTILINE):
            top, _, rest = name.partition("/")
            used = rest.partition("/")[0] if top == "tensorprobe" else ""
            if used in layers[layers.index(layer) + 1 :] or top in ("nanobind", "Python.h"):
                yield f"{file}: the layer {layer} must not include {name}"


def binding_faults() -> Iterator[str]:
    for file in sorted((ROOT / "bindings").rglob("*.*")):
        for name in re.findall(r'(?:Name ?\w*|attr)\("(\w+)"', file.read_text()):
            if is_private(name):
                yield f"{file}: {name} is private API; take it from NAMES in _internals.py"


def imports(tree: ast.AST) -> Iterator[tuple[int, list[str]]]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            yield from ((node.lineno, (prefix + name.name).split(".")) for name in node.names)


def is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("__")


def own_names(trees: list[ast.Module]) -> set[str]:
    """The attributes that our classes and modules define."""
    names = {file.stem for file in PACKAGE.rglob("*")}
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            names.update([node.attr] if is_of_self(node) else [])
    return names


def is_of_self(node: ast.Attribute) -> bool:
    return isinstance(node.value, ast.Name) and node.value.id in ("self", "cls")


def private_uses(tree: ast.AST, known: set[str]) -> Iterator[tuple[int, str]]:
    for line, path in imports(tree):
        if path[0] in FRAMEWORKS and any(map(is_private, path)):
            yield line, ".".join(path)
    for node in ast.walk(tree):
        name = ""
        if isinstance(node, ast.Attribute):
            name = node.attr
        elif isinstance(node, ast.Call) and len(node.args) > 1:
            takes_name = ast.unparse(node.func).endswith(("attr", "patches.set"))
            name = str(getattr(node.args[1], "value", "")) if takes_name else ""
        if is_private(name) and name not in known:
            yield getattr(node, "lineno", 0), name


def python_faults() -> Iterator[str]:
    trees = {file: ast.parse(file.read_text()) for file in sorted(PACKAGE.rglob("*.py"))}
    known = own_names(list(trees.values())) | STANDARD
    for file, tree in trees.items():
        part = file.relative_to(PACKAGE).parts[0]
        for line, path in imports(tree) if part not in ENTRIES else ():
            used = path[1] if path[0] == "tensorprobe" and path[1:] else FRAMEWORKS.get(path[0])
            if used in ADAPTERS and used != part and not file.is_relative_to(BRIDGE):
                yield f"{file}:{line}: {part} must not import {'.'.join(path)}"
        for line, name in private_uses(tree, known) if file.name != "_internals.py" else ():
            yield f"{file}:{line}: {name} is private API, which belongs in _internals.py"


def main() -> int:
    faults = [*cpp_faults(), *binding_faults(), *python_faults()]
    print("\n".join(faults) or "layers: all depend one way")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
