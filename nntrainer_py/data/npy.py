"""numpy's `.npy`. The header is matched, never evaluated, and pickled objects are refused."""

import math
import re
from typing import Any, NamedTuple

import numpy as np

from nntrainer_py.data.samples import FileSamples, Samples
from nntrainer_py.data.schema import Shape
from nntrainer_py.data.storage import PIECE_BYTES, Cursor, File, Readable, Spool, wrong_length
from nntrainer_py.errors import DataError, Place

NPY_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 1 << 16
_MAX_AXES = 16
_TRANSPOSE_BYTES = 4 * PIECE_BYTES


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]
    fortran_order: bool
    length: int  # of the header itself

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read_npy(file: File) -> Samples:
    header = read_header(Cursor(file), file.place)
    if (present := file.size - header.length) != header.data_bytes:
        raise wrong_length(header.data_bytes, present < header.data_bytes, file.place)
    return stored_samples(file, header.length, header)


def read_header(stream: Readable, place: Place) -> Header:
    start = stream.read(8)
    if len(start) < 8 or not start.startswith(NPY_MAGIC) or start[6] not in (1, 2, 3):
        raise DataError("this is not a .npy file", place)
    width = 2 if start[6] == 1 else 4
    length = int.from_bytes(stream.read(width), "little")
    text = stream.read(min(length, _MAX_HEADER_BYTES)).decode("latin-1").replace('"', "'")
    descr = re.search(r"'descr'\s*:\s*(?:'([^']*)'|\[)", text)
    order = re.search(r"'fortran_order'\s*:\s*(True|False)", text)
    axes = re.search(r"'shape'\s*:\s*\(([0-9L, ]*)\)", text)
    if len(text) != length or not (descr and order and axes) or re.search("[0-9]{19}", axes[1]):
        raise DataError("the .npy header is damaged", place)
    shape = tuple(map(int, re.findall("[0-9]+", axes[1])))
    if not 1 <= len(shape) <= _MAX_AXES:
        raise DataError(f"the array has {len(shape)} axes; the first must count the samples", place)
    return Header(shape, _dtype(descr[1], place), order[1] == "True", 8 + width + length)


def _dtype(descr: str | None, place: Place) -> np.dtype[Any]:
    if descr and re.fullmatch(r"[<>|=]?(b1|[iu][1248]|f[248]|[SU][1-9][0-9]{0,3})", descr):
        return np.dtype(descr)
    if descr and descr[1:] == f"f{np.dtype(np.longdouble).itemsize}" and descr[0] in "<>":
        return np.dtype(descr)
    what = "records" if descr is None else f"values of type {descr[:20]!r}"
    if descr == "|O":
        what = "pickled Python objects, which are never loaded"
    raise DataError(f"the array holds {what}; save it as numbers, with astype('float32')", place)


def stored_samples(file: File, offset: int, header: Header) -> Samples:
    """The samples of an array whose values begin at `offset`."""
    count, shape = header.shape[0], header.shape[1:]
    if header.fortran_order and header.data_bytes:
        file, offset = _in_c_order(file, offset, header), 0
    return FileSamples(file, offset, count, shape, header.dtype)


def _in_c_order(file: File, offset: int, header: Header) -> File:
    """In Fortran order each element has a run over all samples: a sample would take a read per element."""
    count, shape, itemsize = header.shape[0], header.shape[1:], header.dtype.itemsize
    spool = Spool(file.place, header.data_bytes)
    step = _TRANSPOSE_BYTES // (header.data_bytes // count) or 1
    for start in range(0, count, step):
        taken = min(step, count - start)
        runs = range(offset + start * itemsize, offset + header.data_bytes, count * itemsize)
        data = b"".join(file.gather(runs[at : at + 1024], taken * itemsize) for at in range(0, len(runs), 1024))
        spool.append(np.frombuffer(data, header.dtype).reshape((taken, *shape), order="F").tobytes())
    return spool
