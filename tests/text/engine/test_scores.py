"""`score` asks its scorer once about each text, and `top` keeps an exact share."""

import json
import math
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text import documents
from mypkg.text.engine import corpus_stages, score_cache, spill
from mypkg.text.engine.score_cache import ScoreCache, text_hashes

SERIAL = {"executor": wb.Serial()}
pytestmark = pytest.mark.usefixtures("in_a_new_folder")


@pytest.fixture(autouse=True)
def many_tasks(monkeypatch):
    monkeypatch.setattr(documents, "PART_BYTES", 40)
    monkeypatch.setattr(corpus_stages, "_RECORDS_PER_TASK", 8)


def logged_length(texts):
    with open("scored.log", "a") as log:
        log.writelines(text + "\n" for text in texts)
    return [len(text) for text in texts]


def newly_scored():
    log = Path("scored.log")
    texts = log.read_text().splitlines() if log.exists() else []
    log.unlink(missing_ok=True)
    return sorted(texts)


def write(name, texts):
    Path("pages").mkdir(exist_ok=True)
    Path("pages", name).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))


def test_no_text_is_scored_twice():
    old = ["a" * n for n in range(1, 21)]
    write("m.jsonl", old)
    scored = wb.read("pages").score(size=logged_length, version=1)
    assert [doc.meta["size"] for doc in scored] == list(range(1, 21))
    assert newly_scored() == old

    assert scored.top("size", 0.5).report(**SERIAL).kept == 10
    assert scored.filter(wb.Meta("size", min=18)).report(**SERIAL).kept == 3
    wb.tokenize(scored.top("size", 0.2), "bytes", "store", **SERIAL)
    filtered = wb.read("pages").filter(wb.Length(5)).score(size=logged_length, version=1)
    assert filtered.measurements(**SERIAL)["size"].dropna().tolist() == list(range(5, 21))
    assert newly_scored() == []

    write("a.jsonl", ["b" * 30, old[3]])
    best = wb.read("pages").score(size=logged_length, version=1).top("size", 2 / 22)
    best.write("best.jsonl", **SERIAL)
    assert [(doc.text, doc.meta["size"]) for doc in wb.read("best.jsonl")] == [("b" * 30, 30), ("a" * 20, 20)]
    assert newly_scored() == ["b" * 30]


def test_other_text_or_another_version_is_scored_again():
    corpus = wb.Corpus.from_texts(["one", "two"])
    corpus.score(size=logged_length, version=1).report(**SERIAL)
    newly_scored()
    edited = corpus.map(lambda doc: doc.text.replace("one", "eleven")).score(size=logged_length, version=1)
    assert [doc.meta["size"] for doc in edited] == [6, 3] and newly_scored() == ["eleven"]
    corpus.score(size=logged_length, version=2).report(**SERIAL)
    assert newly_scored() == ["one", "two"]


def test_one_version_does_not_mix_up_two_models_that_cannot_be_fingerprinted():
    def scorer(number):
        model = sqlite3.connect(":memory:")
        model.execute(f"create table weights as select {number}")
        return lambda texts: [model.execute("select * from weights").fetchone()[0] for _ in texts]

    for texts in (["one"], ["one", "two"]):
        corpus = wb.Corpus.from_texts(texts).score(a=scorer(1), b=scorer(2), version=1)
        assert corpus.measurements(**SERIAL).loc["texts:1", ["a", "b"]].tolist() == [1, 2]


@pytest.mark.parametrize("score", [0, 1e20, -3, math.inf])
def test_a_store_is_built_whatever_its_scores(score):
    corpus = wb.Corpus.from_texts(["one", "two"]).score(n=lambda texts: [score] * len(texts))
    page = wb.html_report(wb.tokenize(corpus, "bytes", "store", **SERIAL), "card.html").read_text()
    assert ("kept: 2" in page) == math.isfinite(score)


def test_a_scorer_that_cannot_be_proven_is_never_served_stale():
    corpus = wb.Corpus.from_texts(["one"]).score(n=lambda texts: [int(Path("n.txt").read_text())] * len(texts))
    Path("n.txt").write_text("1")
    with pytest.warns(wb.WorkbenchWarning, match=r"corpus\.score\(\.\.\., version=1\)"):
        assert corpus.measurements(**SERIAL)["n"].tolist() == [1]
    Path("n.txt").write_text("2")
    assert corpus.measurements(**SERIAL)["n"].tolist() == [2]


def test_a_value_that_changes_during_a_loop_spoils_no_scores():
    weights = {"x": 1}
    corpus = wb.Corpus.from_texts([f"{n:040}" for n in range(3)]).score(n=lambda texts: [weights["x"]] * len(texts))
    for _ in corpus:
        weights["x"] = 2
    weights["x"] = 1
    assert corpus.measurements(**SERIAL)["n"].tolist() == [1, 1, 1]


