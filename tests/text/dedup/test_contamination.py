"""Held-out texts that are shorter than an n-gram are found inside pages, or counted in a warning."""

import random

import pytest

import mypkg as wb
from mypkg.core.errors import WorkbenchError, WorkbenchWarning

SERIAL = {"executor": wb.Serial(), "progress": False}
QUESTION = "Which planet in our system has the tallest volcano?"
PAGE = "Boats wait in the harbour for the tide. " * 10 + QUESTION.upper() + " Gulls circle above the pier." * 10


def test_every_job_says_how_many_texts_cannot_be_found(tmp_path):
    held_out = wb.Corpus.from_texts([QUESTION, "Yes.", " ".join(map(str, range(13)))])
    corpus = wb.Corpus.from_texts([PAGE]).decontaminate(held_out)
    for job in (
        lambda: corpus.report(**SERIAL),
        lambda: corpus.write(tmp_path / "kept.jsonl", **SERIAL),
        lambda: wb.tokenize(corpus, "bytes", tmp_path / "store", **SERIAL),
    ):
        with pytest.warns(WorkbenchWarning, match="cannot find 2 of the 3 held-out texts .* fewer than 13 words"):
            job()


def test_min_words_finds_a_question_and_counts_what_is_shorter_still():
    corpus = wb.Corpus.from_texts([PAGE, "Yes, they do.", "yes"])
    with pytest.warns(WorkbenchWarning, match="cannot find 1 of the 2 held-out texts .* fewer than 9 words"):
        drops = list(corpus.decontaminate(wb.Corpus.from_texts([QUESTION, "Yes."]), min_words=9).drops(**SERIAL))
    assert [(drop.id, drop.duplicate_of) for drop in drops] == [("texts:1", "texts:1"), ("texts:3", "texts:2")]


def test_phrases_are_found_exactly_where_a_plain_search_finds_them():
    rng = random.Random(0)
    held_out = [" ".join(rng.choices("abcd", k=rng.randint(5, 12))) for _ in range(40)]
    pages = [" ".join(rng.choices("abcd", k=rng.randint(1, 200))) for _ in range(200)] + held_out[:5]
    expected = [page for page in pages if not any(text in page for text in held_out)]
    assert 20 < len(expected) < 180
    corpus = wb.Corpus.from_texts(pages).decontaminate(wb.Corpus.from_texts(held_out), min_words=5)
    assert [document.text for document in corpus] == expected


def test_min_words_is_checked_and_is_in_the_recipe_only_when_given():
    corpus = wb.Corpus.from_texts([PAGE])
    assert "min_words" not in corpus.decontaminate(corpus).spec()["stages"][0]
    assert corpus.decontaminate(corpus, min_words=8).spec()["stages"][0]["min_words"] == 8
    for bad in (0, 14, 2.5):
        with pytest.raises(WorkbenchError, match="min_words"):
            corpus.decontaminate(corpus, min_words=bad)
