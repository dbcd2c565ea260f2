import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mypkg.text.filters.words import split_tokens


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Mr. Hale's dog (a collie) didn’t bark...", "Mr. Hale 's dog ( a collie ) did n’t bark ..."),
        ("well-known read/write x=y 3-4 50% $5 4GB", "well - known read / write x = y 3 - 4 50 % $ 5 4 GB"),
        ("See https://a.org/b-c or my-site.org/d-e.", "See https://a.org/b-c or my-site.org/d-e ."),
        ("3.14 1,000 snake_case the U.S. end.Next", "3.14 1,000 snake_case the U.S. end . Next"),
        ("«Привет», — сказал он.", "« Привет » , — сказал он ."),
        ("هل أنت بخير؟ نعم، شكرًا.", "هل أنت بخير ؟ نعم ، شكرًا ."),
        ("यह किताब है।", "यह किताब है ।"),
        ("我用Linux，很好。", "我 用 Linux ， 很 好 。"),
        ("これはコンピューターです。", "これは コンピューター です 。"),
        ("안녕하세요, 세계!", "안녕하세요 , 세계 !"),
        ("good👍🏽job❤️", "good 👍🏽 job ❤️"),
        ("a\u00a0b\u2009c\u3000d\u200be\u2028f", "a b c d e f"),
        ("hy\u00adphen می\u200cخواهم", "hy\u00adphen می\u200cخواهم"),
    ],
)
def test_words_and_punctuation_of_every_script(text, expected):
    assert split_tokens(text) == expected.split(" ")


def test_decomposed_text_splits_like_composed_text():
    text = "Un café, très «sucré»-salé. Ёлка. がっこう、ガイド 한국어."
    decomposed = split_tokens(unicodedata.normalize("NFD", text))
    assert [unicodedata.normalize("NFC", token) for token in decomposed] == split_tokens(text)


def test_thai_is_cut_in_the_same_places_wherever_it_stands():
    phrase = "แม่น้ำเพิ่มระดับขึ้นตลอดทั้งคืนและในตอนเช้าทุ่งนาก็กลายเป็นทะเลสาบ"
    tokens = split_tokens(phrase)
    assert 2 < len(phrase) / len(tokens) < 8
    assert split_tokens("เมื่อวาน" + phrase)[1 - len(tokens) :] == tokens[1:]
    assert not any(unicodedata.category(token[0]) == "Mn" for token in tokens)


@settings(max_examples=500)
@given(st.text(".,-'’\"()/:%+…aZs1nt \n\u0301中。🙂") | st.text())
def test_every_character_but_spaces_lies_in_one_token(text):
    tokens = split_tokens(text)
    assert all(tokens)
    assert "".join(tokens) == "".join(text.replace("\u200b", "").replace("\ufeff", "").split())


@pytest.mark.parametrize("unit", [".", ")", "a-", "a.", "-", "'s", "\u0301"])
def test_a_huge_piece_is_split_without_rescanning_it(unit):
    text = "a" * 300_000 + "1" + unit * 300_000
    assert "".join(split_tokens(text)) == text
