"""Read datasets with the trainers' own readers, and print their rows by split as JSON.

Run it through `tests.readers`, with a format's name and its datasets' folders. A row is as in `decoders.py`.
"""

import json
import struct
import sys
from pathlib import Path

SPLITS = ("train", "validation", "test")


def read_npy(folder):
    """Use TorchRec's data pipe as dlrm_main.py does."""
    from torchrec.datasets.criteo import DAYS, InMemoryBinaryCriteoIterDataPipe

    stages = {"train": range(DAYS - 1), "val": [DAYS - 1], "test": [DAYS - 1]}
    for split, (stage, days) in zip(SPLITS, stages.items(), strict=True):
        paths = [[f"{folder}/day_{day}_{kind}.npy" for day in days] for kind in ("dense", "sparse", "labels")]
        rows = []
        for batch in InMemoryBinaryCriteoIterDataPipe(stage, *paths, batch_size=64, rank=0, world_size=1):
            sparse = batch.sparse_features
            ids = zip(*(sparse[key].values().view(-1, 1).tolist() for key in sparse.keys()), strict=True)  # noqa: SIM118
            rows += zip(batch.labels.view(-1, 1).tolist(), batch.dense_features.tolist(), ids, strict=True)
        yield split, rows


def read_fuxictr(folder):
    """Use FuxiCTR's loader on the config, as run_expid.py does. Ids are as stored."""
    from fuxictr.features import FeatureMap
    from fuxictr.pytorch.dataloaders import RankDataLoader
    from fuxictr.pytorch.layers import FeatureEmbedding
    from fuxictr.utils import load_dataset_config

    settings = load_dataset_config(str(folder), folder.name)
    data_folder = Path(settings["data_root"], settings["dataset_id"])
    features = FeatureMap(settings["dataset_id"], data_folder)
    features.load(str(data_folder / "feature_map.json"), settings)
    embedding = FeatureEmbedding(features, 2)
    dense = [name for name, entry in features.features.items() if entry["type"] == "numeric"]
    slots = [name for name in features.features if name not in dense]
    loaders = RankDataLoader(
        features, batch_size=64, shuffle=False, num_workers=0, **settings
    ).make_iterator()
    for split, loader in zip(SPLITS, loaders, strict=True):
        rows = []
        for batch in loader:
            embedded = embedding({name: batch[name] for name in features.features})
            assert embedded.shape[1:] == (features.num_fields, 2)
            for row in range(len(embedded)):
                labels, numbers = (
                    [batch[name][row].item() for name in role] for role in (features.labels, dense)
                )
                rows.append((labels, numbers, [batch[name][row].long().view(-1).tolist() for name in slots]))
        yield split, rows


def checked_examples(path):
    """Use the `tfrecord` package."""
    from tfrecord.reader import tfrecord_loader
    from tfrecord.writer import TFRecordWriter

    with path.open("rb") as file:  # its reader skips the CRCs, but its writer can compute them
        while head := file.read(8):
            assert file.read(4) == TFRecordWriter.masked_crc(head)
            payload = file.read(*struct.unpack("<Q", head))
            assert file.read(4) == TFRecordWriter.masked_crc(payload)
    return tfrecord_loader(str(path), None)


def read_tfrecord(folder):
    """Take the features as the ranking model does. Ids are as stored."""
    for split in SPLITS:
        rows = []
        for path in sorted(folder.glob(f"{split}/*.tfrecord")):
            for example in checked_examples(path):
                dense = [example[f"dense-feature-{number}"].item() for number in range(1, 14)]
                ids = [example[f"sparse-feature-{number}"].tolist() for number in range(14, len(example))]
                rows.append((example["label"].tolist(), dense, ids))
        yield split, rows


def read_examples(folder):
    """Give the records of the text stages, by file."""
    for path in folder.glob("*.tfrecord*"):
        examples = checked_examples(path)
        yield path.name, [{name: values.tolist() for name, values in each.items()} for each in examples]


if __name__ == "__main__":
    readers = {"npy": read_npy, "fuxictr": read_fuxictr, "tfrecord": read_tfrecord, "text": read_examples}
    read = readers[sys.argv[1]]
    print(json.dumps([dict(read(Path(folder))) for folder in sys.argv[2:]]))
