"""The rules of docs/text.md in plain Python. A record is a dict of lists."""

import math
import random
import statistics
import unicodedata
from collections import Counter
from itertools import pairwise

import numpy as np

IDEOGRAPHS = [
    (0x3400, 0x4DBF), (0x4E00, 0x9FFF), (0xF900, 0xFAFF), (0x20000, 0x2A6DF), (0x2A700, 0x2CEAF), (0x2F800, 0x2FA1F),
]  # fmt: skip


def lines_of(path):
    with path.open(encoding="utf-8") as file:
        return [line.strip() for line in file]


def words_of(line, lower):
    cleaned = ""
    for character in line:
        if character == "\ufffd" or (unicodedata.category(character)[0] == "C" and character not in "\t\n\r"):
            continue
        code = ord(character)
        is_ideograph = code >= 0x3400 and any(first <= code <= last for first, last in IDEOGRAPHS)
        cleaned += f" {character} " if is_ideograph else character
    words = []
    for word in cleaned.split():
        if lower:
            word = "".join(
                c for c in unicodedata.normalize("NFD", word.lower()) if unicodedata.category(c) != "Mn"
            )
        words += "".join(f" {c} " if is_punctuation(c) else c for c in word).split()
    return words


def is_punctuation(character):
    code = ord(character)
    is_ascii_sign = 33 <= code <= 47 or 58 <= code <= 64 or 91 <= code <= 96 or 123 <= code <= 126
    return is_ascii_sign or unicodedata.category(character)[0] == "P"


def pieces_of(word, vocabulary):
    if len(word) > 100:
        return [vocabulary["[UNK]"]]
    ids, prefix = [], ""
    while word:
        end = next((end for end in range(len(word), 0, -1) if prefix + word[:end] in vocabulary), None)
        if end is None:
            return [vocabulary["[UNK]"]]
        ids.append(vocabulary[prefix + word[:end]])
        word, prefix = word[end:], "##"
    return ids


def documents_of(paths, vocabulary, lower):
    documents = [[]]
    for line in (line for path in paths for line in lines_of(path)):
        if not line:
            documents.append([])
        elif ids := [each for word in words_of(line, lower) for each in pieces_of(word, vocabulary)]:
            documents[-1].append(ids)
    return [document for document in documents if document]


def pairs_of(documents, own, most, short_seq_prob, draw):
    """Yield A, B and the label, for one visit to a document. The caller draws between two of them."""
    target = draw.randint(2, most) if draw.random() < short_seq_prob else most
    rest = documents[own]
    while rest:
        chunk = sentences_up_to(rest, target)
        in_a = draw.randint(1, len(chunk) - 1) if len(chunk) > 1 else 1
        a = joined(chunk[:in_a])
        if len(chunk) == 1 or draw.random() < 0.5:
            for _ in range(10):
                if (other := draw.randint(0, len(documents) - 1)) != own:
                    break
            start = draw.randint(0, len(documents[other]) - 1)
            b = joined(sentences_up_to(documents[other][start:], target - len(a)))
            label, rest = int(other != own), rest[in_a:]
        else:
            b, label, rest = joined(chunk[in_a:]), 0, rest[len(chunk) :]
        while len(a) + len(b) > most:
            (a if len(a) > len(b) else b).pop(0 if draw.random() < 0.5 else -1)
        yield a, b, label


def sentences_up_to(sentences, target):
    length = 0
    for count, sentence in enumerate(sentences, 1):
        length += len(sentence)
        if length >= target:
            return sentences[:count]
    return sentences


def joined(sentences):
    return [each for sentence in sentences for each in sentence]


def bert(
    paths,
    vocab_file,
    max_seq_length=128,
    max_predictions_per_seq=20,
    masked_lm_prob=0.15,
    short_seq_prob=0.1,
    dupe_factor=10,
    random_seed=12345,
    do_lower_case=True,
):
    vocabulary = {piece: number for number, piece in enumerate(lines_of(vocab_file))}
    start, separator, mask = (vocabulary[name] for name in ("[CLS]", "[SEP]", "[MASK]"))
    any_id, draw = list(vocabulary.values()), random.Random(random_seed)
    documents, records = documents_of(paths, vocabulary, do_lower_case), []
    draw.shuffle(documents)
    for own in list(range(len(documents))) * dupe_factor:
        for a, b, label in pairs_of(documents, own, max_seq_length - 3, short_seq_prob, draw):
            original = [start, *a, separator, *b, separator]
            ids, places = list(original), [at for at in range(1, len(original) - 1) if at != len(a) + 1]
            draw.shuffle(places)
            places = places[: min(max_predictions_per_seq, max(1, round(len(ids) * masked_lm_prob)))]
            for at in places:
                if draw.random() < 0.8:
                    ids[at] = mask
                elif draw.random() >= 0.5:
                    ids[at] = any_id[draw.randint(0, len(any_id) - 1)]
            places.sort()
            padding, unused = [0] * (max_seq_length - len(ids)), max_predictions_per_seq - len(places)
            record = {
                "input_ids": ids + padding,
                "input_mask": [1] * len(ids) + padding,
                "segment_ids": [0] * (len(a) + 2) + [1] * (len(b) + 1) + padding,
                "masked_lm_positions": places + [0] * unused,
                "masked_lm_ids": [original[at] for at in places] + [0] * unused,
                "masked_lm_weights": [1.0] * len(places) + [0.0] * unused,
                "next_sentence_labels": [label],
            }
            records.append(record)
    draw.shuffle(records)
    return records


