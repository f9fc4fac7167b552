"""A warning that a loop would otherwise print at every step."""

from tensorprobe import _core


class WarnOnce:
    def __init__(self) -> None:
        self._said: set[str] = set()

    def __call__(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            _core.warn(message)
