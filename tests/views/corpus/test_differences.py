import html
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from mypkg.views.corpus import differences
from mypkg.views.corpus.differences import diff_texts, differences_html

texts = st.lists(st.sampled_from(["a", "bb", "a longer phrase", " ", "\n", "字", ".", "é"]), max_size=25).map("".join)


def marked(markup, name):
    return [html.unescape(text) for text in re.findall(f"<{name} [^>]*>([^<]*)", markup)]


@given(st.sets(st.integers(0, 19)), st.sampled_from(["", "new ", "two more "]))
def test_changes_that_lie_apart_are_marked_and_nothing_else(places, replacement):
    words = [f"word{number} " for number in range(100)]
    changed = [replacement if number / 5 in places else word for number, word in enumerate(words)]
    segments = diff_texts("".join(words), "".join(changed)).segments
    found = [(segment.left.strip(), segment.right.strip()) for segment in segments if not segment.is_equal]
    assert found == [(f"word{5 * place}", replacement.strip()) for place in sorted(places)]


@settings(max_examples=200)
@given(texts, texts)
@example("", "a")
@example("aa", "a")
def test_segments_alternate_and_join_up_to_both_texts(left, right):
    found, note = diff_texts(left, right)
    assert ("".join(each.left for each in found), "".join(each.right for each in found)) == (left, right)
    equal = [each.left == each.right for each in found]
    assert note is None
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


@pytest.mark.parametrize("filler", ["filler " * 10_000, "by the river which runs of old " * 1500], ids=len)
def test_a_short_question_is_found_deep_in_a_long_page(filler):
    question = "which river runs through the capital of Peru? "
    segments = diff_texts(question + "A", filler + question + filler).segments
    assert any(segment.left == segment.right == question for segment in segments)


def test_a_long_pair_is_compared_to_its_end():
    body = " ".join(f"word{number}" for number in range(100_000))
    shown = differences_html(f"old {body} old", f"new {body} new", ("left", "right"))
    assert (marked(shown, "del"), marked(shown, "ins")) == (["old", "old"], ["new", "new"])
    assert "long texts" not in shown


def test_long_texts_that_differ_much_are_compared_coarsely_and_say_so(monkeypatch):
    monkeypatch.setattr(differences, "_MAX_COMPARISONS", 10_000)
    lines = [" ".join(f"w{line}x{word}" for word in range(20)) + "\n" for line in range(60)]
    segments, note = diff_texts("".join(lines), "".join(lines[::2]))
    assert "whole lines are compared" in note
    assert [segment.left.strip() for segment in segments if not segment.is_equal] == [x.strip() for x in lines[1::2]]
    shown = differences_html("".join(lines * 5), "".join(lines * 5).upper(), ("left", "right"))
    assert "may have equal passages" in shown


def test_repetitive_megabytes_take_seconds_and_the_rest_is_counted():
    assert len(differences_html("a b " * 500_000, "b b a " * 500_000, ("left", "right"))) < 50_000
    left = " ".join(f"page {number} of the old book" for number in range(500))
    shown = differences_html(left, left.replace("old", "new"), ("left", "right"))
    assert "differences 1 to 20 of 500" in shown


def test_buttons_and_links_lead_to_all_of_every_difference():
    pieces = [f"old{number}" * (1500 if number == 30 else 1) for number in range(45)]
    same = " and the rest is the same "
    left = same.join(pieces)
    right = same.join("new" for _ in pieces)
    seen = {}
    waiting = [(None, 0)]
    while waiting:
        change, start = waiting.pop()
        shown = differences_html(left, right, ("left", "right"), start=start, change=change)
        seen[change, start] = marked(shown, "del")
        for attributes in re.findall('data-action="compare"[^>]*', shown):
            data = {name: int(value) for name, value in re.findall(r'data-(to|change)="(\d+)"', attributes)}
            if (data.get("change"), data["to"]) not in seen:
                waiting.append((data.get("change"), data["to"]))
    assert seen[None, 0] + seen[None, 20] + seen[None, 40] == [piece[:600] for piece in pieces]
    assert "".join(seen[30, 0] + seen[30, 4000]) == pieces[30]
