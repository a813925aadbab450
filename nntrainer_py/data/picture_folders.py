"""A folder of pictures as a data set: which files count, and which class each belongs to."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from nntrainer_py.data.classes import ClassNames
from nntrainer_py.data.column import Column, takes_names
from nntrainer_py.data.dataset import Dataset, StoredDataset
from nntrainer_py.data.framing import Framing
from nntrainer_py.data.request import Request
from nntrainer_py.data.samples import Array, ArraySamples
from nntrainer_py.data.schema import Field, Schema
from nntrainer_py.errors import DataError, Place, warn

if TYPE_CHECKING:
    from nntrainer_py.data.pictures import PictureSamples

JPEG_MAGIC, PNG_MAGIC = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
PICTURE_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png")
_OTHER_PICTURES = (".avif", ".bmp", ".gif", ".heic", ".heif", ".tif", ".tiff", ".webp")
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found")
_SET_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}


class PictureDataset(StoredDataset):
    """Pictures vary only under an epoch's key, which scoring and prediction never give."""

    def __init__(
        self,
        pictures: "PictureSamples",
        columns: list[Column],
        schema: Schema,
        augments: bool,
        subset: Array | None = None,
    ) -> None:
        super().__init__(columns, schema, subset)
        self.deterministic = not augments
        self.sample_names = pictures.paths if subset is None else None
        self._pictures = pictures

    def _columns_for(self, key: int | None) -> list[Column]:
        if key is None or self.deterministic:
            return self._columns
        plain, *labels = self._columns
        return [Column(self._pictures.varied(key), plain.field, plain.place), *labels]

    def _part(self, subset: Array, held_out: bool) -> Dataset:
        return PictureDataset(self._pictures, self._columns, self._schema, not (self.deterministic or held_out), subset)


def require_pillow() -> None:
    try:
        import PIL.Image  # noqa: F401
    except ImportError:
        raise DataError("pictures need Pillow; install it with: pip install 'nntrainer-py[images]'") from None


def open_pictures(path: str, request: Request, schema: Schema) -> Dataset:
    """`path` is a folder or one picture. Where labels are optional, folders mean nothing."""
    place = Place(path)
    paths = _pictures_in(path) if os.path.isdir(path) else [path]
    field = _picture_input(request, place)
    labels = []
    if request.labels and not request.labels_optional:
        classes = _by_class(path, paths)
        paths = [picture for pictures in classes.values() for picture in pictures]
        labels.append(_labels(classes, request, place))
    require_pillow()
    from nntrainer_py.data.pictures import PictureSamples

    framing = Framing(request.settings)
    pictures = PictureSamples(paths, field.shape, framing)
    return PictureDataset(pictures, [Column(pictures, field, place), *labels], schema, framing.varies)


def _picture_input(request: Request, place: Place) -> Field:
    if len(request.inputs) != 1:
        raise DataError(f"pictures fill one input, but the model has {len(request.inputs)}", place)
    (field,) = request.inputs
    channels, height, width = field.shape
    if channels not in (1, 3) or 1 in (height, width):
        raise DataError(
            f"pictures need an input_shape of 3:height:width, or 1:height:width for grey, "
            f"but '{field.name}' takes {channels}:{height}:{width}",
            place,
        )
    return field


def _pictures_in(folder: str) -> list[str]:
    pictures, others = [], []
    for path in _files_below(folder, ()):
        if path.lower().endswith(PICTURE_SUFFIXES):
            if os.path.exists(path) and not os.path.isfile(path):  # opening a pipe would wait forever
                raise DataError("this is a device or a pipe, not a picture", Place(path))
            pictures.append(path)
        elif path.lower().endswith(_OTHER_PICTURES):
            others.append(path)
    if not pictures:
        hint = f"convert {others[0]} and its like" if others else "for other data, name the file"
        raise DataError(f"this is a folder without JPEG or PNG pictures; {hint}", Place(folder))
    if others:
        warn(f"only JPEG and PNG are read, which leaves out {_some(others)}", Place(folder))
    return pictures


def _files_below(folder: str, above: tuple[str, ...]) -> Iterator[str]:
    """In the order of their names, which is the same on every file system. Links are followed, but not in circles."""
    if (real := os.path.realpath(folder)) in above:
        return
    try:
        names = sorted(os.listdir(folder))
    except OSError as cause:
        raise DataError(f"cannot read this folder: {cause.strerror}", Place(folder)) from None
    for name in names:
        if not name.startswith(".") and name not in _SYSTEM_FOLDERS:
            path = os.path.join(folder, name)
            yield from _files_below(path, (*above, real)) if os.path.isdir(path) else (path,)


def _by_class(root: str, paths: list[str]) -> dict[str, list[str]]:
    """The pictures at any depth in each folder of `root`."""
    classes: dict[str, list[str]] = {}
    loose, nested = [], set()
    for path in paths:
        name, *rest = path[len(root) :].lstrip(os.sep).split(os.sep)
        if rest:
            classes.setdefault(name, []).append(path)
        else:
            loose.append(path)
        if len(rest) > 1:
            nested.add(name)
    if not classes:
        raise DataError(
            "pictures take their labels from their folders; put them in a folder for each class", Place(root)
        )
    if nested and all(name.lower() in _SET_NAMES for name in classes):  # "train" may also be one of several vehicles
        raise DataError(f"this folder holds data sets, not classes; name one of {', '.join(classes)}", Place(root))
    if loose:
        warn(f"a picture's class is its folder, which leaves out {_some(loose)}", Place(root))
    return classes


def _labels(classes: dict[str, list[str]], request: Request, place: Place) -> Column:
    field = request.labels[0]
    if len(request.labels) > 1 or not takes_names(field) or field.is_indexed(()) is None:
        shapes = " and ".join(":".join(map(str, label.shape)) for label in request.labels)
        raise DataError(
            f"folders give each picture one class, so the model must have one output, of classes, and not {shapes}; "
            "pool or flatten before its last dense layer",
            place,
        )
    names = None
    if request.class_names is None and all(_is_index(name, field) for name in classes):
        numbers = [int(name) for name in classes]
    else:
        known = ClassNames(field, request.class_names)
        numbers = []
        for name in classes:
            try:
                # A name that is not valid in the file system's encoding could be neither printed nor saved.
                numbers.append(known.number(name.encode(errors="replace").decode()))
            except ValueError as problem:
                raise DataError(str(problem), Place(os.path.join(place.file, name))) from None
        numbers, names = known.settle(place)[numbers].tolist(), tuple(known.names)
    counts = [len(pictures) for pictures in classes.values()]
    column = Column(ArraySamples(np.repeat(np.array(numbers, np.float32), counts)), field, place)
    column.class_names = names
    return column


def _is_index(name: str, field: Field) -> bool:
    return name.isdecimal() and int(name) < max(field.classes, 2)


def _some(paths: list[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
