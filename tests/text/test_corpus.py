"""Chains of stages give what plain Python gives, and account for every document."""

import json
import os
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text import documents
from mypkg.text.documents import Block, Part, Source
from mypkg.text.engine.drops import Tally
from mypkg.text.io import source as file_source
from mypkg.text.stages import Filter, Rule

SERIAL = {"executor": wb.Serial()}
pytestmark = pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(documents, "PART_BYTES", 60)
    monkeypatch.setattr(file_source, "PART_BYTES", 60)


def kept_ids(corpus, **options):
    return [name for _, ids in corpus.map_blocks(lambda _, block: block.ids, **options) for name in ids]


def write_lines(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


@dataclass
class TenNumbers(Part):
    first: int
    size: int = 10

    def load(self):
        records = list(range(self.first, self.first + 10))
        return Block([str(record // 2) for record in records], [{} for _ in records], ["n"] * 10, records)


class Numbers(Source):
    """Parts of ten documents, in which each text but the first comes twice. It counts the parts that it hands out."""

    name, size = "numbers", None

    def __init__(self, n_parts=10**9):
        self.n_parts, self.drawn = n_parts, 0

    def spec(self):
        return {"numbers": self.n_parts}

    def parts(self):
        for index in range(self.n_parts):
            self.drawn += 1
            yield TenNumbers(10 * index + 1)


def first_copies(pairs):
    seen = {}
    return [(name, text) for name, text in pairs if seen.setdefault(text, name) == name]


def plain_split(pairs, depth, side):
    """One side of the split after `depth` others, with each text judged in a corpus of its own."""

    def is_there(text):
        corpus = wb.Corpus.from_texts([text])
        for _ in range(depth):
            corpus = corpus.split(0)[0]
        return bool(list(corpus.split(0.4)[side]))

    sides = {text: is_there(text) for text in {text for _, text in pairs}}
    return [(name, text) for name, text in pairs if sides[text]]


def has_pair(text, pair):
    return f" {pair} " in f" {text} "


def apply(operation, corpus, pairs, depth):
    """One stage, on a corpus and on a list of (id, text)."""
    match operation:
        case "length", n:
            return corpus.filter(wb.Length(n)), [pair for pair in pairs if len(pair[1]) >= n]
        case "without", word:
            return corpus.filter(lambda doc: word not in doc.text), [pair for pair in pairs if word not in pair[1]]
        case "replace", word:
            mapped = corpus.map(lambda doc: doc.text.replace(word, "ant"))
            return mapped, [(name, text.replace(word, "ant")) for name, text in pairs]
        case "take", n:
            return corpus.take(n), pairs[:n]
        case "dedup", _:
            return corpus.dedup(wb.Exact()), first_copies(pairs)
        case "split", side:
            return corpus.split(0.4)[side], plain_split(pairs, depth, side)
        case "decontaminate", words:
            cleaned = corpus.decontaminate(wb.Corpus.from_texts([words]), ngram=2, max_similarity=0)
            return cleaned, [pair for pair in pairs if not has_pair(pair[1], words)]


WORDS = st.sampled_from(["ant", "bee", "camel"])
TEXTS = st.lists(st.lists(WORDS, max_size=4).map(" ".join), min_size=15, max_size=40)
OPERATIONS = st.one_of(
    st.tuples(st.just("length"), st.integers(0, 9)),
    st.tuples(st.sampled_from(["without", "replace"]), WORDS),
    st.tuples(st.just("take"), st.integers(0, 25)),
    st.tuples(st.just("dedup"), st.none()),
    st.tuples(st.just("split"), st.integers(0, 1)),
    st.tuples(st.just("decontaminate"), st.sampled_from(["ant bee", "camel camel"])),
)


@settings(max_examples=60)
@given(TEXTS, st.lists(OPERATIONS, min_size=2, max_size=5), st.booleans())
def test_any_chain_gives_what_plain_python_gives(texts, operations, report_first):
    corpus, pairs = wb.Corpus.from_texts(texts), [(f"texts:{i}", text) for i, text in enumerate(texts, 1)]
    for index, operation in enumerate(operations):
        corpus, pairs = apply(operation, corpus, pairs, sum(name == "split" for name, _ in operations[:index]))
    if report_first:
        corpus.report(**SERIAL)
    assert [(doc.id, doc.text) for doc in corpus] == pairs
    report, drops = corpus.report(**SERIAL), {drop.id: drop.reason for drop in corpus.drops(**SERIAL)}
    assert (report.kept, report.read) == (len(pairs), len(pairs) + sum(report.dropped.values()))
    assert sorted([*drops, *dict(pairs)]) == sorted(f"texts:{i + 1}" for i in range(report.read))
    for record in range(1, len(texts) + 1, 5):
        name = f"texts:{record}"
        expected = "take: not read" if record > report.read else drops.get(name)
        assert corpus.explain(name, **SERIAL).reason == expected


def test_the_number_of_workers_changes_nothing(tmp_path, monkeypatch):
    for file in range(6):
        path = write_lines(tmp_path / f"{file}.jsonl", [f"text {i * file % 23} " * (i % 9 + 1) for i in range(30)])
        path.write_text(path.read_text() + "{broken\n")
    corpus = wb.read(tmp_path / "*.jsonl", on_error="skip").filter(wb.Length(10), lambda doc: "7" not in doc.text)
    corpus = corpus.dedup(wb.Exact()).map(lambda doc: doc.text.upper()).dedup(wb.MinHash()).split(0.2)[0]
    corpus = corpus.decontaminate(wb.Corpus.from_texts(["text 4 text 4"]), ngram=4).take(20)
    results = []
    for executor in (wb.Serial(), wb.Processes(2)):
        monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / repr(executor)))
        parts = list(corpus.map_blocks(lambda index, block: (index, block.ids, block.texts), executor=executor))
        report = corpus.report(executor=executor)
        assert sum((tally for tally, _ in parts), Tally()) == Tally(report.read, report.kept, report.dropped)
        results.append((parts, repr(report), list(map(repr, corpus.drops(executor=executor)))))
    assert results[0] == results[1] and len(parts) > 2
    assert report.kept == 20 and report.read == 20 + sum(report.dropped.values())
    assert all(stage.dropped for stage in report.stages if not stage.stage.startswith(("map", "take")))


def test_take_ends_an_endless_source_also_after_dedup():
    source = Numbers()
    assert [doc.text for doc in wb.Corpus(source).filter(wb.Length(2)).take(3)] == ["10", "10", "11"]
    assert source.drawn < 12
    assert [doc.text for doc in wb.Corpus(source).dedup(wb.Exact()).take(30)] == list(map(str, range(30)))
    assert source.drawn < 50


def test_take_spares_later_documents_from_a_map():
    corpus = wb.Corpus.from_texts(["1", "2", "not a number"]).map(lambda doc: str(2 * int(doc.text)))
    assert [doc.text for doc in corpus.take(2)] == ["2", "4"]


def test_map_blocks_resumes_at_a_part_and_stops_when_closed():
    corpus = wb.Corpus(Numbers(5)).dedup(wb.Exact()).take(22)
    whole = list(corpus.map_blocks(lambda index, block: (index, block.ids), **SERIAL))
    for start in (1, 4, 9):
        assert list(corpus.map_blocks(lambda index, block: (index, block.ids), start=start, **SERIAL)) == whole[start:]
    source = Numbers()
    results = wb.Corpus(source).filter(wb.Length(1)).map_blocks(lambda index, _: index, **SERIAL)
    assert next(results)[1] == 0
    results.close()
    assert source.drawn == 1


def test_a_corpus_without_stages_leaves_the_cache_alone():
    assert len(list(wb.Corpus(Numbers(3)))) == 30
    assert list(Path(os.environ["WORKBENCH_CACHE"]).iterdir()) == []


def test_another_threshold_needs_no_second_scan():
    source = Numbers(30)
    assert wb.Corpus(source).filter(wb.Length(2)).report(**SERIAL).kept == 281
    source.drawn, stricter = 0, wb.Corpus(source).filter(wb.Length(3))
    assert stricter.report(**SERIAL).kept == 101
    assert "characters 2, limit 3" in str(stricter.explain("n:150"))
    assert stricter.measurements()["Length: characters"].value_counts().to_dict() == {1: 19, 2: 180, 3: 101}
    assert len(list(stricter.drops("Length: too short"))) == 199
    assert source.drawn == 0


def test_a_looser_filter_upstream_gets_the_new_documents_measured():
    base = wb.Corpus.from_texts(["a b c", "long long long", "x y z w"])
    for limit, expected in ((8, []), (6, ["texts:3"]), (1, ["texts:1", "texts:3"])):
        assert kept_ids(base.filter(wb.Length(limit), wb.UniqueWords(3)), **SERIAL) == expected


def test_measurements_of_rewritten_text_are_kept_apart():
    base = wb.Corpus.from_texts(["ab", "abcd"])
    for factor, kept in ((1, 1), (2, 2), (0, 0)):
        assert base.map(lambda doc, n=factor: doc.text * n).filter(wb.Length(3)).report().kept == kept
    assert base.filter(wb.Length(3)).report().kept == 1


def test_a_changed_closure_is_never_served_from_the_cache():
    banned = {"a"}
    corpus = wb.Corpus.from_texts(list("abcd")).filter(lambda doc: doc.text not in banned)
    before = corpus.spec()
    assert corpus.report().kept == 3
    banned.add("b")
    assert corpus.report().kept == 2 and corpus.spec() != before


def test_a_value_that_changes_during_a_loop_does_not_reach_the_cache():
    banned = set()
    corpus = wb.Corpus(Numbers(3)).filter(lambda doc: doc.text not in banned)
    for _ in corpus:
        banned.add("14")
    banned.clear()
    assert corpus.report(**SERIAL).kept == 30


def test_what_cannot_be_fingerprinted_is_not_kept(tmp_path):
    def reading(name):
        def allowed(doc):
            with open(name) as file:
                return doc.text in file.read()

        return allowed

    first, second = tmp_path / "first", tmp_path / "second"
    corpus = wb.Corpus.from_texts(list("abca")).filter(reading(str(first)), reading(str(second))).dedup(wb.Exact())
    second.write_text("ab")
    for allowed, kept in (("abc", ["texts:1", "texts:2"]), ("bc", ["texts:2"])):
        first.write_text(allowed)
        assert kept_ids(corpus, **SERIAL) == kept
    assert list((Path(os.environ["WORKBENCH_CACHE"]) / "workbench-cache/scratch").iterdir()) == []


def test_a_version_vouches_for_a_function_without_confusing_it_with_another():
    lock, source = threading.Lock(), Numbers(1)

    def above(n):
        return wb.Corpus(source).filter(lambda doc: lock and int(doc.text) > n, version=1)

    assert [above(n).report().kept for n in (3, 1)] == [3, 7]
    source.drawn = 0
    assert above(3).report().kept == 3 and source.drawn == 0
    assert "cannot be fingerprinted" not in json.dumps(above(3).spec())


def test_an_edited_file_is_measured_again(tmp_path):
    corpus = wb.read(write_lines(tmp_path / "a.jsonl", ["aaa", "b  "])).filter(lambda doc: " " not in doc.text)
    assert corpus.report().kept == 1
    write_lines(tmp_path / "a.jsonl", ["aaa", "bbb"])
    assert corpus.report().kept == 2


def test_a_file_that_the_reader_leaves_out_is_counted_once_it_appears(tmp_path):
    write_lines(tmp_path / "a.jsonl", ["text"])
    assert wb.read(tmp_path).report().read == 1
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "HEAD").write_text("main")
    assert wb.read(tmp_path).report().read == 2


def test_an_input_that_changes_during_a_job_fails_it_and_leaves_nothing_cached(tmp_path):
    files = [write_lines(tmp_path / f"{i}.jsonl", ["x" * 100]) for i in range(6)]
    corpus = wb.read(files).filter(wb.Length(50))
    with pytest.raises(wb.WorkbenchError, match="changed while"):
        for _ in corpus:
            write_lines(files[-1], ["short"])
    write_lines(files[-1], ["x" * 100])
    assert corpus.report(**SERIAL).kept == 6


@pytest.mark.parametrize("damage", [lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: b""])
def test_a_damaged_cache_is_rebuilt(damage):
    corpus = wb.Corpus(Numbers(4)).filter(wb.Length(2)).dedup(wb.Exact())
    corpus = corpus.decontaminate(wb.Corpus.from_texts(["12"]))
    expected = repr(corpus.report(**SERIAL))
    for file in [file for file in Path(os.environ["WORKBENCH_CACHE"]).rglob("*") if file.is_file()]:
        file.write_bytes(damage(file.read_bytes()))
        assert repr(corpus.report(**SERIAL)) == expected


def test_an_unusable_cache_folder_is_named_with_the_remedy(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "file"))
    with pytest.raises(wb.WorkbenchError, match="WORKBENCH_CACHE"):
        wb.Corpus(Numbers(1)).filter(wb.Length(2)).report()


