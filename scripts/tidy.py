"""Run clang-tidy on the project's own sources, and skip those that have passed before.

A pass is remembered by a hash of the configuration, the command, and every project file that the
source includes.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = [ROOT / name for name in ("src", "bindings", "tests/cpp", "tests/fuzz")]
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tensorprobe" / "tidy"
# The one pinned package whose headers are compiled.
NANOBIND = re.findall("nanobind==.*", (ROOT / "constraints.txt").read_text())[0]
# Earlier versions also search the system's headers, and take three times as long. The commands are
# GCC's, and Clang does not know all of its flags.
TIDY = [
    "clang-tidy-22",
    "--quiet",
    "--extra-arg=-Wno-unknown-warning-option",
    "--extra-arg=-Wno-ignored-optimization-argument",
    "--extra-arg=-Wno-error",
]


def included_files(source: Path) -> list[Path]:
    found, unread = {source}, [source]
    while unread:
        file = unread.pop()
        for name in re.findall(r'^#include "(.+)"', file.read_text(), re.MULTILINE):
            for header in (file.parent / name, ROOT / "src" / name):
                if header.exists() and header not in found:
                    found.add(header)
                    unread.append(header)
    return sorted(found)


def check(entry: dict[str, str], build: Path, version: bytes) -> bool:
    source = Path(entry["file"])
    configs = [file for folder in source.parents if (file := folder / ".clang-tidy").exists()]
    digest = hashlib.sha256(version + entry["command"].replace(str(ROOT), "").encode())
    digest.update(" ".join([NANOBIND, *TIDY]).encode())
    for file in (*configs, *included_files(source)):
        digest.update(file.read_bytes())
    passed = PASSES / digest.hexdigest()
    if passed.exists():
        return True
    done = subprocess.run([*TIDY, "-p", build, source], capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    passed.touch()
    return True


def main() -> int:
    build = Path(sys.argv[1])
    entries = [
        entry
        for entry in json.loads((build / "compile_commands.json").read_text())
        if any(Path(entry["file"]).resolve().is_relative_to(folder) for folder in FOLDERS)
    ]
    version = subprocess.check_output([TIDY[0], "--version"])
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda entry: check(entry, build, version), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
