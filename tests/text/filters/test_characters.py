import sys
import unicodedata

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mypkg.text.filters.characters import (
    _PATTERNS,
    DIGIT,
    LETTER,
    MARK,
    NEWLINE,
    SPACE,
    UNSPACED,
    characters,
    code_points,
    kind_table,
)


def as_text(chars):
    return "".join(map(chr, chars.tolist()))


def test_every_code_point_survives_decoding():
    text = "".join(map(chr, range(sys.maxunicode + 1)))
    chars, kinds = characters(text)
    assert (chars == np.arange(len(text))).all()
    assert (kinds == kind_table()).all()
    assert as_text(chars) == text


def test_kinds_agree_with_python_on_the_characters_it_knows():
    table = kind_table().tolist()
    for point in range(0x32400):
        char = chr(point)
        kind = table[point]
        if unicodedata.category(char) != "Cn":
            assert bool(kind & LETTER) == char.isalpha(), hex(point)
            assert bool(kind & DIGIT) == char.isdecimal(), hex(point)
            assert bool(kind & SPACE) == (char.isspace() or char in "\u200b\ufeff"), hex(point)
            assert bool(kind & NEWLINE) == (char.splitlines() == [""]), hex(point)


def test_no_character_belongs_to_two_writing_systems():
    found = np.concatenate([code_points(pattern) for kind, pattern in _PATTERNS.items() if kind & UNSPACED])
    assert len(found) == len(set(found.tolist()))


def test_spaces_are_never_marks():
    table = kind_table()
    assert not ((table & SPACE != 0) & (table & (MARK | UNSPACED) != 0)).any()


@given(st.text())
def test_text_round_trips(text):
    assert as_text(characters(text)[0]) == text
