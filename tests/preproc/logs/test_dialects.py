"""Text as users have it gives the clean file's dataset, by role flags and by a feature recipe, however it is cut."""

import gzip
import json

import pyarrow.parquet as pq
import pytest

import clickprep
from tests.preproc.logs.small_log import BOTH_WAYS, CLEAN, FLAGS, NAMES, ROWS, as_csv, changed, grouped, saved
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.reference import as_text, contents, make_rows, vocabulary

BROKEN = changed(3, lambda note: f'{note}\n1,2,t9,x\n\n"so" on' if note == "n2" else note)
FORMS = {
    "commas in a list": (as_text(changed(3, lambda _: "1,0,1,1,0,1")), {}),
    "pipes in a list": (as_csv(changed(3, lambda _: "1|2|3|4|5|6|7")), {}),
    "colons": (as_text([NAMES, *ROWS], "::"), {}),
    "hive": (as_text(changed(3, lambda _: "4,5,6,7,8"), "\x01"), {}),
    "spaces": (as_text([NAMES, *ROWS], " "), {}),
    "aligned": (as_text([[f"{field or 'NA':>10}" for field in row] for row in [NAMES, *ROWS]], " "), {}),
    "hexadecimal escape": (as_text([NAMES, *ROWS], "\x1f"), {"separator": "\\x1F"}),
    "octal escape": (as_text([NAMES, *ROWS], "\x02"), {"separator": "\\002"}),
    "header as a comment": ("# " + CLEAN, {}),
    "spaced header as a comment": ("# " + as_text([NAMES, *ROWS], " "), {}),
    "a number among the names": (
        CLEAN.replace("note", "note,2024", 1).replace(",n", ",x,n").replace(",x,note", ",note"),
        {"ignore": "note,2024"},
    ),
    "line breaks": (as_csv(BROKEN), {}),
    "line breaks and CRLF": (as_csv(BROKEN, lineterminator="\r\n"), {}),
    "line breaks in gzip": (gzip.compress(as_csv(BROKEN, delimiter="\t").encode()), {}),
    "backslashes": (as_text(changed(3, lambda _: r'"a \", b \\"'), ","), {}),
    "no quoting": (as_text(changed(3, lambda note: '"so on' if note == "n1" else note)), {}),
    "missing": (as_csv(changed(1, lambda bid: bid or "-")), {"missing": ["?", "-"]}),
    "missing as a number": (as_csv(changed(1, lambda bid: bid or "-999")), {"missing": -999}),
    "thousands commas": (as_csv(grouped(",")), {}),
    "thousands dots": (as_text(grouped(".", ","), ";"), {}),
    "thousands spaces": (as_text(grouped("\u202f", ","), ";"), {}),
    "signed labels": (as_csv(changed(0, {"0": "-1", "1": "+1"}.get)), {}),
    "yes and no": (as_csv(changed(0, {"0": "no", "1": "Yes"}.get)), {}),
}


@BOTH_WAYS
@pytest.mark.parametrize("form", FORMS)
def test_form(prepare, clean, tmp_path, form, roles):
    text, options = FORMS[form]
    options = {name: value for name, value in options.items() if name not in FLAGS or roles is FLAGS}
    with tiny_tasks(task_rows=30, working_bytes=10**6, window=40):
        found = prepare(saved(tmp_path, text), **roles | options)
    assert contents(found) == clean(roles)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            as_text([NAMES, *ROWS]),
            {"separator": "t"},
            "log: the separator 't' does not split the rows; pass --separator tab",
        ),
        (as_text([NAMES, *ROWS], ";"), {"separator": ","}, "pass --separator semicolon"),
        (as_text([NAMES, *ROWS], "~"), {}, "log: found no separator in its rows; name it, as in --separator"),
        (
            as_text([["größe", *NAMES[1:]], *ROWS]).encode("latin-1"),
            {},
            "log:1: the header is not UTF-8 text",
        ),
        (as_csv(ROWS), {}, "if its first row is one, pass --header"),
        (
            as_csv(changed(1, lambda bid: bid or "?")),
            {},
            "log:3: column 1 (bid): '?' is not a finite number; if it stands for a missing value, pass --missing '?'",
        ),
        (
            as_csv(changed(1, lambda _: "12,34,567")),
            {"thousands": ","},
            "log:2: column 1 (bid): '12,34,567' is not",
        ),
        (
            CLEAN + '1,2,t1,"so\n0,3,t2,5"\n',
            {},
            "pass --quoting none if quotes are plain text, or --quoting double",
        ),
        (as_csv(BROKEN) + '1,"x\ny",t1,n1\n', {}, "log:107: column 1 (bid): 'x\\ny' is not a finite number"),
        ("1 0:4:1 2:9:1\n0 1:5:0.5 2:8:1\n", {"separator": "space"}, "log:1: is libffm text"),
        ("+1 4:1 19:0.5\n-1 2:1 7:1 30:1\n", {}, "log:1: is libfm or libsvm text"),
        ("click:1 age:0.3 1:771 2:90\nclick:0 age:0.1 2:91\n", {}, "log:1: is slot text"),
    ],
    ids=range(12),
)
@BOTH_WAYS
def test_refusal(refusal, tmp_path, text, options, message, roles):
    assert message in refusal(saved(tmp_path, text), **roles, **options)


