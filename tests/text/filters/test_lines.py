import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mypkg.text.filters.words import characters, filled, first_places, line_spans, repeats, span_hashes, stripped


@settings(max_examples=300)
@given(st.text("ab中 \t\u3000\n\r\x0c\x85\u2028"))
def test_lines_and_repeats_match_plain_python(text):
    chars, kinds = characters(text)
    every = line_spans(chars, kinds)
    inner = stripped(kinds, every)
    assert [text[start:stop] for start, stop in every] == text.splitlines()
    assert [text[start:stop] for start, stop in inner] == [line.strip() for line in text.splitlines()]
    lines = [line for line in text.splitlines() if line.strip()]
    again = [line for i, line in enumerate(lines) if line in lines[:i]]
    assert repeats(chars, filled(every, inner, False)) == (len(again), sum(map(len, again)))


@given(st.lists(st.integers(0, 30) | st.integers(0, 2**64 - 1), max_size=200))
def test_first_places_match_plain_python(keys):
    assert first_places(np.array(keys, np.uint64)).tolist() == [keys.index(key) for key in keys]


def test_all_short_strings_have_different_hashes():
    words = ["".join(word) for size in range(7) for word in itertools.product("\0abcж中", repeat=size)]
    bounds = np.cumsum([0, *map(len, words)])
    hashes = span_hashes(characters("".join(words))[0], np.column_stack([bounds[:-1], bounds[1:]]))
    assert len(set(hashes.tolist())) == len(words)
