"""Whatever stops a run, nothing half-written opens and the same command then gives the same bytes."""

import errno
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import clickprep
from preproc.logs.log import Shard
from preproc.pipeline import derive
from preproc.work import scratch
from tests import shop_job
from tests.preproc.prepare.interrupted import SIZES
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import contents, make_rows, write_days, write_log

pytestmark = pytest.mark.slow

DAYS = [make_rows(400, seed, dense=2, tokens=6) for seed in range(3)]
OPTIONS = {"num_numerical": 2, "dense_log": True, "fit_on": "all", "frequency_limit": 2, "workers": 2}
FLAGS = ["--num-numerical", "2", "--dense-log", "--fit-on", "all", "--frequency-limit", "2", "--workers", "2"]
STAGES = {
    "count": ("preproc.engines.mapreduce.chunk:ChunkWriter.add", 18),
    "merge": ("preproc.engines.mapreduce.ranking:read_entries", 4),
    "rank": ("preproc.engines.mapreduce.ranking:rank_order", 2),
    "number": ("preproc.engines.mapreduce.ranking:read_into", 2),
    "vocabulary": ("preproc.vocabulary.files:_joined", 2),
    "shuffle": ("preproc.shuffle.host:_write_run", 6),
    "write": ("preproc.shuffle.records:unpack", 20),
    "finish": ("transcode.writer:save_spec", 0),
    "publish": ("shutil:move", 20),
}


@pytest.fixture
def logs(tmp_path):
    return write_days(tmp_path / "logs", DAYS)


@pytest.fixture
def output(tmp_path):
    return tmp_path / "output"


def run_until(name, function, calls, *arguments):
    """Run `prepare`, which gets a signal once the function has been called so often."""
    argv = [
        sys.executable,
        "-m",
        "tests.preproc.prepare.interrupted",
        name,
        function,
        calls,
        "prepare",
        *arguments,
    ]
    result = subprocess.run(
        list(map(str, argv)), cwd=Path(__file__).parents[3], capture_output=True, text=True
    )
    assert result.returncode == (-signal.SIGKILL if name == "SIGKILL" else 1), result.stderr
    return result.stderr


@pytest.fixture
def interrupt(logs, output):
    def run(stage, name="SIGKILL", *flags):
        if stage == "count":  # with two workers, the first day might be the one that lags
            flags = (*flags, "--workers", "1")
        return run_until(name, *STAGES[stage], logs, "-o", output, *FLAGS, *flags)

    return run


@pytest.fixture
def rerun(logs, output):
    def run(**options):
        """Returns the names of the days that were parsed."""
        with (
            tiny_tasks(**SIZES),
            patch.object(Shard, "blocks", autospec=True, side_effect=Shard.blocks) as read,
        ):
            clickprep.prepare(logs, output, **OPTIONS | options)
        return {call.args[0].log.day for call in read.call_args_list}

    return run


def assert_does_not_open(output):
    assert not (output / "feature_spec.yaml").exists()
    assert not (output / "manifest.json").exists()
    with pytest.raises(clickprep.InputError, match="unfinished"):
        clickprep.open_dataset(output)


@pytest.mark.parametrize(
    ("stage", "format"),
    [
        *((stage, "split-binary") for stage in STAGES),
        ("write", "norm"),
        ("finish", "norm"),
        ("write", "parquet"),
    ],
)
def test_killed(prepare, interrupt, rerun, logs, output, stage, format):
    interrupt(stage, "SIGKILL", "--format", format)
    assert_does_not_open(output)
    parsed = rerun(format=format)
    assert contents(output) == contents(prepare(logs, format=format, **OPTIONS))
    assert "day_0" not in parsed
    assert bool(parsed) == (stage == "count")
    assert not (output / ".clickprep").exists()


@pytest.mark.parametrize(
    ("function", "calls"),
    [("keyed:_partition", 2), ("keyed:_scan", 2), ("keyed:write_keyed_file", 2), ("assemble:kept_rows", 2)],
)
def test_killed_with_joins_and_pasts(tmp_path, output, function, calls):
    logs, recipe = shop_job.write_shop(tmp_path / "shop"), tmp_path / "recipe.yaml"
    recipe.write_text(shop_job.RECIPE_TEXT)
    run_until(
        "SIGKILL",
        f"preproc.pipeline.{function}",
        calls,
        logs,
        "-o",
        output,
        "--recipe",
        recipe,
        "--workers",
        2,
    )
    assert_does_not_open(output)
    with tiny_tasks(**SIZES), patch.object(derive, "batch_of", side_effect=AssertionError):
        clickprep.prepare(logs, output, recipe=recipe, workers=2)
    clickprep.prepare(logs, tmp_path / "plain", recipe=recipe)
    assert contents(output) == contents(tmp_path / "plain")


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_stopped(prepare, interrupt, rerun, logs, output, tmp_path, name):
    message = interrupt("count", name, "--scratch", tmp_path / "scratch")
    assert message.endswith("error: stopped; run the same command again to go on\n")
    assert "Traceback" not in message
    assert "day_0" not in rerun(scratch=tmp_path / "scratch")
    assert contents(output) == contents(prepare(logs, **OPTIONS))
    assert list((tmp_path / "scratch").iterdir()) == []


def test_a_corrected_late_file_alone_is_read_again(prepare, rerun, logs, output):
    write_log(logs / "day_2", [*DAYS[2], ["bad"]])
    with pytest.raises(clickprep.InputError, match="day_2:401"):
        rerun()
    assert_does_not_open(output)
    write_log(logs / "day_2", DAYS[2])
    assert rerun() == {"day_2"}
    assert contents(output) == contents(prepare(logs, **OPTIONS))


