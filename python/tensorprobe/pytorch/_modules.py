"""Records module calls, and makes each the scope of what runs inside it.

This wraps `Module.__call__`. Global forward hooks would not do: they are not given keyword
arguments before the call, and they run before the user's hooks have had their say on the result.
"""

from __future__ import annotations

from typing import Any

from torch import nn

from tensorprobe._core import Call, Kind
from tensorprobe._patches import Patches
from tensorprobe.pytorch import _internals
from tensorprobe.pytorch._calls import CallMode
from tensorprobe.pytorch._models import Models
from tensorprobe.pytorch._observer import Entry, Observer
from tensorprobe.pytorch._session import Session, qualified_name


class ModuleCalls:
    def __init__(
        self, session: Session, observer: Observer, models: Models, mode: CallMode
    ) -> None:
        self._session = session
        self._observer = observer
        self._models = models
        self._mode = mode

    def install(self, patches: Patches) -> None:
        call_module = nn.Module.__call__
        session = self._session

        @_internals.not_compiled
        def __call__(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if _internals.is_tracing() or not session.is_on or session.is_quiet():
                return call_module(module, *args, **kwargs)
            path = self._models.path_of(module)
            entry = (
                None if path is None else session.guarded(self._enter, module, path, args, kwargs)
            )
            # Modes belong to a thread, and this may be a new one. A compiled module runs without.
            wants_mode = session.recorder.records_calls and not _internals.is_compiled(module)
            had_mode = _internals.set_mode(self._mode, wants_mode)
            try:
                result = self._observer.run(entry, call_module, (module, *args), kwargs)
            finally:
                _internals.set_mode(self._mode, had_mode and session.is_on)
            if path is not None and not session.recorder.records_modules:
                session.guarded(self._note_root, Kind.OUTPUTS, module, path, (result,), {})
            return result

        patches.set(nn.Module, "__call__", __call__)

    def _enter(
        self, module: nn.Module, path: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Entry:
        recorder = self._session.recorder
        # A module's record follows its contents, but a step that dies still needs its inputs.
        self._note_root(Kind.INPUTS, module, path, args, kwargs)
        call = self._begin(Kind.MODULE, module, path)
        if not recorder.records_modules:
            return Entry(call, None, [], [], None)
        entry = self._observer.enter(call, args, kwargs)
        recorder.add_parameters(call, _internals.own_parameters(module))
        return entry

    def _begin(self, kind: Kind, module: nn.Module, path: str) -> Call:
        return self._session.begin(kind, type(module).__name__, qualified_name(type(module)), path)

    def _note_root(
        self,
        kind: Kind,
        module: nn.Module,
        path: str,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> None:
        if self._models.is_root(module):
            call = self._begin(kind, module, path)
            self._session.recorder.add_inputs(call, args, kwargs)
            self._session.recorder.finish(call)
