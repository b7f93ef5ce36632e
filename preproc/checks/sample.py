"""A few hundred values of each column that a job reads, from its first, middle and last log."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

import pyarrow as pa

from clickprep_core.text.dialect import Columns
from preproc.checks.columns import Name
from preproc.logs.log import Log, Shard
from preproc.planning.inputs import look_at
from preproc.planning.plan import Plan

_ROWS = 300  # of each log


def sample_columns(planned: Plan) -> dict[Name, list[str]]:
    """Sample values as they would be spelled as tokens, without the missing ones."""
    roles = planned.layout.names().values()
    names = planned.features.columns if planned.features else [name for own in roles for name in own]
    samples: dict[Name, list[str]] = {name: [] for name in names}
    for log in _spread(planned.job.logs):
        positions = (*log.columns.labels, *log.columns.numbers, *log.columns.tokens)
        stored = {name: at for name, at in zip(names, positions, strict=True) if at < log.width}
        wanted = tuple(stored.values())
        columns = _sample_text(log, wanted, planned) if log.dialect else _sample_table(log, wanted)
        for name, values in zip(stored, columns, strict=False):  # a table may have no rows
            samples[name] += filter(None, values)
    return samples


def _spread(logs: Sequence[Log]) -> list[Log]:
    # Coming to a later member of a tar archive may mean unpacking all before it.
    quick = [logs[0], *(log for log in logs[1:] if "tar" not in log.source.packing)]
    return [quick[at] for at in sorted({0, len(quick) // 2, len(quick) - 1})]


def _sample_text(log: Log, positions: Sequence[int], planned: Plan) -> list[Sequence[str]]:
    saved = planned.saved.layout if planned.saved else None
    columns = look_at(log.source, planned.recipe, log.names or (), saved).table.sample()
    step = 1 + len(columns[0].values) // _ROWS
    return [columns[at].values[::step] for at in positions]


def _sample_table(log: Log, positions: tuple[int, ...]) -> list[Sequence[str]]:
    from preproc.logs.raw_block import read_raw

    shard = Shard(replace(log, columns=Columns(tokens=positions)), 0)
    with closing(read_raw(shard, _ROWS)) as blocks:  # type: ignore[type-var]
        first = next(blocks, None)
        return [] if first is None else [_spelled(array) for array in first.arrays]


def _spelled(array: pa.Array) -> list[str]:
    from preproc.logs.values import is_readable, tokens_of

    if pa.types.is_floating(array.type):  # as tokens they would have to be whole
        return [repr(value).removesuffix(".0") for value in array.drop_null().cast(pa.float64()).to_pylist()]
    if not is_readable(array.type, is_token=True):
        return []
    return list(tokens_of(array, "", {}).drop_null().to_pylist())
