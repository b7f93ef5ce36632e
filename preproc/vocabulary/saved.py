"""What a finished dataset has fitted, for serving it and for encoding new logs the same way."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clickprep_core.checks import Finding
from clickprep_core.checksum import Checksum
from clickprep_core.errors import InputError, errors_in
from clickprep_core.location import Location, local_path
from preproc.features.compiler import plan_of_transform
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import DENSE_SETTINGS, ROLE_SETTINGS, Recipe
from preproc.logs.header import Column, Header
from transcode.batch import Schema
from transcode.formats.options import FormatOptions
from transcode.formats.registry import FORMATS
from transcode.manifest import BUNDLE_FORMAT, BUNDLED_MODEL, MANIFEST_NAME, Manifest, table_name
from transcode.mirror import Mirror
from transcode.output.folder import OpenedVersion
from transcode.statistics import SlotStatistics, StoredTransform, with_own_names

# These decide ids and values, so new logs cannot change them. New logs may be read and split in their own way.
_FIXED = ("fit_on", *DENSE_SETTINGS, "features", "labels", "weight", "time")
_LIMITS = ("frequency_limit", "max_cardinality", "vocabularies", "unknown")
_INHERITED = (*_FIXED, *_LIMITS, "shuffle", "seed", "tables")
_ROW_SETTINGS = ("where", "carry", "negatives")  # a further day is sampled as the earlier ones were
_CHECKS_OF_STEPS = ("label-leak", "misread", "dense-lost")


@dataclass(frozen=True)
class SavedTransform:
    folder: Path
    manifest: Manifest
    transform: StoredTransform
    is_extended: bool = False  # the new logs add their tokens to it
    url: Location | None = None  # what `folder` is a copy of
    version: OpenedVersion = field(default_factory=OpenedVersion)

    @classmethod
    def open(cls, dataset: str | Path, is_extended: bool = False) -> SavedTransform:
        """Open a dataset or a bundle, and check its vocabularies, tables and state against their checksums."""
        if (location := Location.of(dataset)).is_url:
            mirror = Mirror.of(location)
            with mirror.naming_urls():
                return replace(cls.open(mirror.fetch_transform(), is_extended), url=mirror.url)
        folder = local_path(location)
        version, manifest = OpenedVersion.of(folder), Manifest.find(folder)
        if manifest and manifest.format == BUNDLE_FORMAT:
            return replace(cls.open(folder / BUNDLED_MODEL, is_extended), version=version)
        saved = replace(cls.of(folder, manifest, is_extended), version=version)
        require_checksums(folder, saved.manifest, (*saved.vocabularies, *saved.keyed_files))
        return saved

    @classmethod
    def of(cls, folder: Path, manifest: Manifest | None, is_extended: bool = False) -> SavedTransform:
        if manifest:
            manifest.require_sound(folder)
        if manifest is None or manifest.transform is None or "tokens" not in manifest.statistics:
            raise InputError(
                f"{folder}: holds no vocabulary; name the output folder of `clickprep prepare` or `fit`"
            )
        return cls(folder.absolute(), manifest, manifest.transform, is_extended)

    @property
    def location(self) -> Location:
        return self.url or Location(str(self.folder))

    @property
    def format(self) -> str | None:
        """The dataset's format. The output of `fit` has one only if it was stated."""
        return self.manifest.format if self.manifest.format in FORMATS else self.manifest.recipe.get("format")

    @property
    def vocabularies(self) -> dict[str, SlotStatistics]:
        """Each vocabulary's statistics, by the name of its file. The first slot that uses it has them."""
        slots = reversed(self.manifest.statistics["tokens"])
        return {name: slot for slot in slots if (name := slot["vocabulary"])}

    @property
    def keyed_files(self) -> list[str]:
        """The names of its tables and its state."""
        return [*(table_name(join.name) for join in self.plan.joins), *self.plan.state_files.values()]

    @property
    def findings_on_steps(self) -> list[Finding]:
        """The findings that were allowed for its features. They hold for new logs too."""
        return [each for each in self.manifest.findings if each.check in _CHECKS_OF_STEPS]

    @property
    def ancestors(self) -> list[str]:
        """The digests of the vocabularies that a dataset made with this one extends, the nearest first."""
        own = [str(self.manifest.vocabulary_digest)] if self.is_extended else []
        return own + list(self.manifest.statistics.get("extends", []))

    @property
    def header(self) -> Header:
        """The columns of the logs that it was fitted on."""
        layout = self.transform["layout"]
        names = tuple(layout["names"] or ()) or None
        return Header(str(self.location), layout["width"], names, tuple(layout["keys"]))

    @cached_property
    def recipe(self) -> Recipe:
        """The settings that new logs inherit, as they were written."""
        names: tuple[str, ...] = (*_INHERITED, *_ROW_SETTINGS) if self.is_extended else _INHERITED
        names += ("missing",) if self.transform["values"]["missing"] else ()
        split = self.manifest.recipe.get("split")
        # A further day is split by the same rule, or a group would be in both train and test. A split at
        # stated times is not inherited, as those times have passed.
        if self.is_extended and isinstance(split, dict) and not split.keys() & {"test", "validation"}:
            names += ("split",)
        inherited = {name: value for name, value in self.manifest.recipe.items() if name in names}
        with errors_in(f"{self.location}/{MANIFEST_NAME}"):
            recipe = Recipe().updated(inherited)
        is_exact = all("exact" in steps for steps in self.transform["features"].values())
        return recipe if is_exact and self.header.is_criteo else recipe.for_own_log()

    @cached_property
    def plan(self) -> FeaturePlan:
        with errors_in(f"{self.location}/{MANIFEST_NAME}"):
            plan = plan_of_transform(self.transform, self.recipe)
            if len(plan.categorical) != len(self.manifest.statistics["tokens"]):
                raise InputError("damaged (statistics: they do not match the transform's features)")
        return plan

    def schema(self) -> Schema:
        slots = list(zip(self.plan.categorical, self.manifest.statistics["tokens"], strict=True))
        sizes = {feature.vocabulary: slot["cardinality"] for feature, slot in slots if feature.vocabulary}
        return self.plan.schema(sizes, {feature.name: slot.get("longest", 1) for feature, slot in slots})

    def named_schema(self) -> Schema:
        return with_own_names(self.schema(), self.transform)

    def format_and_options(
        self, format: str | None, options: FormatOptions
    ) -> tuple[str | None, FormatOptions]:
        """Fill in what was not stated from the dataset's own format and options, except `path_prefix`."""
        if format not in (None, self.format):
            return format, options
        stored = dict(self.manifest.format_options)
        stored.pop("path_prefix", None)
        return self.format, FormatOptions(**stored | options.as_dict())

    def agreed(self, recipe: Recipe) -> Recipe:
        """Refuse a recipe that would change the fitted plan. Words for missing are added to the stored ones."""
        written, stated = self.manifest.recipe, [name for name in ROLE_SETTINGS if name in recipe.stated]
        for name in (*_FIXED, *(() if self.plan.has_roles else stated)):
            saved = written.get(name) if name in ROLE_SETTINGS else getattr(self.recipe, name)
            if _comparable(name, saved) != _comparable(name, getattr(recipe, name)):
                raise self._differs(name, saved, getattr(recipe, name))
        asked = plan_of_transform(self.transform, recipe).vocabularies
        for old, new in zip(self.plan.vocabularies, asked, strict=True):
            # An extension may raise a cap, and change nothing else.
            if self.is_extended and (new.max_cardinality or math.inf) > (old.max_cardinality or math.inf):
                new = replace(new, limit=replace(new.limit, max_tokens=old.limit.max_tokens))
            if new != old:
                changed = [name for name in _LIMITS if getattr(recipe, name) != getattr(self.recipe, name)]
                raise self._differs(changed[0], getattr(self.recipe, changed[0]), getattr(recipe, changed[0]))
        words = recipe.text_options().missing
        absent = [word for word in self.plan.rules.missing if word not in words]
        return recipe.updated({"missing": [*absent, *words]}) if absent else recipe

    def _differs(self, name: str, saved: Any, asked: Any) -> InputError:
        made = "steps that suit each column" if name in DENSE_SETTINGS and saved is None else repr(saved)
        return InputError(f"{name} is {asked!r}, but the vocabulary in {self.location} was made with {made}")


def require_checksums(folder: Path, manifest: Manifest, names: Iterable[str]) -> None:
    for name in names:
        file = folder / name
        if not file.is_file() or Checksum.of_file(file) != manifest.files.get(name):
            raise InputError(f"{file}: is missing, or differs from its checksum in the manifest")


def _comparable(name: str, setting: Any) -> Any:
    """Give a setting the form that JSON stores, and a label without steps one of its three spellings."""
    if name == "labels" and setting is not None:
        listed = [setting] if isinstance(setting, Column) else setting
        setting = {label: listed[label] or [] if isinstance(listed, dict) else [] for label in listed}
    stored = json.loads(json.dumps(setting))
    return list(stored.items()) if isinstance(stored, dict) else stored
