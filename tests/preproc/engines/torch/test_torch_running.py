"""Memory, and what is said when the engine cannot run."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

import clickprep
from preproc.engines import placement
from tests.gpus import require_a_gpu
from tests.preproc.engines.torch_setups import stores_of
from tests.preproc.prepare.interrupted import SIZES
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import like_criteo, make_rows, write_days, write_log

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
    with metered() as meter, stores_of(0):
        options = {"engine": "torch", "workers": 1, "conf": {"device_memory": 8 << 20}}
        clickprep.prepare(log, tmp_path / "out", **like_criteo(2), frequency_limit=1, **options)
    # Half is for computing. The meter does not see the buffers inside a sort, which take about as much again.
    assert (4 << 20) / 16 < meter.usage.peak_bytes < (4 << 20) * 0.75


@pytest.mark.gpu
@pytest.mark.parametrize("shape", SHAPES)
def test_cuda_stays_within_the_device_memory(tmp_path, shape):
    require_a_gpu()
    import torch

    log = write_shape(tmp_path / "log", shape, 300_000)
    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    options = {"engine": "torch", "device": "gpu", "workers": 2, "conf": {"device_memory": "240MB"}}
    with stores_of(0):  # which leaves the half that is for computing
        clickprep.prepare(log, tmp_path / "out", **like_criteo(2), frequency_limit=1, **options)
    assert 0 < torch.cuda.max_memory_allocated() - before < 120e6


def test_the_meter_counts_the_copy_that_cuda_makes_to_count_a_mask():
    import torch

    from benchmarks.tensor_meter import Meter

    mask = torch.ones(1000, dtype=torch.bool)
    with torch.inference_mode(), Meter() as meter:
        mask.count_nonzero()
    assert meter.usage.traffic == 1000 + 2 * 8000 + 8


def test_work_of_the_local_engine_is_not_taken_for_its_own(logs, tmp_path):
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
        ({"conf": {"fused_parse": "sometimes"}}, "fused_parse: expected true or false"),
        ({"conf": {"device_memory": 8}}, "8 B is too small; write it like 8GB"),
        ({"cluster": "tcp://127.0.0.1:1"}, "runs on one machine"),
        ({"memory_limit": "600MB"}, "the minimum is 960 MB"),
    ],
)
def test_settings_that_are_refused(logs, tmp_path, options, message):
    with pytest.raises(clickprep.InputError, match=message):
        clickprep.plan(logs, tmp_path / "out", engine="torch", **options)
