"""A key's past against the plain-Python rules: in one run, served, observed and extended."""

import itertools
import pickle
import random
import statistics
from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import clickprep
from clickprep.serving import history
from preproc.pipeline import scans
from tests.past_reference import START, make_events, past_of, reduced
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.recipe_reference import columns_of, hashed, read_columns
from tests.reference import SPLITS, contents

BOUNDS = [-1, 0.15, 2, 1e9]
ENDINGS = [
    ("item", [("last", 3)]),
    ("item", [("first", 2)]),
    ("item", [("compact", None), ("last", 2)]),
    ("item", [("latest", None)]),
    ("item", [("count", None)]),
    ("price", [("last", 4)]),
    ("price", [("last", 3), ("sum", None)]),
    ("price", [("compact", None), ("latest", None)]),
    *(("price", [(step, None)]) for step in ("count", "sum", "mean", "min", "max", "latest")),
    ("click", [("mean", {"prior": 4})]),
]


class Drawn:
    """A feature with a past, as a recipe has it and as the reference works it out."""

    def __init__(self, draw, column, steps):
        self.column, self.steps = column, steps
        self.past = {"by": draw.choice(["user", "user", "item", ["user", "item"]])}
        self.past |= draw.choice([{}, {"where": {"click": 1}}, {"where": {"kind": "view", "click": 0}}])
        self.past |= draw.choice([{}, {}, {"within": 9}, {"delay": 3}, {"within": 12, "delay": 2}])
        self.is_list = steps[-1][0] in ("first", "last")

    def written(self):
        past = {key: f"{value}s" if key in ("within", "delay") else value for key, value in self.past.items()}
        has_tokens = self.column == "item" and self.steps[-1][0] != "count"
        ending = [{"hash": 1000}] if has_tokens else [{"buckets": BOUNDS}] * self.is_list
        return [{"from": self.column}, {"past": past}, *(dict([step]) for step in self.steps), *ending]

    def value(self, event, events, click_rate):
        value = past_of(event, events, self.column, **self.past)
        for step in self.steps:
            value = reduced(value, *step, click_rate)
        if self.column == "item" and self.steps[-1][0] != "count":
            return [hashed(item, 1000) for item in value] if self.is_list else hashed(value, 1000)
        if self.is_list:
            return [0 if item is None else 1 + sum(item >= bound for bound in BOUNDS) for item in value]
        return float(np.float32(value or 0))


def drawn_features(seed):
    draw = random.Random(seed)
    return {f"f{at}": Drawn(draw, *ending) for at, ending in enumerate(ENDINGS)}


def recipe_of(features, **more):
    written = {name: own.written() if isinstance(own, Drawn) else own for name, own in features.items()}
    recipe = {"format": "parquet", "time": "ts", "labels": ["click"], "carry": ["row"], "features": written}
    return recipe | {"split": {"by": "ts"}, "frequency_limit": 1, "allow": ["empty-split", "misread"]} | more


def prepare(events, folder, **options):
    options.setdefault("format_options", clickprep.FormatOptions(part_files=1))
    clickprep.prepare(pa.Table.from_pylist(events), folder, **options)
    return folder


def by_row(folder):
    """Each row's split and values, by its number in the log."""
    found = {}
    for split in SPLITS:
        if rows := pq.read_table(folder / f"carry/{split}.parquet")["row"].to_pylist():
            columns = read_columns(folder, split)
            for at, row in enumerate(rows):
                found[row] = {"split": split} | {name: own[at] for name, own in columns.items()}
    return found


def served(transform, rows, names):
    columns = columns_of(transform.encode(rows), transform.schema)
    return [{name: columns[name][at] for name in names} for at in range(len(columns["click"]))]


def only(values, names):
    return {name: values[name] for name in names}


@pytest.mark.parametrize("seed", range(6))
def test_against_the_rules(tmp_path, seed):
    events, features = make_events(90, seed), drawn_features(seed)
    recipe = recipe_of(features, **[{}, {"where": {"kind": "view"}}][seed % 2])
    with tiny_tasks(task_rows=32, working_bytes=6000) if seed < 3 else nullcontext():
        found = by_row(prepare(events, tmp_path / "data", recipe=recipe))
    assert sorted(found) == [each["row"] for each in events if seed % 2 == 0 or each["kind"] == "view"]
    rate = statistics.mean(own["click"] for own in found.values() if own["split"] == "train")
    for row, values in found.items():
        expected = {name: own.value(events[row], events, rate) for name, own in features.items()}
        assert only(values, features) == expected


