"""The engines, and what each needs. The command line reads this, so it imports none of them."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class EngineKind:
    name: str
    module: str  # beside this file, with the functions that contract.py asks for
    needs: tuple[str, ...] = ()  # the libraries that the extra of its name installs
    devices: tuple[str, ...] = ("cpu", "gpu")
    is_local: bool = False  # it has no settings and no cluster, and its workers may be processes
    has_remote_workers: bool = False  # they may lack the keys of an object store, so they upload nothing


ENGINES = {
    kind.name: kind
    for kind in (
        EngineKind("local", "local", devices=("cpu",), is_local=True),
        EngineKind("spark", "spark.session", ("pyspark",), has_remote_workers=True),
        EngineKind("dask", "dask", ("dask", "distributed"), devices=("cpu",), has_remote_workers=True),
        EngineKind("torch", "torch.engine", ("torch",)),
        EngineKind("nvtabular", "nvtabular", ("nvtabular",)),
    )
}
