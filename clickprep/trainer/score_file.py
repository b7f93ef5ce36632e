"""`predict`: a checkpoint's scores for a split's rows, as a Parquet file, and their AUC overall and by group."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from clickprep.trainer.checkpoint import Checkpoint, checkpoint_file, digest_of
from clickprep.trainer.data import rows_in
from clickprep.trainer.objective import Target
from clickprep.trainer.outputs import require_writable
from clickprep.trainer.predicting import Model
from clickprep.trainer.scoring import Scores, figures
from clickprep_core.arrow_arrays import batch_of, is_null, to_arrow, to_numpy
from clickprep_core.auc import auc_by_group
from clickprep_core.durable import replacing
from clickprep_core.errors import InputError, first_few, plural, printable
from clickprep_core.location import local_path
from clickprep_core.progress import log, progress
from preproc.logs.values import Findings, is_readable, read_tokens
from transcode.dataset import Dataset, open_dataset, with_carried

_BATCH_ROWS = 1 << 14
_MARK = {b"clickprep_scores_version": b"1"}
_MOST_GROUPS_SHOWN = 20


@dataclass(frozen=True)
class GroupScores:
    """The AUC of one label within groups of rows, such as each user's."""

    column: str
    auc: float | None  # the mean over the groups that have both classes, each counted by its rows
    groups: int
    by_group: dict[str, float] = field(repr=False)  # of those that have both classes

    def lines(self, of: str) -> Iterator[str]:
        mean = "undefined" if self.auc is None else f"{self.auc:.4f}"
        scored = f"{len(self.by_group):,} of {plural(self.groups, 'group')} have both classes"
        yield f"AUC{of} by {self.column}: {mean}; {scored}"
        if self.groups <= _MOST_GROUPS_SHOWN:
            yield from (f"  {group:.60}: {auc:.4f}" for group, auc in sorted(self.by_group.items()))


@dataclass(frozen=True)
class Predictions:
    """`str()` gives the text that `clickprep predict` prints. Rows without labels have no figures."""

    path: Path
    split: str
    rows: int
    by_label: dict[str, Scores]
    grouped: dict[str, GroupScores] = field(repr=False)  # by binary label

    def __str__(self) -> str:
        lines = [f"{self.path}: the scores of {plural(self.rows, 'row')} of {self.split}"]
        lines += [f"{metric}: {value}" for metric, value in figures(self.by_label)]
        for label, own in self.grouped.items():
            lines += own.lines(f" of {label}" if len(self.by_label) > 1 else "")
        return "\n".join(map(printable, lines))


def predict(
    dataset: str | Path,
    checkpoint: str | Path,
    output: str | Path,
    *,
    split: str = "test",
    group: str | None = None,
    sync: bool = True,
) -> Predictions:
    """Write a Parquet file with a row for each of the split's: its carried columns, its labels and its scores.

    `group` names a carried column, within whose groups the AUC is also given.
    """
    opened, path, split = open_dataset(dataset), local_path(output), split.lower()
    if not (rows := rows_in(opened, split)):
        filled = ", ".join(own for own in opened.splits if opened.rows(own)) or "none"
        raise InputError(
            f"{opened.place_of(opened.folder)} has no rows in {split!r}; --split may be {filled}"
        )
    is_labelled = opened.manifest is None or opened.manifest.labelled
    saved = Checkpoint.read(checkpoint_file(str(checkpoint)))
    saved.require_inputs(opened.schema, digest_of(opened), is_labelled)
    targets = saved.layout_for(opened.schema).targets if is_labelled else ()
    groups = None if group is None else _groups(opened, split, group, targets)
    if path.suffix.lower() not in (".parquet", ".pq"):
        raise InputError(f"{path}: the scores are written as Parquet, so end the name in .parquet")
    require_writable(path, "file of scores", _holds_scores)
    labels, outputs, weights = _write(opened, split, Model(saved, opened), targets, path, sync)
    by_label, grouped = {}, {}
    if targets and weights is not None and not weights.any():
        log.warning(f"there are no figures, as {opened.schema.weight} is 0 in all the rows")
        targets = ()
    for target, own, output_of in zip(targets, labels.T, outputs.T, strict=False):
        if target.is_binary and not np.isin(own, (0, 1)).all():
            log.warning(f"{target.name} has no AUC, as some of its labels are neither 0 nor 1")
            continue
        by_label[target.name] = Scores.of(target, own == 1 if target.is_binary else own, output_of, weights)
        if groups and target.is_binary:
            grouped[target.name] = _group_scores(*groups, own == 1, output_of, weights)
    return Predictions(path, split, rows, by_label, grouped)


