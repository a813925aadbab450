"""Example texts, from the fortune cookies that Debian ships: the class of each is the file that holds it."""

import random
import sys
from collections import Counter
from pathlib import Path

FORTUNES = Path("/usr/share/games/fortunes")
CLASSES = ("definitions", "people", "songs-poems", "zippy")

Example = tuple[str, str]  # a text and its class


def read_fortunes(train_per_class: int, valid_per_class: int) -> tuple[list[Example], list[Example]]:
    """Examples to train on, and others to hold out. A text that occurs twice is in neither."""
    texts = {name: _read(FORTUNES / name) for name in CLASSES}
    counts = Counter(text.lower() for group in texts.values() for text in group)
    train, valid = [], []
    for name, group in texts.items():
        examples = [(text, name) for text in group if counts[text.lower()] == 1]
        random.Random(0).shuffle(examples)
        valid += examples[:valid_per_class]
        train += examples[valid_per_class:][:train_per_class]
    return train, valid


def _read(path: Path) -> list[str]:
    if not path.exists():
        sys.exit(f"error: {path} is missing; install Debian's fortunes")
    return [" ".join(text.split()) for text in path.read_text("utf-8").split("\n%\n") if text.strip()]
