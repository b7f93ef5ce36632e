"""BERT's training instances: drawing pairs of segments and their masks, and spelling them out as features.

An instance is one row of int64 that points into the shard's ids, so all of them fit in memory to be shuffled.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.jit import inlined, kernel, outlined
from clickprep_core.tasks import heartbeat
from textprep.draws import Generator, below, generator_of, shuffle, uniform
from transcode.formats.tf_example import ExampleLayout, Values, example_layout

# The columns of an instance. From _MASKS on, each holds a masked position in its upper 32 bits, and its new id below.
_A_START, _A_LENGTH, _B_START, _B_LENGTH, _IS_RANDOM, _MASK_COUNT, _MASKS = range(7)
_SPECIAL_TOKENS = 3  # [CLS] A [SEP] B [SEP]
_TRIES_FOR_ANOTHER_DOCUMENT = 10
_DOCUMENTS_PER_STEP = 256


class Shard(NamedTuple):
    """No sentence and no document is empty."""

    ids: NDArray[Any]  # int32 [tokens]
    sentences: NDArray[Any]  # int64 [sentences + 1]: where each begins in `ids`
    documents: NDArray[Any]  # int64 [documents + 1]: the first sentence of each


class Rules(NamedTuple):
    max_seq_length: int
    max_predictions_per_seq: int
    masked_lm_prob: float
    short_seq_prob: float
    dupe_factor: int
    cls_id: int
    sep_id: int
    mask_id: int
    replacement_ids: NDArray[Any]  # what a masked token may be replaced by


def draw_instances(shard: Shard, rules: Rules, seed: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Give a shard's instances, and the order in which to write them."""
    state, documents = generator_of(seed), np.arange(len(shard.documents) - 1)
    shuffle(state, documents)
    width, drawn = _MASKS + rules.max_predictions_per_seq, bytearray()  # it grows without a second copy
    places, sizes = np.empty(rules.max_seq_length, np.int64), np.diff(shard.documents)
    for _ in range(rules.dupe_factor):
        for first in range(0, len(documents), _DOCUMENTS_PER_STEP):
            visited = documents[first : first + _DOCUMENTS_PER_STEP]
            rows = np.zeros((sizes[visited].sum(), width), np.int64)  # each uses up at least one sentence
            drawn += rows[: visit_documents(state, shard, documents, visited, rules, places, rows)].data
            heartbeat(len(visited))
    instances = np.frombuffer(drawn, np.int64).reshape(-1, width)
    shuffle(state, order := np.arange(len(instances)))
    return instances, order


@kernel
def visit_documents(
    state: Generator,
    shard: Shard,
    documents: NDArray[Any],
    visited: NDArray[Any],
    rules: Rules,
    places: NDArray[Any],
    rows: NDArray[Any],
) -> int:
    """Fill `rows` with the instances of some of the shuffled `documents`, and count them. `places` is scratch."""
    most, count = rules.max_seq_length - _SPECIAL_TOKENS, 0
    for document in visited:
        target = 2 + below(state, most - 1) if uniform(state) < rules.short_seq_prob else most
        sentence = shard.documents[document]
        while sentence < shard.documents[document + 1]:
            sentence = _draw_pair(state, shard, documents, document, sentence, target, rows[count])
            _truncate(state, most, rows[count])
            _draw_masks(state, shard, rules, places, rows[count])
            count += 1
    return count


@inlined
def _chunk_end(shard: Shard, document: int, first: int, tokens: int) -> int:
    """Take sentences from `first` on, at least one, until they hold so many tokens or the document ends."""
    end = first + 1
    while end < shard.documents[document + 1] and shard.sentences[end] - shard.sentences[first] < tokens:
        end += 1
    return end


@outlined
def _draw_pair(
    state: Generator,
    shard: Shard,
    documents: NDArray[Any],
    document: int,
    first: int,
    target: int,
    row: NDArray[Any],
) -> int:
    """Choose the segments of the chunk that begins at sentence `first`. Gives the next chunk's first sentence."""
    end = _chunk_end(shard, document, first, target)
    a_end = first + 1 + below(state, end - first - 1) if end - first > 1 else end
    row[_A_START], row[_A_LENGTH] = shard.sentences[first], shard.sentences[a_end] - shard.sentences[first]
    b_first, b_end = a_end, end
    if a_end == end or uniform(state) < 0.5:
        for _ in range(_TRIES_FOR_ANOTHER_DOCUMENT):
            other = documents[below(state, len(documents))]
            if other != document:
                break
        b_first = shard.documents[other] + below(state, shard.documents[other + 1] - shard.documents[other])
        b_end = _chunk_end(shard, other, b_first, target - row[_A_LENGTH])
        row[_IS_RANDOM], end = other != document, a_end
    row[_B_START] = shard.sentences[b_first]
    row[_B_LENGTH] = shard.sentences[b_end] - shard.sentences[b_first]
    return end


