import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mypkg.text.filters.characters import characters
from mypkg.text.filters.lines import (
    count_repeats,
    first_occurrences,
    line_spans,
    nonblank_spans,
    span_hashes,
    strip_spans,
)


@settings(max_examples=300)
@given(st.text("ab中 \t\u3000\n\r\x0c\x85\u2028"))
def test_lines_and_repeats_match_plain_python(text):
    chars, kinds = characters(text)
    all_lines = line_spans(chars, kinds)
    stripped = strip_spans(kinds, all_lines)
    assert [text[start:stop] for start, stop in all_lines] == text.splitlines()
    assert [text[start:stop] for start, stop in stripped] == [line.strip() for line in text.splitlines()]
    lines = [line for line in text.splitlines() if line.strip()]
    again = [line for i, line in enumerate(lines) if line in lines[:i]]
    assert count_repeats(chars, nonblank_spans(all_lines, stripped, False)) == (len(again), sum(map(len, again)))


@given(st.lists(st.integers(0, 30) | st.integers(0, 2**64 - 1), max_size=200))
def test_first_occurrences_match_plain_python(keys):
    assert first_occurrences(np.array(keys, np.uint64)).tolist() == [keys.index(key) for key in keys]


def test_all_short_strings_have_different_hashes():
    words = ["".join(word) for size in range(7) for word in itertools.product("\0abcж中", repeat=size)]
    bounds = np.cumsum([0, *map(len, words)])
    hashes = span_hashes(characters("".join(words))[0], np.column_stack([bounds[:-1], bounds[1:]]))
    assert len(set(hashes.tolist())) == len(words)
