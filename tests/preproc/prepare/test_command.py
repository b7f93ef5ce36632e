"""The command line, and NVIDIA's script."""

import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.commands import outcome
from tests.reference import contents, make_rows, write_days

SCRIPT = Path(__file__).parents[3] / "preproc" / "prepare_dataset.sh"
HEAVY = {"numpy", "numba", "pyarrow", "torch", "pyspark", "dask", "nvtabular", "cudf", "pandas"}


@pytest.fixture
def logs(tmp_path):
    return write_days(tmp_path / "my logs", [make_rows(100, seed) for seed in range(3)])


def imported_by(*arguments):
    argv = [sys.executable, "-X", "importtime", "-m", "clickprep", *map(str, arguments)]
    result = subprocess.run(argv, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}


@pytest.mark.parametrize(
    "name", ["", "prepare", "transcode", "synth", "inspect", "verify", "train", "text bert"]
)
def test_help_imports_nothing_heavy(name):
    assert imported_by(*name.split(), "--help") & (HEAVY | {"click"}) == {"click"}


def test_the_local_engine_imports_no_other(logs, tmp_path):
    assert imported_by("prepare", logs, "-o", tmp_path / "out") & HEAVY == {"numpy", "numba", "pyarrow"}


def test_summary(command, logs, tmp_path):
    result = command("prepare", logs, "-o", tmp_path / "out", "--frequency-limit", "1000")
    assert result.returncode == 0
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert [line.partition(",")[0] for line in lines[1:4]] == [
        "train 200 rows",
        "test 50 rows",
        "validation 50 rows",
    ]
    assert lines[4] == "26 embedding tables with 26 rows in all:" and lines[5].startswith("cat_0=1 cat_1=1 ")
    assert lines[-4].startswith("NVIDIA's DLRM") and lines[-1].endswith(f"clickprep train {tmp_path}/out")


@pytest.mark.train
def test_the_summary_names_the_tables_and_ends_with_a_command_that_works(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"{row % 2},i{row % 3},i{row % 5},u{row % 7}\n" for row in range(200))
    Path("log.csv").write_text("click,item,last,user\n" + "".join(rows))
    Path("recipe.yaml").write_text(
        "{format: parquet, labels: [click], features: {item: [vocab: a], last: [vocab: a], user: [hash: 9]}}"
    )

    def summary(*arguments):
        status, printed, errors = outcome(*arguments)
        assert status == 0, errors
        return printed

    def run_its_last_line(printed, *more, **blanks):
        words = shlex.split(printed.splitlines()[-1].partition(" clickprep ")[2])
        return summary(*(blanks.get(word, word) for word in words), *more)

    prepared = summary("prepare", "log.csv", "-o", "it's $mine", "--recipe", "recipe.yaml")
    assert "2 embedding tables with 15 rows in all:\n    item+last=6 user=9\n" in prepared
    assert "HugeCTR" not in prepared
    assert "test AUC" in run_its_last_line(prepared, "--save_checkpoint_path", "model.npz")
    without_test = summary("prepare", "log.csv", "-o", "all", "--recipe", "recipe.yaml", "--split", "none")
    assert "Verdict" in run_its_last_line(without_test)
    fitted = summary("fit", "log.csv", "-o", "fitted", "--recipe", "recipe.yaml")
    encoded = run_its_last_line(fitted, "--format", "parquet", LOGS="log.csv")
    assert "HugeCTR" in encoded
    run_its_last_line(encoded, MODEL="model.npz")
    assert pq.read_metadata("scores.parquet").num_rows == 200


def test_progress_is_a_bar_on_a_terminal(logs, tmp_path):
    ours, theirs = pty.openpty()
    argv = [sys.executable, "-m", "clickprep", "prepare", logs, "-o", tmp_path / "out"]
    subprocess.run(argv, stderr=theirs, check=True, env=os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "20"})
    assert b"count:   0%|" in os.read(ours, 1 << 16)


def test_bad_input_is_one_line_and_status_2(command, logs, tmp_path):
    (logs / "day_1").write_bytes(b"")
    result = command("prepare", logs, "-o", tmp_path / "out")
    assert (result.returncode, result.stderr) == (2, f"error: {logs}/day_1: the file is empty\n")
    assert not (tmp_path / "out").exists()


def test_a_dry_run_prints_the_plan_and_writes_nothing(command, logs, tmp_path):
    printed = command("prepare", logs, "-o", tmp_path / "out", "--dry-run", "--memory-limit", "1GB").stdout
    for expected in (
        "day_2",
        "label 0, 13 dense, 26 token columns",
        "day_2 halved",
        "of scratch",
        "at most 1 GB",
    ):
        assert expected in printed
    assert not (tmp_path / "out").exists()


def run_script(*arguments, **environment):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | {name: str(value) for name, value in environment.items()}
    return subprocess.run([SCRIPT, *arguments], env=environment, cwd="/", capture_output=True, text=True)


def test_the_script_takes_nvidia_s_environment(prepare, logs, tmp_path):
    folders = {
        "download_dir": logs,
        "final_output_dir": tmp_path / "out",
        "spark_output_path": tmp_path / "work",
    }
    assert run_script("3", "CPU", "--seed", "4", **folders).returncode == 0
    assert contents(tmp_path / "out") == contents(prepare(logs, frequency_limit=3, seed=4))
    assert list((tmp_path / "work").iterdir()) == []


@pytest.mark.parametrize("arguments", [(), ("15",), ("15", "TPU"), ("15", "CPU", "Flink")])
def test_the_script_refuses_other_arguments(arguments):
    result = run_script(*arguments)
    assert result.returncode == 2
    assert "usage:" in result.stderr


@pytest.mark.parametrize(("module", "printed"), [("triton", "freed\n"), ("other", "")])
def test_the_last_collection_is_skipped_unless_triton_would_report_leaks(module, printed):
    program = f"""
import click, os, sys
from clickprep_core.command_line import run_command
class Cycle(list):
    def __del__(self, write=os.write):
        write(1, b"freed\\n")
def job():
    sys.modules["{module}"] = sys
    cycle = Cycle()
    cycle.append(cycle)
run_command(click.command()(job), [])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == printed
