"""Make the sdist, and from it a wheel for each Python given, with the native libraries inside.

Usage: wheels.py FOLDER [PYTHON ...] [-CSETTING ...]
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from auditwheel.wheeltools import InWheel

ROOT = Path(__file__).resolve().parent.parent
# They leave no library of their own in the wheel.
HEADER_PACKAGES = ("libcli11-dev",)


def run(*command: str | Path, **variables: str) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # It has patchelf.
    subprocess.run(command, check=True, env=os.environ | {"PATH": path} | variables)


def package_of(bundled: Path) -> str:
    """The Debian package of a library, into whose name auditwheel has put a hash."""
    name = re.sub(r"-[0-9a-f]{8}\.", ".", bundled.name, count=1)
    return subprocess.check_output(["dpkg-query", "--search", f"*/{name}"], text=True).split(":")[0]


def add_licences(wheel: Path, target: Path) -> None:
    """The bundled libraries' terms ask for that."""
    with InWheel(wheel, target) as folder:
        (metadata,) = folder.glob("*.dist-info")
        packages = set(map(package_of, folder.glob("tensorprobe.libs/*")))
        (metadata / "licenses").mkdir(exist_ok=True)
        for package in sorted(packages.union(HEADER_PACKAGES)):
            terms = Path("/usr/share/doc", package, "copyright")
            if not terms.exists():
                raise SystemExit(f"{terms} is missing, and the wheel must carry it")
            (metadata / "licenses" / f"{package}.txt").write_bytes(terms.read_bytes())


def make_wheel(sdist: Path, python: str, settings: list[str], output: Path) -> None:
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as name:
        scratch = Path(name)
        if python == sys.executable:
            options = ["wheel", "--no-build-isolation"]
        else:
            options = ["--python", python, "wheel", "--build-constraint", f"{ROOT}/constraints.txt"]
        options += ["--quiet", "--no-deps", "--no-cache-dir", "--wheel-dir", name, *settings]
        # With the same paths as in a checkout, the compiler's cache serves all Pythons and clones.
        options.append("-Cbuild-dir=build/release")
        run(sys.executable, "-m", "pip", *options, sdist, TMPDIR=name, CCACHE_BASEDIR=str(ROOT))
        (bare,) = scratch.glob("*.whl")
        run(sys.executable, "-m", "auditwheel", "repair", "--strip", "-w", scratch / "whole", bare)
        (whole,) = scratch.glob("whole/*.whl")
        add_licences(whole, output / whole.name)
        print(f"Wrote {output / whole.name}")


def main(folder: str, *rest: str) -> None:
    output = Path(folder).resolve()
    run(sys.executable, "-m", "build", "--quiet", "--sdist", "--no-isolation", "-o", output, ROOT)
    sdist = max(output.glob("tensorprobe-*.tar.gz"), key=os.path.getmtime)
    settings = [word for word in rest if word.startswith("-C")]
    for python in [word for word in rest if word not in settings] or [sys.executable]:
        make_wheel(sdist, python, settings, output)


if __name__ == "__main__":
    main(*sys.argv[1:])
