"""`RepeatedLines` and `Substrings` cut what plain Python and a suffix array cut."""

import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydivsufsort import divsufsort, kasai

import mypkg as wb
from mypkg.text import documents
from mypkg.text.dedup import substrings
from mypkg.text.engine import corpus_stages, spill

SERIAL = {"executor": wb.Serial()}
pytestmark = pytest.mark.filterwarnings("ignore:All .* documents were dropped")


@pytest.fixture
def many_tasks(monkeypatch):
    monkeypatch.setattr(documents, "PART_BYTES", 600)
    monkeypatch.setattr(spill, "_SMALLEST_CHUNK", 1)
    monkeypatch.setattr(corpus_stages, "_RECORDS_PER_TASK", 8)
    monkeypatch.setattr(substrings.Substrings, "chunk_rows", lambda self, n_records: 3)


def by_suffix_array(texts, size):
    """Each text without the whole characters that lie in a window of `size` bytes which has appeared before."""
    encoded = [text.encode() for text in texts]
    data = np.frombuffer(b"\xff".join([*encoded, b""]), np.uint8).copy()
    suffixes = divsufsort(data)
    starts_group = np.append(True, kasai(data, suffixes)[:-1] < size)
    earliest = np.minimum.reduceat(suffixes, np.flatnonzero(starts_group))[np.cumsum(starts_group) - 1]
    repeated = suffixes[suffixes > earliest]
    gaps = np.flatnonzero(data == 0xFF)
    repeated = repeated[gaps[gaps.searchsorted(repeated)] >= repeated + size]
    changes = np.bincount(repeated, minlength=len(data)) - np.bincount(repeated + size, minlength=len(data))
    is_marked = np.cumsum(changes) > 0
    characters = np.flatnonzero(data & 0xC0 != 0x80)
    is_cut = np.logical_and.reduceat(is_marked, characters).repeat(np.diff(characters, append=len(data)))
    return [piece.decode() for piece in data[~is_cut].tobytes().split(b"\xff")[:-1]]


def lines_plainly(texts, max_documents, keep_first):
    def lines_of(text):
        *ended, last = text.split("\n")
        return [*(line + "\n" for line in ended), last]

    counts = Counter(key for text in texts for key in {line.strip() for line in lines_of(text)})
    seen = set()
    left = []
    for text in texts:
        kept = []
        for line in lines_of(text):
            key = line.strip()
            is_common = counts[key] > max_documents and any(map(str.isalnum, key))
            if not is_common or (keep_first and key not in seen):
                kept.append(line)
            seen.add(key)
        left.append("".join(kept))
    return left


PHRASES = ["the tide is out ", "床前明月光", "床前明月亮", "é", "😀😁", "ab" * 40, "a" * 300, "ทะเล\n", " "]
TEXTS = st.lists(st.lists(st.sampled_from(PHRASES), max_size=8).map("".join), min_size=1, max_size=8)


@settings(max_examples=30)
@given(TEXTS, st.sampled_from([1, 4, 13, 50, 300]), st.integers(0, 2))
def test_substrings_cuts_the_ranges_of_a_suffix_array(many_tasks, texts, size, n_other):
    other = wb.Corpus.from_texts(texts[:n_other], name="other") if n_other else None
    corpus = wb.Corpus.from_texts(texts[n_other:]).dedup(wb.Substrings(size, min_left=None), against=other)
    assert [doc.text for doc in corpus] == by_suffix_array(texts, size)[n_other:]
    for edit in corpus.edits(**SERIAL):
        for cut in edit.cuts:
            first = int(cut.first_seen.partition(":")[2]) - 1 + (0 if cut.in_other_corpus else n_other)
            assert first <= int(edit.id.partition(":")[2]) - 1 + n_other
            assert size < 8 or cut.text[0] in texts[first]


def test_substrings_agrees_with_a_suffix_array_on_a_handbook_in_many_scripts(shared_data):
    pages = [doc.text for doc in wb.read(shared_data / "corpora" / "handbook.jsonl.zst")][::8]
    expected = by_suffix_array(pages, 500)
    assert sum(map(len, expected)) < 0.9 * sum(map(len, pages))
    corpus = wb.Corpus.from_texts(pages).dedup(wb.Substrings(min_left=None))
    assert [doc.text for doc in corpus] == expected


LINES = st.sampled_from(["Menu", "  Menu\r", "menu", "", " ", "}", "首页", "首 页", "7", "a b", "Contact us"])


@given(st.lists(st.lists(LINES, max_size=30).map("\n".join), max_size=12), st.integers(1, 4), st.booleans())
def test_repeated_lines_cuts_what_plain_python_cuts(many_tasks, texts, max_documents, keep_first):
    stage = wb.RepeatedLines(max_documents, keep_first=keep_first, min_left=None)
    expected = lines_plainly(texts, max_documents, keep_first)
    assert [doc.text for doc in wb.Corpus.from_texts(texts).dedup(stage)] == expected
    against = wb.Corpus.from_texts(texts[3:]).dedup(stage, against=wb.Corpus.from_texts(texts[:3]))
    if len(texts) > 3:
        assert [doc.text for doc in against] == expected[3:]


def site(n_pages):
    draw = random.Random(0)
    pages = []
    for number in range(n_pages):
        footers = [f"Footer {step}" for step in range(2, 15) if number % step == 0]
        pages.append("\n".join([f"Story {number} {draw.randbytes(40).hex()}", *footers, ""]))
    return pages


