import os

import pytest

from clickprep_core.machine import parse_size, usable_cores, usable_memory
from preproc.engines.placement import resolve_placement

VERSION_2 = {
    "self": "0::/pod/job",
    "pod/memory.max": "1000000",
    "pod/job/memory.max": "max",
    "pod/job/cpu.max": "50000 100000",
}
VERSION_1 = {
    "self": "4:memory:/job\n2:cpu,cpuacct:/job",
    "memory/job/memory.limit_in_bytes": "1000000",
    "cpu/cpu.cfs_quota_us": "100000",
    "cpu/cpu.cfs_period_us": "100000",
    "cpu/job/cpu.cfs_quota_us": "-1",
    "cpu/job/cpu.cfs_period_us": "100000",
}


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_limits_of_a_cgroup_or_its_ancestors_bind(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert (usable_cores(tmp_path, tmp_path / "self"), usable_memory(tmp_path, tmp_path / "self")) == (
        1,
        10**6,
    )


def test_affinity_binds():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        assert resolve_placement().workers == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_only_as_many_workers_run_as_fit():
    assert resolve_placement(workers=64, memory_limit="1GB").workers == 4


def test_arguments_win_over_the_profile():
    placement = resolve_placement(profile="laptop", workers=3)
    assert (placement.workers, placement.memory_limit) == (3, 4 * 10**9)


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2 * 10**9), ("1.5 g", 15 * 10**8), ("512MiB", 2**29), (7, 7)]
)
def test_sizes(text, size):
    assert parse_size(text) == size
