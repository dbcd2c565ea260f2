"""Dedup and decontamination against similarities worked out with plain sets."""

import itertools
import random
import tracemalloc
import unicodedata

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.core.executors import Executor
from mypkg.text import documents
from mypkg.text.dedup.buckets import find_originals
from mypkg.text.engine import corpus_stages, spill
from mypkg.text.engine.spill import Table, Workspace
from mypkg.text.io import source as file_source

SERIAL = {"executor": wb.Serial()}
WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[^\s\p{Han}\p{Hiragana}\p{Katakana}]+")


def shingles(text, n=5):
    words = WORD.findall(
        regex.sub(r"[\p{P}\p{S}]", " ", regex.sub(r"\p{Mn}", "", unicodedata.normalize("NFD", text))).lower()
    )
    return set(zip(*(words[i:] for i in range(n)), strict=False))


def jaccard(a, b):
    return len(a & b) / len(a | b)


def random_words(draw, n):
    return [f"w{draw.randrange(10**6)}" for _ in range(n)]


@given(st.integers(0, 10**6), st.integers(0, 120), st.integers(1, 4), st.integers(2, 40), st.integers(20, 500))
def test_matching_in_chunks_equals_matching_in_memory(tmp_path_factory, seed, n, bands, values, chunk_size):
    signatures = np.random.default_rng(seed).integers(0, values, (n, bands, 1), np.uint32)
    table = Table(tmp_path_factory.mktemp("chunks") / "signatures", np.dtype((np.uint32, (bands, 1))))
    table.write(signatures)
    kept, expected = [], []
    for row, signature in enumerate(signatures):
        expected.append(next((other for other in kept if (signatures[other] == signature).any()), -1))
        kept += [row] * (expected[-1] < 0)
    assert (
        find_originals(table.read, n, Workspace(table.path.parent, wb.Serial()), chunk_size).read(0, n).tolist()
        == expected
    )


class Retrying(Executor):
    """Runs each task twice, and once more at the end and backwards, as lost nodes that come back would."""

    def map(self, function, tasks):
        tasks = list(tasks)
        results = [(function(task), function(task))[1] for task in tasks]
        for task in reversed(tasks):
            function(task)
        yield from results


def test_chains_of_near_copies_give_the_plain_result_even_if_tasks_run_again(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "PART_BYTES", 1)
    monkeypatch.setattr(spill, "_SMALLEST_CHUNK", 1)
    monkeypatch.setattr(corpus_stages, "_RECORDS_PER_TASK", 100)
    draw, method, texts = random.Random(0), wb.MinHash(), []
    for _ in range(12):  # each link is near the one before, and far from the first
        words = random_words(draw, 200)
        texts += [" ".join(words[start : start + 80]) for start in range(0, 120, 3)]
    texts = [*texts[:120], *draw.sample(texts, 400)]
    for part in range(13):
        (tmp_path / f"{part:02d}.jsonl").write_text("".join(f'"{text}"\n' for text in texts[40 * part :][:40]))
    signatures, kept, originals = method.signatures(texts).reshape(-1, *method.shape), [], {}
    matches = (signatures[:, None] == signatures).all(axis=3).any(axis=2)
    for row in range(len(texts)):
        if earlier := [other for other in kept if matches[row, other]]:
            originals[row] = earlier[0]
        else:
            kept.append(row)
    assert sum(matches[row, :row].any() for row in kept) > 20  # kept, though near a copy that was dropped

    source = wb.read(tmp_path / "*.jsonl")
    ids, corpus = [document.id for document in source], source.dedup(method)
    assert corpus.report(executor=Retrying()).kept == len(kept)
    assert [document.id for document in corpus] == [ids[row] for row in kept]
    for row in draw.sample(sorted(originals), 15):
        assert ids[originals[row]] in str(corpus.explain(ids[row]))