def test_the_report_lists_the_commonest_lines_of_the_whole_corpus_also_after_an_explain(many_tasks):
    corpus = wb.Corpus.from_texts(site(120)).dedup(wb.RepeatedLines())
    [decision] = corpus.explain("texts:4", **SERIAL).verdicts
    assert [(cut.text, cut.documents, cut.first_seen) for cut in decision.cuts] == [("Footer 3\n", 40, "texts:1")]
    for _ in range(2):
        report = corpus.report(**SERIAL)
        listed = [(repeat.text, repeat.documents) for repeat in report.repeats["RepeatedLines"]]
        assert listed == [(f"Footer {step}", len(range(0, 120, step))) for step in range(2, 12)]
    assert report.counts["RepeatedLines"]["spans cut"] == "".join(site(120)).count("Footer")


def test_only_a_small_remnant_is_dropped():
    menu = "".join(f"Section {number} of the menu\n" for number in range(100))
    texts = [menu + "3 May", menu + "An article. " * 12, "Section 1 of the menu\nA note.", "Short."]
    corpus = wb.Corpus.from_texts(texts).dedup(wb.RepeatedLines(1))
    assert [doc.text for doc in corpus] == ["An article. " * 12, "A note.", "Short."]
    assert corpus.explain("texts:1", **SERIAL).reason == "RepeatedLines: too little left"


@pytest.mark.parametrize("stage", [wb.Substrings(60), wb.RepeatedLines(1, keep_first=True)], ids=["passages", "lines"])
def test_a_remnant_that_holds_a_first_copy_stays(stage):
    menu = "".join(f"Section {number} of the menu\n" for number in range(100))
    sentence = "This one sentence is short, but it is long enough to be a passage by itself."
    corpus = wb.Corpus.from_texts([menu, menu + sentence, f"Another page.\n{sentence}"]).dedup(stage)
    assert sum(sentence in doc.text for doc in corpus) == 1


def test_cut_text_stays_text_in_html():
    corpus = wb.Corpus.from_texts([f"<script>alert(1)</script>\nPage {n} is here." for n in range(8)])
    corpus = corpus.dedup(wb.RepeatedLines())
    for shown in (corpus.report(**SERIAL), corpus.explain("texts:2", **SERIAL), wb.inspect(corpus)):
        assert "&lt;script&gt;alert" in shown._repr_html_() and "<script>alert" not in shown._repr_html_()


def test_a_store_has_the_same_bytes_with_workers_and_its_traces_say_what_cut_it(many_tasks, tmp_path, monkeypatch):
    pages = [f"{page}{'A long notice. ' * 5}{number}" for number, page in enumerate(site(40))]
    corpus = wb.Corpus.from_texts(pages).dedup(wb.RepeatedLines()).dedup(wb.Substrings(60))
    corpus = corpus.score(length=lambda texts: list(map(len, texts))).top("length", 0.5)
    files = []
    for name, executor in {"one": wb.Serial(), "two": wb.Processes(2)}.items():
        monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / f"cache_{name}"))
        store = wb.tokenize(corpus, "bytes", tmp_path / name / "store", executor=executor)
        files.append({file.name: file.read_bytes() for file in store.path.iterdir() if file.is_file()})
    assert files[0] == files[1] and "workbench-summary.json" in files[0]
    assert store.n_documents == 20 and store.rewritten_by == ("RepeatedLines", "Substrings")


@pytest.mark.parametrize("method", [wb.Exact(), wb.MinHash()], ids=["Exact", "MinHash"])
def test_against_drops_copies_of_what_the_other_corpus_keeps_and_follows_it(many_tasks, method):
    pages = [" ".join(f"w{page}x{word}" for word in range(60)) for page in range(6)]
    old = wb.Corpus.from_texts([pages[0], pages[0], pages[1], pages[2]], [{"ok": ok} for ok in (1, 1, 1, 0)])
    new = wb.Corpus.from_texts([pages[3], pages[1], pages[2], pages[3], pages[0]])
    corpus = new.dedup(method, against=old.filter(wb.Meta("ok", 1)))
    found = [(drop.id, drop.duplicate_of, "other corpus" in drop.reason) for drop in corpus.drops(**SERIAL)]
    assert found == [("texts:2", "texts:3", True), ("texts:4", "texts:1", False), ("texts:5", "texts:1", True)]
    assert [doc.id for doc in new.dedup(method, against=old)] == ["texts:1"]
    assert [doc.id for doc in new.dedup(method)] == ["texts:1", "texts:2", "texts:3", "texts:5"]
    assert "against" not in new.dedup(method).spec()["stages"][0]

    results = wb.inspect(corpus).results
    assert [results.original(row).text for row in (1, 3, 4)] == [pages[1], pages[3], pages[0]]


def test_against_refuses_a_path_and_warns_of_an_empty_corpus():
    corpus = wb.Corpus.from_texts(["One."])
    with pytest.raises(wb.WorkbenchError, match="against takes a corpus"):
        corpus.dedup(wb.Exact(), against="kept/")
    with pytest.warns(wb.WorkbenchWarning, match="nothing to look for"):
        assert corpus.dedup(wb.Exact(), against=corpus.take(0)).report(**SERIAL).kept == 1
