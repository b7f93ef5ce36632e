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

from preproc.engines.contract import Encoding, Job
from preproc.engines.placement import Placement
from preproc.engines.token_streams import StreamingEngine
from preproc.engines.torch.devices import Devices, check_budget, memory_failures_explained, plan_budget
from preproc.engines.torch.encoding import encode_with_tensors
from preproc.engines.torch.shuffle import DeviceShuffler
from preproc.shuffle.records import RecordLayout
from preproc.work.scratch import Scratch
from preproc.work.sizing import Sizing
from preproc.work.stages import Stages, estimated_rows


@dataclass(frozen=True)
class TorchEngine(StreamingEngine):
    devices: Devices

    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        stages = Stages.of(self, scratch, estimated_rows(job.source), job.field_count)
        return encode_with_tensors(job, stages, self.devices)

    def shuffler(self, sizing: Sizing, layout: RecordLayout) -> DeviceShuffler:
        return DeviceShuffler(self.devices, layout)


def check(placement: Placement) -> None:
    check_budget(placement)


@contextmanager
def start(placement: Placement) -> Iterator[TorchEngine]:
    with memory_failures_explained("a GPU", "stop what is using it, or hide it with CUDA_VISIBLE_DEVICES"):
        devices = Devices(plan_budget(placement))
    threads_before = torch.get_num_threads()
    torch.set_num_threads(1)  # the tasks fill the cores already
    try:
        yield TorchEngine(devices.budget.threads, devices.budget.task_bytes, devices)
    finally:
        torch.set_num_threads(threads_before)
        if placement.device == "gpu":
            torch.cuda.empty_cache()
