"""Threads that crowd one file write through mappings, with the same result."""

import errno
import mmap
import os
from unittest.mock import patch

import numpy as np
import pytest

from clickprep_core.checksum import Checksum
from transcode.formats import files

MEGABYTE = 1 << 20


@pytest.fixture(autouse=True)
def _crowded(monkeypatch):
    monkeypatch.setattr(files, "_MOST_QUEUEING_THREADS", 0)


def write_backwards(folder, sizes):
    """Write stretches of these sizes, the last one first, and compare the file."""
    data, starts = np.random.default_rng(0).bytes(sum(sizes)), np.cumsum([0, *sizes]).tolist()
    for start, size in reversed(list(zip(starts, sizes, strict=False))):
        stretch = files.SharedRange(folder, "file", start)
        stretch.write(data[start : start + size])
        assert stretch.piece.checksum == Checksum().extended(data[start : start + size])
    assert (folder / "file").read_bytes() == data


def test_only_pages_that_are_wholly_a_stretch_s_own_are_mapped(tmp_path):
    page = mmap.PAGESIZE
    with patch.object(mmap, "mmap", wraps=mmap.mmap) as mapped:
        write_backwards(tmp_path, [MEGABYTE, 7, MEGABYTE, MEGABYTE + page - 7])
    spans = [(call.kwargs["offset"], call.args[1]) for call in reversed(mapped.call_args_list)]
    assert spans == [(0, MEGABYTE), (MEGABYTE + page, MEGABYTE - page), (2 * MEGABYTE + page, MEGABYTE)]


def test_a_filesystem_without_mappings_gets_plain_writes(tmp_path):
    with patch.object(mmap, "mmap", side_effect=OSError(errno.ENODEV, "No such device")):
        write_backwards(tmp_path, [MEGABYTE + 1] * 3)


def test_a_full_disk_is_an_error_before_anything_is_mapped(tmp_path):
    full = OSError(errno.ENOSPC, "No space left on device")
    with (
        patch.object(os, "posix_fallocate", side_effect=full),
        patch.object(os, "pwrite", side_effect=full),
        patch.object(mmap, "mmap") as mapped,
        pytest.raises(OSError, match="No space"),
    ):
        write_backwards(tmp_path, [MEGABYTE])
    mapped.assert_not_called()
