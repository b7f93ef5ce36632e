"""`load_transform`: a dataset's fitted features, ready to encode requests."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from clickprep.serving.encoders import BatchEncoder, CandidateEncoder, RowEncoder
from clickprep.serving.history import History
from clickprep.serving.requests import Keys, Requests
from clickprep.serving.stored_steps import TokenIds, TokenState
from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.errors import InputError, errors_in
from clickprep_core.progress import log
from preproc.features.feature import Feature
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Step
from preproc.features.steps.ids import Vocab
from preproc.features.steps.keyed import Frequency, Target
from preproc.features.steps.lists import places_in
from preproc.features.steps.operands import LookUp
from preproc.features.steps.reductions import Ranges, Reduction
from preproc.logs.lists import read_lists
from preproc.logs.tables import is_table
from preproc.logs.values import Findings, parse_numbers, read_numbers
from preproc.lookup.keyed_rows import KeyedRows
from preproc.lookup.token_index import open_index
from preproc.vocabulary.saved import SavedTransform
from transcode.batch import Batch, Schema
from transcode.manifest import Manifest, table_name, vocabulary_name

if TYPE_CHECKING:
    from preproc.planning.options import Paths


_COMPARED_KEYS = 100_000  # so many keys of a fresh table are looked for in the stored one


def load_transform(path: str | Path, tables: Mapping[str, Paths] | None = None) -> Transform:
    """Open the fitted transform in a folder or URL that `prepare` or `fit` wrote, or in a transcoded copy.

    `tables` are fresh side tables by name, as paths or frames, to take the place of the stored ones.
    """
    return Transform(path, tables)


class Transform:
    """Encodes rows as `prepare` did. Threads may share it.

    Its pickle holds only the folder's path or URL, so one with fresh tables or observed rows has none.
    """

    folder: Path  # for a URL, a copy of its vocabularies, tables and state
    manifest: Manifest
    schema: Schema  # the dataset's, less any weight
    named_schema: Schema  # the same under the logs' names, where the dataset has NVIDIA's

    def __init__(self, path: str | Path, tables: Mapping[str, Paths] | None = None) -> None:
        saved = SavedTransform.open(path)
        fitted, self._digest = saved.plan, saved.manifest.plan_digest
        self._location, self.folder, self.manifest = saved.location, saved.folder, saved.manifest
        self._features, self._has_fresh_tables = fitted.categorical, bool(tables)
        self._vocabularies = {}
        for vocabulary in fitted.vocabularies:
            name = vocabulary_name(fitted.slot_of(vocabulary))
            index = open_index(saved.folder / name, self.manifest.files[name])
            self._vocabularies[vocabulary.name] = TokenIds.of(vocabulary, index)
        states = {place: self._keyed_rows(name) for place, name in fitted.state_files.items()}
        joined = self._side_tables(saved, tables)
        joins = tuple(replace(join, is_as_of=False) for join in fitted.joins)  # requests get the latest rows
        plan = replace(fitted, weight=None, joins=joins)
        plan = plan.with_features(self._served(each, states) for each in plan.model_inputs)
        self.schema = replace(saved.schema(), weight=None)
        self.named_schema = replace(saved.named_schema(), weight=None)
        self._pasts = [(each, states[each.name, each.past_step]) for each in plan.with_past]
        self._requests = Requests(plan, Keys(plan, saved.header), joined)
        self._events = None
        if self._pasts:
            self._events = Requests(plan, Keys(plan, saved.header, are_events=True), joined)
        self._start_history()
        saved.version.require_current()
        self._warm_up(plan)

    def encode(self, rows: Any, shared: Mapping[Any, Any] | None = None) -> Batch:
        """Encode a dict of values by column, a list of such rows, or a table with Arrow's stream interface.

        For logs without a header, a row may be a sequence of fields. The Batch's labels are zeros, and it has
        no weights. A bad value raises InputError.

        `shared` has the values that all rows have in common, such as the user's, and what depends on them alone is
        computed once. A row's own value wins. Beside `shared`, even an empty one, `rows` may be a dict of columns.
        """
        if shared is None and type(rows) is dict:
            return self._row.encode(rows)
        row = _lone_row(rows, "encode")
        if shared is None:
            return self._batch.encode(rows) if row is None else self._row.encode(row)
        if row is not None:
            rows = row if isinstance(row, Mapping) else [row]
        return self._candidates.encode(rows, shared)

    def observe(self, rows: Any) -> None:
        """Add rows that are newer than the dataset's logs to the past of their keys, in this process's memory.

        It takes what `encode` takes, with the columns that each `past` reads. If a row is bad, none is added.
        """
        if self._events is None:
            raise InputError(f"{self._location}: no feature has a `past`, so there is nothing to observe")
        row = _lone_row(rows, "observe")
        events, _ = self._events.read(rows if row is None else [row])
        for label in self._events.plan.binary_columns & events.columns.keys():
            # Reading a log turns its labels of -1 into 0 too.
            is_minus_one = parse_numbers(events.column(label), events.findings(label, {})) == -1
            if is_minus_one.any():
                numbers = read_numbers(events.column(label), events.findings(label))
                events.columns[label] = to_arrow(np.where(is_minus_one, 0, numbers))
        self._history.observe(events)

    def decode(self, name: str | int, ids: Any) -> Any:
        """Give the tokens of a feature's or a column's ids, with None for missing and unknown ones.

        An int gives one token, an array a list of them, and a MultiHot a list for each row.
        """
        slots = zip(self._features, self.schema.slots, strict=True)
        features = [feature for feature, slot in slots if name in (feature.name, slot.name)]
        if not features and (column := self._requests.keys.column_of(name)) is not None:
            features = [feature for feature in self._features if feature.columns == (column,)]
        if not features or len({feature.vocabulary for feature in features}) > 1:
            names = ", ".join(feature.name for feature in features or self._features)
            raise InputError(f"{name!r} does not name one categorical feature; choose among {names:.400}")
        with errors_in(name):
            if features[0].vocabulary is None:
                raise InputError("has no vocabulary; the ids of `hash` and `buckets` cannot be decoded")
            return self._vocabularies[features[0].vocabulary].tokens_of(ids)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._has_fresh_tables or self._history.observed:
            raise InputError(
                "a pickle holds only the dataset's path, and would lose fresh tables and observed events"
            )
        return _unpickled, (self._location.address, self.manifest.fingerprint)

    def __repr__(self) -> str:
        return f"Transform({str(self._location)!r})"

    def _start_history(self) -> None:
        """Start with no observed events, and make the encoders, which read them."""
        self._history = History(self._pasts, self._requests.plan.logs_end or 0)
        self._row = RowEncoder(self._requests, self._history, self._digest)
        self._batch = BatchEncoder(self._requests, self._history, self._digest)
        self._candidates = CandidateEncoder(self._requests, self._row, self._batch)

    def _keyed_rows(self, name: str) -> KeyedRows:
        return KeyedRows.stored_in(self.folder / name, self.manifest.files[name])

    def _side_tables(self, saved: SavedTransform, given: Mapping[str, Paths] | None) -> dict[str, KeyedRows]:
        """Open the stored tables, and put the `given` ones in their place."""
        tables = {join.name: self._keyed_rows(table_name(join.name)) for join in saved.plan.joins}
        if given:
            from preproc.planning.tables import read_fresh_tables  # most transforms need no reader of logs

            for name, fresh in read_fresh_tables(saved, given).items():
                if not tables[name].index.ranks_of(fresh.index.tokens(0, _COMPARED_KEYS)).any():
                    log.warning(
                        f"{name}: none of its first keys is in the stored table; are they spelled as the logs' are?"
                    )
                tables[name] = fresh
        return tables

    def _served(self, feature: Feature, states: Mapping[tuple[str, int], KeyedRows]) -> Feature:
        """Give a feature the steps that use what the dataset stored."""

        def served(at: int, step: Step) -> Step:
            if isinstance(step, Frequency | Target):
                return TokenState(states[feature.name, at], step.mean if isinstance(step, Target) else None)
            if isinstance(step, LookUp):
                return replace(step, is_as_of=False)
            return self._vocabularies[str(feature.vocabulary)] if isinstance(step, Vocab) else step

        return replace(feature, steps=tuple(starmap(served, enumerate(feature.steps))))

    def _warm_up(self, plan: FeaturePlan) -> None:
        """Load every kernel and module that a request may need."""
        for column in (pa.array(["1.0", None]), pa.array([1.0, None])):
            parse_numbers(column, Findings(rules=plan.rules))
            read_lists(column, Findings(), "|")
        ranges = Ranges.between(np.arange(2))
        places_in(ranges)
        for step in (each.past.then for each in plan.with_past if each.past):
            if isinstance(step, Reduction):
                step.condensed(to_arrow(np.ones(1)), ranges)
        row = {column: None for column in self._requests.keys.columns if column not in plan.join_of}
        with suppress(InputError):  # what is filled in may be out of range
            self._batch.encode([row])


@lru_cache(4)  # a pool sends the transform again with each task
def _loaded(folder: str | Path, fingerprint: str) -> Transform:
    transform = Transform(folder)
    if transform.manifest.fingerprint != fingerprint:
        raise InputError(f"{folder}: has changed since this transform was pickled; load it again")
    return transform


def _unpickled(folder: str | Path, fingerprint: str) -> Transform:
    """Copies share what was loaded, but each observes for itself."""
    if not (loaded := _loaded(folder, fingerprint))._pasts:
        return loaded
    transform = object.__new__(Transform)
    vars(transform).update(vars(loaded))
    transform._start_history()
    return transform


def _lone_row(rows: Any, caller: str) -> Any:
    """Give `rows` if it is a single row, and None if it is a list or a table of rows."""
    if isinstance(rows, Mapping) or _is_fields(rows):
        return rows
    if getattr(rows, "ndim", None) == 1 and hasattr(rows, "to_dict"):  # a row of a pandas frame
        return dict(rows)  # `to_dict` would widen a float32
    is_list = isinstance(rows, list | tuple | np.ndarray) and getattr(rows, "ndim", None) != 0
    if not is_list and not is_table(rows):
        raise InputError(f"{caller} takes a dict, a list of dicts or a table, not {type(rows).__name__}")
    return None


def _is_fields(rows: Any) -> bool:
    """Tell one row's fields from a list of rows."""
    if isinstance(rows, np.ndarray):
        return rows.ndim == 1 and _is_fields(rows.tolist())
    if not isinstance(rows, list | tuple) or not rows or isinstance(rows[0], Mapping):
        return False
    return not all(isinstance(each, list | tuple | np.ndarray) for each in rows)
