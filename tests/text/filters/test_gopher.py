import unicodedata
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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
def test_each_quality_rule_gives_its_reason(text, reason):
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


PARAGRAPHS = [
    "Rain fell all night.",
    "By dawn our fields were under water.",
    "Two neighbours came over.",
    "Together we moved forty sheep uphill.",
    "Nobody had eaten.",
    "Someone found bread and cheese.",
    "At noon the wind turned.",
    "Slowly it grew lighter.",
    "Fences reappeared, one by one.",
    "Ploughing must wait.",
]


@pytest.mark.parametrize("blank", ["\n", "\r\n", " \n", "\t\r\n", "\u00a0\n"])
def test_blank_lines_are_not_repeats(blank):
    text = blank + "".join(paragraph + "\n" + blank * (1 + i % 4) for i, paragraph in enumerate(PARAGRAPHS))
    assert wb.GopherRepetition().measure_text(text)[:5] == [10, 0, 0, 0, 0]
    assert wb.GopherRepetition().why(text) is None
    assert wb.FineWebQuality(max_short_lines=None, max_line_breaks=None).why(text) is None


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("\n\n".join(PARAGRAPHS + ["Top"] * 6), "repeated paragraphs"),
        ("\r\n \r\n".join(PARAGRAPHS + PARAGRAPHS[1:4]), "text in repeated paragraphs"),
        ("\n".join(PARAGRAPHS + ["Top"] * 6), "repeated lines"),
        ("\n".join(PARAGRAPHS + PARAGRAPHS[1:4]), "text in repeated lines"),
        (" ".join(PARAGRAPHS) + " купи сейчас" * 10, "frequent 2-gram"),
        (" ".join(PARAGRAPHS + PARAGRAPHS[:4]), "repeated 5-grams"),
        ("河水整夜上涨到了早晨低处的田地已经变成了一片湖我们把羊赶到了山上的牧场" * 2, "repeated 5-grams"),
    ],
    ids=lambda value: value[:24],
)
def test_each_kind_of_repeat_gives_its_reason(text, reason):
    assert wb.GopherRepetition().why(text).startswith(reason + ":")


def plain_length(tokens, n):
    runs = [tuple(tokens[i : i + n]) for i in range(len(tokens) - n + 1)]
    if n <= 4:
        return sum(len(" ".join(run)) * count for run, count in Counter(runs).most_common(1))
    seen = set()
    total = 0
    at = 0
    while at < len(runs):
        if runs[at] in seen:
            total += len("".join(runs[at]))
            at += n
        else:
            seen.add(runs[at])
            at += 1
    return total


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["a", "да", "three", "a да three a да", "a a a a"]), max_size=40))
def test_ngram_shares_match_plain_python(phrases):
    text = " ".join(phrases) + " " * 1000
    expected = [plain_length(text.split(), n) / len(text) for n in range(2, 11)]
    assert wb.GopherRepetition().measure_text(text)[5:] == expected
