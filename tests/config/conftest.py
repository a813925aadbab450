import textwrap

import pytest

from nntrainer_py.config import read_spec


@pytest.fixture(autouse=True)
def _separate_current_folder(tmp_path, monkeypatch):
    """Configs go into tmp_path and the tests run in tmp_path/cwd, so that a path shows its base."""
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")


@pytest.fixture
def write(tmp_path):
    def write(name, text=""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).encode())
        return path

    return write


@pytest.fixture
def ini(write):
    return lambda text, *overrides: read_spec(write("m.ini", text), overrides)


@pytest.fixture
def yaml(write):
    return lambda text, *overrides: read_spec(write("m.yaml", text), overrides)


@pytest.fixture
def texts():
    return lambda section: {key: value.text for key, value in section.values.items()}
