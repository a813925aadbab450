import tempfile

import pytest
from support import ROOT

from nntrainer_py.data.storage import is_in_ram


@pytest.fixture
def swap_dir(tmp_path):
    """An empty folder on storage."""
    for parent in (tmp_path, "/var/tmp", ROOT):
        if not is_in_ram(str(parent)):
            with tempfile.TemporaryDirectory(dir=parent) as folder:
                yield folder
            return
    pytest.skip("there is no temporary folder outside RAM")
