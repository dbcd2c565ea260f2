import unicodedata

import pytest

import mypkg as wb

LINE = "the river and the fields were under water by morning"


def measured(text, **options):
    quality = wb.GopherQuality(**options)
    return dict(zip(quality.measures, quality.measure_text(text), strict=True))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (" ".join([LINE] * 5), None),
        (" ".join([LINE] * 5).removesuffix("morning"), "too few words: words 49, limit 50"),
        (f"{LINE} " * 10_001, "too many words"),
        ("to be or no " * 20, "short words"),
        ("the and " + "extraordinarily " * 60, "long words"),
        (f"{LINE} ## " * 6, "too many # signs"),
        (f"{LINE}… so... " * 6, "too many ellipses"),
        (f"  • {LINE}\n- {LINE}\n" * 3, "mostly bullets"),
        (f"{LINE}... \n{LINE}\n" * 3, "cut-off lines"),
        (f"{LINE} 100 200 300 " * 6, "too few tokens with letters"),
        (f"{LINE.replace('and', 'And')} " * 6, "too few stop words: distinct stop words 1, limit 2"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_each_rule_gives_its_reason(text, reason):
    why = wb.GopherQuality().why(text)
    assert why is None if reason is None else why.startswith(reason)


@pytest.mark.parametrize("text", ["abcd efgh.", "мама мыла.", "كَتَبَت بِنتُه.", unicodedata.normalize("NFD", "café étés.")])
def test_word_length_is_in_characters_without_accents(text):
    assert (measured(text)["words"], measured(text)["mean word length"]) == (2, 4)


def test_chinese_has_words_and_stop_words_but_no_word_length():
    text = "河水整夜上涨，到了早晨低处的田地已经变成了一片湖。我们把羊赶到了山上的牧场。" * 2
    assert measured(text, stop_words=["的", "我们", "他们"])["distinct stop words"] == 2
    assert wb.GopherQuality(stop_words=["的", "我们"]).why(text) is None


def test_a_stop_word_is_a_whole_token():
    assert measured("other theory bean toe")["distinct stop words"] == 0


def test_dropping_nearly_everything_brings_a_caution():
    assert "stop_words" in wb.GopherQuality().caution(100, 97)
    assert wb.GopherQuality().caution(100, 40) is None
