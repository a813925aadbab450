"""JPEG and PNG files as samples: bytes shaped (C, H, W), decoded by Pillow whenever they are read.

A picture is never held at more than the size that its decoder needs. A JPEG is decoded at down to an eighth
of its sides, and turning, flipping and blending happen after resizing.
"""

import math
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin

from nntrainer_py.data.framing import Framing, Size, View
from nntrainer_py.data.picture_folders import JPEG_MAGIC, PNG_MAGIC
from nntrainer_py.data.samples import Array, Rows, Samples
from nntrainer_py.data.schema import Shape
from nntrainer_py.errors import DataError, Place

_JPEG_END = b"\xff\xd9"
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, IndexError, TypeError, struct.error, zlib.error)
_EXIF_ORIENTATION = 0x0112
_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
# Pillow takes 4 bytes a pixel, and a picture with transparency is held three times on its way to being resized.
# The heap may keep a fourth copy, from the picture before.
_BYTES_PER_PIXEL = 16
_BUFFER_BYTES = 3 << 20  # the decoder's own, and the picture between the two passes of resizing


class PictureSamples(Samples):
    """Every file is checked at once, so that a bad one does not end a run hours later."""

    def __init__(self, paths: Sequence[str], shape: Shape, framing: Framing) -> None:
        self.count, self.shape, self.dtype = len(paths), shape, np.dtype(np.uint8)
        self.paths = paths
        self.framing = framing
        self._key: int | None = None
        self.working_bytes = _BYTES_PER_PIXEL * max(map(self._check, paths)) + _BUFFER_BYTES

    def varied(self, key: int) -> "PictureSamples":
        """The same pictures, each in the view that `key` draws for it."""
        samples = copy(self)
        samples._key = key
        return samples

    def take(self, rows: Rows) -> Array:
        pixels = np.empty((len(rows), *self.shape), self.dtype)
        self.copy(rows, pixels)
        return pixels

    def copy(self, rows: Rows, out: Array) -> None:
        for row, sample in zip(map(int, rows), out, strict=True):
            view = self.framing.plain if self._key is None else self.framing.drawn(self._key, row)
            sample[...] = self._decode(self.paths[row], view)

    def _check(self, path: str) -> int:
        """Find what can be found without decoding. Returns the most pixels that decoding will hold."""
        with _opened(path) as (image, file):
            if image.format == "PNG":
                pixels = self._held_pixels(image, image.size, path)
                image.verify()  # the checksums
                return pixels
            stored = image.size
            self._reduce(image, self.framing.closest, self._target(_orientation(image)))
            pixels = self._held_pixels(image, stored, path)
            file.seek(-len(_JPEG_END), os.SEEK_END)
            if file.read() != _JPEG_END:  # cut short, or a camera has appended something
                image.load()
            return pixels

    def _held_pixels(self, image: Image.Image, stored: Size, path: str) -> int:
        is_progressive = bool(image.info.get("progressive"))  # its decoder keeps every coefficient
        pixels, limit = math.prod(stored if is_progressive else image.size), self.framing.settings.max_pixels
        if pixels > limit:
            kind = f"progressive {image.format}" if is_progressive else image.format
            raise DataError(
                f"decoding this {kind} of {stored[0]}x{stored[1]} holds {pixels:,} pixels, and the limit is "
                f"{limit:,}; make the picture smaller, or raise max_pixels in the data's section",
                Place(path),
            )
        return pixels

    def _target(self, orientation: int) -> Size:
        """The model's size, as the picture lies in its file."""
        _, height, width = self.shape
        return (height, width) if orientation in _SIDEWAYS else (width, height)

    def _reduce(self, image: Image.Image, view: View, target: Size) -> tuple[float, float, float, float]:
        """Have a JPEG decoded at the least size that fills the target. Returns the view's box at that size."""
        kept_x, kept_y = self.framing.kept(view, image.size, target)
        draft = image.draft(None, (math.ceil(target[0] / kept_x), math.ceil(target[1] / kept_y)))
        width, height = draft[1][2:] if draft else image.size  # fractions, where the sides do not divide
        left, top = width * (1 - kept_x) * view.across, height * (1 - kept_y) * view.down
        return left, top, min(left + width * kept_x, width), min(top + height * kept_y, height)

    def _decode(self, path: str, view: View) -> Array:
        with _opened(path) as (image, _):
            stored = image.size
            if image.format == "PNG":  # looking for its orientation decodes it
                self._held_pixels(image, stored, path)
                image.load()
            orientation = _orientation(image)
            target = self._target(orientation)
            box = self._reduce(image, view, target)
            self._held_pixels(image, stored, path)
            small = _with_plain_bands(image).resize(target, Image.Resampling.BICUBIC, box)
        if orientation in _TO_UPRIGHT:
            small = small.transpose(_TO_UPRIGHT[orientation])
        if small.mode == "RGBA":
            small = Image.alpha_composite(Image.new("RGBA", small.size, "white"), small)
        pixels: Array = np.atleast_3d(np.asarray(small.convert("L" if self.shape[0] == 1 else "RGB")))
        if view.brightness != 1:
            pixels = np.minimum(np.rint(np.arange(256) * view.brightness), 255).astype(np.uint8)[pixels]
        return pixels[:: -1 if view.upside_down else 1, :: -1 if view.mirrored else 1].transpose(2, 0, 1)


@contextmanager
def _opened(path: str) -> Iterator[tuple[ImageFile.ImageFile, BinaryIO]]:
    """By content, not by name. `Image.open` would load other decoders, and refuse by the unreduced size."""
    try:
        with open(path, "rb") as file:
            head = file.read(len(PNG_MAGIC))
            if not head.startswith((JPEG_MAGIC, PNG_MAGIC)):
                problem = "this is no JPEG or PNG, whatever its name" if head else "the file is empty"
                raise DataError(f"{problem}; replace or remove it", Place(path))
            file.seek(0)
            decoder = PngImagePlugin.PngImageFile if head == PNG_MAGIC else JpegImagePlugin.JpegImageFile
            yield decoder(file), file
    except _DAMAGE as cause:
        if isinstance(cause, OSError) and cause.strerror:
            raise DataError(f"cannot read this picture: {cause.strerror}", Place(path)) from None
        raise DataError(f"this picture is damaged or cut short ({cause}); replace or remove it", Place(path)) from None


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(_EXIF_ORIENTATION, 1))
    except _DAMAGE:  # viewers show such a picture as it is stored
        return 1


def _with_plain_bands(image: Image.Image) -> Image.Image:
    """As L, RGB or RGBA, which can be interpolated."""
    transparent = image.info.get("transparency")
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow's own conversion would clip at 255
        values = np.asarray(image)
        grey = (values >> 8).astype(np.uint8)
        if transparent is not None:
            grey[values == transparent] = 255
        return Image.fromarray(grey)
    if transparent is not None or image.mode == "LA":
        return image.convert("RGBA")
    return image if image.mode in ("L", "RGB", "RGBA") else image.convert("RGB")
