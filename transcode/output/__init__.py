"""Getting a dataset into its folder or object store: one run at a time, staged, and visible only when complete."""

from __future__ import annotations

import os
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.machine import absolute
from clickprep_core.remote import is_url
from transcode.output.folder import Folder
from transcode.output.object_store import ObjectStore
from transcode.output.sink import Sink


def sink_at(
    output: str | os.PathLike[str], scratch: str | os.PathLike[str] | None = None, sync: bool = True
) -> Sink:
    """Give the sink of a path or a URL. Nothing is written until it is held."""
    parent = None if scratch is None else Path(scratch)
    if is_url(os.fspath(output)):
        return ObjectStore(os.fspath(output), parent)
    return Folder(absolute(output), parent, sync)


def sink_without_scratch(
    output: str | os.PathLike[str], scratch: str | os.PathLike[str] | None, sync: bool
) -> Sink:
    """Give the sink for a command whose only scratch is the files that wait for their upload."""
    if scratch is not None and not is_url(os.fspath(output)):
        raise InputError("--scratch applies only when the output is a URL; a folder is written in place")
    return sink_at(output, scratch, sync)
