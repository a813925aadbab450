"""Compiles CUDA source for the processor, against grid.h."""

import ctypes
import fcntl
import hashlib
import re
import subprocess
from pathlib import Path

HEADER = Path(__file__).with_name("grid.h")
# Fortified builds refuse a jump to another stack.
COMMAND = ["c++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-U_FORTIFY_SOURCE"]
WARNINGS = ["-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas", "-Wno-unused-function"]
OUTCOMES = (None, "the grid or the block has an impossible size", "the arguments do not fit", "a barrier diverged")


def kernel_names(source):
    return re.findall(r"^KERNEL (\w+)\(", source, re.MULTILINE)


def build(source, folder):
    """The library stays in `folder`, for other workers and later runs."""
    exports = "".join(f"EXPORT({name})\n" for name in kernel_names(source))
    text = f"{HEADER.read_text().replace('#pragma once', '')}\nnamespace device {{\n{source}\n}}\n{exports}"
    library = folder / f"{hashlib.sha256(f'{COMMAND}{text}'.encode()).hexdigest()[:16]}.so"
    with open(library.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            partial = library.with_suffix(".partial")
            command = [*COMMAND, *WARNINGS, "-x", "c++", "-", "-o", partial]
            compiler = subprocess.run(command, input=text, text=True, capture_output=True)
            assert compiler.returncode == 0, compiler.stderr
            partial.rename(library)
    return ctypes.PyDLL(str(library))  # it keeps the GIL, since the grid's state is global


def launch(library, name, blocks, threads, arguments):
    """`arguments` holds the bytes of each."""
    count = len(arguments)
    pointers, sizes = (ctypes.c_char_p * count)(*arguments), (ctypes.c_long * count)(*map(len, arguments))
    outcome = library[f"launch_{name}"](*map(ctypes.c_long, (blocks, threads, count)), pointers, sizes)
    assert not outcome, f"{name}: {OUTCOMES[outcome]}"
