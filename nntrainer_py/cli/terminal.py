"""Standard error, where progress and warnings go."""

import os
import sys
from contextlib import suppress

ERASE_LINE = "\r\x1b[K"


def is_interactive() -> bool:
    """Whether a line can be drawn again."""
    return sys.stderr is not None and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def columns(descriptor: int) -> int:
    if (given := os.environ.get("COLUMNS", "")).isdecimal() and len(given) < 6 and int(given) >= 20:
        return int(given)
    try:
        return os.get_terminal_size(descriptor).columns or 80
    except OSError:
        return 80


def write(text: str) -> None:
    """A terminal that has gone away does not end a training run."""
    if sys.stderr is not None:
        with suppress(OSError):
            sys.stderr.write(text)
            sys.stderr.flush()


def tell(message: str) -> None:
    """Print a line, in place of the progress bar if there is one."""
    write(f"{ERASE_LINE if is_interactive() else ''}{message}\n")
