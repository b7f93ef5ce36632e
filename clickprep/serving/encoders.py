"""The encoders of a batch of rows, of one row, and of candidates that share some values.

A batch goes through the steps' `apply`. One row goes through `apply_one`, as arrays would cost more than its work.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep.serving.history import History
from clickprep.serving.requests import ABSENT, Pick, Requests, SentLists, Sources, cross_of
from clickprep.serving.stored_steps import TokenIds
from clickprep_core.arrow_arrays import lists_of, offsets_of, to_arrow
from clickprep_core.errors import InputError, errors_in
from preproc.features.feature import Feature, too_long
from preproc.features.joined_rows import JoinedRows
from preproc.features.steps.base import ROW_TIME, Kind, Operand
from preproc.features.steps.lists import MOST_ITEMS, Compact, Cut, Each, Items
from preproc.features.steps.numbers import FLOAT32_MAX, too_large
from preproc.features.steps.reading import Number, Token
from preproc.features.steps.time import Seconds
from preproc.logs.lists import is_bracketed
from preproc.logs.python_values import column_of, plain_value
from preproc.logs.tables import is_table
from preproc.logs.values import Findings, ValueRules, read_tokens
from transcode.batch import Batch, Ids, MultiHot, PlanDigest
from transcode.formats.ragged import values_of

_Steps = tuple[Callable[[Any, Findings], Any], ...]
# What picks a feature's input from a row, its steps, and its findings. A plain tuple unpacks faster than a named one.
_RowFeature = tuple[Pick, _Steps, Findings]
_Values = dict[Hashable, Any]  # by key
_Columns = list[tuple[Any, Any]]  # each one's key and values; a table may have a name twice
_Match = Callable[[Sequence[Hashable]], Sources]  # finds the columns' places among keys


@dataclass(frozen=True)
class BatchEncoder:
    requests: Requests
    history: History
    digest: PlanDigest

    def encode(self, given: Any) -> Batch:
        plan = self.requests.plan
        return self.finish(*self.requests.read(given), plan.model_inputs, {})

    def finish(
        self, rows: JoinedRows, sent: SentLists, features: Sequence[Feature], others: dict[str, Any]
    ) -> Batch:
        """Compute these features. `others` are the values of the rest, by name."""
        plan = self.requests.plan
        values = others | {feature.name: np.zeros(rows.size) for feature in plan.labels}
        for feature in features:
            if feature.past:
                answers = self._answers(feature, rows, sent.get(feature.name) or [ABSENT] * rows.size)
                done = feature.past_step + 1
                findings = rows.findings_of(feature, first_step=done)
                values[feature.name] = feature.run_from(answers, done, findings)
            else:
                values[feature.name] = rows.start(feature, rows.findings_of(feature))
        rows.require_no_faults()
        return replace(plan.batch(values, rows.size), digest=self.digest)

    def _answers(self, feature: Feature, rows: JoinedRows, sent: Sequence[Any]) -> Any:
        """Give each row's past. One user's candidates share their key and time, so each pair is looked up once."""
        assert feature.past
        pairs, known, answers = [(None, 0.0)] * rows.size, dict[Any, Any](), []
        if any(own is ABSENT for own in sent):
            keys, times = rows.key(feature.past.by).to_pylist(), rows.operand(ROW_TIME).tolist()
            pairs = list(zip(keys, times, strict=True))
            rows.require_no_faults()
        findings, of_list = feature.findings(feature.name, rows.rules), _sent_list_reader(feature)
        try:
            for pair, own in zip(pairs, sent, strict=True):
                if own is ABSENT and pair not in known:
                    known[pair] = self.history.answer(feature.name, *pair)
                answers.append(known[pair] if own is ABSENT else of_list(own, findings))
        except InputError as error:
            raise InputError(f"row {len(answers)}: {error}") from None
        is_list = isinstance(feature.past.then, Cut)
        return pa.array(answers, pa.list_(feature.event_type)) if is_list else np.array(answers, np.float64)


class RowEncoder:
    def __init__(self, requests: Requests, history: History, digest: PlanDigest) -> None:
        plan, self._requests, self._history = requests.plan, requests, history
        self._label_count, self._digest = len(plan.labels) or 1, digest
        self._features = {each.name: self._row_feature(each) for each in plan.model_inputs}
        self._dense = [self._features[each.name] for each in plan.dense]
        self._categorical = [
            (*self._features[each.name], _ids_by_token(each, plan.rules)) for each in plan.categorical
        ]
        self._lists = [(at, each) for at, each in enumerate(plan.categorical) if each.kind == Kind.ID_LIST]

    def encode(self, row: Any) -> Batch:
        values, dense, ids = self._requests.joined(self._requests.keys.values_of(row)), [], []
        for pick, steps, findings in self._dense:
            value = pick(values)
            for step in steps:
                value = step(value, findings)
            if type(value) is list:
                dense += value
            elif -FLOAT32_MAX <= value <= FLOAT32_MAX:
                dense.append(value + 0.0)  # turns -0 into 0
            elif value != value:  # NaN
                dense.append(0.0)
            else:
                raise InputError(f"{findings.place}: {too_large(value)}")
        for pick, steps, findings, known in self._categorical:
            value = pick(values)
            if known and type(value) is str and value in known:
                ids.append(known[value])
                continue
            for step in steps:
                value = step(value, findings)
            ids.append(value)
        labels = np.zeros((1, self._label_count), np.float32)
        return Batch(labels, np.array([dense], np.float32), self._stored_ids(ids), None, self._digest)

    def repeated(self, row: Sequence[Any], features: Sequence[Feature], size: int) -> dict[str, Any]:
        """Compute some features of one row, and give each as a column of `size` copies, by name."""
        row, columns = self._requests.joined(row), {}
        for feature in features:
            pick, steps, findings = self._features[feature.name]
            value = pick(row)
            for step in steps:
                value = step(value, findings)
            columns[feature.name] = _repeated_value(feature, value, size)
        return columns

    def _stored_ids(self, ids: list[Any]) -> tuple[Ids, ...]:
        if not self._lists:
            return tuple(np.array(ids, np.int32)[:, None])
        lists = {}
        for at, feature in self._lists:
            lists[at], ids[at] = _stored_list(feature, ids[at]), 0
        return tuple(lists.get(at, one) for at, one in enumerate(np.array(ids, np.int32)[:, None]))

    def _row_feature(self, feature: Feature) -> _RowFeature:
        findings = feature.findings(feature.name, self._requests.plan.rules)
        later = feature.steps[feature.past_step + 1 :] if feature.past else feature.steps
        steps: _Steps = tuple(step.apply_one for step in later)
        if not feature.past and len(feature.columns) > 1:
            steps = (cross_of, *steps)
        pick = self._past(feature, findings) if feature.past else self._requests.pick(feature.columns)
        operands = {operand: self._operand(operand) for step in later for operand in step.operands}
        if not operands:
            return pick, steps, findings

        def with_operands(values: Sequence[Any]) -> Any:
            found = {operand: read(values) for operand, read in operands.items()}
            own = Findings(findings.place, findings.rules, operands=found)
            value = pick(values)
            for step in steps:
                value = step(value, own)
            return value

        return with_operands, (), findings

    def _operand(self, operand: Operand) -> Pick:
        plan = self._requests.plan
        if operand.kind == "table":
            return lambda _: self._requests.tables[str(operand.name)]
        time = plan.time if operand == ROW_TIME else None
        column, step = (time.column, Seconds(time.clock)) if time else (operand.name, Number())
        pick, findings = self._requests.pick([column]), Findings(str(column), plan.rules)
        return lambda values: step.apply_one(pick(values), findings)

    def _past(self, feature: Feature, findings: Findings) -> Pick:
        assert feature.past
        key_of, time_of = self._requests.key(feature.past.by), self._operand(ROW_TIME)
        answer, of_list = partial(self._history.answer, feature.name), _sent_list_reader(feature)
        pick = self._requests.pick([feature.name]) if feature.name in self._requests.keys.past_names else None

        def past(values: Sequence[Any]) -> Any:
            sent = pick(values) if pick else ABSENT
            return answer(key_of(values), time_of(values)) if sent is ABSENT else of_list(sent, findings)

        return past


def _sent_list_reader(feature: Feature) -> Callable[[Any, Findings], Any]:
    """Make the function that turns a request's own list of earlier values into what the feature's `past` gives."""
    assert feature.past
    before = [Token()] * (len(feature.columns) > 1) + list(feature.steps[: feature.past_step])
    steps = [Items(reader=before[0]), *map(Each, before[1:])]
    steps += [Compact(), feature.past.then] if feature.past.compacts else [feature.past.then]
    needs_rows = next((step.name for step in before if step.operands), None)

    def read(value: Any, findings: Findings) -> Any:
        if needs_rows:
            raise InputError(
                f"{feature.name}: its list cannot be sent, as `{needs_rows}` needs the earlier rows"
            )
        own = plain_value(value)
        if not (isinstance(own, list | None) or (isinstance(own, str) and (not own or is_bracketed(own)))):
            raise InputError(
                f"{feature.name}: send the list of earlier values, or leave it out; found {value!r:.40}"
            )
        for step in steps:
            value = step.apply_one(value, findings)
        return value

    return read


def _ids_by_token(feature: Feature, rules: ValueRules) -> dict[str, int]:
    """Give the dict that can replace the steps of a plain `vocab` feature, or none if reading changes a token."""
    *first, last = feature.steps
    if first != [Token()] or not isinstance(last, TokenIds):
        return {}
    tokens = pa.array(list(last.known), pa.string())
    return last.known if read_tokens(tokens, feature.findings("", rules)).equals(tokens) else {}


def _repeated_value(feature: Feature, value: Any, size: int) -> Any:
    if feature.kind == Kind.ID:
        return np.full(size, value, np.int32)
    if feature.kind == Kind.ID_LIST:
        ids = values_of(_stored_list(feature, value))
        return lists_of(offsets_of(np.full(size, len(ids))), np.tile(ids, size))
    if feature.kind == Kind.VECTOR:
        return pa.FixedSizeListArray.from_arrays(to_arrow(np.tile(np.float32(value), size)), len(value))
    if abs(value) > FLOAT32_MAX:
        raise InputError(f"{feature.name}: {too_large(value)}")
    return np.full(size, value, np.float64)


def _stored_list(feature: Feature, ids: list[int]) -> Ids:
    if len(ids) > MOST_ITEMS:
        raise InputError(f"{feature.name}: {too_long(len(ids))}")
    values = np.array(ids, np.int32)
    return values if feature.padded_length == 1 else MultiHot(values, np.array([0, len(ids)], np.int64))


@dataclass(frozen=True)
class CandidateEncoder:
    """Encodes the rows `shared | candidate`. Features that read only shared values are computed once."""

    requests: Requests
    row: RowEncoder
    batch: BatchEncoder

    def encode(self, candidates: Any, shared: Any) -> Batch:
        keys = self.requests.keys
        if not isinstance(shared, Mapping):
            raise InputError(f"shared is a dict of values by column, not of the type {type(shared).__name__}")
        shared = {key: value for key, value in shared.items() if keys.is_relevant(key)}
        if is_table(candidates):
            return self._of_columns(*self.requests.columns_of(candidates), shared, keys.columns_among)
        if isinstance(candidates, Mapping):
            return self._of_dict(candidates, shared)
        if len(candidates) > 1 and self._are_alike(candidates):
            columns = [(key, list(map(itemgetter(key), candidates))) for key in candidates[0]]
            return self._of_columns(len(candidates), columns, shared, keys.places_of)
        if shared and not all(isinstance(row, Mapping) for row in candidates):
            raise InputError("beside shared, each candidate is a dict of values by column")
        rows = [self._merged(shared, row) for row in candidates] if shared else candidates
        if len(rows) != 1:
            return self.batch.encode(rows)
        with errors_in("row 0"):
            return self.row.encode(rows[0])

    def _merged(self, shared: _Values, row: Mapping[Any, Any]) -> _Values:
        own = self.requests.keys.flattened(row)
        return self._not_replaced(shared, [*row, *own]) | own

    def _not_replaced(self, shared: _Values, given: Iterable[Hashable]) -> _Values:
        """Give the shared values, flattened, that none of the `given` keys replaces in any spelling."""
        keys = self.requests.keys
        taken = set(map(keys.identity_of, given))

        def left(values: _Values) -> _Values:
            return {key: value for key, value in values.items() if keys.identity_of(key) not in taken}

        return left(keys.flattened(left(shared)))

    def _are_alike(self, rows: Any) -> bool:
        """Whether all are dicts with the same keys, of which none is the parent of a nested column."""
        if set(map(type, rows)) != {dict}:
            return False
        first = rows[0].keys()
        return not any(map(self.requests.keys.is_parent, first)) and all(row.keys() == first for row in rows)

    def _of_dict(self, candidates: Mapping[Any, Any], shared: _Values) -> Batch:
        """A dict holds columns if all its values are sequences, and is otherwise a single candidate."""
        given = self.requests.keys.flattened(candidates)
        single = [key for key, values in given.items() if not _is_column(values)]
        if single or not given:
            with errors_in(f"one candidate, as {single[0]!r:.60} is no column" if single else "row 0"):
                return self.row.encode(self._merged(shared, candidates))
        size, *others = {len(values) for values in given.values()}
        if others:
            lengths = ", ".join(f"{key} has {len(values):,}" for key, values in given.items())
            raise InputError(f"the columns differ in length: {lengths:.400}")
        shared = self._not_replaced(shared, candidates)
        return self._of_columns(size, list(given.items()), shared, self.requests.keys.columns_among)

    def _of_columns(self, size: int, given: _Columns, shared: _Values, match: _Match) -> Batch:
        keys, plan, by_key = self.requests.keys, self.requests.plan, dict(given)
        shared = self._not_replaced(shared, by_key)
        names = [*shared, *(key for key, _ in given)]
        places = zip(keys.columns, match(names), strict=True)
        sent = {column: names[at] for column, at in places if at is not ABSENT}
        columns = {column: _as_column(by_key[key]) for column, key in sent.items() if key in by_key}
        constants = {column: shared[key] for column, key in sent.items() if column not in columns}
        varying, read = keys.features_reading(frozenset(columns), frozenset(sent))
        names_of_varying = {feature.name for feature in varying}
        constant = [each for each in plan.model_inputs if each.name not in names_of_varying]
        with errors_in("shared"):
            values = self.row.repeated(keys.values_by_column(constants), constant, size)
        for column in read - columns.keys():  # a feature that varies may read shared columns too
            if column in keys.past_names:
                columns[column] = [constants.get(column, ABSENT)] * size
            elif column in constants or column not in plan.join_of:
                columns[column] = column_of([constants.get(column)]).take(to_arrow(np.zeros(size, np.int32)))
        return self.batch.finish(*self.requests.read_columns(size, columns), varying, values)


def _is_column(values: Any) -> bool:
    if isinstance(values, list | tuple | pa.Array | pa.ChunkedArray):
        return True
    return hasattr(values, "__array__") and bool(getattr(values, "shape", ()))  # NumPy's scalars have no axis


def _as_column(values: Iterable[Any]) -> Any:
    """Give an Arrow array, or Python's values. A pandas series counts by position, not by its index."""
    if hasattr(values, "to_arrow"):  # a Polars series
        return values.to_arrow()
    return values if isinstance(values, list | pa.Array | pa.ChunkedArray) else list(values)
