"""The job of `pasts.RECIPE` in lazy Polars: `python -m benchmarks.past_peer LOGS OUT join|windows`."""

from __future__ import annotations

import sys
from pathlib import Path

import polars as pl

from benchmarks.recipe_peer import VALIDATION, ranked_tokens, write_splits

_PRIOR, _HISTORY = 20, 50


def _scan(logs: Path) -> pl.LazyFrame:
    if (logs / "items.parquet").exists():
        rows, items = pl.scan_parquet(logs / "day_*"), pl.scan_parquet(logs / "items.parquet")
    else:
        rows = pl.scan_csv(logs / "day_*", schema_overrides={"ts": pl.Datetime("ms")})
        items = pl.scan_csv(logs / "items.csv")
    return rows.join(items, on="item_id", how="left", maintain_order="left").drop("device", "category")


def _counted_by_join(rows: pl.LazyFrame, key: str) -> pl.LazyFrame:
    """Give a row the running totals of its key's last earlier row. It is the fastest way that we know."""
    totals = rows.select(
        key,
        "ts",
        (pl.int_range(pl.len()).over(key) + 1).alias(f"{key} rows"),
        pl.col("click").cum_sum().over(key).alias(f"{key} clicks"),
    )
    rows = rows.join_asof(totals, on="ts", by=key, allow_exact_matches=False, check_sortedness=False)
    return rows.with_columns(pl.col(f"{key} rows", f"{key} clicks").fill_null(0))


def _counted_by_windows(rows: pl.LazyFrame, key: str) -> pl.LazyFrame:
    """Count a key's earlier rows and clicks. Rows of one time must not see each other."""
    rows = rows.with_columns(
        pl.int_range(pl.len()).over(key).alias(f"{key} rows"),
        (pl.col("click").cum_sum().over(key) - pl.col("click")).alias(f"{key} clicks"),
    )
    return rows.with_columns(pl.col(f"{key} rows", f"{key} clicks").first().over(key, "ts"))


def main(logs: Path, output: Path, way: str) -> None:
    rows = _scan(logs).sort("ts", maintain_order=True).collect().lazy()
    train, names = rows.filter(pl.col("ts") < VALIDATION), ("user_id", "item_id", "brand")
    mean, *ranked = pl.collect_all(
        [train.select(pl.mean("click")), *(ranked_tokens(train.select(token=name)) for name in names)]
    )
    output.mkdir(parents=True)
    for name, own in zip(names, ranked, strict=True):
        own.write_parquet(output / f"{name}.parquet")

    def ids(name: str, table: pl.DataFrame) -> pl.Expr:
        return (
            pl.col(name).cast(pl.Enum(table["token"]), strict=False).to_physical().cast(pl.Int32) + 1
        ).fill_null(0)

    def rate(key: str) -> pl.Expr:
        return (pl.col(f"{key} clicks") + _PRIOR * mean.item()) / (pl.col(f"{key} rows") + _PRIOR)

    rows = rows.with_columns(user=pl.col("user_id"), item=pl.col("item_id"), one=pl.lit(1, pl.Int32))
    rows = rows.with_columns(map(ids, names, ranked))
    clicked = rows.filter(pl.col("click") == 1).group_by("user").agg(clicked="item_id")
    counted = {"join": _counted_by_join, "windows": _counted_by_windows}[way]
    rows = counted(counted(rows, "user"), "item")
    rows = rows.with_columns(day=pl.col("one").rolling_sum_by("ts", "1d", closed="left").over("user"))
    clicks = pl.col("user clicks")
    kept = clicks.clip(0, _HISTORY)
    dense = {
        "click": pl.col("click"),
        "price": pl.col("price").log1p(),
        "user_rows": pl.col("user rows").log1p(),
        "user_rate": rate("user"),
        "item_rows": pl.col("item rows").log1p(),
        "item_rate": rate("item"),
        "user_day": pl.col("day").fill_null(0).log1p(),
    }
    encoded = (
        rows.join(clicked, on="user", how="left", maintain_order="left")
        .select(
            "ts",
            *(own.cast(pl.Float32).alias(name) for name, own in dense.items()),
            *names,
            pl.col("clicked").list.slice(clicks - kept, kept).fill_null([]),
        )
        .collect()
    )
    write_splits(encoded, output)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3])