def test_the_bytes_do_not_depend_on_how_the_work_is_cut(tmp_path):
    events, recipe = make_events(150, 7, users=2), recipe_of(drawn_features(7), where={"kind": "view"})
    with tiny_tasks(task_rows=32, working_bytes=4000):
        prepare(events, tmp_path / "cut", recipe=recipe)
    assert contents(tmp_path / "cut") == contents(prepare(events, tmp_path / "whole", recipe=recipe))


@pytest.mark.parametrize("seed", range(3))
def test_a_row_s_label_and_later_rows_change_none_of_its_lists(tmp_path, seed):
    events, draw = make_events(80, seed, seconds=12), random.Random(seed)
    features = {name: own for name, own in drawn_features(seed).items() if own.column != "click"}
    features["clicks"] = [{"from": "click"}, {"past": {"by": "user"}}, {"last": 9}, {"buckets": [1]}]
    now, others = START + draw.randrange(4, 9), make_events(80, seed + 100)
    changed = [
        event | {"click": 1 - event["click"]}
        if event["ts"] == now
        else other | {"ts": event["ts"]}
        if event["ts"] > now
        else event
        for event, other in zip(events, others, strict=True)
    ]
    before, after = (
        by_row(prepare(own, tmp_path / name, recipe=recipe_of(features)))
        for name, own in (("before", events), ("after", changed))
    )
    same = [
        row for row, event in enumerate(events) if only(before[row], features) == only(after[row], features)
    ]
    assert {row for row, event in enumerate(events) if event["ts"] <= now} <= set(same) != set(before)


@pytest.mark.parametrize("seed", range(4))
def test_requests_and_later_logs_get_what_one_run_gives(tmp_path, seed, monkeypatch, request):
    events, features = sorted(make_events(140, seed), key=lambda event: event["ts"]), drawn_features(seed)
    # The first cut falls among rows of one time.
    cuts = [0, next(at for at in range(60, 99) if events[at]["ts"] == events[at - 1]["ts"]), 100, 140]
    days = [events[start:stop] for start, stop in itertools.pairwise(cuts)]
    prepare(days[0], tmp_path / "0", recipe=recipe_of(features, split="none"))
    rate = statistics.mean(event["click"] for event in days[0])
    expected = {
        event["row"]: {name: own.value(event, events, rate) for name, own in features.items()}
        for event in events
    }
    with tiny_tasks(task_rows=32, working_bytes=6000) if seed % 2 else nullcontext():
        prepare(days[1], tmp_path / "1", extend=tmp_path / "0", split="none")
    prepare(days[2], tmp_path / "2", vocabulary=tmp_path / "1", recipe={"carry": "row"})
    for row, values in (by_row(tmp_path / "1") | by_row(tmp_path / "2")).items():
        assert only(values, features) == expected[row]

    if seed == 1:
        monkeypatch.setattr(history, "_FEW_EVENTS", 1)
    if seed == 2:
        monkeypatch.setattr(history, "_LATENESS", 0)
    transform, end = clickprep.load_transform(tmp_path / "0"), days[0][-1]["ts"]
    for time, group in itertools.groupby(days[1] + days[2], lambda event: event["ts"]):
        rows = list(group)
        if seed == 2:  # so that the events so far are condensed
            transform._history.observed = history.MOST_OBSERVED
        transform.observe(rows if seed % 2 else pa.Table.from_pylist(rows))
        if time > end:
            wanted = [expected[row["row"]] for row in rows]
            assert [served(transform, row, features)[0] for row in rows] == wanted
            assert (
                served(transform, rows, features)
                == served(transform, pa.Table.from_pylist(rows), features)
                == wanted
            )

    early = events[30]
    lists = {name: past_of(early, events, own.column, **own.past) for name, own in features.items()}
    for rows in (lists, [lists], pa.Table.from_pylist([lists])):
        assert served(transform, rows, features) == [expected[early["row"]]]


