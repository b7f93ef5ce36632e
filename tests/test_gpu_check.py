import re
import subprocess
import sys
from importlib import metadata

from benchmarks.gpu_check import GPU_TESTS, PACKAGES, ROOT, Step, run_all, steps


def test_it_goes_on_after_a_failure_and_a_hang(tmp_path, capsys):
    planned = [
        Step("fails", ["-c", "raise SystemExit('the cause')"], 60),
        Step("hangs", ["-c", "import time; print('so far'); time.sleep(600)"], 2),
        Step("works", ["-c", "print('the figure')"], 60),
    ]
    outcomes = run_all(planned, tmp_path / "report.md", "Check")
    assert [outcome.verdict for outcome in outcomes] == ["failed", "stopped: out of time", "passed"]
    report = (tmp_path / "report.md").read_text()
    assert "## fails\n\n    the cause\n" in report
    assert "## works\n\n    the figure\n" in report
    assert "## hangs\nso far\n| hangs | stopped" in capsys.readouterr().out


def test_it_finds_every_test_that_needs_a_gpu():
    marked = [path for path in (ROOT / "tests").rglob("*.py") if re.search(rb"mark\.gpu", path.read_bytes())]
    assert marked
    assert all(path.relative_to(ROOT).as_posix().startswith(GPU_TESTS) for path in marked)


def test_its_tests_are_found_on_a_machine_without_the_other_engines(tmp_path):
    [step] = [each for each in steps("gpu", 1, tmp_path) if "the torch engine" in each.name]
    absent = "import sys, pytest; sys.modules.update(pyspark=None, dask=None, distributed=None, polars=None)"
    command = [
        sys.executable,
        "-c",
        f"{absent}; sys.exit(pytest.main())",
        "--collect-only",
        *step.arguments[2:],
    ]
    assert subprocess.run(command, cwd=ROOT).returncode == 0


def test_it_looks_for_every_dependency():
    required = {
        re.match(r"[\w-]+", line)[0] for line in metadata.requires("clickprep") if "extra ==" not in line
    }
    assert required - set(PACKAGES) == {"polars"}  # without it, Arrow reads Parquet
