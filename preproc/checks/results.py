"""Checks on the figures in a manifest. `prepare` runs them before it publishes, and `inspect` on any dataset."""

from __future__ import annotations

import math
from collections.abc import Iterator

from clickprep_core.checks import Checks, Facts, Finding
from clickprep_core.errors import plural
from preproc.guessing.leaks import RARE_CHANCE
from preproc.guessing.profile import ENOUGH_ROWS
from preproc.logs.header import CRITEO_TOKENS
from transcode.batch import Schema
from transcode.checks import OUTPUT_CHECKS, Output
from transcode.formats.registry import FORMATS
from transcode.manifest import Manifest
from transcode.statistics import SlotStatistics, steps_by_value

RESULT_CHECKS = Checks[Manifest]()
# With fewer rows, a sound column may well be empty or have no token twice, and a label may have one class.
_SMALL_LOG_ROWS = 100


def findings_in(manifest: Manifest, schema: Schema) -> list[Finding]:
    """Give what was allowed or noticed when the dataset was made, and what today's checks see in its figures."""
    found = RESULT_CHECKS.findings(manifest) if "tokens" in manifest.statistics else []
    if manifest.format in FORMATS:
        found += OUTPUT_CHECKS.findings(Output.of(manifest, schema))
    return list({(each.place, each.message): each for each in (*found, *manifest.findings)}.values())


def has_tokens(slot: SlotStatistics) -> bool:
    """Whether its vocabulary gives any token an id of its own."""
    return slot["cardinality"] > 1 + slot.get("unknown", 0)


@RESULT_CHECKS.add(
    "tokens-lost",
    "no token is seen {limit} times in the {rows:,} fitted rows, so all would get id 0; the most is {most}",
    "Lower --frequency-limit, or leave the column out",
)
def _all_rare(manifest: Manifest) -> Iterator[Facts]:
    """No token of a column reaches the frequency limit."""
    rows, slots = manifest.statistics["counted_rows"], manifest.statistics["tokens"]
    lost = [slot for slot in slots if slot.get("distinct") and not has_tokens(slot)]
    # In a sample of Criteo, the widest columns have no frequent token.
    is_like_criteo = len(slots) >= CRITEO_TOKENS and manifest.recipe.get("fit_on") == "all"
    if _is_trial(manifest) or (is_like_criteo and 2 * len(lost) <= len(slots)):
        return
    for slot in lost:
        # Do not fire where `max_cardinality` itself excludes all tokens, or `unknown` spreads them over several ids.
        if slot["cardinality"] != slot["max_cardinality"] and slot.get("unknown", 0) <= 1:
            most = slot["histogram"]["lowest_count"][-1]
            facts = {"limit": slot["frequency_limit"], "rows": rows, "most": most}
            yield {"place": slot["column"], "is_excused": rows < _SMALL_LOG_ROWS, **facts}


@RESULT_CHECKS.add(
    "no-match",
    "none of the logs' {looked_up:,} {unit} has a match among its {keys:,} keys, so all its columns would be missing",
    "Check its `key`, and that both sides spell the keys alike. With `as_of`, check its times",
)
def _no_match(manifest: Manifest) -> Iterator[Facts]:
    """No row of the logs has a match in a side table."""
    for name, table in manifest.statistics.get("tables", {}).items():
        if table["looked_up"] and not table["matched"]:
            yield {"place": name, **table}


@RESULT_CHECKS.add(
    "no-match",
    "no row of the logs has its past's key and meets its `where`, so every list would be empty",
    "Write the values in `where` as the logs do; a label of -1 counts as 0",
)
def _no_events(manifest: Manifest) -> Iterator[Facts]:
    """No row has the key of a past and meets its `where`."""
    for state in manifest.statistics.get("state", ()):
        if state.get("taken") == 0 and not _is_trial(manifest):
            yield {"place": state["feature"], "is_excused": sum(manifest.rows.values()) < _SMALL_LOG_ROWS}


@RESULT_CHECKS.add(
    "no-match",
    "none of its frequent tokens is among the {given_tokens:,} of `start_from`, so only rare ones could keep their ids",
    "Check that it is the right file, and that it spells the tokens as they reach `vocab`",
)
def _no_given_token(manifest: Manifest) -> Iterator[Facts]:
    """A vocabulary starts from a file that has none of the logs' frequent tokens."""
    for slot in manifest.statistics["tokens"]:
        if slot.get("matched_tokens") == 0 and not _is_trial(manifest):
            yield {"place": slot["column"], "given_tokens": slot["given_tokens"]}


@RESULT_CHECKS.add("tokens-lost", "is empty in every fitted row", "Check the logs, or leave the column out")
def _no_tokens(manifest: Manifest) -> Iterator[Facts]:
    """A categorical feature is empty in every fitted row."""
    is_small = manifest.statistics["counted_rows"] < _SMALL_LOG_ROWS
    for slot in manifest.statistics["tokens"]:
        if slot.get("distinct") == 0 and _should_have_values(manifest, slot["column"]):
            yield {"place": slot["column"], "is_excused": is_small}


