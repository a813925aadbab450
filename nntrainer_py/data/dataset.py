"""Data sets, and the kind whose samples can be read in any order."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from nntrainer_py.data.batch import Batch
from nntrainer_py.data.column import Column, common_count
from nntrainer_py.data.samples import Array, Rows
from nntrainer_py.data.schema import Schema
from nntrainer_py.data.shuffling import BLOCK, permuted
from nntrainer_py.errors import DataError


class Dataset(ABC):
    size: int | None  # None for a generator
    class_names: tuple[str, ...] | None
    has_labels: bool
    indexed: tuple[bool, ...]  # for each label, whether it comes as class indices
    deterministic: bool  # whether each sample is the same in every epoch
    working_bytes = 0  # what reading one sample may take, where that is more than a piece
    sample_names: Sequence[str] | None = None  # in the unshuffled order, where each sample is a file

    @abstractmethod
    def batches(self, batch_size: int, key: int | None = None, start: int = 0, shuffle: bool = True) -> Iterator[Batch]:
        """One epoch, less its first `start` samples. The key draws the order and the augmentations, if there is one."""

    @abstractmethod
    def split(self, fraction: float, key: int) -> "tuple[Dataset, Dataset]":
        """The rest, and a random `fraction` held out. Both last until this set is closed."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> "Dataset":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class StoredDataset(Dataset):
    """Files or arrays. A part of a split has the numbers of its samples, in order, as `subset`."""

    size: int

    def __init__(self, columns: list[Column], schema: Schema, subset: Array | None = None) -> None:
        labels = columns[len(schema.inputs) :]
        self.size = common_count(columns) if subset is None else len(subset)
        self.has_labels = bool(labels)
        self.deterministic = True
        self.working_bytes = max(column.samples.working_bytes for column in columns)
        self.class_names = next((label.class_names for label in labels if label.class_names), schema.class_names)
        self._columns = columns
        self._schema = schema
        self._subset = subset
        self.indexed = tuple(label.indexed for label in labels)

    def batches(self, batch_size: int, key: int | None = None, start: int = 0, shuffle: bool = True) -> Iterator[Batch]:
        columns = self._columns_for(key)
        block = batch_size * (BLOCK // batch_size or 1)
        for first in range(start, self.size, block):
            rows = self._rows(first, min(first + block, self.size), key if shuffle else None)
            for at in range(0, len(rows), batch_size):
                yield Batch([(columns, rows[at : at + batch_size])], self.indexed)

    def _columns_for(self, key: int | None) -> list[Column]:
        return self._columns

    def _rows(self, start: int, stop: int, shuffle_key: int | None) -> Rows:
        if shuffle_key is None:
            return range(start, stop) if self._subset is None else self._subset[start:stop]
        positions = permuted(shuffle_key, self.size, start, stop)
        return positions if self._subset is None else self._subset[positions]

    def split(self, fraction: float, key: int) -> tuple[Dataset, Dataset]:
        if not 0 < fraction < 1:
            raise DataError(f"the share to hold out must lie between 0 and 1, not {fraction}")
        if self.size < 2:
            raise DataError("a single sample cannot be split for validation", self._columns[0].place)
        held = min(max(round(self.size * fraction), 1), self.size - 1)
        dtype = np.min_scalar_type(self._columns[0].samples.count)
        subsets = np.empty(self.size - held, dtype), np.empty(held, dtype)
        filled = [0, 0]
        for start in range(0, self.size, BLOCK):
            stop = min(start + BLOCK, self.size)
            rows = np.asarray(self._rows(start, stop, None))
            is_held = permuted(key, self.size, start, stop) < held
            for side, chosen in enumerate((rows[~is_held], rows[is_held])):
                subsets[side][filled[side] : filled[side] + len(chosen)] = chosen
                filled[side] += len(chosen)
        return self._part(subsets[0], held_out=False), self._part(subsets[1], held_out=True)

    def _part(self, subset: Array, held_out: bool) -> Dataset:
        return StoredDataset(self._columns, self._schema, subset)

    def close(self) -> None:
        if self._subset is None:  # the parts of a split only borrow the files
            for column in self._columns:
                column.samples.close()
