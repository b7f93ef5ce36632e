"""manifest.json: what a finished dataset holds and how it was made."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from clickprep_core.checks import Finding
from clickprep_core.checksum import Checksum
from clickprep_core.errors import InputError
from clickprep_core.location import Location
from transcode.batch import PlanDigest
from transcode.fingerprint import fingerprint_of
from transcode.statistics import Statistics, StoredTransform, require_complete, steps_by_value
from transcode.upgrade import BAD_DOCUMENT, earlier_carry_name, upgraded_manifest

MANIFEST_NAME = "manifest.json"
WORK_FOLDER = ".clickprep"
COMMIT_RECORD = "committed.json"  # in the work folder: the new manifest, while a commit is under way
UPLOAD_FOLDER = f"{WORK_FOLDER}/upload"  # objects here and no manifest mean an unfinished upload
FIT_COMMAND = "fit"  # it writes a manifest and what was fitted, with no rows and no spec
BUNDLE_FORMAT = "bundle"
BUNDLED_MODEL = "ranker/1"  # the folder of a bundle that holds its transform: Triton's model name and version
MODEL_SIZE_NAME = "model_size.json"
BAD_ROWS_NAME = "bad_rows.jsonl"
FITTED_FOLDERS = ("vocabulary/", "tables/", "state/")  # all that a transform needs besides the manifest
# The names of a dataset's files, for where no sound manifest lists them.
USUAL_FILES = re.compile(
    r"manifest\.json|feature_spec\.yaml|model_size\.json|bad_rows\.jsonl|feature_map\.json|day_\d+_\w+\.np[yz]"
    r"|(vocabulary|tables|state|carry)/[^/]+\.parquet|(train|test|validation)/(part_\d{5}\.\w+|[^/]+\.bin|carry\.parquet|_\w+\.\w+)"
)
MANIFEST_VERSION = 2  # upgrade.py reads the earlier one
_VERSION_KEY = "clickprep_format_version"
_OPENING = f'{{\n "{_VERSION_KEY}"'.encode()
_SECTOR_BYTES = 512


class DamagedManifestError(InputError):
    """A manifest that clickprep wrote and cannot read. A command that writes the dataset mends it."""

    @property
    def fault(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        return f"{self.fault}; run the command that wrote the dataset again"


class _Versioned(msgspec.Struct):
    clickprep_format_version: int


@dataclass(frozen=True, repr=False)
class Manifest:
    command: str  # prepare, fit, transcode, synth or export
    fingerprint: str  # of all that decides the output; equal fingerprints mean "up to date"
    format: str
    rows: dict[str, int]  # per split
    files: dict[str, Checksum]  # by POSIX path relative to the dataset
    format_options: dict[str, Any] = field(default_factory=dict)
    labelled: bool = True
    vocabulary_digest: str | None = None  # equal digests mean that ids stand for the same tokens
    recipe: dict[str, Any] = field(default_factory=dict)  # the resolved settings of `command`
    inputs: list[dict[str, Any]] = field(default_factory=list)
    engine: str | None = None
    device: str | None = None
    statistics: Statistics = field(default_factory=lambda: Statistics())
    shared_reader_rows: int | None = None  # the rows that an engine's own parser left to the shared one
    transform: StoredTransform | None = None  # the plan, with what was fitted
    findings: list[Finding] = field(default_factory=list)  # of checks that were allowed, and notices
    # Why the statistics and the transform could not be read. The rest is sound, so `verify` can go on.
    damage: str | None = None

    def __repr__(self) -> str:
        return f"Manifest(command={self.command!r}, format={self.format!r}, rows={self.rows}, ...)"

    @cached_property
    def plan_digest(self) -> PlanDigest:
        """What a model depends on. Names of features, `carry`, `where`, splits and the format play no part."""
        digest = PlanDigest(self.vocabulary_digest, tuple(self.statistics.get("extends", ())))
        if (transform := self.transform) is None or self.statistics.get("columns_may_differ"):
            return digest
        # Criteo's columns are the same whether a log numbers them or names them, in any of the usual ways.
        is_exact = ["exact" in steps for steps in transform["features"].values()]
        has_criteo_shape = is_exact == [True] * 39 and len(self.statistics.get("tokens", ())) == 26
        is_criteo = transform["has_roles"] and has_criteo_shape

        def digests(features: Iterable[list[Any]]) -> tuple[str, ...]:
            chains = json.loads(json.dumps(list(features)), parse_int=float)  # `log: 3` is `log: 3.0`
            own = ((None if is_criteo else str(first).lower(), steps) for first, *steps in chains)
            return tuple(fingerprint_of(*each)[:16] for each in own)

        labels, features = digests(transform["labels"].values()), digests(steps_by_value(transform))
        return replace(digest, labels=labels, features=features)

    @property
    def size(self) -> int:
        """The bytes of the files that it lists."""
        return sum(checksum.size for checksum in self.files.values())

    @property
    def rows_before_sampling(self) -> int:
        """The rows that its statistics describe: those of all splits, and those that `negatives` dropped."""
        return sum(self.rows.values()) + self.statistics.get("dropped_negatives", 0)

    @property
    def kept_negatives(self) -> float:
        """The share of train's rows without a click that `negatives` kept."""
        return float(self.recipe.get("negatives") or 1)

    def without_rows(self) -> Manifest:
        """Give the manifest of its transform alone. The caller has to replace `files`."""
        statistics = self.statistics | {"dense": []}
        statistics.pop("clicks", None)
        return replace(self, command=FIT_COMMAND, format="transform", rows={}, statistics=statistics)

    def carried_file(self, split: str) -> str | None:
        """Name the file with a split's carried columns, if there is one."""
        names = carry_name(split), earlier_carry_name(split)
        return next((name for name in names if name in self.files), None)

    def require_sound(self, dataset: object) -> None:
        if self.damage:
            raise DamagedManifestError(f"{dataset}/{MANIFEST_NAME}: damaged (statistics: {self.damage})")

    def to_bytes(self) -> bytes:
        stored = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "damage"}
        document = {_VERSION_KEY: MANIFEST_VERSION} | stored
        return (json.dumps(document, indent=1, default=asdict) + "\n").encode()

    def save(self, path: Path) -> None:
        path.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: Path) -> Manifest:
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, data: bytes, path: Path | Location) -> Manifest:
        """Read a manifest's bytes. `path` is for messages."""
        try:
            # msgspec's own parser refuses NaN, and the escapes that stand for a file name that is not UTF-8.
            document = json.loads(data)
            version = msgspec.convert(document, _Versioned).clickprep_format_version
            if version <= MANIFEST_VERSION:
                # The figures are converted apart, so that damage in them leaves the rest readable.
                without_figures = document | {"statistics": {}, "transform": None, "damage": None}
                manifest = msgspec.convert(without_figures, cls)
                msgspec.convert(document.get("statistics", {}), dict)
                for name in manifest.files:
                    _require_inside(name)
                return _with_figures(manifest, document, version)
        except (ValueError, msgspec.ValidationError, RecursionError) as error:
            raise _unreadable(path, data, error) from None
        raise InputError(f"{path}: format version {version} is newer than this clickprep; upgrade it")

    @classmethod
    def find(cls, dataset: Path) -> Manifest | None:
        """The manifest of a dataset folder, if it has one."""
        path = dataset / MANIFEST_NAME
        return cls.load(path) if path.is_file() else None


