import pytest

import clickprep
from preproc.lookup import token_index
from tests.recipe_reference import RECIPE, as_rows, make_events
from tests.reference import write_log


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """Even small vocabularies get an index file, in this folder."""
    monkeypatch.setattr(token_index, "SMALL_VOCABULARY", 0)
    monkeypatch.setattr(token_index, "index_folder", lambda: tmp_path / "cache")
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A dataset of the reference recipe, beside its log."""
    folder = tmp_path_factory.mktemp("shop")
    log = write_log(folder / "log", as_rows(make_events(400)))
    clickprep.prepare(log, folder / "data", recipe=RECIPE, format="parquet")
    return folder / "data"


@pytest.fixture
def fitted(tmp_path):
    """The transform of some steps over the column `x`."""

    def fit(steps, *fields, **settings):
        log = write_log(tmp_path / "log", [["row", "x"], *([str(at), x] for at, x in enumerate(fields))])
        recipe = {"features": {"x": steps}, "frequency_limit": 1, "split": "none", "header": True, **settings}
        clickprep.fit(log, tmp_path / "fitted", recipe=recipe, overwrite=True, allow="misread")
        return clickprep.load_transform(tmp_path / "fitted")

    return fit
