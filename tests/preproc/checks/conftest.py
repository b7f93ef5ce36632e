import itertools

import pytest

import clickprep
from tests.preproc.own_logs import save


@pytest.fixture
def prepare(tmp_path):
    """Prepare inputs, or a dict of columns, into a new folder. Without a recipe, `click` is the label."""
    numbers = itertools.count()

    def run(inputs, output=None, **options):
        output = output or tmp_path / f"out-{next(numbers)}"
        inputs = save(tmp_path / "log.csv", inputs) if isinstance(inputs, dict) else inputs
        is_planned = options.keys() & {"recipe", "vocabulary", "extend", "num_numerical"}
        clickprep.prepare(inputs, output, workers=1, **({} if is_planned else {"label": "click"}) | options)
        return output

    return run


@pytest.fixture
def stopped(prepare, tmp_path):
    """Hold that this check stops a run with nothing published, and that allowing it goes on. Gives the message."""

    def run(check, inputs, **options):
        output = tmp_path / "stopped"
        with pytest.raises(clickprep.InputError) as raised:
            prepare(inputs, output, **options)
        assert f"--allow {check}," in str(raised.value)
        assert not [path for path in output.glob("*") if not path.name.startswith(".")]
        prepare(inputs, output, allow=check, **options)
        allowed = [each for each in clickprep.Manifest.find(output).findings if each.check == check]
        assert allowed and str(allowed[0]) in clickprep.inspect(output).warnings
        return str(raised.value).replace(f"{tmp_path}/", "")

    return run
