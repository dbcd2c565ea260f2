"""find_leak finds held-out documents in training data by content and by origin, and raises no false alarm."""

import json
import pickle
import random
import shutil
import textwrap
import tracemalloc
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.core.executors import Executor, pack
from mypkg.tokens.store import leaks, manifest, overlap, passages
from mypkg.tokens.store.leaks import Leak, find_leak
from mypkg.tokens.store.shards import ArrayShard, Extent, FileShard, TokenStream

BYTES = wb.load_tokenizer("bytes")
END = BYTES.eos_id
WORDS = [first + second for first in ("ka", "lo", "mi", "nu", "pe", "ro") for second in ("b", "ck", "d", "ng", "sh")]


def prose(n, seed=0, words=40):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=words)).capitalize() + "." for _ in range(n)]


def ids_of(corpus):
    return {document.id for document in corpus}


def in_memory(texts):
    return wb.TokenStore.from_ids([[*BYTES.encode(text), END] for text in texts], BYTES)


def flat(ids, name="a", **options):
    return wb.TokenStore([ArrayShard(f"{name}.bin", np.array(ids))], name=name, identity={}, **options)


def jsonl(path, texts):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return wb.read(path)


@pytest.fixture
def build(tmp_path):
    def build(corpus, tokenizer=BYTES, **options):
        if isinstance(corpus, list):
            corpus = wb.Corpus.from_texts(corpus)
        path = tmp_path / f"store-{len(list(tmp_path.glob('store-*')))}"
        return wb.tokenize(corpus, tokenizer, path, executor=wb.Serial(), **options)

    return build


class PicklingExecutor(Executor):
    """Copies each task as a cluster would, and refuses one that carries tokens."""

    def map(self, function, tasks):
        for task in tasks:
            payload = pack((function, task))
            assert len(payload) < 100_000
            copied_function, copied_task = pickle.loads(payload)
            yield copied_function(copied_task)


def add_newline(document):
    return document.text + "\n"


def reverse(document):
    return document.text[::-1]


def trim(document):
    return "MENU\n" + document.text[20:-20].upper()


@pytest.mark.parametrize("cleaner", [add_newline, reverse])
def test_a_split_after_cleaning_leaks_by_origin_and_a_split_by_id_does_not(build, cleaner):
    corpus = wb.Corpus.from_texts(prose(100))
    _, held = corpus.split(0.2)
    clean, _ = corpus.map(cleaner).split(0.2)
    leaked = ids_of(held) & ids_of(clean)
    val = build(held)
    train = build(clean)

    leak = find_leak(val, train)
    assert (leak.documents, leak.by_content, leak.by_origin) == (val.n_documents, 0, len(leaked))
    assert leak.share == sum(len(each.text) + 1 for each in held if each.id in leaked) / val.n_tokens
    assert leak.matters and leak.unchecked is None and leaked > set(leak.examples) != set()
    assert find_leak(held, train) == leak == Leak(**json.loads(json.dumps(asdict(leak))))
    for findings in (train.check(val), val.check(train)):
        assert findings.kinds == {"shared documents"} and set(findings.shared) == {(each, each) for each in leaked}
        assert f"{len(leaked)} by origin" in repr(findings) and 'by="id"' in repr(findings)
        assert f"{len(leaked)} by origin" in findings._repr_html_()

    _, held = corpus.split(0.2, by="id")
    clean, _ = corpus.map(cleaner).split(0.2, by="id")
    assert build(clean).check(build(held)).ok


def test_a_document_that_cleaning_emptied_does_not_leak(build):
    corpus = wb.Corpus.from_texts(prose(10))
    train = build(corpus.map(lambda document: "" if document.id != "texts:3" else reverse(document)))
    assert find_leak(build(corpus), train).examples == ("texts:3",)


def test_a_change_of_spacing_at_the_ends_is_found_without_origins():
    val = in_memory([f"  {text}\n" for text in prose(5)] + [f"{prose(6)[5]} A"])
    leak = find_leak(val, in_memory([*prose(5), f"{prose(6)[5]} B"]))
    assert (leak.by_content, leak.origins_compared) == (5, False)


