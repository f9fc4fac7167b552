"""A model that has most kinds of call, and one step of its training."""

import mindspore as ms
import numpy as np
from mindspore import mint, nn, ops


class Mixed(nn.Cell):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(20, 16), nn.LayerNorm((16,))
        self.project, self.head = nn.Dense(16, 48), nn.Dense(36, 5)
        self.convolution, self.batch_norm = nn.Conv2d(1, 3, 3, has_bias=True), nn.BatchNorm2d(3)
        self.activation, self.pool = nn.GELU(), nn.MaxPool2d(2, 2)
        self.dropout, self.loss = nn.Dropout(p=0.2), nn.CrossEntropyLoss()

    def construct(self, tokens, labels):
        x = self.embedding(tokens)
        query, key, value = ops.split(self.project(self.norm(x)), 16, -1)
        scores = ops.matmul(query, key.swapaxes(1, 2)) / 4
        scores = scores.masked_fill(ops.ones((6, 6)).triu(1) > 0, -1e4)
        x += self.dropout(mint.matmul(mint.nn.functional.softmax(scores, -1), value))
        x = ops.cat([self.activation(x[..., :4]), ops.silu(ops.dropout(x[..., 4:8], 0.1))], -1)
        image = self.pool(ops.relu(self.batch_norm(self.convolution(x.unsqueeze(1)))))
        return self.loss(self.head(image.flatten(1)), labels)


class Job:
    def __init__(self, prepare=lambda model: model):
        ms.set_seed(1)
        ms.manual_seed(1)
        self.model = Mixed().set_train()
        self.optimizer = nn.SGD(self.model.trainable_params(), 0.1)
        self._differentiate = ms.value_and_grad(
            prepare(self.model), None, self.optimizer.parameters
        )
        self.losses = []

    def step(self, step=0):
        random = np.random.default_rng(step)
        batch = (random.integers(0, 20, (4, 6)), random.integers(0, 5, 4))
        loss, gradients = self._differentiate(*(ms.Tensor(one, ms.int32) for one in batch))
        self.optimizer(gradients)
        self.losses.append(loss.item())

    def state(self):
        draws = ms.get_rng_state(), ops.rand(3), self.model.dropout(ops.ones(32))
        tensors = (*self.model.get_parameters(), *draws)
        return self.losses, [tensor.asnumpy().tobytes() for tensor in tensors]
