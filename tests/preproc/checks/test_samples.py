import math
import random

import pytest

from preproc.checks import samples

draw = random.Random(0)
WORDS = ["rock", "jazz", "folk", "soul", "punk", "opera"]


def distinct(make, count=60):
    return list(dict.fromkeys(make() for _ in range(count)))


def some(items, most=4):
    return [str(each) for each in draw.sample(items, draw.randint(1, most))]


@pytest.mark.parametrize(
    ("values", "joiner"),
    [
        (distinct(lambda: ";".join(some(WORDS))), ";"),
        (distinct(lambda: " ".join(some(WORDS))), " "),
        (distinct(lambda: ",".join(draw.sample(WORDS, 3))), ","),
        (distinct(lambda: "|".join(f"sku{each}" for each in some(range(10**6)))), "|"),
        (distinct(lambda: " ".join(some(range(10**6)))), " "),
        (distinct(lambda: f"[{', '.join(some(range(30)))}]"), ","),
        (distinct(lambda: f"shelf number {draw.randrange(40)}"), None),
        (distinct(lambda: f"{draw.choice(WORDS)}, {draw.choice('XYZ')}"), None),
        (distinct(lambda: f"{draw.choice(WORDS)}|{draw.randrange(9)}"), None),
        (distinct(lambda: f"2026-01-{draw.randint(10, 28)} 10:00"), None),
    ],
)
def test_lists_are_told_from_names_with_several_words(values, joiner):
    assert (samples.find_list(values) or [None])[0] == joiner


@pytest.mark.parametrize(
    ("values", "is_measured"),
    [
        (distinct(lambda: f"{draw.uniform(-9, 9):.2f}"), True),
        (distinct(lambda: f"{draw.uniform(0, 99):.1f}".replace(".", ",")), True),
        (distinct(lambda: f"{draw.randrange(999)}.0"), False),
        (distinct(lambda: str(draw.randint(1, 10) / 2)), False),
        (distinct(lambda: f"10.{draw.randrange(99)}.{draw.randrange(99)}"), False),
    ],
)
def test_measurements_are_told_from_ids_ratings_and_versions(values, is_measured):
    assert (samples.find_fraction(values) is not None) == is_measured


@pytest.mark.parametrize(
    ("tokens", "pair"),
    [
        (["7", "8", "007"], ("7", "007")),
        (["7", "8", "7.0"], ("7", "7.0")),
        (["7", "8", "9.0"], ("9", "9.0")),
        (["Bergen", "Tartu", "BERGEN"], ("Bergen", "BERGEN")),
        (["7.0", "8.0"], None),
        (["007", "120"], None),
        (["aB", "Ab", "ab"], None),
    ],
)
def test_two_spellings(tokens, pair):
    assert samples.find_two_spellings(tokens) == pair


@pytest.mark.parametrize(
    ("name", "make", "is_logged"),
    [
        ("views", lambda: repr(math.log1p(draw.randrange(5000))), True),
        ("views", lambda: f"{math.log10(draw.randint(1, 90)):.3f}", True),
        ("views", lambda: f"{math.log2(draw.randint(1, 90)):.4f}", True),
        ("log_price", lambda: f"{draw.uniform(0, 9):.4f}", True),
        ("price", lambda: f"{draw.uniform(0, 9):.2f}", False),
        ("price", lambda: f"{draw.uniform(8, 30):.2f}", False),
        ("share", lambda: repr(draw.random()), False),
        ("log_ins", lambda: f"{draw.randrange(9)}.0", False),
    ],
)
def test_logarithms(name, make, is_logged):
    assert samples.looks_logged(name, distinct(make)) == is_logged