def test_the_label_settles_the_separator_of_a_file_without_names(prepare, refusal, tmp_path):
    log = saved(tmp_path, "".join(f"u{n},{n % 2},5|{n % 2 + 6}|7\n" for n in range(9)))
    assert len(vocabulary(prepare(log, label=1, num_numerical=0), 1)) == 2
    assert "pass --separator comma or --separator pipe" in refusal(log, num_numerical=0)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1,red,x\n0,blue,4\n", "red,x\nblue,4\nred,x\nblue,x\n"),
        ("1\t3\tred\n0\t\tblue\n", "\tblue\n3\tred\n8\tred\n5\tred\n"),
    ],
)
def test_an_unlabelled_first_row_is_no_header(prepare, tmp_path, old, new):
    fitted = prepare(saved(tmp_path, old * 5), num_numerical=int("\t" in old))
    manifest = clickprep.prepare(saved(tmp_path, new, "new"), tmp_path / "out", vocabulary=fitted)
    assert manifest.rows["test"] == 4


def test_a_token_that_spells_the_name_of_the_label_makes_no_header(prepare, tmp_path):
    logs = [saved(tmp_path, CLEAN, "a"), saved(tmp_path, as_csv([["1", "5", "won", "n0"], *ROWS]), "b")]
    assert ("won", 1) in vocabulary(prepare(logs, frequency_limit=1, **FLAGS), 0)


def test_the_label_is_found_behind_a_comment_mark(prepare, clean, tmp_path):
    log = saved(tmp_path, CLEAN.replace("won", "# label"))
    assert contents(prepare(log, numerical="bid", ignore="note")) == clean(FLAGS)


@pytest.mark.torch
@pytest.mark.parametrize("form", ["line breaks", "missing as a number", "thousands dots", "signed labels"])
def test_an_engine_with_its_own_parser_reads_the_same(prepare, clean, tmp_path, form):
    text, options = FORMS[form]
    assert contents(prepare(saved(tmp_path, text), engine="torch", **FLAGS, **options)) == clean(FLAGS)


def test_criteo_with_a_trailing_separator(prepare, tmp_path):
    plain = saved(tmp_path, as_text(make_rows(40), ","), "plain")
    trailing = saved(tmp_path, as_text(make_rows(40), ",", ",\n"))
    assert contents(prepare(trailing)) == contents(prepare(plain))


@BOTH_WAYS
@pytest.mark.parametrize(
    ("row", "flag", "options", "town"),
    [
        ('1,2,"a\n1,3,t1,n1\nb",n1', "--quoted-line-breaks", {"quoted_line_breaks": True}, "a\n1,3,t1,n1\nb"),
        ('1,2,"a,n1', "--quoting none", {"quoting": "none"}, '"a'),
        ('1,2,"a\\", b",n1', "--quoting backslash", {"quoting": "backslash"}, 'a", b'),
        ("1,2 500,a,n1", "--thousands ' '", {"thousands": " "}, "a"),
    ],
)
def test_what_the_sample_missed_names_a_flag_that_works(
    prepare, refusal, tmp_path, roles, row, flag, options, town
):
    log = saved(tmp_path, gzip.compress(f"{CLEAN}{as_csv(ROWS * 60)}{row}\n".encode()))
    message = refusal(log, **roles)
    assert message.startswith("log:3662: ")
    assert flag in message
    [tokens] = (prepare(log, frequency_limit=1, split="none", **roles, **options) / "vocabulary").glob(
        "*.parquet"
    )
    assert pq.read_table(tokens)["token"][-1].as_py() == town


