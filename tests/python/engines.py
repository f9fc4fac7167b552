"""Has a PyTorch model stand in for an engine: hooks show its tensors as a native program would."""

import contextlib

import torch

from tensorprobe import _core


def _first_tensor(value):
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return next((found for item in value if (found := _first_tensor(item)) is not None), None)
    return value if isinstance(value, torch.Tensor) else None


@contextlib.contextmanager
def as_engine(
    path, model, *, inputs=True, weights=False, keeps=lambda _name: True, form=None, task=""
):
    """`form` reshapes each tensor, and may also give its place in a larger one."""
    # Not through NumPy, which has no bfloat16.
    session = _core.native_session(bytes(path), b"", task, None, None)
    places, hooks = [None], []

    def show(side, tensor, name="", form=form):
        if tensor is None:
            return
        formed = form(tensor) if form else tensor
        tensor, place = formed if isinstance(formed, tuple) else (formed, None)
        dtype = str(tensor.dtype).removeprefix("torch.")
        view = (tensor.data_ptr(), dtype, tuple(tensor.shape), tensor.stride())
        session.add(places[-1], side, name, ("native.Tensor", view, place))

    for line, (name, module) in enumerate(model.named_modules(), 1):

        def enter(module, args, kwargs, name=name, line=line):
            places.append(session.open(places[-1], name, ("engine.cpp", line, "run")))
            if inputs:
                show(_core.Side.INPUT, _first_tensor([args, kwargs]))
            for key, weight in module.named_parameters(recurse=False) if weights else ():
                show(_core.Side.PARAMETER, weight, key, None)

        def leave(_module, _args, result):
            show(_core.Side.OUTPUT, _first_tensor(result))
            session.close(places.pop())

        if keeps(name):
            hooks.append(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.append(module.register_forward_hook(leave))
    with torch.no_grad():
        yield session
    session.end(True)
    for hook in hooks:
        hook.remove()


def spoil(module, error, seed=0):
    """Adds this relative error to a module's result, before any later hook sees it."""

    def hook(_module, _args, result):
        tensor = _first_tensor(result)
        noise = torch.randn(tensor.shape, generator=torch.Generator().manual_seed(seed))
        tensor += (error * tensor.float().square().mean().sqrt() * noise).to(tensor.dtype)

    return module.register_forward_hook(hook, prepend=True)
