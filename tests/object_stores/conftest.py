import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.object_stores.memory import Requests
from tests.reference import make_rows, write_log
from transcode import mirror
from transcode.output import object_store


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Not by XDG_CACHE_HOME, which would move the compiled kernels too."""
    for module in (mirror, object_store):
        monkeypatch.setattr(module, "cache_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture(autouse=True)
def requests(monkeypatch):
    """Empties memory://, and watches what is asked of it."""
    monkeypatch.setattr(MemoryFileSystem, "store", {})
    monkeypatch.setattr(MemoryFileSystem, "pseudo_dirs", [""])
    return Requests(monkeypatch)


@pytest.fixture
def logs(tmp_path):
    return write_log(tmp_path / "clicks.tsv", make_rows(120))
