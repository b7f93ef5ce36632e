"""A finished dataset's vocabulary and rules, for encoding new logs the same way."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clickprep_core.checksum import Checksum
from clickprep_core.errors import InputError, errors_in
from clickprep_core.remote import is_url
from clickprep_core.text.dialect import TextOptions
from preproc.features.flags import features_of_flags
from preproc.features.recipe import Recipe
from preproc.planning.matching import ColumnRoles
from transcode.manifest import MANIFEST_NAME, Manifest, vocabulary_name
from transcode.mirror import Mirror
from transcode.output.folder import require_finished

if TYPE_CHECKING:
    from preproc.features.plan import FeaturePlan

# What decides ids and dense values. How files are read and split belongs to the new logs.
_BINDING = ("frequency_limit", "max_cardinality", "fit_on", "dense_log", "dense_offset", "dense_missing")
_BINDING_FEATURES = ("features", "vocabularies", "unknown")
_INHERITED = (*_BINDING, *_BINDING_FEATURES, "labels", "missing", "shuffle", "seed")
_ROW_SETTINGS = ("where", "carry", "negatives")  # a further day is sampled as the earlier ones were


@dataclass(frozen=True)
class SavedVocabulary:
    folder: Path
    manifest: Manifest
    is_extended: bool = False  # the new logs add their tokens to it
    url: str | None = None  # what `folder` is a copy of

    @classmethod
    def open(cls, dataset: str | Path, is_extended: bool = False) -> SavedVocabulary:
        if is_url(str(dataset)):
            mirror = Mirror.of(str(dataset))
            with mirror.naming_urls():
                return replace(cls.open(mirror.fetch_vocabulary(), is_extended), url=mirror.url)
        dataset = Path(dataset).expanduser()
        require_finished(dataset)
        manifest = Manifest.find(dataset)
        if manifest is None or "layout" not in manifest.statistics:
            raise InputError(
                f"{dataset}: holds no vocabulary; name the output folder of `clickprep prepare` or `fit`"
            )
        manifest.require_sound_statistics(dataset)
        saved = cls(dataset.absolute(), manifest, is_extended)
        for name in saved.tables:
            if not (dataset / name).is_file() or Checksum.of_file(dataset / name) != manifest.files.get(name):
                raise InputError(
                    f"{dataset / name}: is missing, or differs from its checksum in the manifest"
                )
        return saved

    @property
    def place(self) -> str:
        return self.url or str(self.folder)

    @property
    def tables(self) -> dict[str, dict[str, Any]]:
        """Each vocabulary's statistics, by the name of its file. The first slot that uses it has them."""
        slots = reversed(list(enumerate(self.manifest.statistics["tokens"])))
        named = {slot.get("vocabulary", vocabulary_name(index)): slot for index, slot in slots}
        return {name: slot for name, slot in named.items() if name is not None}

    @property
    def ancestors(self) -> list[str]:
        """The digests of the vocabularies that a dataset made with this one extends, the nearest first."""
        own = [str(self.manifest.vocabulary_digest)] if self.is_extended else []
        return own + list(self.manifest.statistics.get("extends", []))

    @property
    def layout(self) -> ColumnRoles:
        return ColumnRoles.from_dict(self.manifest.statistics["layout"], self.place)

    @property
    def recipe(self) -> Recipe:
        """As it was written. `manifest.transform` has the features as they were fitted."""
        written = self.manifest.recipe
        names = (*_INHERITED, *_ROW_SETTINGS) if self.is_extended else _INHERITED
        return Recipe().updated({name: written[name] for name in names if name in written})

    @property
    def text_options(self) -> TextOptions:
        """How its logs were written: what the recipe stated, and the marks found in all of them."""
        written, names = dict(self.manifest.recipe), [field.name for field in fields(TextOptions)]
        if (logs := self.manifest.inputs) and all("decimal" in each for each in logs):
            written |= {mark: max(each[mark] for each in logs) or None for mark in ("decimal", "thousands")}
        return Recipe().updated({name: written[name] for name in names if name in written}).text_options()

    def fitted_settings(self) -> dict[str, Any]:
        """The recipe's settings for the features as they were fitted, whether a recipe or flags gave them."""
        return dict(self.manifest.transform or features_of_flags(self.recipe, self.layout.names()))

    def plan(self) -> FeaturePlan:
        from preproc.features.compiler import Header, compile_plan

        with errors_in(f"{self.place}/{MANIFEST_NAME}"):
            return compile_plan(Recipe(**self.fitted_settings()), Header())

    def require_agreement(self, recipe: Recipe) -> None:
        for name in (*_BINDING, *_BINDING_FEATURES):
            saved, asked = getattr(self.recipe, name), getattr(recipe, name)
            if _as_stored(saved) != _as_stored(asked) and str(saved) != str(asked):
                raise InputError(
                    f"{name} is {asked!r}, but the vocabulary in {self.place} was made with {saved!r}"
                )


def _as_stored(setting: Any) -> Any:
    """JSON has no tuples, and only text for keys."""
    return json.loads(json.dumps(setting))
