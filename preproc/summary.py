"""What a finished run of `prepare` or `fit` prints: as text, or as JSON for programs."""

from __future__ import annotations

import json
import textwrap
from pathlib import Path

from clickprep_core.errors import percentage, plural
from clickprep_core.location import Location
from clickprep_core.machine import format_size
from transcode.manifest import Manifest


def summary_as_json(manifest: Manifest, output: str | Path, seconds: float, trainer_hint: str = "") -> str:
    """Give the manifest's keys, and what only the run knows."""
    run = {
        "output": str(Location.of(output).absolute()),
        "seconds": round(seconds, 3),
        "bytes": manifest.size,
    }
    trainer = [line.strip() for line in trainer_hint.splitlines()]
    return json.dumps(run | {"trainer": trainer} | json.loads(manifest.to_bytes()), indent=1)


def summarize(manifest: Manifest, output: str | Path, seconds: float) -> str:
    """Word the lines that close a run."""
    statistics = manifest.statistics
    lines = [f"{Location.of(output)}: {manifest.format}, {format_size(manifest.size)}, in {seconds:.1f} s"]
    has_clicks = manifest.labelled and all(label["binary"] for label in statistics["labels"][:1])
    for split, rows in manifest.rows.items():
        rate = f", {statistics['clicks'][split] / rows:.2%} clicks" if rows and has_clicks else ""
        lines.append(f"  {split:<11} {rows:>13,} rows{rate}")
    sizes = [column["cardinality"] for column in statistics["tokens"]]
    tables = {
        column["vocabulary"] or at: column["cardinality"] for at, column in enumerate(statistics["tokens"])
    }
    lines.append(f"  {plural(len(tables), 'table')} with {sum(tables.values()):,} rows in all:")
    lines += textwrap.wrap(" ".join(map(str, sizes)), 100, initial_indent="    ", subsequent_indent="    ")
    if any("new_tokens" in column for column in statistics["tokens"]):
        lines.append(f"  new tokens: {sum(column.get('new_tokens', 0) for column in statistics['tokens']):,}")
    for column in (each for each in statistics["tokens"] if "matched_tokens" in each):
        lines.append(
            f"  {column['column']}: {column['matched_tokens']:,} frequent tokens keep their ids of `start_from`"
        )
    for name, table in statistics.get("tables", {}).items():
        matched = percentage(table["matched"] / max(table["looked_up"], 1))
        lines.append(f"  {matched} of the {table['unit']} have a match in {name}")
    if clipped := sum(column["clipped"] for column in statistics["dense"]):
        offset = None if manifest.recipe.get("features") else manifest.recipe["dense_offset"]
        which = "too low for their log" if offset is None else f"below {1 - offset:g}"
        lines.append(f"  dense values {which}, clipped: {clipped:,}")
    dropped = {"where": statistics.get("dropped_rows"), "negatives": statistics.get("dropped_negatives")}
    lines += [f"  rows that `{setting}` dropped: {rows:,}" for setting, rows in dropped.items() if rows]
    if manifest.shared_reader_rows is not None and manifest.rows:
        share = manifest.shared_reader_rows / sum(manifest.rows.values())
        lines.append(f"  {share:.1%} of the rows went through the shared reader, not the device's parser")
    if not manifest.labelled and manifest.rows:
        lines.append("  the logs have no labels, so every label is 0")
    return "\n".join(lines)
