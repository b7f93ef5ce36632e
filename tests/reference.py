"""The rules in plain Python, and a decoder for split-binary. Neither shares code with the product."""

import json
import math
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import yaml

SPLITS = ("train", "test", "validation")


def like_criteo(dense, **changes):
    """Keywords that treat a narrower log as Criteo's, for tests of something else than an own log's defaults."""
    rules = {"num_numerical": dense, "dense_log": True, "fit_on": "all", "format": "split-binary"}
    return rules | {"allow": "dense-lost,empty-split,misread,same-file,tokens-lost,trainer"} | changes


def make_rows(count, seed=0, dense=13, tokens=26):
    """Rows of text fields shaped like Criteo's, with gaps, negative values and many tied counts."""
    draw = random.Random(seed)

    def number():
        return draw.choice(["", "-1", "-3", str(draw.randrange(10)), str(draw.randrange(10**6))])

    def token(column):
        rank = int(draw.paretovariate(0.4)) % (3 + 20 * column)
        return "" if draw.random() < 0.15 else f"{(rank + 1) * 2654435761 % 2**32:08x}"

    return [
        [draw.choice("0001"), *(number() for _ in range(dense)), *(token(c) for c in range(tokens))]
        for _ in range(count)
    ]


def as_text(rows, separator="\t", newline="\n"):
    return "".join(separator.join(row) + newline for row in rows)


def write_log(path, rows, **style):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(as_text(rows, **style).encode())
    return path


def write_days(folder, days):
    for number, rows in enumerate(days):
        write_log(folder / f"day_{number}", rows)
    return folder


def ranked(rows, field, limit):
    """[(token, count)] in id order."""
    counts = Counter(row[field] for row in rows if row[field])
    return sorted(((t, n) for t, n in counts.items() if n >= limit), key=lambda e: (-e[1], e[0].encode()))


def encoded(rows, dense, limit, counted=None):
    """Each row as (label, *dense as float16, *ids)."""
    fields = range(1 + dense, len(rows[0]))
    ids = [
        {token: rank for rank, (token, _) in enumerate(ranked(rows[:counted], field, limit), 1)}
        for field in fields
    ]
    return [
        (
            int(row[0]),
            *(
                float(np.float16(np.float32(math.log(max(float(x) + 3, 1))))) if x else 0.0
                for x in row[1 : 1 + dense]
            ),
            *(known.get(row[field], 0) for known, field in zip(ids, fields, strict=True)),
        )
        for row in rows
    ]


def decoded(dataset, split):
    """The rows of a split-binary dataset, in the form of `encoded`."""
    spec = yaml.safe_load((dataset / "feature_spec.yaml").read_text())
    columns = [np.fromfile(dataset / split / "label.bin", np.uint8)]
    if width := len(spec["channel_spec"].get("numerical") or ()):
        columns += list(np.fromfile(dataset / split / "numerical.bin", np.float16).reshape(-1, width).T)
    for name in spec["channel_spec"].get("categorical") or ():
        columns.append(np.fromfile(dataset / split / name, spec["feature_spec"][name]["dtype"]))
    return list(zip(*(column.tolist() for column in columns), strict=True))


def vocabulary(dataset, column):
    table = pq.read_table(dataset / "vocabulary" / f"cat_{column}.parquet").to_pydict()
    assert table["id"] == list(range(1, len(table["id"]) + 1))
    return list(zip(table["token"], table["count"], strict=True))


def assert_follows_rules(dataset, rows, sizes, dense, limit, counted=None):
    """`sizes` are the rows of train and test. Train may be in any order."""
    expected, (train, test) = encoded(rows, dense, limit, counted), sizes
    assert sorted(decoded(dataset, "train")) == sorted(expected[:train])
    assert decoded(dataset, "test") == expected[train : train + test]
    assert decoded(dataset, "validation") == expected[train + test :]
    for column, field in enumerate(range(1 + dense, len(rows[0]))):
        assert vocabulary(dataset, column) == ranked(rows[:counted], field, limit)


def contents(dataset):
    """Every file's bytes, less what may differ between equal datasets: the manifest, names and paths."""
    dataset = Path(dataset)
    files = {p.relative_to(dataset).as_posix(): p.read_bytes() for p in dataset.rglob("*") if p.is_file()}
    listed = json.loads(files.pop("manifest.json"))["files"]
    assert set(listed) == set(files)
    spec = yaml.safe_load(files["feature_spec.yaml"])
    spec["metadata"].pop("original_columns", None)
    files.pop("bad_rows.jsonl", None)
    lists = {
        n: data.replace(bytes(dataset), b"") for n, data in files.items() if n.endswith("_file_list.txt")
    }
    return files | lists | {"feature_spec.yaml": spec}
