"""The features of a synthetic dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from clickprep_core.settings import require_at_least
from feature_spec.model import FeatureSpec, find_roles
from transcode.batch import Schema, Slot

_SLOT_SIZES = (100_000,) * 26
_LARGEST_SLOT = 1 << 62


def schema_from_sizes(
    *,
    label_dim: int | None = None,
    dense_dim: int | None = None,
    slot_sizes: Sequence[int] | None = None,
    nnz: Sequence[int] | None = None,
    variable_nnz: bool = False,
) -> Schema:
    """Make a schema. The defaults are those of NVIDIA's synthetic data: 1 label, 13 dense, 26 slots."""
    label_dim = 1 if label_dim is None else label_dim
    dense_dim = 13 if dense_dim is None else dense_dim
    slot_sizes = _SLOT_SIZES if slot_sizes is None else slot_sizes
    nnz = (1,) if nnz is None else tuple(nnz)
    require_at_least(1, label_dim=label_dim)
    require_at_least(0, dense_dim=dense_dim)
    for name, values in (("slot_sizes", slot_sizes), ("nnz", nnz)):
        for value in values if len(values) else (0,):
            require_at_least(1, **{name: value})
    if len(nnz) == 1:
        nnz *= len(slot_sizes)
    if max(slot_sizes) > _LARGEST_SLOT:
        raise InputError(f"--slot-sizes: {max(slot_sizes)} is above the limit of 2^62")
    if len(nnz) != len(slot_sizes):
        raise InputError(
            f"--nnz has {len(nnz)} entries for {len(slot_sizes)} slots; give one, or one per slot"
        )
    schema = Schema.with_default_names(dense_dim, slot_sizes, label_dim)
    slots = (
        replace(slot, min_hot=1 if variable_nnz else int(hot), max_hot=int(hot))
        for slot, hot in zip(schema.slots, nnz, strict=True)
    )
    return replace(schema, slots=tuple(slots))


def schema_from_spec(spec: FeatureSpec) -> Schema:
    roles = find_roles(spec)
    if roles.weight is not None:
        raise spec.fault("channel_spec.weight", "weights are not generated; leave this channel out")
    slots = []
    for name in roles.categorical:
        cardinality, hotness = spec.features[name].cardinality, spec.features[name].hotness
        if not isinstance(cardinality, int) or isinstance(hotness, str):
            key = "hotness" if isinstance(cardinality, int) else "cardinality"
            raise spec.fault(f"feature_spec.{name}.{key}", "must be a number, to generate ids")
        slots.append(Slot(name, cardinality, *hotness, vocabulary=spec.features[name].vocabulary))
    return Schema(roles.label, roles.numerical, tuple(slots))


def warn_of_other_layout(given: FeatureSpec, written: FeatureSpec) -> None:
    """Warn if the user's spec names files or dtypes that the generated dataset does not have."""
    differences = []
    if any(_files(given, mapping) != _files(written, mapping) for mapping in given.sources):
        differences.append("file paths")
    if any(given.features[name].dtype not in (None, each.dtype) for name, each in written.features.items()):
        differences.append("dtypes")
    if differences:
        log.warning(
            f"the {' and '.join(differences)} in {given.path} were not followed, so it does not describe "
            f"the output; use {written.path}"
        )


def _files(spec: FeatureSpec, mapping: str) -> set[tuple[tuple[str, ...], tuple[str, ...]]]:
    return {(chunk.features, chunk.files) for chunk in spec.sources.get(mapping, ())}


def rows_by_split(
    total: int | None, train: int | None, test: int | None, validation: int | None
) -> dict[str, int]:
    """Share out rows: a total alone as `prepare` cuts one file; else train takes what the others leave."""
    require_at_least(1, rows=total)
    require_at_least(0, train_rows=train, test_rows=test, validation_rows=validation)
    if total is not None and (train, test, validation) == (None, None, None):
        train, test = total * 8 // 10, total // 10
        validation = total - train - test
    test, validation = test or 0, validation or 0
    if train is None:
        if total is None:
            raise InputError("say how many rows: --rows for the total, or --train-rows")
        train = max(total - test - validation, 0)
    if total is not None and train + test + validation != total:
        raise InputError(f"the splits hold {train + test + validation:,} rows, but --rows is {total:,}")
    if train + test + validation == 0:
        raise InputError("the splits hold no rows")
    return {"train": int(train), "test": int(test), "validation": int(validation)}


def even_shares(rows: int, files: int) -> list[int]:
    share, rest = divmod(int(rows), int(files))
    return [share + 1 if index < rest else share for index in range(files)]
