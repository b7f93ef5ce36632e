import json
import os
import signal
import subprocess
import sys
from functools import partial

import pytest

import clickprep
from clickprep import InputError
from tests.commands import outcome

pytestmark = pytest.mark.train

FLAGS = ["log_path", "save_checkpoint_path"]


@pytest.mark.parametrize("flag", FLAGS)
@pytest.mark.parametrize(
    "content", [b"my data\n", b"\n", b'{\n "about": "clickprep_log_version"\n}', b"PK\3\4"]
)
def test_a_file_of_the_users_is_never_replaced(dataset, tmp_path, flag, content):
    (tmp_path / "mine").write_bytes(content)
    with pytest.raises(InputError, match="mine is in the way"):
        clickprep.train(dataset, max_steps=1, **{flag: tmp_path / "mine"})
    assert (tmp_path / "mine").read_bytes() == content


def test_each_file_replaces_an_empty_one_and_its_own_kind_but_not_the_other(dataset, tmp_path):
    paths = {flag: tmp_path / flag for flag in FLAGS}
    for path in paths.values():
        path.touch()  # as mktemp leaves it
    for steps in (1, 2):
        clickprep.train(dataset, max_steps=steps, **paths)
    assert json.loads(paths["log_path"].read_text())["result"]["steps"] == 2
    for flag, other in zip(FLAGS, reversed(FLAGS), strict=True):
        with pytest.raises(InputError, match="is in the way"):
            clickprep.train(dataset, max_steps=1, **{flag: paths[other]})


@pytest.mark.parametrize(("flags", "is_synced"), [([], True), (["--no-sync"], False)])
def test_both_files_and_their_folder_are_synced(dataset, tmp_path, monkeypatch, flags, is_synced):
    synced = set()
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.add(os.fstat(descriptor).st_ino))
    paths = [f"--{flag}={tmp_path / flag}" for flag in FLAGS]
    assert outcome("train", dataset, "--max_steps=1", *paths, *flags)[0] == 0
    written = {path.stat().st_ino for path in (tmp_path, *tmp_path.iterdir())}
    assert synced == (written if is_synced else set())


def test_a_kill_while_saving_keeps_the_old_checkpoint_and_the_next_save_tidies_up(dataset, tmp_path):
    path = tmp_path / "model"
    clickprep.train(dataset, max_steps=1, save_checkpoint_path=path)
    before = path.read_bytes()
    program = (
        "import os, sys, numpy, clickprep\n"
        "numpy.savez = lambda *_, **__: os.kill(os.getpid(), 9)\n"
        "clickprep.train(sys.argv[1], max_steps=2, optimizer='sgd', save_checkpoint_path=sys.argv[2])"
    )
    assert subprocess.run([sys.executable, "-c", program, dataset, path]).returncode == -signal.SIGKILL
    assert (path.read_bytes(), len(list(tmp_path.iterdir()))) == (before, 2)
    clickprep.train(dataset, max_steps=2, save_checkpoint_path=path)
    assert list(tmp_path.iterdir()) == [path]


def test_an_interrupt_promises_no_resume(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr("clickprep.trainer.loop.wait_for", partial(signal.default_int_handler, signal.SIGINT))
    status, _, errors = outcome("train", dataset, "--save_checkpoint_path", tmp_path / "model")
    assert status == 1
    assert errors.endswith("error: stopped; train does not resume, so the same command starts over\n")
    assert not list(tmp_path.iterdir())
