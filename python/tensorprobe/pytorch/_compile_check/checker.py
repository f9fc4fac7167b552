"""msprobe's interface to the check."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable
from numbers import Real
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from tensorprobe import _core
from tensorprobe._paths import StrPath
from tensorprobe._refusal import Unchecked, first_line
from tensorprobe.pytorch._compile_check.backend import Backend
from tensorprobe.pytorch._compile_check.calls import Settings
from tensorprobe.pytorch._compile_check.forwards import Forward, plainly, with_cast
from tensorprobe.pytorch._compile_check.generators import Generators
from tensorprobe.pytorch._compile_check.installation import Installation
from tensorprobe.pytorch._compile_check.judgement import Judgement, Values
from tensorprobe.pytorch._compile_check.noise import Survey
from tensorprobe.pytorch._compile_check.results import (
    FAIL,
    WARN,
    CompareResult,
    TensorDiff,
    in_core,
)
from tensorprobe.pytorch._compile_check.selection import Chosen, Selection, children_at
from tensorprobe.pytorch._compile_check.whole_runs import LOSS_KEY, Tracer
from tensorprobe.pytorch._host import on_host, place_in_job
from tensorprobe.pytorch._replay.live import device_of

_Module = TypeVar("_Module", bound=nn.Module)
_Types = type[nn.Module] | Iterable[type[nn.Module]]


def _require_module(value: object, name: str) -> None:
    if not isinstance(value, nn.Module):
        raise TypeError(f"{name} must be a torch.nn.Module, not {type(value).__name__}")


def _of_types(model: nn.Module, module_types: _Types) -> list[nn.Module]:
    _require_module(model, "model")
    kinds = tuple(module_types) if isinstance(module_types, Iterable) else (module_types,)
    if not all(isinstance(kind, type) for kind in kinds):
        raise TypeError(f"module_types must be classes, not {module_types!r}")
    return [module for module in model.modules() if isinstance(module, kinds)]


def _scalar(loss: object) -> Tensor:
    if isinstance(loss, Real):
        return torch.tensor(float(loss), dtype=torch.float64)
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        what = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise TypeError(f"the loss must be one number, not of {what}")
    return on_host(loss).reshape(())


def _copy(model: nn.Module, chosen: Chosen) -> tuple[nn.Module, Chosen]:
    # A tensor that an earlier step left on a module, with its graph, refuses to be copied.
    memo: dict[int, Any] = {
        id(value): value.detach().clone()
        for module in model.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        twin = copy.deepcopy(model, memo)
    except Exception as error:
        raise ValueError(
            f"compare needs a copy of the model, which failed ({first_line(error)}). "
            "Use install and collect."
        ) from error
    modules = {name: memo[id(module)] for name, module in chosen.modules.items()}
    return twin, Chosen(modules, chosen.notes)


class PrecisionChecker:
    """Names the module whose compiled result departs from eager, forward or backward.

    checker = PrecisionChecker()
    checker.wrap_by_policy(model, (Block,))
    checker.install(model)
    loss = train_on(batch)
    checker.report(checker.collect(loss))
    """

    def __init__(
        self,
        backend: str | Callable[..., Any] = "inductor",
        threshold: float | None = None,
        dump_graphs: bool = False,
        graph_dir: StrPath = "./graph_dump",
        cast_dtype: torch.dtype | None = None,
        capture_input: bool = True,
        single_pass: bool = True,
    ) -> None:
        if not isinstance(backend, str) and not callable(backend):
            raise TypeError(f"backend must be a name or a function, not {type(backend).__name__}")
        if threshold is not None and not (isinstance(threshold, int | float) and threshold >= 0):
            raise ValueError(f"threshold must be None or a number from 0 up, not {threshold!r}")
        if cast_dtype not in (None, torch.float16, torch.bfloat16, torch.float32):
            raise ValueError(f"cast_dtype must be torch.bfloat16 or float16, not {cast_dtype!r}")
        self.backend, self.threshold, self.cast_dtype = backend, threshold, cast_dtype
        self.dump_graphs, self.graph_dir = dump_graphs, graph_dir
        self.capture_input, self.single_pass = capture_input, single_pass
        self._backend = Backend(backend, Path(graph_dir).absolute() if dump_graphs else None)
        self._selection = Selection()
        self._installation: Installation | None = None
        self._loss = math.nan
        self._step = 0

    def wrap(self, module: _Module, name: str | None = None) -> _Module:
        """Mark a module to be compiled and checked. `name` replaces its path in the results."""
        _require_module(module, "module")
        self._selection.mark(module, None if name is None else str(name))
        return module

    def wrap_by_policy(self, model: _Module, module_types: _Types) -> _Module:
        """Mark each module of these classes."""
        for module in _of_types(model, module_types):
            self._selection.mark(module)
        return model

    def wrap_all_children(self, model: _Module, depth: int = 1) -> _Module:
        """Mark the modules `depth` levels below the direct children. Containers are no level."""
        _require_module(model, "model")
        if not isinstance(depth, int) or depth < 0:
            raise ValueError(f"depth must be an integer from 0 up, not {depth!r}")
        is_parallel = isinstance(model, nn.parallel.DistributedDataParallel)
        for module in children_at(model.get_submodule("module") if is_parallel else model, depth):
            self._selection.mark(module)
        return model

    def ignore(self, module: _Module) -> _Module:
        """Leave a module, and those inside it, eager and unchecked."""
        _require_module(module, "module")
        self._selection.ignore(module)
        return module

    def ignore_by_policy(self, model: _Module, module_types: _Types) -> _Module:
        """Ignore each module of these classes."""
        for module in _of_types(model, module_types):
            self._selection.ignore(module)
        return model

    def install(self, model: _Module) -> _Module:
        """Compile the marked modules in place, and check their calls until `uninstall`."""
        chosen = self._chosen(model)
        self._installation = self._installation or Installation(self._settings())
        self._installation.add(chosen)
        return model

    def uninstall(self) -> None:
        """Make all installed modules eager again. `collect` still gives what was found."""
        if self._installation is not None:
            self._installation.remove()

    def record_loss(self, loss: Tensor | float) -> None:
        """For the next `collect`."""
        self._loss = float(_scalar(loss))

    def collect(self, loss: Tensor | float | None = None) -> CompareResult:
        """What was found since the last `collect`. Call it after the backward pass."""
        if self._installation is None:
            raise RuntimeError("collect needs install(model) first")
        if loss is not None:
            self.record_loss(loss)
        loss, self._loss = self._loss, math.nan
        return self._result(math.nan, loss, self._installation.take_rows())

    def compare(self, fn: Callable[[Any], Tensor | float], model: nn.Module) -> CompareResult:
        """Check `fn(copy of model)`, which runs forward and backward and returns the loss."""
        chosen = self._chosen(model)
        generators = Generators(model.parameters())
        start = generators.states()
        twin, marked = _copy(model, chosen)
        tracer = Tracer(self.capture_input)
        installation = Installation(self._settings())
        try:
            installation.add(marked, None if self.single_pass else tracer)
            loss = tracer.trace[LOSS_KEY] = _scalar(fn(twin))
            rows = installation.take_rows()
        finally:
            installation.remove()
        if self.single_pass:
            return self._result(math.nan, float(loss), rows)
        del twin, marked, installation

        def rerun(mode: Survey) -> Values:
            with generators.at(start):
                return self._eager_pass(fn, *_copy(model, chosen), mode)

        try:
            judgement = Judgement(rerun, device_of(list(model.parameters())))
        except Unchecked as refusal:
            raise ValueError(f"two passes are not possible: {refusal} Use single_pass.") from None
        is_explained = any(row.status in (FAIL, WARN) for row in rows)
        rows += tracer.rows(judgement, self.threshold or 0, is_explained)
        return self._result(float(judgement.eager[LOSS_KEY]), float(loss), rows)

    def report(
        self,
        result: CompareResult,
        csv_path: StrPath | None = None,
        *,
        summary_path: StrPath | None = None,
    ) -> None:
        """Print a result, and write its table and its summary.json where there is a path."""
        table, summary = (Path(path) if path else None for path in (csv_path, summary_path))
        print(in_core(result).report(table, summary), end="")

    def _settings(self) -> Settings:
        is_narrow = self.cast_dtype != torch.float32
        return Settings(self._backend, self.threshold or 0, self.cast_dtype if is_narrow else None)

    def _chosen(self, model: nn.Module) -> Chosen:
        _require_module(model, "model")
        chosen = self._selection.within(model)
        if not chosen.modules:
            _core.warn("No module of this model is marked, so nothing will be checked. See wrap.")
        return chosen

    def _eager_pass(
        self, fn: Callable[[Any], object], twin: nn.Module, marked: Chosen, mode: Survey
    ) -> Values:
        tracer = Tracer(self.capture_input)
        for name, module in marked.modules.items():
            run = with_cast(module, self._settings().cast_dtype, plainly(module))
            module.forward = Forward(module, tracer.around(name, module, run))
        with torch.compiler.set_stance("force_eager"), mode:
            loss = fn(twin)
        return tracer.trace | {LOSS_KEY: _scalar(loss)}

    def _result(self, eager: float, compiled: float, rows: list[TensorDiff]) -> CompareResult:
        self._step += 1
        return CompareResult(
            eager, compiled, rows, self.cast_dtype, self._step - 1, rank=place_in_job()[0]
        )