def test_matching_four_times_the_documents_takes_no_more_memory(tmp_path):
    def peak(n):
        (tmp_path / str(n)).mkdir()
        table = Table(tmp_path / str(n) / "signatures", np.dtype((np.uint32, (14, 1))))
        table.write(np.tile(np.random.default_rng(0).integers(0, 2**32, (n // 2, 14, 1), np.uint32), (2, 1, 1)))
        tracemalloc.start()
        originals = find_originals(table.read, n, Workspace(table.path.parent, wb.Serial()), chunk_size=14 * 5000)
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert (originals.read(n // 2, n // 2) >= 0).all()
        return highest

    peak(10)  # loads the kernels
    assert peak(80_000) < 1.1 * peak(20_000)


@pytest.mark.parametrize("replaced", [1, 4, 7, 12, 30])
def test_planted_copies_are_found_as_often_as_their_similarity_predicts(replaced, monkeypatch):
    monkeypatch.setattr(documents, "PART_BYTES", 100_000)
    draw = random.Random(replaced)
    originals = [random_words(draw, 200) for _ in range(300)]
    copies = [list(words) for words in originals]
    for words in copies:
        for place in draw.sample(range(200), replaced):
            words[place] = "other"
    texts = [" ".join(words) for words in originals + copies]
    truth = {f"texts:{301 + i}": jaccard(shingles(texts[i]), shingles(texts[300 + i])) for i in range(300)}
    drops = list(wb.Corpus.from_texts(texts).dedup(wb.MinHash()).drops(**SERIAL))
    chances = np.array([1 - (1 - similarity**8) ** 14 for similarity in truth.values()])
    assert abs(len(drops) - chances.sum()) <= 4 * np.sqrt((chances * (1 - chances)).sum()) + 0.5
    assert all(int(drop.id[6:]) - 300 == int(drop.duplicate_of[6:]) for drop in drops)
    assert all(abs(drop.similarity - truth[drop.id]) < 0.2 for drop in drops)


def test_short_texts_match_only_their_exact_copies():
    corpus = wb.Corpus.from_texts(["", "Hello there", "Good night", "...", "Hello there", ""]).dedup(wb.MinHash())
    assert [(drop.id, drop.duplicate_of) for drop in corpus.drops()] == [("texts:5", "texts:2"), ("texts:6", "texts:1")]


def test_numbers_tell_texts_apart_unless_asked_not_to():
    corpus = wb.Corpus.from_texts([" ".join(f"row {i * step}" for i in range(1, 30)) for step in (7, 11)])
    assert [corpus.dedup(wb.MinHash(keep_numbers=keep)).report().kept for keep in (True, False)] == [2, 1]


def test_the_first_copy_that_reaches_the_dedup_stays():
    corpus = wb.Corpus.from_texts(["same"] * 3, [{"n": n} for n in range(3)])
    for least, kept in ((0, "texts:1"), (1, "texts:2")):
        unique = corpus.filter(wb.Meta("n", min=least)).dedup(wb.Exact())
        assert [doc.id for doc in unique] == [kept] == [unique.explain("texts:3").drop.duplicate_of]


def test_minhash_on_the_handbook_agrees_with_true_similarity(shared_data):
    corpus = wb.read(shared_data / "corpora" / "handbook.jsonl.zst")
    docs = {doc.id: doc for doc in corpus}
    drops = list(corpus.dedup(wb.MinHash()).drops(**SERIAL))
    dropped = {drop.id for drop in drops}
    assert len(drops) > 1000 and not dropped & {drop.duplicate_of for drop in drops}
    sample = drops[::8]
    truth = np.array([jaccard(shingles(docs[d.id].text), shingles(docs[d.duplicate_of].text)) for d in sample])
    assert np.abs(truth - [drop.similarity for drop in sample]).mean() < 0.03 and np.mean(truth > 0.5) > 0.95
    for page in range(0, 127, 8):  # each locale has the same 127 pages, in the same order
        kept = [shingles(doc.text) for doc in list(docs.values())[page::127] if doc.id not in dropped]
        assert all(jaccard(a, b) < 0.9 for a, b in itertools.combinations(kept, 2))


def test_a_near_copy_of_a_held_out_document_is_dropped_and_both_are_named():
    draw = random.Random(0)
    originals = [random_words(draw, 300) for _ in range(100)]
    texts = [" ".join(words) for words in originals]
    held = {doc.id: doc.text for doc in wb.Corpus.from_texts(texts).split(0.1)[1]}
    name, text = next(iter(held.items()))
    near = " ".join("edited" if i % 40 == 0 else word.upper() for i, word in enumerate(text.split()))
    rest, held_out = wb.Corpus.from_texts([*texts, near]).split(0.1)
    clean = rest.decontaminate(held_out)
    assert [(drop.id, drop.duplicate_of) for drop in clean.drops("decontaminate")] == [("texts:101", name)]
    assert f"with {name}" in repr(clean.report()) and "texts:101" in repr(clean.report())
    assert {doc.id: doc.text for doc in held_out} == held


@given(st.lists(st.lists(st.sampled_from("abc"), min_size=3, max_size=14).map(" ".join), min_size=2, max_size=12))
def test_decontamination_measures_the_overlap_with_the_closest_document(texts):
    held, train = texts[::2], texts[1::2]
    corpus = wb.Corpus.from_texts(train).decontaminate(wb.Corpus.from_texts(held), ngram=3, max_similarity=1)
    mine, theirs = ([shingles(text, 3) for text in side] for side in (train, held))
    expected = [max(len(a & b) / min(len(a), len(b)) for b in theirs) for a in mine]
    assert corpus.measurements()["decontaminate: similarity"].tolist() == expected


def test_a_changed_held_out_set_is_indexed_again_and_an_empty_one_warns():
    corpus = wb.Corpus.from_texts(["first text", "second text"])
    for held, kept in (("First text!", "texts:2"), ("Second text!", "texts:1")):
        assert [doc.id for doc in corpus.decontaminate(wb.Corpus.from_texts([held]))] == [kept]
    with pytest.warns(wb.WorkbenchWarning, match="nothing to look for"):
        assert corpus.decontaminate(wb.Corpus.from_texts([])).report().kept == 2
