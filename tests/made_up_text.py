"""Seeded text with Zipf's law, and a vocabulary that spells its common words whole and the others in pieces."""

import random
from itertools import accumulate

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
ODD_WORDS = [
    "Émigré",
    "ΟΔΟΣ",
    "東京",
    "it's",
    "9.5%",
    "[MASK]",
    "soft\u00adhyphen",
    "z" * 101,
    "a\u00a0b",
    "«oui»",
    "🦉",
]
_SYLLABLES = [start + vowel + end for start in "bchjlmrstw" for vowel in "aeiou" for end in ("", "n", "st")]


def made_up_text(documents, seed=0, words=2000):
    """Give the documents, as lists of sentences, and the vocabulary's pieces."""
    draw = random.Random(seed)
    known = sorted({"".join(draw.choices(_SYLLABLES, k=draw.randint(1, 4))) for _ in range(words)})
    draw.shuffle(known)
    known.sort(key=len)
    weights = list(accumulate(1 / rank for rank in range(1, len(known) + 1)))

    def sentence():
        own = draw.choices(known, cum_weights=weights, k=draw.randint(1, 40))
        if draw.random() < 0.15:
            own[draw.randrange(len(own))] = draw.choice(ODD_WORDS)
        return f"{draw.choice(known[:50]).title()} {' '.join(own)}{draw.choice('...?!')}"

    pieces = [*SPECIAL, *".?!'%[]東", "emigre", "οδος", *_SYLLABLES, *(f"##{each}" for each in _SYLLABLES)]
    text = [[sentence() for _ in range(draw.randint(1, 25))] for _ in range(documents)]
    return text, list(dict.fromkeys([*pieces, "##n", "##st", *known[: words // 4]]))


def write_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_shard(path, documents):
    return write_lines(path, [line for document in documents for line in [*document, ""]])
