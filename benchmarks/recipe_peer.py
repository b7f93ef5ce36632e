"""The job of `production_log.RECIPE` in lazy Polars: `python recipe_peer.py LOGS OUT`. It checks nothing."""

from __future__ import annotations

import sys
from datetime import datetime
from pathlib import Path

import polars as pl

VALIDATION, _TEST, _LIMIT = datetime(2026, 3, 9), datetime(2026, 3, 10), 3


def _scan(logs: Path) -> pl.LazyFrame:
    if any(logs.glob("*.parquet")):
        rows = pl.scan_parquet(logs / "*.parquet")
    else:
        rows = pl.scan_csv(logs / "*.csv", schema_overrides={"ts": pl.Datetime("ms"), "price": pl.Float64})
        rows = rows.with_columns(pl.col("history").str.split("|"))
    return rows.with_columns(pl.col("history").list.tail(50), hour=pl.col("ts").dt.hour().cast(pl.String))


def ranked_tokens(*columns: pl.LazyFrame) -> pl.LazyFrame:
    counts = pl.concat(columns).drop_nulls().group_by("token").len().filter(pl.col("len") >= _LIMIT)
    return counts.sort(["len", "token"], descending=[True, False])


def _hashed(size: int, *columns: str) -> pl.Expr:
    return (pl.concat_str(columns, separator="\x1f").hash(42) % (size - 1) + 1).fill_null(0).cast(pl.Int32)


def main(logs: Path, output: Path) -> None:
    rows, price = _scan(logs), pl.col("price")
    train = rows.filter(pl.col("ts") < VALIDATION)
    queries = {name: ranked_tokens(train.select(token=name)) for name in ("user_id", "country", "hour")}
    queries["item_id"] = ranked_tokens(
        train.select(token="item_id"), train.select(token="history").explode("token")
    )
    logged = price.fill_null(price.median()).log1p()
    fitted = train.select(median=price.median(), mean=logged.mean(), deviation=logged.std(0))
    statistics, *ranked = pl.collect_all([fitted, *queries.values()], engine="streaming")
    median, mean, deviation = statistics.row(0)
    output.mkdir(parents=True)
    # Casting to an Enum looks tokens up without exploding the lists.
    tables = {name: pl.Enum(own["token"]) for name, own in zip(queries, ranked, strict=True)}
    for name, own in zip(queries, ranked, strict=True):
        own.write_parquet(output / f"{name}.parquet")

    def ids(column: pl.Expr, table: pl.Enum) -> pl.Expr:
        return (column.cast(table, strict=False).to_physical().cast(pl.Int32) + 1).fill_null(0)

    encoded = rows.select(
        "ts",
        pl.col("click").cast(pl.Float32),
        ((price.fill_null(median).log1p() - mean) / deviation).cast(pl.Float32),
        *(ids(pl.col(name), table) for name, table in tables.items()),
        pl.col("history").list.eval(ids(pl.element(), tables["item_id"])),
        url=_hashed(1_000_000, "url"),
        user_item=_hashed(2_000_000, "user_id", "item_id"),
        item_country=_hashed(1_000_000, "item_id", "country"),
    ).collect(engine="streaming")
    write_splits(encoded, output)


def write_splits(encoded: pl.DataFrame, output: Path) -> None:
    splits = {
        "train": encoded.filter(pl.col("ts") < VALIDATION).sample(fraction=1, shuffle=True, seed=0),
        "validation": encoded.filter(pl.col("ts").is_between(VALIDATION, _TEST, "left")),
        "test": encoded.filter(pl.col("ts") >= _TEST),
    }
    for split, own in splits.items():
        own.drop("ts").write_parquet(output / f"{split}.parquet", compression="uncompressed")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
