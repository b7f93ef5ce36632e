"""Listing a zip or tar archive once, so that each member can then be reached without reading the others.

A compressed tar cannot seek. Its members are read from copies: of their heads while a job is planned, and of
all their bytes while it runs. Whatever a copy lacks is still reached by unpacking all that comes before it.
"""

from __future__ import annotations

import io
import os
import posixpath
import struct
import tarfile
import tempfile
import uuid
import weakref
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

HEAD_BYTES = 2 << 20  # more than planning samples of a file
_STEP_BYTES = 1 << 20
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field that follow it
_ZIP_UNUSUAL_FLAGS = 0x61  # encrypted or patched


@dataclass(frozen=True)
class Copy:
    """The first `size` bytes of a member, at `offset` in another file."""

    file: str  # a path, or the key of a Listing
    offset: int
    size: int


@dataclass(frozen=True)
class Entry:
    """Where a member lies in its archive."""

    offset: int  # of its data in the unpacked tar, or of its header in the zip
    size: int  # unpacked
    zipped: tuple[int, int, int] | None = None  # the method, the packed size and the CRC
    copy: Copy | None = None
    is_plain: bool = True  # False if it is sparse, encrypted or patched: only tarfile or zipfile can read it


class Listing:
    """An archive's files. While it lives, it holds the heads of a compressed tar's members in a nameless file."""

    def __init__(self) -> None:
        # Of several members with one name, as `tar --update` leaves them, the last is the current one.
        self.entries: dict[str, Entry] = {}
        self.heads: IO[bytes] | None = None
        self._spellings: dict[str, str] = {}  # of each path, as `log` and `./log` are one

    def _add(self, name: str, entry: Entry) -> None:
        path = posixpath.normpath(name)
        if (earlier := self._spellings.get(path, name)) != name:
            del self.entries[earlier]
        self._spellings[path], self.entries[name] = name, entry

    def add_zip(self, stream: Any) -> None:
        for member in zipfile.ZipFile(stream).infolist():
            if not member.is_dir():
                zipped = member.compress_type, member.compress_size, member.CRC
                is_plain = not member.flag_bits & _ZIP_UNUSUAL_FLAGS
                self._add(
                    member.filename, Entry(member.header_offset, member.file_size, zipped, None, is_plain)
                )

    def add_tar(self, stream: Any, is_compressed: bool) -> None:
        key = uuid.uuid4().hex
        if is_compressed:
            self.heads = tempfile.TemporaryFile()  # noqa: SIM115 (closed with the listing)
            weakref.finalize(self, self.heads.close)
            _LISTINGS[key] = self
        with tarfile.open(None, "r|" if is_compressed else "r:", stream, bufsize=1 << 16) as archive:
            for member in filter(tarfile.TarInfo.isfile, archive):
                copy = None
                if self.heads is not None:
                    head = archive.extractfile(member).read(HEAD_BYTES)  # type: ignore[union-attr]
                    copy = Copy(key, self.heads.tell(), self.heads.write(head))
                self._add(
                    member.name, Entry(member.offset_data, member.size, None, copy, not member.issparse())
                )
        if self.heads is not None:
            self.heads.flush()
            while stream.read(_STEP_BYTES):  # the compressor's checksum comes after the last member
                pass


_LISTINGS: weakref.WeakValueDictionary[str, Listing] = weakref.WeakValueDictionary()


def open_zip_member(stream: Any, name: str, entry: Entry) -> Any:
    """Go straight to the member, as `ZipFile` would read the archive's whole directory for each."""
    if not entry.is_plain or entry.zipped is None:
        return zipfile.ZipFile(stream).open(name)
    stream.seek(entry.offset)
    header = stream.read(_ZIP_HEADER.size)
    if len(header) < _ZIP_HEADER.size or not header.startswith(b"PK\x03\x04"):
        raise zipfile.BadZipFile("the member's header is missing")
    stream.seek(sum(_ZIP_HEADER.unpack(header)), io.SEEK_CUR)
    member = zipfile.ZipInfo(name)
    member.file_size = entry.size
    member.compress_type, member.compress_size, member.CRC = entry.zipped
    return zipfile.ZipExtFile(stream, "r", member)


def open_sparse_member(tar: Any, entry: Entry) -> Any:
    archive = tarfile.open(fileobj=tar, mode="r|", bufsize=1 << 16)  # noqa: SIM115 (owns no file)
    return archive.extractfile(next(member for member in archive if member.offset_data == entry.offset))


class TarMember(io.RawIOBase):
    """Reads a member from its copy, and beyond that from the tar that `open_tar_at(offset)` returns."""

    def __init__(self, entry: Entry, open_tar_at: Callable[[int], Any], stack: ExitStack) -> None:
        self._entry, self._open_tar_at = entry, open_tar_at
        self._position, self._tar = 0, None
        self._copy_file = None if entry.copy is None else _open_copy(entry.copy.file, stack)

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, target: Any) -> int:
        view, copy = memoryview(target)[: self._entry.size - self._position], self._entry.copy
        if not view:
            return 0
        if copy and self._copy_file and self._position < copy.size:
            view = view[: copy.size - self._position]
            count = os.preadv(self._copy_file.fileno(), [view], copy.offset + self._position)
        else:
            if self._tar is None:
                self._tar = self._open_tar_at(self._entry.offset + self._position)
            count = self._tar.readinto(view)
        if not count:
            raise EOFError("the member ends early")
        self._position += count
        return count


def copy_stream(stream: Any, size: int, write: Callable[[bytes], object] = len) -> None:
    """Pass the stream's next `size` bytes to `write`. By default they are only skipped."""
    while size:
        if not (data := stream.read(min(size, _STEP_BYTES))):
            raise EOFError("the archive ends early")
        write(data)
        size -= len(data)


def _open_copy(file: str, stack: ExitStack) -> IO[bytes] | None:
    if Path(file).is_absolute():
        return stack.enter_context(Path(file).open("rb", buffering=0))
    listing = _LISTINGS.get(file)
    stack.callback(lambda: listing)  # keeps its file open
    return None if listing is None else listing.heads
