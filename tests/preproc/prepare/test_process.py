"""What a job loads into its process, and how many threads it lets Polars have."""

import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.recipe_reference import RECIPE, as_rows, expected_of_recipe, make_events, read_by_request
from tests.reference import write_log

pytestmark = pytest.mark.slow

EVENTS = make_events(300)
REPORT = """
import atexit, json, sys

@atexit.register
def report():
    threads = sys.modules["polars"].thread_pool_size() if "polars" in sys.modules else None
    print(json.dumps({"pandas": "pandas" in sys.modules, "polars": threads}))
"""
COMMAND = "from clickprep.cli import main; main()"
LIBRARY = "import clickprep; clickprep.prepare(sys.argv[2], 'out', recipe='recipe.yaml')"


@pytest.fixture
def loaded_by(tmp_path):
    (tmp_path / "recipe.yaml").write_text(json.dumps(RECIPE | {"format": "parquet"}))
    write_log(tmp_path / "log.tsv", as_rows(EVENTS))
    pq.write_table(pa.Table.from_pylist(EVENTS), tmp_path / "log.parquet")

    def run(program, log):
        flags = ["prepare", log, "-o", "out", "--recipe", "recipe.yaml", "--workers", "1"]
        argv = [sys.executable, "-c", REPORT + program, *flags]
        done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert read_by_request(tmp_path / "out") == expected_of_recipe(EVENTS)
        return json.loads(done.stdout.splitlines()[-1])

    return run


@pytest.mark.parametrize(("log", "threads"), [("log.tsv", None), ("log.parquet", 1)])
def test_the_command_takes_polars_for_parquet_alone_and_never_pandas(loaded_by, log, threads):
    assert loaded_by(COMMAND, log) == {"pandas": False, "polars": threads}


def test_a_callers_process_gets_no_polars_which_would_deadlock_its_forks(loaded_by):
    assert loaded_by(LIBRARY, "log.parquet")["polars"] is None
