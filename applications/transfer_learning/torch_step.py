"""The same training step in PyTorch, on one thread. The weights are random, which costs the same."""

from collections.abc import Callable

import numpy as np
import torch
from torch import nn


def unit(channels: int, filters: int, size: int, stride: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int = 1):
        super().__init__()
        self.first, self.second = unit(channels, filters, 3, stride), unit(filters, filters, 3, 1)
        self.shortcut = unit(channels, filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x):
        return self.second(self.first(x).relu_()).add_(self.shortcut(x)).relu_()


def stage(channels: int, filters: int, stride: int) -> nn.Module:
    return nn.Sequential(Block(channels, filters, stride), Block(filters, filters))


def make_step(pictures: np.ndarray, labels: np.ndarray) -> Callable[[], None]:
    torch.set_num_threads(1)
    stem = unit(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    frozen = nn.Sequential(*stem, stage(64, 64, 1), stage(64, 128, 2), stage(128, 256, 2)).eval().requires_grad_(False)
    trained = nn.Sequential(stage(256, 512, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 10))
    optimizer = torch.optim.SGD(trained.parameters(), lr=0.01)

    def step() -> None:
        nn.functional.cross_entropy(trained(frozen(torch.from_numpy(pictures))), torch.from_numpy(labels)).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step
