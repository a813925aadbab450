"""The first cases of each target of the fuzzer, which are always the same."""

import re
import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.slow
@pytest.mark.parametrize("target", ["ini", "yaml", "bin", "safetensors", "checkpoint", "idx", "csv", "npy", "npz"])
def test_mutated_files_raise_only_our_errors(target):
    command = [sys.executable, ROOT / "scripts/fuzz.py", target, "600", "--cases", "150", "--keep", "kept"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert 0 < int(re.search(r"150 cases, (\d+) accepted", result.stdout)[1]) < 150
