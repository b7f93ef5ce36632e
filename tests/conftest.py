import os
import signal

import pytest
from hypothesis import HealthCheck, settings

from clickprep_core import process
from transcode import writer

# No deadline: the first example of a test may compile kernels.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="module")
def many_parts():
    """Even a few rows of split-binary or Raw are written in parts, as those of a large dataset are."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(writer, "LEAST_SHARED_PART_ROWS", 1)
        yield


@pytest.fixture(params=["arrow", "polars"])
def each_parquet_reader(request, monkeypatch):
    """A library call reads with Arrow, and the command with Polars where it can."""
    monkeypatch.setattr(process, "_is_dedicated", request.param == "polars")


@pytest.fixture(scope="session", autouse=True)
def _no_waiting_for_the_disk():
    """Tests of syncing put their own `os.fsync` in its place. Subprocesses do sync."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


@pytest.fixture(scope="session", autouse=True)
def _interruptible():
    """A shell's background jobs ignore SIGINT, and so would the commands that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
