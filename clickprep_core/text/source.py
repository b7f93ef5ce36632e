"""Opening and unpacking an input. Its compression and form are told by content, never by name."""

from __future__ import annotations

import bz2
import errno
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from isal import igzip, isal_zlib

from clickprep_core.errors import InputError
from clickprep_core.location import Location
from clickprep_core.remote import RemoteFile, remote_size_and_stamp
from clickprep_core.text.archives import (
    Entry,
    Listing,
    TarMember,
    copy_stream,
    open_sparse_member,
    open_zip_member,
)

_MOST_LAYERS = 4
_SIGNATURE_BYTES = 512
_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zip": rb"PK(\x03\x04|\x05\x06)",
    "tar": rb".{257}ustar(\x00|  \x00)",
    "parquet": rb"PAR1[\x00-\x08\x0e-\x1f]",
}
_NOT_DATA = {
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|error>)": "a web page, not data; download it again",
    rb"version https://git-lfs": "a Git LFS pointer, not the data; fetch it with `git lfs pull`",
    rb"\x04\x22\x4d\x18|7z\xbc\xaf|Rar!\x1a": "packed as LZ4, 7z or RAR, which is not read; unpack it first",
    rb"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
}
_DECOMPRESSORS = {"gzip": igzip, "bz2": bz2, "xz": lzma}
_DAMAGE: Any = (
    EOFError,
    OSError,
    isal_zlib.error,
    zlib.error,
    lzma.LZMAError,
    tarfile.TarError,
    zipfile.BadZipFile,
)
_PIECE_BYTES = 1 << 20
_PIECES_AHEAD = 8  # two windows of text


