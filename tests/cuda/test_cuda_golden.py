"""The recorded training runs, with this folder's `backend`."""

from test_golden import pytestmark, test_replay

__all__ = ["pytestmark", "test_replay"]
