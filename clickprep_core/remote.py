"""Files at URLs, by way of fsspec, and the one place where a failed request is put into words."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.location import Location

_BLOCK_BYTES = 4 << 20
_CHANGING_DETAILS = ("size", "ETag", "etag", "generation", "blob_id", "mtime", "created", "Last-Modified")
_RERUN = "run the same command again to go on"
_KEYS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
# By the names of an error's classes, as botocore and aiohttp are optional. The first match counts.
_CAUSES = {
    "Timeout": f"the server did not answer in time; {_RERUN}",
    "SSL|Certificate": "no secure connection could be made; check the server's certificate",
    "EndpointConnection|ClientConnector|ConnectionRefused|gaierror": (
        f"the server cannot be reached; check its address and the network, and {_RERUN}"
    ),
    "Payload|IncompleteRead|Disconnected|ConnectionClosed|ConnectionReset|BrokenPipe|ResponseStreaming": (
        f"the connection was cut; {_RERUN}"
    ),
    "FileExpired": "changed while it was being read; run again once it is complete",
}
_with_fresh_listings: set[int] = set()  # file systems, by id; fsspec keeps one for each thread


def url_filesystem(url: Location) -> tuple[Any, str]:
    """Give the URL's file system, and its path there."""
    import fsspec

    with network_failures(url):  # some file systems connect at once
        try:
            filesystem, path = fsspec.core.url_to_fs(url.address)
        except (ImportError, ValueError) as error:
            raise InputError(f"{url}: {_without_secrets(str(error), url)}") from None
        if id(filesystem) not in _with_fresh_listings:
            filesystem.invalidate_cache()
            _with_fresh_listings.add(id(filesystem))
    return filesystem, path


def forget_listings() -> None:
    """Drop fsspec's cached listings. Call it once for many files, as some stores list a whole folder for each."""
    _with_fresh_listings.clear()


def remote_size_and_stamp(url: Location) -> tuple[int, str]:
    """Ask for a file's size, and for details that change when its content may have."""
    filesystem, path = url_filesystem(url)
    with network_failures(url):
        details = filesystem.info(path)
    if details.get("size") is None:
        raise InputError(f"{url}: the server does not give the file's size; download it first")
    # FTP's time of change is appended rather than listed, as stored fingerprints hold the list as it is.
    return details["size"], repr([details.get(key) for key in _CHANGING_DETAILS]) + details.get("modify", "")


class RemoteFile(io.BufferedIOBase):
    """A file open for reading. A failed request raises one clear error, and so does an early end."""

    _file: Any = None

    def __init__(self, url: Location) -> None:
        self._url = url
        filesystem, path = url_filesystem(url)
        with network_failures(url):
            self._file = filesystem.open(path, "rb", block_size=_BLOCK_BYTES)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._file.tell())

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with network_failures(self._url):
            self._file.seek(offset, whence)
        return self.tell()

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self.tell()
        wanted = left if size is None or size < 0 else min(size, left)
        data = b""
        while len(data) < wanted:
            with network_failures(self._url):
                more = self._file.read(wanted - len(data))
            if not more:
                cause = f"the server sent nothing after byte {self.tell():,} of {self._size:,}"
                raise NetworkError(f"{self._url}: {cause}; {_RERUN}")
            data += more
        return data

    read1 = read

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        super().close()

    @cached_property
    def _size(self) -> int:
        size = getattr(self._file, "size", None)  # most file systems have asked for it already
        return size if isinstance(size, int) else remote_size_and_stamp(self._url)[0]


class NetworkError(ClickprepError):
    """A request failed, and may succeed later. It is no OSError, which a decompressor's caller takes for damage."""


@contextmanager
def network_failures(url: Location) -> Iterator[None]:
    """Turn any failure of the body into one line with `url` and the cause.

    The body should only call an fsspec file system or file, as these raise errors of any class. What a rerun
    cannot mend (no such file, no keys, no access) is an InputError, and all else a NetworkError.
    """
    try:
        yield
    except ClickprepError:
        raise
    except Exception as error:
        # A traceback would show the cause, and the secrets that it quotes.
        raise _described(url, error) from (None if url.login or url.query else error)


def _described(url: Location, error: Exception) -> ClickprepError:
    # fsspec reports any failure over HTTP as a missing file, and s3fs some time-outs as an IndexError.
    chain = list(_with_causes(error))
    classes = " ".join(kind.__name__ for each in chain for kind in type(each).__mro__)
    status = next(filter(None, map(_http_status, chain)), 0)
    said = _without_secrets(" ".join(str(getattr(error, "strerror", None) or error).split()), url)
    if isinstance(error, ValueError) and "range request" in said:
        return InputError(f"{url}: the server cannot send parts of a file; download it first")
    if re.search("NoCredentials|PartialCredentials", classes):
        return InputError(f"{url}: found no access keys; {_KEYS}")
    if status in (401, 403) or isinstance(error, PermissionError) or said.startswith("530 "):  # FTP's
        reason = f"HTTP {status}" if status and not isinstance(error, PermissionError) else said
        return InputError(f"{url}: access is denied ({reason}); check the keys and what they permit")
    if status >= 500 or status in (408, 429):
        return NetworkError(f"{url}: the server is busy or failing (HTTP {status}); {_RERUN}")
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, classes):
            return NetworkError(f"{url}: {cause}")
    if isinstance(error, FileNotFoundError | NotADirectoryError) or status == 404:
        return InputError(f"{url}: no such {'bucket' if 'bucket does not exist' in said else 'file'}")
    return NetworkError(f"{url}: the request failed ({type(error).__name__}: {said})")


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _http_status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore's
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    if type(error) is OSError and str(error).startswith("Forbidden"):  # gcsfs's
        return 403
    # aiohttp, requests and gcsfs each have their own name for it.
    status = (
        getattr(error, "status", None) or getattr(response, "status_code", None) or vars(error).get("code")
    )
    return status if isinstance(status, int) else None


def _without_secrets(said: str, url: Location) -> str:
    """Libraries quote the URL that they were given, or its parts."""
    said = re.sub(r"(://)[^/\s]*@|(?<=\S)\?[^\s'\"]*=[^\s'\"]*", r"\1", said)
    for secret in (url.login, url.login.partition(":")[2].rstrip("@"), url.query):
        said = said.replace(secret, "")
    return said