@dataclass(frozen=True)
class Source:
    """A local file, an fsspec URL, or a member of an archive at either."""

    location: Location
    size: int  # bytes as stored; of a member, its share of the archive
    stamp: str  # changes when the content may have
    packing: tuple[str, ...] = ()  # outermost first, such as ("gzip", "tar"); empty for plain text
    member: str | None = None
    # These two only say how to reach its bytes, so they are no part of its identity.
    entry: Entry | None = field(default=None, compare=False, repr=False)
    unpacks_ahead: bool = field(default=False, compare=False, repr=False)  # on a thread of its own

    @classmethod
    def at(cls, file: str | Path | Location) -> Source:
        """Look at a file. A missing or empty one, or one that is plainly not data, is an error."""
        location = Location.of(file)
        return cls(location, *_size_and_stamp(location)).with_packing_found()

    def has_changed(self) -> bool:
        return _size_and_stamp(self.location)[1] != self.stamp

    @property
    def name(self) -> str:
        return str(self.location) if self.member is None else f"{self.location}/{self.member}"

    @property
    def form(self) -> str:
        """What is left once unpacked: `text`, `parquet`, or `archive` (see `members`)."""
        if "parquet" in self.packing:
            return "parquet"
        return "archive" if self.member is None and {"zip", "tar"} & set(self.packing) else "text"

    @property
    def tar_compression(self) -> tuple[str, ...]:
        """The layers around its tar, if it has one. They keep a reader from seeking to a member."""
        return self.packing[: self.packing.index("tar")] if "tar" in self.packing else ()

    def list_archive(self) -> Listing:
        listing = Listing()
        with self.unpacked(self.packing[:-1]) as (stream, _):
            if self.packing[-1] == "zip":
                listing.add_zip(stream)
            else:
                listing.add_tar(stream, bool(self.tar_compression))
        if "[Content_Types].xml" in listing.entries or "content.xml" in listing.entries:
            raise InputError(f"{self.name}: is a spreadsheet; save it as CSV")
        return listing

    def members(self, listing: Listing | None = None) -> dict[str, Source]:
        """List an archive's files without opening them: call `with_packing_found` on those that are wanted."""
        entries = (listing or self.list_archive()).entries
        total = sum(entry.size for entry in entries.values()) or 1
        return {
            name: replace(self, member=name, size=self.size * entry.size // total, entry=entry)
            for name, entry in entries.items()
        }

    @contextmanager
    def open(self) -> Iterator[tuple[Any, Any]]:
        """Open the unpacked stream and the stored file beneath it. Damaged data raises an InputError."""
        with self.unpacked([layer for layer in self.packing if layer != "parquet"]) as (stream, stored):
            if self.unpacks_ahead:
                with io.BufferedReader(ReadAhead(stream)) as ahead:
                    yield ahead, stored
            else:
                yield stream, stored

    @contextmanager
    def unpacked(self, layers: Sequence[str]) -> Iterator[tuple[Any, Any]]:
        """Open it as `open` does, but take off only the outer `layers`."""
        with _failures_named(self.name, self.packing), ExitStack() as stack:
            stream: Any
            if self.entry and self.entry.is_plain and "tar" in layers:
                stored = TarMember(self.entry, lambda offset: self._tar_at(offset, stack), stack)
                stream, layers = io.BufferedReader(stored), layers[layers.index("tar") + 1 :]
            else:
                stream = stored = stack.enter_context(open_stored(self.location))
            for layer in layers:
                stream = stack.enter_context(self._unpack(layer, stream))
            yield stream, stored

    def _tar_at(self, offset: int, stack: ExitStack) -> Any:
        tar, stored = stack.enter_context(self.unpacked(self.tar_compression))
        if tar is stored:
            tar.seek(offset)
        else:
            copy_stream(tar, offset)
        return tar

    def _unpack(self, layer: str, stream: Any) -> Any:
        if layer in _DECOMPRESSORS:
            return _DECOMPRESSORS[layer].open(stream)
        if layer == "zstd":
            import pyarrow as pa

            return pa.CompressedInputStream(stream, "zstd")
        if self.member is None or self.entry is None:
            raise InputError(f"{self.name}: is an archive, where a single file is needed")
        if layer == "tar":
            return open_sparse_member(stream, self.entry)
        try:
            return open_zip_member(stream, self.member, self.entry)
        except RuntimeError as error:  # a password, or a method that Python lacks
            raise InputError(f"{self.name}: {error}; unpack it first") from None

    def with_packing_found(self) -> Source:
        """Take off layer after layer, until text, Parquet or an archive is left."""
        if self.form != "text":
            return self
        with self.open() as (stream, _):
            layer = _layer_of(self.name, stream.read(_SIGNATURE_BYTES))
        if layer is None:
            return self
        needs_seeking = layer in ("zip", "parquet") and self.packing
        if needs_seeking or (layer == "tar" and self.member) or len(self.packing) == _MOST_LAYERS:
            raise InputError(f"{self.name}: {layer} inside {self.packing[-1]} is not read; unpack it first")
        return replace(self, packing=(*self.packing, layer)).with_packing_found()


def _size_and_stamp(location: Location) -> tuple[int, str]:
    if location.is_url:
        return remote_size_and_stamp(location)
    with _failures_named(str(location)):
        status = Path(location.path).stat()
        if not Path(location.path).is_file():
            raise InputError(f"{location}: not a regular file; save a pipe's data to a file first")
        # Copying tools can put back the modification time, but not the change time.
        return status.st_size, f"{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def open_stored(location: Location) -> Any:
    return RemoteFile(location) if location.is_url else Path(location.path).open("rb")


def _layer_of(name: str, head: bytes) -> str | None:
    """Tell a file's outermost packing from its first bytes. An empty file, or one that is not data, is an error."""
    if not head:
        raise InputError(f"{name}: the file is empty")
    for pattern, what in _NOT_DATA.items():
        if re.match(pattern, head):
            raise InputError(f"{name}:1: is {what}")
    return next((layer for layer, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


@contextmanager
def _failures_named(name: str, packing: tuple[str, ...] = ()) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{name}: no such file") from None
    except PermissionError as error:
        raise InputError(f"{name}: cannot be read ({error.strerror or error})") from None
    except _DAMAGE as error:
        # Decompressors raise OSError with no errno; one with an errno is the system's, such as a full disk.
        if not packing or getattr(error, "errno", None) not in (None, errno.EINVAL):
            raise
        raise InputError(f"{name}: the {packing[0]} data is cut short or damaged ({error})") from None


class PieceStream(io.RawIOBase):
    """The bytes of the pieces that `next_piece` gives, up to an empty one."""

    def __init__(self, next_piece: Callable[[], bytes]) -> None:
        self._next_piece, self._ready = next_piece, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, target: Any) -> int:
        self._ready = self._ready or memoryview(self._next_piece())
        size = min(len(target), len(self._ready))
        target[:size], self._ready = self._ready[:size], self._ready[size:]
        return size


class ReadAhead(PieceStream):
    """Reads a stream ahead on a thread. A failure is raised only once the bytes before it have been taken."""

    def __init__(self, stream: Any) -> None:
        super().__init__(self._take)
        self._stream, self._thread = stream, ThreadPoolExecutor(1)
        self._pieces = deque(self._thread.submit(stream.read, _PIECE_BYTES) for _ in range(_PIECES_AHEAD))

    def _take(self) -> bytes:
        piece: bytes = self._pieces[0].result()
        self._pieces.popleft()
        self._pieces.append(self._thread.submit(self._stream.read, _PIECE_BYTES))
        return piece

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
        super().close()