def _write(
    dataset: Dataset, split: str, model: Model, targets: Sequence[Target], path: Path, sync: bool
) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32] | None]:
    """Write the scores. Gives the labels and the model's outputs, both [rows, targets], and any weights."""
    places = [dataset.schema.labels.index(target.name) for target in targets]
    names = [f"score_{label}" for label in model.labels] if model.labels[1:] else ["score"]
    while {name.lower() for name in names} & {target.name.lower() for target in targets}:
        names = [f"predicted_{name}" for name in names]
    labels, outputs, weights, writer = [], [], [], None
    batches = zip(dataset.batches(split, _BATCH_ROWS), dataset.carried(split, _BATCH_ROWS), strict=True)
    with ExitStack() as stack:
        file = stack.enter_context(replacing(path, sync=sync))
        advance = stack.enter_context(progress(f"score {split}", dataset.rows(split)))
        for batch, carried in batches:
            labels.append(batch.labels[:, places])
            outputs.append(model.outputs(batch))
            weights += [] if batch.weights is None else [batch.weights.copy()]
            columns = dict(zip((target.name for target in targets), labels[-1].T, strict=True))
            columns |= zip(names, model.predictions(outputs[-1]).T, strict=True)
            table = pa.Table.from_batches([batch_of(with_carried(columns, carried))])
            writer = writer or stack.enter_context(pq.ParquetWriter(file, table.schema.with_metadata(_MARK)))
            writer.write_table(table)
            advance(len(batch))
    return np.concatenate(labels), np.concatenate(outputs), np.concatenate(weights) if weights else None


def _holds_scores(path: Path) -> bool:
    with suppress(pa.ArrowException):
        return bool(_MARK.keys() <= (pq.read_schema(path).metadata or {}).keys())
    return False


def _groups(dataset: Dataset, split: str, column: str, targets: Sequence[Target]) -> tuple[str, pa.Array]:
    """Give the carried column's own name, and its tokens as a dictionary array."""
    if not any(target.is_binary for target in targets):
        raise InputError("--group: an AUC needs rows with labels of 0 and 1")
    names = [own.name for own in dataset.carried_fields(split)]
    if not (found := [name for name in names if name.lower() == column.lower()]):
        remedy = f"it carries {first_few(names)}" if names else f"add `carry: [{column}]` to its recipe"
        raise InputError(f"--group: the dataset does not carry {column!r}; {remedy}")
    name = column if column in found else found[0]
    values = pa.concat_arrays([own[name] for own in dataset.carried(split, _BATCH_ROWS)])
    findings = Findings(name)
    is_time = pa.types.is_temporal(values.type) and not is_readable(values.type, as_token=True)
    tokens = values.cast(pa.string()) if is_time else read_tokens(values, findings)
    if findings.faults:
        raise InputError(f"--group: {findings.faults[min(findings.faults)]}")
    return name, tokens.dictionary_encode()


def _group_scores(
    column: str,
    tokens: pa.Array,
    clicked: NDArray[np.bool_],
    outputs: NDArray[Any],
    weights: NDArray[Any] | None,
) -> GroupScores:
    """A row without a token is in no group."""
    if not len(rows := np.flatnonzero(~is_null(tokens))):
        return GroupScores(column, None, 0, {})
    numbers = to_numpy(tokens.indices)[rows]
    weights = np.ones(len(rows)) if weights is None else weights[rows]
    aucs = auc_by_group(numbers, clicked[rows], outputs[rows], weights)
    scored = np.flatnonzero(~np.isnan(aucs))
    sizes = np.bincount(numbers, weights)[scored]
    mean = float(np.average(aucs[scored], weights=sizes)) if len(scored) else None
    names = tokens.dictionary.take(to_arrow(scored)).to_pylist()
    return GroupScores(column, mean, len(aucs), dict(zip(names, aucs[scored].tolist(), strict=True)))
