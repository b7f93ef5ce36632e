"""The engine's settings, and all that differs between the CPU and the GPU."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
from distributed import Client, LocalCluster
from msgspec import Meta

from clickprep_core.errors import InputError
from clickprep_core.settings import annotations_of, checked_all
from preproc.engines.dask_cluster import check_cluster, joined, local_shape, started
from preproc.engines.placement import Placement, count_gpus, cpu_advice, require_gpu

_FIRST_UNUSABLE_CUDF = (24, 4)  # it needs pandas 2, which NVTabular cannot use
_Fraction = Annotated[float, Meta(gt=0, lt=1, description="a number between 0 and 1")]


@dataclass(frozen=True)
class Settings:
    """Fractions are of one worker's memory: its GPU's, or on the CPU its share of the limit."""

    devices: Annotated[int, Meta(ge=1)] | None = None  # GPUs; all that are visible by default
    memory_pool_fraction: _Fraction = 0.8  # of the free memory, as is the next; reserved by RMM at the start
    spill_fraction: _Fraction = 0.7  # held results beyond this move to host memory
    partition_fraction: _Fraction = 0.05

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Settings:
        return cls(**checked_all(given, annotations_of(Settings)))


def check_device(placement: Placement, settings: Settings) -> None:
    check_cluster(placement)
    if placement.device == "gpu":
        require_gpu("nvtabular")
        check_cudf()
        if placement.cluster is None and (settings.devices or 0) > (found := count_gpus()):
            raise InputError(
                f"the profile asks for {settings.devices} GPUs, but this machine shows {found}; "
                f"pass --conf devices={found}"
            )
    try:
        import_module("preproc.engines.nvtabular.workflows")
    except Exception as error:  # beside a newer NumPy, pandas or Dask it fails in many ways
        raise InputError(
            f"NVTabular is installed but cannot be imported ({error}); it needs an environment of its own, "
            "with the versions of the extra `nvtabular`"
        ) from None


def check_cudf() -> None:
    remedy = f"use the nvtabular target of Dockerfile_preprocessing; {cpu_advice()}"
    for name in ("cudf", "dask_cudf", "dask_cuda", "rmm"):
        try:
            module = import_module(name)
        except Exception as error:  # beside the wrong Arrow or Numba it fails in many ways
            raise InputError(
                f"NVTabular on a GPU needs {name}, which cannot be imported ({error}); {remedy}"
            ) from None
        if name == "cudf" and tuple(map(int, module.__version__.split(".")[:2])) >= _FIRST_UNUSABLE_CUDF:
            raise InputError(f"NVTabular cannot use cuDF {module.__version__}, only one like 23.04; {remedy}")


def workers(placement: Placement, settings: Settings, folder: Path) -> AbstractContextManager[Client]:
    if placement.cluster is not None:
        return joined(placement.cluster)
    if placement.device == "gpu":
        return started(_gpu_cluster(placement, settings), folder, {})
    count = local_shape(placement).workers
    size = {"n_workers": count, "threads_per_worker": 1, "memory_limit": placement.memory_limit // count}
    return started(partial(LocalCluster, **size), folder, {})


def worker_bytes(placement: Placement) -> int:
    """Give the memory that partitions are a fraction of. On a GPU it is the total, so a rerun cuts them alike."""
    if placement.device == "gpu":
        return int(_gpu_memory(0).total)
    return placement.memory_limit // placement.workers


def to_frame(table: pa.Table, device: str) -> Any:
    return import_module("cudf").DataFrame.from_arrow(table) if device == "gpu" else table.to_pandas()


def _gpu_cluster(placement: Placement, settings: Settings) -> Any:
    from dask_cuda import LocalCUDACluster

    count = settings.devices or count_gpus()
    # Each worker takes its whole pool as it starts, and a display or another job may hold part of a GPU.
    free = min(_gpu_memory(position).free for position in range(count))
    return partial(
        LocalCUDACluster,
        n_workers=count,
        protocol="tcp",
        memory_limit=placement.memory_limit // count,
        rmm_pool_size=int(settings.memory_pool_fraction * free) // 256 * 256,  # RMM's alignment
        device_memory_limit=int(settings.spill_fraction * free),
    )


def _gpu_memory(position: int) -> Any:
    """NVML's `total` and `free` bytes of a visible GPU. CUDA_VISIBLE_DEVICES holds indexes or UUIDs."""
    from dask_cuda.utils import cuda_visible_devices, nvml_device_index

    nvml = import_module("pynvml")
    nvml.nvmlInit()
    device = nvml_device_index(position, cuda_visible_devices(0))
    if isinstance(device, int):
        return nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByIndex(device))
    return nvml.nvmlDeviceGetMemoryInfo(nvml.nvmlDeviceGetHandleByUUID(device.encode()))
