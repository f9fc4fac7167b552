"""Makes `import msprobe` and the command `msprobe` reach tensorprobe, in one environment.

A .pth file puts the folder `_alias` at the end of the import path, so an msprobe that is installed
later still comes first. With force it goes to the front, and msprobe's command is moved aside.
"""

from __future__ import annotations

import importlib.machinery
import shlex
import site
import sys
import sysconfig
from pathlib import Path

_FOLDER = Path(__file__).resolve().with_name("_alias")
_MARK = "# Written by `tensorprobe alias`."


def _paths() -> tuple[Path, Path, Path]:
    """The .pth file, the command, and the place for the command that it has displaced."""
    user_site = site.getusersitepackages()
    is_for_user = site.ENABLE_USER_SITE and _FOLDER.is_relative_to(user_site)
    paths = sysconfig.get_paths("posix_user") if is_for_user else sysconfig.get_paths()
    command = Path(paths["scripts"], "msprobe")
    return (
        Path(paths["purelib"], "tensorprobe-alias.pth"),
        command,
        command.with_suffix(".original"),
    )


def _is_ours(command: Path) -> bool:
    return command.is_file() and _MARK.encode() in command.read_bytes()


def _installed_package() -> str | None:
    others = [entry for entry in sys.path if Path(entry).resolve() != _FOLDER]
    spec = importlib.machinery.PathFinder.find_spec("msprobe", others)
    return None if spec is None else spec.origin


def turn_on(is_forced: bool) -> str:
    hook, command, displaced = _paths()
    has_other_command = command.exists() and not _is_ours(command)
    installed = _installed_package() or (has_other_command and str(command))
    if installed and not is_forced:
        raise ValueError(
            f"msprobe is installed, at {installed}; uninstall it, or hide it with --force"
        )
    line = f"import sys; sys.path.insert({0 if is_forced else 'len(sys.path)'}, {str(_FOLDER)!a})"
    hook.write_text(f"{_MARK}\n{line}\n")
    if has_other_command:
        command.replace(displaced)
    start = shlex.join([sys.executable, str(_FOLDER / "msprobe" / "__main__.py")])
    command.write_text(f'#!/bin/sh\n{_MARK}\nexec {start} "$@"\n')
    command.chmod(0o755)
    return f"`import msprobe` and {command} are now tensorprobe. Undo that with --remove."


def turn_off() -> str:
    hook, command, displaced = _paths()
    was_on = hook.exists() or _is_ours(command)
    hook.unlink(missing_ok=True)
    if _is_ours(command):
        command.unlink()
    if displaced.exists() and not command.exists():
        displaced.replace(command)
    return "The alias is removed." if was_on else "There is no alias in this environment."
