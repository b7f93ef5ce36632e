"""The engine. The host reads, decompresses and writes; every other step runs on a device.

count    windows of text are parsed, and sorted into a chunk: rows, and a dictionary per column
cut      a column with more entries than fit is cut into partitions, which are ranges of tokens
merge    a partition is added up over a column's dictionaries, and what is kept is ranked
number   a column with several partitions has its ranks turned into ids
shuffle  a chunk gets its ids and positions, and becomes a run of records sorted by bucket
write    a bucket is put in order, and cut into the output's columns

Between the stages, arrays wait in the store.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import torch

from clickprep_core.tasks import Result
from preproc.engines.contract import Encoding, Job
from preproc.engines.placement import Placement
from preproc.engines.token_streams import StreamingEngine
from preproc.engines.torch.budget import Settings, check_budget, plan_budget
from preproc.engines.torch.devices import Devices, memory_failures_explained
from preproc.engines.torch.encoding import encode_with_tensors
from preproc.engines.torch.parsing import Parse
from preproc.engines.torch.self_check import choose_parse
from preproc.engines.torch.shuffle import DeviceShuffler
from preproc.engines.torch.store import Store
from preproc.shuffle.records import RecordLayout
from preproc.work.scratch import Scratch
from preproc.work.sizing import Sizing
from preproc.work.stages import Stages, estimated_rows


@dataclass(frozen=True)
class TorchEngine(StreamingEngine):
    store: Store
    parse: Parse

    @property
    def sizes(self) -> tuple[object, ...]:
        return *super().sizes, self.store.devices.budget.turn_bytes, self.parse.__name__

    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        turn_bytes = self.store.devices.budget.turn_bytes  # these tasks' memory is the device's
        sizing = Sizing.choose(estimated_rows(job.source), job.field_count, self.slots, turn_bytes)
        return encode_with_tensors(job, Stages(self, scratch, sizing), self.parse, self.store)

    def resumable(self, work: Callable[[], Result], scratch: Scratch) -> Result:
        """The result may rest on volatile tasks, so it gets no receipt. The other tasks have their own."""
        return work()

    def shuffler(self, sizing: Sizing, layout: RecordLayout) -> DeviceShuffler:
        return DeviceShuffler(self.store, layout)


def check(placement: Placement) -> None:
    check_budget(placement)


@contextmanager
def start(placement: Placement) -> Iterator[TorchEngine]:
    with memory_failures_explained("a GPU", "stop what is using it, or hide it with CUDA_VISIBLE_DEVICES"):
        devices = Devices(plan_budget(placement))
    threads_before = torch.get_num_threads()
    torch.set_num_threads(1)  # the tasks fill the cores already
    try:
        with closing(devices), closing(Store(devices)) as store:
            parse = choose_parse(Settings.of(placement).fused_parse, devices)
            yield TorchEngine(devices.budget.threads, devices.budget.task_bytes, store, parse)
    finally:
        torch.set_num_threads(threads_before)
