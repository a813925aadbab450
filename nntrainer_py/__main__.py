"""`python -m nntrainer_py` is the command `nntrainer-py`."""

from nntrainer_py.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
