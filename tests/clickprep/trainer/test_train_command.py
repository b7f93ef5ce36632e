import json
import logging
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from clickprep.cli import cli
from tests.commands import outcome

pytestmark = pytest.mark.train

ROOT = Path(__file__).parents[3]


def invoke(*arguments):
    return CliRunner().invoke(cli, ["train", *map(str, arguments)], catch_exceptions=False)


def test_nvidias_command_line_works_and_its_printed_settings_repeat_the_run(dataset, tmp_path, caplog):
    flags = "--mode train --max_steps=9 --amp=False --cuda_graphs --nooptimized_mlp --embedding_type joint"
    flags += " --interaction_op=cuda_dot --hash_indices=true --shuffle --test-batch-size 64 --base_device cpu"
    with caplog.at_level(logging.INFO, "clickprep"):
        run = invoke("--dataset", dataset, "--log_path", tmp_path / "a log", *flags.split())
    notices = "\n".join(caplog.messages)
    document = json.loads((tmp_path / "a log").read_text())
    last_line = run.stdout.splitlines()[-1]
    assert last_line == f"test AUC: {document['result']['test']['auc']:.4f}"
    expected = {"amp": False, "hash_indices": True, "shuffle_batch_order": True, "test_batch_size": 64}
    assert expected.items() <= document["settings"].items()
    assert "--cuda_graphs, --optimized_mlp, --embedding_type: no effect" in notices
    printed = shlex.split(re.search(r"^settings: (.*)", notices, re.MULTILINE)[1])
    assert "--batch_size=64" in printed
    assert invoke(dataset, *printed).stdout.splitlines()[-1] == last_line


def test_inference_benchmark(dataset, tmp_path):
    flags = (
        "--mode inference_benchmark --inference_benchmark_batch_sizes=1,300,4096 --benchmark_warmup_steps 2"
    )
    run = invoke(dataset, *flags.split(), "--inference_benchmark_steps=3", "--log_path", tmp_path / "log")
    assert re.findall(r"^batch (\d+): mean", run.stdout, re.MULTILINE) == ["1", "300", "400"]
    for latency in json.loads((tmp_path / "log").read_text())["result"]["latencies"]:
        assert latency["rows_per_second"] * latency["mean_seconds"] == pytest.approx(latency["batch_size"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--amp=maybe"], "--amp: expected true or false, found 'maybe'"),
        (["--dataset", "other"], "give the dataset once"),
        (["--top_mlp_sizes", "8,,1"], "--top_mlp_sizes: expected whole numbers from 1"),
    ],
)
def test_bad_usage(dataset, flags, message):
    status, _, errors = outcome("train", dataset, *flags)
    assert status == 2
    assert message in errors


def test_help_has_the_everyday_options_first_and_all_under_a_heading():
    _, everyday, *_, other = re.split(r"\n\n(?=\S)", invoke("--help").stdout)
    assert everyday.startswith("Everyday options:")
    assert "--epochs N" in everyday
    assert re.findall(r"--\w+", other) == ["--help"]


def test_help_imports_neither_torch_nor_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "dlrm.scripts.main", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "--decay_start_step" in run.stdout
    assert imported & {"click", "torch", "numpy"} == {"click"}


def python(folder, search_path, *arguments):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, search_path))}
    return subprocess.check_output([sys.executable, *arguments], cwd=folder, env=environment, text=True)


def test_training_never_imports_another_package_named_dlrm(dataset, tmp_path):
    (tmp_path / "dlrm").mkdir()
    (tmp_path / "dlrm" / "__init__.py").write_text("raise SystemExit('the other dlrm was imported')")
    printed = python(tmp_path, [tmp_path, ROOT], "-m", "clickprep", "train", dataset, "--max_steps=1")
    assert "test AUC: 0." in printed


def test_another_package_named_dlrm_wins_wherever_it_is_on_the_path(tmp_path):
    other = tmp_path / "nvidia"
    (other / "dlrm" / "scripts").mkdir(parents=True)
    (other / "dlrm" / "__init__.py").touch()
    (other / "dlrm" / "scripts" / "main.py").write_text("print('theirs')")
    for search_path in ([other, ROOT], [ROOT, other]):
        assert python(tmp_path, search_path, "-m", "dlrm.scripts.main") == "theirs\n"
