"""The `nvtabular` image without Docker. scripts/check_merlin.sh makes the environment and runs these.

They run in the main environment, whose datasets are the reference for those of Merlin's.
"""

import os
import shlex
import shutil
import subprocess
from datetime import datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests import shop_job
from tests.commands import outcome
from tests.packaging_files import ROOT, build_context, pins, stages, versions_in
from tests.preproc.own_logs import drawn, save, shop


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """Runs the stage's RUN lines in a copy of the build context. Gives a function that runs a line there."""
    workspace = tmp_path_factory.mktemp("workspace")
    for name in build_context():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, workspace / name)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    environment["PATH"] = f"{os.environ['MERLIN_ENVIRONMENT']}/bin:{os.defpath}"
    environment["NUMBA_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))

    def run(line, folder=workspace):
        done = subprocess.run(line, shell=True, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    for line in stages()["nvtabular"]:
        if line.startswith("RUN "):
            run(line.removeprefix("RUN "))
    return run


@pytest.fixture
def compare(image, tmp_path, monkeypatch):
    """Gives a function that runs commands in both environments, and requires the same files of them."""

    def in_both(*commands):
        ours, theirs = tmp_path / "main", tmp_path / "merlin"
        ours.mkdir()
        theirs.mkdir()
        monkeypatch.chdir(ours)
        for command in commands:
            arguments, _, target = command.partition(" > ")
            status, output, errors = outcome(*arguments.split())
            assert status == 0, errors
            if target:
                (ours / target).write_text(output)
            image(f"clickprep {command}", theirs)
        assert files(theirs) == files(ours)

    return in_both


def files(folder):
    """Parquet names its writer, so such files count by their rows. A manifest has their checksums."""
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name != "manifest.json"]
    assert paths
    return {str(path.relative_to(folder)): content(path, folder) for path in paths}


def content(path, folder):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if path.name == "recipe.yaml":  # its comments name types as that PyArrow does
        return yaml.safe_load(path.read_text())
    return path.read_bytes().replace(bytes(folder), b"")


def own_log():
    return shop() | {
        "time": drawn(lambda _, row: datetime(2026, 3, 1) + timedelta(hours=row)),
        "amount": drawn(
            lambda draw, row: Decimal(draw.randrange(9999)).scaleb(-2) if row % 9 else None, seed=1
        ),
        "seen": drawn(lambda draw, _: draw.sample(["lamp", "desk", "rug", "café"], 2), seed=2),
    }


def test_the_build_leaves_the_packages_of_cudf_alone(image):
    assert image("python --version").startswith("Python 3.10.")
    assert pins("merlin").items() <= versions_in(image("pip freeze")).items()


def test_the_real_numba_avoids_the_new_functions_of_recent_drivers(image):
    program = """
from types import SimpleNamespace
from numba.cuda.cudadrv.driver import Driver
names = "cuCtxGetDevice", "cuCtxSynchronize", "cuMemAlloc"
lib = SimpleNamespace(**{name + end: name + end for name in names for end in ("", "_v2")})
print(*(Driver._find_api(SimpleNamespace(lib=lib), name) for name in names))
"""
    assert image(f"python -c {shlex.quote(program)}") == "cuCtxGetDevice cuCtxSynchronize cuMemAlloc_v2\n"


@pytest.mark.parametrize("engine", ["", "NVTabular --workers 1"])
def test_nvidia_s_script(image, tmp_path, engine):
    days, ours, theirs = tmp_path / "days", tmp_path / "main", tmp_path / "merlin"
    assert outcome("synth", "-o", days, "--format", "criteo", "--rows", 5000, "--days", 3)[0] == 0
    assert outcome("prepare", days, "-o", ours, "--frequency-limit", 15)[0] == 0
    image(f"download_dir={days} final_output_dir={theirs} preproc/prepare_dataset.sh 15 CPU {engine}")
    assert files(theirs) == files(ours)


def test_an_own_csv_log(compare, tmp_path):
    log = own_log()
    save(tmp_path / "log.csv", log | {"seen": list(map("|".join, log["seen"]))})
    compare(
        "recipe ../log.csv > recipe.yaml", "prepare ../log.csv -o data --recipe recipe.yaml", "inspect data"
    )


def test_an_own_parquet_log(compare, tmp_path):
    pq.write_table(pa.table(own_log()), tmp_path / "log.parquet")
    compare(
        "recipe ../log.parquet > recipe.yaml",
        "prepare ../log.parquet -o data --recipe recipe.yaml",
        "verify data",
    )


def test_joins_and_pasts(compare, tmp_path):
    (tmp_path / "shop.yaml").write_text(shop_job.RECIPE_TEXT)
    compare(
        "synth -o shop --format shop --rows 3000 --days 3",
        "prepare shop/day_[01].csv -o data --recipe ../shop.yaml --format norm",
        "prepare shop/day_2.csv -o next --extend data",
    )


def test_raw_with_wide_keys_is_read_back(compare):
    compare(
        "synth -o raw --format raw --raw-layout int-label --key-bits 64 --rows 500 --slot-sizes 9,70000",
        "transcode raw -o data",
    )
