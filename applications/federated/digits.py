"""The model, and who holds which digits."""

from pathlib import Path

import numpy as np

import nntrainer_py as nn

CLIENTS = 3
_HERE = Path(__file__).resolve().parent


def load_model(seed: int) -> nn.Model:
    return nn.load(_HERE / "model.ini", seed=seed, threads=1)


def _samples() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pixels, digits, and whether each sample is kept for the server's test."""
    table = np.loadtxt(_HERE.parents[1] / "configs/data/digits.csv", np.uint8, delimiter=",", skiprows=1)
    return table[:, :-1], table[:, -1], np.arange(len(table)) % 5 == 0


def held_out() -> tuple[np.ndarray, np.ndarray]:
    pixels, digits, is_test = _samples()
    return pixels[is_test], digits[is_test]


def share_of(client: int) -> tuple[np.ndarray, np.ndarray]:
    """Client c never sees a digit d with d % 3 == c. The other two take turns at its samples."""
    pixels, digits, is_test = _samples()
    owner = (digits + 1 + np.arange(len(digits)) % 2) % CLIENTS
    mine = (owner == client) & ~is_test
    return pixels[mine], digits[mine]
