import shutil
from pathlib import Path

import pytest


@pytest.fixture
def unpack(tmp_path, monkeypatch):
    """Unpack one of this folder's archives, and work among its files."""

    def unpack(name):
        shutil.unpack_archive(Path(__file__).with_name(name), tmp_path)
        monkeypatch.chdir(tmp_path)

    return unpack
