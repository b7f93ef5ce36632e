"""The lines that close a run."""

from __future__ import annotations

import textwrap
from pathlib import Path

from clickprep_core.errors import plural
from clickprep_core.machine import format_size
from transcode.manifest import Manifest


def summarize(manifest: Manifest, output: str | Path, seconds: float) -> str:
    statistics = manifest.statistics
    size = format_size(sum(checksum.size for checksum in manifest.files.values()))
    lines = [f"{output}: {manifest.format}, {size}, in {seconds:.1f} s"]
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
    if clipped := sum(column["clipped"] for column in statistics["dense"]):
        lowest = 1 - manifest.recipe["dense_offset"]
        which = "too low for their log" if manifest.recipe.get("features") else f"below {lowest:g}"
        lines.append(f"  dense values {which}, clipped: {clipped:,}")
    dropped = {"where": statistics.get("dropped_rows"), "negatives": statistics.get("dropped_negatives")}
    lines += [f"  rows that `{setting}` dropped: {rows:,}" for setting, rows in dropped.items() if rows]
    if manifest.shared_reader_rows is not None and manifest.rows:
        share = manifest.shared_reader_rows / sum(manifest.rows.values())
        lines.append(f"  {share:.1%} of the rows went through the shared reader, not the device's parser")
    if not manifest.labelled and manifest.rows:
        lines.append("  the logs have no labels, so every label is 0")
    return "\n".join(lines)
