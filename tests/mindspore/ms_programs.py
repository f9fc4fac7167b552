"""Training runs that recording must leave bit for bit as they are.

Each makes its model, and returns it with a step that gives all that the step computed.
"""

import copy
import inspect
import pickle

import mindspore as ms
import numpy as np
from mindspore import Tensor, mint, nn, ops
from mindspore.experimental import optim
from mindspore.mint.nn.functional import softmax
from mindspore.ops import tanh

PROGRAMS = {}


def program(make):
    PROGRAMS[make.__name__] = make
    return make


def batch(step, *shape):
    return Tensor(np.random.default_rng(step).normal(size=shape or (4, 8)).astype(np.float32))


def training(net, optimizer=None, shape=(4, 8), loss=lambda out: out.square().mean()):
    net.set_train()
    parameters = net.trainable_params()
    differentiate = ms.value_and_grad(lambda x: loss(net(x)), 0, parameters)

    # Each optimizer takes a second to compile.
    def descend(gradients):
        for parameter, gradient in zip(parameters, gradients, strict=True):
            ops.assign_sub(parameter, 0.1 * gradient)

    def run_step(step):
        value, (by_input, gradients) = differentiate(batch(step, *shape))
        (optimizer or descend)(gradients)
        return value, by_input, *gradients, *net.get_parameters()

    return net, run_step


class Block(nn.Cell):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm((8,))
        self.up, self.down = nn.Dense(8, 16), mint.nn.Linear(16, 8)
        self.activation = ops.gelu

    def construct(self, x):
        return x + self.down(self.activation(self.up(self.norm(x))))


class Function(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.first, self.last, self.function = nn.Dense(8, 8), nn.Dense(8, 8), function

    def construct(self, x):
        return self.last(self.function(self.first(x)))


@program
def dropout():
    def drop(x):
        return ops.dropout(x, 0.3, seed=5) + ops.Dropout(0.6, 1, 2)(x)[0] + noise(x.shape)

    noise = ops.StandardNormal(seed=3)
    net = nn.SequentialCell(Block(), nn.Dropout(p=0.5), Function(drop))
    return training(net, nn.AdamWeightDecay(net.trainable_params(), 0.01, weight_decay=0.1))


@program
def convolution_and_batch_norm():
    layers = nn.Conv2d(2, 3, 3), nn.BatchNorm2d(3), nn.ReLU(), nn.MaxPool2d(2, 2), nn.Flatten()
    net = nn.SequentialCell(*layers, nn.Dense(12, 2))
    return training(net, optim.SGD(net.trainable_params(), 0.1, 0.9), (3, 2, 4, 4))


@program
def views_and_writes():
    def rearrange(x):
        y = x * 2
        y[0] = 1.0
        y[:, 1:3] += x[:, :2]
        first, second = y.T.chunk(2)
        return mint.cat([second, softmax(first, -1)]).swapaxes(0, 1) + tanh(y)

    return training(Function(rearrange))


@program
def shared_weights():
    block = Block()
    return training(Function(lambda x: block(block(x)) * x + x))


@program
def recomputation():
    net = nn.SequentialCell(Block(), Block())
    net[0].recompute()
    return training(net)


@program
def recomputed_function():
    block = Block()
    return training(Function(lambda x: ms.recompute(block, x, use_reentrant=False)))


@program
def custom_gradients():
    class Halved(nn.Cell):
        def construct(self, x):
            return ops.sin(x)

        def bprop(self, x, out, dout):
            return (dout * 0.5,)

    class Doubled(ms.common._grad_function._Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, gradient):
            return gradient * 3

    return training(nn.SequentialCell(Function(Doubled.apply), Halved()))


@program
def hooks_of_the_user():
    net = Block()
    net.up.register_forward_hook(lambda cell, inputs, output: output * 2)
    net.down.register_backward_hook(lambda cell, inputs, outputs: tuple(g * 3 for g in inputs))
    net.norm.gamma.register_hook(lambda gradient: gradient + 1)
    return training(net)


@program
def second_derivative():
    net = Function(ops.tanh)

    def run_step(step):
        return (ms.grad(lambda x: ms.grad(lambda y: net(y).sum())(x).square().sum())(batch(step)),)

    return net, run_step


@program
def mixed_precision():
    net = Function(ops.relu)
    net.first.to_float(ms.float16)
    net.last.to_float(ms.float32)
    return training(net)


@program
def automatic_mixed_precision():
    return training(ms.amp.auto_mixed_precision(Function(ops.relu), "auto", ms.float16))


def compiled(mode):
    class Compiled(Block):
        @ms.jit(capture_mode=mode)
        def construct(self, x):
            return x + self.down(ops.gelu(self.up(self.norm(x)))).tanh()

    return training(nn.SequentialCell(Compiled(), Block()))


@program
def jit_from_source():
    return compiled("ast")


@program
def jit_from_bytecode():
    return compiled("bytecode")


@program
def jit_of_a_whole_step():
    net = Block()
    optimizer = nn.SGD(net.trainable_params(), 0.1)

    def loss(x):
        return net(x).square().mean()

    differentiate = ms.value_and_grad(loss, None, optimizer.parameters)

    @ms.jit
    def train(x):
        value, gradients = differentiate(x)
        optimizer(gradients)
        return value

    return net, lambda step: (train(batch(step)), *net.get_parameters())


@program
def train_one_step_cell():
    net = Block()
    optimizer = nn.Adam(net.trainable_params(), nn.PolynomialDecayLR(0.1, 0.01, 4, 1.0))
    train = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), optimizer).set_train()
    return None, lambda step: (train(batch(step), batch(step + 9)), *net.get_parameters())


@program
def copies_and_introspection():
    net = Block()

    def run_step(step):
        twin = copy.deepcopy(net)
        function = pickle.loads(pickle.dumps(ops.gelu))
        assert function is net.activation
        assert [*inspect.signature(function).parameters] == ["input", "approximate"]
        return twin(batch(step)), ms.vmap(ops.sin)(batch(step))

    return net, run_step
