"""A thread that finds others writing to its file uses a mapping, with the same result."""

import errno
import mmap
import os
from unittest.mock import patch

import numpy as np

from clickprep_core.checksum import Checksum
from transcode.formats import files

MEGABYTE = 1 << 20


def write_backwards(folder, sizes):
    """Write stretches of these sizes, the last one first, and compare the file."""
    data, starts = np.random.default_rng(0).bytes(sum(sizes)), np.cumsum([0, *sizes]).tolist()
    for start, size in reversed(list(zip(starts, sizes, strict=False))):
        stretch = files.SharedRange(folder, "file", start)
        stretch._writing.update(["one thread", "another"])
        stretch.write(data[start : start + size])
        assert stretch.piece.checksum == Checksum().extended(data[start : start + size])
    assert (folder / "file").read_bytes() == data


def test_only_pages_that_are_wholly_a_stretch_s_own_are_mapped(tmp_path):
    page = mmap.PAGESIZE
    with patch.object(mmap, "mmap", wraps=mmap.mmap) as mapped:
        write_backwards(tmp_path, [MEGABYTE, 7, MEGABYTE, MEGABYTE + page - 7])
    spans = [(call.kwargs["offset"], call.args[1]) for call in reversed(mapped.call_args_list)]
    assert spans == [(start, MEGABYTE - page) for start in (0, MEGABYTE + page, 2 * MEGABYTE + page)]


def test_a_filesystem_without_mappings_gets_plain_writes(tmp_path):
    with patch.object(mmap, "mmap", side_effect=OSError(errno.ENODEV, "No such device")):
        write_backwards(tmp_path, [MEGABYTE + 1] * 3)


def test_pages_that_cannot_be_had_are_not_touched(tmp_path):
    """As on a full disk. Touching them would end this process."""
    map_pages = mmap.mmap

    def map_and_lose(descriptor, size, offset):
        pages = map_pages(descriptor, size, offset=offset)
        os.ftruncate(descriptor, 0)
        return pages

    with patch.object(mmap, "mmap", map_and_lose):
        write_backwards(tmp_path, [MEGABYTE])
