"""Memory, workers, resuming, and what is said when the engine cannot run."""

import os
import random
import re
import signal
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import clickprep
from preproc.engines import placement
from tests.gpus import require_a_gpu
from tests.preproc.prepare.interrupted import SIZES
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import contents, like_criteo, make_rows, write_days, write_log

pytestmark = pytest.mark.torch

ROOT = Path(__file__).parents[4]
SHAPES = {
    "criteo": lambda draw: (
        ["0", *(str(draw.randrange(999)) for _ in range(2)), f"{draw.getrandbits(32):08x}"] * 5
    ),
    "empty fields": lambda draw: ["0", *[""] * 20, "a"],
    "long tokens": lambda draw: ["0", "1", "2", f"{draw.getrandbits(800):x}", "a"],
    "quoted": lambda draw: ["0", "1", "2", *(f'"{draw.getrandbits(36):x}"' for _ in range(5))],
    "narrow": lambda draw: ["0", "", ""],
}


@pytest.fixture
def logs(tmp_path):
    return write_days(tmp_path / "logs", [make_rows(400, seed, dense=2, tokens=6) for seed in range(3)])


def write_shape(path, shape, rows):
    draw = random.Random(0)
    return write_log(path, [SHAPES[shape](draw) for _ in range(rows)])


@pytest.mark.parametrize("shape", SHAPES)
def test_tensors_stay_within_the_device_memory(tmp_path, shape):
    from benchmarks.tensor_meter import metered

    log = write_shape(tmp_path / "log", shape, 12_000)
    with metered() as usage:
        options = {"engine": "torch", "workers": 1, "conf": {"device_memory": 3 << 20}}
        clickprep.prepare(log, tmp_path / "out", **like_criteo(2), frequency_limit=1, **options)
    # The meter does not see the buffers inside a sort, which take about as much again.
    assert (3 << 20) / 8 < usage.peak_bytes < (3 << 20) * 0.75


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES)
def test_cuda_stays_within_the_device_memory(tmp_path, shape):
    require_a_gpu()
    import torch

    log = write_shape(tmp_path / "log", shape, 300_000)
    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    options = {"engine": "torch", "device": "gpu", "conf": {"device_memory": "120MB"}}
    clickprep.prepare(log, tmp_path / "out", **like_criteo(2), frequency_limit=1, **options)
    assert 0 < torch.cuda.max_memory_allocated() - before < 120e6


def test_every_worker_gets_work(logs, tmp_path):
    from preproc.engines.torch.devices import Stream

    with (
        tiny_tasks(**SIZES),
        patch.object(Stream, "upload", autospec=True, side_effect=Stream.upload) as upload,
    ):
        clickprep.prepare(logs, tmp_path / "ours", **like_criteo(2), engine="torch", workers=4)
    assert len({id(call.args[0]) for call in upload.call_args_list}) == 4
    clickprep.prepare(logs, tmp_path / "embedded", **like_criteo(2))
    assert contents(tmp_path / "ours") == contents(tmp_path / "embedded")


@pytest.mark.parametrize(
    ("function", "calls"),
    [("chunk:NewChunk.write", 10), ("ranking:_add_up", 3), ("shuffle:_sorted_records", 3)],
)
def test_a_killed_run_goes_on(logs, tmp_path, function, calls):
    from preproc.engines.torch import reading

    flags = [
        "--num-numerical",
        2,
        "--dense-log",
        "--fit-on",
        "all",
        "--engine",
        "torch",
        "--workers",
        1,
        "--conf",
        "device_memory=500kB",
    ]
    arguments = [
        "SIGKILL",
        f"preproc.engines.torch.{function}",
        calls,
        "prepare",
        logs,
        "-o",
        tmp_path / "ours",
    ]
    command = [sys.executable, "-m", "tests.preproc.prepare.interrupted", *map(str, arguments + flags)]
    assert subprocess.run(command, cwd=ROOT).returncode == -signal.SIGKILL
    with tiny_tasks(**SIZES), patch.object(reading, "open_reader", wraps=reading.open_reader) as opened:
        options = {"engine": "torch", "workers": 1, "conf": {"device_memory": "500kB"}}
        clickprep.prepare(logs, tmp_path / "ours", **like_criteo(2), **options)
    read = {Path(call.args[0].name).name for call in opened.call_args_list}
    assert "day_0" not in read
    assert bool(read) == function.startswith("chunk")
    clickprep.prepare(logs, tmp_path / "embedded", **like_criteo(2))
    assert contents(tmp_path / "ours") == contents(tmp_path / "embedded")


def test_work_of_the_embedded_engine_is_not_taken_for_its_own(logs, tmp_path):
    good = (logs / "day_2").read_bytes()
    (logs / "day_2").write_bytes(good + b"bad\n")
    with tiny_tasks(**SIZES):
        with pytest.raises(clickprep.InputError):
            clickprep.prepare(logs, tmp_path / "out", **like_criteo(2))
        (logs / "day_2").write_bytes(good)
        clickprep.prepare(logs, tmp_path / "out", **like_criteo(2), engine="torch")
    clickprep.verify(tmp_path / "out")


def test_running_out_of_memory_gives_a_setting_that_works(logs, tmp_path, device):
    import torch

    from preproc.engines.torch import chunk

    def too_large(tokens, *_):
        return torch.empty(1 << 50, device=tokens.words.device)

    options = {**like_criteo(2), "engine": "torch", "device": device}
    with patch.object(chunk, "number_tokens", too_large), pytest.raises(clickprep.ClickprepError) as raised:
        clickprep.prepare(logs, tmp_path / "out", **options)
    size = re.fullmatch(r"\S+ is out of memory; .* --conf device_memory=(\S+)", str(raised.value))[1]
    clickprep.prepare(logs, tmp_path / "out", conf={"device_memory": size}, **options)


def test_the_script_without_a_gpu_prints_a_command_that_works(logs, tmp_path):
    write_days(logs, [make_rows(50, seed) for seed in range(3)])
    folders = {"download_dir": str(logs), "final_output_dir": str(tmp_path / "out")}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | folders | {"CUDA_VISIBLE_DEVICES": "", "PATH": path}
    run = {"env": environment, "capture_output": True, "text": True}
    refused = subprocess.run([ROOT / "preproc" / "prepare_dataset.sh", "15", "GPU", "Torch"], **run)
    [line] = refused.stderr.splitlines()
    assert refused.returncode == 2
    assert line.startswith("error: the torch engine found no NVIDIA GPU")
    subprocess.run(line.partition("run: ")[2], shell=True, check=True, **run)
    clickprep.verify(tmp_path / "out")


@pytest.mark.parametrize(("cuda", "cause"), [(None, "built without CUDA"), ("13.0", "update the driver")])
def test_a_pytorch_that_cannot_use_the_gpu(logs, tmp_path, monkeypatch, cuda, cause):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr("torch.version.cuda", cuda)
    monkeypatch.setattr(placement, "count_gpus", lambda: 1)
    with pytest.raises(clickprep.InputError, match=cause):
        clickprep.plan(logs, tmp_path / "out", engine="torch", device="gpu")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conf": {"memory": "1GB"}}, "memory: no such setting"),
        ({"conf": {"device_memory": 8}}, "8 B is too small; write it like 8GB"),
        ({"cluster": "tcp://127.0.0.1:1"}, "runs on one machine"),
        ({"memory_limit": "600MB"}, "the minimum is 960 MB"),
    ],
)
def test_settings_that_are_refused(logs, tmp_path, options, message):
    with pytest.raises(clickprep.InputError, match=message):
        clickprep.plan(logs, tmp_path / "out", engine="torch", **options)
