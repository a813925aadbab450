"""Numbers as spreadsheets write them, with either decimal mark and with digits in groups."""

import math
import re
from collections.abc import Iterable, Sequence

from nntrainer_py.data.classes import MISSING, shortened

_FLOAT32_MAX = 3.4028235e38
_PLAIN = str.maketrans(
    {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'", "\ufeff": None}
)
_TRUTH = {"true": 1.0, "false": 0.0}
_MARK_NAMES = {".": "point", ",": "comma"}


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other} '][0-9]{{3}})+)"
    return re.compile(
        rf"[+-]?(?:{whole}(?:[{mark}][0-9]{{{int(mark == ',')},}})?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    )


_NUMBER = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def _readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number."""
    text = cell.translate(_PLAIN).strip()
    return {
        mark: float(re.sub(f"[^0-9eE+{mark}-]", "", text).replace(",", "."))
        for mark, pattern in _NUMBER.items()
        if pattern.fullmatch(text)
    }


def is_number(cell: str) -> bool:
    text = cell.translate(_PLAIN).strip()
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text))


def is_value(cell: str) -> bool:
    """Whether the cell belongs among the samples, and not in a title or a header."""
    word = cell.strip().lower()
    return is_number(cell) or word in _TRUTH or word in ("inf", "-inf") or (word != "" and word in MISSING)


def find_decimal_mark(rows: Iterable[Sequence[str]]) -> str | None:
    """The mark of the first number that can be read in only one way, as `0,5` can and `1,500` cannot."""
    for cells in rows:
        joined = "".join(cells)
        if "." in joined or "," in joined:
            for cell in cells:
                if len(readings := _readings(cell)) == 1:
                    return next(iter(readings))
    return None


class Numbers:
    """Reads cells by one file's convention.

    `mark` is None if nothing in the file shows it. A comma is then ambiguous, and so is a point unless
    `point_is_decimal`.
    """

    def __init__(self, mark: str | None, point_is_decimal: bool) -> None:
        self._mark = mark
        self._point_is_decimal = mark == "." or (mark is None and point_is_decimal)

    def plain_row(self, cells: Sequence[str]) -> list[float] | None:
        """The quick way for the usual row. None means that each cell needs `read`."""
        joined = "".join(cells)
        if "_" in joined or ("." in joined and not self._point_is_decimal):
            return None
        if self._mark == ",":
            cells = [cell.replace(",", ".") for cell in cells]
        try:
            values = list(map(float, cells))
        except ValueError:
            return None
        return values if math.hypot(*values) < _FLOAT32_MAX else None

    def read(self, cell: str) -> float:
        """Raises ValueError, with a message for the user, unless the cell is one finite number."""
        readings = _readings(cell)
        if not readings:
            return _word_value(cell.strip())
        text = shortened(cell.strip())
        if (
            self._mark is None
            and len(set(readings.values())) > 1
            and ("," in cell or not self._point_is_decimal)
        ):
            either, other = sorted(readings.values(), key=abs)
            raise ValueError(
                f"{text} could be {either:g} or {other:g}; set decimal = point or decimal = comma in the "
                "data's section, or save the numbers without thousands separators"
            )
        mark = self._mark or "."
        if mark not in readings:
            raise ValueError(f"{text} does not go with the decimal {_MARK_NAMES[mark]} of this file")
        if abs(readings[mark]) > _FLOAT32_MAX:
            raise ValueError(f"{text} is too large for float32")
        return readings[mark]


def _word_value(word: str) -> float:
    if word.lower() in _TRUTH:
        return _TRUTH[word.lower()]
    if not word:
        raise ValueError("the cell is empty; fill it in or remove the row")
    if word.lower() in MISSING:
        raise ValueError(f"the value is missing ({shortened(word)}); fill it in or remove the row")
    raise ValueError(f"{shortened(word)} is not a number")
