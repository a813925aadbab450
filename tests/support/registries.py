"""Import `clean_registries` into a test module, and what its tests register does not outlive them."""

import pytest

from nntrainer_py.layers.base import ACTIVATIONS, LAYERS
from nntrainer_py.optimizers import OPTIMIZERS
from nntrainer_py.program.functions import PYTHON_FUNCTIONS


@pytest.fixture(autouse=True)
def clean_registries():
    activations = list(ACTIVATIONS)
    saved = [(registry, dict(registry)) for registry in (LAYERS, OPTIMIZERS, PYTHON_FUNCTIONS)]
    yield
    ACTIVATIONS[:] = activations
    for registry, entries in saved:
        registry.clear()
        registry.update(entries)
