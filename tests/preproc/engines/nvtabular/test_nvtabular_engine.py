import logging
import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from tests.preproc.engines.nvtabular_setups import MARKS, on_the_cpu
from tests.reference import contents, encoded, like_criteo, make_rows, vocabulary, write_days, write_log

pytestmark = MARKS

SCRIPT = Path(__file__).parents[4] / "preproc" / "prepare_dataset.sh"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with on_the_cpu(tmp_path_factory.mktemp("cluster")) as keywords:
        yield keywords


@pytest.fixture
def rows():
    return make_rows(300, dense=2, tokens=3)


@pytest.fixture
def logs(rows, tmp_path):
    return write_days(tmp_path / "logs", [rows[:100], rows[100:200], rows[200:]])


def assert_equals_local(dataset, inputs, **options):
    clickprep.prepare(inputs, dataset.with_name("local"), **options)
    assert contents(dataset) == contents(dataset.with_name("local"))


def run_script(arguments, logs, **environment):
    places = {"download_dir": str(logs), "final_output_dir": str(logs.with_name("dataset"))}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, **places, "PATH": path, **environment}
    return subprocess.run([SCRIPT, *arguments], env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("longest", ["12345678", "123456789"], ids=["keys", "strings"])
def test_tokens_that_pandas_would_merge_stay_apart(engine, tmp_path, longest):
    tokens = sorted(
        [longest, "a", "a\0", "a\0b", "a\0c", "a\1", "a\1a", "a\1b", "0123", "123", "<NA>", "NaN"]
    )
    pq.write_table(pa.table({"label": [0] * len(tokens), "C1": tokens[::-1]}), tmp_path / "log")
    clickprep.prepare(tmp_path / "log", tmp_path / "dataset", frequency_limit=1, **like_criteo(0), **engine)
    assert vocabulary(tmp_path / "dataset", 0) == [(token, 1) for token in tokens]
    assert_equals_local(tmp_path / "dataset", tmp_path / "log", frequency_limit=1, **like_criteo(0))


def test_a_saved_vocabulary_may_be_empty_or_longer_than_the_new_tokens(engine, tmp_path):
    old = write_log(tmp_path / "old", [["0", "a-long-token", "", "x"]] * 3 + [["1", "a", "", "y"]] * 2)
    new = write_log(tmp_path / "new", [["0", "a", "b", "an-unseen-token"], ["1", "a-long-t", "", "y"]])
    clickprep.prepare(old, tmp_path / "fitted", **like_criteo(0), frequency_limit=1)
    clickprep.prepare(new, tmp_path / "dataset", vocabulary=tmp_path / "fitted", **engine)
    [batch] = clickprep.open_dataset(tmp_path / "dataset").batches("test")
    assert [ids.tolist() for ids in batch.ids] == [[2, 0], [0, 0], [0, 2]]


def test_no_rows_to_count(engine, logs, tmp_path):
    options = {**like_criteo(2), "split": "0,1,0", "fit_on": "train"}
    clickprep.prepare(logs, tmp_path / "dataset", **options, **engine)
    assert vocabulary(tmp_path / "dataset", 0) == []
    assert_equals_local(tmp_path / "dataset", logs, **options)


def test_counts_add_up_over_partitions_that_the_train_split_cuts(engine, tmp_path):
    logs = write_days(tmp_path / "logs", [make_rows(90, seed, dense=1, tokens=3) for seed in range(12)])
    options = {**like_criteo(1), "frequency_limit": 3, "split": "0.87,0.13,0", "fit_on": "train"}
    clickprep.prepare(
        logs, tmp_path / "dataset", **options, **engine | {"conf": {"partition_fraction": 1e-9}}
    )
    assert_equals_local(tmp_path / "dataset", logs, **options)


def test_a_rerun_does_not_count_again(engine, logs, tmp_path, monkeypatch, caplog):
    from preproc.engines.nvtabular.engine import _Run

    def interrupt(*_):
        raise KeyboardInterrupt

    options = {**like_criteo(2), "frequency_limit": 2}
    run = partial(clickprep.prepare, logs, tmp_path / "dataset", **options)
    caplog.set_level(logging.INFO, "clickprep")
    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(_Run, "encode", interrupt)
        run(**engine)
    run(**engine | {"conf": {"partition_fraction": 1e-9}})
    assert caplog.text.count("fitting Categorify") == 1
    assert_equals_local(tmp_path / "dataset", logs, **options)


def test_a_fault_inside_the_workflow_keeps_its_message(engine, tmp_path):
    log = write_log(tmp_path / "log", [["0", "1e300", "a"]] * 3)
    with pytest.raises(clickprep.InputError, match=r"dense column 0: 1e\+300 is beyond float16"):
        clickprep.prepare(log, tmp_path / "dataset", **like_criteo(1, dense_log=False), **engine)


def test_nvidias_command_runs_quietly_on_its_own_cluster(logs, tmp_path):
    ran = run_script(["2", "CPU", "NVTabular", "--num-numerical", "2", "--workers", "1"], logs)
    assert ran.returncode == 0, ran.stderr
    assert "warn" not in ran.stderr.lower()
    assert_equals_local(tmp_path / "dataset", logs, **like_criteo(2), frequency_limit=2)


def test_without_a_gpu_the_cpu_command_is_given(logs, tmp_path):
    ran = run_script(["15", "GPU", "NVTabular"], logs, CUDA_VISIBLE_DEVICES="")
    assert ran.returncode == 2
    assert ran.stderr.startswith("error: the nvtabular engine found no NVIDIA GPU")
    assert ran.stderr.endswith(f"run: {SCRIPT} 15 CPU\n")
    assert not (tmp_path / "dataset").exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("__version__ = '26.10.02'", "cannot use cuDF 26.10.02"),
        ("raise OSError('libarrow.so.1000')", r"cannot be imported \(libarrow.so.1000\)"),
    ],
)
def test_an_unusable_cudf_is_named(tmp_path, monkeypatch, source, message):
    from preproc.engines.nvtabular.devices import check_cudf

    (tmp_path / "cudf.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    with patch.dict(sys.modules), pytest.raises(clickprep.InputError, match=message):
        sys.modules.pop("cudf", None)
        check_cudf()


def test_nvtabulars_dataset_opens_our_parquet(rows, logs, tmp_path):
    import nvtabular

    clickprep.prepare(logs, tmp_path / "dataset", **like_criteo(2, format="parquet"), frequency_limit=2)
    frame = nvtabular.Dataset(str(tmp_path / "dataset" / "test"), engine="parquet", cpu=True).compute()
    dense = [name for name in frame if name.startswith("num")]
    frame[dense] = frame[dense].astype(np.float16)
    assert list(frame.itertuples(index=False, name=None)) == encoded(rows, 2, 2)[200:250]


def test_rare_tokens_are_dropped_before_categorify_sorts(tmp_path, monkeypatch):
    import pandas as pd

    from preproc.engines.nvtabular import workflows

    given, write_uniques = [], workflows.categorify._write_uniques

    def watched(frames, *others):
        given.extend(frames[0]["token_0"])
        return write_uniques(frames, *others)

    monkeypatch.setattr(workflows.categorify, "_write_uniques", watched)
    counter = workflows.CategorifyWithHistogram(freq_threshold={"token_0": 3}, out_path=str(tmp_path))
    options = counter._create_fit_options_from_columns(["token_0"])
    counted = pd.DataFrame({"token_0": [11, 12, 13, 14], "token_0_size": [1, 3, 2, 9]})
    selector = workflows.nvt.ColumnSelector(["token_0"])
    file = workflows._write_histogram_and_uniques([counted], str(tmp_path), selector, options, True)
    assert given == [12, 14]
    assert pq.read_table(file)["token_0"].to_pylist() == [14, 12]


@pytest.mark.parametrize("visible", ["2,0", "GPU-c,GPU-a"])
def test_the_pool_fits_the_fullest_gpu_in_use(monkeypatch, visible):
    """NVML is a stand-in. Only the arguments of dask-cuda's cluster are checked."""
    import dask_cuda.utils  # noqa: F401  # before NVML is replaced

    from preproc.engines.nvtabular import devices
    from preproc.engines.nvtabular.devices import Settings
    from preproc.engines.placement import resolve_placement

    free = [10 << 30, 1 << 30, 15 << 30]
    nvml = SimpleNamespace(
        nvmlInit=lambda: None,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetHandleByUUID=[b"GPU-a", b"GPU-b", b"GPU-c"].index,
        nvmlDeviceGetMemoryInfo=lambda index: SimpleNamespace(total=16 << 30, free=free[index]),
    )
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    placement = resolve_placement(engine="nvtabular", device="gpu")
    cluster = devices._gpu_cluster(placement, Settings(devices=2, spill_fraction=0.5)).keywords
    assert (cluster["rmm_pool_size"], cluster["device_memory_limit"]) == (8 << 30, 5 << 30)
    assert devices.worker_bytes(placement) == 16 << 30