@pytest.mark.parametrize("method", ["filter", "map"])
@pytest.mark.parametrize("executor", [wb.Serial(), wb.Processes(2)], ids=repr)
def test_a_function_that_raises_is_named_with_its_document(method, executor):
    def reciprocal(doc):
        return str(1 / (int(doc.text) - 12))

    with pytest.raises(wb.WorkbenchError, match=f"{method} function reciprocal .* n:24 .*ZeroDivisionError"):
        getattr(wb.Corpus(Numbers(5)), method)(reciprocal).report(executor=executor)


@pytest.mark.parametrize("result", [None, b"bytes", ["a", "b"], "\ud800"], ids=ascii)
def test_a_map_must_return_a_text(result):
    with pytest.raises(wb.WorkbenchError, match="texts:1"):
        list(wb.Corpus.from_texts(["a"]).map(lambda doc: result))


def test_a_map_can_change_meta_but_not_the_id_or_the_source():
    base = wb.Corpus.from_texts(["a", "bb"], [{"n": 0}, {"n": 0}])
    mapped = base.map(lambda doc: replace(doc, id="other", meta={"n": len(doc.text)})).filter(wb.Meta("n", min=2))
    assert list(mapped) == [wb.Document("texts:2", "bb", {"n": 2})]
    assert [doc.meta for doc in base.filter(lambda doc: doc.meta.pop("n") == 0)] == [{"n": 0}] * 2


