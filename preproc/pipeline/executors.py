"""The two ways to run a plan. They give the same dataset, so nothing outside this package asks which ran."""

from __future__ import annotations

from preproc.pipeline.fused import encode_in_one_pass, fused_job
from preproc.pipeline.records import Encoded, Pipeline, Run
from preproc.pipeline.staged import encode_in_stages

_DERIVED_VALUE_BYTES = 8  # a float64, or a token's number and its share of the dictionaries
_SHUFFLED_VALUE_BYTES = 4
_TOKEN_BYTES = 4  # in one pass: its id, and its share of the dictionaries
_COPIED_FIELD_BYTES = 7
_KEYED_BYTES = 50  # for each keyed step: a row's key and time, and the answer


def encode(pipeline: Pipeline, run: Run) -> Encoded:
    """One pass is about three times as fast, so it is taken where the plan allows it."""
    job = fused_job(pipeline)
    return encode_in_stages(pipeline, run) if job is None else encode_in_one_pass(pipeline, job, run)


def scratch_bytes_per_row(pipeline: Pipeline, copies_logs: bool) -> int:
    """An estimate, for logs like Criteo's. Lists take more."""
    if (job := fused_job(pipeline)) is None:
        split_bytes = _DERIVED_VALUE_BYTES if pipeline.features.split else 0  # rows may be written again
        keyed = len(pipeline.features.state_files)
        copies = 1 + bool(keyed)  # a keyed stage writes the rows again
        value_bytes = copies * _DERIVED_VALUE_BYTES + split_bytes + _SHUFFLED_VALUE_BYTES
        return value_bytes * pipeline.features.width + _KEYED_BYTES * keyed
    copied = _COPIED_FIELD_BYTES * job.field_count if copies_logs else 0
    return 4 + job.features.value_bytes + _TOKEN_BYTES * job.token_count + copied
