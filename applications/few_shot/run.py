"""Learn four classes from a few pictures each, and then add a fifth without showing the others again."""

import argparse
import sys
from pathlib import Path

import nntrainer_py as nn

sys.path.append(str(Path(__file__).resolve().parents[1] / "transfer_learning"))
from fashion_pictures import write_pictures
from resnet18 import write_backbone

FIRST_CLASSES, NEW_CLASS = ("trouser", "pullover", "sandal", "bag"), "boot"
ALL_CLASSES = (*FIRST_CLASSES, NEW_CLASS)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shots", type=int, default=5, help="pictures of each class to learn from")
    parser.add_argument("--held-out", type=int, default=40, help="pictures of each class to score")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--output", type=Path, default=Path("build/few_shot"))
    return parser.parse_args()


def load_classifier(folder: Path, classes: tuple[str, ...], threads: int | None) -> nn.Model:
    config = folder / f"{len(classes)}_classes.ini"
    template = Path(__file__).with_name("model.ini.in").read_text()
    config.write_text(template.format(names=", ".join(classes), classes=len(classes)))
    return nn.load(config, threads=threads)


def copy_centroids(source: nn.Model, target: nn.Model) -> None:
    """Each class is a row of means and a count. The target's further rows stay empty."""
    old, new = source.get_weights(), target.get_weights()
    for name in ("centroids:map", "centroids:num_samples"):
        new[name].flat[: old[name].size] = old[name].flat
        target.set_weights({name: new[name]})


def main() -> None:
    args = parse_arguments()
    write_backbone(args.output)

    def learn(model: nn.Model, classes: tuple[str, ...]) -> None:
        model.fit(write_pictures(args.output, "train", args.shots, classes))
        model.save_weights(args.output / f"{len(model.class_names)}_classes.safetensors", trainable_only=True)

    def score(model: nn.Model, classes: tuple[str, ...], title: str) -> None:
        result = model.evaluate(write_pictures(args.output, "t10k", args.held_out, classes))
        print(f"{title}: {result['accuracy']:.1%} of {result['samples']} held-out pictures")

    first = load_classifier(args.output, FIRST_CLASSES, args.threads)
    learn(first, FIRST_CLASSES)
    score(first, FIRST_CLASSES, "the first classes")

    grown = load_classifier(args.output, ALL_CLASSES, args.threads)
    copy_centroids(first, grown)
    learn(grown, (NEW_CLASS,))
    score(grown, FIRST_CLASSES, f"the first classes, after adding {NEW_CLASS}")
    score(grown, (NEW_CLASS,), NEW_CLASS)


if __name__ == "__main__":
    try:
        main()
    except nn.Error as error:
        sys.exit(f"error: {error}")
