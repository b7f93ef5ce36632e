import importlib
import logging
import os
import subprocess
import sys

import numba
import pytest

from clickprep_core.kernels import jit

KERNEL = """
from cached_helper import Pair, TABLE, scaled
from clickprep_core.kernels.jit import kernel

@kernel
def total(pair):
    return scaled(pair.left) + TABLE[pair.right]

def run(left=5):
    return total(Pair(left, 7)), bool(total.stats.cache_misses)
"""
HELPER = """
import collections, numpy
from clickprep_core.kernels.jit import inlined

Pair = collections.namedtuple("Pair", "left right")
FACTOR, TABLE = 2, numpy.arange(10)

@inlined
def scaled(value):
    return value * FACTOR
"""


@pytest.fixture
def install(tmp_path):
    folder = tmp_path / "install"
    folder.mkdir()
    (folder / "cached_kernel.py").write_text(KERNEL)
    (folder / "cached_helper.py").write_text(HELPER)
    return folder


@pytest.fixture
def run(install, tmp_path, monkeypatch):
    """Import the kernel afresh; gives its result, and whether it was compiled."""
    monkeypatch.syspath_prepend(install)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(jit, "cache_root", lambda: tmp_path / "cache")

    def run(helper=HELPER):
        (install / "cached_helper.py").write_text(helper)
        try:
            return importlib.import_module("cached_kernel").run()
        finally:
            del sys.modules["cached_kernel"], sys.modules["cached_helper"]

    return run


def test_a_change_to_anything_that_a_kernel_uses_compiles_it_again(run):
    assert run() == (17, True)
    for old, new, expected in [
        ("value * FACTOR", "value + FACTOR", 14),
        ("= 2,", "= 3,", 22),
        ("arange(10)", "arange(1, 11)", 18),
        ("left right", "right left", 19),
    ]:
        assert run(HELPER.replace(old, new)) == (expected, True)
    assert run("# A comment.\n" + HELPER) == (17, False)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("size", [0, 100])
def test_a_cut_file_is_replaced(run, tmp_path, suffix, size):
    run()
    [cached] = tmp_path.rglob(f"*.{suffix}")
    os.truncate(cached, size)
    assert [run(), run()] == [(17, True), (17, False)]


def test_a_cache_that_cannot_be_written_only_costs_time(run, tmp_path):
    (tmp_path / "cache").touch()
    assert [run(), run()] == [(17, True), (17, True)]


def test_the_users_own_functions_are_cached_where_they_were(run):
    before = numba.config.CACHE_DIR
    run()
    assert before == numba.config.CACHE_DIR


@pytest.mark.parametrize("has_home", [True, False])
def test_first_runs_at_once_from_a_read_only_install(install, tmp_path, has_home):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment["XDG_CACHE_HOME"] = str(tmp_path) if has_home else "/dev/null/cache"
    environment["TMPDIR"] = str(tmp_path)
    environment["PYTHONPATH"] = os.pathsep.join([str(install), *sys.path])
    install.chmod(0o555)

    def start(calls):
        code = (
            f"import logging, cached_kernel as k; logging.basicConfig(level={logging.INFO}); print({calls})"
        )
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-B", "-c", code], env=environment, text=True, **pipes)

    first = [process.communicate() for process in [start("k.run(5)"), start("k.run(0.5)")]]
    assert [output for output, _ in first] == ["(17, True)\n", "(8.0, True)\n"]
    assert all("compiling kernels" in errors for _, errors in first)
    assert start("k.run(5), k.run(0.5)").communicate() == ("(17, False) (8.0, False)\n", "")
    assert len(list(install.iterdir())) == 2
    assert len(list((tmp_path / ("clickprep" if has_home else f"clickprep-{os.getuid()}")).iterdir())) == 2
