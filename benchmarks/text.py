"""The text stages beside the plain Python that the tests hold them to, which encodes and writes no records."""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.cases import Bench, Command
from benchmarks.measure import print_table
from benchmarks.workload import CLICKPREP
from tests.made_up_text import made_up_text, write_lines, write_shard

_DOCUMENTS_PER_SHARD, _SHARDS, _WORDS = 5000, 8, 100_000
_PLAIN = (
    "import sys; from pathlib import Path; from tests.text_reference import *; folder = Path(sys.argv[1])\n"
)
_PLAIN_BERT = (
    _PLAIN + "for path in folder.glob('shards/{}'): bert([path], folder / 'vocab.txt', {}, {}, dupe_factor=5)"
)
_PLAIN_STEPS = _PLAIN + (
    "streams = word_streams(folder, 'wt103')[1]; streams['train'] = rotated(streams['train'], 2, 0)\n"
    "for ids in streams.values(): steps(ids, 16, 192), bin_sizes(ids, 2, 192, [0, 19997, 39997, 199997, 1 << 20])"
)


def _write_text(folder: Path) -> None:
    documents, pieces = made_up_text(_DOCUMENTS_PER_SHARD * _SHARDS, words=_WORDS)
    write_lines(folder / "vocab.txt", pieces)
    write_lines(folder / "articles.txt", map(" ".join, documents))
    for at in range(_SHARDS):
        write_shard(folder / f"shards/{at}.txt", documents[at::_SHARDS])
    for name, own in {"train": documents, "valid": documents[:100], "test": documents[-100:]}.items():
        write_shard(folder / f"{name}.txt", own)


def _compare(title: str, cases: dict[str, Command], bench: Bench) -> None:
    bench.run({"compiling": list(cases.values())[-1]}, repeats=1)
    measurements = bench.run(cases)
    print(f"{title}:\n")
    print_table(measurements, baseline=next(iter(cases)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs of each case; the median counts")
    options, cores = parser.parse_args(), os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bench = Bench(options, folder)
        # In another process, as this one's peak memory would count towards every command that it starts.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(_write_text, folder).result()
        one, whole = (
            f"{(folder / each).stat().st_size / 1e6:.0f} MB" for each in ("shards/0.txt", "train.txt")
        )

        def ours(command: str, **flags: object) -> list[str]:
            return [
                *CLICKPREP,
                "text",
                command,
                "--no-sync",
                *(f"--{flag}={value}" for flag, value in flags.items()),
            ]

        bert = {"vocab_file": folder / "vocab.txt", "dupe_factor": 5, "output_dir": bench.output}
        cases = {"Plain Python": [sys.executable, "-c", _PLAIN_BERT.format("*", 128, 20), name]}
        for workers in (1, len(cores)):
            cases[f"--workers {workers}"] = ours(
                "bert", input_file=folder / "shards", **bert, workers=workers
            )
        _compare(f"BERT, {_SHARDS} shards of {one}", cases, bench)
        os.sched_setaffinity(0, [min(cores)])
        for length, predictions in ((128, 20), (512, 80)):
            sizes = {"max_seq_length": length, "max_predictions_per_seq": predictions}
            cases = {
                "Plain Python": [
                    sys.executable,
                    "-c",
                    _PLAIN_BERT.format("0.txt", length, predictions),
                    name,
                ],
                "clickprep": ours("bert", input_file=folder / "shards/0.txt", **bert, **sizes),
            }
            _compare(f"BERT on one core, {one}, length {length}", cases, bench)
        sizes = {"train_batch_size": 16, "valid_batch_size": 16, "tgt_len": 192, "num_passes": 2}
        cases = {
            "Plain Python": [sys.executable, "-c", _PLAIN_STEPS, name],
            "clickprep": ours("transformer-xl", data_dir=folder, **sizes),
        }
        _compare(f"Transformer-XL on one core, {whole}", cases, bench)
        shards = {"output_dir": bench.output, "n_training_shards": 64, "n_test_shards": 8}
        cases = {"clickprep": ours("shard", input_files=folder / "articles.txt", **shards)}
        _compare(f"Sharding on one core, {whole}", cases, bench)


if __name__ == "__main__":
    main()
