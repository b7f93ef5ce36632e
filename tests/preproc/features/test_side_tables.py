"""A join gives the dataset of a log that was joined beforehand, and the same values to requests."""

import json
import pickle
import zipfile
from functools import partial
from unittest.mock import patch

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

import clickprep
from clickprep_core.location import Location
from preproc.features.joins import SideTable
from preproc.pipeline import derive
from preproc.pipeline import tables as table_reading
from preproc.planning.tables import open_table
from tests.commands import outcome
from tests.past_reference import START, make_events
from tests.preproc.prepare.tiny_tasks import tiny_tasks
from tests.recipe_reference import columns_of, read_columns
from tests.reference import contents

ITEMS = [
    {"item": "a", "brand": "Acme", "cost": 1.5, "tags": "x|y", "look": [0.5, 1.0], "maker": 7},
    {"item": "b", "brand": None, "cost": 2000.25, "tags": None, "look": None, "maker": 8},
    {"item": "é", "brand": "Zed", "cost": None, "tags": "y", "look": [0.1, -2.0], "maker": 7},
    {"item": "unsold", "brand": "Zed", "cost": 0.0, "tags": "z", "look": [0.0, 0.0], "maker": None},
]
MAKERS = [{"id": 7, "land": "NO"}, {"id": 9, "land": "DE"}]
PRICES = [
    {"sku": sku, "changed_at": START + at, "list": price}
    for sku, at, price in [("a", 20, 4.0), ("b", 10, 0.0), ("a", 5, 2.0), ("a", 30, 8.0), ("b", 35, 5.0)]
]
PAIRS = [{"user": "u0", "item": "a", "owns": 1}, {"user": "u1", "item": "a", "owns": 2}]
TABLES = {
    "items": {"path": "items.parquet", "key": "item"},
    "makers": {"path": "makers.csv", "key": {"items.maker": "id"}},
    "prices": {"path": "prices", "key": {"item": "sku"}, "as_of": "changed_at"},
    "pairs": {"path": "pairs.jsonl", "key": ["user", "item"]},
}
FEATURES = {
    "cost": [{"from": "items.cost"}, {"fill": "mean"}, {"over": "prices.list"}, "standardize"],
    "owns": [{"from": "pairs.owns"}],
    "look": [{"from": "items.look"}, {"vector": 2}],
    "item": ["vocab"],
    "brand": [{"from": "Items.Brand"}, "vocab"],
    "tags": [{"from": "items.tags"}, {"split": "|"}, "vocab"],
    "land": [{"from": "makers.land"}, "vocab"],
    "user_brand": [{"from": ["user", "items.brand"]}, {"hash": 99}],
}
RECIPE = {"format": "parquet", "time": "ts", "labels": ["click"], "frequency_limit": 1, "split": "none"}
LOG = "item,ts,click\na,1772000010,1\nb,1772000020,0\nc,1772000030,0\n"
BRANDS = "tables: {items: {path: items.csv, key: item}}\nfeatures: {items.brand: [vocab]}"


def joined_beforehand(event, is_request=False):
    def row_of(name, rows, **keys):
        matches = [
            row for row in rows if all(own is not None and row[key] == own for key, own in keys.items())
        ]
        return {f"{name}.{column}": matches[-1][column] if matches else None for column in rows[0]}

    known = [row for row in PRICES if is_request or row["changed_at"] <= event["ts"]]
    prices = sorted([PRICES[0] | {"sku": "none"}, *known], key=lambda row: row["changed_at"])
    event = event | row_of("items", ITEMS, item=event["item"]) | row_of("prices", prices, sku=event["item"])
    return (
        event
        | row_of("makers", MAKERS, id=event["items.maker"])
        | row_of("pairs", PAIRS, **only(event, "user", "item"))
    )


def only(values, *names):
    return {name: values[name] for name in names}


def rows_of(folder):
    return {name: data for name, data in contents(folder).items() if not name.startswith("tables/")}


