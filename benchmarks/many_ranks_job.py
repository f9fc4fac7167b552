"""Makes the dumps of a large job out of the few ranks that parallel_decoder.py records.

Every data-parallel replica but the faulty one is a copy of the sound one, in which each tensor that
depends on the batch is scaled by a factor of the replica's own. Sketches are linear, and the
factors average 1, so the output of each all-reduce is still the sum of its inputs. The weights, and
all that follows the data-parallel all-reduce, are the same on every replica, as in a real job.
"""

import base64
import json
import math
import operator
import re
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

STATISTICS = ("Max", "Min", "Mean", "Norm")
COMPACT = (",", ":")
# In the JSON text, "@7" is the place of the seventh value that differs from rank to rank.
HOLE = re.compile(r'"@(\d+)"')
RANK, FOLDER, TENSOR_GROUP, GROUP_ID, FIRST_FIGURE = range(5)


def objects_in(value: object) -> Iterator[dict]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from objects_in(item)


def sketch_of(value: dict) -> str:
    """Empty unless it is a float tensor whose values are all finite."""
    sketch = value.get("tensorprobe", {}).get("sketch", "")
    return sketch if sketch.startswith("f32:") and math.isfinite(value["Norm"]) else ""


def id_of(group: list[int]) -> str:
    return f"{zlib.crc32(str(group).encode()):08x}"


class Template:
    """One recorded rank. `twin` is the folder of the rank with its weights and another batch."""

    def __init__(self, folder: Path, twin: Path, groups: np.ndarray) -> None:
        dump, other = (json.loads((path / "dump.json").read_text()) for path in (folder, twin))
        self.folder = folder
        self.set_places(dump, groups)
        common = {sketch_of(value) for value in objects_in(other["data"])} | {""}
        numbers: dict[tuple, int] = {}
        for value in objects_in(dump["data"]):
            if (sketch := sketch_of(value)) in common:
                continue
            number = numbers.setdefault((sketch, *map(value.get, STATISTICS)), len(numbers))
            holes = [f"@{FIRST_FIGURE + 5 * number + at}" for at in range(5)]
            value.update(zip(STATISTICS, holes[:4], strict=True))
            value["tensorprobe"]["sketch"] = holes[4]
        self.statistics = np.array([figures[1:] for figures in numbers])
        packed = b"".join(base64.b64decode(figures[0][4:]) for figures in numbers)
        self.sketches = np.frombuffer(packed, "<f4").reshape(len(numbers), -1).astype(float)

        text = json.dumps(dump, separators=COMPACT)
        self.parts = HOLE.split(text)
        self.fill = operator.itemgetter(*map(int, self.parts[1::2]))

    @staticmethod
    def set_places(dump: dict, groups: np.ndarray) -> None:
        header, tensor_ranks = dump["tensorprobe"], groups.shape[1]
        column = header["rank"] % tensor_ranks
        data_group = list(range(column, header["world_size"], tensor_ranks))
        true_group = groups[:, column].tolist()
        header.update(step=0, rank=f"@{RANK}", world_size=groups.size)
        if dump["dump_data_dir"]:
            dump["dump_data_dir"] = f"@{FOLDER}"
        for value in objects_in(dump["data"]):
            for key in ("group", "group_ranks"):
                if isinstance(value.get(key), list):
                    is_data = value[key] == data_group
                    value[key] = true_group if is_data else f"@{TENSOR_GROUP}"
                    if "group_id" in value:
                        value["group_id"] = id_of(true_group) if is_data else f"@{GROUP_ID}"

    def write(self, folder: Path, rank: int, tensor_group: list[int], factor: float) -> None:
        statistics = self.statistics * factor
        statistics[:, :2] = statistics[:, :2].astype(np.float32)
        sketches = (self.sketches * factor).astype("<f4")
        places = (rank, str(folder), tensor_group, id_of(tensor_group))
        values = [json.dumps(place, separators=COMPACT) for place in places]
        for figures, sketch in zip(statistics.tolist(), sketches, strict=True):
            values += map(repr, figures)
            values.append(f'"f32:{base64.b64encode(sketch).decode()}"')
        self.parts[1::2] = self.fill(values)
        folder.mkdir(parents=True)
        (folder / "dump.json").write_text("".join(self.parts))
        for name in ("stack.json", "construct.json"):
            shutil.copyfile(self.folder / name, folder / name)


def write_run(recorded: Path, run: Path, groups: np.ndarray, faulty_replica: int) -> None:
    """`recorded` is a step folder, and `groups` has the ranks of each replica in a row."""
    replicas, tensor_ranks = groups.shape
    offsets = np.random.default_rng(0).uniform(-0.02, 0.02, replicas - 1)
    factors = np.insert(1 + offsets - offsets.mean(), faulty_replica, 1)
    for column in range(tensor_ranks):
        twins = [recorded / f"rank{column + copy * tensor_ranks}" for copy in range(2)]
        sound, faulty = Template(*twins, groups), Template(*reversed(twins), groups)
        for replica, (group, factor) in enumerate(zip(groups.tolist(), factors, strict=True)):
            template = faulty if replica == faulty_replica else sound
            template.write(run / "step0" / f"rank{group[column]}", group[column], group, factor)
