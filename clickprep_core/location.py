"""A place that a user names: a local path, or a URL. This module only spells places, and opens none."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from clickprep_core.errors import InputError

_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][\w+.-]*)://"
    # A pasted password may hold a slash. So what follows the first colon is a password, unless it is a port.
    r"(?P<login>[^/:?\[]*:(?!\d*(?:[/?:]|$))[^/?#@]*[/?#][^@]*@|[^/?#]*@)?(?P<rest>.*)",
    re.DOTALL,
)
_WEB_PORTS = {"http": ":80", "https": ":443"}
# Outside the web a question mark is a wildcard, unless a setting follows it. After `::` comes the URL of an archive.
_WEB_QUERY, _OTHER_QUERY = re.compile(r"[?#]"), re.compile(r"\?[\w.-]+=|::\w+://")
_SAME_SCHEMES = {"s3a": "s3", "gcs": "gs", "az": "abfs", "abfss": "abfs", "ssh": "sftp", "local": "file"}
_WITHOUT_LOGIN = ("abfs", "hf", "github")  # in abfs://container@account, the @ is part of the host
# The settings of a query that only grant access, on S3, Google Cloud and CloudFront.
_SIGNING = r"x-amz-.*|x-goog-.*|\w*access(key)?id|sig|signature|expires|policy|key-pair-id|(access_)?token"
_AZURE_SIGNING = r"s[eiprstv]|sdd|sip|spr|srt|sk(oid|tid|[estv])"  # too short to count without `sig`


@dataclass(frozen=True, repr=False)
class Location:
    """`str()` names it without secrets, for all that is stored or shown. Only `address` has them."""

    path: str  # of a URL, what follows the host: empty, or beginning with a slash
    scheme: str = ""  # empty for a local path
    login: str = ""  # such as `user:password@`
    host: str = ""  # with any port
    query: str = ""  # with its question mark
    alias: str = ""  # its name for the user, if the path would mean nothing to them

    @classmethod
    def of(cls, given: str | os.PathLike[str] | Location) -> Location:
        if isinstance(given, Location):
            return given
        text = os.fspath(given)
        if not (url := _URL.fullmatch(text)):
            _require_no_mangled_url(text)
            return cls(os.path.expanduser(text))  # noqa: PTH111 (never raises)
        scheme, login, rest = url["scheme"].lower(), url["login"] or "", url["rest"]
        if _SAME_SCHEMES.get(scheme, scheme) in _WITHOUT_LOGIN:
            login, rest = "", login + rest
        query = (_WEB_QUERY if scheme in _WEB_PORTS else _OTHER_QUERY).search(rest)
        end = query.start() if query and scheme != "file" else len(rest)
        host, slash, path = rest[:end].partition("/")
        return cls(slash + path, scheme, login, host, rest[end:])

    def __str__(self) -> str:
        return self.alias or (f"{self.scheme}://{self.host}{self.path}" if self.is_url else self.path)

    def __repr__(self) -> str:
        return f"Location({self.identity if self.is_url else self.path!r})"

    def __truediv__(self, name: str) -> Location:
        """Give a file or folder beneath it, on the same host and with the same access."""
        if not (name := name.rstrip("/")):
            return self
        return replace(self, path=name if self.path == "." else f"{self.path.rstrip('/')}/{name}", alias="")

    @property
    def is_url(self) -> bool:
        return bool(self.scheme)

    @property
    def is_web(self) -> bool:
        """The web has neither folders nor wildcards."""
        return self.scheme in _WEB_PORTS

    @property
    def address(self) -> str:
        """The full path or URL, with any secrets, for opening it."""
        return f"{self.scheme}://{self.login}{self.host}{self.path}{self.query}" if self.is_url else self.path

    @cached_property
    def identity(self) -> str:
        """The same for every spelling of one place: with `~`, links, `file://`, `s3a://` or a new signature."""
        scheme, host, path = _SAME_SCHEMES.get(self.scheme, self.scheme), self.host, self.path
        if scheme in ("", "file"):
            return os.path.realpath(host + path)
        if self.is_web:
            host = host.lower().removesuffix(_WEB_PORTS[scheme])
        signing = f"{_SIGNING}|{_AZURE_SIGNING}" if re.search("[?&]sig=", self.query) else _SIGNING
        # The user's name (as in FTP) and the query's other settings may choose the file. As they may also be
        # secrets, only their digest is kept.
        choices = [
            each for each in self.query[1:].split("&") if each and not re.match(f"(?i)({signing})=", each)
        ]
        choices += [self.login.partition(":")[0].rstrip("@")] if self.login and not self.is_web else []
        digest = f"{hashlib.sha256(ascii(choices).encode()).hexdigest()[:16]}@" if choices else ""
        return f"{scheme}://{digest}{posixpath.normpath(f'{host}/{path}'.lstrip('/'))}"

    @property
    def name(self) -> str:
        """The last part of its path."""
        return self.path.rstrip("/").rpartition("/")[2]

    @cached_property
    def parent(self) -> Location | None:
        """The folder that holds it; None for the root of a disk or a host."""
        path = self.absolute().path.rstrip("/")
        above = path.rpartition("/")[0] or ("" if self.host else "/")
        return replace(self, path=above, alias="") if path else None

    def absolute(self) -> Location:
        """Give the form that holds in any working folder.

        Links are kept unless the path has `..`, so that file lists name it as its user does.
        """
        make_absolute = os.path.realpath if ".." in self.path.split("/") else os.path.abspath
        return self if self.is_url else replace(self, path=make_absolute(self.path))

    def holds(self, other: Location) -> bool:
        """Tell whether another place is this one, or lies beneath it."""
        return f"{other.identity}/".startswith(self.identity.rstrip("/") + "/")


def local_path(given: str | os.PathLike[str] | Location) -> Path:
    """Give the absolute path of a place that cannot be a URL."""
    location = Location.of(given)
    if location.is_url:
        raise InputError(f"{location}: is a URL, but only a local path will do here")
    return Path(location.absolute().path)


def _require_no_mangled_url(path: str) -> None:
    """Refuse URLs that would pass for local paths: with a prefix of fsspec's, or after pathlib has dropped a slash."""
    if (prefix := re.match(r"(\w+::)+(?=\w+://)", path)) is not None:
        raise InputError(f"{Location.of(path[prefix.end() :])}: is read as it is, so leave out `{prefix[0]}`")
    match = re.search(r"(?:^|/)(\w{2,}):/", path)
    if match and not (match.start() and os.path.isdir(path[: match.end()])):  # noqa: PTH112 (never raises)
        import fsspec

        if match[1].lower() in fsspec.available_protocols():
            url = Location.of(f"{match[1]}://{path[match.end() :]}")
            raise InputError(f"{url}: a URL needs both slashes, so pass it as text; a pathlib.Path drops one")
