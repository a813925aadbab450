"""CSV and its relatives: a row for each sample, parsed and checked once into a temporary file of float32."""

import math
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from nntrainer_py.data.cells import NotANumber, Numbers, find_decimal_mark, is_number
from nntrainer_py.data.classes import MISSING, ClassNames, shortened, spelling_key
from nntrainer_py.data.column import Column, not_a_class
from nntrainer_py.data.dialect import LABEL_HEADINGS, Dialect, Row, detect_dialect, sample_rows
from nntrainer_py.data.headings import in_trained_order
from nntrainer_py.data.request import Request
from nntrainer_py.data.samples import FileSamples, RecodedSamples, Samples
from nntrainer_py.data.schema import Field
from nntrainer_py.data.settings import DataSettings
from nntrainer_py.data.storage import PIECE_BYTES, Spool
from nntrainer_py.data.table_text import open_table
from nntrainer_py.errors import DataError, Place, suggestion

# A first column under one of these is left out. One called "index" might be an input, if the count says so.
_ROW_NUMBER_HEADINGS = ("", "unnamed: 0", "id")
_REMEMBERED_LABELS = 1024
# Parsing holds a few rows as Python strings, which a budget must count once the table is wide.
_BYTES_PER_COLUMN, _COLUMNS_FOR_FREE = 700, 2048


class Assignment(NamedTuple):
    """The table's columns that make up one field."""

    field: Field
    columns: list[int]
    indexed: bool
    is_label: bool


def read_table(path: str, request: Request) -> list[Column]:
    with open_table(path) as text:
        dialect = detect_dialect(text, request.settings, path)
        assignments = _assign(dialect, request, path)
        # Semicolons are the sign of a language in which 1.500 may be fifteen hundred.
        numbers = Numbers(
            lambda: _decimal_mark(request.settings, assignments, dialect, path),
            assume_point=dialect.delimiter != ";",
        )
        readers = [
            _LabelReader(assignment, numbers, dialect, path, request.class_names)
            if assignment.is_label and (assignment.indexed or math.prod(assignment.field.shape) == 1)
            else _FieldReader(assignment, numbers, dialect, path)
            for assignment in assignments
        ]
        for row in _whole_rows(sample_rows(text, dialect, path), dialect, path):
            for reader in readers:
                reader.add(row)
    return [reader.finish() for reader in readers]


def read_headings(path: str, request: Request) -> tuple[str, ...]:
    """Those of the columns in use, in the order that the fields take them."""
    with open_table(path) as text:
        dialect = detect_dialect(text, request.settings, path)
    if not dialect.header:
        return ()
    headings = dict(enumerate(map(spelling_key, dialect.header)))
    return tuple(headings.get(column, "") for each in _assign(dialect, request, path) for column in each.columns)


def _decimal_mark(settings: DataSettings, assignments: list[Assignment], dialect: Dialect, path: str) -> str | None:
    if settings.decimal:
        return "." if settings.decimal == "point" else ","
    used = [column for assignment in assignments for column in assignment.columns]
    with open_table(path) as text:
        rows = _whole_rows(sample_rows(text, dialect, path), dialect, path)
        return find_decimal_mark([row.cells[column] for column in used] for row in rows)


def _cell_error(problem: object, line: int, column: int, dialect: Dialect, path: str) -> DataError:
    heading = dialect.header[column].strip() if column < len(dialect.header) else ""
    where = f"row {line}, column {column + 1}" + (f" ({shortened(heading)})" if heading else "")
    return DataError(f"{where}: {problem}", Place(path, line))


def _whole_rows(rows: Iterator[Row], dialect: Dialect, path: str) -> Iterator[Row]:
    for row in rows:
        if (count := len(row.cells)) != dialect.width:
            problem = f"the row has {count} cells, but the others have {dialect.width}"
            if count < dialect.width:
                problem = f"the cell is empty or missing: {problem}"
            raise _cell_error(problem, row.line, min(count, dialect.width), dialect, path)
        for column in range(dialect.margin):
            if row.cells[column].strip():
                raise _cell_error("this column is empty in the rows above", row.line, column, dialect, path)
        yield row


