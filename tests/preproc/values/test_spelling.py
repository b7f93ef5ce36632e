"""The kernels that respell tokens agree with the rule as Python states it."""

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from clickprep_core.text.arrow_keys import keys_of
from preproc.logs.token_spelling import has_unusual_key, respelled, respelled_text

PIECES = st.sampled_from(
    ["0", "00", "7", "12345678", "-", ".", ",", ".0", " ", "True", "FALSE", "true", "e", "é", "\0"]
)


@settings(max_examples=300)
@given(st.lists(st.lists(PIECES, max_size=4).map("".join), min_size=1, max_size=8), st.sampled_from(".,"))
def test_arrays_and_keys(texts, decimal):
    expected, strings = [respelled_text(text, decimal) for text in texts], pa.array(["x", *texts])[1:]
    assert respelled(strings, decimal).to_pylist() == expected
    assert has_unusual_key(*keys_of([strings]), decimal) == (expected != texts)


def test_by_hand():
    same = ["007", "007.0", "1.10", "1.", ".0", "-0", "1e3", "v1.0", "7,0", "Oslo", "tRUE", "-.0"]
    changed = {"123.0": "123", "-5.00": "-5", "-0.0": "0", " TRUE ": "true", "9" * 40 + ".0": "9" * 40}
    assert [respelled_text(text, ".") for text in [*same, *changed]] == [*same, *changed.values()]
    assert [respelled_text(text, ",") for text in ("7,0", "7.0", "7.000")] == ["7", "7", "7.000"]
