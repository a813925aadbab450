"""Writing a file so that a crash or a full disk leaves the old one whole."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from nntrainer_py.errors import Error, Place


def _temporary_beside(target: str) -> str:
    folder, name = os.path.split(target)
    return os.path.join(folder, f".{name[:100]}.{os.urandom(4).hex()}.tmp")


def _is_device_or_pipe(path: str) -> bool:
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _cannot_write(path: str, cause: OSError, error: type[Error]) -> Error:
    reason = "its folder does not exist" if isinstance(cause, FileNotFoundError) else cause.strerror
    return error(f"cannot write this file: {reason or cause}", Place(path))


def check_writable(path: str, error: type[Error]) -> None:
    """Raise now what `atomic_write` would raise after hours of training."""
    if os.path.isdir(path):
        raise error("cannot write this file: it is a folder", Place(path))
    if _is_device_or_pipe(path):
        return
    temporary = _temporary_beside(os.path.realpath(path))
    try:
        open(temporary, "xb").close()
        os.unlink(temporary)
    except OSError as cause:
        raise _cannot_write(path, cause, error) from None


@contextmanager
def atomic_write(path: str, error: type[Error]) -> Iterator[BinaryIO]:
    """A file that replaces `path` once it is complete and on storage."""
    target = os.path.realpath(path)
    temporary = _temporary_beside(target)
    try:
        if _is_device_or_pipe(path):  # renaming over /dev/null would replace the device
            with open(path, "wb") as file:
                yield file
            return
        with open(temporary, "xb") as file:
            with suppress(OSError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
        _sync_folder(os.path.dirname(target))
    except OSError as cause:
        raise _cannot_write(path, cause, error) from None
    finally:
        with suppress(OSError):
            os.unlink(temporary)


def _sync_folder(folder: str) -> None:
    with suppress(OSError):  # not every file system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
