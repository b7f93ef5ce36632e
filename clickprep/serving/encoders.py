"""Encoding many rows through the steps' `apply`, and one through `apply_one`: arrays would cost more than its work."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep.serving.history import History
from clickprep.serving.keys import ABSENT
from clickprep.serving.requests import Pick, Requests, cross_of
from clickprep.serving.stored_steps import TokenIds
from clickprep_core.arrow_arrays import lists_of, offsets_of, to_arrow
from clickprep_core.errors import InputError
from preproc.features.feature import Feature, too_long
from preproc.features.joined_rows import JoinedRows
from preproc.features.steps.base import ROW_TIME, Kind, Operand
from preproc.features.steps.lists import MOST_ITEMS, Compact, Cut, Each, Items
from preproc.features.steps.numbers import FLOAT32_MAX, too_large
from preproc.features.steps.reading import Number, Token
from preproc.features.steps.time import Seconds
from preproc.logs.lists import is_bracketed
from preproc.logs.python_values import plain_value
from preproc.logs.values import Findings, ValueRules, read_tokens
from transcode.batch import Batch, Ids, MultiHot, PlanDigest
from transcode.formats.ragged import values_of

# What picks a feature's values from a row's, and its steps. A plain tuple unpacks faster than a named one.
_Route = tuple[Pick, tuple[Callable[[Any, Findings], Any], ...], Findings]


@dataclass(frozen=True)
class BatchEncoder:
    requests: Requests
    history: History
    digest: PlanDigest

    def encode(self, given: Any) -> Batch:
        plan = self.requests.plan
        return self.finish(*self.requests.read(given), (*plan.dense, *plan.categorical), {})

    def finish(
        self,
        rows: JoinedRows,
        sent: Mapping[str, Sequence[Any]],
        features: Sequence[Feature],
        others: dict[str, Any],
    ) -> Batch:
        """Compute these features. `others` are the values of the rest, by name."""
        plan = self.requests.plan
        values = others | {feature.name: np.zeros(rows.size) for feature in plan.labels}
        for feature in features:
            if feature.past:
                answers = self._answers(feature, rows, sent.get(feature.name) or [ABSENT] * rows.size)
                done = feature.past_step + 1
                values[feature.name] = feature.go_on(
                    answers, done, rows.findings_of(feature, first_step=done)
                )
            else:
                values[feature.name] = rows.start(feature, rows.findings_of(feature))
        rows.require_no_faults()
        return replace(plan.batch(values, rows.size), digest=self.digest)

    def _answers(self, feature: Feature, rows: JoinedRows, sent: Sequence[Any]) -> Any:
        """Candidates for one user share their key and time, so each pair is looked up once."""
        assert feature.past
        pairs, known, answers = [(None, 0.0)] * rows.size, dict[Any, Any](), []
        if any(own is ABSENT for own in sent):
            pairs = list(
                zip(rows.key(feature.past.by).to_pylist(), rows.operand(ROW_TIME).tolist(), strict=True)
            )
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
        self._routes = {each.name: self._route(each) for each in (*plan.dense, *plan.categorical)}
        self._dense = [self._routes[each.name] for each in plan.dense]
        self._categorical = [
            (*self._routes[each.name], _ready_ids(each, plan.rules)) for each in plan.categorical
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
            elif value != value:
                dense.append(0.0)
            else:
                raise InputError(f"{findings.place}: {too_large(value)}")
        for pick, steps, findings, ready in self._categorical:
            value = pick(values)
            if ready and type(value) is str and value in ready:
                ids.append(ready[value])
                continue
            for step in steps:
                value = step(value, findings)
            ids.append(value)
        labels = np.zeros((1, self._label_count), np.float32)
        return Batch(labels, np.array([dense], np.float32), self._stored(ids), None, self._digest)

    def repeated(self, row: Sequence[Any], features: Sequence[Feature], size: int) -> dict[str, Any]:
        """Compute some features of one row's values, and give each as a batch of `size` such rows has it."""
        row, columns = self._requests.joined(row), {}
        for feature in features:
            pick, steps, findings = self._routes[feature.name]
            value = pick(row)
            for step in steps:
                value = step(value, findings)
            columns[feature.name] = _repeated(feature, value, size)
        return columns

    def _stored(self, ids: list[Any]) -> tuple[Ids, ...]:
        if not self._lists:
            return tuple(np.array(ids, np.int32)[:, None])
        lists = {}
        for at, feature in self._lists:
            lists[at], ids[at] = _stored_list(feature, ids[at]), 0
        return tuple(lists.get(at, one) for at, one in enumerate(np.array(ids, np.int32)[:, None]))

    def _route(self, feature: Feature) -> _Route:
        findings = feature.findings(feature.name, self._requests.plan.rules)
        later = feature.steps[feature.past_step + 1 :] if feature.past else feature.steps
        steps = (cross_of,) * (not feature.past and len(feature.columns) > 1) + tuple(
            own.apply_one for own in later
        )
        pick = self._past(feature, findings) if feature.past else self._requests.pick(feature.columns)
        operands = {operand: self._operand(operand) for step in later for operand in step.operands}
        if not operands:
            return pick, steps, findings

        def with_operands(values: Sequence[Any]) -> Any:
            own = Findings(
                findings.place, findings.rules, operands={at: of(values) for at, of in operands.items()}
            )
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
        key_of, time_of, of_list = (
            self._requests.key(feature.past.by),
            self._operand(ROW_TIME),
            _sent_list_reader(feature),
        )
        may_be_sent = feature.name in self._requests.keys.past_names
        pick, answer = (
            self._requests.pick([feature.name]) if may_be_sent else None,
            partial(self._history.answer, feature.name),
        )

        def past(values: Sequence[Any]) -> Any:
            sent = pick(values) if pick else ABSENT
            return answer(key_of(values), time_of(values)) if sent is ABSENT else of_list(sent, findings)

        return past


def _sent_list_reader(feature: Feature) -> Callable[[Any, Findings], Any]:
    """Make the function that takes a list of `from` values, which a request sends, as far as `past` takes its own."""
    assert feature.past
    before = [Token()] * (len(feature.columns) > 1) + list(feature.steps[: feature.past_step])
    steps = [
        Items(reader=before[0]),
        *map(Each, before[1:]),
        *[Compact()] * feature.past.compacts,
        feature.past.then,
    ]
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


def _ready_ids(feature: Feature, rules: ValueRules) -> dict[str, int]:
    """Give the ids of a plain `vocab` feature's tokens, if it has a dict of them and reading changes none."""
    *first, last = feature.steps
    if first != [Token()] or not isinstance(last, TokenIds):
        return {}
    tokens = pa.array(list(last.known), pa.string())
    return last.known if read_tokens(tokens, feature.findings("", rules)).equals(tokens) else {}


def _repeated(feature: Feature, value: Any, size: int) -> Any:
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
