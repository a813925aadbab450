"""The public Model, and `load`."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from nntrainer_py.backends import MAX_THREADS, open_backend
from nntrainer_py.backends.base import Array, Backend
from nntrainer_py.compiler import Compiler, Mode, Step
from nntrainer_py.config import ModelSpec, apply_overrides, read_spec
from nntrainer_py.config.settings import ModelSettings
from nntrainer_py.config.spec import Section, Value
from nntrainer_py.data import Dataset, Field, Schema, as_batch, open_dataset
from nntrainer_py.data.settings import DataSettings
from nntrainer_py.data.sources import FILE_SOURCES, table_headings
from nntrainer_py.data_steps import steps_over
from nntrainer_py.engine import Engine
from nntrainer_py.errors import ConfigError, DataError, Error, Place, TrainingError, WeightsError, suggestion, warn
from nntrainer_py.formats import Notes, read_configured_weights, read_weights, write_weights
from nntrainer_py.graph import NetworkGraph
from nntrainer_py.optimizers import make_optimizer
from nntrainer_py.passes import UNOPTIMIZED, Optimizations
from nntrainer_py.randomness import derive_key
from nntrainer_py.scoring import Scores, evaluate, gives_probabilities
from nntrainer_py.trainer import Progress, Trainer
from nntrainer_py.training.diagnosis import explain_loss, warn_of_lone_softmax
from nntrainer_py.training.run_files import RunFiles
from nntrainer_py.training.signals import holding_signals
from nntrainer_py.training.state import Record, RunState

if TYPE_CHECKING:
    from nntrainer_py.reports.memory import MemoryReport
    from nntrainer_py.training.checkpoint import Checkpoint

Path = str | os.PathLike[str]

_LARGEST = np.float64(np.finfo(np.float32).max)


def load(
    source: Path | ModelSpec,
    *,
    batch_size: int | None = None,
    backend: str = "auto",
    threads: int | None = None,
    seed: int | None = None,
    budget: int | str | None = None,
    swap_dir: Path | None = None,
    overrides: Iterable[str] = (),
    in_place: bool = True,
    share_derivatives: bool = True,
    share_gradients: bool = True,
    recompute: bool = True,
) -> "Model":
    """A model from an INI or YAML file, or from a ModelSpec. Nothing large is allocated until it is used.

    `budget`, in bytes or as in "128MiB", bounds the resident memory of the whole process; `swap_dir` lets
    tensors wait on storage to meet it. `overrides` are strings such as "optimizer.learning_rate=0.01".
    The four switches turn off one memory optimization each; they change results by rounding at most.
    """
    overrides = [overrides] if isinstance(overrides, str) else list(overrides)
    if isinstance(source, ModelSpec):
        spec = apply_overrides(source.copy(), overrides)
    elif isinstance(source, str | os.PathLike):
        spec = read_spec(os.fspath(source), overrides)
    else:
        raise ConfigError(f"a model comes from a path or a ModelSpec, not from {type(source).__name__}")
    folder = swap_dir and os.path.abspath(swap_dir)
    for name, value in {"batch_size": batch_size, "seed": seed, "budget": budget, "swap_dir": folder}.items():
        if value is not None:
            key = "memory_budget" if name == "budget" else name
            spec.model.values[key] = Value(str(value), Place(f"the argument {name}"))
    if threads is not None and not (isinstance(threads, int | np.integer) and 1 <= threads <= MAX_THREADS):
        raise ConfigError(f"threads is {threads!r}, but must be a whole number from 1 to {MAX_THREADS}")
    optimizations = Optimizations(in_place, share_derivatives, share_gradients, recompute)
    settings = ModelSettings(spec.model)
    swaps = settings.swap_dir is not None if settings.swap is None else settings.swap
    return Model(spec, open_backend(backend, threads and int(threads), must_swap=swaps), optimizations)


class Model:
    """A network with its weights and its optimizer. `load` makes one.

    Arrays may leave out axes of size 1. Where there are several inputs or labels, give a list in the model's
    order. A data set is a path, a pair (inputs, labels), or a generator of such pairs.

    Names with an underscore are for this package, whose command line uses some of them.
    """

    def __init__(self, spec: ModelSpec, backend: Backend, optimizations: Optimizations) -> None:
        graph = NetworkGraph(spec)
        for section in spec.data.values():
            DataSettings(section)
        self._spec = spec
        self._graph = graph
        self._settings = settings = graph.settings
        optimizations = optimizations if settings.memory_optimization else UNOPTIMIZED
        self._compiler = Compiler(graph, make_optimizer(spec), backend.target, optimizations)
        self._engine = Engine(self._compiler, backend, settings.seed)
        inputs, labels = (tuple(Field(*port) for port in ports) for ports in (graph.inputs, graph.labels))
        self._schema = Schema(inputs, labels, settings.classes)
        self._run = RunState()
        self._trainer: Trainer | None = None  # during `fit`
        self._on_caching: Callable[[int, int], None] | None = None  # see `Trainer.on_caching`
        self._predicted_peak_bytes = 0  # for the last `fit`, before its first step
        self._has_initial_weights = True
        self._lock = threading.RLock()
        self._take_notes(read_configured_weights(self._engine))

    @property
    def backend(self) -> str:
        """The name of the backend in use."""
        return self._engine.backend.name

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """From the config's `classes`, or else from the training data."""
        return self._schema.class_names

    @property
    def batch_size(self) -> int:
        """Setting it plans anew, and keeps the weights and the optimizer's state."""
        return self._settings.batch_size

    @batch_size.setter
    def batch_size(self, size: int) -> None:
        with self._exclusive():
            self._settings.batch_size = _count("batch_size", size)

    def train_step(self, inputs: Any, labels: Any) -> float:
        """One update on all the samples given. Returns their loss before it."""
        with self._exclusive():
            self._require_training()
            if labels is None:
                raise DataError("a training step needs labels")
            batch = as_batch(inputs, labels, self._schema)
            step = Step(Mode.TRAIN, batch.size, batch.indexed)
            try:
                with holding_signals(fatal_too=False) as hold, hold:
                    return float(self._engine.run(step, batch.write)["loss"].item())
            except TrainingError:
                raise explain_loss(self._engine, step, batch.write) from None

    def fit(
        self,
        train: Any = None,
        valid: Any = None,
        epochs: int | None = None,
        *,
        resume: bool = False,
        on_step: Callable[[Progress], None] | None = None,
        on_epoch: Callable[[Record], None] | None = None,
    ) -> list[Record]:
        """Train, validate, and save where the config says. What is not given here comes from the config.

        Returns a dict for each epoch: epoch, loss, valid_loss, valid_accuracy and peak_rss_bytes.
        A second call goes on where the first ended. With `resume`, the run goes on from the checkpoint beside
        `save_path` if there is one; `epochs` is then the total, and the result includes the earlier epochs.
        """
        with self._exclusive(), holding_signals(fatal_too=True) as hold, ExitStack() as opened:
            self._require_training()
            if self._trainer:
                raise Error("fit cannot be called from one of its own callbacks")
            if not isinstance(resume, bool | np.bool_):
                raise ConfigError(f"resume is {resume!r}, but must be True or False; save_path says from where")
            warn_of_lone_softmax(self._graph)
            settings, state = self._settings, self._run
            last_epoch = settings.epochs if epochs is None else _count("epochs", epochs)
            if not resume and not (epochs is None and settings.continue_train):
                last_epoch += state.epochs
            files = RunFiles(self._engine, self.save_weights, opened)
            checkpoint = files.find_checkpoint() if resume else None
            if checkpoint:
                self._take_over(checkpoint)
            datasets = [dataset for dataset in self._training_data(train, valid, opened) if dataset]
            self._trainer = trainer = Trainer(
                self._engine, state, files, hold, self._schema, self._classifies, datasets, last_epoch,
                on_step, on_epoch, self._on_caching,
            )  # fmt: skip
            opened.callback(setattr, self, "_trainer", None)
            trainer.prepare(opened)
            self._predicted_peak_bytes = self._engine.predicted_peak_bytes()
            earlier = 0 if resume else len(state.history)
            state.restart_epoch()
            state.best = None  # the data may be other than the last call's
            if checkpoint:
                trainer.resume(checkpoint)
            trainer.run()
            return [dict(record) for record in state.history[earlier:]]

    def evaluate(self, data: Any = None) -> Scores:
        """The loss, accuracy (0 to 1) and number of samples.

        By default on the config's test set, or else on what `fit` validates on.
        """
        with self._exclusive(), ExitStack() as opened:
            self._require_loss()
            self._warn_if_untrained()
            if data is None:
                data = self._spec.data.get("test_set") or self._spec.data.get("valid_set")
            dataset = None
            if data is not None:
                dataset = opened.enter_context(self._open(data))
            elif self._settings.validation_split and "train_set" in self._spec.data:
                _, dataset = self._training_data(None, None, opened)
            if dataset is None:
                raise DataError("there is no data to score; give some (--data), or add a [test_set] to the config")
            self._engine.expect(steps_over(dataset, Mode.EVALUATE, self.batch_size), dataset.working_bytes)
            return evaluate(self._engine, dataset, self.batch_size, self._schema.labels[0])

    def predict(self, inputs: Any) -> Array | list[Array]:
        """The outputs for any number of samples, without the leading axes of size 1 after the batch."""
        with self._exclusive(), self._open_inputs(inputs) as dataset:
            self._warn_if_untrained()
            batches = list(self._predictions(dataset))
        if not batches:
            raise DataError("the data has no samples")
        outputs = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
        return outputs[0] if len(outputs) == 1 else outputs

    def _predictions(self, dataset: Dataset) -> Iterator[list[Array]]:
        """A batch at a time."""
        self._engine.expect(steps_over(dataset, Mode.PREDICT, self.batch_size), dataset.working_bytes)
        for batch in dataset.batches(self.batch_size):
            results = self._engine.run(Step(Mode.PREDICT, batch.size), batch.write)
            yield [_without_leading_ones(output.copy()) for output in results.values()]

    def load_weights(self, path: Path) -> None:
        """Read a `.bin` or a `.safetensors`. The optimizer starts afresh, unless the config says `continue_train`."""
        with self._exclusive():
            self._load_weights(os.fspath(path), lazily=False)

    def _load_weights(self, path: str, lazily: bool = True) -> None:
        """`lazily` checks the file now and reads it once there is a plan, so a refusal has allocated nothing."""
        self._take_notes(read_weights(path, self._engine, self._settings.continue_train, lazily))
        self._has_initial_weights = False

    def save_weights(self, path: Path, *, optimizer_state: bool = True, trainable_only: bool = False) -> None:
        """Write a `.bin` or a `.safetensors`, atomically. Only the latter can hold just what trains."""
        with self._exclusive():
            notes = Notes(self._run.epochs, self.class_names, self._schema.headings)
            write_weights(os.fspath(path), self._engine, notes, optimizer_state, trainable_only)

    def get_weights(self, *, trainable_only: bool = False) -> dict[str, Array]:
        """Copies, named "layer:weight", in the order and the shapes that a `.bin` has them.

        `trainable_only` keeps what training changes, which includes moving statistics.
        """
        with self._exclusive():
            copies = {}
            for weight in self._graph.saved_weights():
                if not trainable_only or weight.trainable or weight.tensor.storage in self._compiler.changed:
                    with self._engine.store.reading(weight.tensor) as values:
                        copies[weight.full_name] = values.copy()
            return copies

    def set_weights(self, values: Mapping[str, Any]) -> None:
        """Replace the weights that are named. Axes of size 1 may be left out."""
        with self._exclusive():
            known = {weight.full_name: weight for weight in self._graph.saved_weights()}
            arrays = {name: _finite_floats(name, value) for name, value in values.items()}
            for name, array in arrays.items():
                if name not in known:
                    raise WeightsError(f"the model has no weight '{name}'{suggestion(name, known)}")
                shape = known[name].tensor.shape
                if [n for n in array.shape if n != 1] != [n for n in shape if n != 1]:
                    raise WeightsError(f"the weight {name} is shaped {shape}, not {array.shape}")
            for name, array in arrays.items():
                with self._engine.store.writing(known[name].tensor) as target:
                    target[...] = array.reshape(target.shape)
            self._has_initial_weights = False
            if self._trainer and not all(known[name].trainable for name in arrays):
                self._trainer.weights_were_replaced()

    def memory_report(self) -> "MemoryReport":
        """What training will take, found without allocating it. Print it, or read its attributes."""
        from nntrainer_py.reports.memory import MemoryReport

        with self._exclusive():
            self._engine.planner.leave_free(max([0, *map(self._working_bytes, self._spec.data.values())]))
            return MemoryReport(self._engine, self.batch_size)

    def _working_bytes(self, data: Section) -> int:
        """Only pictures take more to read than small pieces."""
        if not os.path.isdir(DataSettings(data).path):
            return 0
        with self._open_inputs(data) as pictures:
            return pictures.working_bytes

    def _take_notes(self, notes: Notes) -> None:
        if self._trainer:  # a callback brings other weights, and the run goes on counting
            self._trainer.weights_were_replaced()
        else:
            self._run = RunState(notes.epochs)
        self._take_names(self._settings.classes or notes.class_names, notes.headings)

    def _warn_if_untrained(self) -> None:
        saved = self._settings.save_path
        if self._has_initial_weights and saved and os.path.exists(saved):
            warn(f"the model still has its initial weights; load_weights({saved!r}) gives it the trained ones")

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        # Waiting instead could hang for good, in the child of a fork that another thread was caught in.
        if not self._lock.acquire(blocking=False):
            raise Error("another thread is using this model; give each thread a model of its own, or take turns")
        try:
            yield
        finally:
            self._lock.release()

    @property
    def _classifies(self) -> bool:
        """Whether accuracy means anything."""
        return bool(self.class_names) or gives_probabilities(self._graph)

    def _take_over(self, checkpoint: "Checkpoint") -> None:
        """What decides the split and the numbers of the classes must be known before the data is opened."""
        settings, place = self._settings, Place(checkpoint.path)
        if checkpoint.seed != settings.seed:
            warn(f"the run goes on with its own seed, {checkpoint.seed}, and not with {settings.seed}", place)
            settings.seed = checkpoint.seed
        if settings.classes and checkpoint.class_names not in (None, settings.classes):
            raise WeightsError("this checkpoint belongs to another model: its classes are not the config's", place)
        self._take_names(checkpoint.class_names, checkpoint.state.headings)

    def _take_names(self, classes: tuple[str, ...] | None, headings: tuple[str, ...] | None) -> None:
        schema = self._schema
        self._schema = replace(schema, class_names=classes or schema.class_names, headings=headings or schema.headings)

    def _adopt_class_names(self, train: Any) -> None:
        """Number the classes as training on this data did, unless the config names them."""
        if self._schema.labels and not self.class_names:
            with open_dataset(train, self._schema) as dataset:
                self._schema = replace(self._schema, class_names=dataset.class_names)

    def _require_loss(self) -> None:
        if not self._graph.labels:
            raise self._settings.error("the model has no loss, so it can only predict; add one, such as loss = mse")

    def _require_training(self) -> None:
        self._require_loss()
        if not self._compiler.trains:
            raise self._settings.error("the model has no optimizer, so it cannot train; add an [Optimizer] section")
        self._has_initial_weights = False

    def _open_inputs(self, inputs: Any) -> Dataset:
        return self._open(inputs, labels_optional=True)

    def _open(self, data: Any, labels_optional: bool = False, trains: bool = False) -> Dataset:
        """A table's columns are matched to those that the weights were trained on, or else to the config's."""
        if isinstance(data, FILE_SOURCES):
            if not self._schema.headings:
                self._take_names(None, table_headings(self._spec.data.get("train_set"), self._schema))
            if trains:
                self._take_names(None, table_headings(data, self._schema))
        return open_dataset(data, self._schema, labels_optional)

    def _training_data(self, train: Any, valid: Any, opened: ExitStack) -> tuple[Dataset, Dataset | None]:
        if train is None:
            train = self._spec.data.get("train_set")
            valid = self._spec.data.get("valid_set") if valid is None else valid
        if train is None:
            raise self._settings.error("there is no training data; add a [train_set], or give --train-data")
        training = opened.enter_context(self._open(train, trains=True))
        self._schema = replace(self._schema, class_names=training.class_names)
        if valid is not None:
            return training, opened.enter_context(self._open(valid))
        if self._settings.validation_split:
            return training.split(self._settings.validation_split, derive_key(self._settings.seed, "split"))
        return training, None


def _count(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or not 1 <= value < 2**31:
        raise ConfigError(f"{name} is {value!r}, but must be a whole number from 1 up")
    return int(value)


def _finite_floats(name: str, value: Any) -> Array:
    with suppress(ValueError):  # a ragged list
        array: Array = np.asarray(value)
        if array.dtype.kind in "biuf" and array.size and -_LARGEST <= array.min() <= array.max() <= _LARGEST:
            return array
    raise WeightsError(f"the values for {name} must be finite numbers, within the range of float32")


def _without_leading_ones(output: Array) -> Array:
    while output.ndim > 2 and output.shape[1] == 1:
        output = output[:, 0]
    return output
