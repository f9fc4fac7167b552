"""Backends for torch.compile that get one ATen operator wrong, or only round another way."""

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import Interpreter
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten


def _compiler(run_operator):
    class Runner(Interpreter):
        def call_function(self, target, args, kwargs):
            return run_operator(target, args, kwargs)

    return lambda graph, _: make_boxed_func(lambda *args: Runner(graph).run(*args))


def _soundly(target, args, kwargs):
    return target(*args, **kwargs)


def miscompiling(operator, change, direction="forward"):
    """`change` gets that operator's result, in the graphs of one direction."""

    def wrongly(target, args, kwargs):
        result = target(*args, **kwargs)
        return change(result) if getattr(target, "overloadpacket", None) is operator else result

    forward, backward = (wrongly, _soundly) if direction == "forward" else (_soundly, wrongly)
    return aot_autograd(fw_compiler=_compiler(forward), bw_compiler=_compiler(backward))


def reordering():
    """Sound, but not bit for bit: products are summed backwards, and in float32."""

    def run(target, args, kwargs):
        if target not in (aten.mm.default, aten.bmm.default, aten.addmm.default):
            return target(*args, **kwargs)
        *bias, left, right = tree_map_only(torch.Tensor, torch.Tensor.float, args)
        return target(*bias, left.flip(-1), right.flip(-2), **kwargs).to(args[0].dtype)

    return aot_autograd(fw_compiler=_compiler(run))