def test_origins_are_confirmed_by_the_text_when_the_file_has_grown(build, tmp_path):
    val = build(jsonl(tmp_path / "a" / "train.jsonl", prose(20)))
    train = build(jsonl(tmp_path / "b" / "train.jsonl", prose(12) + prose(30, seed=1)).map(trim))
    leak = find_leak(val, train, executor=PicklingExecutor())
    assert (leak.by_content, leak.by_origin) == (0, 12)


def three_newlines(document):
    return document.text.replace(" ", "\n", 3)


def wrap(document):
    return textwrap.fill(document.text, 30)


@pytest.mark.parametrize("cleaner", [three_newlines, wrap, trim])
def test_a_corpus_that_was_cleaned_written_and_read_again_leaks_under_its_new_ids(build, tmp_path, cleaner):
    corpus = jsonl(tmp_path / "web.jsonl", prose(100, words=100))
    _, held = corpus.split(0.2, by="id")
    val = build(held)
    corpus.map(cleaner).write(tmp_path / "clean.jsonl")
    rest, _ = wb.read(tmp_path / "clean.jsonl").split(0.2, by="id")
    leaked = {(each.replace("clean", "web"), each) for each in ids_of(rest)}
    leaked = {pair for pair in leaked if pair[0] in ids_of(held)}

    findings = build(rest).check(val, executor=PicklingExecutor())
    assert {pair[::-1] for pair in findings.shared} == leaked != set()
    assert findings.leak.by_origin == len(leaked) and not findings.ok and not findings.leak.origins_compared

    corpus.map(cleaner).write(tmp_path / "kept.jsonl", keep_ids=True)
    rest, _ = wb.read(tmp_path / "kept.jsonl").split(0.2, by="id")
    assert find_leak(val, build(rest)) == Leak(documents=val.n_documents, origins_compared=True)


@pytest.mark.parametrize("name", ["clean.jsonl", "web.jsonl"])
def test_check_says_when_origins_were_lost(build, tmp_path, name):
    corpus = jsonl(tmp_path / "web.jsonl", prose(20))
    corpus.filter(lambda document: document.id != "web.jsonl:1").map(reverse).write(tmp_path / "out" / name)
    findings = build(wb.read(tmp_path / "out" / name)).check(build(corpus.split(0.3)[1]))
    assert not findings.leak.origins_compared and "or by origin" not in repr(findings)
    assert "Origins could not be compared" in repr(findings) and "write(keep_ids=True)" in repr(findings)


def test_a_file_that_is_read_alone_and_through_its_folder_has_one_origin(build, tmp_path):
    jsonl(tmp_path / "web" / "a.jsonl", prose(20, seed=1, words=10))
    alone = jsonl(tmp_path / "web" / "sub" / "b.jsonl", prose(20, words=10))  # too short for a phrase
    folder = wb.read(tmp_path / "web")
    for held_out, trained in [(alone, folder), (folder, alone)]:
        leak = find_leak(held_out, build(trained.map(three_newlines)))
        assert (leak.by_content, leak.by_origin, leak.origins_compared) == (0, 20, True)


def test_two_files_of_one_source_are_not_taken_for_one(build, tmp_path):
    jsonl(tmp_path / "web" / "b.jsonl", prose(20))
    jsonl(tmp_path / "web" / "sub" / "b.jsonl", prose(20, seed=1))
    rest, held = wb.read(tmp_path / "web").split(0.3)
    leak = find_leak(held.filter(lambda document: "/" not in document.id), build(rest))
    assert leak.documents and not leak.found and leak.origins_compared


def test_a_near_copy_is_found_in_any_section_and_is_no_alarm_in_a_large_set(monkeypatch):
    monkeypatch.setattr(overlap, "_TRAINED_SECTION_TOKENS", 500)
    monkeypatch.setattr(overlap, "_SECTION_TOKENS_PER_PROBE", 0)
    texts = prose(200, words=100)
    train = in_memory([*prose(20, seed=1), f"A new start{texts[0][20:]}", *prose(20, seed=2)])
    few = find_leak(in_memory(texts[:10]), train)
    many = find_leak(in_memory(texts), train)
    assert (few.by_origin, few.matters, many.by_origin, many.matters) == (1, True, 1, False)


