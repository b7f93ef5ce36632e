"""`load_bundle`: what `export` wrote, ready to score requests without PyTorch.

A bundle is a Triton model repository with one model. That model's version folder holds all that scoring needs, under
a manifest of its own, so it can be copied into another repository.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep.deployment.requests import parse_request
from clickprep.serving.transform import Transform
from clickprep_core.errors import InputError, require_extra
from clickprep_core.location import Location, local_path
from preproc.vocabulary.saved import require_checksums
from transcode.batch import Batch, Ids, MultiHot
from transcode.formats.ragged import padded
from transcode.manifest import BUNDLE_FORMAT, BUNDLED_MODEL, MANIFEST_NAME, Manifest
from transcode.mirror import Mirror
from transcode.output.folder import OpenedVersion

BUNDLE_VERSION = 1
GRAPH_NAME, WEIGHTS_NAME = "model.onnx", "model.onnx.data"
FILLER = -1  # pads the lists of a slot to one length in the graph's inputs
_MOST_IDS = 1 << 17  # of one slot in one run of the graph, which holds a vector for each


def load_bundle(path: str | Path) -> Bundle:
    """Open the folder or URL that `export` wrote, and check its files."""
    require_extra("serve", "onnxruntime")
    location = Location.of(path)
    folder = Mirror.of(location).fetch() if location.is_url else local_path(location)
    with OpenedVersion.of(folder).reading():
        manifest = Manifest.find(folder)
        if manifest and manifest.format == BUNDLE_FORMAT:
            return Bundle(folder / BUNDLED_MODEL)
        if manifest is None or GRAPH_NAME not in manifest.files:
            raise InputError(f"{location}: holds no bundle; name the output folder of `clickprep export`")
        return Bundle(folder)


class Bundle:
    """Gives rows the same scores as the checkpoint that it was exported from. Threads may share it."""

    transform: Transform
    labels: tuple[str, ...]  # the names of the columns that `predict` gives

    def __init__(self, folder: Path) -> None:
        import onnxruntime

        if not (folder / MANIFEST_NAME).is_file():
            raise InputError(f"{folder / MANIFEST_NAME}: is missing; export the bundle again")
        self.transform = Transform(folder)
        require_checksums(folder, self.transform.manifest, (GRAPH_NAME, WEIGHTS_NAME))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # requests run side by side instead
        self._session = onnxruntime.InferenceSession(
            str(folder / GRAPH_NAME), options, ["CPUExecutionProvider"]
        )
        metadata = json.loads(self._session.get_modelmeta().custom_metadata_map["clickprep"])
        if metadata["version"] > BUNDLE_VERSION:
            raise InputError(
                f"{folder}: bundle version {metadata['version']} is newer than this clickprep; upgrade it"
            )
        self.labels = tuple(metadata["labels"])

    def predict(self, rows: Any, shared: Mapping[Any, Any] | None = None) -> NDArray[np.float32]:
        """Score what `Transform.encode` takes, as [rows, labels]."""
        scores = self.scores_of(self.transform.encode(rows, shared))
        if not (is_finite := np.isfinite(scores).all(axis=1)).all():
            raise InputError(f"row {is_finite.argmin()}: a number is so large that its score overflows")
        return scores

    def predict_json(self, request: bytes | str) -> NDArray[np.float32]:
        """Score the body of a request to `clickprep serve`, within that server's limits."""
        return self.predict(*parse_request(request))

    def scores_of(self, batch: Batch) -> NDArray[np.float32]:
        step = max(_MOST_IDS // max(map(_longest, batch.ids), default=1), 1)
        scores = np.empty((len(batch), len(self.labels)), np.float32)
        for start in range(0, len(batch), step):
            rows = batch.rows(start, start + step)
            inputs = {ids_name(slot): _as_matrix(ids) for slot, ids in enumerate(rows.ids)}
            [scores[start : start + step]] = self._session.run(None, inputs | {"dense": rows.dense})
        return scores

    def __repr__(self) -> str:
        return f"Bundle({str(self.transform.folder)!r}, labels={self.labels})"


def ids_name(slot: int) -> str:
    return f"ids_{slot}"


def _longest(ids: Ids) -> int:
    return int(np.diff(ids.offsets).max(initial=1)) if isinstance(ids, MultiHot) else 1


def _as_matrix(ids: Ids) -> NDArray[np.int64]:
    matrix = padded(ids, _longest(ids), FILLER) if isinstance(ids, MultiHot) else ids[:, None]
    return matrix.astype(np.int64)
