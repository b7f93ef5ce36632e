"""The recipe: every setting that decides which rows and values a dataset holds."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from itertools import starmap
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from clickprep_core.checks import allowed_checks
from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import CONF, annotations_of, as_meant, checked, require_known
from clickprep_core.text.dialect import TextOptions, separator_of
from feature_spec.yaml_file import load_preset, parse_yaml
from preproc.features.joins import SideTable, parse_tables
from preproc.features.limits import parse_limits
from preproc.features.settings import TEXT, RecipeSettings, flag_in
from preproc.features.steps.base import as_tuple
from preproc.features.syntax import further_columns, source_of, steps_by_label
from preproc.logs.splits import split_shares

ROLE_SETTINGS = ("label", "numerical", "categorical", "ignore", "num_numerical")
DENSE_SETTINGS = ("dense_log", "dense_offset", "dense_missing")
_TYPES = annotations_of(RecipeSettings)
_DEFAULTS = {name: flag.default if (flag := flag_in(kind)) else None for name, kind in _TYPES.items()}
TEXT_SETTINGS = tuple(
    name for name, kind in _TYPES.items() if (flag := flag_in(kind)) and flag.heading == TEXT
)
TABLE_SETTINGS = ("logs", *(name for name in TEXT_SETTINGS if "bad" not in name))
# Stored fingerprints have these settings even where they are not set.
_ALWAYS_RECORDED = (
    "frequency_limit", "max_cardinality", *DENSE_SETTINGS, "split", "fit_on", "shuffle",
    "seed", "max_rows", "on_bad_row", "max_bad_share", *ROLE_SETTINGS,
    "separator", "header", "decimal", "pad_short_rows",
)  # fmt: skip


class Recipe:
    """Each setting of `RecipeSettings` is a keyword and an attribute. The defaults are NVIDIA's for Criteo.

    Once a log turns out to be a user's own, `for_own_log` gives the recipe with that log's defaults.
    """

    is_for_own_log = False
    built_in: frozenset[str] | None = None  # the settings that a built-in recipe gave, if one was loaded
    folder = Path()  # where the relative paths of its tables start

    def __init__(self, **settings: Unpack[RecipeSettings]) -> None:
        require_known(settings, _TYPES)
        # What was not stated comes from the dataset that `--vocabulary` or `--extend` names, if there is one.
        self.stated: dict[str, Any] = {name: _as_meant(name, value) for name, value in settings.items()}
        self._check_features()
        # These are parsed now only to report a mistake early.
        parse_limits("frequency_limit", self.frequency_limit)
        parse_limits("max_cardinality", self.max_cardinality)
        split_shares(self.split)
        self.text_options()
        allowed_checks(self.allow)
        self.side_tables()

    def __getattr__(self, name: str) -> Any:
        if name not in _DEFAULTS:
            raise AttributeError(f"a recipe has no setting {name!r}")
        if (value := self.stated.get(name)) is not None:
            return value
        if name == "fit_on":
            return "train" if self.is_for_own_log or self.features is not None else "all"
        if name in DENSE_SETTINGS and self.guesses_dense_steps:
            return None
        return _DEFAULTS[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "stated":
            raise AttributeError("a recipe cannot be changed; `updated` gives a new one")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Recipe) and self.recorded() == other.recorded()

    def __repr__(self) -> str:
        return f"Recipe({', '.join(f'{name}={value!r}' for name, value in self.stated.items())})"

    @classmethod
    def load(cls, name_or_file: str | Path, base: Recipe | None = None) -> Recipe:
        """A preset of conf/recipes or a YAML file; what it leaves out comes from `base` or the defaults."""
        path, settings = load_preset("recipes", name_or_file, "frequency_limit: 15")
        with errors_in(path):
            recipe = (base or cls()).updated(settings)._with(folder=path.parent)
        is_built_in = path.resolve().is_relative_to(CONF.resolve())
        return recipe._with(built_in=frozenset(settings)) if is_built_in else recipe

    @property
    def guesses_dense_steps(self) -> bool:
        """Whether each dense column gets the steps that suit its values. With a dense setting, all share one rule."""
        is_stated = any(self.stated.get(name) is not None for name in (*DENSE_SETTINGS, "features"))
        return self.is_for_own_log and not is_stated

    def for_own_log(self) -> Recipe:
        return self._with(is_for_own_log=True)

    def updated(self, settings: Mapping[str, Any] | Recipe) -> Recipe:
        if isinstance(settings, Recipe):
            return self.updated(settings.stated)._with(built_in=settings.built_in, folder=settings.folder)
        require_known(settings, _TYPES)
        if settings.get("allow") and self.allow:  # a flag adds to the recipe's
            settings = {**settings, "allow": allowed_checks(self.allow) + allowed_checks(settings["allow"])}
        built_in = None if self.built_in is None else self.built_in.difference(settings)
        return Recipe(**{**self.stated, **settings})._with(
            is_for_own_log=self.is_for_own_log, built_in=built_in, folder=self.folder
        )

    def recorded(self) -> dict[str, Any]:
        """Give the settings as the manifest and the fingerprint have them. `allow` changes no byte."""
        settings = {name: getattr(self, name) for name in _TYPES if name != "allow"}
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

    def side_tables(self) -> list[SideTable]:
        with errors_in("tables"):
            return parse_tables(self.tables or {}, TABLE_SETTINGS)

    def column_names(self, labels_only: bool = False) -> list[str]:
        """List the columns that it names, as they are written. No log has been opened yet to check them."""
        labels, features = steps_by_label(self.labels), self.features or {}
        named = [self.label, *starmap(source_of, labels.items())]
        if not labels_only:
            named += [self.numerical, self.categorical, self.ignore, self.weight, self.carry]
            named += [*starmap(source_of, features.items()), *(self.where or ())]
            if isinstance(self.split, dict):
                named += [self.split.get("by"), self.split.get("group")]
            named += [self.time.get("column") if isinstance(self.time, dict) else self.time]
            named += [list(table.keys) for table in self.side_tables()]
            named += map(further_columns, [*features.values(), *labels.values()])
        return [name for written in named for name in _as_texts(written)]

    def _with(self, **attributes: Any) -> Recipe:
        recipe = copy.copy(self)
        vars(recipe).update(attributes)
        return recipe

    def _check_features(self) -> None:
        for name in self.stated:
            if getattr(self, name) == _DEFAULTS[name]:
                continue
            if self.features is None and name in ("labels", "vocabularies", "tables", "time"):
                raise InputError(f"{name}: goes with `features`")
            if self.features is not None and (name in ROLE_SETTINGS or name in DENSE_SETTINGS):
                raise InputError(f"{name}: does not go with `features`, whose steps say that")


def _as_meant(name: str, value: Any) -> Any:
    """Check a setting, and give it in its usual spelling."""
    if name == "split" and isinstance(value, list | tuple):
        value = ",".join(map(str, value))
    if name == "split" and isinstance(value, str) and value.lstrip().startswith("{"):  # as a flag gives it
        value = parse_yaml(os.fsencode(value), name)
    if name in ("split", "format") and isinstance(value, str):
        value = value.lower()
    value = as_meant(value, _TYPES[name])
    checked(name, value, _TYPES[name])
    return value


def _as_texts(setting: Any) -> list[str]:
    return [] if setting is None else list(map(str, as_tuple(setting)))
