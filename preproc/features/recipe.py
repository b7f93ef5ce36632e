"""The recipe: every setting that decides which rows and values a dataset holds."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta

from clickprep_core.errors import InputError, errors_in
from clickprep_core.presets import find_preset
from clickprep_core.settings import annotations_of, as_meant, check_fields, require_known
from clickprep_core.text.dialect import TextOptions, separator_of
from feature_spec.yaml_file import load_yaml
from preproc.features.limits import TokenLimit, limits_by_field, parse_limits

ColumnList = str | int | Sequence[str | int]
ROLE_SETTINGS = ("label", "numerical", "categorical", "ignore", "num_numerical")

_STEP_SETTINGS = ("features", "unknown", "weight", "carry", "where", "negatives")
_ALWAYS_RECORDED = (
    "frequency_limit", "max_cardinality", "dense_log", "dense_offset", "dense_missing", "split", "fit_on", "shuffle",
    "seed", "max_rows", "on_bad_row", "max_bad_share", *ROLE_SETTINGS,
    "separator", "header", "decimal", "pad_short_rows",
)  # fmt: skip
_Columns = Annotated[ColumnList | None, Meta(description="a list of column names or positions")]
_Word = str | int | float
_Words = Annotated[_Word | Sequence[_Word] | None, Meta(description="text, or a list of texts")]
_Offset = Annotated[float, Meta(gt=-1e15, lt=1e15, description="a number below 1e15")]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are NVIDIA's settings for Criteo. None means: work it out from the input."""

    frequency_limit: int | str = 15  # "15,14:3" gives field 14 a limit of 3
    max_cardinality: int | str | None = None  # spelled the same way; counts id 0
    dense_log: bool = True
    dense_offset: _Offset = 3
    dense_missing: Literal["zero", "log-offset"] = "zero"  # the latter: as if the value were 0
    split: str | dict[str, Any] | None = None  # last-day, none, A,B,C, or by time or by group
    fit_on: Literal["all", "train"] | None = None  # becomes train with `features`, and otherwise all
    shuffle: bool = True
    seed: Annotated[int, Meta(ge=0)] = 0
    max_rows: Annotated[int, Meta(ge=1)] | None = None
    on_bad_row: Literal["fail", "skip"] = "fail"
    max_bad_share: Annotated[float, Meta(ge=0, le=1)] = 0.01

    label: _Columns = None
    numerical: _Columns = None
    categorical: _Columns = None
    ignore: _Columns = None
    num_numerical: Annotated[int, Meta(ge=0)] | None = None

    separator: str | None = None
    header: bool | None = None
    decimal: str | None = None
    pad_short_rows: bool | None = None

    # As docs/recipes.md writes them. They are compiled once the logs' columns are known.
    features: Annotated[dict[Any, Any] | None, Meta(description="a mapping such as {user_id: [vocab]}")] = (
        None
    )
    labels: Annotated[
        dict[Any, Any] | ColumnList | None, Meta(description="a mapping such as {click: []}")
    ] = None
    vocabularies: dict[Any, Any] | None = None
    unknown: Annotated[int, Meta(ge=0, le=2**30)] | None = None  # the default of every vocabulary
    weight: str | int | None = None
    carry: _Columns = None
    where: dict[Any, Any] | None = None
    negatives: Annotated[float, Meta(gt=0, le=1)] | None = None
    format: str | None = None  # the default of `--format`

    quoting: Literal["double", "backslash", "none"] | None = None
    quoted_line_breaks: bool | None = None
    thousands: str | None = None
    missing: _Words = None  # further spellings of a missing number
    signed_labels: bool | None = None  # they are -1 and 1

    def __post_init__(self) -> None:
        check_fields(self)
        if self.fit_on is None:
            object.__setattr__(self, "fit_on", "all" if self.features is None else "train")
        self._check_features()
        parse_limits("frequency_limit", self.frequency_limit)
        parse_limits("max_cardinality", self.max_cardinality)
        self.split_fractions()
        self.text_options()

    @classmethod
    def load(cls, name_or_file: str | Path, base: Recipe | None = None) -> Recipe:
        """A preset of conf/recipes or a YAML file; what it leaves out comes from `base` or the defaults."""
        path = find_preset("recipes", name_or_file)
        settings = load_yaml(path)
        if not isinstance(settings, dict):
            raise InputError(f"{path}: a recipe is a mapping of settings, such as `frequency_limit: 15`")
        with errors_in(path):
            return (base or cls()).updated(settings)

    def updated(self, settings: Mapping[str, Any]) -> Recipe:
        require_known(settings, [field.name for field in fields(self)])
        if isinstance(settings.get("split"), list | tuple):
            settings = {**settings, "split": ",".join(map(str, settings["split"]))}
        elif isinstance(settings.get("split"), str):
            settings = {**settings, "split": settings["split"].lower()}
        if "features" in settings and self.features is None:
            settings = {"fit_on": None, **settings}
        types = annotations_of(Recipe)
        return replace(self, **{name: as_meant(value, types[name]) for name, value in settings.items()})

    def recorded(self) -> dict[str, Any]:
        """The settings as the manifest and the fingerprint have them."""
        settings = {field.name: getattr(self, field.name) for field in fields(self)}
        return {
            name: value for name, value in settings.items() if name in _ALWAYS_RECORDED or value is not None
        }

    def text_options(self) -> TextOptions:
        return TextOptions(
            self.separator and separator_of(self.separator),
            self.header,
            self.decimal,
            self.pad_short_rows,
            self.quoting,
            self.quoted_line_breaks,
            self.thousands and separator_of(self.thousands),
            tuple(word.strip(" ") for word in _as_texts(self.missing)),
        )

    def split_fractions(self) -> tuple[Fraction, ...] | None:
        """Exact shares of train, test and validation, if `split` gives them."""
        if not isinstance(self.split, str) or self.split == "last-day":
            return None
        return parse_shares("split", "1,0,0" if self.split == "none" else self.split)

    @property
    def needs_steps(self) -> bool:
        """Whether it asks for more than labels, the dense rule and one token a column."""
        return isinstance(self.split, dict) or any(getattr(self, name) is not None for name in _STEP_SETTINGS)

    def column_names(self, labels_only: bool = False) -> list[str]:
        """The names or positions that it seems to give to columns, before any log has been looked at."""
        settings = [self.label, self.labels]
        if not labels_only:
            settings += [self.numerical, self.categorical, self.ignore, self.weight, self.carry]
            settings += [self.features, self.where]
        names = []
        for written in settings:
            is_mapping = isinstance(written, dict)
            for own in [_source_of(*item) for item in written.items()] if is_mapping else [written]:  # type: ignore[union-attr]
                names += _as_texts(own)
        return names

    def stepless_labels(self) -> list[str]:
        """The columns of those `labels` that are read as they stand."""
        if not isinstance(self.labels, dict):
            return _as_texts(self.labels)
        sources = {name: _source_of(name, steps) for name, steps in self.labels.items()}
        return [
            str(source)
            for name, source in sources.items()
            if self.labels[name] in (None, [], (), {"from": source}, [{"from": source}])
        ]

    def token_limits(self, columns: Mapping[str, Sequence[str | int]]) -> tuple[TokenLimit, ...]:
        """What each token column keeps. `columns` has their names or positions by role."""
        first = max(len(columns["label"]), 1) + len(columns["numerical"])
        counts = limits_by_field("frequency_limit", self.frequency_limit, first, columns["categorical"])
        sizes = limits_by_field("max_cardinality", self.max_cardinality, first, columns["categorical"])
        return tuple(map(TokenLimit.of, counts, sizes))

    def _check_features(self) -> None:
        for field in fields(self):
            if getattr(self, field.name) == field.default:
                continue
            if self.features is None and field.name in ("labels", "vocabularies"):
                raise InputError(f"{field.name}: goes with `features`")
            if self.features is not None and (field.name in ROLE_SETTINGS or field.name.startswith("dense_")):
                raise InputError(f"{field.name}: does not go with `features`, whose steps say that")


def parse_shares(name: str, text: str) -> tuple[Fraction, ...]:
    parts = text.replace(" ", "")
    is_readable = re.fullmatch(r"((\d{1,3}(\.\d{0,20})?|\.\d{1,20}|\d{1,9}/[1-9]\d{0,8}),){3}", parts + ",")
    shares = [Fraction(part) for part in parts.split(",")] if is_readable else []
    if sum(shares) not in (1, 100):
        others = "last-day, none, or " if name == "split" else ""
        raise InputError(f"{name}: {text!r} is not {others}three fractions that add up to 1")
    return tuple(share / sum(shares) for share in shares)


def _source_of(name: Any, steps: Any) -> Any:
    first = steps[0] if isinstance(steps, list | tuple) and steps else steps
    return first.get("from", name) if isinstance(first, dict) else name


def _as_texts(setting: Any) -> list[str]:
    if setting is None:
        return []
    return [str(item) for item in (setting if isinstance(setting, list | tuple) else [setting])]