def vocabulary_name(column: int) -> str:
    return f"vocabulary/cat_{column}.parquet"


def table_name(table: str) -> str:
    return f"tables/{table}.parquet"


def state_name(step: int) -> str:
    """Keyed steps are numbered in the order of the transform's features."""
    return f"state/{step}.parquet"


def carry_name(split: str) -> str:
    """The file lies outside the split's folder, since readers take every Parquet file in there for rows."""
    return f"carry/{split}.parquet"


def _with_figures(manifest: Manifest, document: dict[str, Any], version: int) -> Manifest:
    """Add the statistics, the transform and the findings in today's form, or else the reason why not."""
    try:
        document = document if version == MANIFEST_VERSION else upgraded_manifest(document)
        statistics = msgspec.convert(document.get("statistics", {}), Statistics)
        transform = msgspec.convert(document.get("transform"), StoredTransform | None)
        require_complete(statistics, transform)
        findings = msgspec.convert(document.get("findings", []), list[Finding])
    except BAD_DOCUMENT as error:
        return replace(manifest, damage=repr(error) if isinstance(error, LookupError) else str(error))
    inputs = document.get("inputs", [])
    return replace(manifest, inputs=inputs, statistics=statistics, transform=transform, findings=findings)


def _require_inside(name: str) -> None:
    # Overwriting deletes the listed files, so a list must not reach outside its dataset.
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts or b"\0" in os.fsencode(name):
        raise ValueError(f"{name!r} lies outside the dataset")


def _unreadable(path: Path | Location, data: bytes, error: Exception) -> InputError:
    """Tell a manifest of ours that is damaged from another program's file of the same name."""
    written = data.strip(b"\0")
    if not written:
        return DamagedManifestError(f"{path}: damaged (it is empty or all zeros, as after a power cut)")
    if _VERSION_KEY.encode() in written or _OPENING.startswith(written) or b"\0" * _SECTOR_BYTES in data:
        return DamagedManifestError(f"{path}: damaged ({error})")
    return InputError(f"{path}: not a clickprep manifest ({error}); move it away")


def read_model_sizes(path: Path) -> list[int]:
    """Give the cardinalities in a model_size.json, which has the largest id of each column."""
    try:
        return [int(largest) + 1 for largest in json.loads(path.read_bytes()).values()]
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{path}: expected the largest id of each column ({error})") from None