def test_a_known_decimal_mark_settles_thousands_that_the_sample_missed(prepare, tmp_path):
    start = as_csv([NAMES, *([*row[:1], "5", *row[2:]] for row in ROWS * 60)])
    marked, bare = (gzip.compress(f"{start}1,{bid},t1,n1\n".encode()) for bid in ('"2,500"', 2500))
    expected = prepare(saved(tmp_path, bare, "bare"), **FLAGS)
    assert contents(prepare(saved(tmp_path, marked), decimal=".", **FLAGS)) == contents(expected)


@pytest.mark.parametrize("task_rows", [1, 7, 1000])
def test_only_a_stray_quote_can_be_skipped(prepare, refusal, tmp_path, task_rows):
    options = {"quoted_line_breaks": False, "on_bad_row": "skip", "max_bad_share": 0.4, **FLAGS}
    start = as_csv([NAMES, *ROWS[:9]]) + '1,2,"stray,n1\n1,2,"t1",n1\n'
    with tiny_tasks(task_rows=task_rows, working_bytes=10**6, window=10):
        skipped = prepare(saved(tmp_path, start), **options) / "bad_rows.jsonl"
        message = refusal(saved(tmp_path, start + '1,2,t1,"a\n1,3,t2,b"\n'), **options)
    assert json.loads(skipped.read_text())["line"] == 11
    assert message.startswith("log:13: column 3 (note): a quote opens")
    assert message.endswith("pass --quoted-line-breaks")


@BOTH_WAYS
def test_minus_one_and_zero_do_not_mix(prepare, refusal, tmp_path, roles):
    signed = changed(0, {"0": "-1", "1": "1"}.get, ROWS * 60)
    with tiny_tasks(task_rows=20, working_bytes=10**6):
        assert "the label '-1' is not 0 or 1" in refusal(saved(tmp_path, as_csv(signed[:41] + ROWS)), **roles)
    unseen = saved(tmp_path, gzip.compress(as_csv(signed + ROWS).encode()))
    assert refusal(unseen, **roles).startswith("log:3603: column 0 (won): the label '0' is not -1 or 1")
    withheld = saved(tmp_path, as_csv(changed(0, lambda _: "-1")))
    assert refusal(withheld, **roles).endswith("pass --signed-labels")
    zeros = saved(tmp_path, as_csv(changed(0, lambda _: "0")), "zeros")
    assert contents(prepare(withheld, signed_labels=True, **roles)) == contents(prepare(zeros, **roles))


def test_new_logs_keep_the_saved_spellings_of_missing(prepare, tmp_path):
    text, options = FORMS["missing as a number"]
    fitted = prepare(saved(tmp_path, text), **FLAGS, **options)
    new, clean = saved(tmp_path, text, "new"), saved(tmp_path, CLEAN, "clean")
    assert contents(prepare(new, vocabulary=fitted)) == contents(prepare(clean, vocabulary=fitted))


@pytest.mark.parametrize("engine", ["local", pytest.param("torch", marks=pytest.mark.torch)])
def test_a_number_beyond_float16_is_named_where_it_stands(prepare, refusal, tmp_path, engine):
    text = "click,age,income,site\n" + "1,30,65504,a\n0,40,65519,b\n" * 3
    options = {"label": "click", "numerical": "age,income", "dense_log": False, "engine": engine}
    options["format"] = "split-binary"
    dataset = clickprep.open_dataset(prepare(saved(tmp_path, text), **options))
    assert {value for batch in dataset.batches("train") for value in batch.dense[:, 1].tolist()} == {65504}
    message = refusal(saved(tmp_path, text + "1,50,65520,a\n"), **options)
    assert (
        "log:8: column 2 (income): 65520 is beyond float16; take its log, as --dense-log does, or use norm,"
        in message
    )


def test_new_logs_are_read_by_the_saved_columns(prepare, tmp_path):
    fitted = prepare(log := saved(tmp_path, CLEAN), **FLAGS)
    signed = saved(tmp_path, FORMS["signed labels"][0], "signed")
    assert contents(prepare(signed, vocabulary=fitted)) == contents(prepare(log, vocabulary=fitted))
    phones = prepare(saved(tmp_path, "1,phone 12\n0,phone 13\n" * 3, "phones"), num_numerical=0)
    new = saved(tmp_path, "phone 12\nphone 13\n", "new")
    assert clickprep.prepare(new, tmp_path / "out", vocabulary=phones).rows["test"] == 2
