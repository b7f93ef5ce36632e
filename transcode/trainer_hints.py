"""What each format's trainer must be told about a finished dataset."""

from __future__ import annotations

import glob
import json
import shlex
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from clickprep_core.errors import printable
from clickprep_core.location import Location, local_path
from feature_spec.model import SPEC_SUFFIXES
from transcode.batch import table_owners
from transcode.dataset import Dataset, open_dataset
from transcode.formats.registry import FORMATS
from transcode.formats.side_files import CONFIG_NAME, FEATURE_MAP_NAME
from transcode.manifest import Manifest
from transcode.mirror import Mirror

_CRITEO_SHAPE = (13, 26)  # dense and categorical features
_FEWEST_BATCH_ROWS, _MOST_BATCH_ROWS, _FEWEST_STEPS = 128, 16384, 2000


def trainer_hint(output: str | Path) -> str:
    """Word the flags or settings for the trainer of a dataset's folder or URL, as lines for a terminal."""
    if (location := Location.of(output)).is_url:
        mirror = Mirror.of(location)
        with mirror.fresh_copy(lambda name: name.endswith((*SPEC_SUFFIXES, FEATURE_MAP_NAME))) as copy:
            lines = _hint(copy.folder, str(copy.url))
        lines += ["if it reads only local files, copy or mount the dataset first"] if lines else []
    else:
        lines = _hint(local_path(output), None)
    return "\n  ".join(map(printable, lines)) + "\n" if lines else ""


def _hint(folder: Path, url: str | None) -> list[str]:
    """Of a dataset at a URL, `folder` holds no rows."""
    manifest = Manifest.find(folder)
    has_trainer = manifest is not None and manifest.format in FORMATS and FORMATS[manifest.format].trainer
    return trainer_settings(replace(open_dataset(folder), url=url)) if has_trainer else []


def trainer_settings(dataset: Dataset) -> list[str]:
    """Give the lines for a dataset that clickprep wrote. The first names the trainer."""
    if (trainer := FORMATS[dataset.format].trainer) is None:
        return []
    first, *rest = _HINTS[trainer](dataset)
    return [f"{trainer}: {first}", *rest]


def _nvidia_dlrm(dataset: Dataset) -> Iterable[str]:
    yield f"table sizes are in {dataset.spec.path.name}"
    flags = ["--dataset", _place(dataset), "--feature_spec", dataset.spec.path.name]
    yield shlex.join(["python", "-m", "dlrm.scripts.main", *flags])


def _hugectr(dataset: Dataset) -> Iterable[str]:
    yield f"`{shlex.join(['clickprep', 'inspect', _place(dataset)])}` prints all of its DataReaderParams"
    yield f"slot_size_array={_cardinalities(dataset)}"
    yield from unshared_tables_note(dataset)


def unshared_tables_note(dataset: Dataset) -> Iterable[str]:
    """Warn of slots that share a vocabulary, if offsets are in the keys or HugeCTR's Parquet reader adds them."""
    slots, owners = dataset.schema.slots, table_owners(dataset.schema.slots)
    names = [slot.name for slot, owner in zip(slots, owners, strict=True) if owners.count(owner) > 1]
    if names and (dataset.format_options.slot_offsets or FORMATS[dataset.format].hugectr_reader == "Parquet"):
        yield f"Each slot gets an offset of its own, so those that share a vocabulary share no rows: {', '.join(names)}"


def _torchrec(dataset: Dataset) -> Iterable[str]:
    yield "flags for dlrm_main.py"
    options = dataset.manifest.format_options if dataset.manifest else {}
    source = "synthetic_multi_hot" if options.get("multi_hot_sizes") else "in_memory_binary"
    sizes = ",".join(map(str, _cardinalities(dataset)))
    flags = [f"--{source}_criteo_path", _place(dataset), "--num_embeddings_per_feature", sizes]
    # At its default, plain SGD with a rate of 15, it learns nothing.
    yield f"{shlex.join(flags)} --adagrad --learning_rate 0.005 --batch_size {_batch_rows(dataset)}"
    if options.get("multi_hot_sizes"):
        yield "its multi-hot loader needs numpy<2.3"
    test, validation = _rows(dataset, "test"), _rows(dataset, "validation")
    if validation - test not in (0, 1):
        yield f"it halves day 23, though that holds {validation:,} rows of validation and {test:,} of test"
    yield from _shape_note(dataset)


