import importlib.util
import json
import os
import re
import subprocess
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest

import nntrainer_py as nn
from nntrainer_py.backends.numpy import NumpyBackend

APPLICATION = Path(__file__).parents[1] / "applications/federated"
X = np.random.default_rng(0).normal(size=(21, 4))
DATA = X, (X[:, 0] > 0).astype(int)

needs_flower = pytest.mark.skipif(not importlib.util.find_spec("flwr"), reason="flwr is not installed")


def execute(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def federated(monkeypatch):
    """On a stand-in for Flower's base class, which takes seconds to import. The slow tests use the real one."""
    monkeypatch.setitem(sys.modules, "flwr.client", types.SimpleNamespace(NumPyClient=object))
    return execute(Path(nn.__file__).with_name("federated.py"))


def make_model(seed=0):
    spec = nn.ModelSpec(loss="cross", batch_size=8, optimizer="adam", learning_rate=0.01)
    spec.add("fully_connected", "base", input_shape=(1, 1, 4), unit=5, trainable=False)
    spec.add("batch_normalization", "frozen", trainable=False)
    spec.add("batch_normalization", "norm", momentum=0.5)
    spec.add("layer_normalization", "other", axis=3)
    spec.add("fully_connected", "head", unit=2, activation="softmax")
    return nn.load(spec, backend="numpy", seed=seed)


def test_without_flower(monkeypatch):
    monkeypatch.setitem(sys.modules, "flwr.client", None)
    with pytest.raises(nn.Error, match=r"nntrainer-py\[federated\]"):
        execute(Path(nn.__file__).with_name("federated.py"))


def test_exactly_what_training_changes_is_exchanged(federated):
    model, server = make_model(), make_model()
    before = model.get_weights()
    arrays, samples, metrics = federated.Client(model, DATA, epochs=2).fit(federated.get_shared_weights(server), {})
    after = model.get_weights()
    changed = [name for name in after if not np.array_equal(after[name], before[name])]
    assert {name.split(":")[0] for name in changed} == {"norm", "other", "head"}
    assert (len(arrays), samples, type(metrics["loss"])) == (len(changed), 21, float)
    federated.set_shared_weights(server, arrays)
    assert np.array_equal(server.predict(X), model.predict(X))


def test_rounds_keep_the_optimizer_and_the_plan(federated, monkeypatch):
    unbroken, client = make_model(), federated.Client(make_model(), DATA, DATA)
    history = unbroken.fit(DATA, epochs=4)
    arrays = client.fit(client.get_parameters({}), {})[0]
    client.evaluate(arrays, {})
    arrays = client.fit(arrays, {})[0]
    scores = unbroken.evaluate(DATA)
    monkeypatch.setattr(NumpyBackend, "bind", lambda *_: pytest.fail("a program was bound again"))
    arrays, _, metrics = client.fit(arrays, {"epochs": 2})
    assert metrics == {"loss": history[-1]["loss"]}
    assert client.evaluate(arrays, {}) == (scores["loss"], 21, {"accuracy": scores["accuracy"]})


def test_the_servers_weights_replace_the_clients(federated):
    client = federated.Client(make_model(), DATA, DATA)
    zeros = [np.zeros_like(array) for array in client.get_parameters({})]
    assert client.evaluate(zeros, {})[0] == pytest.approx(np.log(2))
    client.fit([array + 100 for array in zeros], {})
    assert client.get_parameters({})[-1].min() > 99


def test_weights_of_another_model_are_refused(federated):
    client = federated.Client(make_model(), DATA)
    arrays = client.get_parameters({})
    for wrong, message in (
        (arrays[1:], "7 arrays came"),
        (arrays[::-1], "shaped"),
        ([a * np.nan for a in arrays], "finite"),
    ):
        with pytest.raises(nn.WeightsError, match=message):
            client.fit(wrong, {})


def start(*options):
    command = [sys.executable, APPLICATION / "run.py", "--json", *map(str, options)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def processes_in(log):
    return [int(number) for number in re.findall(r"process (\d+)", log)]


def is_running(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.mark.slow
@needs_flower
def test_three_clients_learn_what_none_can_alone_and_outlive_one(tmp_path):
    with start("--kill-after", 15, "--save", tmp_path / "all.bin") as run:
        try:
            out, log = run.communicate(timeout=300)
        finally:
            run.kill()
    assert run.returncode == 0, log
    rounds = [json.loads(line) for line in out.splitlines()]
    assert [each["clients"] for each in rounds[:15]] == [3] * 15
    assert (rounds[-1]["round"], rounds[-1]["clients"]) == (30, 2)
    assert min(rounds[14]["accuracy"], rounds[-1]["accuracy"]) >= 0.95
    assert [is_running(process) for process in processes_in(log)] == [False] * 4

    digits = execute(APPLICATION / "digits.py")
    together = digits.load_model(seed=1)
    together.load_weights(tmp_path / "all.bin")
    assert together.evaluate(digits.held_out())["accuracy"] == rounds[-1]["accuracy"]
    for client in range(digits.CLIENTS):
        alone = digits.load_model(seed=0)
        assert 0.4 < alone.fit(digits.share_of(client), digits.held_out(), epochs=30)[-1]["valid_accuracy"] < 0.8


@pytest.mark.slow
@needs_flower
@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="processes are looked up in /proc")
def test_the_processes_are_offline_and_end_with_their_parent():
    with start("--rounds", 100_000) as run:
        try:
            assert run.stdout.readline(), run.stderr.read()
            processes = processes_in("".join(run.stderr.readline() for _ in range(4)))
            environments = [set(Path(f"/proc/{each}/environ").read_bytes().split(b"\0")) for each in processes]
        finally:
            run.kill()
    offline = {b"FLWR_TELEMETRY_ENABLED=0", b"FLWR_DISABLE_UPDATE_CHECK=1"}
    assert [environment & offline for environment in environments] == [offline] * 4
    for _ in range(300):
        if any(map(is_running, processes)):
            time.sleep(0.1)
    assert not any(map(is_running, processes))