def test_a_filter_that_rewrites_feeds_the_next_stage():
    @dataclass(frozen=True)
    class FirstLine(Filter):
        max_lines: int = 2
        measures = ("lines",)

        def measure(self, block):
            return np.array([[text.count("\n") + 1] for text in block.texts])

        def rules(self):
            return (Rule("too many lines", "lines", self.max_lines, "max", "max_lines"),)

        def rewrite(self, block):
            return block.with_texts([text.partition("\n")[0] for text in block.texts])

    base = wb.Corpus.from_texts(["a\nb", "a\nc", "d\ne\nf", "g"])
    assert base.dedup(wb.Exact()).report().kept == 4
    assert [doc.text for doc in base.filter(FirstLine()).dedup(wb.Exact())] == ["a", "g"]
    assert [doc.text for doc in base.filter(FirstLine(3)).dedup(wb.Exact())] == ["a", "d", "g"]


def test_stages_of_one_name_are_counted_apart():
    report = wb.Corpus.from_texts(["a", "bb", "ccc"]).filter(wb.Length(2), wb.Length(3)).report()
    assert report.dropped == {"Length: too short": 1, "Length #2: too short": 1}


def test_dropping_everything_gives_a_report_and_a_warning():
    corpus = wb.Corpus.from_texts(["", " ", "\n\n", "..."]).filter(wb.UniqueWords()).dedup(wb.MinHash())
    with pytest.warns(wb.WorkbenchWarning, match="All 4 documents were dropped"):
        assert corpus.report().dropped == {"UniqueWords: too few unique words": 4}
    assert list(corpus) == []


