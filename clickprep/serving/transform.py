"""`load_transform`: a dataset's fitted features, ready to encode requests."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep.serving.encoders import BatchEncoder, LookUp, RowEncoder
from clickprep.serving.keys import Keys
from clickprep.serving.token_index import open_index
from clickprep_core.errors import InputError, errors_in
from preproc.features.feature import Feature
from preproc.features.steps.lists import places_in
from preproc.features.steps.reductions import Ranges
from preproc.logs.lists import read_lists
from preproc.logs.tables import is_table
from preproc.logs.values import Findings, ValueRules, parse_numbers
from preproc.vocabulary.saved import SavedTransform
from transcode.batch import Batch, Schema
from transcode.manifest import Manifest, vocabulary_name


def load_transform(path: str | Path) -> Transform:
    """Open the fitted transform in a folder or URL that `prepare` or `fit` wrote, or in a transcoded copy."""
    return Transform(path)


class Transform:
    """Encodes rows as `prepare` did. Threads may share it, and its pickle holds only the folder's path or URL."""

    folder: Path  # for a URL, a copy of its vocabularies
    manifest: Manifest
    schema: Schema  # the dataset's, less any weight

    def __init__(self, path: str | Path) -> None:
        saved = SavedTransform.open(path)
        fitted = saved.plan
        self._place, self.folder, self.manifest = saved.location, saved.folder, saved.manifest
        self._features = fitted.categorical
        self._look_ups = {}
        for vocabulary in fitted.vocabularies:
            name = vocabulary_name(fitted.slot_of(vocabulary))
            index = open_index(saved.folder / name, self.manifest.files[name])
            self._look_ups[vocabulary.name] = LookUp.of(vocabulary, index)
        plan = replace(fitted, weight=None).with_features(map(self._with_look_up, fitted.categorical))
        self.schema = replace(saved.schema(), weight=None)
        self._keys, digest = Keys(fitted, saved.header), self.manifest.plan_digest
        self._row = RowEncoder(plan, self._keys.columns, digest)
        self._batch = BatchEncoder(plan, self._keys, digest)
        saved.version.require_current()
        self._warm_up(plan.rules)

    def encode(self, rows: Any) -> Batch:
        """Encode a dict of values by column, a list of such rows, or a table with Arrow's stream interface.

        For logs without a header, a row may be a sequence of fields. The Batch's labels are zeros, and it has
        no weights. A bad value raises InputError.
        """
        if type(rows) is dict or isinstance(rows, Mapping) or _is_fields(rows):
            return self._row.encode(self._keys.values_of(rows))
        if getattr(rows, "ndim", None) == 1 and hasattr(rows, "to_dict"):  # a row of a pandas frame
            return self.encode(dict(rows))  # `to_dict` would widen a float32
        if is_table(rows):
            return self._batch.encode_table(rows)
        if not isinstance(rows, list | tuple | np.ndarray) or getattr(rows, "ndim", None) == 0:
            raise InputError(f"encode takes a dict, a list of dicts or a table, not {type(rows).__name__}")
        return self._batch.encode_rows(rows)

    def decode(self, name: str | int, ids: Any) -> Any:
        """Give the tokens of a feature's or a column's ids, with None for missing and unknown ones.

        An int gives one token, an array a list of them, and a MultiHot a list for each row.
        """
        slots = zip(self._features, self.schema.slots, strict=True)
        features = [feature for feature, slot in slots if name in (feature.name, slot.name)]
        if not features and (column := self._keys.column_of(name)) is not None:
            features = [feature for feature in self._features if feature.columns == (column,)]
        if not features or len({feature.vocabulary for feature in features}) > 1:
            names = ", ".join(feature.name for feature in features or self._features)
            raise InputError(f"{name!r} does not name one categorical feature; choose among {names:.400}")
        with errors_in(name):
            if features[0].vocabulary is None:
                raise InputError("has no vocabulary; the ids of `hash` and `buckets` cannot be decoded")
            return self._look_ups[features[0].vocabulary].tokens_of(ids)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._place.address, self.manifest.fingerprint)

    def __repr__(self) -> str:
        return f"Transform({str(self._place)!r})"

    def _with_look_up(self, feature: Feature) -> Feature:
        if feature.vocabulary is None:
            return feature
        return feature.with_step(feature.ready_steps, self._look_ups[feature.vocabulary])

    def _warm_up(self, rules: ValueRules) -> None:
        """Load every kernel and module that a request may need."""
        for column in (pa.array(["1.0", None]), pa.array([1.0, None])):
            parse_numbers(column, Findings(rules=rules))
            read_lists(column, Findings(), "|")
        places_in(Ranges.between(np.arange(2)))
        with suppress(InputError):  # what is filled in may be out of range
            self._batch.encode_rows([dict.fromkeys(self._keys.columns)])


@lru_cache(4)  # a pool sends the transform again with each task
def _unpickled(folder: str | Path, fingerprint: str) -> Transform:
    transform = Transform(folder)
    if transform.manifest.fingerprint != fingerprint:
        raise InputError(f"{folder}: has changed since this transform was pickled; load it again")
    return transform


def _is_fields(rows: Any) -> bool:
    """Tell one row's fields from a list of rows."""
    if isinstance(rows, np.ndarray):
        return rows.ndim == 1 and _is_fields(rows.tolist())
    if not isinstance(rows, list | tuple) or not rows or isinstance(rows[0], Mapping):
        return False
    return not all(isinstance(each, list | tuple | np.ndarray) for each in rows)
