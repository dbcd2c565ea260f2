from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mypkg as wb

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
    seen, total, at = set(), 0, 0
    while at < len(runs):
        is_repeat = runs[at] in seen
        seen.add(runs[at])
        total, at = (total + len("".join(runs[at])), at + n) if is_repeat else (total, at + 1)
    return total


@settings(max_examples=300)
@given(st.lists(st.sampled_from(["a", "да", "three", "a да three a да", "a a a a"]), max_size=40))
def test_ngram_shares_match_plain_python(phrases):
    text = " ".join(phrases) + " " * 1000
    expected = [plain_length(text.split(), n) / len(text) for n in range(2, 11)]
    assert wb.GopherRepetition().measure_text(text)[5:] == expected
