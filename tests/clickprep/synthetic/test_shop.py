import numpy as np
import pandas as pd
import pytest

from clickprep import synth, verify
from clickprep.synthetic import shop
from clickprep_core.auc import auc_from_counts


def auc(scores, clicks):
    counts = pd.crosstab(scores, clicks)
    return auc_from_counts(counts[0].to_numpy(), counts[1].to_numpy())


def read_days(folder, manifest):
    return [pd.read_csv(folder / name, parse_dates=["ts"]) for name in manifest.rows]


def test_days_in_order_with_a_table_row_for_each_key(tmp_path, monkeypatch):
    monkeypatch.setattr(shop, "_ROWS_PER_BLOCK", 150)
    manifest = synth(tmp_path, format="shop", rows=2000, days=3)
    assert manifest.rows == {"day_0.csv": 667, "day_1.csv": 667, "day_2.csv": 666}
    assert verify(tmp_path).rows == manifest.rows
    days = read_days(tmp_path, manifest)
    assert [set(day.ts.dt.day) for day in days] == [{1}, {2}, {3}]
    log = pd.concat(days)
    assert len(log) == 2000 and log.ts.is_monotonic_increasing
    for key, name, rows in [("user_id", "users.csv", 200), ("item_id", "items.csv", 20)]:
        table = pd.read_csv(tmp_path / name)
        assert table[key].nunique() == len(table) == rows and log[key].isin(table[key]).all()


def test_the_files_depend_on_the_seed_alone(tmp_path):
    one, same, other = (
        set(synth(tmp_path / str(at), format="shop", rows=500, **options).files.values())
        for at, options in enumerate([{"workers": 1}, {"workers": 3}, {"seed": 1}])
    )
    assert one == same and len(one) == 26 and not one & other


@pytest.mark.parametrize("key", ["user_id", "item_id"])
def test_the_same_day_tells_more_than_the_day_before(tmp_path, key):
    yesterday, today = read_days(tmp_path, synth(tmp_path, format="shop", rows=40_000, days=2))
    clicks = today.groupby(key).click
    earlier = (clicks.cumsum() - today.click + 1) / (clicks.cumcount() + 4)
    before = today[key].map(yesterday.groupby(key).click.mean()).fillna(0.25)
    assert auc(np.round(earlier, 3), today.click) > auc(np.round(before, 3), today.click) + 0.05
