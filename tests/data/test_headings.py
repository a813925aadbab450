"""Tables whose columns come in another order than the training table's."""

import numpy as np
import pytest

import nntrainer_py as nn

VALUES = dict(zip(("age", "size", "rooms", "price"), np.random.default_rng(0).normal(size=(4, 6)), strict=True))


@pytest.fixture
def table(tmp_path):
    def write(order, header=None):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        rows = np.stack([VALUES[name] for name in order.split(",")], axis=1)
        np.savetxt(path, rows, "%.4f", ",", header=order if header is None else header, comments="")
        return path

    return write


def regressor(*overrides):
    spec = nn.ModelSpec(loss="mse", batch_size=6, learning_rate=0.01)
    spec.add("fully_connected", input_shape=(1, 1, 3), unit=1)
    return nn.load(spec, backend="numpy", overrides=overrides)


@pytest.mark.parametrize("order", ["rooms,age,size,price", "price,size,rooms,age"])
def test_columns_are_matched_by_heading(table, order):
    model, train = regressor(), table("age,size,rooms,price")
    history = model.fit(train, table(order, order.upper()), epochs=1)
    assert history[0]["valid_loss"] == model.evaluate(train)["loss"] == model.evaluate(table(order))["loss"]
    assert np.array_equal(model.predict(table("size,rooms,age")), model.predict(train))


def test_the_configs_training_table_serves_without_training(table):
    train = table("age,size,rooms,price")
    model = regressor(f"train_set.path={train}")
    assert model.evaluate(table("rooms,age,size,price")) == model.evaluate(train)


def test_an_absent_training_table_is_not_missed(table, tmp_path):
    assert regressor(f"train_set.path={tmp_path}/gone.csv").evaluate(table("age,size,rooms,price"))["samples"] == 6


@pytest.mark.parametrize("header", ["", "a,b,c,d", "age,area,rooms,price"])
def test_headings_that_show_no_move_go_by_position(table, header):
    model, train = regressor(), table("age,size,rooms,price")
    model.fit(train, epochs=1)
    assert model.evaluate(table("age,size,rooms,price", header)) == model.evaluate(train)


def test_a_moved_column_among_unknown_ones_is_refused(table):
    with pytest.raises(nn.DataError, match="'rooms' is in another place"):
        regressor().fit(table("age,size,rooms,price"), table("rooms,size,age,price", "rooms,area,age,price"))
