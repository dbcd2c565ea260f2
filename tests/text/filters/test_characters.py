import sys
import unicodedata

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mypkg.text.filters import words as c


def test_every_code_point_survives_decoding():
    text = "".join(map(chr, range(sys.maxunicode + 1)))
    chars, kinds = c.characters(text)
    assert (chars == np.arange(len(text))).all()
    assert (kinds == c.kind_table()).all()
    assert c.as_text(chars) == text


def test_kinds_agree_with_python_on_the_characters_it_knows():
    table = c.kind_table().tolist()
    for point in range(0x32400):
        char, kind = chr(point), table[point]
        if unicodedata.category(char) != "Cn":
            assert bool(kind & c.LETTER) == char.isalpha(), hex(point)
            assert bool(kind & c.DIGIT) == char.isdecimal(), hex(point)
            assert bool(kind & c.SPACE) == (char.isspace() or char in "\u200b\ufeff"), hex(point)
            assert bool(kind & c.NEWLINE) == (char.splitlines() == [""]), hex(point)


def test_no_character_belongs_to_two_writing_systems():
    found = np.concatenate([c.code_points(pattern) for kind, pattern in c._PATTERNS.items() if kind & c.UNSPACED])
    assert len(found) == len(set(found.tolist()))


def test_spaces_are_never_marks():
    table = c.kind_table()
    assert not ((table & c.SPACE != 0) & (table & (c.MARK | c.UNSPACED) != 0)).any()


@given(st.text())
def test_text_round_trips(text):
    assert c.as_text(c.characters(text)[0]) == text
