"""Attributes that are replaced while recording, and put back afterwards."""

_ABSENT = object()


class Patches:
    def __init__(self) -> None:
        self._undo: list[tuple[object, str, object, object]] = []

    def set(self, owner: object, name: str, replacement: object) -> None:
        self._undo.append((owner, name, vars(owner).get(name, _ABSENT), replacement))
        setattr(owner, name, replacement)

    def restore(self) -> None:
        """Undo all, except where somebody has since patched over ours and may be calling it."""
        while self._undo:
            owner, name, original, replacement = self._undo.pop()
            if vars(owner).get(name) is not replacement:
                continue
            if original is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, original)
