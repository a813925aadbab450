"""Finding the table in a CSV file: its delimiter, its header, and where its samples begin."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TextIO

from nntrainer_py.data.cells import is_number, is_value
from nntrainer_py.data.classes import spelling_key
from nntrainer_py.data.settings import DELIMITERS, DataSettings
from nntrainer_py.errors import DataError, Place, warn

MAX_LINE_CHARACTERS = 1 << 24
LABEL_HEADINGS = ("label", "labels", "class", "target")
# The layout is judged from the top of the file: this many rows, or fewer if they are very wide.
_TOP_ROWS, _TOP_CELLS = 64, 1 << 14
_SURELY_NUMBERED = 8  # so many cells that count 0, 1, 2, ... are column numbers, and no sample


class Row(NamedTuple):
    line: int
    cells: list[str]  # never empty; without the blank cells at the end


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: list[str]  # empty if there is none
    first_line: int  # of the samples
    margin: int  # blank columns left of the table
    width: int  # the margin included


def _lines(text: TextIO, path: str) -> Iterator[str]:
    text.seek(0)
    while line := text.readline(MAX_LINE_CHARACTERS):
        if len(line) == MAX_LINE_CHARACTERS:
            raise DataError(f"a line is longer than the limit of {MAX_LINE_CHARACTERS:,} characters", Place(path))
        yield line.rstrip("\x1a").lstrip("\ufeff")  # DOS's end mark; the byte-order mark of an appended file


def _split(lines: Iterable[str], delimiter: str, path: str) -> Iterator[Row]:
    if delimiter == " ":
        lines = (line.replace("\t", " ").replace("\xa0", " ").strip() for line in lines)
    ended = False

    def watched() -> Iterator[str]:
        nonlocal ended
        yield from lines
        ended = True

    reader = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if ended:  # only an open quotation makes the reader look past the row that it returns
                raise csv.Error("it runs to the end of the file")
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield Row(line, cells)
            line = reader.line_num + 1
    except csv.Error as cause:
        raise DataError(f"cannot split this row ({cause}); is a quotation mark unmatched?", Place(path, line)) from None


def _is_comment(row: Row) -> bool:
    return row.cells[0].startswith("# ")


def sample_rows(text: TextIO, dialect: Dialect, path: str) -> Iterator[Row]:
    """The rows that hold samples. Files that were joined repeat their header, which is skipped."""
    for row in _split(_lines(text, path), dialect.delimiter, path):
        if row.line >= dialect.first_line and not _is_comment(row) and row.cells != dialect.header:
            yield row


def detect_dialect(text: TextIO, settings: DataSettings, path: str) -> Dialect:
    delimiter = DELIMITERS[settings.delimiter] if settings.delimiter else _detect_delimiter(text, path)
    top: list[Row] = []
    cells = 0
    for row in islice(_split(_lines(text, path), delimiter, path), _TOP_ROWS):
        if not row.cells[0].lower().startswith("sep="):
            top.append(row)
        cells += len(row.cells)
        if cells > _TOP_CELLS and len(top) > 3:
            break
    body = [row for row in top if not _is_comment(row)]
    if not body:
        raise DataError("there are no samples", Place(path))
    numeric = [row for row in body if any(map(is_number, row.cells))]
    widths = Counter(len(row.cells) for row in numeric or body)
    width = max(widths, key=lambda width: (widths[width], width))
    margin = min(_margin(row) for row in numeric or body if len(row.cells) == width)
    header, first_line = _find_start(top, margin, width, bool(numeric), settings.header, path)
    return Dialect(delimiter, header, first_line, margin, width)


def _margin(row: Row) -> int:
    return next(column for column, cell in enumerate(row.cells) if cell.strip())


def _detect_delimiter(text: TextIO, path: str) -> str:
    """The one that yields the most numbers. The comma loses ties, since it may be a decimal mark."""
    lines: list[str] = []
    for line in islice(filter(str.strip, _lines(text, path)), _TOP_ROWS):
        if not lines and (declared := re.match(r'"?sep=([\t;|,])', line, re.IGNORECASE)):  # Excel's hint
            return declared[1]
        lines.append(line[:1024].strip())

    def numbers(delimiter: str) -> int:
        rows = (next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) for line in lines[-16:])
        return sum(is_number(cell) for cells in rows for cell in cells)

    whole = "".join(lines)
    best = max((mark for mark in DELIMITERS.values() if mark in whole or mark == ","), key=numbers)
    return best if numbers(best) else ","


def _find_start(
    top: list[Row], margin: int, width: int, has_numbers: bool, has_header: bool | None, path: str
) -> tuple[list[str], int]:
    """The header, and the line of the first sample.

    A damaged first sample must be reported and not skipped, so a row counts as a title only if it is mostly
    empty and begins with text, and as a header only if it holds no value at all.
    """
    header: list[str] = []
    commented: list[str] = []
    for row in top:
        if _is_comment(row):  # numpy's savetxt writes its header as a comment
            cells = [row.cells[0][2:], *row.cells[1:]]
            names = cells if cells[0] else cells[1:]
            commented = names if len(names) == width and has_header is not False else commented
            continue
        filled = [cell for cell in row.cells if cell.strip()]
        is_short = len(row.cells) < width and len(filled) <= max(2, (width - margin) // 2)
        if is_short and not is_value(filled[0]):
            continue
        if has_header:
            return row.cells, row.line + 1
        if has_header is False:
            return [], row.line
        if has_numbers and not any(map(is_value, filled)):
            if len(header) < width:
                header = row.cells
            else:
                warn("this row is skipped as a second header, since it holds no number", Place(path, row.line))
        elif not header and _is_unusual_header(row, has_numbers, path):
            return row.cells, row.line + 1
        else:
            return header or commented, row.line
    raise DataError("found no rows of numbers at the top of the file", Place(path))


def _is_unusual_header(row: Row, has_numbers: bool, path: str) -> bool:
    """A heading above class names alone, or the column numbers that pandas writes for want of names."""
    if not has_numbers:
        return spelling_key(row.cells[-1]) in (*LABEL_HEADINGS, "y")
    numbers = [cell.strip() for cell in row.cells if is_number(cell)]
    if numbers != [str(number) for number in range(len(numbers))]:
        return False
    if len(numbers) >= _SURELY_NUMBERED or not row.cells[0].strip():
        return True
    if any(spelling_key(cell) in LABEL_HEADINGS for cell in row.cells):
        return True
    if len(numbers) >= 3:
        message = "this row is read as a sample; if it numbers the columns, remove it or set header = true"
        warn(message, Place(path, row.line))
    return False
