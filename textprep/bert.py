"""`text bert`: from shards of sentences to the records of BERT's pre-training."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError, first_few, percentage, plural
from clickprep_core.location import Location
from clickprep_core.machine import worker_count
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, heartbeat, tracked
from clickprep_core.text.source import Source
from clickprep_core.workers import run_in_processes
from textprep.corpus import empty_file, numbered_lines, stored_bytes, text_files, text_source, without_suffix
from textprep.instances import Rules, Shard, draw_instances, feature_layout, spell_out
from textprep.output import PlainFolder, require_replaceable
from textprep.wordpiece import WordPiece
from transcode.formats.tf_example import ExampleLayout, ExampleWriter
from transcode.output.sink import private_folder

_BLOCK_CHARACTERS = 1 << 18


def make_records(
    input_file: Path,
    vocab_file: Path,
    output_file: Sequence[Path],
    output_dir: Path | None,
    *,
    do_lower_case: bool | None,
    random_seed: int,
    workers: int | None,
    sync: bool,
    **settings: Any,
) -> None:
    """Write one shard's records to the `output_file`s, or each file's to `output_dir`. `settings` go to `Rules`."""
    vocabulary = text_source(vocab_file)
    tokenizer = WordPiece(vocabulary, lower_case=do_lower_case is not False)
    if do_lower_case is not False and tokenizer.has_capitals:
        mismatch = (
            f"{vocab_file} has capitals, which lower-cased text never meets; pass --do_lower_case=false"
        )
        if do_lower_case is None:
            raise InputError(f"{mismatch} for a cased model, or --do_lower_case to lower-case all the same")
        log.warning(mismatch)
    special = {f"{name}_id": tokenizer.ids[f"[{name.upper()}]"] for name in ("cls", "sep", "mask")}
    rules = Rules(**settings, **special, replacement_ids=np.array(list(tokenizer.ids.values())))
    job = _Job(tokenizer, rules, feature_layout(rules, tokenizer.largest_id), random_seed)
    root, paths = input_file.parent, [input_file]
    if input_file.is_dir():
        root, paths = input_file, _find_shards(input_file, vocab_file, with_subfolders=output_dir is not None)
    sources = [text_source(path) for path in paths]
    if output_dir is None:
        require_replaceable(output_file, [vocabulary, *sources])
        counts = _write_files(job, sources, output_file, sync)
    else:
        names = [f"{without_suffix(path.relative_to(root))}.tfrecord" for path in paths]
        require_replaceable((output_dir / name for name in names), [vocabulary, *sources])
        counts = _write_folder(job, sources, names, PlainFolder(output_dir, sync=sync), worker_count(workers))
    if single := [each.name for each in counts if each.documents == 1]:
        log.warning(
            f"{first_few(single)}: only one document, so no pair is labelled as random; "
            "end each document with a blank line"
        )
    records, tokens = sum(each.records for each in counts), sum(each.tokens for each in counts)
    log.info(
        f"wrote {plural(records, 'record')} to {output_dir or first_few([str(path) for path in output_file])}; "
        f"of {plural(tokens, 'token')}, {percentage(sum(each.unknown for each in counts) / tokens)} are [UNK]"
    )


@dataclass(frozen=True)
class _Counts:
    name: str
    documents: int
    tokens: int
    unknown: int
    records: int


@dataclass(frozen=True)
class _Job:
    tokenizer: WordPiece
    rules: Rules
    layout: ExampleLayout
    seed: int

    def run(self, sources: Sequence[Source], paths: Sequence[Path]) -> _Counts:
        """Read the sources as one shard, and deal its records to the files in turn."""
        with tracked("tokens", stored_bytes(sources), "B"):
            shard = _read_shard(sources, self.tokenizer)
        documents = len(shard.documents) - 1
        with tracked("instances", documents * self.rules.dupe_factor, "documents"):
            instances, order = draw_instances(shard, self.rules, self.seed)
        with tracked("records", len(order), "records"):
            for at, path in enumerate(paths):
                self._write(shard, instances, order[at :: len(paths)], path)
        unknown = int(np.count_nonzero(shard.ids == self.tokenizer.ids["[UNK]"]))
        return _Counts(sources[0].name, documents, len(shard.ids), unknown, len(order))

    def _write(
        self, shard: Shard, instances: NDArray[np.int64], order: NDArray[np.int64], path: Path
    ) -> None:
        layout = self.layout
        with path.open("wb") as file:
            examples = ExampleWriter(layout, file.write)
            for first in range(0, len(order), layout.buffer_rows):
                rows = instances[order[first : first + layout.buffer_rows]]
                weights = np.zeros((len(rows), len(layout.places.floats)), np.float32)
                integers = np.zeros((len(rows), len(layout.places.integers)), np.int32)
                spell_out(shard, self.rules, rows, weights, integers)
                examples.write(weights, integers.T)
                heartbeat(len(rows))


def _find_shards(folder: Path, vocab_file: Path, with_subfolders: bool) -> list[Path]:
    def shards(pattern: str) -> list[Path]:
        return [path for path in text_files(folder, pattern) if path.resolve() != vocab_file.resolve()]

    top, below = shards("*"), shards("*/*") if with_subfolders else []
    if top and below:
        raise InputError(
            f"{folder}: has shards at two depths, such as {top[0]} and {below[0]}; move one kind"
        )
    if not top + below:
        raise InputError(f"{folder}: holds no .txt file")
    return top + below


def _write_files(job: _Job, sources: list[Source], outputs: Sequence[Path], sync: bool) -> list[_Counts]:
    """Launchers start many such runs in one folder, so each has a work folder and a lock of its own."""
    paths, staged = [path.resolve() for path in outputs], {}
    with ExitStack() as stack:
        for folder in {path.parent for path in paths}:
            names = [path.name for path in paths if path.parent == folder]
            work = private_folder(folder, Location(str(folder / names[0])))
            staged[folder] = stack.enter_context(PlainFolder(folder, sync=sync, work=work).publishing(names))
        return [job.run(sources, [staged[path.parent] / path.name for path in paths])]


def _write_folder(
    job: _Job, sources: list[Source], names: list[str], output: PlainFolder, workers: int
) -> list[_Counts]:
    output.require_only(names)
    with output.publishing(names) as staging:
        tasks = [
            partial(job.run, [each], [staging / name]) for each, name in zip(sources, names, strict=True)
        ]
        return run_in_processes(Stage("bert", tasks, [source.size for source in sources], "B"), workers)


def _read_shard(sources: Sequence[Source], tokenizer: WordPiece) -> Shard:
    """Only a blank line ends a document; the end of a file does not."""
    ids, ends, blanks = bytearray(), [], []
    for source in sources:
        lines, before = 0, len(ids)
        for block in _blocks(source):
            block_ids, line_ends = tokenizer.encode(block)
            ends.append(line_ends + len(ids) // block_ids.itemsize)
            blanks.append(ends[-1][[not line for line in block]])
            ids += block_ids.data
            lines += len(block)
        if len(ids) == before:
            raise empty_file(source.name, max(lines, 1))
    # Lines and documents without tokens end where the one before them does, so `unique` drops them.
    sentences = np.unique(np.concatenate([[0], *ends]))
    documents = np.unique(np.concatenate([[0], *blanks, sentences[-1:]]))
    return Shard(np.frombuffer(ids, np.int32), sentences, np.searchsorted(sentences, documents))


def _blocks(source: Source) -> Iterator[list[str]]:
    block, characters = [], 0
    for _, line in numbered_lines(source):
        block.append(line.strip())
        if (characters := characters + len(line)) >= _BLOCK_CHARACTERS:
            yield block
            block, characters = [], 0
    if block:
        yield block
