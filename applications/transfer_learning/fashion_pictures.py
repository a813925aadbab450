"""Example folders of pictures, from Fashion-MNIST."""

import gzip
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")
CLASSES = ("t-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot")


def write_pictures(folder: Path, part: str, per_class: int, classes: Sequence[str] = CLASSES) -> Path:
    """The first pictures of each class in the part `train` or `t10k`, in a new folder within `folder`."""
    pictures = _read(f"{part}-images-idx3-ubyte.gz", header=16).reshape(-1, 28, 28)
    labels = _read(f"{part}-labels-idx1-ubyte.gz", header=8)
    folder /= f"fashion-{part}-{len(classes)}x{per_class}"  # so that a run never sees a larger one's pictures
    for name in classes:
        (folder / name).mkdir(parents=True, exist_ok=True)
        for index in np.flatnonzero(labels == CLASSES.index(name))[:per_class]:
            Image.fromarray(pictures[index]).save(folder / name / f"{index:05}.png")
    return folder


def _read(name: str, header: int) -> np.ndarray:
    if not (FASHION_MNIST / name).exists():
        sys.exit(f"error: {FASHION_MNIST / name} is missing; install Debian's dataset-fashion-mnist")
    return np.frombuffer(gzip.decompress((FASHION_MNIST / name).read_bytes()), np.uint8, offset=header)
