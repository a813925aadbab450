"""The command `nntrainer-py`. Each of its commands is a module with `declare(parser)` and `run(args)`."""

import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress

from nntrainer_py.cli import plugins
from nntrainer_py.cli.parser import parse
from nntrainer_py.cli.terminal import tell
from nntrainer_py.errors import Error, Notice

__all__ = ["main"]

_MISTAKE = 2
_INTERRUPTED = 130  # as a shell reports SIGINT
_PIPE_CLOSED = 141  # and SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. Only a fault in this package gives a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(sys.argv[1:] if argv is None else argv)
        print(end="", flush=True)
    except KeyboardInterrupt:
        tell("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        _abandon_output()
        return _PIPE_CLOSED
    except Error as error:
        tell(f"error: {error}")
        return _MISTAKE
    except MemoryError:
        tell("error: out of memory; lower the batch size, and see `nntrainer-py memory`")
        return _MISTAKE
    except OSError as error:  # files are opened with messages of their own, so this is mostly a full disk
        _abandon_output()
        tell(f"error: {error.filename or 'cannot write the output'}: {error.strerror or error}")
        return _MISTAKE
    return 0


def _run(argv: Sequence[str]) -> None:
    try:
        args = parse(argv)
    except SystemExit:  # after --help or --version
        return
    with warnings.catch_warnings(), plugins.imported(args.plugin):
        warnings.simplefilter("default", Notice)
        warnings.showwarning = lambda message, *_, **__: tell(f"warning: {message}")
        args.run(args)


def _abandon_output() -> None:
    """Python flushes standard output as it exits, which must not fail once more."""
    try:
        print(end="", flush=True)
    except OSError:
        with suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
