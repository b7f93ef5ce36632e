"""The engine. The host reads, decompresses and writes; every other step runs on a device.

count    a window of text is split, parsed and sorted into a chunk: rows, and a dictionary per column
merge    one range of tokens is added up over a column's dictionaries, and what is kept is ranked
number   a column with several such partitions has its ranks turned into ids
shuffle  chunks get their ids and positions, and become runs of records sorted by bucket
write    a bucket is put in order, and cut into the output's columns
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from clickprep_core.tasks import Result, Stage, run_on_threads
from preproc.engines.contract import Encoding, Job
from preproc.engines.mapreduce.shared import stages_for
from preproc.engines.placement import Placement
from preproc.engines.torch.devices import Devices, memory_failures_explained, plan_budget
from preproc.engines.torch.encoding import encode_with_tensors
from preproc.engines.torch.shuffle import DeviceShuffler
from preproc.shuffle.records import RecordLayout
from preproc.work.scratch import Scratch


@dataclass(frozen=True)
class TorchEngine:
    devices: Devices

    @property
    def slots(self) -> int:
        return self.devices.budget.threads

    @property
    def task_bytes(self) -> int:
        return self.devices.budget.task_bytes

    def run(self, stage: Stage[Result]) -> list[Result]:
        return run_on_threads(stage, self.slots)

    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        return encode_with_tensors(job, stages_for(job, scratch, self), self.devices)

    def shuffler(self, layout: RecordLayout) -> DeviceShuffler:
        return DeviceShuffler(self.devices, layout)


@contextmanager
def started(placement: Placement) -> Iterator[TorchEngine]:
    with memory_failures_explained("a GPU", "stop what is using it, or hide it with CUDA_VISIBLE_DEVICES"):
        devices = Devices(plan_budget(placement))
    threads_before = torch.get_num_threads()
    torch.set_num_threads(1)  # the tasks fill the cores already
    try:
        yield TorchEngine(devices)
    finally:
        torch.set_num_threads(threads_before)
        if placement.device == "gpu":
            torch.cuda.empty_cache()
