"""The same training step in PyTorch, on one thread. The weights are random, which costs the same."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn

WIDTH, HEADS, LAYERS, WORDS, POSITIONS, RANK = 384, 12, 6, 30522, 512, 8


class Adapted(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(WIDTH, WIDTH)
        self.lora = nn.Sequential(nn.Linear(WIDTH, RANK, bias=False), nn.Linear(RANK, WIDTH, bias=False))

    def forward(self, x):
        return self.dense(x) + self.lora(x)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.value = Adapted(), nn.Linear(WIDTH, WIDTH), Adapted()
        self.output = nn.Linear(WIDTH, WIDTH)
        self.expand = nn.Sequential(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))
        self.first_norm, self.second_norm = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x, mask):
        heads = (each(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for each in (self.query, self.key, self.value))
        attended = nn.functional.scaled_dot_product_attention(*heads, mask[:, None, None].bool())
        x = self.first_norm(x + self.output(attended.transpose(1, 2).flatten(2)))
        return self.second_norm(x + self.expand(x))


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions, self.types = (nn.Embedding(count, WIDTH) for count in (WORDS, POSITIONS, 2))
        self.norm, self.blocks = nn.LayerNorm(WIDTH), nn.ModuleList(Block() for _ in range(LAYERS))
        self.scores = nn.Linear(WIDTH, 4)

    def forward(self, ids, mask, types):
        x = self.norm(self.words(ids) + self.positions.weight[: ids.shape[1]] + self.types(types))
        for block in self.blocks:
            x = block(x, mask)
        return self.scores((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))


def make_step(inputs: list[np.ndarray], labels: np.ndarray) -> Callable[[], None]:
    torch.set_num_threads(1)
    model = Classifier()
    for name, weight in model.named_parameters():
        weight.requires_grad_(".lora." in name or name.startswith("scores."))
    optimizer = torch.optim.Adam(weight for weight in model.parameters() if weight.requires_grad)

    def step() -> None:
        nn.functional.cross_entropy(model(*map(torch.from_numpy, inputs)), torch.from_numpy(labels)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
