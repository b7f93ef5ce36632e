"""The published bert-base-uncased predicts the masked words and next sentences of our records. Run `make check-bert`.

The text is articles.txt, which a language model wrote for this check, unless you name articles of your own.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from tfrecord.reader import tfrecord_loader
from transformers import BertForPreTraining

from benchmarks.workload import CLICKPREP
from clickprep_core.auc import auc_of

_MODEL = "google-bert/bert-base-uncased"
_BATCH_ROWS = 16
_LEAST_WORDS, _LEAST_PAIRS = 0.35, 0.7  # the shares that must be right


def _records(articles: Path, folder: Path, count: int) -> dict[str, torch.Tensor]:
    def text(*flags: object) -> None:
        subprocess.run([*CLICKPREP, "text", *map(str, flags)], check=True)

    shards, records, vocabulary = folder / "set", folder / "records", hf_hub_download(_MODEL, "vocab.txt")
    text(
        "shard",
        "--input_files",
        articles,
        "--output_dir",
        shards,
        "--n_training_shards=1",
        "--n_test_shards=1",
    )
    text(
        "bert",
        "--input_file",
        shards,
        "--vocab_file",
        vocabulary,
        "--output_dir",
        records,
        "--dupe_factor=20",
    )
    examples = list(islice(tfrecord_loader(str(records / "training/set_training_0.tfrecord"), None), count))
    return {name: torch.from_numpy(np.stack([each[name] for each in examples])) for name in examples[0]}


@torch.inference_mode()
def _predictions(records: dict[str, torch.Tensor]) -> tuple[torch.Tensor, torch.Tensor]:
    """Give the likeliest id at each masked position, and the log odds that each pair is a random one."""
    model, words, pairs = BertForPreTraining.from_pretrained(_MODEL).eval(), [], []
    for rows in torch.arange(len(records["input_ids"])).split(_BATCH_ROWS):
        own = {name: values[rows] for name, values in records.items()}
        found = model(own["input_ids"], attention_mask=own["input_mask"], token_type_ids=own["segment_ids"])
        words.append(found.prediction_logits.argmax(-1).gather(1, own["masked_lm_positions"]))
        pairs.append(found.seq_relationship_logits.diff()[:, 0])
    return torch.cat(words), torch.cat(pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--articles",
        type=Path,
        default=Path(__file__).with_name("articles.txt"),
        help="English text, as `clickprep text shard` takes it",
    )
    parser.add_argument("--records", type=int, default=512)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        records = _records(options.articles, Path(folder), options.records)
    words, pairs = _predictions(records)
    # Some of the chosen tokens are left in place, and copying those is no prediction.
    shown = records["input_ids"].gather(1, records["masked_lm_positions"])
    is_hidden = (records["masked_lm_weights"] == 1) & (shown != records["masked_lm_ids"])
    hidden, is_random = records["masked_lm_ids"][is_hidden], records["next_sentence_labels"][:, 0] == 1
    accuracy, commonest = (words[is_hidden] == hidden).float().mean(), hidden.bincount().max() / len(hidden)
    print(
        f"Of {len(hidden):,} masked words, {accuracy:.0%} are right; the commonest word would get {commonest:.0%}."
    )
    # The model takes almost any two passages on one subject for neighbours. Its AUC stays high on such text.
    auc, right = auc_of(is_random.numpy(), pairs.numpy()) or 0, ((pairs > 0) == is_random).float().mean()
    print(
        f"On {len(pairs):,} pairs the AUC is {auc:.2f}, where chance is 0.5; {right:.0%} are labelled right."
    )
    if accuracy < _LEAST_WORDS or right < _LEAST_PAIRS:
        sys.exit(f"expected {_LEAST_WORDS:.0%} of the words and {_LEAST_PAIRS:.0%} of the pairs to be right")


if __name__ == "__main__":
    main()
