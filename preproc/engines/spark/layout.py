"""The text that Spark reads by itself: which lines are clean, and how to take them apart."""

from __future__ import annotations

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, functions

from clickprep_core.remote import is_url
from clickprep_core.text.dialect import MAX_LINE_BYTES, Columns
from preproc.logs.log import Log
from preproc.logs.readers.text import plain_dialect

_SEPARATOR_PATTERNS = {"\t": "\t", ",": ",", ";": ";", "|": r"\|"}  # Java splits on these without a regex
# Printable ASCII less the quote and the separator. In a class, the plugin takes no escapes but of \ ^ - [ ] + .
_TOKEN_PATTERNS = {"\t": "[ !#-~]*", ",": r"[ !#-+\-.-~]*", ";": "[ !#-:<-~]*", "|": "[ !#-z{}~]*"}
# With at most 15 digits, the digits and the power of ten are exact as doubles, so their quotient rounds once.
_NUMBER_PATTERN = r"(?:-?[0-9]{1,15}|-?[0-9]{1,7}\.[0-9]{1,8})?"
# Among tokens that are joined by quotes, which no clean token holds.
_RESPELLED_PATTERN = r'" *(?:-?[0-9]+\.0+|True|TRUE|False|FALSE) *\r?"'
_POWERS_OF_TEN = f"array({', '.join(f'1e{power}D' for power in range(1, 9))})"
_MOST_FIELDS = 256  # Java matches a pattern by recursion
# cuDF unrolls counted repeats, and keeps about 20 bytes of state per instruction for each row of a batch.
_NUMBER_STATE_BYTES, _FIELD_STATE_BYTES = 20 * 64, 20 * 4
_BATCH_STATE_BYTES = 1_000_000_000


@dataclass(frozen=True)
class LineFormat:
    """Its expressions apply to a column named `line`."""

    separator: str
    fields: int
    has_header: bool
    columns: Columns
    is_exact: bool  # if not, a line is clean only if its tokens have their one spelling

    @classmethod
    def of(cls, log: Log) -> LineFormat | None:
        """None for a log that is plainly not for Spark's scan."""
        dialect = plain_dialect(log)
        if dialect is None or not log.reader.extent(log.source) or is_url(log.source.location):
            return None
        is_simple = (
            dialect.separator in _SEPARATOR_PATTERNS and dialect.decimal == "." and not dialect.padding
        )
        has_header = dialect.header is not None
        if not is_simple or dialect.first_line != 1 + has_header or not 1 < dialect.fields <= _MOST_FIELDS:
            return None
        with log.source.open() as (stream, _):
            stream.seek(log.source.size - 1)
            if stream.read(1) != b"\n":
                return None
        return cls(dialect.separator, dialect.fields, has_header, log.columns, log.rules.is_exact)

    def is_clean(self) -> Column:
        special = dict.fromkeys(self.columns.numbers, _NUMBER_PATTERN)
        special |= dict.fromkeys(self.columns.labels, r"[01](?:\.0)?")
        fields = (special.get(position, _TOKEN_PATTERNS[self.separator]) for position in range(self.fields))
        # A newline ends the pattern because `$` also matches before some other characters.
        pattern = "^" + _SEPARATOR_PATTERNS[self.separator].join(fields) + r"\r?\n"
        ended = functions.concat("line", functions.lit("\n"))
        is_clean = ended.rlike(pattern) & (functions.octet_length("line") < MAX_LINE_BYTES)
        if self.is_exact or not self.columns.tokens:
            return is_clean
        fields_of_line = functions.split("line", _SEPARATOR_PATTERNS[self.separator])
        # A line that is cut short lacks some of the fields, and is not clean anyway.
        tokens = (functions.get(fields_of_line, at) for at in self.columns.tokens)
        joined = functions.concat_ws('"', functions.lit(""), *tokens, functions.lit(""))
        return is_clean & ~joined.rlike(_RESPELLED_PATTERN)

    @property
    def gpu_batch_rows(self) -> int:
        """How many lines `is_clean` can match at once in about 1 GB of a GPU's memory."""
        state = len(self.columns.numbers) * _NUMBER_STATE_BYTES + self.fields * _FIELD_STATE_BYTES
        return _BATCH_STATE_BYTES // state

    def label(self) -> Column:
        if not self.columns.labels:
            return functions.lit(0).cast("byte")
        up_to_label = functions.substring_index("line", self.separator, self.columns.labels[0] + 1)
        return functions.substring_index(up_to_label, self.separator, -1).startswith("1").cast("byte")

    def parse(self, lines: DataFrame, *others: str) -> DataFrame:
        """`others`, and the `number_<i>` and `token_<i>` of clean lines."""
        split = lines.select(
            *others, functions.split("line", _SEPARATOR_PATTERNS[self.separator]).alias("fields")
        )
        texts = [f"fields[{position}]" for position in range(self.fields)]
        texts[-1] = rf"replace({texts[-1]}, '\r', '')"
        numbers = self.columns.labels + self.columns.numbers
        return split.selectExpr(
            *others,
            *(f"{_number(texts[at])} as number_{index}" for index, at in enumerate(numbers)),
            *(f"trim({texts[at]}) as token_{index}" for index, at in enumerate(self.columns.tokens)),
        )


def _number(text: str) -> str:
    """Not a cast to double, which on the GPU may differ in the last bit."""
    scale = f"{_POWERS_OF_TEN}[length(substring_index({text}, '.', -1)) - 1]"
    decimal = f"cast(replace({text}, '.', '') as long) / {scale}"
    return f"if(contains({text}, '.'), {decimal}, cast(cast({text} as long) as double))"