def shards(lengths, training_shards, test_shards, fraction):
    """Give each shard's articles by number, training first. `lengths` has the sentences of each article."""
    in_training = int((1 - fraction) * sum(lengths))
    caps = [in_training // training_shards, (sum(lengths) - in_training) // test_shards]
    groups = [[[] for _ in range(count)] for count in (training_shards, test_shards)]
    left, history = sorted(range(len(lengths)), key=lambda article: (lengths[article], article)), []
    for at, group in enumerate(groups):
        for shard in group:
            shard.append(left.pop())
            caps[at] = max(caps[at], lengths[shard[0]])
    while left:
        for group, cap in zip(groups, caps, strict=True):
            counts = [sum(lengths[article] for article in shard) for shard in group]
            for shard, count in zip(group, counts, strict=True):
                fitting = [article for article in left if count + lengths[article] <= cap]
                if fitting and count <= statistics.median(counts):
                    shard.append(fitting[-1])
                    left.remove(fitting[-1])
        history.append(len(left))
        caps[0] += len(set(history[-4:])) == 1
    return groups[0] + groups[1]


def word_streams(folder, dataset):
    """Give the vocabulary and each split's ids, for any data set but lm1b."""
    end = [] if dataset in ("enwik8", "text8") else ["<eos>"]
    lines = {
        split: [
            (line if dataset in ("wt103", "wt2") else line.lower()).split()
            for line in lines_of(folder / f"{split}.txt")
        ]
        for split in ("train", "valid", "test")
    }
    counts = Counter(joined(lines["train"] if dataset == "wt103" else joined(lines.values())))
    ids = {
        word: at
        for at, word in enumerate(dict.fromkeys(end + sorted(counts, key=lambda word: -counts[word])))
    }
    return ids, {split: [ids[word] for line in own for word in line + end] for split, own in lines.items()}


def lm1b_lines(path, vocab_file):
    ids = {
        word: at for at, word in enumerate(dict.fromkeys(line.split()[0] for line in lines_of(vocab_file)))
    }
    return [
        [ids.get(word, ids["<UNK>"]) for word in ["<S>", *line.split(), "<S>"]] for line in lines_of(path)
    ]


def lm1b_train(paths, vocab_file, num_shuffle):
    """Give the ids of each file by its name's beginning."""
    draw, streams = np.random.RandomState(123456), {}
    for shard, path in enumerate(paths):
        lines = lm1b_lines(path, vocab_file)
        for shuffle in range(num_shuffle):
            draw.shuffle(lines)
            streams[f"train-{shard:03}-{shuffle:02}"] = joined(lines)
    return streams


def rotated(stream, passes, seed):
    draw = np.random.RandomState(seed)
    starts = [draw.randint(0, len(stream)) for _ in range(passes)] if passes > 1 else [0]
    return joined(stream[start:] + stream[:start] for start in starts)


def steps(stream, batch_size, length):
    width = len(stream) // batch_size
    rows = [stream[row * width : (row + 1) * width] for row in range(batch_size)]
    return [
        {"inputs": row[at : min(at + length, width - 1)], "labels": row[at + 1 : at + length + 1]}
        for at in range(0, width - 1, length)
        for row in rows
    ]


def bin_sizes(stream, rows, length, cutoffs):
    count, sizes = len(stream) // rows // length, []
    for low, high in pairwise(cutoffs[1:]):
        found = [0] * count
        for at, each in enumerate(stream[: rows * count * length]):
            found[at // length % count] += low <= each < high
        shares = [each / (rows * length) for each in found]
        size = math.ceil(rows * length * (np.mean(shares) + 2.5 * np.std(shares)))
        sizes.append(max(8, (size + 4) // 8 * 8))
    return sizes
