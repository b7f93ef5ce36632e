"""Making rows and datasets for tests."""

import numpy as np

from transcode.batch import Batch, MultiHot, Schema
from transcode.dataset import open_dataset
from transcode.formats.options import FormatOptions, InputOptions
from transcode.output.folder import Folder
from transcode.writer import DatasetWriter

SCHEMA = Schema.with_default_names(2, [5, 300, 70_000])


def random_batch(schema, rows, seed=0):
    """Dense values are logarithms of integers, which every layout holds. Ids include both extremes."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, 2, (rows, len(schema.labels))).astype(np.float32)
    dense = np.log(np.floor(2 ** random.uniform(0, 30, (rows, len(schema.dense))))).astype(np.float32)
    ids = []
    for slot in schema.slots:
        counts = random.integers(slot.min_hot, slot.max_hot + 1, rows)
        values = random.integers(0, slot.cardinality, counts.sum())
        values[:1], values[-1:] = 0, slot.cardinality - 1
        ids.append(values if slot.is_one_hot else MultiHot(values, np.cumsum([0, *counts])))
    weights = None if schema.weight is None else random.uniform(0, 9, rows).astype(np.float32)
    return Batch(labels, dense, tuple(ids), weights)


def rows_of(*batches):
    """In the form of the decoders."""

    def ids(column, row):
        return column.rows(row, row + 1).values if isinstance(column, MultiHot) else column[row : row + 1]

    def row_of(b, row):
        values = b.labels[row].tolist(), b.dense[row].tolist(), [ids(c, row).tolist() for c in b.ids]
        return values if b.weights is None else (*values, b.weights[row].item())

    return [row_of(batch, row) for batch in batches for row in range(len(batch))]


def as_stored(batch, format):
    if format != "split-binary":
        return batch
    return Batch(batch.labels, batch.dense.astype(np.float16).astype(np.float32), batch.ids)


def writer_for(folder, format, schema, rows, **options):
    return DatasetWriter(folder, Folder(folder), format, FormatOptions(**options), schema, rows)


def write(folder, format, schema, splits, step=1 << 20, **options):
    """Write batches by split, the last part first; returns the dataset's files."""
    writer = writer_for(
        folder, format, schema, {name: len(batch) for name, batch in splits.items()}, **options
    )
    pieces = []
    for part in reversed(writer.parts):
        starts = range(part.start, part.stop, step)
        pieces += writer.write_part(
            part, (splits[part.split].rows(at, min(at + step, part.stop)) for at in starts)
        )
    return writer.finish(pieces, {})


def read(path, split="train", **input_options):
    return rows_of(*open_dataset(path, input_options=InputOptions(**input_options)).batches(split))
