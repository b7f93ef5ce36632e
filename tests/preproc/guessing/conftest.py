import pytest
import yaml

import clickprep
from preproc.planning.guess_recipe import guess_recipe
from tests.preproc.own_logs import save


@pytest.fixture
def guessed(tmp_path):
    """Give the text of the recipe for a path or a dict of columns, and its settings, once it has run as printed."""

    def run(log, **settings):
        log = save(tmp_path / "log.csv", log) if isinstance(log, dict) else log
        (tmp_path / "recipe.yaml").write_text(text := guess_recipe([str(log)], settings), encoding="utf-8")
        clickprep.prepare(log, tmp_path / "out", recipe=tmp_path / "recipe.yaml", overwrite=True, workers=1)
        return text, yaml.safe_load(text)

    return run
