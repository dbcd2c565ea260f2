import html
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mypkg.views.corpus.browser import differences_html, matching, stretches

texts = st.lists(st.sampled_from(["a", "bb", "a longer phrase", " ", "\n", "字", ".", "é"]), max_size=25).map("".join)
words = st.lists(st.sampled_from("abc"), max_size=12)


def marked(markup, name):
    return [html.unescape(text) for text in re.findall(f"<{name} [^>]*>([^<]*)", markup)]


@given(words, words)
def test_matching_finds_a_longest_common_subsequence(left, right):
    best = [0] * (len(right) + 1)
    for word in left:
        above, best = best, [0]
        for j, other in enumerate(right):
            best.append(above[j] + 1 if word == other else max(above[j + 1], best[j]))
    pairs = matching(left, right)
    assert len(pairs) == best[-1]
    assert all(left[i] == right[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))


@settings(max_examples=200)
@given(texts, texts)
@example("", "a")
@example("aa", "a")
def test_stretches_alternate_and_join_up_to_both_texts(left, right):
    found = stretches(left, right)
    assert ("".join(each.left for each in found), "".join(each.right for each in found)) == (left, right)
    equal = [each.left == each.right for each in found]
    assert all(each.compared for each in found)
    assert all(one != other for one, other in zip(equal, equal[1:], strict=False))


@pytest.mark.parametrize(
    ("left", "right", "removed", "added"),
    [
        ("the cat sat down", "the car sat down", ["cat"], ["car"]),
        ("今天天气很好我们去公园散步", "今天天气很差我们去公园散步", ["好"], ["差"]),
        ("one. two", "one.\n\ntwo", ["·"], ["↵\n↵\n"]),
        ("same", "same", [], []),
    ],
)
def test_only_what_differs_is_marked(left, right, removed, added):
    shown = differences_html(left, right, ("left", "right"))
    assert (marked(shown, "del"), marked(shown, "ins")) == (removed, added)


def test_one_word_is_found_in_ten_megabytes():
    half = "word " * 1_000_000
    shown = differences_html(half + "old " + half, half + "new " + half, ("left", "right"))
    assert (marked(shown, "del"), marked(shown, "ins")) == (["old"], ["new"])
    assert len(shown) < 5000


def test_a_short_question_is_found_deep_in_a_long_page():
    question, filler = "which river runs through the capital of Peru? ", "filler " * 10_000
    assert any(each.left == each.right == question for each in stretches(question + "A", filler + question + filler))


def test_what_was_not_compared_is_named_and_never_marked():
    body = " ".join(f"word{number}" for number in range(50_000))
    shown = differences_html(f"old {body} old", f"new {body} new", ("left", "right"))
    assert (marked(shown, "del"), marked(shown, "ins")) == (["old "], ["new "])
    assert "Not compared: the last" in shown
