"""Each application's README command, cut to a few epochs. It gets a process of its own, as plugins stay registered."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from support import ROOT


@pytest.mark.parametrize(("application", "accuracy"), [("custom_layer", 0.9), ("sequence", 0.8)])
def test_the_readme_command_learns(application, accuracy, backend):
    readme = (ROOT / "applications" / application / "README.md").read_text()
    (arguments,) = re.findall(r"^scripts/run (.*)$", readme, re.MULTILINE)
    command = [sys.executable, "-m", "nntrainer_py", *shlex.split(arguments)]
    result = subprocess.run(
        [*command, "--epochs", "3", "--backend", backend, "--json"], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout.splitlines()[-1])["valid_accuracy"] > accuracy
