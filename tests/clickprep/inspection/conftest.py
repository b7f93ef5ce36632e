import shutil

import pytest

import clickprep
from tests.clickprep.inspection.datasets import DENSE, TOKENS
from tests.reference import make_rows, write_days


@pytest.fixture(scope="session")
def rows():
    return make_rows(1500, dense=DENSE, tokens=TOKENS)


@pytest.fixture(scope="session")
def prepared(rows, tmp_path_factory):
    """Makes, once for each set of options, a dataset of three days that tests must not change."""
    root, made = tmp_path_factory.mktemp("prepared"), {}
    days = write_days(root / "days", [rows[:600], rows[600:1000], rows[1000:]])

    def make(format="split-binary", **options):
        if "vocabulary" not in options:
            options = {
                "frequency_limit": 3,
                "num_numerical": DENSE,
                "dense_log": True,
                "fit_on": "all",
                **options,
            }
        if (key := repr((format, sorted(options.items())))) not in made:
            source = make(**options) if format == "csv" else None
            made[key] = root / str(len(made))
            if format in ("norm", "parquet", "csv"):
                options.setdefault("format_options", clickprep.FormatOptions(part_files=2))
            if source:
                clickprep.transcode(source, made[key], format="csv", format_options=options["format_options"])
            else:
                clickprep.prepare(days, made[key], format=format, **options)
        return made[key]

    return make


@pytest.fixture
def copied(prepared, tmp_path):
    """The same, as a copy to damage."""
    return lambda *format, **options: shutil.copytree(prepared(*format, **options), tmp_path / "copy")
