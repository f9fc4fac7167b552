"""The PyTorch models that port_models.py ports. Each comes with its data and its optimizer."""

import torch
import torch.nn.functional as F
from torch import nn

WORDS, WIDTH, HEADS, GROUPS, LENGTH, CLASSES = 40, 32, 4, 2, 8, 10


class Cnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        )
        self.down = nn.Conv2d(8, 16, 3, stride=2, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.act = nn.LeakyReLU()
        self.pool = nn.AvgPool2d(2)
        self.head = nn.Linear(64, CLASSES)

    def forward(self, x):
        x = self.pool(self.act(self.norm(self.down(self.stem(x)))))
        return self.head(torch.flatten(x, 1))


class RmsNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(1 + torch.randn(WIDTH) / 10)

    def forward(self, x):
        return self.weight * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def rotate(x):
    size = x.shape[-1]
    angles = torch.outer(torch.arange(LENGTH).float(), 1e4 ** (-torch.arange(0, size, 2) / size))
    angles = torch.cat((angles, angles), -1)
    first, second = x.chunk(2, -1)
    return x * angles.cos() + torch.cat((-second, first), -1) * angles.sin()


class LlamaAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.o = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2))
        self.k, self.v = (nn.Linear(WIDTH, WIDTH // HEADS * GROUPS, bias=False) for _ in range(2))

    def forward(self, x):
        q, k, v = (
            layer(x).view(len(x), LENGTH, -1, WIDTH // HEADS).transpose(1, 2)
            for layer in (self.q, self.k, self.v)
        )
        q, k = rotate(q), rotate(k)
        k, v = (part.repeat_interleave(HEADS // GROUPS, 1) for part in (k, v))
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.o(mixed.transpose(1, 2).reshape(x.shape))


class LlamaMlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up = (nn.Linear(WIDTH, 64, bias=False) for _ in range(2))
        self.down = nn.Linear(64, WIDTH, bias=False)

    def forward(self, x):
        return self.down(F.silu(self.gate(x)) * self.up(x))


class Llama(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.norm1, self.attention = RmsNorm(), LlamaAttention()
        self.norm2, self.mlp = RmsNorm(), LlamaMlp()
        self.head = nn.Linear(WIDTH, CLASSES, bias=False)

    def forward(self, tokens):
        x = self.words(tokens)
        x = x + self.attention(self.norm1(x))
        x = x + self.mlp(self.norm2(x))
        return self.head(x).mean(1)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 64, dropout=0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, tokens):
        return self.head(self.layer(self.words(tokens))[:, 0])


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm = nn.Linear(WIDTH, 48), nn.LayerNorm(48)
        self.act, self.head = nn.GELU(), nn.Linear(48, CLASSES)

    def forward(self, x):
        return self.head(self.act(self.norm(self.up(x))))


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.drop = nn.Embedding(WORDS, WIDTH), nn.Dropout(0.0)
        self.q, self.k, self.pool = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.head = nn.Linear(WIDTH, CLASSES)

    def forward(self, tokens):
        x = self.drop(self.words(tokens))
        mask = (1 - (tokens > 5).float()[:, None]) * -1e4
        scores = self.q(x) @ self.k(x).transpose(1, 2) / 4 + mask
        x = x + F.gelu(scores.softmax(-1) @ x)
        return self.head(torch.tanh(self.pool(x[:, 0])))


def prepare(name, steps):
    """The model, its training step, and its weights and data as arrays."""
    torch.manual_seed(0)
    model = {"cnn": Cnn, "llama": Llama, "encoder": Encoder, "mlp": Mlp, "bert": Bert}[name]()
    shapes = {"cnn": (steps, 6, 3, 16, 16), "mlp": (steps, 6, WIDTH)}
    data = torch.randn(shapes[name]) if name in shapes else torch.randint(WORDS, (steps, 6, LENGTH))
    labels = torch.randint(CLASSES, (steps, 6))
    if name == "llama":
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
    elif name in ("encoder", "bert"):
        optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    else:
        optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    start = {key: value.numpy().copy() for key, value in model.state_dict().items()}

    def train(step):
        optimizer.zero_grad()
        F.cross_entropy(model(data[step]), labels[step]).backward()
        optimizer.step()

    return model, train, start | {"data": data.numpy(), "labels": labels.numpy()}