@outlined
def _truncate(state: Generator, most: int, row: NDArray[Any]) -> None:
    while row[_A_LENGTH] + row[_B_LENGTH] > most:
        start, length = (_A_START, _A_LENGTH) if row[_A_LENGTH] > row[_B_LENGTH] else (_B_START, _B_LENGTH)
        row[start] += uniform(state) < 0.5
        row[length] -= 1


@inlined
def _original_id(shard: Shard, row: NDArray[Any], position: int) -> int:
    is_in_a = position <= row[_A_LENGTH]
    at = row[_A_START] + position - 1 if is_in_a else row[_B_START] + position - row[_A_LENGTH] - 2
    found: int = shard.ids[at]
    return found


@outlined
def _draw_masks(
    state: Generator, shard: Shard, rules: Rules, places: NDArray[Any], row: NDArray[Any]
) -> None:
    tokens = row[_A_LENGTH] + row[_B_LENGTH]
    for at in range(tokens):
        places[at] = at + 1 if at < row[_A_LENGTH] else at + 2
    shuffle(state, places[:tokens])
    wanted = max(1, round((tokens + _SPECIAL_TOKENS) * rules.masked_lm_prob))
    row[_MASK_COUNT] = min(wanted, rules.max_predictions_per_seq, tokens)
    for count in range(row[_MASK_COUNT]):
        if uniform(state) < 0.8:
            new_id = rules.mask_id
        elif uniform(state) < 0.5:
            new_id = _original_id(shard, row, places[count])
        else:
            new_id = rules.replacement_ids[below(state, len(rules.replacement_ids))]
        mask, at = places[count] << 32 | new_id, _MASKS + count
        while at > _MASKS and row[at - 1] > mask:  # positions are stored in ascending order
            row[at], at = row[at - 1], at - 1
        row[at] = mask


def feature_layout(rules: Rules, largest_id: int) -> ExampleLayout:
    """List a record's features, in the order in which `spell_out` stores them."""
    length, predictions = rules.max_seq_length, rules.max_predictions_per_seq
    features = [
        Values.integers("input_ids", length, largest_id),
        Values.integers("input_mask", length, 1),
        Values.integers("segment_ids", length, 1),
        Values.integers("masked_lm_positions", predictions, length - 1),
        Values.integers("masked_lm_ids", predictions, largest_id),
        Values.floats("masked_lm_weights", predictions),
        Values.integers("next_sentence_labels", 1, 1),
    ]
    return example_layout(features)


@kernel
def spell_out(
    shard: Shard, rules: Rules, rows: NDArray[Any], weights: NDArray[Any], integers: NDArray[Any]
) -> None:
    """Store the features of instances in zeroed `weights` and `integers`, in the order of `feature_layout`."""
    length, predictions = rules.max_seq_length, rules.max_predictions_per_seq
    for index in range(len(rows)):
        row, values = rows[index], integers[index]
        ids, is_token, segments = values, values[length:], values[2 * length :]
        positions, originals = values[3 * length :], values[3 * length + predictions :]
        a_end = 1 + row[_A_LENGTH]
        b_end = a_end + 1 + row[_B_LENGTH]
        for at in range(b_end + 1):
            is_token[at], segments[at] = 1, at > a_end
        for at in range(1, b_end):
            ids[at] = rules.sep_id if at == a_end else _original_id(shard, row, at)
        ids[0], ids[b_end], values[-1] = rules.cls_id, rules.sep_id, row[_IS_RANDOM]
        for count in range(row[_MASK_COUNT]):
            at = row[_MASKS + count] >> 32
            positions[count], originals[count], weights[index, count] = at, ids[at], 1
            ids[at] = row[_MASKS + count] & 0xFFFFFFFF
