"""A FeatureSpec: which features a dataset has, which files hold them, and what a model uses them for."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from clickprep_core.errors import InputError

SPEC_NAME = "feature_spec.yaml"
SPEC_SUFFIXES = (".yaml", ".yml")
AUTO: Literal["auto"] = "auto"
WEIGHT_CHANNEL = "weight"
# The words in a channel's name that give away its role.
_WORDS = {
    "label": {"label", "labels", "target", "targets"},
    "numerical": {"numerical", "numeric", "num", "dense", "continuous", "cont", "conts"},
    "categorical": {"categorical", "cat", "cats", "sparse"},
}


@dataclass(frozen=True)
class Feature:
    dtype: str | None = None  # NumPy's name for it
    cardinality: int | Literal["auto"] | None = None
    hotness: tuple[int, int] | Literal["auto"] = (1, 1)  # fewest and most ids that a row holds
    vocabulary: str | None = None  # features with the same name here share their ids


@dataclass(frozen=True)
class Chunk:
    """Some columns of a mapping. Their rows run on from one file to the next."""

    type: str
    features: tuple[str, ...]
    files: tuple[str, ...]  # relative to the spec
    # The chunk's other keys; its type gives them meaning.
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class FeatureSpec:
    features: dict[str, Feature]
    sources: dict[str, tuple[Chunk, ...]]  # by mapping, such as train or test
    channels: dict[str, tuple[str, ...]]
    metadata: dict[str, Any] = field(default_factory=dict)
    path: Path = field(default=Path(SPEC_NAME), compare=False)  # where it was read from

    def fault(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.path}: {key}: {cause}")

    def files_of(self, chunk: Chunk) -> list[Path]:
        return [self.path.parent / name for name in chunk.files]


@dataclass(frozen=True)
class Roles:
    """Feature names, in channel order."""

    label: tuple[str, ...]
    numerical: tuple[str, ...]
    categorical: tuple[str, ...]
    weight: str | None = None


def is_fixed_list(min_hot: int, max_hot: int) -> bool:
    """Whether all rows hold the same number of ids, and several, as after `pad`."""
    return min_hot == max_hot > 1


def find_roles(spec: FeatureSpec, given: Mapping[str, Sequence[str]] | None = None) -> Roles:
    """Give each feature its role.

    `given` maps label, numerical, categorical or ignore to channels. Any other channel's role must be clear.
    """
    chosen: dict[str, str] = {}
    for role, channels in (given or {}).items():
        for channel in channels:
            if channel not in spec.channels:
                raise spec.fault("channel_spec", f"no channel {channel!r}; it has {', '.join(spec.channels)}")
            if chosen.setdefault(channel, role) != role:
                raise spec.fault(f"channel_spec.{channel}", f"cannot be both {chosen[channel]} and {role}")
    features: dict[str, list[str]] = {role: [] for role in (*_WORDS, WEIGHT_CHANNEL, "ignore")}
    for channel, names in spec.channels.items():
        if names:
            features[chosen.get(channel) or _plain_role(spec, channel)] += names
    weights = features[WEIGHT_CHANNEL]
    if len(weights) > 1:
        raise spec.fault(f"channel_spec.{WEIGHT_CHANNEL}", f"a row has one weight, not {', '.join(weights)}")
    label, numerical, categorical = (tuple(features[role]) for role in _WORDS)
    roles = Roles(label, numerical, categorical, weights[0] if weights else None)
    if not roles.label:
        raise spec.fault("channel_spec", "no channel holds a label; name one with --label CHANNEL")
    for name, count in Counter((*label, *numerical, *categorical, *weights)).items():
        if count > 1:
            raise spec.fault("channel_spec", f"{name!r} is in {count} channels; leave one out with --ignore")
    return roles


def _plain_role(spec: FeatureSpec, channel: str) -> str:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", channel)}
    named = [role for role, known in _WORDS.items() if words & known]
    if len(named) == 1:
        return named[0]
    features = [spec.features[name] for name in spec.channels[channel]]
    if not named and all(feature.cardinality is not None for feature in features):
        return "categorical"
    if channel == WEIGHT_CHANNEL:
        return WEIGHT_CHANNEL
    raise spec.fault(
        f"channel_spec.{channel}",
        f"its role is not plain; pass --label, --numerical, --categorical or --ignore {channel}",
    )
