"""Model descriptions: INI files of every nntrainer dialect, YAML files and Python, all as one ModelSpec."""

from nntrainer_py.config.overrides import apply_overrides
from nntrainer_py.config.paths import split_paths
from nntrainer_py.config.reading import read_spec
from nntrainer_py.config.spec import ModelSpec
from nntrainer_py.config.writing import write_spec

__all__ = ["ModelSpec", "apply_overrides", "read_spec", "split_paths", "write_spec"]
