"""`text bert`: from shards of sentences to the records of BERT's pre-training."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from clickprep_core.durable import replacing
from clickprep_core.errors import InputError, first_few, percentage, plural
from clickprep_core.machine import worker_count
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, heartbeat, run_on_threads, tracked
from clickprep_core.text.source import Source
from textprep.corpus import numbered_lines, stored_bytes, text_files, text_source
from textprep.instances import Rules, Shard, draw_instances, feature_layout, spell_out
from textprep.output import PlainFolder, require_replaceable
from textprep.wordpiece import WordPiece
from transcode.formats.tf_example import ExampleWriter

Tracker = Callable[[str, int, str], AbstractContextManager[None]]
_BLOCK_CHARACTERS = 1 << 18


def make_records(
    input_file: Path,
    vocab_file: Path,
    output_file: Sequence[Path],
    output_dir: Path | None,
    *,
    do_lower_case: bool,
    random_seed: int,
    workers: int | None,
    sync: bool,
    **settings: Any,
) -> None:
    """Write one shard's records to the `output_file`s, or each file's to `output_dir`. `settings` go to `Rules`."""
    vocabulary = text_source(vocab_file)
    tokenizer = WordPiece(vocabulary, do_lower_case)
    if do_lower_case and tokenizer.has_capitals:
        log.warning(
            f"{vocab_file} has capitals, which lower-cased text never meets; pass --do_lower_case=false"
        )
    special = {f"{name}_id": tokenizer.ids[f"[{name.upper()}]"] for name in ("cls", "sep", "mask")}
    rules = Rules(**settings, **special, any_id=np.array(list(tokenizer.ids.values())))
    job = _Job(tokenizer, rules, random_seed)
    shards = _find_shards(input_file, vocab_file, has_groups=output_dir is not None)
    outputs = output_file if output_dir is None else [output_dir / name for name in shards]
    require_replaceable(outputs, [vocabulary, *shards.values()])
    if output_dir is None:
        counts = _write_files(job, list(shards.values()), output_file, sync)
    else:
        counts = _write_folder(job, shards, PlainFolder(output_dir, sync=sync), worker_count(workers))
    if lonely := [each.name for each in counts if each.documents == 1]:
        log.warning(
            f"{first_few(lonely)}: only one document, so no pair is labelled as random; "
            "end each document with a blank line"
        )
    records, tokens = sum(each.records for each in counts), sum(each.tokens for each in counts)
    log.info(
        f"wrote {plural(records, 'record')} to {output_dir or first_few([str(path) for path in outputs])}; "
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
    seed: int

    def run(self, sources: Sequence[Source], files: Sequence[BinaryIO], track: Tracker) -> _Counts:
        """Take the sources for one shard, and deal its records to the files in turn."""
        with track("tokens", stored_bytes(sources), "B"):
            shard = _read_shard(sources, self.tokenizer)
        documents = len(shard.documents) - 1
        with track("instances", documents * self.rules.dupe_factor, "documents"):
            instances, order = draw_instances(shard, self.rules, self.seed)
        layout = feature_layout(self.rules, self.tokenizer.largest_id)
        with track("records", len(order), "records"):
            for at, file in enumerate(files):
                examples, own = ExampleWriter(layout, file.write), order[at :: len(files)]
                for first in range(0, len(own), layout.buffer_rows):
                    rows = instances[own[first : first + layout.buffer_rows]]
                    weights = np.zeros((len(rows), len(layout.places.floats)), np.float32)
                    integers = np.zeros((len(rows), len(layout.places.integers)), np.int32)
                    spell_out(shard, self.rules, rows, weights, integers)
                    examples.write(weights, integers.T)
                    heartbeat(len(rows))
                file.flush()  # a full disk must show before any of the files gets its name
        unknown = int(np.count_nonzero(shard.ids == self.tokenizer.ids["[UNK]"]))
        return _Counts(sources[0].name, documents, len(shard.ids), unknown, len(order))


def _find_shards(input_file: Path, vocab_file: Path, has_groups: bool) -> dict[str, Source]:
    """Give the input files by the names of their records. With `has_groups` they may lie one folder down."""
    if not input_file.is_dir():
        return {f"{input_file.stem}.tfrecord": text_source(input_file)}
    for pattern in ("*", "*/*") if has_groups else ("*",):
        if paths := [
            path for path in text_files(input_file, pattern) if path.resolve() != vocab_file.resolve()
        ]:
            shards = {str(path.relative_to(input_file).with_suffix(".tfrecord")): path for path in paths}
            if twins := set(paths) - set(shards.values()):
                raise InputError(
                    f"{min(twins)}: another file's name differs only in the case of .txt; rename one"
                )
            return {name: text_source(path) for name, path in shards.items()}
    raise InputError(f"{input_file}: holds no .txt file")


def _write_files(job: _Job, sources: list[Source], outputs: Sequence[Path], sync: bool) -> list[_Counts]:
    """The folders are not locked, as launchers start many such runs in one."""
    paths = [path.resolve() for path in outputs]
    if repeated := [path for path, count in Counter(paths).items() if count > 1]:
        raise InputError(f"--output_file names {repeated[0]} twice")
    with ExitStack() as stack:
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        files = [stack.enter_context(replacing(path, sync=sync)) for path in paths]
        return [job.run(sources, files, tracked)]


def _write_folder(job: _Job, shards: dict[str, Source], output: PlainFolder, workers: int) -> list[_Counts]:
    def write(source: Source, path: Path) -> _Counts:
        with path.open("wb") as file:
            return job.run([source], [file], lambda *_: nullcontext())  # all shards share one bar

    output.require_only(shards)
    with output.publishing(shards) as staging:
        tasks = [partial(write, source, staging / name) for name, source in shards.items()]
        return run_on_threads(Stage("bert", tasks, [each.size for each in shards.values()], "B"), workers)


def _read_shard(sources: Sequence[Source], tokenizer: WordPiece) -> Shard:
    """Only a blank line ends a document; the end of a file does not."""
    ids, ends, blanks = bytearray(), [], []
    for source in sources:
        lines, before = 0, len(ids)
        for block in _blocks(source):
            own_ids, own_ends = tokenizer.encode(block)
            ends.append(own_ends + len(ids) // own_ids.itemsize)
            blanks.append(ends[-1][[not line for line in block]])
            ids += own_ids.data
            lines += len(block)
        if len(ids) == before:
            raise InputError(f"{source.name}:{max(lines, 1)}: the shard is empty: it ends without a word")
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
