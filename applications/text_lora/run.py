"""Adapt MiniLM to classify texts, with LoRA. Other flags go to `nntrainer-py train`."""

import argparse
import math
import os
import sys
from pathlib import Path

from fortunes import CLASSES, read_fortunes
from minilm import write_backbone, write_tokens

BATCH_SIZE = 16
# The first learning rate and the number of epochs.
LORA, HEAD_ONLY = (0.005, 3), (0.003, 30)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--per-class", type=int, default=150, help="texts of each class to train on")
    parser.add_argument("--head-only", action="store_true", help="train no adapters")
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--output", type=Path, default=Path("build/text_lora"))
    return parser.parse_known_args()


def main() -> None:
    args, train_flags = parse_arguments()
    if args.per_class < 1:
        sys.exit("error: --per-class must be 1 or more")
    train, valid = read_fortunes(args.per_class, min(args.per_class, 100))
    write_backbone(args.output)
    write_tokens(args.output / "train.npz", train)
    write_tokens(args.output / "valid.npz", valid)

    rate, epochs = HEAD_ONLY if args.head_only else LORA
    epochs = epochs if args.epochs is None else args.epochs
    name = "head_only" if args.head_only else "lora"
    config = args.output / f"{name}.ini"
    template = Path(__file__).with_name("model.ini.in").read_text()
    config.write_text(
        template.format(
            name=name,
            batch_size=BATCH_SIZE,
            epochs=epochs,
            rate=rate,
            steps=epochs * math.ceil(len(train) / BATCH_SIZE),
            what_trains="trainable = false" if args.head_only else "lora = *.query, *.value\nlora_rank = 8",
            classes=len(CLASSES),
        )
    )
    # A new program, so that the tokenizer does not count against the budget.
    os.execv(sys.executable, [sys.executable, "-m", "nntrainer_py", "train", str(config), *train_flags])


if __name__ == "__main__":
    main()