def test_a_job_that_failed_keeps_the_scores_of_its_finished_parts():
    def fragile(texts):
        if "c" * 50 in texts and not Path("mended").exists():
            raise MemoryError("out of memory")
        return logged_length(texts)

    corpus = wb.Corpus.from_texts([letter * 50 for letter in "abcd"]).score(n=fragile, version=1).top("n", 1)
    with pytest.raises(wb.WorkbenchError, match="scorer n failed .* from texts:3 on, with MemoryError"):
        corpus.report(**SERIAL)
    Path("mended").touch()
    assert corpus.report(**SERIAL).kept == 4
    assert newly_scored() == [letter * 50 for letter in "abcd"]


def test_many_files_of_scores_merge_into_one_index(monkeypatch):
    monkeypatch.setattr(score_cache, "_ROWS_PER_SLICE", 16)
    monkeypatch.setattr(score_cache, "_FILES_PER_MERGE", 3)
    cache = ScoreCache(Path("scores"))
    hashes = text_hashes([str(n) for n in range(300)])
    for start in range(0, 200, 10):
        cache.add(hashes[start : start + 20], np.arange(start, start + 20.0))
        if start == 90:
            cache.merge()
    cache.merge()
    is_found, scores = cache.find(hashes)
    assert is_found.tolist() == [True] * 210 + [False] * 90 and scores[:210].tolist() == list(range(210))
    assert [file.stat().st_size for file in cache.folder.iterdir()] == [210 * 24]


SCORES = st.lists(st.sampled_from([0, -0.0, 1, 1e-9, -3, 2.5, 1e30, None]), min_size=1, max_size=40)


@pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")
@given(
    SCORES.filter(lambda scores: set(scores) != {None}), st.sampled_from([0, 0.1, 0.3, 1 / 3, 0.5, 1]), st.booleans()
)
def test_top_keeps_exactly_the_best_share(monkeypatch, scores, share, lowest):
    monkeypatch.setattr(spill, "_SMALLEST_CHUNK", 1)
    corpus = wb.Corpus.from_texts([f"text {n}" for n in range(len(scores))], [{"q": score} for score in scores])
    kept = list(corpus.top("q", share, lowest=lowest))
    best = sorted((score for score in scores if score is not None), reverse=not lowest)
    expected = best[: math.floor(share * len(scores) + 0.5 + 1e-9)]
    assert sorted((doc.meta["q"] for doc in kept), reverse=not lowest) == expected


def test_top_sees_the_whole_corpus_before_a_take_and_another_share_ranks_nothing_again(monkeypatch):
    corpus = wb.Corpus.from_texts(["a" * n for n in range(1, 41)]).score(n=lambda texts: list(map(len, texts)))
    assert [doc.meta["n"] for doc in corpus.top("n", 0.25).take(2)] == [31, 32]
    assert [doc.meta["n"] for doc in corpus.take(8).top("n", 0.25)] == [7, 8]
    monkeypatch.setattr(corpus_stages, "_collect_all", None)
    assert corpus.top("n", 0.1).report(**SERIAL).dropped == {"top(n): n too low": 36}


def test_a_score_does_not_replace_a_field_of_meta():
    def lengths(texts):
        return [len(text) for text in texts]

    corpus = wb.Corpus.from_texts(["1", "22"], [{"url": None, "n": None}, {"url": "https://example.org/"}])
    assert [doc.meta["n"] for doc in corpus.score(n=lengths)] == [1, 2]  # a null is no value, and the scores are cached
    for job in (list, lambda scored: scored.report(**SERIAL)):
        with pytest.raises(wb.WorkbenchError, match=r"replace meta\['url'\].*example.org.* in texts:2"):
            job(corpus.score(url=lengths))
    without = corpus.map(lambda doc: wb.Document(doc.id, doc.text))
    assert [doc.meta for doc in without.score(url=lengths)] == [{"url": 1}, {"url": 2}]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda corpus: corpus.score(), "under a name"),
        (lambda corpus: corpus.score(q="model.bin"), "takes a scorer"),
        (lambda corpus: corpus.score(kept=logged_length), "cannot be named"),
        (lambda corpus: corpus.score(q=logged_length).score(q=logged_length), "already"),
        (lambda corpus: corpus.score(q=lambda texts: texts), "one number for each text"),
        (lambda corpus: corpus.score(q=lambda texts: [[0.1, 0.9]] * len(texts)), "one number for each text"),
        (lambda corpus: corpus.score(q=lambda doc: len(doc.text)), "given a list of strings"),
        (lambda corpus: corpus.top("q", 30), "from 0 to 1"),
        (lambda corpus: corpus.top(logged_length, 0.3), "the name of a score"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        make(wb.Corpus.from_texts(["1", "2"])).report(**SERIAL)
