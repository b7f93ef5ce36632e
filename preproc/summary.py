"""What a finished run of `prepare` or `fit` prints: as text, or as JSON for programs."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections.abc import Iterator
from pathlib import Path

from clickprep_core.errors import percentage, plural, printable
from clickprep_core.location import Location
from clickprep_core.machine import format_size
from transcode.manifest import Manifest
from transcode.statistics import matched_share


def summary_as_json(manifest: Manifest, output: str | Path, seconds: float, trainer_hint: str = "") -> str:
    """Give the manifest's keys, and what only the run knows."""
    run = {
        "output": str(Location.of(output).absolute()),
        "seconds": round(seconds, 3),
        "bytes": manifest.size,
    }
    trainer = [line.strip() for line in trainer_hint.splitlines()]
    return json.dumps(run | {"trainer": trainer} | json.loads(manifest.to_bytes()), indent=1)


def summarize(manifest: Manifest, output: str | Path, seconds: float, trainer_hint: str = "") -> str:
    """Say what the run made, and what to run next."""
    place = str(Location.of(output))
    title = f"{place}: {manifest.format}, {format_size(manifest.size)}, in {seconds:.1f} s"
    facts = [f"  {line}" for part in (_splits, _embedding_tables, _remarks) for line in part(manifest)]
    lines = [title, *facts, *trainer_hint.splitlines(), *_next_commands(manifest, shlex.quote(place))]
    return "\n".join(map(printable, lines))


def _splits(manifest: Manifest) -> Iterator[str]:
    statistics = manifest.statistics
    has_clicks = manifest.labelled and all(label["binary"] for label in statistics["labels"][:1])
    for split, rows in manifest.rows.items():
        rate = f", {statistics['clicks'][split] / rows:.2%} clicks" if rows and has_clicks else ""
        yield f"{split:<11} {rows:>13,} rows{rate}"


def _embedding_tables(manifest: Manifest) -> Iterator[str]:
    """Name each table after the features that share it, and give its rows."""
    slots = manifest.statistics["tokens"]
    if not slots or manifest.transform is None:
        return
    names: dict[str | int, list[str]] = {}
    rows: dict[str | int, int] = {}
    for name, slot in zip(list(manifest.transform["features"])[-len(slots) :], slots, strict=True):
        table = slot["vocabulary"] or name
        names.setdefault(table, []).append(name.removesuffix(".bin"))
        rows[table] = slot["cardinality"]
    yield f"{plural(len(rows), 'embedding table')} with {sum(rows.values()):,} rows in all:"
    sizes = " ".join(f"{'+'.join(names[table])}={size}" for table, size in rows.items())
    yield from (
        f"  {line}" for line in textwrap.wrap(sizes, 96, break_long_words=False, break_on_hyphens=False)
    )


def _remarks(manifest: Manifest) -> Iterator[str]:
    statistics, slots = manifest.statistics, manifest.statistics["tokens"]
    if any("new_tokens" in slot for slot in slots):
        yield f"new tokens: {sum(slot.get('new_tokens', 0) for slot in slots):,}"
    for slot in slots:
        if "matched_tokens" in slot:
            yield f"{slot['column']}: {slot['matched_tokens']:,} frequent tokens keep their ids of `start_from`"
    for name, table in statistics.get("tables", {}).items():
        matched = percentage(matched_share(table))
        yield f"{matched} of the {table['unit']} have a match in the side table {name}"
    if clipped := sum(column["clipped"] for column in statistics["dense"]):
        offset = None if manifest.recipe.get("features") else manifest.recipe["dense_offset"]
        which = "too low for their log" if offset is None else f"below {1 - offset:g}"
        yield f"dense values {which}, clipped: {clipped:,}"
    dropped = {"where": statistics.get("dropped_rows"), "negatives": statistics.get("dropped_negatives")}
    yield from (f"rows that `{setting}` dropped: {rows:,}" for setting, rows in dropped.items() if rows)
    if manifest.shared_reader_rows is not None and manifest.rows:
        share = manifest.shared_reader_rows / sum(manifest.rows.values())
        yield f"{share:.1%} of the rows went through the shared reader, not the device's parser"
    if not manifest.labelled and manifest.rows:
        yield "the logs have no labels, so every label is 0"


def _next_commands(manifest: Manifest, place: str) -> list[str]:
    if not manifest.rows:
        return [f"To encode logs with it: clickprep prepare LOGS -o OUT --vocabulary {place}"]
    if manifest.labelled and manifest.rows["train"]:
        training = [f"To train on it: clickprep train {place}"] if manifest.rows["test"] else []
        return [f"To look at it:  clickprep inspect {place}", *training]
    split = max(manifest.rows, key=manifest.rows.__getitem__)
    return [f"To score it: clickprep predict {place} --split {split} --checkpoint MODEL -o scores.parquet"]