def test_an_empty_corpus_goes_through_every_stage():
    corpus = wb.Corpus.from_texts([]).filter(wb.Length(1)).dedup(wb.MinHash()).take(3)
    assert corpus.report().read == len(corpus.measurements()) == corpus.count()["documents"].sum() == 0


def test_the_reader_s_drops_are_explained(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "one"}\n{broken\n{"text": "two"}\n{broken\n')
    corpus = wb.read(tmp_path / "a.jsonl", on_error="skip")
    assert corpus.explain("a.jsonl:2").drop.stage == "read" and corpus.explain("a.jsonl:3").kept
    assert [(corpus.take(n).report().read, corpus.take(n).report().kept) for n in (1, 2, 3)] == [(1, 1), (3, 2), (4, 2)]


def test_split_holds_out_by_content(monkeypatch):
    monkeypatch.setattr(documents, "PART_BYTES", 1 << 20)
    texts = [f"Document number {i}." for i in range(5000)]
    rest, held_out = ({doc.text for doc in side} for side in wb.Corpus.from_texts(texts).split(0.01))
    assert 30 <= len(held_out) <= 70 and rest | held_out == set(texts) and not rest & held_out
    assert {doc.text for doc in wb.Corpus.from_texts(texts[::-1] * 2).split(0.01)[1]} == held_out
    assert len({doc.text for doc in wb.Corpus.from_texts(texts).split(0.01, seed=1)[1]} & held_out) < 5
    assert 30 <= wb.Corpus.from_texts(texts).split(0.01)[0].split(0.01)[1].report().kept <= 70
    assert [side.report().kept for side in wb.Corpus.from_texts(texts).split(1)] == [0, 5000]


def test_a_split_that_holds_out_nothing_warns():
    with pytest.warns(wb.WorkbenchWarning, match="held out none of 2"):
        wb.Corpus.from_texts(["a", "b"]).split(1e-6)[0].report()


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.zst", "out.json", "out.parquet"])
def test_written_documents_read_back_with_their_token_counts(tmp_path, name):
    corpus = wb.Corpus.from_texts(["café " * 20, "x", "two words"], [{"n": n} for n in range(3)]).filter(wb.Length(2))
    tally = corpus.write(tmp_path / name, tokenizer=wb.load_tokenizer("bytes"), **SERIAL)
    assert tally == Tally(3, 2, {"Length: too short": 1})
    expected = [("café " * 20, {"n": 0, "token_count": 120}), ("two words", {"n": 2, "token_count": 9})]
    assert [(doc.text, doc.meta) for doc in wb.read(tmp_path / name)] == expected


def test_a_failed_write_leaves_no_file(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="ZeroDivisionError"):
        wb.Corpus(Numbers(5)).filter(lambda doc: 1 / (int(doc.text) - 20)).write(tmp_path / "out.jsonl", **SERIAL)
    assert list(tmp_path.iterdir()) == []


def test_counts_are_grouped_by_any_meta_field():
    metas = [{"site": {"lang": "de"}}, {"site": {"lang": ["en", "de"]}}, {}, {"site": {"lang": "de"}}]
    corpus = wb.Corpus.from_texts(["ü" * 70, "ab", "c", "d"], metas)
    counts = corpus.count("site.lang", tokenizer=wb.load_tokenizer("bytes"), **SERIAL)
    assert counts.T.to_dict("list") == {"de": [2, 141, 141], "['en', 'de']": [1, 2, 2], "(missing)": [1, 1, 1]}
    assert corpus.count(**SERIAL).loc["all"].to_dict() == {"documents": 4, "bytes": 144}


def test_showing_a_corpus_starts_no_job_and_markup_stays_text():
    source = Numbers()
    corpus = wb.Corpus(source).dedup(wb.Exact())
    assert "Exact" in repr(corpus) and "Exact" in corpus._repr_html_() and source.drawn == 0
    marked = wb.Corpus.from_texts(["a", "a"], name="<script>").dedup(wb.Exact())
    for shown in (marked, marked.report(), marked.explain("<script>:2")):
        assert "<script>" not in shown._repr_html_() and "&lt;script&gt;" in shown._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda corpus: corpus.filter(wb.Length), r"Length\(\)"),
        (lambda corpus: corpus.filter("en"), "function of a Document"),
        (lambda corpus: corpus.filter(wb.Exact()), "pass it to dedup"),
        (lambda corpus: corpus.map(wb.Length(5)), "pass it to filter"),
        (lambda corpus: corpus.take(-1), "n must be"),
        (lambda corpus: corpus.split(10), "fraction must be"),
        (lambda corpus: corpus.dedup("minhash"), r"wb.MinHash\(\)"),
        (lambda corpus: corpus.decontaminate(["text"]), "from_texts"),
        (lambda corpus: corpus.explain(1), "is a string"),
        (lambda corpus: corpus.explain("texts:0"), "the last one is 'texts:1'"),
        (lambda corpus: corpus.count(tokenizer="gpt2"), "load_tokenizer"),
        (lambda corpus: corpus.report(executor=2), "executor must be"),
        (lambda corpus: wb.Corpus(["text"]), "from_texts"),
    ],
)
def test_bad_arguments_get_a_remedy(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call(wb.Corpus.from_texts(["text"]))


def test_the_standard_filters_give_the_same_documents_from_kept_measurements(monkeypatch):
    monkeypatch.setattr(documents, "PART_BYTES", 1 << 20)
    source = wb.Corpus.from_texts(wb.sample_corpus("prose").take(80))
    filters = [wb.GopherRepetition(), wb.C4Quality(), wb.FineWebQuality()]
    stepwise = source
    for judge in filters:
        stepwise = wb.Corpus.from_texts(stepwise.filter(judge))
    chained = source.filter(*filters)
    assert 0 < chained.report().kept < 80
    assert [doc.text for doc in chained] == [doc.text for doc in stepwise]
