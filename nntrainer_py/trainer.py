"""The epoch loop."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from nntrainer_py.compiler import Mode, Step
from nntrainer_py.config.settings import ModelSettings
from nntrainer_py.data import Dataset, Field
from nntrainer_py.engine import Engine
from nntrainer_py.errors import DataError
from nntrainer_py.memory.process import peak_resident_bytes
from nntrainer_py.randomness import derive_key
from nntrainer_py.scoring import evaluate

Record = dict[str, Any]


class Progress(NamedTuple):
    """Where training stands after a step."""

    epoch: int  # from 1
    last_epoch: int
    samples: int  # so far in this epoch
    total: int | None  # None for a generator
    loss: float  # the mean so far in this epoch


@dataclass
class Trainer:
    engine: Engine
    settings: ModelSettings
    label: Field
    train: Dataset
    valid: Dataset | None
    on_step: Callable[[Progress], None] | None

    def train_epoch(self, epoch: int, last_epoch: int) -> float:
        """The mean loss of the samples, each taken before its update."""
        settings = self.settings
        key = derive_key(settings.seed, "shuffle", epoch) if settings.shuffle else None
        smallest = (
            settings.batch_size if settings.drop_last else min(settings.batch_size, self.engine.compiler.smallest_batch)
        )
        loss, samples = 0.0, 0
        for batch in self.train.batches(settings.batch_size, key):
            if batch.size < smallest:
                continue
            results = self.engine.run(Step(Mode.TRAIN, batch.size, batch.indexed), batch.write)
            loss, samples = loss + results["loss"].item() * batch.size, samples + batch.size
            if self.on_step:
                self.on_step(Progress(epoch, last_epoch, samples, self.train.size, loss / samples))
        if not samples:
            why = "drop_last leaves out a short batch" if settings.drop_last else "batch norm cannot train on one"
            raise DataError(
                f"the training data has fewer than {smallest} samples" + (f", and {why}" if smallest > 1 else "")
            )
        return loss / samples

    def validate(self, epoch: int, loss: float) -> Record:
        scores = evaluate(self.engine, self.valid, self.settings.batch_size, self.label) if self.valid else {}
        return {
            "epoch": epoch,
            "loss": loss,
            "valid_loss": scores.get("loss"),
            "valid_accuracy": scores.get("accuracy"),
            "peak_rss_bytes": peak_resident_bytes(),
        }
