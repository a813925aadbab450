"""Views, against numpy's."""

import random

import numpy as np

from nntrainer_py.program.tensor import Purpose, new_tensor


def positions(tensor):
    return tensor.offset + np.tensordot(tensor.strides, np.indices(tensor.shape), 1)


def test_random_chains_of_views():
    draw, refused = random.Random(0), 0
    for _ in range(500):
        shape = tuple(draw.choice((1, 2, 3, 4)) for _ in range(4))
        tensor = new_tensor("t", shape, Purpose.ACTIVATION, "")
        array = np.arange(tensor.size).reshape(shape)
        axes, axis = draw.sample(range(4), 4), draw.randrange(4)
        tensor, array = tensor.permute(axes), array.transpose(axes)
        start = draw.choice((0, tensor.shape[axis] // 2))
        tensor, array = (
            tensor.slice(axis, start, tensor.shape[axis]),
            array[(slice(None),) * axis + (slice(start, None),)],
        )
        shape = tuple(draw.choice((1, 1, 2)) if size == 1 else size for size in tensor.shape)
        tensor, array = tensor.broadcast(shape), np.broadcast_to(array, shape)
        np.testing.assert_array_equal(positions(tensor), array)
        assert tensor.distinct == len(np.unique(array))
        assert tensor.whole == (sorted(array.ravel()) == list(range(tensor.storage.size)))

        a, b, c, d = shape
        target = draw.choice(((a * b, c, d), (a, b * c * d), (a, 1, b * c, d), (b, a, d, c)))
        view = tensor.try_reshape(target)
        assert (view is not None) == np.shares_memory(array.reshape(target), array)
        if view is None:
            refused += 1
        else:
            np.testing.assert_array_equal(positions(view), array.reshape(target))
    assert 100 < refused < 400
