"""Usage: scaled_dump.py SOURCE RESULT COPIES [FORM]. Repeats the records of msprobe's rank folder.

FORM `flat` leaves out the modules. `thinned` also drops or renames a third of the calls, and
`shuffled` puts them in random order.
"""

import json
import random
import re
import sys
from pathlib import Path

COUNTER = re.compile(r"\.(\d+)\.(forward|backward)$")


def in_copy(name: str | None, copy: int) -> str | None:
    if name and name.startswith("Module."):
        return f"Module.copy{copy}.{name.removeprefix('Module.')}"
    return name and COUNTER.sub(lambda m: f".{int(m[1]) + copy * 100_000}.{m[2]}", name)


def main() -> None:
    source, result, copies = Path(sys.argv[1]), Path(sys.argv[2]), range(int(sys.argv[3]))
    form, rng = sys.argv[4] if sys.argv[4:] else "", random.Random(0)
    dump, tree, stacks = (
        json.loads((source / f"{name}.json").read_text()) for name in ("dump", "construct", "stack")
    )
    bodies = {name: json.dumps(body) for name, body in dump.pop("data").items()}
    if form:
        bodies = {name: body for name, body in bodies.items() if not name.startswith("Module.")}
        tree, dump["level"] = {}, "L1"
    records = [(in_copy(name, copy), body) for copy in copies for name, body in bodies.items()]
    if form == "thinned":
        kept = (record for record in records if rng.random() > 1 / 6)
        records = [(f"Other{name}" if rng.random() < 0.2 else name, body) for name, body in kept]
    if form == "shuffled":
        rng.shuffle(records)

    result.mkdir(parents=True, exist_ok=True)
    data = ",\n".join(f'"{name}": {body}' for name, body in records)
    (result / "dump.json").write_text(f'{json.dumps(dump)[:-1]}, "data": {{{data}}}}}')
    tree = {in_copy(name, c): in_copy(parent, c) for c in copies for name, parent in tree.items()}
    (result / "construct.json").write_text(json.dumps(tree))
    for entry in stacks.values():
        entry[0] = [in_copy(name, copy) for copy in copies for name in entry[0]]
    (result / "stack.json").write_text(json.dumps(stacks))


if __name__ == "__main__":
    main()