def _tensorflow_ranking(dataset: Dataset) -> Iterable[str]:
    yield "a command for tf-models-official 2.20; ids are stored plus one, so tables are one larger"
    evaluated = "validation" if _rows(dataset, "validation") else "test"
    train_rows, evaluated_rows = _rows(dataset, "train"), _rows(dataset, evaluated)
    # Its reader drops a short last batch, so evaluation takes equal batches that leave almost no row over.
    train_batch = min(_batch_rows(dataset), train_rows) or 1
    steps, evaluated_steps = train_rows // train_batch or 1, -(-evaluated_rows // _MOST_BATCH_ROWS) or 1

    def data(split: str, batch_rows: int) -> dict[str, object]:
        files = f"{glob.escape(_place(dataset))}/{split}/*.tfrecord"
        # Each shard repeats its own files, so shards of unequal size would repeat some rows and miss others.
        return {"input_path": files, "global_batch_size": batch_rows, "num_shards_per_host": 1}

    task = {
        "use_tf_record_reader": True,
        "train_data": data("train", train_batch),
        "validation_data": data(evaluated, evaluated_rows // evaluated_steps or 1),
        "model": {
            "num_dense_features": len(dataset.schema.dense),
            "vocab_sizes": [size + 1 for size in _cardinalities(dataset)],
            "use_multi_hot": True,
            "multi_hot_sizes": [slot.max_hot for slot in dataset.schema.slots],
            "use_partial_tpu_embedding": False,  # or small tables become layers that refuse sparse input
        },
    }
    # One pass over train. The embeddings' schedule has about the proportions of the default, which is Terabyte's.
    schedule = {"warmup_steps": steps // 32 + 1, "decay_start_steps": steps // 4, "decay_steps": steps // 8}
    trainer = {
        "train_steps": steps,
        "validation_interval": steps,
        "validation_steps": evaluated_steps,
        "optimizer_config": {"lr_config": schedule},
    }
    mode = "eval" if not train_rows else "train_and_eval" if evaluated_rows else "train"
    settings = json.dumps({"task": task, "trainer": trainer}, ensure_ascii=False)
    flags = ["--mode", mode, "--model_dir", "ranking_model", "--params_override", settings]
    yield f"TF_USE_LEGACY_KERAS=1 python -m official.recommendation.ranking.train {shlex.join(flags)}"
    yield from _shape_note(dataset)


def _fuxictr(dataset: Dataset) -> Iterable[str]:
    feature_map = json.loads((dataset.folder / FEATURE_MAP_NAME).read_bytes())
    dataset_id = feature_map["dataset_id"]
    yield f"table sizes are in {FEATURE_MAP_NAME}; version 2.3.9 trains with numpy<2, scikit-learn<1.5 and polars<2"
    yield f"copy {_place(dataset)}/{CONFIG_NAME} to the model's config folder"
    yield f"in model_config.yaml, set dataset_id: {json.dumps(dataset_id, ensure_ascii=False)}"
    entries = (item for feature in feature_map["features"] for item in feature.items())
    specs = [
        {"name": name, "feature_encoder": None} for name, entry in entries if entry["type"] == "sequence"
    ]
    if specs:
        yield "sequences are averaged, but a model such as DIN needs the items of those that it attends to"
        yield f"for those, also set feature_specs: {json.dumps(specs, ensure_ascii=False)}"
    if not _rows(dataset, "validation"):
        yield f"there are no validation rows, which it needs to train; set valid_data in {CONFIG_NAME}"


def _place(dataset: Dataset) -> str:
    return dataset.place_of(dataset.folder)


def _rows(dataset: Dataset, split: str) -> int:
    return dataset.manifest.rows.get(split, 0) if dataset.manifest else 0


def _batch_rows(dataset: Dataset) -> int:
    """Choose a power of two that leaves one pass over train enough steps to learn."""
    rows = min(max(_rows(dataset, "train") // _FEWEST_STEPS, _FEWEST_BATCH_ROWS), _MOST_BATCH_ROWS)
    return 1 << (rows.bit_length() - 1)


def _cardinalities(dataset: Dataset) -> list[int]:
    return [slot.cardinality for slot in dataset.schema.slots]


def _shape_note(dataset: Dataset) -> Iterable[str]:
    shape = len(dataset.schema.dense), len(dataset.schema.slots)
    if shape != _CRITEO_SHAPE:
        yield "its reader expects {} dense and {} categorical features; change those to {} and {}".format(
            *_CRITEO_SHAPE, *shape
        )


_HINTS: dict[str, Callable[[Dataset], Iterable[str]]] = {
    "NVIDIA's DLRM": _nvidia_dlrm,
    "HugeCTR": _hugectr,
    "TorchRec": _torchrec,
    "TensorFlow Models": _tensorflow_ranking,
    "FuxiCTR": _fuxictr,
}
