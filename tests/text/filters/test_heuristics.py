"""What holds for every quality filter."""

import dataclasses
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text.engine.keys import measure_key

NAMES = ["GopherQuality", "GopherRepetition", "C4Quality", "FineWebQuality", "CodeQuality", "Language"]
PROSE = (
    "The river rose through the night, and by morning the lower fields had become a lake.\n"
    "We moved the sheep to the top pasture with the help of two neighbours. It took hours.\n"
    "They said that they had not seen such water since they were children.\n"
    "It will be weeks before the ground is dry enough to plough.\n"
)


@pytest.fixture(scope="module", params=NAMES)
def heuristic(request):
    return getattr(wb, request.param)()


@pytest.mark.parametrize("text", ["", " ", "\n\n", "\u3000\r\n"])
def test_empty_text_is_dropped_with_a_reason(heuristic, text):
    assert not heuristic(wb.Document("a", text, {}))
    assert heuristic.why(text).split(":")[0] in {"empty", "too few words", "too few sentences", "another language"}


def test_dots_get_a_decision(heuristic):
    assert (heuristic.why("...") is None) == isinstance(heuristic, wb.GopherRepetition)  # nothing in it repeats


@pytest.mark.parametrize("text", [PROSE, PROSE.replace("\n", "\r\n"), PROSE.replace("\n", "\r"), "\ufeff" + PROSE])
def test_prose_is_kept_however_it_was_saved(heuristic, text):
    assert heuristic.why(text) is None


@given(st.text() | st.text("ab. \n\r#-…{[1]\ud800中"))
def test_any_text_gets_measurements_and_a_decision(heuristic, text):
    values = np.array(heuristic.measure_text(text), float)
    assert len(values) == len(heuristic.measures) and not np.isinf(values).any() and not (values < 0).any()
    assert heuristic(wb.Document("a", text, {})) == (heuristic.why(text) is None)


def test_every_limit_is_an_argument_that_leaves_the_measurements_alone(heuristic):
    assert all(rule.argument or rule.reason == "empty" for rule in heuristic.rules())
    for index, rule in enumerate(heuristic.rules()):
        if rule.argument:
            changed = dataclasses.replace(heuristic, **{rule.argument: None})
            assert changed.rules()[index].limit is None and changed.spec() != heuristic.spec()
            assert measure_key(changed) == measure_key(heuristic)
            assert list(changed.measure_text(PROSE)) == list(heuristic.measure_text(PROSE))


@pytest.mark.parametrize("bad", [-1, "3", float("nan"), True])
def test_a_bad_limit_is_refused_by_name(heuristic, bad):
    for argument in filter(None, (rule.argument for rule in heuristic.rules())):
        with pytest.raises(wb.WorkbenchError, match=argument):
            dataclasses.replace(heuristic, **{argument: bad})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("GopherQuality", {"min_letter_tokens": 80}, "from 0 to 1"),
        ("GopherQuality", {"max_words": 10}, "min_words=50 is above max_words=10"),
        ("GopherQuality", {"stop_words": "the"}, "list of strings"),
        ("GopherQuality", {"stop_words": ["the"]}, "more than the 1 stop_words"),
        ("C4Quality", {"policy_phrases": [""]}, "not blank"),
        ("C4Quality", {"require_end_mark": "no"}, "True or False"),
        ("CodeQuality", {"header_lines": 0}, "header_lines"),
        ("Language", {"min_probability": 65}, "from 0 to 1"),
    ],
)
def test_arguments_that_would_mislead_are_refused(name, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        getattr(wb, name)(**options)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GopherQuality", {"stop_words": {"der", "die"}}),
        ("C4Quality", {"min_line_words": 5}),
        ("FineWebQuality", {"short_line_length": 10}),
        ("CodeQuality", {"notices": ["made by"]}),
        ("Language", {"languages": "de"}),
    ],
)
def test_an_argument_that_changes_measurements_changes_their_key(name, options):
    assert measure_key(getattr(wb, name)(**options)) != measure_key(getattr(wb, name)())


def test_filters_travel_to_workers(heuristic):
    sent = pickle.dumps(heuristic)
    assert pickle.loads(sent) == heuristic and len(sent) < 2000


def test_a_corpus_counts_and_explains_the_drops(heuristic):
    corpus = wb.Corpus.from_texts([PROSE, "", " ", "\n\n"]).filter(heuristic)
    report = corpus.report(executor=wb.Serial())
    assert (report.read, report.kept, sum(report.dropped.values())) == (4, 1, 3)
    assert [document.text.strip() for document in corpus] == [PROSE.strip()]
