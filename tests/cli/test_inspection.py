"""summary, memory, bench and convert."""

import json
from pathlib import Path

import pytest
from support import ROOT

from nntrainer_py.config import read_spec


def test_summary(command):
    line = "summary model.ini --set hidden.trainable=false"
    (summary,) = command(f"{line} --json").objects
    layers = {layer["name"]: (layer["weights"], layer["frozen"], layer["output_shapes"]) for layer in summary["layers"]}
    assert (layers["hidden"], layers["scores"]) == ((24, True, [[1, 1, 6]]), (21, False, [[1, 1, 3]]))
    assert (summary["weights"], summary["trainable_weights"]) == (45, 21)
    assert summary["inputs"] == [{"name": "hidden", "shape": [1, 1, 3]}]
    assert summary["labels"] == [{"name": "scores", "shape": [1, 1, 3]}]
    assert command(line).out.splitlines()[1].split() == ["hidden", "fully_connected", "1:1:6", "24", "frozen"]


def test_summary_counts_a_shared_weight_once(command):
    line = "summary model.ini --set hidden.unit=3 --set scores.shared_from=hidden"
    (summary,) = command(f"{line} --json").objects
    assert summary["weights"] == sum(layer["weights"] for layer in summary["layers"]) == 12
    assert "shares the weights of hidden" in command(line).out


@pytest.mark.parametrize("switch", ["in-place", "share-derivatives", "share-gradients", "recompute"])
def test_a_switch_costs_what_the_report_says_it_saves(command, switch):
    config = ROOT / "configs" / "digits.ini"
    (on,), (off,) = (command(f"memory --json {flag}", config).objects for flag in ("", f"--no-{switch}"))
    saved = next(each["saved_bytes"] for each in on["optimizations"] if each["name"] == switch.replace("-", "_"))
    assert off["arena_bytes"] - on["arena_bytes"] == saved > 0
    assert on["lower_bound_bytes"] <= on["arena_bytes"] < on["unoptimized_bytes"] < on["predicted_peak_rss_bytes"]


def test_bench_runs_the_plan_that_memory_reports(command, backend):
    (bench,) = command(f"bench model.ini --seconds 0 --json --backend {backend}").objects
    (memory,) = command(f"memory model.ini --json --backend {backend}").objects
    assert (bench["backend"], bench["arena_bytes"]) == (backend, memory["arena_bytes"])
    assert bench["ms_per_step"] > 0 and bench["peak_rss_bytes"] > bench["arena_bytes"]


@pytest.mark.parametrize("rate", ["", "--set optimizer.decay_rate=2 --set optimizer.decay_steps=1"])
def test_bench_outlasts_a_rate_that_would_diverge(command, rate):
    flags = "--set model.loss=mse --set scores.activation= --set optimizer.type=sgd --set optimizer.learning_rate=1e30"
    assert "not finite" in command(f"train model.ini {flags} {rate}", status=2).err
    assert "ms per training step" in command(f"bench model.ini --seconds 0 {flags} {rate}").out


def test_bench_predicts_where_it_cannot_train(command):
    assert "ms per prediction step" in command("bench model.ini --seconds 0 --set model.loss=none").out


def test_profile_and_trace(command, backend):
    line = f"bench model.ini --seconds 0 --profile --backend {backend}"
    profile = command(f"{line} --json --trace step.json").objects[0]["profile"]
    flops = {layer["name"]: layer["flops"] for layer in profile["layers"]}
    product = 2 * 8 * 3 * 6
    assert (flops["hidden"], flops["scores"]) == (2 * product, 3 * product)  # the first layer has no derivative
    events = json.loads(Path("step.json").read_text())["traceEvents"]
    calls = [event for event in events if event["cat"] == "kernel"]
    assert len(calls) == sum(kernel["calls"] for kernel in profile["kernels"])
    assert sum(call["dur"] for call in calls) / 1e3 == pytest.approx(sum(k["ms"] for k in profile["kernels"]), abs=1e-4)
    assert "GFLOP/s" in command(line).out


def test_convert_there_and_back(command):
    command("convert model.ini model.yaml")
    command("convert model.yaml back.ini")
    command("convert back.ini back.yaml")
    assert Path("model.yaml").read_text() == Path("back.yaml").read_text()
    assert read_spec("model.yaml").layers == read_spec("model.ini").layers


def test_convert_writes_nothing_for_a_broken_model(mistake):
    assert "unknown key" in mistake("convert model.ini model.yaml --set hidden.units=3")
    assert not Path("model.yaml").exists()