@pytest.mark.parametrize("stage", ["merge", "write"])
def test_an_input_changed_behind_its_size_and_time_is_read_again(
    prepare, interrupt, rerun, logs, output, tmp_path, stage
):
    interrupt(stage)
    shutil.copystat(logs / "day_1", write_log(tmp_path / "changed", DAYS[1][::-1]))
    shutil.copy2(tmp_path / "changed", logs / "day_1")
    assert "day_1" in rerun()
    assert contents(output) == contents(prepare(logs, **OPTIONS))


@pytest.mark.parametrize("options", [{"frequency_limit": 3}, {"dense_offset": 1}, {"seed": 5}])
def test_work_for_other_settings_is_not_reused(prepare, interrupt, rerun, logs, output, options):
    interrupt("vocabulary")
    assert bool(rerun(**options)) == ("dense_offset" in options)
    assert contents(output) == contents(prepare(logs, **OPTIONS | options))


def test_work_of_other_code_is_not_reused(prepare, interrupt, rerun, logs, output, tmp_path):
    interrupt("shuffle")
    changed = shutil.copytree(Path(scratch.__file__).parents[1], tmp_path / "preproc")
    with (changed / "engines" / "mapreduce" / "chunk.py").open("a") as source:
        source.write("# another layout\n")
    with patch("preproc.__path__", [str(changed)]):
        version = scratch._version.__wrapped__()
    with patch.object(scratch, "_version", lambda: version):
        assert rerun() == {"day_0", "day_1", "day_2"}
    assert contents(output) == contents(prepare(logs, **OPTIONS))


@pytest.mark.parametrize(
    ("stage", "pattern"), [("merge", "rows-0"), ("write", "run-0"), ("write", "numerical.bin")]
)
def test_work_damaged_by_a_crash_is_done_again(prepare, interrupt, rerun, logs, output, stage, pattern):
    interrupt(stage)
    damaged = [path for path in output.rglob(pattern) if "draft" not in str(path)]
    assert damaged
    for path in damaged:
        path.write_bytes(bytes(path.stat().st_size))
    rerun()
    assert contents(output) == contents(prepare(logs, **OPTIONS))


def test_a_task_folder_that_is_gone_does_not_block_every_rerun(prepare, interrupt, rerun, logs, output):
    interrupt("write")
    shutil.rmtree(next(output.glob(".clickprep/scratch/job-*/shuffle/0")))
    with pytest.raises(clickprep.ClickprepError, match="is gone from scratch; run the same command again"):
        rerun()
    rerun()
    assert contents(output) == contents(prepare(logs, **OPTIONS))


@pytest.mark.parametrize("name", ["train/cat_3.bin", "vocabulary/cat_2.parquet"])
def test_a_full_disk(prepare, command, logs, output, name):
    write_log(logs / "day_2", [*DAYS[2], ["bad"]])
    assert command("prepare", logs, "-o", output, *FLAGS).returncode == 2
    write_log(logs / "day_2", DAYS[2])
    planned = clickprep.plan(logs, output, **OPTIONS)
    with pytest.raises(KeyboardInterrupt), planned.output.holding(planned.fingerprint, resumable=True):
        full = planned.output.staging / name
        full.parent.mkdir()
        (full.parent / "other").touch()
        full.symlink_to("/dev/full")  # every write to it fails as on a full disk
        raise KeyboardInterrupt
    result = command("prepare", logs, "-o", output, *FLAGS)
    assert result.returncode == 1
    assert result.stderr.endswith("free some space and run the same command again\n")
    assert_does_not_open(output)
    full.unlink()
    assert "resuming" in command("prepare", logs, "-o", output, *FLAGS).stderr
    assert contents(output) == contents(prepare(logs, **OPTIONS))


def test_scratch_that_cannot_grow(prepare, logs, output):
    expected = contents(prepare(logs, **OPTIONS))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        with pytest.raises(OSError) as raised:
            clickprep.prepare(logs, output, **OPTIONS)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    clickprep.prepare(logs, output, **OPTIONS)
    assert contents(output) == expected


def test_a_disk_that_is_plainly_too_small_is_refused_at_once(logs, output):
    with (
        patch("preproc.planning.plan.free_bytes", lambda path: 1000),
        pytest.raises(clickprep.InputError) as raised,
    ):
        clickprep.prepare(logs, output, **OPTIONS)
    assert "which has 1 kB free" in str(raised.value)
    assert not output.exists()


@pytest.mark.parametrize("stage", ["write", "publish"])
def test_the_old_dataset_stays_until_the_new_one_is_complete(prepare, interrupt, rerun, logs, output, stage):
    rerun(seed=1, format="raw")
    old = {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}
    interrupt(stage, "SIGKILL", "--overwrite")
    if stage == "write":
        assert all(path.read_bytes() == data for path, data in old.items())
        assert clickprep.open_dataset(output).format == "raw"
    else:
        assert_does_not_open(output)
    rerun(overwrite=True)
    assert contents(output) == contents(prepare(logs, **OPTIONS))


def test_an_input_that_grows_during_the_run_is_refused(logs, output):
    def read_then_append(shard, *others, read=Shard.blocks):
        yield from read(shard, *others)
        with (logs / "day_0").open("a") as file:
            file.write("\n")

    with patch.object(Shard, "blocks", read_then_append), pytest.raises(clickprep.InputError) as raised:
        clickprep.prepare(logs, output, **OPTIONS)
    assert "day_0: changed while it was being read" in str(raised.value)