@RESULT_CHECKS.add("dense-lost", "is empty in every row", "Check the logs, or leave the column out")
def _no_numbers(manifest: Manifest) -> Iterator[Facts]:
    """A dense feature is empty in every row."""
    statistics = manifest.statistics
    rows = manifest.rows_before_sampling
    is_excused = rows < _SMALL_LOG_ROWS or not statistics["counted_rows"]
    for dense in statistics["dense"]:
        if dense["missing"] == rows and _should_have_values(manifest, dense["column"]):
            yield {"place": dense["column"], "is_excused": is_excused}


def _should_have_values(manifest: Manifest, feature: str | int) -> bool:
    """A trial excuses an empty feature. So does a table that nothing matches, which has a check of its own."""
    steps = manifest.transform["features"].get(str(feature), []) if manifest.transform else []
    read = [str(step.get("from", step.get("look_up"))) for step in steps if isinstance(step, dict)]
    unmatched = tuple(f"{facts['place']}." for facts in _no_match(manifest))
    return not _is_trial(manifest) and not any(column.startswith(unmatched) for column in read)


@RESULT_CHECKS.add(
    "dense-lost",
    "the log that suited its sample would clip {values} below that",
    "Give it the steps [standardize] in a recipe, or name its negative numbers with --missing",
)
def _clipped_by_a_guess(manifest: Manifest) -> Iterator[Facts]:
    """A logarithm that was guessed from the sample would clip a lower value in the other rows."""
    is_guessed, statistics = manifest.recipe.get("dense_log", True) is None, manifest.statistics
    for dense in statistics["dense"]:
        if is_guessed and dense["clipped"]:
            values = plural(dense["clipped"], "value")
            yield {"place": dense["column"], "values": values, "is_excused": not statistics["counted_rows"]}


@RESULT_CHECKS.add(
    "empty-split",
    "{classes}, and one class gives no AUC",
    "If the logs are sorted by label, pass --split '{random: [0.8, 0.1, 0.1]}'. Else check the label, or add rows",
)
def _one_class(manifest: Manifest) -> Iterator[Facts]:
    """A split has one class of a label, and chance cannot explain that."""
    if not manifest.labelled or _is_trial(manifest):
        return
    statistics, rows = manifest.statistics, {split: count for split, count in manifest.rows.items() if count}
    is_scored_only = not statistics["counted_rows"]  # its labels may be placeholders
    for at, label in enumerate(statistics["labels"]):
        clicks = label.get("clicks") if at else statistics.get("clicks")
        if not label["binary"] or not clicks:
            continue
        alike = [split for split, count in rows.items() if clicks[split] in (0, count)]
        if not alike:
            continue
        total = manifest.rows_before_sampling
        if (rate := sum(clicks.values()) / total) in (0, 1):
            classes, is_chance = f"every label is {rate:.0f}", total < _SMALL_LOG_ROWS
        else:
            classes = " and ".join(
                f"{split} has {'only' if clicks[split] else 'no'} clicks" for split in alike
            )
            # The chance that rows in random order leave these splits with one class.
            chance = math.prod((rate if clicks[split] else 1 - rate) ** rows[split] for split in alike)
            is_chance = chance >= RARE_CHANCE
        yield {"place": label["column"], "classes": classes, "is_excused": is_chance or is_scored_only}


@RESULT_CHECKS.add(
    None,
    "every row of {splits} has a token that the vocabulary lacks",
    "Unless that is meant, check that all logs spell its tokens alike, or leave it out",
)
def _all_unknown(manifest: Manifest) -> Iterator[Facts]:
    """With `features`, every row of a split has a token that its vocabulary lacks."""
    if isinstance(manifest.recipe.get("split"), dict):  # a split by group or by time brings new users
        return
    for slot in manifest.statistics["tokens"]:
        unknown = slot.get("unknown_rows", {}).items()
        splits = [split for split, rows in unknown if ENOUGH_ROWS <= rows == manifest.rows.get(split)]
        if splits and has_tokens(slot) and "items" not in slot:
            yield {"place": slot["column"], "splits": " and ".join(splits)}


@RESULT_CHECKS.add(
    None,
    "is empty or constant in the fitted rows, so all its values become 0",
    "Leave it out, or fit on rows in which it varies",
)
def _nothing_to_scale(manifest: Manifest) -> Iterator[Facts]:
    """A feature that is standardized has one value or none in train."""
    if not manifest.transform or manifest.statistics["counted_rows"] < _SMALL_LOG_ROWS:
        return
    for dense, steps in zip(manifest.statistics["dense"], steps_by_value(manifest.transform), strict=False):
        is_flat = any(isinstance(step, dict) and step.get("scale", (0, 1))[1] == 0 for step in steps)
        if is_flat and dense["missing"] < sum(manifest.rows.values()):
            yield {"place": dense["column"]}


def _is_trial(manifest: Manifest) -> bool:
    """The first rows of a log say little about the rest."""
    return manifest.recipe.get("max_rows") is not None