def _assign(dialect: Dialect, request: Request, path: str) -> list[Assignment]:
    """Share out the columns: the labels take the named ones or the last, the inputs the rest, in order."""
    settings = request.settings
    # The column keys are about the file with the inputs, not a separate one with labels.
    ignored = _columns_named(settings, "ignore_columns", dialect) if request.inputs else []
    free = [column for column in range(dialect.margin, dialect.width) if column not in ignored]
    headings = dict(enumerate(map(spelling_key, dialect.header)))
    input_width = sum(math.prod(field.shape) for field in request.inputs)
    chosen = []
    if request.inputs and request.labels and not _lacks_labels(request, [headings.get(c) for c in free], input_width):
        chosen = _columns_named(settings, "label_column", dialect)
        free = [column for column in free if column not in chosen]
    # Whether the labels are class indices, by the number of columns that they then take.
    forms = {
        sum(math.prod(field.stored_shape(indexed)) for field in request.labels): indexed for indexed in (True, False)
    }
    if not chosen and 1 in forms:
        named = [column for column in free if headings.get(column) in LABEL_HEADINGS]
        if len(named) == 1:
            chosen = named
            free.remove(named[0])
    fitting = [input_width] if chosen else [input_width + width for width in forms]
    if request.labels_optional:
        fitting.append(input_width)
    if free and headings.get(free[0]) in (*_ROW_NUMBER_HEADINGS, "index") and len(free) - 1 in fitting:
        del free[0]
    elif free and headings.get(free[0]) in _ROW_NUMBER_HEADINGS:
        raise DataError(_misfit(len(free + chosen) - 1, input_width, forms, " besides the row numbers"), Place(path))
    if len(free) not in fitting or (chosen and len(chosen) not in forms):
        raise DataError(_misfit(len(free + chosen), input_width, forms), Place(path, dialect.first_line))
    indexed = forms.get(len(free + chosen) - input_width)
    assignments, columns = [], in_trained_order(free + chosen, headings, request.headings, path)
    for number, field in enumerate(request.inputs if indexed is None else request.fields):
        as_indices = bool(indexed) and field.classes > 1
        width = math.prod(field.stored_shape(as_indices))
        assignments.append(Assignment(field, columns[:width], as_indices, number >= len(request.inputs)))
        columns = columns[width:]
    return assignments


def _lacks_labels(request: Request, headings: list[str | None], input_width: int) -> bool:
    """Whether a table to predict on holds the inputs alone, so that `label_column` has nothing to point at."""
    if not request.labels_optional or any(spelling_key(n) in headings for n in request.settings.label_column or ()):
        return False
    numbered = bool(headings) and headings[0] in (*_ROW_NUMBER_HEADINGS, "index")
    return len(headings) in (input_width, input_width + numbered)


def _misfit(found: int, input_width: int, forms: dict[int, bool], besides: str = "") -> str:
    needs = [f"{input_width} for its inputs"] if input_width else []
    if 0 not in forms:
        needs.append(f"{' or '.join(map(str, forms))} for its labels")
    message = f"the table has {found} columns{besides}, but the model takes {' and '.join(needs)}"
    return message + ("; ignore_columns leaves some out" if found > input_width + min(forms) else "")


def _columns_named(settings: DataSettings, key: str, dialect: Dialect) -> list[int]:
    headings = [spelling_key(heading) for heading in dialect.header[: dialect.width]]
    columns = []
    for name in getattr(settings, key) or ():
        if name.removeprefix("-").isdecimal() and len(name) < 12:
            if not 1 <= abs(int(name)) <= dialect.width:
                raise settings.error(f"{key} is {name}, but the columns count from 1 to {dialect.width}", key)
            columns.append(int(name) - 1 if int(name) > 0 else dialect.width + int(name))
        elif (matches := headings.count(spelling_key(name))) == 1:
            columns.append(headings.index(spelling_key(name)))
        else:
            hint = suggestion(name.lower(), headings) if headings and not matches else "; give its number"
            raise settings.error(f"the table has {matches or 'no'} columns named '{name}'{hint}", key)
    return columns


