"""The larger configs that ship in configs/."""

from pathlib import Path

import numpy as np
import pytest
from support import ROOT

import nntrainer_py as nn
from nntrainer_py.config import read_spec
from nntrainer_py.graph import NetworkGraph

CIFAR = ROOT / "configs/cifar10_full.ini"
FASHION = ROOT / "configs/fashion_mnist.ini"


def test_the_pools_of_cifar10_full_round_up():
    shapes = {node.name: node.output_shapes for node in NetworkGraph(read_spec(str(CIFAR))).nodes}
    assert [shapes[f"pool{n}"] for n in (1, 2, 3)] == [[(32, 16, 16)], [(32, 8, 8)], [(64, 4, 4)]]


def test_cifar10_full_trains_on_images_with_all_zero_regions(backend):
    # Without the mean, the zeros reach the first LRN, whose product then has zero factors.
    model = nn.load(CIFAR, backend=backend, overrides=["image.mean=", "optimizer.learning_rate=0.001"])
    images = np.random.default_rng(0).integers(0, 256, (4, 3, 32, 32))
    images[0], images[1, :, :16], images[2, :, :, 8:24] = 0, 0, 0
    before = model.get_weights()
    losses = [model.train_step(images, [0, 1, 2, 3]) for _ in range(3)]
    assert losses[2] < losses[0]
    for name, weight in model.get_weights().items():
        assert np.isfinite(weight).all() and (weight != before[name]).any(), name


def test_fashion_mnist_plans_a_small_arena(backend):
    assert nn.load(FASHION, backend=backend).memory_report().arena_bytes < 45 * 2**20


@pytest.mark.skipif(not Path("/usr/share/datasets/fashion-mnist").is_dir(), reason="needs dataset-fashion-mnist")
def test_fashion_mnist_learns_from_debians_files():
    class Enough(Exception):
        pass

    def stop_early(progress):
        if progress.samples == 640:
            raise Enough(progress)

    with pytest.raises(Enough) as stopped:
        nn.load(FASHION, backend="native").fit(on_step=stop_early)
    (progress,) = stopped.value.args
    assert progress.total == 60_000
    assert progress.loss < 1.5  # guessing gives 2.3
