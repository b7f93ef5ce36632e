"""`--vocabulary` and `--extend` take everything from the stored plan. What is stated is used or refused."""

import json

import pytest

import clickprep
from tests.recipe_reference import read_columns
from tests.reference import contents, vocabulary

LOG = "click,buy,weight,country,price,item\n0,1,2,DE,4097,a\n1,0,3,DE,5,b\n1,1,1,FR,6,c\n"
SETTINGS = {
    "labels": ["click", "buy"],
    "weight": "weight",
    "features": {"price": [], "item": ["vocab"]},
    "frequency_limit": 1,
}
ROWS = {"split": "none", "shuffle": False}


@pytest.fixture
def prepare(tmp_path):
    def into(name, text=LOG, **options):
        (tmp_path / f"{name}.log").write_text(text)
        return clickprep.prepare(tmp_path / f"{name}.log", tmp_path / name, **ROWS | options)

    return into


@pytest.fixture
def week(prepare, tmp_path):
    options = clickprep.FormatOptions(part_files=1, key_bits=32)
    prepare(
        "week",
        recipe=SETTINGS | {"where": {"country": "DE"}, "max_cardinality": 3},
        format="parquet",
        format_options=options,
    )
    return tmp_path / "week"


@pytest.mark.parametrize(
    "recipe", [None, SETTINGS, clickprep.Recipe(**SETTINGS), clickprep.Recipe(seed=1)], ids=repr
)
def test_however_the_recipe_is_passed(prepare, week, recipe):
    day = prepare("day", extend=week, recipe=recipe)
    assert (day.format, day.format_options) == ("parquet", {"key_bits": 32, "part_files": 1})
    assert read_columns(week.parent / "day") == read_columns(week)


def test_a_stated_format_is_used(prepare, week):
    assert (
        prepare("day", vocabulary=week, format_options=clickprep.FormatOptions(key_bits=64)).format_options[
            "key_bits"
        ]
        == 64
    )
    prepare("plain", recipe={"features": {"item": ["vocab"]}}, format="raw")
    assert prepare("other", vocabulary=week.parent / "plain", format="norm").format == "norm"


@pytest.mark.parametrize("how", ["extend", "vocabulary"])
@pytest.mark.parametrize(
    "change",
    [
        {"labels": "buy"},
        {"labels": ["buy", "click"]},
        {"weight": "price"},
        {"max_cardinality": 2},
        {"frequency_limit": 2},
        {"unknown": 1},
        {"fit_on": "all"},
    ],
    ids=str,
)
def test_what_would_change_the_plan_is_refused(prepare, week, how, change):
    with pytest.raises(clickprep.InputError, match=f"^{next(iter(change))} is .* was made with"):
        prepare("day", recipe=change, **{how: week})


def test_a_higher_cap_makes_room(prepare, week):
    prepare("day", LOG.replace("FR", "DE"), extend=week, max_cardinality=4)
    assert list(dict(vocabulary(week.parent / "day", 0))) == ["a", "b", "c"]
    assert (
        prepare("later", LOG.replace("b\n", "d\n"), extend=week.parent / "day").statistics["tokens"][0][
            "cardinality"
        ]
        == 4
    )


@pytest.mark.parametrize("column", ["click", "buy", "weight"])
def test_extending_needs_every_label_and_the_weight(prepare, week, column):
    renamed = LOG.replace(column, "other")
    with pytest.raises(clickprep.InputError, match=f"no column '{column}'.*--extend needs every label"):
        prepare("day", renamed, extend=week)
    scored = prepare("scored", renamed, vocabulary=week)
    assert (scored.labelled, scored.plan_digest) == (
        column == "weight",
        clickprep.Manifest.find(week).plan_digest,
    )


def test_also_under_the_role_flags(prepare, tmp_path):
    prepare("week", label="click", numerical="price", categorical="item")
    with pytest.raises(clickprep.InputError, match="no column 'click'"):
        prepare("day", LOG.replace("click", "clicked"), extend=tmp_path / "week")
    roles = {"label": "clicked", "numerical": "price", "categorical": "item"}
    assert (
        prepare("named", LOG.replace("click", "clicked"), extend=tmp_path / "week", **roles).statistics[
            "clicks"
        ]["train"]
        == 2
    )


def test_an_optional_json_key_is_missing_unless_it_is_misspelt(prepare, tmp_path):
    def lines(*rows):
        return "".join(json.dumps({"click": 1, "item": "a"} | row) + "\n" for row in rows)

    recipe = {"labels": "click", "features": {"item": ["vocab"], "coupon": ["vocab"]}, "frequency_limit": 1}
    prepare("week", lines({"coupon": "c"}, {}), recipe=recipe, format="parquet")
    prepare("day", lines({}), extend=tmp_path / "week")
    assert read_columns(tmp_path / "day")["coupon"] == [0]
    with pytest.raises(clickprep.InputError, match="no column 'coupon'"):
        prepare("other", lines({"coupons": "c"}), extend=tmp_path / "week")


def test_number_marks_and_missing_survive(prepare, tmp_path):
    recipe = {"features": {"x": [{"fill": 7}]}, "missing": -999}
    prepare("week", "n;x\n0;1.234,5\n1;2,5\n", recipe=recipe, format="parquet")
    clickprep.transcode(tmp_path / "week", tmp_path / "copy", format="csv")
    prepare("day", "n;x\n0;12\n1;1.234\n2;-999\n3;?\n", extend=tmp_path / "week", missing="?")
    assert read_columns(tmp_path / "day")["x"] == [12, 1234, 7, 7]
    for name in ("week", "copy", "day"):
        served = clickprep.load_transform(tmp_path / name).encode([{"x": "1.234"}, {"x": -999}, {"x": 1.5}])
        assert served.dense[:, 0].tolist() == [1234, 7, 1.5]


@pytest.mark.parametrize("carry", ["country", "item"])
def test_carry_changes_nothing_else(prepare, tmp_path, carry):
    roles = {"label": "click", "numerical": "price", "categorical": "item", "frequency_limit": 1}
    plain, carrying = prepare("plain", **roles), prepare("carrying", recipe={"carry": carry}, **roles)
    assert (plain.plan_digest, plain.statistics) == (carrying.plan_digest, carrying.statistics)
    assert contents(tmp_path / "plain").items() < contents(tmp_path / "carrying").items()


def test_a_carried_column_of_criteo_stays_a_feature(prepare):
    text = "".join("\t".join([label, *"1" * 13, *"a" * 26]) + "\n" for label in "01")
    assert prepare("plain", text).plan_digest == prepare("carrying", text, recipe={"carry": 14}).plan_digest
