"""Putting a table's columns in the order that the training table has them."""

from collections import Counter

from nntrainer_py.data.classes import shortened
from nntrainer_py.errors import DataError, Place


def in_trained_order(columns: list[int], headings: dict[int, str], trained: tuple[str, ...], path: str) -> list[int]:
    """`columns` are those in use. They stay as they are if their headings say nothing, or agree with `trained`."""
    found = [headings.get(column, "") for column in columns]
    here, there = Counter(found), Counter(trained)
    places = {name: place for place, name in enumerate(trained) if name and here[name] == there[name] == 1}
    moved = [name for place, name in enumerate(found) if places.get(name, place) != place]
    if not moved:
        return columns
    if sorted(places.get(name, -1) for name in found) == list(range(len(found))):
        return sorted(columns, key=lambda column: places[headings[column]])
    raise DataError(
        f"the column {shortened(moved[0])} is in another place than in the training table, and not all the headings "
        "match; give the columns the same headings, or the same order",
        Place(path),
    )