def test_licences_and_templates_are_no_near_copies_even_far_apart():
    licences = prose(5, seed=9, words=300)
    forms = [text.replace(" kab ", " {0} ").replace(" lod ", " {1} ") for text in prose(5, seed=8, words=100)]
    texts = [licences[i % 5] + text for i, text in enumerate(prose(100))]
    texts += [f"{{0}} {forms[i % 5]} {{1}}".format(i // 20, i % 20) for i in range(400)]
    rest, held = wb.Corpus.from_texts(texts).split(0.2)
    assert find_leak(held, in_memory([document.text for document in rest])).found == 0


def test_a_phrase_does_not_depend_on_the_tokenizer():
    text = prose(1, words=30)[0] + " Café 42."
    trained = tokenizers.ByteLevelBPETokenizer()
    trained.train_from_iterator([text], special_tokens=["</s>"], min_frequency=1, show_progress=False)
    words = wb.load_tokenizer(tokenizers.Tokenizer.from_str(trained.to_str()))
    ours, theirs = (passages.phrase_hashes(*each.encode_batch([text]), each) for each in (BYTES, words))
    assert words.encode(text).size < len(text) / 2 and ours[0, 0] == theirs[0, 0] != 0


LICENCE = prose(1, seed=9, words=300)[0]
UNRELATED = {
    "prose": (prose(30, seed=1), prose(30, seed=2)),
    "one licence": ([LICENCE + text for text in prose(30, 1)], [LICENCE + text for text in prose(30, 2)]),
    "one template": tuple(
        [f"{kind} {i} of {2 * i}. {LICENCE} Page {i}." for i in range(30)] for kind in ("Val", "Web")
    ),
}


@pytest.mark.parametrize("case", UNRELATED)
def test_corpora_that_share_only_their_ids_do_not_leak(build, tmp_path, case):
    ours, theirs = UNRELATED[case]
    assert find_leak(build(ours), build(theirs)) == Leak(documents=30, origins_compared=False)
    val = build(jsonl(tmp_path / "a" / "train.jsonl", ours))
    assert find_leak(val, build(jsonl(tmp_path / "b" / "train.jsonl", theirs))).found == 0


@pytest.mark.parametrize("template", ["{0} plus {1} is the same as {1} plus {0}.", "{0} " + prose(1)[0] + " Page {1}."])
def test_texts_from_one_template_are_not_inside_each_other(template):
    rest, held = wb.Corpus.from_texts([template.format(a, b) for a in range(30) for b in range(30)]).split(0.3)
    assert find_leak(held, in_memory([document.text for document in rest])).found == 0


def test_an_id_that_a_source_holds_twice_proves_nothing(build, tmp_path):
    records = [{"text": text, "workbench_id": f"texts:{i % 50 + 1}"} for i, text in enumerate(prose(100))]
    (tmp_path / "joined.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    rest, held = wb.read(tmp_path / "joined.jsonl").split(0.3)
    assert ids_of(rest) & ids_of(held)
    assert find_leak(build(held), build(rest)).found == 0


def test_a_leak_at_the_end_of_a_large_file_is_found_section_by_section_in_bounded_memory(tmp_path, monkeypatch):
    texts = prose(8)
    filler = np.random.default_rng(0).integers(1, END, 16_000_000, np.uint16)
    filler[999::1000] = END
    ids = np.concatenate([filler, in_memory(texts[:5]).tokens()])
    ids.tofile(tmp_path / "a.bin")
    shard = FileShard("a.bin", Extent(tmp_path / "a.bin", "<u2", len(ids)))
    train = wb.TokenStore([shard], name="a", identity={}, tokenizer=BYTES)
    monkeypatch.setattr(overlap, "_TRAINED_SECTION_TOKENS", 3_000_000)
    assert find_leak(in_memory(texts), train, executor=PicklingExecutor()).by_content == 5

    tracemalloc.start()
    leak = find_leak(in_memory(texts), train, executor=wb.Serial())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert leak.by_content == 5 and peak < ids.nbytes / 2


def test_parts_of_a_store_leak_by_content(build):
    store = build(prose(30))
    for val, train, n_leaked in [(store.take(1000), store, 6), (store, store.take(1000), 6)]:
        leak = find_leak(val, train)
        assert (leak.by_content, leak.by_origin) == (n_leaked, 0)
    assert store.document_at(999) == 5
    second_word = store.document(3).start + store.document(3).text.index(" ") + 1
    middle = wb.TokenStore.from_ids(store.tokens(second_word, store.document(6).start + 150), BYTES)
    assert find_leak(middle, store).share == 1


def test_files_without_separators_are_compared_in_pieces():
    ids = BYTES.encode(" ".join(prose(100)))
    train = flat(ids[:10_000], tokenizer=BYTES)
    assert find_leak(flat(ids[10_000:], "val", tokenizer=BYTES), train).found == 0
    leak = find_leak(flat(ids[7000:11_096], "val"), flat(ids[:10_000]))
    assert (leak.documents, leak.found, leak.share, leak.examples) == (4, 2, 0.5, ("val.bin@0", "val.bin@1024"))

    leak = find_leak(in_memory([prose(1)[0], "Tiny."]), train)
    assert leak.found == 1 and "1 of 2" in leak.unchecked


@pytest.mark.parametrize("format", ["nanogpt", "llmc", "megatron", "datatrove", "hdf5"])
def test_other_tools_files_are_compared_by_content(build, tmp_path, format):
    wb.export(build(prose(30)), tmp_path / "out", format=format, shard_tokens=2500)
    foreign = wb.open_tokens(tmp_path / "out", tokenizer=BYTES)
    val = build(prose(30)[10:20] + prose(5, seed=1))
    assert find_leak(foreign, val).found == 10
    leak = find_leak(val, foreign)
    assert (leak.by_content, leak.unchecked, leak.origins_compared) == (10, None, False)


@pytest.mark.parametrize("format", ["hdf5", "datatrove"])
def test_documents_that_were_cut_into_shuffled_rows_are_found(format):
    texts = [text[: 2500 + 37 * i] for i, text in enumerate(prose(60, words=1100))]
    ids = in_memory(texts).tokens()
    ids = np.random.default_rng(0).permutation(ids[: len(ids) // 2048 * 2048].reshape(-1, 2048)).ravel()
    offsets = np.union1d(np.flatnonzero(ids == END) + 1, np.arange(0, len(ids) + 1, 2048))
    shard = ArrayShard("rows", ids, offsets if format == "datatrove" else None)
    train = wb.TokenStore([shard], name="rows", identity={}, tokenizer=BYTES, format=format)
    assert find_leak(in_memory(texts[:50]), train).found >= 43  # a row ends within a probe of one in 16
    assert find_leak(in_memory(prose(10, seed=1, words=1000)), train).found == 0


def test_copies_are_found_across_tokenizers_even_if_one_loses_case(build):
    vocabulary = {name: number for number, name in enumerate(["<unk>", "</s>", ".", *WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="<unk>"))
    words.normalizer = tokenizers.normalizers.Lowercase()
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ours = prose(30)[10:20] + prose(5, seed=1)
    for held_out, trained in [(words, BYTES), (BYTES, words)]:
        leak = find_leak(build(ours, held_out), build(prose(30), trained))
        assert (leak.by_content, leak.by_origin, leak.unchecked) == (10, 0, None)


def test_tiny_documents_that_coincide_are_no_alarm(build):
    val = build(["", "Home", *prose(20, seed=1)])
    train = build([*prose(50), "", "Home"])
    leak = find_leak(val, train)
    assert leak.found == 1 and leak.share < 0.002 and not leak.matters
    findings = train.check(val)
    assert findings.ok and findings.n_shared == 1 and "tiny" in repr(findings)
    assert find_leak(build([prose(1)[0], *prose(200, seed=1)]), train).matters


def test_a_second_call_reads_nothing_and_a_new_store_is_read_again(build, tmp_path, monkeypatch):
    val = build(prose(5))
    train = build(prose(3))
    files = sorted(tmp_path.rglob("*"))
    leak = find_leak(val, train)
    assert sorted(tmp_path.rglob("*")) == files
    shutil.copytree(train.path, tmp_path / "copy")
    with monkeypatch.context() as patch:
        patch.delattr(leaks, "compare_stores")
        assert find_leak(val, wb.open_tokens(tmp_path / "copy")) == leak

    (saved,) = (leaks.cache_folder() / "leaks").iterdir()
    saved.write_text(saved.read_text().replace('"by_content": 3', '"by_content": 0'))
    assert find_leak(val, train) == leak
    rebuilt = wb.tokenize(wb.Corpus.from_texts(prose(4)), BYTES, train.path, overwrite=True)
    assert (leak.found, find_leak(val, rebuilt).found) == (3, 4)


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "file"))
    assert find_leak(in_memory(prose(5)), in_memory(prose(3))).found == 3


def test_what_cannot_be_compared_is_said(build, monkeypatch):
    corpus = wb.Corpus.from_texts(prose(5))
    assert "names no tokenizer" in find_leak(corpus, wb.TokenStore.from_ids([1, 2, 3])).unchecked
    train = build(prose(3))
    (train.path / "000000.index").unlink()
    manifest._load_index.cache_clear()  # as in a new process: this one still holds the index
    assert "000000.index is missing" in find_leak(corpus, train).unchecked

    monkeypatch.setattr(leaks, "_MAX_CORPUS_TOKENS", 1)
    monkeypatch.setattr("mypkg.text.documents.PART_BYTES", 1)
    leak = find_leak(corpus, in_memory(prose(3)), executor=wb.Serial())
    assert leak.found == 1 and "Only the first" in leak.unchecked


def test_a_store_of_the_release_is_compared():
    root = Path(__file__).parents[2] / "promises" / "samples" / "0.1"
    val = wb.open_tokens(next(root.rglob("val/manifest.json")).parent)
    leak = find_leak(val, val)
    assert leak.origins_compared and leak.by_content == val.n_documents


@given(st.integers(0, 2**32), st.integers(1, 200), st.integers(1, 90), st.sampled_from(["after", "before", "index"]))
def test_any_cut_into_shards_sections_and_chunks_matches_a_plain_search(seed, section, chunk, marking):
    draw = random.Random(seed)
    texts = [bytes(draw.choices(range(128, 256), k=draw.choice([0, 2, 32, 127, 128, 150]))) for _ in range(12)]
    ours = texts[:8]
    theirs = [draw.choice([text, text, b"a" + text + b"z", text[:-1] + b"no"]) for text in texts[3:]]
    documents = [[END, *text] if marking == "before" else [*text, END] for text in theirs]
    if marking == "index":
        groups = (documents[:4], documents[4:])
        shards = [ArrayShard("a", np.concatenate(group), np.cumsum([0, *map(len, group)])) for group in groups]
    else:
        ids = np.concatenate(documents)
        shards = [ArrayShard("a", part) for part in np.split(ids, sorted(draw.choices(range(len(ids)), k=2)))]
    train = wb.TokenStore(shards, name="a", identity={}, tokenizer=BYTES, separator_first=marking == "before")
    val = flat([i for text in ours for i in (*text, END)], tokenizer=BYTES)

    chunks = TokenStream.chunks
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TokenStream, "chunks", lambda stream, start, stop, *_: chunks(stream, start, stop, chunk))
        patch.setattr(overlap, "_TRAINED_SECTION_TOKENS", section)
        patch.setattr(overlap, "_HELD_OUT_SECTION_TOKENS", section)
        patch.setattr(overlap, "_SECTION_TOKENS_PER_PROBE", 0)
        patch.setattr(overlap, "_MAX_PHRASE_COUNT", 0)  # the plain search knows no near copies
        leak = find_leak(val, train)
    is_inside = [len(text) >= 128 and any(text in other for other in theirs) for text in ours]
    expected = [text for text, inside in zip(ours, is_inside, strict=True) if text and (inside or text in theirs)]
    assert (leak.found, leak.share) == (len(expected), sum(len(text) + 1 for text in expected) / val.n_tokens)