SMALL = {
    "user": ["u", "u", "v", "u", "u"],
    "item": ["a", "b", "b", "c", "b"],
    "click": ["1", "1", "0", "0", "1"],
    "ts": [f"2026-03-01T00:00:{second:02}.250" for second in (0, 10, 10, 20, 50)],
}


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("from: ts, past: {by: user}, latest, age, fill: -1", [-1, 10, -1, 10, 30]),
        ("from: ts, past: {by: user}, age, min, fill: -1", [-1, 10, -1, 10, 30]),
        ("from: ts, past: {by: user}, age, last: 2, buckets: [15, 35]", [[], [1], [], [2, 1], [3, 2]]),
        ("from: ts, past: {by: user, within: 0.5 Minutes}, count", [0, 1, 0, 2, 1]),
        ("from: ts, past: {by: user, delay: 10s}, count", [0, 0, 0, 1, 3]),
        ("from: ts, past: {by: user}, last: 1, time: day, sum", [0, 1, 0, 1, 1]),
        ("from: row, past: {by: user}, plus: 1, times: 2, sum, minus: row", [0, 1, -2, 3, 10]),
        ("from: row, min_max, past: {by: user}, max", [0, 0, 0, 0.25, 0.75]),
        (
            "from: row, past: {by: user}, last: 2, min_max, sum",
            [0, 0, 0, np.float32(1 / 3), np.float32(4 / 3)],
        ),
        ("from: item, past: {by: user}, one_of: [b], mean", [0, 0, 0, 0.5, np.float32(1 / 3)]),
        ("from: item, past: {by: user, where: {row: {above: 0}}}, latest, frequency", [0, 0, 0, 1, 1]),
        ("from: item, past: {by: user}, count, quantiles: 2", [1, 2, 1, 2, 2]),
        ("from: item, past: {by: user}, count, vocab", [1, 2, 1, 3, 4]),
        # The vocabulary counts each row's own item: b three times, then a and c.
        (
            "from: item, past: {by: user}, last: 2, vocab, pad: {size: 2, side: left}",
            [[0, 0], [0, 2], [0, 0], [2, 1], [1, 3]],
        ),
        ("from: item, past: {by: user, where: {click: 1}}, latest, vocab", [0, 2, 0, 1, 1]),
    ],
)
def test_by_hand(run, steps, expected):
    folder = run(SMALL, f"time: ts\nlabels: [click]\nfeatures: {{x: [{steps}]}}")
    assert read_columns(folder)["x"] == expected
    clickprep.verify(folder)
    later = {"row": 5, "user": "u", "item": "a", "click": 0, "ts": "2026-03-01T00:01:00"}
    clickprep.prepare(pa.Table.from_pylist([later]), folder.with_name("next"), vocabulary=folder)
    transform = clickprep.load_transform(folder)
    prepared = read_columns(folder.with_name("next"), "test")["x"]
    assert served(transform, later, "x") == served(transform, [later], "x") == [{"x": prepared[0]}]


def test_a_shared_vocabulary_counts_a_column_once(run):
    features = ", ".join(
        f"{cut}: [from: item, past: {{by: user}}, {cut}: 2, vocab: v]" for cut in ("first", "last")
    )
    for more in ("", ", item: [vocab: v]"):
        folder = run(SMALL, f"time: ts\nfeatures: {{{features}{more}}}")
        counts = pq.read_table(folder / "vocabulary/cat_0.parquet", columns=["token", "count"]).to_pydict()
        assert counts == {"token": ["b", "a", "c"], "count": [3, 1, 1]}
        assert ("its counts against the data" in clickprep.verify(folder).checked) == bool(more)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ("past: {by: user}, vocab", "past: may be of any length; cut it"),
        ("past: {}, count", "past: needs a key"),
        ("past: {by: users}, count", "past: log.csv: no column 'users'"),
        ("past: {by: user, whithin: 1d}, count", "whithin: no such setting; did you mean within?"),
        ("past: {by: user, within: 7}, count", "within: 7 is not a span such as 90s"),
        ("past: {by: user, within: 3M}, count", "within: '3M' is not a span"),
        ("past: {by: user, within: -1d}, count", "within: '-1d' is not a span"),
        ("past: {by: user, delay: 99999999999999999d}, count", "is beyond the limit of 36500d"),
        ("past: {by: user, within: 1h, delay: 1d}, count", "within: must be longer than the delay"),
        ("past: {by: user}, last: 10001, vocab", "last: expected a whole number from 1 to 10,000"),
        ("past: {by: user}, standardize, sum", "standardize: on a `past` it goes after `sum`"),
        ("frequency, past: {by: user}, sum", "frequency: cannot go before a `past`"),
        ("split: ' ', past: {by: user}, count", "past: takes a token, but gets a list"),
        ("target: {label: clik}", "target: clik: no such label; did you mean click?"),
        ("over: cost", "over: log.csv: no column 'cost'"),
        ("look_up: items.brand, vocab", "look_up: the recipe has no `tables`"),
    ],
)
def test_mistakes_in_the_recipe(refusal, steps, message):
    assert message in refusal(SMALL, f"time: ts\nlabels: [click]\nfeatures: {{x: [from: item, {steps}]}}")


