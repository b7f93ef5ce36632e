"""Whatever the text and however little room there is, the bytes and messages are the local engine's."""

import gzip
import random
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clickprep
from clickprep_core.checks import CHECK_NAMES
from clickprep_core.text.dialect import MAX_LINE_BYTES
from preproc.shuffle import permutation
from preproc.summary import summarize
from tests.reference import as_text, contents, like_criteo, make_rows, write_days, write_log

pytestmark = pytest.mark.torch

NUMBERS = [
    "",
    "0",
    "7",
    "-1",
    "-3",
    "-0",
    "007",
    "-16",
    "-17",
    "99999999",
    "-9999999",
    "123456789",
    "2.5",
    "NA",
]
NOT_NUMBERS = ["-", "1-", "--1", "1/", "1:", "1e999", "\x7f", "1\x7f"]
TOKENS = ["", "a", "b", "ab", "abcdefgh", "abcdefghi", "abcdefgh" * 2, "abcdefgh" * 5 + "x", "~" * 9, "\x7f"]
ODD_TOKENS = ["a b", " a", '"a"', "é", "a\x00", "a\r", "\U0010ffff" * 3]


def outcome(inputs, output, **options):
    try:
        manifest = clickprep.prepare(inputs, output, **options)
    except clickprep.InputError as error:
        return str(error)
    skipped = output / "bad_rows.jsonl"
    return contents(output), manifest.statistics, manifest.inputs, skipped.exists() and skipped.read_text()


@pytest.fixture
def compare(device, tmp_path):
    def prepare_both(inputs, memory=None, **options):
        """The torch engine's manifest, or its message."""
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        placement = {
            "engine": "torch",
            "device": device,
            "workers": 3,
            "conf": memory and {"device_memory": memory},
        }
        ours = outcome(inputs, folder / "ours", **placement, **options)
        assert ours == outcome(inputs, folder / "local", workers=1, **options)
        return ours if isinstance(ours, str) else clickprep.Manifest.find(folder / "ours")

    return prepare_both


@given(seed=st.integers(0, 10**6))
def test_random_logs(compare, tmp_path, seed):
    draw = random.Random(seed)
    dense, tokens = draw.choice([(0, 2), (1, 1), (3, 4), (2, 0)])
    words = draw.sample(TOKENS, 4) + [
        f"{draw.randrange(10**8):x}" * draw.choice([1, 1, 3]) for _ in range(40)
    ]
    numbers = draw.sample(NUMBERS, 3) + [str(draw.randrange(10 ** draw.randrange(1, 5))) for _ in range(30)]
    rows = [
        [draw.choice("01"), *draw.choices(numbers, k=dense), *draw.choices(words, k=tokens)]
        for _ in range(draw.randrange(150, 500))
    ]
    for row in draw.sample(rows[120:], draw.choice([0, 1, 3])):
        at = draw.randrange(len(row))
        row[at] = draw.choice(ODD_TOKENS if at > dense else NOT_NUMBERS if at else ["2", "1.0", "true", ""])
    if draw.random() < 0.3:
        rows.insert(draw.randrange(120, len(rows)), draw.choice([[""], [""] * len(rows[0]), rows[0] * 2]))
    separator = draw.choice(["\t", ",", "|", "::"])
    text = as_text(rows, separator, draw.choice(["\n", "\r\n"])).encode()[: draw.choice([None, None, -1])]
    (tmp_path / "log").write_bytes(draw.choice([bytes, gzip.compress])(text))
    compare(
        tmp_path / "log",
        draw.choice(["400kB", "4MB", None]),
        separator=separator,
        header=False,
        num_numerical=dense,
        allow=CHECK_NAMES,
        frequency_limit=draw.choice([1, 4]),
        max_cardinality=draw.choice([None, 1, 20]),
        fit_on=draw.choice(["all", "train"]),
        dense_log=draw.random() < 0.8,
        dense_offset=draw.choice([3, 1, 0.5]),
        dense_missing=draw.choice(["zero", "log-offset"]),
        on_bad_row=draw.choice(["fail", "skip", "skip"]),
        max_bad_share=0.1,
        format=draw.choice(["split-binary", "raw"]),
        seed=seed,
    )


@pytest.mark.parametrize("number", NOT_NUMBERS)
def test_what_only_looks_like_an_integer_is_refused(compare, tmp_path, number):
    log = write_log(tmp_path / "log", [["0", "1", "a"]] * 20 + [["0", number, "a"]])
    assert compare(log, **like_criteo(1)).startswith(f"{log}:21: column 1:")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_plain_text_stays_on_the_device(compare, tmp_path, newline):
    rows = [["1", number, token] for number in NUMBERS for token in TOKENS]
    manifest = compare(
        write_log(tmp_path / "log", rows, newline=newline), **like_criteo(1), frequency_limit=1
    )
    assert manifest.shared_reader_rows == 0


def test_the_summary_gives_the_shared_reader_s_share(compare, tmp_path):
    days = [make_rows(100, seed, dense=1, tokens=2) for seed in range(4)]
    days[1][50][2] = "two words"
    manifest = compare(write_days(tmp_path / "logs", days), **like_criteo(1))
    assert "25.0% of the rows went through the shared reader" in summarize(manifest, "out", 1)


def test_a_missing_last_newline_sends_only_the_end_to_the_shared_reader(compare, tmp_path):
    (tmp_path / "log").write_text(f"0\t1\t{'a' * 96}\n" * 100_000 + f"1\t2\t{'b' * 96}")
    assert 0 < compare(tmp_path / "log", "1GB", **like_criteo(1)).shared_reader_rows < 40_000


def test_a_line_beyond_the_limit_is_refused_though_the_window_holds_it(compare, tmp_path):
    log = write_log(tmp_path / "log", [["0", "1", "a"]] * 200_000 + [["0", "1", "a" * MAX_LINE_BYTES]])
    assert compare(log, "2GB", **like_criteo(1)) == f"{log}:200001: the line is longer than 8 MiB, the limit"


def test_ids_of_every_width(compare, tmp_path):
    sizes = [1, 125, 126, 255, 256, 257, 32_765, 32_766, 32_768, 32_769, 70_000]
    rows = [["0", *(f"{row % size:x}" for size in sizes)] for row in range(70_000)]
    compare(write_log(tmp_path / "log", rows), **like_criteo(0), frequency_limit=1)


@pytest.mark.parametrize("prefix", ["", "https://example.org/item/"], ids=["short", "long"])
def test_more_distinct_tokens_than_fit_on_the_device(compare, tmp_path, prefix):
    draw = random.Random(0)
    rows = [["0", f"{prefix}{draw.randrange(20_000):x}"] for _ in range(20_000)]
    log = write_log(tmp_path / "log", rows)
    manifest = compare(log, "2MB", **like_criteo(0), frequency_limit=1, max_cardinality=9000)
    assert manifest.statistics["tokens"][0]["distinct"] > 12_000
    clickprep.prepare(log, tmp_path / "fitted", **like_criteo(0), frequency_limit=2)
    compare(log, "2MB", vocabulary=tmp_path / "fitted")


@pytest.mark.parametrize(("first", "rows"), [(0, 0), (0, 1), (0, 1000), (990, 1000), (2**32, 4_373_472_329)])
def test_positions(device, first, rows):
    import torch

    from preproc.engines.torch.shuffle import positions_of

    found = positions_of(range(first, first + 2000), rows, 7, torch.device(device.replace("gpu", "cuda")))
    assert found.tolist() == permutation.positions_of(np.arange(first, first + 2000), rows, 7).tolist()
