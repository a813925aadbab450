"""Rewrite csrc/kernels.h after a change to the kernel signatures. It needs numpy, but no built kernels."""

import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from nntrainer_py.backends.native.abi import header  # noqa: E402

(ROOT / "nntrainer_py/backends/native/csrc/kernels.h").write_text(header())