def test_a_past_needs_every_row_s_time(refusal, run):
    recipe = "features: {x: [from: item, past: {by: user}, count]}"
    assert "x: past: needs the rows' time" in refusal(SMALL, recipe)
    log = SMALL | {"ts": [SMALL["ts"][0], "", *SMALL["ts"][2:]]}
    assert refusal(log, f"time: ts\n{recipe}") == "log.csv:3: column 4 (ts): the time is missing"
    assert read_columns(run(log, f"time: ts\n{recipe}", on_bad_row="skip", max_bad_share=0.5))["x"] == [
        0,
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("split", "is_safe"),
    [
        ({"by": "ts"}, True),
        ({"by": "minute"}, True),
        ({"group": "user"}, True),
        ("none", True),
        ({"by": "row"}, False),
        ({"group": "item"}, False),
        ({"random": [80, 10, 10]}, False),
        (None, False),
    ],
)
def test_a_split_must_keep_the_future_out_of_train(tmp_path, split, is_safe):
    events = [each | {"minute": each["ts"] // 60} for each in make_events(200, 0, seconds=900, users=50)]
    recipe = recipe_of({"seen": [{"from": "item"}, {"past": {"by": ["user", "kind"]}}, "count"]}, split=split)
    with nullcontext() if is_safe else pytest.raises(clickprep.InputError, match="--allow future-in-train"):
        clickprep.plan(pa.Table.from_pylist(events), tmp_path / "data", recipe=recipe)


def test_the_state_holds_no_more_than_the_features_need(tmp_path):
    features = {
        name: [{"from": "price"}, {"past": {"by": "user"} | spans}, *steps]
        for name, spans, steps in [
            ("last", {}, [{"last": 3}, "sum"]),
            ("count", {}, ["count"]),
            ("recent", {"within": "5s"}, ["max"]),
        ]
    }
    events = [
        each | {"user": "u", "price": 1.0, "ts": START + each["row"] // 2} for each in make_events(200, 0)
    ]
    folder = prepare(events, tmp_path / "data", recipe=recipe_of(features))
    # Rows of the last time stay apart, as a further row may have that time too.
    assert [each["events"] for each in clickprep.open_dataset(folder).manifest.statistics["state"]] == [
        5,
        2,
        6,
    ]


def test_what_is_refused_after_the_logs(run, monkeypatch):
    folder = run(
        SMALL, "time: ts\nlabels: [click]\nfeatures: {x: [from: item, past: {by: user}, last: 9, vocab]}"
    )
    transform, row = clickprep.load_transform(folder), {"user": "u", "item": "a", "click": 0}

    def refusal(function, rows):
        with pytest.raises(clickprep.InputError) as raised:
            function(rows)
        return str(raised.value)

    end = "2026-03-01T00:00:50.250000+00:00"
    assert f"is not after {end}" in refusal(transform.encode, row | {"ts": SMALL["ts"][-1]})
    assert "the request has no time" in refusal(transform.encode, row)
    assert "row 1: " in refusal(transform.observe, [row | {"ts": "2026-03-02"}, row | {"ts": "2026-03-01"}])
    assert transform.encode(row | {"ts": "2026-03-03"}).ids[0].values.tolist() == [2, 1, 3, 1]
    old = pa.Table.from_pylist([row | {"ts": "2026-03-01"}])
    assert f"table-1:1: column 3 (ts): 2026-03-01T00:00:00+00:00 is before {end}" in refusal(
        lambda rows: clickprep.prepare(rows, folder.with_name("next"), extend=folder), old
    )

    monkeypatch.setattr(history, "MOST_OBSERVED", 40)
    for day in range(2, 28):  # one key's events are condensed to the nine that it needs
        transform.observe([row | {"ts": f"2026-03-{day:02}T{hour:02}:00"} for hour in range(5)])
    assert "up to which observed events were condensed" in refusal(
        transform.encode, row | {"ts": "2026-03-03"}
    )
    others = [row | {"user": user, "ts": "2026-04-01"} for user in range(35)]
    assert "observe holds at most 40 events" in refusal(transform.observe, others)
    assert "would lose fresh tables and observed events" in refusal(pickle.dumps, transform)


RATE = """
time: ts
labels: [click]
features: {rate: [from: click, past: {by: user}, mean], n: [from: item, past: %s, count]}
"""
CLICKS = RATE % "{by: user, where: {click: 1}}"
LATER = {"user": "u", "item": "a", "ts": "2026-03-03"}


@pytest.mark.parametrize(("yes", "no", "tested"), [("Yes", "No", "'Yes'"), ("1", "-1", "1")])
def test_a_past_reads_a_label_as_the_label_does(run, yes, no, tested):
    log = SMALL | {"click": [yes if each == "1" else no for each in SMALL["click"]]}
    folder = run(log, RATE % f"{{by: user, where: {{click: {tested}}}}}")
    assert only(read_columns(folder), ["rate", "n"]) == {
        "rate": pytest.approx([0, 1, 0, 1, 2 / 3]),
        "n": [0, 1, 0, 2, 2],
    }
    transform = clickprep.load_transform(folder)
    transform.observe([LATER | {"ts": "2026-03-02", "click": click} for click in (no, None)])
    assert transform.encode(LATER).dense[0] == pytest.approx([3 / 5, 3])


def test_logs_without_labels_are_scored_as_requests_are(run, tmp_path):
    folder, rows = run(SMALL, CLICKS), [LATER, LATER | {"ts": "2026-03-04"}]
    assert not clickprep.prepare(pa.Table.from_pylist(rows), tmp_path / "new", vocabulary=folder).labelled
    assert only(read_columns(tmp_path / "new", "test"), ["rate", "n"]) == {"rate": [0.75] * 2, "n": [3] * 2}


def test_a_where_that_no_row_meets_stops_the_run(refusal):
    log = {name: own * 30 for name, own in SMALL.items()}
    assert "n: no row of the logs has its past's key and meets" in refusal(
        log, RATE % "{by: user, where: {item: z}}"
    )


def test_late_rows_of_the_last_day_get_a_warning(tmp_path):
    recipe = recipe_of({"seen": [{"from": "item"}, {"past": {"by": "user"}}, "count"]}, split=None)
    for shift, expected in {40: [], 30: ["ts"]}.items():
        for day in (0, 1):
            events = [each | {"ts": each["ts"] + day * shift} for each in make_events(90, day)]
            pq.write_table(pa.Table.from_pylist(events), tmp_path / f"day_{day}.parquet")
        manifest = clickprep.prepare(tmp_path / "day_*", tmp_path / str(shift), recipe=recipe)
        assert [each.place for each in manifest.findings] == expected


def test_a_window_that_outgrows_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "_LEAST_ROOM", 0)
    events = [each | {"user": "u"} for each in make_events(600, 0, seconds=9999)]
    recipe = {"x": [{"from": "click"}, {"past": {"by": "user"}}, "sum"]}
    with tiny_tasks(working_bytes=6000):
        prepare(events, tmp_path / "all", recipe=recipe_of(recipe))
        recipe["x"][1]["past"]["within"] = "1d"
        with pytest.raises(clickprep.InputError, match=r"x: its span holds over \d+ events"):
            prepare(events, tmp_path / "day", recipe=recipe_of(recipe))


def test_requests_and_copies_of_a_transform(run, monkeypatch):
    transform = clickprep.load_transform(run(SMALL, CLICKS))
    for sent in (17, "a|b"):
        with pytest.raises(clickprep.InputError, match="n: send the list of earlier values"):
            transform.encode(LATER | {"n": sent})
    one, other = (pickle.loads(pickle.dumps(transform)) for _ in range(2))
    click = LATER | {"ts": "2026-03-02", "click": 1}
    one.observe(click)
    assert [each.encode(LATER).dense[0, 1] for each in (one, other)] == [4, 3]

    monkeypatch.setattr(history, "MOST_OBSERVED", 20)
    one.observe([click] * 9)
    one.observe(click | {"ts": "2030-01-01"})  # a wrong clock, just as events are condensed
    assert one.encode(LATER).dense[0, 1] == 13
