"""`clickprep recipe` on a log with tables beside it, and the built-in recipe for such a download."""

import shutil

import pandas as pd
import pytest

import clickprep
from tests.preproc.own_logs import drawn, save
from tests.recipe_reference import read_columns
from tests.shop_job import write_shop

USERS, MOVIES = range(1, 31), range(1, 41)
GENRES = ["Drama", "Comedy|Drama", "Action|Sci-Fi|Thriller", "(no genres listed)", "Action|Comedy"]
RATINGS = {
    "userId": sorted(drawn(lambda draw, _: draw.choice(USERS))),
    "movieId": drawn(lambda draw, _: draw.choice(MOVIES), seed=1),
    "rating": drawn(lambda draw, _: draw.randrange(1, 11) / 2, seed=2),
    "timestamp": drawn(lambda draw, _: 964_982_703 + draw.randrange(10**7), seed=3),
}


@pytest.fixture
def movielens(tmp_path):
    """The files of the large downloads, with made-up rows."""
    folder = tmp_path / "ratings and more/ml-25m"
    titles = [f'Film {movie}, The ("{1950 + movie}")' for movie in MOVIES]
    files = {
        "ratings": RATINGS,
        "movies": {"movieId": MOVIES, "title": titles, "genres": [GENRES[movie % 5] for movie in MOVIES]},
        "links": {"movieId": MOVIES, "imdbId": [f"{movie * 997:07}" for movie in MOVIES]},
        "tags": {name: RATINGS[name] for name in ("userId", "movieId", "timestamp")}
        | {"tag": ["a", "b"] * 300},
        "genome-scores": {
            "movieId": [*MOVIES] * 50,
            "tagId": sorted([*range(50)] * 40),
            "relevance": [0.5] * 2000,
        },
        "genome-tags": {"tagId": range(50), "tag": [f"tag {at}" for at in range(50)]},
    }
    for name, columns in files.items():
        save(folder / f"{name}.csv", columns)
    (folder / "README.txt").write_text("Summary\n=======\n")
    return folder


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder.parent, folder.name)


@pytest.mark.parametrize("form", [str, zipped, lambda folder: folder / "ratings.csv"])
def test_the_built_in_recipe(movielens, tmp_path, form):
    options = {"shuffle": False, "format_options": clickprep.FormatOptions(part_files=1)}
    manifest = clickprep.prepare(form(movielens), tmp_path / "out", recipe="movielens", **options)
    assert manifest.rows == {"train": 480, "test": 60, "validation": 60}
    log = pd.DataFrame(RATINGS)
    liked, train = log[log.rating >= 4], log[log.timestamp.rank() <= 480]
    found = read_columns(tmp_path / "out")
    assert found["liked"] == list(train.rating >= 4)
    assert list(map(len, found["genres"])) == [GENRES[movie % 5].count("|") + 1 for movie in train.movieId]
    assert list(map(len, found["liked_movies"])) == [
        sum((liked.userId == row.userId) & (liked.timestamp < row.timestamp)) for row in train.itertuples()
    ]


@pytest.mark.parametrize("form", [str, zipped])
def test_only_files_that_add_features_by_a_key_are_joined(guessed, movielens, form):
    text, recipe = guessed(form(movielens))
    place = {"path": "movies.csv"} if form is str else {"path": "ml-25m.zip", "logs": "ml-25m/movies.csv"}
    assert recipe["tables"] == {"movies": place | {"key": "movieId"}}
    assert (recipe["logs"], recipe["format"]) == ("ratings.csv", "parquet")
    assert recipe["features"]["movies_genres"] == [
        {"from": "movies.genres"},
        {"split": "|"},
        {"last": 50},
        "vocab",
    ]
    for reason in (
        "links.csv' is left out, as it has no column that could be a feature",
        "tags.csv' is left out, as it shares no id",
        "scores.csv' is left out, as it has several rows for one 'movieId'",
    ):
        assert reason in text


def test_recbole_s_atomic_files(guessed, tmp_path):
    names = ["user_id:token", "item_id:token", "rating:float", "timestamp:float"]
    files = {
        "inter": dict(zip(names, RATINGS.values(), strict=True)),
        "user": {"user_id:token": USERS, "age:token": [20 + user % 7 for user in USERS]},
        "item": {
            "item_id:token": MOVIES,
            "class:token_seq": [GENRES[at % 3].replace("|", " ") for at in MOVIES],
        },
        "kg": {"head_id:token": ["a", "b"], "relation_id:token": ["r", "r"], "tail_id:token": ["c", "d"]},
    }
    for suffix, columns in files.items():
        save(tmp_path / f"ml-100k/ml-100k.{suffix}", columns, delimiter="\t")
    _, recipe = guessed(tmp_path / "ml-100k")
    assert recipe["tables"] == {
        "item": {"path": "ml-100k.item", "key": "item_id:token"},
        "user": {"path": "ml-100k.user", "key": "user_id:token"},
    }
    assert recipe["features"]["user_age"] == [{"from": "user.age:token"}, "vocab"]
    assert max(map(len, read_columns(tmp_path / "out")["item_class"])) == 3


def test_days_beside_their_tables(guessed, tmp_path):
    text, recipe = guessed(write_shop(tmp_path / "shop", rows=5000))
    assert "logs" not in recipe and recipe["tables"].keys() == {"users", "items"}
    assert {"users_age", "users_country", "items_category", "items_price"} <= recipe["features"].keys()
    with pytest.raises(clickprep.InputError) as raised:
        clickprep.prepare(tmp_path / "shop", tmp_path / "plain")
    assert str(raised.value).endswith(text)


def test_named_splits_and_a_table_in_parts_whose_key_is_called_id(guessed, tmp_path):
    log = pd.DataFrame(RATINGS).drop(columns="timestamp")
    save(tmp_path / "in/train.csv", log[::2].to_dict("list"))
    save(tmp_path / "in/test.csv", log[1::2].to_dict("list"))
    for part, ids in enumerate([MOVIES[:20], MOVIES[20:]]):
        save(tmp_path / f"in/movies/part-0{part}.csv", {"ID": ids, "studio": [f"s{at % 3}" for at in ids]})
    save(tmp_path / "in/users.csv", {"user_id": [f"u{user}" for user in USERS], "land": ["NO", "DE"] * 15})
    text, recipe = guessed(tmp_path / "in")
    assert recipe["tables"] == {"movies": {"path": "movies/part*.csv", "key": {"movieId": "ID"}}}
    assert "'users.csv' is left out, as it has no 'user_id' that the log has" in text
