import pytest

import mypkg as wb


@pytest.mark.parametrize(
    "stage", [wb.Length(5), wb.Length(2, unit="words"), wb.UniqueWords(), wb.Meta("a", 1)], ids=repr
)
@pytest.mark.parametrize("text", ["", " ", "\n\n", "..."], ids=repr)
def test_degenerate_texts_get_a_decision_and_a_reason(stage, text):
    drop = wb.Corpus.from_texts([text]).filter(stage).explain("texts:1").drop
    assert drop.reason.startswith(type(stage).__name__) and drop.detail


def test_fifty_unique_words_are_enough():
    words = [f"word{i}" for i in range(50)]
    corpus = wb.Corpus.from_texts([" ".join(words), " ".join(words[1:] + ["WORD1,"] * 9)]).filter(wb.UniqueWords())
    assert [drop.detail for drop in corpus.drops()] == ["unique words 49, limit 50"]


@pytest.mark.parametrize(
    ("stage", "meta", "expected"),
    [
        (wb.Meta("lang", "en"), {"lang": "en"}, "Meta: passed (meta.lang is 'en')"),
        (wb.Meta("lang", "en"), {"lang": "e"}, "Meta: other lang (meta.lang is not 'en')"),
        (wb.Meta("lang", {"en", "de"}), {"lang": ["fr", "de"]}, "Meta: passed (meta.lang is 'de' or 'en')"),
        (wb.Meta("lang", "en"), {"lang": None}, "Meta: no lang (meta.lang is missing)"),
        (wb.Meta("lang", "en", keep_missing=True), {}, "Meta: passed (meta.lang is missing)"),
        (wb.Meta("nsfw", False), {"nsfw": False}, "Meta: passed (meta.nsfw is False)"),
        (wb.Meta("score", min=0), {"score": -0.5}, "Meta: score too low (meta.score -0.5, limit 0)"),
        (wb.Meta("score", max=3), {"score": "inf"}, "Meta: score too high (meta.score inf, limit 3)"),
        (wb.Meta("score", min=3), {"score": "3"}, "Meta: passed (meta.score 3)"),
        (wb.Meta("score", min=3), {"score": "high"}, "Meta: score is not a number (meta.score is not a number)"),
        (wb.Meta("score", min=3), {"score": float("nan")}, "Meta: no score (meta.score is missing)"),
    ],
)
def test_meta_says_what_it_found(stage, meta, expected):
    assert str(wb.Corpus.from_texts(["text"], [meta]).filter(stage).explain("texts:1").verdicts[0]) == expected


def test_other_allowed_values_are_not_served_from_the_cache():
    corpus = wb.Corpus.from_texts(["a", "b", "c"], [{"lang": "en"}, {"lang": "en"}, {"lang": "de"}])
    assert [corpus.filter(wb.Meta("lang", lang)).report().kept for lang in ("en", "de")] == [2, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: wb.Length(-1),
        lambda: wb.Length("10"),
        lambda: wb.Length(unit="tokens"),
        lambda: wb.UniqueWords(0.5),
        lambda: wb.Meta("lang"),
        lambda: wb.Meta("lang", "en", min=1),
        lambda: wb.Meta("lang", str.isupper),
        lambda: wb.Meta("score", min=3, max=2),
    ],
)
def test_bad_arguments_are_refused_at_once(make):
    with pytest.raises(wb.WorkbenchError):
        make()
