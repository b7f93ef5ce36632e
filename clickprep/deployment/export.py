"""`export`: from a dataset's transform and a checkpoint to a bundle."""

from __future__ import annotations

import shutil
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np

from clickprep.deployment.bundle import BUNDLE_VERSION, Bundle
from clickprep.serving.transform import Transform
from clickprep.synthetic.rows import SyntheticRows
from clickprep.trainer.checkpoint import checkpoint_file
from clickprep.trainer.predicting import Model, load_model
from clickprep_core.checksum import Checksum
from clickprep_core.errors import ClickprepError, InputError, require_extra
from clickprep_core.location import Location
from clickprep_core.machine import format_size
from clickprep_core.progress import log
from preproc.vocabulary.saved import require_checksums
from transcode.fingerprint import fingerprint_of
from transcode.manifest import BUNDLE_FORMAT, BUNDLED_MODEL, FITTED_FOLDERS, MANIFEST_NAME, Manifest
from transcode.output import sink_at

_MODEL_NAME = BUNDLED_MODEL.partition("/")[0]
_CHECKED_ROWS = 256
_TOLERANCE = 1e-4  # of a probability, or of a number's deviation; sums of float32 depend on their order
_TRITON_CONFIG = """backend: "python"
max_batch_size: 0
input [{{ name: "request", data_type: TYPE_STRING, dims: [1] }}]
output [
  {{ name: "scores", data_type: TYPE_FP32, dims: [-1, {labels}] }},
  {{ name: "labels", data_type: TYPE_STRING, dims: [{labels}] }}
]
instance_group [{{ kind: KIND_CPU, count: 1 }}]
"""


def export(
    dataset: str | Path,
    checkpoint: str | Path,
    output: str | Path,
    *,
    overwrite: bool = False,
    sync: bool = True,
) -> Manifest:
    """Write the transform of `dataset` and the model of `checkpoint` to the folder or URL `output`.

    The bundle holds no rows. It is published only if it gives the checkpoint's scores.
    """
    require_extra("serve", "onnx", "onnxruntime")
    transform, sink, source = Transform(dataset), sink_at(output, sync=sync), checkpoint_file(str(checkpoint))
    model = load_model(source, transform)
    sink.require_apart([Location.of(dataset) / MANIFEST_NAME, Location(str(source))])
    if others := [name for name in sink.published() if not name.startswith((_MODEL_NAME, MANIFEST_NAME))]:
        raise InputError(
            f"{sink} holds a dataset, with {others[0]}, and no bundle; choose another output folder"
        )
    identity = transform.manifest.to_bytes().decode(), Checksum.of_file(source).crc32, source.stat().st_size
    fingerprint = fingerprint_of(BUNDLE_VERSION, *identity)
    with sink.holding(fingerprint, overwrite=overwrite) as finished:
        if finished:
            return finished
        _write_model(transform, model, fingerprint, folder := sink.staging / BUNDLED_MODEL)
        (folder.parent / "config.pbtxt").write_text(_TRITON_CONFIG.format(labels=len(model.labels)))
        difference = _largest_difference(Bundle(folder), model, source)
        manifest = Manifest("export", fingerprint, BUNDLE_FORMAT, {}, _checksums(sink.staging))
        sink.commit(manifest)
    size = format_size(manifest.size)
    log.info(
        f"wrote {sink} ({size}); its scores of {_CHECKED_ROWS} rows are within {difference:.1g} of the checkpoint's"
    )
    return manifest


def _write_model(transform: Transform, model: Model, fingerprint: str, folder: Path) -> None:
    """Write a folder as `fit` does, with the graph and Triton's entry point in it."""
    from clickprep.deployment.onnx_graph import write_graph  # only now is the extra known to be there

    origin = transform.manifest
    fitted = [name for name in origin.files if name.startswith(FITTED_FOLDERS)]
    folder.mkdir(parents=True)
    for name in fitted:
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(transform.folder / name, folder / name)
    require_checksums(folder, origin, fitted)
    write_graph(model.network, len(transform.schema.dense), folder)
    (folder / "model.py").write_bytes((files("clickprep.deployment") / "triton_model.py").read_bytes())
    manifest = replace(origin.without_rows(), fingerprint=fingerprint, files=_checksums(folder), inputs=[])
    manifest.save(folder / MANIFEST_NAME)


def _checksums(folder: Path) -> dict[str, Checksum]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): Checksum.of_file(path) for path in paths}


def _largest_difference(bundle: Bundle, model: Model, checkpoint: Path) -> float:
    """Compare the scores of random rows, whose ids come from all of each table."""
    rows = SyntheticRows(bundle.transform.schema, {"test": _CHECKED_ROWS}, seed=0, alpha=None)
    batch = next(rows.batches("test", _CHECKED_ROWS, 0, _CHECKED_ROWS))
    expected, deviations = model.predict(batch), [target.deviation for target in model.network.layout.targets]
    if not np.isfinite(expected).all():
        raise InputError(f"{checkpoint}: its scores are NaN or infinite; train the model again")
    differences = np.abs(bundle.scores_of(batch) - expected) / np.maximum(deviations, np.abs(expected))
    if not (largest := float(differences.max())) <= _TOLERANCE:
        raise ClickprepError(f"the ONNX model's scores differ from those of {checkpoint} by {largest:.2g}")
    return largest
