"""Rows stay on the devices while they fit, and a resumed run makes again what was only there."""

import itertools
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest

import clickprep
from tests.gpus import require_a_gpu
from tests.preproc.engines.torch_setups import stores_of
from tests.preproc.prepare.interrupted import SIZES
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import contents, like_criteo, make_rows, write_days

pytestmark = pytest.mark.torch

ROOT = Path(__file__).parents[4]
ROW_FILES = ("values", "numbers", "records")
ALL, SOME, NONE = 10**9, 25_000, 0  # bytes in the store, for the rows of `logs`
TINY = {"engine": "torch", "workers": 1, "conf": {"device_memory": "300kB"}}


class StoppedError(Exception):
    pass


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    days = [make_rows(400, seed, dense=2, tokens=6) for seed in range(3)]
    for number, row in enumerate(itertools.chain(*days)):
        row[-1] = f"{number % 500:x}"  # enough entries for several partitions
    return write_days(tmp_path_factory.mktemp("logs"), days)


@pytest.fixture(scope="module")
def expected(logs, tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    clickprep.prepare(logs, folder / "all", **like_criteo(2), frequency_limit=2)
    return contents(folder / "all")


@contextmanager
def watching():
    """Yield the names of the files that tasks create in scratch, and those of the logs that are opened."""
    from preproc.engines.torch import reading
    from preproc.work.receipts import TaskFolder

    files, opened, create, open_reader = [], set(), TaskFolder.create, reading.open_reader
    with (
        patch.object(TaskFolder, "create", lambda task, name: files.append(name) or create(task, name)),
        patch.object(
            reading, "open_reader", lambda own, *rest: opened.add(own.name[-5:]) or open_reader(own, *rest)
        ),
    ):
        yield files, opened


def run(logs, output, room, devices=1, **options):
    with tiny_tasks(**SIZES), stores_of(room, devices), watching() as seen:
        clickprep.prepare(logs, output, **like_criteo(2) | {"frequency_limit": 2} | TINY | options)
    return seen


@contextmanager
def stopping_in(stage, finished_tasks):
    from preproc.engines.torch.engine import TorchEngine

    run_stage = TorchEngine.run

    def stop():
        raise StoppedError

    def run_until(engine, own):
        if own.name == stage:
            own = type(own)(own.name, [*own.tasks[:finished_tasks], stop], [1] * (finished_tasks + 1))
        return run_stage(engine, own)

    with patch.object(TorchEngine, "run", run_until), pytest.raises(StoppedError):
        yield


def test_a_job_that_fits_crosses_the_bus_once_and_has_no_rows_in_scratch(tmp_path):
    from benchmarks.tensor_meter import metered

    clickprep.synth(tmp_path / "logs", rows=50_000, format="criteo")
    with metered() as meter, watching() as (files, _):
        clickprep.prepare(tmp_path / "logs", tmp_path / "out", engine="torch", workers=1)
    assert set(files) == {"tokens", "run"}  # the vocabularies, and where each bucket starts
    assert 300 < meter.usage.bus_bytes / 50_000 < 400


def test_what_does_not_fit_goes_to_scratch(logs, expected, tmp_path, device):
    spilled = []
    for room in (ALL, SOME, NONE):
        files, _ = run(logs, tmp_path / str(room), room, device=device)
        assert contents(tmp_path / str(room)) == expected
        spilled.append(sum(name.startswith(ROW_FILES) for name in files))
    assert 0 == spilled[0] < spilled[1] < spilled[2]


@pytest.mark.parametrize("task_rows", [SIZES["task_rows"], 10**6], ids=["many tasks", "one task"])
def test_each_device_keeps_a_share(logs, expected, tmp_path, task_rows):
    with patch.dict(SIZES, task_rows=task_rows):
        alone, _ = run(logs, tmp_path / "alone", SOME)
        together, _ = run(logs, tmp_path / "together", SOME, devices=5, workers=2)
    assert any(name.startswith(ROW_FILES) for name in alone)
    assert not any(name.startswith(ROW_FILES) for name in together)
    assert contents(tmp_path / "together") == expected


@pytest.mark.parametrize(("before", "after"), [(ALL, SOME), (SOME, ALL), (SOME, NONE), (NONE, ALL)])
@pytest.mark.parametrize("stage", ["count", "cut", "merge", "number", "shuffle", "write"])
def test_a_stopped_run_goes_on_with_any_room(logs, expected, tmp_path, caplog, stage, before, after):
    with stopping_in(stage, 9):
        run(logs, tmp_path / "out", before)
    _, opened = run(logs, tmp_path / "out", after)
    assert contents(tmp_path / "out") == expected
    assert "damaged" not in caplog.text
    assert ("day_0" in opened) == (before != NONE)
    assert ("day_2" in opened) == (before == ALL or stage == "count")


@pytest.mark.parametrize("job", ["fit on train", "recipe", "vocabulary", "extend"])
def test_other_jobs_go_on_after_two_stops(logs, tmp_path, job):
    options = like_criteo(2) | {"fit_on": "train"}
    if job == "recipe":  # a carried column makes it a job of several stages
        options = {
            "recipe": {"label": 0, "numerical": [1, 2], "categorical": [4, 8], "carry": [3]},
            "frequency_limit": 2,
        }
    elif job in ("vocabulary", "extend"):
        clickprep.prepare(logs / "day_0", tmp_path / "first", **like_criteo(2), frequency_limit=2)
        options = {job: tmp_path / "first"}

    def prepare(room):
        with tiny_tasks(**SIZES), stores_of(room):
            clickprep.prepare(logs, tmp_path / "out", **options, **TINY)

    for stage, room in (("shuffle", SOME), ("write", 2 * SOME)):
        with stopping_in(stage, 6):
            prepare(room)
    prepare(SOME // 2)
    clickprep.prepare(logs, tmp_path / "local", **options)
    assert contents(tmp_path / "out") == contents(tmp_path / "local")


def test_kept_work_is_not_applied_to_chunks_that_were_cut_differently(logs, expected, tmp_path):
    from preproc.engines.torch.budget import Budget

    with stopping_in("shuffle", 9):
        run(logs, tmp_path / "out", SOME)
    with patch.object(Budget, "window_bytes", 3000):
        with pytest.raises(
            clickprep.ClickprepError, match="does not fit this one; run the same command again"
        ):
            run(logs, tmp_path / "out", SOME)
        run(logs, tmp_path / "out", SOME)
    assert contents(tmp_path / "out") == expected


def test_a_killed_run_keeps_the_parts_that_it_wrote(logs, expected, tmp_path):
    from preproc.engines.torch.shuffle import DeviceShuffler

    flags = "--num-numerical 2 --dense-log --fit-on all --frequency-limit 2 --engine torch --workers 1"
    command = [sys.executable, "-m", "tests.preproc.prepare.interrupted", "SIGKILL"]
    command += [
        "preproc.engines.torch.shuffle:DeviceShuffler.gather",
        "30",
        "prepare",
        logs,
        "-o",
        tmp_path / "out",
    ]
    command += [*flags.split(), "--conf", "device_memory=300kB"]
    assert subprocess.run(command, cwd=ROOT).returncode == -signal.SIGKILL
    with patch.object(DeviceShuffler, "gather", autospec=True, side_effect=DeviceShuffler.gather) as gather:
        run(logs, tmp_path / "out", ALL)
    assert gather.call_count == 3 * 12 - 30
    assert contents(tmp_path / "out") == expected


def test_arrays_are_joined_in_order_from_both_tiers_and_all_devices(tmp_path):
    import torch

    from preproc.engines.torch.budget import Budget
    from preproc.engines.torch.devices import Devices
    from preproc.engines.torch.store import Store
    from preproc.work.receipts import ResumableTask

    def put(task):
        return [store.put(torch.arange(100) + 100 * at, str(at), first, task) for at in range(4)]

    with stores_of(800), patch("preproc.engines.torch.devices.BUFFER_BYTES", 256):
        store = Store(Devices(Budget((torch.device("cpu"),) * 2, 1, 10**6, 10**6, 1)))
        first, second = store.devices.all
        arrays = ResumableTask(tmp_path / "task", put)()
        assert list(map(store.keeper, arrays)) == [first, second, None, None]
        wanted = [(2, 0, 100), (1, 5, 90), (3, 7, 7), (0, 1, 3), (3, 50, 60), (1, 0, 1)]
        loaded = store.load([arrays[at].cut(start, stop) for at, start, stop in wanted], torch.int64, first)
    assert loaded.tolist() == [100 * at + item for at, start, stop in wanted for item in range(start, stop)]


@pytest.mark.gpu
def test_little_memory_is_pinned_and_none_stays_so(logs, tmp_path):
    require_a_gpu()
    import torch

    from preproc.engines.torch.budget import BUFFER_BYTES

    options = {**like_criteo(2), "engine": "torch", "device": "gpu", "workers": 2}
    clickprep.prepare(logs, tmp_path / "first", **options)
    torch.cuda.reset_peak_host_memory_stats()
    on_the_device = torch.cuda.memory_allocated()
    clickprep.prepare(logs, tmp_path / "second", **options)
    pinned = torch.cuda.host_memory_stats()
    assert (
        pinned["allocated_bytes.current"] < BUFFER_BYTES <= pinned["allocated_bytes.peak"] < 3 * BUFFER_BYTES
    )
    assert torch.cuda.memory_allocated() == on_the_device
