"""Stages that look at the whole corpus, and cut text, give what plain Python gives."""

from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text import documents
from mypkg.text.engine import corpus_stages, spill
from mypkg.text.engine.corpus_stages import Marks, Records
from tests.text.engine.toys import AboveMean, CommonWords, Without
from tests.text.test_corpus import Numbers, first_copies

SERIAL = {"executor": wb.Serial()}
pytestmark = pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")


@pytest.fixture(autouse=True)
def many_tasks(monkeypatch):
    monkeypatch.setattr(documents, "PART_BYTES", 60)
    monkeypatch.setattr(spill, "_SMALLEST_CHUNK", 1)
    monkeypatch.setattr(corpus_stages, "_RECORDS_PER_TASK", 16)


def apply(operation, corpus, pairs):
    match operation:
        case "take", n:
            return corpus.take(n), pairs[:n]
        case "length", n:
            return corpus.filter(wb.Length(n)), [pair for pair in pairs if len(pair[1]) >= n]
        case "exact", _:
            return corpus.dedup(wb.Exact()), first_copies(pairs)
        case method, stage:
            return getattr(corpus, method)(stage), stage.plain(pairs)


WORDS = st.sampled_from(["ant", "bee", "camel", "dœ", "eel", "象", "gnu", "hen"])
TEXTS = st.lists(st.lists(WORDS, max_size=4).map(" ".join), min_size=10, max_size=30)
OPERATIONS = st.one_of(
    st.tuples(st.just("take"), st.integers(0, 20)),
    st.tuples(st.just("length"), st.integers(0, 6)),
    st.tuples(st.just("exact"), st.none()),
    st.tuples(st.just("map"), st.builds(Without, WORDS)),
    st.tuples(st.just("dedup"), st.builds(AboveMean, st.integers(-4, 0))),
    st.tuples(st.just("dedup"), st.builds(CommonWords, st.integers(1, 6), st.sampled_from([None, 1, 2]))),
)


@settings(max_examples=50)
@given(TEXTS, st.lists(st.lists(OPERATIONS, min_size=1, max_size=4), min_size=2, max_size=2))
@example(["ant", *["bee"] * 30, "ant"], [[("exact", None), ("dedup", CommonWords(1)), ("take", 1)]] * 2)
@example(["ant", *["bee"] * 30, "ant"], [[("dedup", CommonWords(1)), ("length", 1)], [("take", 5), ("length", 1)]])
def test_any_recipe_gives_what_plain_python_gives_whatever_was_cached_before(texts, recipes):
    for operations in recipes:
        corpus = wb.Corpus.from_texts(texts)
        pairs = [(f"texts:{record}", text) for record, text in enumerate(texts, 1)]
        for operation in operations:
            corpus, pairs = apply(operation, corpus, pairs)
        report = corpus.report(**SERIAL)
        assert [(doc.id, doc.text) for doc in corpus] == pairs
        assert (report.kept, report.read) == (len(pairs), len(pairs) + sum(report.dropped.values()))
        edits = list(corpus.edits(**SERIAL))
        assert len(edits) == sum(report.edited.values())
        last_lengths = {edit.id: edit.edit.after for edit in edits}
        for name, text in pairs:
            original = texts[int(name.partition(":")[2]) - 1]
            assert last_lengths.get(name) == (None if text == original else len(text))


def test_later_stages_measure_again_when_an_earlier_threshold_changes_the_cuts():
    base = wb.Corpus.from_texts(["ant", "ant bee"])
    for least, kept in ((0, []), (4, ["ant bee"])):
        corpus = base.filter(wb.Length(least)).dedup(CommonWords(1)).filter(wb.Length(4))
        assert [doc.text for doc in corpus] == kept


def test_another_threshold_reads_nothing_and_resolves_nothing(monkeypatch):
    source = Numbers(30)
    assert wb.Corpus(source).dedup(AboveMean()).report(**SERIAL).kept == 101
    source.drawn = 0
    monkeypatch.setattr(corpus_stages, "_collect_all", None)
    assert wb.Corpus(source).dedup(AboveMean(-1)).report(**SERIAL).kept == 281
    assert source.drawn == 0


def test_a_job_that_failed_keeps_what_it_had_collected(monkeypatch):
    source = Numbers(5)
    corpus = wb.Corpus(source).dedup(AboveMean())
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(corpus_stages, "_save_marks", lambda *_: 1 / 0)
        corpus.report(**SERIAL)
    source.drawn = 0
    assert corpus.report(**SERIAL).kept == 31 and source.drawn == 0


def test_workers_cut_the_same_text_and_the_store_holds_it(tmp_path, monkeypatch):
    texts = [f"menu w{i} w{i // 3} é{i % 7} own{i}" for i in range(60)]
    stage = CommonWords(3, max_cut=3)
    expected = [text for _, text in stage.plain(list(enumerate(texts)))]
    assert 0 < len(expected) < len(texts)
    for executor in (wb.Serial(), wb.Processes(2)):
        monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / f"cache {executor!r}"))
        corpus = wb.Corpus.from_texts(texts).dedup(stage)
        store = wb.tokenize(corpus, "bytes", tmp_path / repr(executor), executor=executor)
        assert [store.document(i).text for i in range(store.n_documents)] == expected


def test_an_edit_is_in_the_report_and_the_explanation():
    corpus = wb.Corpus.from_texts(["menu one", "two", "menu three"]).dedup(CommonWords(1))
    report = corpus.report(**SERIAL)
    assert report.edited == {"CommonWords": 2} and report.dropped == {}
    assert "CommonWords edited 2, such as texts:1 (from 8 to 3 characters)" in repr(report)
    assert "texts:3 (from 10 to 5 characters)" in report._repr_html_()
    assert "CommonWords: edited from 10 to 5 characters" in repr(corpus.explain("texts:3"))
    assert "edited" not in repr(corpus.explain("texts:2"))
    with pytest.raises(wb.WorkbenchError, match=r"not a stage of this corpus \(CommonWords\)"):
        corpus.edits("Common")


@pytest.mark.parametrize(
    ("marks", "message"),
    [
        (Marks([0], [1.0]), "one row per document"),
        (Marks([0, 0], [[1.0], [1.0]]), "listed twice"),
        (Marks([7], [[1.0]]), "only the documents"),
        (Marks([0], [[1.0]], originals=[7]), "originals must"),
        (Marks([0], [[1.0]], cuts=[[0, 2, 1]]), "start <= stop"),
        (Marks([0], [[1.0]], cuts=[[0, 0, 3]]), "texts:1, which has 2 characters"),
    ],
)
def test_wrong_marks_are_refused(marks, message):
    class Fixed(AboveMean):
        def apply(self, mean, collected, records):
            return marks

    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Corpus.from_texts(["éé", "b"]).dedup(Fixed()).report(**SERIAL)


@pytest.mark.parametrize(
    "collect",
    [
        lambda block: Records.one_each(np.array(block.texts)),
        lambda block: Records(np.array([len(block)]), np.ones(1)),
        lambda block: Records.one_each(np.ones((len(block), int(block.texts[0]) + 1))),
    ],
    ids=["strings", "another document", "another shape in each part"],
)
def test_wrong_records_are_refused(collect):
    @dataclass(frozen=True)
    class Odd(AboveMean):
        def collect(self, block):
            return collect(block)

    with pytest.raises(wb.WorkbenchError, match="Odd.collect must return"):
        wb.Corpus(Numbers(2)).dedup(Odd()).report(**SERIAL)
