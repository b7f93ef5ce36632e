"""The engines, and what each needs. The command line reads this, so it imports none of them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineKind:
    """Its code is the package of that name beside this file: see `contract.py`."""

    name: str
    devices: tuple[str, ...] = ("cpu", "gpu")
    extra: str | None = None  # that installs `modules`
    modules: tuple[str, ...] = ()
    is_embedded: bool = (
        False  # it has no settings and no cluster, and its workers may be threads or processes
    )
    has_remote_workers: bool = False  # they may lack the keys of an object store, so they upload nothing


ENGINES = {
    kind.name: kind
    for kind in (
        EngineKind("local", devices=("cpu",), is_embedded=True),
        EngineKind("spark", extra="spark", modules=("pyspark",), has_remote_workers=True),
        EngineKind(
            "dask", devices=("cpu",), extra="dask", modules=("dask", "distributed"), has_remote_workers=True
        ),
        EngineKind("torch", extra="torch", modules=("torch",)),
        EngineKind("nvtabular", extra="nvtabular", modules=("nvtabular",)),
    )
}
