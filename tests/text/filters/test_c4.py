import pytest

import mypkg as wb

BODY = "It rained all night. The river rose.\nThe fields were flooded. We moved the sheep. Then we slept."


@pytest.mark.parametrize(
    ("line", "option"),
    [
        ("Home News and Contact", {"require_end_mark": False}),
        ("Read the whole story...", {"require_end_mark": False}),
        ("Thank you.", {"min_line_words": 2}),
        (f"The key is {'k' * 1001} today.", {"max_word_length": None}),
        ("Please enable JavaScript here.", {"remove_javascript": False}),
        ("Read our Privacy Policy now.", {"policy_phrases": []}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_each_line_rule_removes_its_line_unless_it_is_off(line, option):
    assert wb.C4Quality().clean(f"{line}\n{BODY}") == BODY
    assert wb.C4Quality(**option).clean(f"{line}\n{BODY}") == f"{line}\n{BODY}"


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("Lorem Ipsum dolor sit.", "lorem ipsum"),
        ("Write {name} on it.", "curly brace"),
        ("Our cookie policy is {here}.", "curly brace"),
        ("function f() {", None),
        ("Some javascript has {braces}.", None),
    ],
)
def test_only_lines_that_reach_a_rule_can_drop_the_document(line, reason):
    why = wb.C4Quality().why(f"{BODY}\n{line}")
    assert (why and why.split(":")[0]) == reason


def test_citation_marks_are_removed():
    text = "It rained[1] all night.[23][edit][citation needed]"
    assert wb.C4Quality().clean(text) == "It rained all night."
    assert wb.C4Quality(remove_citations=False, require_end_mark=False).clean(text) == text


@pytest.mark.parametrize(
    ("line", "sentences"),
    [
        ('Dr. Hale paid 3.50 for it, e.g. today. "Why?" she asked.', 3),
        ("Шёл дождь. Река поднялась! Почему?", 3),
        ("下雨了。他说：「我们回家吧。」", 2),
        ("هل أنت بخير؟ نعم أنا بخير.", 2),
        ("बारिश हुई। नदी बढ़ गई।", 2),
    ],
)
def test_sentences_of_every_script_are_kept_and_counted(line, sentences):
    assert wb.C4Quality().clean(line) == line
    assert wb.C4Quality().measure_text(line)[-1] == sentences


def test_a_document_with_no_line_left_is_never_kept():
    assert wb.C4Quality(min_sentences=None).why("Home | News").startswith("empty")


def test_a_corpus_yields_the_cleaned_text():
    corpus = wb.Corpus.from_texts([f"Home | News\n  {BODY}[1]\nShare"]).filter(wb.C4Quality())
    assert [document.text for document in corpus] == [BODY]