class _FieldReader:
    """Collects one field's numbers, row by row."""

    def __init__(self, assignment: Assignment, numbers: Numbers, dialect: Dialect, path: str) -> None:
        self._field, self._columns, self._indexed, _ = assignment
        first, count = self._columns[0], len(self._columns)
        self._run = slice(first, first + count) if self._columns == list(range(first, first + count)) else None
        self._numbers = numbers
        self._dialect = dialect
        self._path = path
        self._spool = Spool(Place(path))
        self._pending = array("f")
        self._count = 0

    def add(self, row: Row) -> None:
        self._pending.extend(self._values(row))
        self._count += 1
        if len(self._pending) * self._pending.itemsize >= PIECE_BYTES:
            self._flush()

    def _values(self, row: Row) -> list[float]:
        cells = row.cells[self._run] if self._run else [row.cells[column] for column in self._columns]
        return self._numbers.plain_row(cells) or self._cell_by_cell(row)

    def _cell_by_cell(self, row: Row) -> list[float]:
        values = []
        for column in self._columns:
            try:
                values.append(self._value(row.cells[column]))
            except ValueError as problem:
                hint = self._hint() if isinstance(problem, NotANumber) and not self._count else ""
                raise _cell_error(f"{problem}{hint}", row.line, column, self._dialect, self._path) from None
        return values

    def _hint(self) -> str:
        """For a word in the very first sample, which suggests another layout more than a slip."""
        header = "" if self._dialect.header else "; if this row is a header, set header = true"
        return f"{header}; if this column is not an input, name it in label_column or ignore_columns"

    def _value(self, cell: str) -> float:
        return self._numbers.read(cell)

    def _flush(self) -> None:
        self._spool.append(self._pending.tobytes())
        del self._pending[:]

    def _samples(self) -> Samples:
        self._flush()
        samples = FileSamples(self._spool, 0, self._count, (len(self._columns),), np.dtype(np.float32))
        samples.working_bytes = _BYTES_PER_COLUMN * max(self._dialect.width - _COLUMNS_FOR_FREE, 0)
        return samples

    def finish(self) -> Column:
        return Column(self._samples(), self._field, Place(self._path))


class _LabelReader(_FieldReader):
    """Collects labels that are class indices, class names or single numbers."""

    def __init__(
        self,
        assignment: Assignment,
        numbers: Numbers,
        dialect: Dialect,
        path: str,
        listed: tuple[str, ...] | None,
    ) -> None:
        super().__init__(assignment, numbers, dialect, path)
        self._classes = ClassNames(self._field, listed)
        # Where the model calls a class "1", that cell cannot also be the index 1.
        self._only_names = any(map(is_number, listed or ()))
        self._first_cell: str | None = None
        self._named = False
        self._seen: dict[str, float] = {}  # labels repeat, so the first few spellings are remembered

    def _values(self, row: Row) -> list[float]:
        return self._cell_by_cell(row)

    def _value(self, cell: str) -> float:
        value = self._seen.get(cell)
        if value is None:
            value = self._label(cell)
            if len(self._seen) < _REMEMBERED_LABELS:
                self._seen[cell] = value
        return value

    def _label(self, cell: str) -> float:
        if "\n" in cell.strip() or "\r" in cell.strip():
            raise ValueError("the label runs over several lines; is a quotation mark unmatched?")
        numeric = is_number(cell)
        if self._only_names and numeric and not self._classes.knows(cell):
            cell = f"{self._numbers.read(cell):.15g}"  # 3.0 for the class "3"
        named = self._only_names or not numeric
        if self._first_cell is None:
            self._first_cell, self._named = cell.strip(), named
        elif named != self._named and spelling_key(cell) not in MISSING:
            raise ValueError(
                f"the labels mix numbers and names: {shortened(cell.strip())} here, but "
                f"{shortened(self._first_cell)} in the first row. "
                "If all are names, list them as 'classes' in [Model]"
            )
        if named:
            return self._classes.number(cell)
        value = self._numbers.read(cell)
        is_class = value.is_integer() and 0 <= value < self._field.classes
        if self._indexed and not is_class and value != self._field.ignored:
            hint = "; to number the classes in another way, list them as 'classes' in [Model]"
            raise ValueError(not_a_class(cell.strip()[:40], self._field) + hint)
        return value

    def finish(self) -> Column:
        if not self._named:
            return super().finish()
        place = Place(self._path)
        final = self._classes.settle(place)
        samples = RecodedSamples(self._samples(), lambda numbers: final[numbers.astype(np.intp)])
        column = Column(samples, self._field, place)
        column.class_names = tuple(self._classes.names)
        return column