@pytest.fixture
def shop(tmp_path):
    """The tables, each in another form, with a recipe beside them."""
    pq.write_table(pa.Table.from_pylist(ITEMS), tmp_path / "items.parquet")
    pd.DataFrame(MAKERS).to_csv(tmp_path / "makers.csv", index=False)
    (tmp_path / "prices").mkdir()
    pq.write_table(pa.Table.from_pylist(PRICES[:2]), tmp_path / "prices/first.parquet")
    pd.DataFrame(PRICES[2:]).to_csv(tmp_path / "prices/second.csv", index=False, sep=";", decimal=",")
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in PAIRS))
    recipe = RECIPE | {"tables": TABLES, "features": FEATURES, "shuffle": False}
    (tmp_path / "recipe.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    return tmp_path


def prepare(events, folder, **options):
    options = {"format_options": clickprep.FormatOptions(part_files=1)} | options
    return clickprep.prepare(pa.Table.from_pylist(events), folder, **options)


@pytest.mark.parametrize("rules", [{}, {"where": {"items.cost": {"below": 100}}, "carry": ["makers.land"]}])
def test_the_dataset_is_that_of_a_log_joined_beforehand(shop, rules):
    events = make_events(80, 0)
    recipe = clickprep.Recipe.load(shop / "recipe.yaml").updated(rules)
    with tiny_tasks(task_rows=32):
        manifest = prepare(events, shop / "joined", recipe=recipe)
    plain = RECIPE | rules | {"features": FEATURES, "shuffle": False}
    prepare(list(map(joined_beforehand, events)), shop / "plain", recipe=plain)
    assert rows_of(shop / "joined") == rows_of(shop / "plain")
    figures = manifest.statistics["tables"]["items"]
    assert (figures["matched"], figures["looked_up"]) == (
        sum(own["item"] in ("a", "b", "é") for own in events),
        80,
    )


@pytest.mark.parametrize("is_mapped", [False, True])
def test_a_request_sends_keys_alone(shop, is_mapped, monkeypatch):
    events = make_events(60, 1)
    prepare(events, shop / "data", recipe=shop / "recipe.yaml")
    if is_mapped:
        monkeypatch.setattr("preproc.lookup.token_index.SMALL_VOCABULARY", 0)
        monkeypatch.setattr("preproc.lookup.token_index.index_folder", lambda: shop / "cache")
    clickprep.transcode(shop / "data", shop / "copy", format="tfrecord")
    transform = clickprep.load_transform(shop / "copy")
    assert len(list(shop.glob("cache/*.rows"))) == 4 * is_mapped

    def served(rows):
        return columns_of(transform.encode(rows), transform.schema)

    sent = [joined_beforehand(event) for event in events]
    assert served(sent) == read_columns(shop / "data") | {"click": [0] * 60}
    keys = [only(event, "user", "item") for event in events]
    expected = served([joined_beforehand(event, is_request=True) for event in events])
    assert served(keys) == served(pa.Table.from_pylist(keys)) == expected
    assert [served(row) for row in keys] == [
        {n: [own[at]] for n, own in expected.items()} for at in range(60)
    ]

    mixed = [{"item": "a"}, {"item": "a", "ITEMS.BRAND": "Zed"}, {"item": "a", "items": {"brand": None}}]
    assert transform.decode("brand", served(mixed)["brand"]) == ["Acme", "Zed", None]
    with pytest.raises(clickprep.InputError, match="the table has no column 'item'"):
        transform.encode(pa.table({"user": ["u0"]}))


def test_fresh_tables_need_no_new_fit(shop):
    prepare(make_events(60, 1), shop / "data", recipe=shop / "recipe.yaml")
    fresh = pd.DataFrame([ITEMS[2] | {"item": "new"}, ITEMS[0] | {"item": "b"}])
    transform, stored = (
        clickprep.load_transform(shop / "data", tables={"items": fresh}),
        clickprep.load_transform(shop / "data"),
    )
    ids = transform.encode([{"item": "new"}, {"item": "b"}, {"item": "a"}]).ids[1]
    assert transform.decode("brand", ids) == ["Zed", "Acme", None]
    assert pickle.loads(pickle.dumps(stored)).encode({"item": "b"}).ids[1] == 0
    with pytest.raises(clickprep.InputError, match="would lose fresh tables"):
        pickle.dumps(transform)
    with pytest.raises(clickprep.InputError, match="item: no such table; did you mean items"):
        clickprep.load_transform(shop / "data", tables={"item": fresh})


def test_new_logs_read_the_tables_again_or_take_the_stored_ones(shop):
    prepare(make_events(60, 1), shop / "data", recipe=shop / "recipe.yaml")
    later = [event | {"ts": event["ts"] + 100} for event in make_events(30, 2)]
    prepare(later, shop / "from files", extend=shop / "data", split="none")
    pq.write_table(pa.Table.from_pylist([ITEMS[0] | {"brand": "New"}]), shop / "items.parquet")
    prepare(later, shop / "changed", extend=shop / "data", split="none", allow="no-match")
    assert "New" in pq.read_table(shop / "changed/vocabulary/cat_1.parquet")["token"].to_pylist()

    for name in ("items.parquet", "makers.csv", "pairs.jsonl", "prices"):
        (shop / name).rename(shop / f"old-{name}")
    prepare(later, shop / "from copies", extend=shop / "data", split="none")
    assert contents(shop / "from copies") == contents(shop / "from files")
    with pytest.raises(
        clickprep.InputError, match=r"table-1:\d+: prices: the stored copy .* only a later row"
    ):
        prepare(make_events(60, 1), shop / "earlier", vocabulary=shop / "data")


def test_a_changed_table_is_neither_up_to_date_nor_resumed(run, tmp_path, monkeypatch):
    def brands(text, **options):
        (tmp_path / "items.csv").write_text(text)
        clickprep.prepare(tmp_path / "log.csv", tmp_path / "out", recipe=tmp_path / "recipe.yaml", **options)
        return pq.read_table(tmp_path / "out/vocabulary/cat_0.parquet")["token"].to_pylist()

    (tmp_path / "items.csv").write_text("item,brand\na,one\n")
    run(LOG, BRANDS + "\nsplit: none")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("preproc.prepare.shuffle_and_write", lambda *_: 1 / 0)
        brands("item,brand\na,one\n")
    assert brands("item,brand\na,two\n") == ["two"]
    with pytest.raises(clickprep.InputError, match="other inputs or settings"):
        brands("item,brand\na,six\n")


def test_a_table_is_read_anew_while_a_failed_run_s_error_is_kept(tmp_path):
    recipe = {"tables": {"t": {"path": str(tmp_path / "t.csv"), "key": "item"}}, "features": {"t.p": []}}
    prepare = partial(clickprep.prepare, tmp_path / "log.csv", tmp_path / "out", recipe=RECIPE | recipe)
    (tmp_path / "t.csv").write_text("item,p\na,1\n")
    (tmp_path / "log.csv").write_text(LOG + "a,1772000040,maybe\n")
    with pytest.raises(clickprep.InputError, match="maybe") as kept:
        prepare()
    (tmp_path / "t.csv").write_text("item,p\na,22\n")
    (tmp_path / "log.csv").write_text(LOG)
    prepare()
    assert kept and sorted(read_columns(tmp_path / "out")["t.p"]) == [0, 0, 22]


def test_a_url_with_a_query_is_not_read_again_without_it():
    recipe, table = clickprep.Recipe(), SideTable("t", None, {"item": "item"}, None, {})
    with patch("preproc.planning.tables.open_logs"):
        for url, recorded in {
            "http://127.0.0.1/t.csv?v=2": None,
            "http://127.0.0.1/t.csv": "http://127.0.0.1/t.csv",
        }.items():
            assert open_table(table, [Location.of(url)], recipe, None).recorded == {"path": recorded}


def test_look_up_refuses_rows_that_the_copy_of_a_history_has_lost(run, tmp_path):
    (tmp_path / "t.csv").write_text("item,at,p\na,1772000000,5\na,1772000020,6\n")
    folder = run(
        LOG,
        "time: ts\ntables: {t: {path: t.csv, key: item, as_of: at}}\nfeatures: {p: [from: item, look_up: t.p]}",
    )
    assert read_columns(folder)["p"] == [5, 0, 0]
    (tmp_path / "t.csv").unlink()
    with pytest.raises(clickprep.InputError, match=r"log\.csv:2: .* only a later row"):
        clickprep.prepare(tmp_path / "log.csv", tmp_path / "again", vocabulary=folder)


def test_a_number_s_marks_change_no_token(run, refusal, tmp_path):
    recipe = "tables: {t: {path: t.csv, key: item, decimal: ','}}\nfeatures: {n: [from: t.z], z: [from: t.z, vocab]}"
    (tmp_path / "t.csv").write_text("item;z\na;007\nb;7\n")
    assert read_columns(run(LOG, recipe)) | {"label": 0} == {"label": 0, "n": [7, 7, 0], "z": [1, 2, 0]}
    (tmp_path / "t.csv").write_text("item;z\na;007\nb;1,50\n")
    assert "t.csv:3: column 1 (z): is read as a number and as a token" in refusal(LOG, recipe)


def test_blocks_stay_small_where_active_keys_have_long_values(run, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text(
        f"item,seen\na,{'|'.join('x' * 20_000)}\n" + "".join(f"{n},y\n" for n in range(9999))
    )
    monkeypatch.setattr(derive, "_BLOCK_BYTES", 200_000)
    with patch.object(derive, "batch_of", side_effect=derive.batch_of) as made:
        run(
            {"item": ["a"] * 50},
            "tables: {t: {path: t.csv, key: item}}\nfeatures: {t.seen: [split: '|', last: 5, vocab]}",
        )
    assert made.call_count >= 10


def test_fresh_tables_may_have_their_key_as_index_and_should_match(run, tmp_path, caplog):
    (tmp_path / "items.csv").write_text("item,brand\n0,x\n1,y\n")
    folder = run({"item": ["0", "1"]}, BRANDS)
    fresh = pd.DataFrame({"brand": ["y", "x"]}).rename_axis("item")
    assert (
        clickprep.load_transform(folder, {"items": fresh}).encode({"item": 0}).ids[0] == 2 and not caplog.text
    )
    clickprep.load_transform(folder, {"items": fresh.set_axis(pd.Index(["00", "01"], name="item"))})
    assert "items: none of its first keys is in the stored table" in caplog.text


def test_look_up_takes_each_item_of_a_list(run, tmp_path):
    (tmp_path / "items.csv").write_text("item,brand,cost\n7,Acme,1\n8,,NA\n9,Zed,5\n")
    recipe = """
        tables: {items: {path: items.csv, key: item}}
        features:
          cost: [from: seen, split: "|", look_up: items.cost, mean]
          brands: [from: seen, split: "|", look_up: items.brand, last: 3, vocab]
          last: [from: seen, split: "|", latest, look_up: items.brand, vocab]
    """
    cells = ["9|7.0|8|9", "", "1|9"]
    folder = run({"seen": cells}, recipe)
    expected = {"cost": [pytest.approx(11 / 3), 0, 5], "brands": [[2, 0, 1], [], [0, 1]], "last": [1, 0, 1]}
    transform, rows = clickprep.load_transform(folder), [{"seen": cell} for cell in cells]
    assert (
        read_columns(folder)
        == columns_of(transform.encode(rows), transform.schema)
        == expected | {"label": [0] * 3}
    )
    assert columns_of(transform.encode(rows[0]), transform.schema) == {
        n: own[:1] for n, own in expected.items()
    } | {"label": [0]}
    assert transform.manifest.statistics["tables"]["items"]["unit"] == "items"


@pytest.mark.parametrize(
    ("time", "stamps", "as_of", "changes"),
    [
        ("{column: ts, unit: ms}", ["1772000000000", "1772000100000"], "at", ["1772000050000"]),
        ("{column: ts, unit: ms}", ["1772000000000", "1772000100000"], "at", ["1772000050"]),
        ("{column: ts, format: '%d.%m.%Y'}", ["01.03.2026", "03.03.2026"], "at", ["2026-03-03"]),
        ("{column: ts, format: '%Y%m%d%H'}", ["2026030100", "2026030300"], "at", ["2026030200"]),
        ("ts", ["2026-03-01", "2026-03-03"], "{column: at, format: '%d/%m/%y'}", ["02/03/26"]),
    ],
)
def test_a_table_s_times_are_written_as_the_log_s_or_as_usual(run, tmp_path, time, stamps, as_of, changes):
    (tmp_path / "prices.csv").write_text(f"item,at,list\na,{changes[0]},5\n")
    recipe = f"time: {time}\ntables: {{p: {{path: prices.csv, key: item, as_of: {as_of}}}}}\nfeatures: {{p.list: []}}"
    assert read_columns(run({"item": ["a", "a"], "ts": stamps}, recipe))["p.list"] == [0, 5]


@pytest.mark.parametrize(
    ("as_of", "steps", "place"),
    [(", as_of: at", "from: p.list", "p: as_of"), ("", "from: p.at, age", "p.at")],
)
def test_day_numbers_are_not_taken_for_seconds(refusal, tmp_path, as_of, steps, place):
    (tmp_path / "prices.csv").write_text("item,at,list\na,46083,5\n")
    recipe = f"time: ts\ntables: {{p: {{path: prices.csv, key: item{as_of}}}}}\nfeatures: {{x: [{steps}]}}"
    assert f"{place}: its times would be read as up to 1970-" in refusal(LOG, recipe)


def test_the_command_finds_tables_among_the_logs_and_says_what_matched(tmp_path):
    with zipfile.ZipFile(tmp_path / "shop.zip", "w") as archive:
        archive.writestr("shop/log.csv", LOG)
        archive.writestr("shop/items.csv", "item,brand\na,Acme\nb,Zed\n")
        archive.extractall(tmp_path)
    (tmp_path / "other.csv").write_text("item,brand\na,Acme\n")
    (tmp_path / "recipe.yaml").write_text(BRANDS + "\nsplit: none")
    for at, (arguments, share) in enumerate(
        [
            (["shop"], "66.67%"),
            (["shop.zip"], "66.67%"),
            (["shop/log.csv"], "66.67%"),
            (["shop/log.csv", "--table", f"items={tmp_path}/other.csv"], "33.33%"),
        ]
    ):
        log, *flags = arguments
        status, printed, errors = outcome(
            "prepare",
            tmp_path / log,
            "-o",
            tmp_path / f"out-{at}",
            "--recipe",
            tmp_path / "recipe.yaml",
            *flags,
        )
        assert status == 0 and f"{share} of the rows have a match in the side table items" in printed, errors


@pytest.mark.parametrize(
    ("table", "recipe", "message"),
    [
        (
            "item,brand\na,x\nb,y\n\na.0,z\n a ,x\n",
            BRANDS,
            "items: items.csv:6: the key 'a' is also at items.csv:2",
        ),
        ("item,brand\nz,x\n", BRANDS, "items: none of the logs' 3 rows has a match among its 1 keys"),
        ("item,brand\n,x\n", BRANDS, "items: items.csv: has no row with a key"),
        ("sku,brand\na,x\n", BRANDS, "items: items.csv: no column 'item'; its columns are sku, brand"),
        ("item,make\na,x\n", BRANDS, "features: items.brand: items.csv: no column 'brand'"),
        ("item,brand\na,x\nb,y,z\nc,x\n", BRANDS, "items: items.csv:3: "),
        (
            "item,brand\na,1\nz,x\n",
            BRANDS.replace("[vocab]", "[]"),
            "items.csv:3: column 1 (brand): 'x' is not a",
        ),
        ("item,brand\na,x\n", BRANDS.replace("items.csv", "it.csv"), "items: found no it.csv in "),
        (
            "item,brand\na,x\n",
            BRANDS.replace("key: item", "key: sku"),
            "items: key: log.csv: no column 'sku'",
        ),
        ("item,brand\na,x\n", BRANDS.replace("key", "kye"), "items: kye: no such setting; did you mean key?"),
        ("item,brand\na,x\n", BRANDS.replace("{items:", "{../x:"), "../x: a table's name is a word"),
        ("item,brand\na,x\n", BRANDS.replace("key:", "as_of: at, key:"), "as_of: needs the rows' time"),
        (
            "item,at,brand\na,1772000000,x\na,1772000000,y\n",
            "time: ts\n" + BRANDS.replace("key:", "as_of: at, key:"),
            "items.csv:3: the key 'a' has a row for 2026-02-25T06:13:20+00:00 already, at items.csv:2",
        ),
        (
            "click,brand\n1,x\n",
            "labels: [click]\nsplit: 0.4,0.6,0\n" + BRANDS.replace("key: item", "key: click"),
            "click: the feature items.brand reads this column, and so does the label",
        ),
    ],
)
def test_mistakes(refusal, tmp_path, table, recipe, message):
    (tmp_path / "items.csv").write_text(table)
    assert message in refusal(LOG, recipe)


def test_a_table_beyond_the_limits_is_refused(refusal, tmp_path, monkeypatch):
    (tmp_path / "items.csv").write_text("item,brand\n" + "".join(f"i{at},x\n" for at in range(50)))
    monkeypatch.setattr(table_reading, "_ROW_BYTES", 10**9)
    assert "a third of the memory limit; raise --memory-limit" in refusal(LOG, BRANDS)
    monkeypatch.setattr(table_reading, "MOST_ROWS", 20)
    assert "rows, and the limit is 20" in refusal(LOG, BRANDS)


@pytest.mark.parametrize("column", ["items", "items."])
def test_look_up_needs_a_column(refusal, tmp_path, column):
    (tmp_path / "items.csv").write_text("item,brand\na,x\n")
    recipe = BRANDS.replace("[vocab]", f"[from: item, look_up: {column}, vocab]")
    assert "look_up: needs a table's column, as in `look_up: items.brand`" in refusal(LOG, recipe)


def test_no_match_can_be_allowed(run, tmp_path):
    (tmp_path / "items.csv").write_text("item,brand\nz,x\n")
    assert set(read_columns(run({"item": ["a"] * 200}, BRANDS, allow="no-match"))["items.brand"]) == {0}
