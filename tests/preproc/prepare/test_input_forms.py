"""Every ordinary form of a log gives the bytes of its clean form."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import clickprep
from tests.reference import as_text, contents, make_rows, vocabulary, write_days, write_log

ROWS = make_rows(300)
TEXT = as_text(ROWS).encode()
NAMES = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
LONG_NAMES = [
    "label",
    *(f"integer_feature_{n}" for n in range(1, 14)),
    *(f"categorical_feature_{n}" for n in range(1, 27)),
]


def with_dense(spell):
    return [[row[0], *map(spell, row[1:14]), *row[14:]] for row in ROWS]


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def parquet(rows, number=None, token=None, order=1, **options):
    columns = list(zip(*rows, strict=True))
    arrays = [
        pa.array([int(v) if v else None for v in own]).cast(number or pa.int32()) for own in columns[:14]
    ]
    arrays += [pa.array([v or None for v in own], token or pa.string()) for own in columns[14:]]
    pq.write_table(pa.table(arrays[::order], LONG_NAMES[::order]), data := io.BytesIO(), **options)
    return data.getvalue()


KAGGLE = {"readme.txt": b"About", "test.txt": as_text(row[1:] for row in ROWS).encode(), "train.txt": TEXT}
FORMS = {
    "gzip": gzip.compress(TEXT),
    "gzip in members": gzip.compress(TEXT[:1001]) + gzip.compress(TEXT[1001:]),
    "zstd in frames": b"".join(
        pa.compress(part, "zstd", asbytes=True) for part in (TEXT[:1001], TEXT[1001:])
    ),
    "bz2": bz2.compress(TEXT),
    "xz": lzma.compress(TEXT),
    "kaggle zip": zipped(KAGGLE | {"__MACOSX/._train.txt": b"\0"}),
    "kaggle tar.gz": tarred(KAGGLE),
    "gzip in zip": zipped({"log.gz": gzip.compress(TEXT)}),
    "parquet": parquet(ROWS),
    "parquet of other types": parquet(ROWS, pa.float64(), pa.large_string(), order=-1, row_group_size=7),
    "parquet of text": parquet(ROWS, pa.string(), pa.dictionary(pa.int32(), pa.string())),
    "parquet with spaces and quotes": parquet([[*row[:14], *(f' "{f}" ' for f in row[14:])] for row in ROWS]),
    "comma": as_text(ROWS, ","),
    "semicolon": as_text(ROWS, ";"),
    "pipe": as_text(ROWS, "|"),
    "header": as_text([NAMES, *ROWS], ","),
    "header in other case": as_text([[name.swapcase() for name in NAMES], *ROWS]),
    "header in other order": as_text(row[::-1] for row in [LONG_NAMES, *ROWS]),
    "header of positions": as_text([map(str, range(40)), *ROWS], ","),
    "title": "Clicks, December 2014\n\n" + as_text([NAMES, *ROWS], ","),
    "padded title": as_text([["Export"] + [""] * 39, [""] * 40, NAMES, *ROWS], ";"),
    "id column": as_text([["Id", *NAMES], *([str(at), *row] for at, row in enumerate(ROWS))], ","),
    "index column": as_text([["", *NAMES], *([str(at), *row] for at, row in enumerate(ROWS))], ","),
    "trailing separator": as_text([[*row, ""] for row in [NAMES, *ROWS]], ","),
    "quotes": as_text([[f'"{field}"' for field in row] for row in [NAMES, *ROWS]], ","),
    "crlf": as_text(ROWS, newline="\r\n"),
    "cr": as_text(ROWS, newline="\r"),
    "bom": "\ufeff" + as_text(ROWS),
    "bom and header": "\ufeff" + as_text([NAMES, *ROWS]),
    "utf-16": as_text([NAMES, *ROWS], newline="\r\n").encode("utf-16"),
    "utf-16 without bom": as_text(ROWS).encode("utf-16-be"),
    "gzip of utf-16": gzip.compress(as_text(ROWS).encode("utf-16")),
    "blank lines": "\n" + as_text(ROWS, newline="\n \n"),
    "no last newline": TEXT[:-1],
    "spaces": as_text(ROWS, " , ", " \n"),
    "floats": as_text(with_dense(lambda field: field and field + ".0")),
    "exponents": as_text(with_dense(lambda field: field and f"{int(field):.6E}")),
    "decimal commas": as_text(with_dense(lambda field: field and field + ",0"), ";"),
    "quoted decimal commas": as_text(with_dense(lambda field: field and f'"{field},00"'), ","),
    **{
        f"missing as {word}": as_text(with_dense(lambda f, w=word: f or w))
        for word in ("NA", "NaN", "null", "\\N")
    },
    "float labels": as_text([row[0] + ".0", *row[1:]] for row in ROWS),
    "word labels": as_text([["False", "true"][int(row[0])], *row[1:]] for row in ROWS),
    "trimmed": "\n".join("\t".join(row).rstrip("\t") for row in ROWS),
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clean")
    clickprep.prepare(write_log(folder / "log", ROWS), folder / "dataset", frequency_limit=2)
    return contents(folder / "dataset")


@pytest.mark.parametrize("form", FORMS)
def test_form(prepare, clean, tmp_path, form):
    (tmp_path / "day_0").write_bytes(FORMS[form] if isinstance(FORMS[form], bytes) else FORMS[form].encode())
    assert contents(prepare(tmp_path / "day_0")) == clean


@pytest.mark.parametrize(
    ("separator", "stated"), [("::", "::"), ("→", "→"), (" ", "space"), ("\x01", "\x01")]
)
def test_given_separator(prepare, clean, tmp_path, separator, stated):
    assert (
        contents(prepare(write_log(tmp_path / "log", ROWS, separator=separator), separator=stated)) == clean
    )


@pytest.mark.usefixtures("each_parquet_reader")
def test_parquet_days_as_criteo_publishes_them(prepare, tmp_path):
    parts = [
        parquet(ROWS[:50]),
        parquet(ROWS[50:200], pa.float32(), order=-1, row_group_size=9),
        parquet(ROWS[200:], pa.int64()),
    ]
    for name, data in zip(("15/part-0", "15/part-1", "16/part-0"), parts, strict=True):
        path = tmp_path / "download" / "data" / f"day=2015-02-{name}.snappy.parquet"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.with_name("_SUCCESS").touch()
        path.with_name(f".{path.name}.crc").write_bytes(b"crc")
    pq.write_table(pq.read_table(io.BytesIO(parts[0]))[:0], path.with_name("part-1.snappy.parquet"))
    (tmp_path / "download" / "README.md").write_text("About")
    expected = prepare(write_days(tmp_path / "text", [ROWS[:200], ROWS[200:]]))
    assert contents(prepare(tmp_path / "download")) == contents(expected)


def test_kaggle_folder_names_what_it_leaves_out(prepare, clean, tmp_path, notices):
    (tmp_path / "dac").mkdir()
    for name, data in KAGGLE.items():
        (tmp_path / "dac" / name).write_bytes(data)
    dataset = prepare(tmp_path / "dac")
    assert contents(dataset) == clean
    assert "left out what does not look like a log: readme.txt" in notices.text
    assert "test.txt: left out, as it has no labels" in notices.text
    manifest = json.loads(
        (prepare(tmp_path / "dac" / "test.txt", vocabulary=dataset) / "manifest.json").read_text()
    )
    assert (manifest["labelled"], manifest["rows"]) == (False, {"train": 0, "test": 300, "validation": 0})


def test_padding_is_announced(prepare, tmp_path, notices):
    (tmp_path / "log").write_text(FORMS["trimmed"])
    prepare(tmp_path / "log")
    assert "trailing separators were stripped" in notices.text


def test_tokens_stay_text(prepare, tmp_path):
    tokens = ["00123456", "123456", "12e34567", "NA", "\\N", '5" disk', '"a" b', "x" * 300_000]
    rows = [["1", "2", token] for token in [*tokens, '"say ""hi"", then, go"', '" padded "']]
    dataset = prepare(
        write_log(tmp_path / "log", rows, separator=","), num_numerical=1, frequency_limit=1, fit_on="all"
    )
    assert {token for token, _ in vocabulary(dataset, 0)} == {*tokens, 'say "hi", then, go', "padded"}


@pytest.mark.parametrize("kind", [pa.int64(), pa.uint8(), pa.float64(), pa.decimal128(5)])
@pytest.mark.usefixtures("each_parquet_reader")
def test_parquet_integers_are_their_decimal_text(prepare, tmp_path, kind):
    values = pa.array([10, None, 9, 0, 10], pa.int8()).cast(kind)
    pq.write_table(pa.table({"label": [True, False, True, False, False], "C1": values}), tmp_path / "log")
    assert vocabulary(prepare(tmp_path / "log", frequency_limit=1, fit_on="all"), 0) == [
        ("10", 2),
        ("0", 1),
        ("9", 1),
    ]


OWN_NAMES = ["id", "site", "click", "C14", "price", "app-id", "C20"]
OWN_ROWS = [
    [str(at), row[2], row[0], row[3], row[1], row[4], row[5]]
    for at, row in enumerate(make_rows(200, 1, 1, 4))
]


@pytest.mark.parametrize(
    "roles",
    [
        {"label": "click", "numerical": "price", "ignore": "id"},
        {"label": "CLICK", "numerical": [4], "categorical": "C20,site,C14,app-id"},
        {"label": "2", "numerical": "4", "categorical": "1,3,5-6"},
        {"numerical": "price", "categorical": "site,C14,app-id-C20"},
    ],
)
def test_own_columns(prepare, tmp_path, roles):
    plain = write_log(tmp_path / "plain", make_rows(200, 1, 1, 4))
    dataset = prepare(write_log(tmp_path / "own.csv", [OWN_NAMES, *OWN_ROWS], separator=","), **roles)
    assert contents(dataset) == contents(prepare(plain, num_numerical=1))
    names = yaml.safe_load((dataset / "feature_spec.yaml").read_text())["metadata"]["original_columns"]
    assert names == {
        "label": ["click"],
        "numerical": ["price"],
        "categorical": ["site", "C14", "app-id", "C20"],
    }


def test_unclear_roles_give_a_recipe_that_works(prepare, refusal, tmp_path):
    names = [*OWN_NAMES[:5], "yes", "a: [b]"]
    log = write_log(tmp_path / "own.csv", [names, *OWN_ROWS], separator=",")
    message, recipe = refusal(log).split("\n\n")
    assert message.startswith("own.csv: cannot tell what column 'site' holds")
    (tmp_path / "recipe.yaml").write_text(recipe)
    schema = clickprep.open_dataset(prepare(log, recipe=tmp_path / "recipe.yaml")).schema
    assert (schema.labels, schema.dense) == (("click",), ("price",))
    assert [slot.name for slot in schema.slots] == ["site", "C14", "yes", "a: [b]"]


def test_files_may_order_their_columns_differently(prepare, tmp_path):
    table, roles = [OWN_NAMES, *OWN_ROWS], {"label": "click", "numerical": "price", "allow": "same-file"}
    same = prepare(write_days(tmp_path / "same", [table, table]), **roles)
    assert contents(
        prepare(write_days(tmp_path / "other", [table, [r[::-1] for r in table]]), **roles)
    ) == contents(same)
    assert contents(prepare(write_days(tmp_path / "bare", [table, OWN_ROWS]), **roles)) == contents(same)


@pytest.mark.parametrize("has_header", [True, False])
def test_new_logs_follow_the_saved_columns(prepare, tmp_path, has_header):
    table = [OWN_NAMES, *OWN_ROWS] if has_header else OWN_ROWS
    fitted = prepare(
        write_log(tmp_path / "old", table), label=2, numerical=4, ignore=0, split="0,1,0", fit_on="all"
    )
    unlabelled = [row[:2] + row[3:] for row in table]
    for number, new in enumerate([table, unlabelled, *[[row[::-1] for row in unlabelled]] * has_header]):
        found = contents(prepare(write_log(tmp_path / f"new-{number}", new), vocabulary=fitted))
        assert [name for name, data in contents(fitted).items() if found[name] != data] == [
            "test/label.bin"
        ] * (number > 0)


def test_the_output_may_lie_beneath_the_input(prepare, clean, tmp_path):
    write_log(tmp_path / "logs" / "log", ROWS)
    for name in ("first", "first", "second"):
        clickprep.prepare(tmp_path / "logs", tmp_path / "logs" / name, frequency_limit=2, overwrite=True)
        assert contents(tmp_path / "logs" / name) == clean
