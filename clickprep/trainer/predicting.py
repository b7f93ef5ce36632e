"""Using a checkpoint: `load_model` scores encoded rows, and `predict` writes the scores of a split to a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray

from clickprep.serving.transform import Transform
from clickprep.trainer.batches import batches_of
from clickprep.trainer.checkpoint import Checkpoint, ModelInputs, checkpoint_file, digest_of
from clickprep.trainer.data import rows_in
from clickprep.trainer.device import seeded
from clickprep.trainer.model import Dlrm
from clickprep.trainer.objective import Target
from clickprep.trainer.outputs import require_writable
from clickprep.trainer.run_settings import fitted_settings
from clickprep.trainer.scoring import Scores, figures
from clickprep_core.arrow_arrays import batch_of, is_null, to_arrow, to_numpy
from clickprep_core.auc import auc_by_group
from clickprep_core.durable import replacing
from clickprep_core.errors import InputError, first_few, plural, printable
from clickprep_core.location import local_path
from clickprep_core.progress import log, progress
from preproc.logs.values import Findings, is_readable, read_tokens
from transcode.batch import Batch, Ids, MultiHot, PlanDigest, Schema
from transcode.dataset import Dataset, open_dataset, with_carried

_BATCH_ROWS = 1 << 14
_MARK = {b"clickprep_scores_version": b"1"}
_MOST_GROUPS_SHOWN = 20


def load_model(checkpoint: str | Path, transform: Transform | None = None) -> Model:
    """Load a checkpoint of `train` on the CPU.

    `transform` is the one that will encode its rows, and is refused if it has another plan. If it extends the
    checkpoint's vocabulary, its new tokens score as they did while they were unknown.
    """
    saved = Checkpoint.read(checkpoint_file(str(checkpoint)))
    if transform is not None:
        saved.require_inputs(transform.schema, transform.manifest.plan_digest, has_labels=False)
    return Model(saved, transform)


class Model:
    labels: tuple[str, ...]  # the names of the columns that `predict` gives

    def __init__(self, saved: Checkpoint, fitted: Dataset | Transform | None) -> None:
        """The caller has checked that `fitted` suits the checkpoint."""
        inputs = saved.inputs
        if fitted and fitted.manifest:
            inputs = ModelInputs.of(fitted.schema, fitted.manifest.plan_digest)
        self._saved, self._inputs, self._targets = saved, inputs, saved.layout.targets
        self.labels = tuple(target.name for target in self._targets)
        # A checkpoint does not say which slots hold lists, so all do: one id is a list of one.
        schema = Schema.with_default_names(inputs.dense_features, inputs.cardinalities)
        schema = replace(schema, slots=tuple(replace(slot, min_hot=0) for slot in schema.slots))
        settings = fitted_settings(saved.settings | {"mode": "test"}, schema, 0)
        with seeded(torch.device("cpu"), 0):  # leaves the caller's random numbers as they were
            self.network = Dlrm(schema, settings, saved.layout)
        saved.load_weights(self.network, settings, fitted)

    def predict(self, batch: Batch) -> NDArray[np.float32]:
        """Predict [rows, labels]: the probability of a label of 0 and 1, and the value of any other."""
        return self.predictions(self.outputs(batch))

    def outputs(self, batch: Batch) -> NDArray[np.float32]:
        """Run the network, whose outputs are logits and standardized numbers."""
        lists = tuple(map(_as_lists, batch.ids))
        self._check(batch.dense.shape[1], lists, batch.digest)
        if len(batch) == 0:
            return np.empty((0, len(self._targets)), np.float32)
        with torch.no_grad():
            outputs: torch.Tensor = self.network(batches_of(replace(batch, ids=lists), len(batch))[0])
        return outputs.numpy()

    def predictions(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        columns = []
        for target, output in zip(self._targets, torch.from_numpy(outputs).unbind(1), strict=True):
            value = output * target.deviation + target.mean
            columns.append(value.sigmoid() if target.is_binary else value)
        return torch.stack(columns, dim=1).numpy()

    def __repr__(self) -> str:
        return f"Model({str(self._saved.path)!r}, labels={self.labels})"

    def _check(self, dense: int, lists: tuple[MultiHot, ...], digest: PlanDigest | None) -> None:
        if digest is not None and digest != self._inputs.digest:
            self._saved.require_plan(digest)
            known = self._saved.inputs.digest.vocabulary, self._inputs.digest.vocabulary
            if digest.vocabulary not in known:
                raise InputError("the batch has an extended vocabulary; pass its transform to load_model")
        sizes = self._inputs.cardinalities
        if (dense, len(lists)) != (self._inputs.dense_features, len(sizes)):
            raise InputError(
                f"the model takes {self._inputs.dense_features} dense and {len(sizes)} categorical features, "
                f"and the batch has {dense} and {len(lists)}"
            )
        for slot, (ids, size) in enumerate(zip(lists, sizes, strict=True)):
            if len(ids.values) and not 0 <= ids.values.min() <= ids.values.max() < size:
                raise InputError(
                    f"categorical feature {slot} has ids outside the model's 0 to {size - 1}; "
                    "if the vocabulary was extended, pass its transform to load_model"
                )


def _as_lists(ids: Ids) -> MultiHot:
    return ids if isinstance(ids, MultiHot) else MultiHot(ids, np.arange(len(ids) + 1, dtype=np.int64))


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
