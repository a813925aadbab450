import numpy as np
import pytest
from numpy.testing import assert_array_equal

from nntrainer_py.data import Field, Schema, open_dataset
from nntrainer_py.data.shuffling import BLOCK, permuted
from nntrainer_py.errors import DataError

NUMBERS = Schema((Field("in", (1, 1, 1)),), (Field("out", (1, 1, 1)),))


def counting(size):
    return open_dataset((np.arange(size), -np.arange(size)), NUMBERS)


@pytest.fixture
def order(read_all):
    def samples_of(batches):
        inputs, labels = read_all(batches, NUMBERS)
        assert_array_equal(labels, -inputs)
        return inputs[:, 0].astype(int).tolist()

    return samples_of


def test_a_short_last_batch_counts():
    assert [batch.size for batch in counting(5).batches(4)] == [4, 1]


@pytest.mark.parametrize("size", [1, 2, 97, BLOCK, BLOCK + 1, 100**2, 100**2 + 1])
def test_an_epoch_is_a_permutation_that_resumes_at_any_batch_size(order, size):
    data = counting(size)
    epoch = order(data.batches(300, key=7))
    assert sorted(epoch) == list(range(size))
    assert order(data.batches(5000, key=7, start=size // 3)) == epoch[size // 3 :]
    assert size < 3 or order(data.batches(300, key=8)) != epoch
    assert not list(data.batches(4, key=7, start=size))


@pytest.mark.parametrize("size", [1000, 60000])
def test_shuffling_mixes_a_file_that_is_sorted_by_class(size):
    classes = permuted(3, size, 0, size) * 10 // size
    expected = size / 100
    for other in (np.arange(size) * 10 // size, np.roll(classes, 1)):  # the position; the neighbour
        counts = np.bincount(classes * 10 + other, minlength=100)
        assert ((counts - expected) ** 2 / expected).sum() < 130  # chi-squared with 81 degrees, p = 0.0005


@pytest.mark.parametrize(("size", "fraction", "held"), [(1797, 0.2, 359), (9000, 0.5, 4500), (3, 0.01, 1)])
def test_a_split_is_a_seeded_partition_in_file_order(order, size, fraction, held):
    rest, held_out = counting(size).split(fraction, key=1)
    kept, taken = order(rest.batches(500)), order(held_out.batches(500))
    assert (rest.size, held_out.size) == (size - held, held)
    assert sorted(kept + taken) == list(range(size))
    assert sorted(order(rest.batches(500, key=2))) == kept
    assert order(counting(size).split(fraction, key=1)[1].batches(500)) == taken
    assert size < 10 or order(counting(size).split(fraction, key=2)[1].batches(500)) != taken


def test_one_sample_cannot_be_split():
    with pytest.raises(DataError, match="single sample"):
        counting(1).split(0.5, key=0)


@pytest.mark.parametrize("seed", range(10))
def test_a_generator_that_reuses_its_arrays_is_rebatched(order, seed):
    random = np.random.default_rng(seed)
    sizes, batch_size, start = [1, *random.integers(0, 9, 12)], random.integers(1, 12), random.integers(9)

    def items():
        x, y = np.empty((2, 8))
        for first, size in zip(np.cumsum([0, *sizes]), sizes, strict=False):
            x[:] = first + np.arange(8)
            y[:] = -x
            yield x[:size], y[:size]

    data = open_dataset(items, NUMBERS)
    assert data.size is None
    assert order(data.batches(batch_size, start=start)) == list(range(start, sum(sizes)))
    assert {batch.size for batch in list(data.batches(batch_size))[:-1]} == {batch_size}
    halves = (batch.slice(*ends) for batch in data.batches(4) for ends in ((0, 1), (1, 4)))
    assert order(half for half in halves if half.size) == list(range(sum(sizes)))


def test_a_list_of_pairs_serves_many_epochs_and_a_generator_one(order):
    pairs = [(number, -number) for number in range(5)]
    data = open_dataset(pairs, NUMBERS)
    assert order(data.batches(2)) == order(data.batches(3)) == [0, 1, 2, 3, 4]
    data = open_dataset(iter(pairs), NUMBERS)
    assert order(data.batches(2)) == [0, 1, 2, 3, 4]
    with pytest.raises(DataError, match="only once"):
        next(data.batches(2))
    with pytest.raises(DataError, match="cannot be split"):
        data.split(0.5, key=0)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ([], "yields no samples"),
        ([np.zeros(3)], "has no labels"),
        ([([1, 2, 3], 0), ([1, 2, 3], [0, 1, 0])], "from sample 1 on"),
        ([(np.zeros((6, 3)), [0] * 6), ([1, 2, 3], 3)], "sample 6 .*label 3"),
    ],
)
def test_a_generators_mistakes_are_named(schema, read_all, items, message):
    with pytest.raises(DataError, match=message):
        read_all(open_dataset(iter(items), schema).batches(4), schema)
