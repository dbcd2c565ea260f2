import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.runs.metrics.held_out import read_held_out, read_start
from mypkg.runs.metrics.rows import pieces

TEXTS = [
    "The Café opens at dawn. 🎉 Tea is served\n\n  with  cake, and 漢字 on the menu.",
    " A leading space, a tab\tand a trailing one ",
    "<|endoftext|> and [MASK] are plain text here. " * 4,
]


def store_of(texts, tokenizer):
    return wb.TokenStore.from_ids([[*tokenizer.encode(text), tokenizer.eos_id] for text in texts], tokenizer)


@pytest.fixture(scope="module")
def exact_tokenizers(shared_data, hub):
    return [
        wb.load_tokenizer(name)
        for name in ("bytes", hub("openai-community/gpt2"), shared_data / "llama-tokenizer.json")
    ]


@given(st.lists(st.text(min_size=1), min_size=1, max_size=4))
def test_byte_counts_sum_to_the_utf8_length(texts):
    tokenizer = wb.load_tokenizer("bytes")
    held_out = read_held_out(store_of(texts, tokenizer), tokenizer)
    assert held_out.utf8 == "".join(texts).encode() and held_out.n_bytes == len(held_out.utf8)


def test_an_emoji_split_across_tokens_and_an_added_space_count_their_source_bytes(exact_tokenizers):
    for tokenizer in exact_tokenizers:
        assert len(tokenizer.encode("🎉")) > 1
        for source in (wb.Corpus.from_texts(TEXTS), store_of(TEXTS, tokenizer)):
            held_out = read_held_out(source, tokenizer)
            assert held_out.utf8 == "".join(TEXTS).encode() and held_out.n_bytes == len(held_out.utf8)
            assert not np.diff(held_out.offsets)[held_out.ids == tokenizer.eos_id].any() and not held_out.lossy


def test_a_budget_gives_every_tokenizer_and_every_source_the_same_text(exact_tokenizers):
    sources = [wb.Corpus.from_texts(TEXTS), *(store_of(TEXTS, tokenizer) for tokenizer in exact_tokenizers)]
    for budget in [*range(20, 135, 3), 10_000]:
        found = [read_held_out(source, tok, max_bytes=budget) for source in sources for tok in exact_tokenizers]
        assert len({held_out.identity()["text"] for held_out in found}) == 1, budget
        assert len(found[0].utf8) <= budget and found[0].utf8.decode()


def test_every_tokenizer_is_asked_for_the_same_pieces(exact_tokenizers, shared_data):
    corpus = wb.read(shared_data / "corpora" / "books.jsonl.zst")
    found = []
    for tokenizer in exact_tokenizers:
        held_out = read_held_out(corpus, tokenizer, max_bytes=40_000)
        found.append([(held_out.offsets[start], held_out.offsets[stop]) for start, stop in pieces(held_out, 96, 4)])
    assert found[0] == found[1] == found[2] and len(found[0]) > 100


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_a_lossy_tokenizer_is_marked_and_counts_the_bytes_of_the_source(hub, tmp_path, name):
    tokenizer = wb.load_tokenizer(hub(name))
    corpus = wb.Corpus.from_texts(TEXTS)
    store = wb.tokenize(corpus, tokenizer, tmp_path / "store")
    for source in (corpus, store):
        held_out = read_held_out(source, tokenizer)
        assert held_out.lossy and held_out.utf8 == "".join(TEXTS).encode() and held_out.n_bytes == len(held_out.utf8)
    assert read_held_out(store, wb.load_tokenizer("bytes")).utf8 == held_out.utf8
    assert 0 < read_held_out(store.take(5), tokenizer).n_bytes < 30


def test_the_start_of_a_file_without_separators_ends_with_a_whole_character():
    tokenizer = wb.load_tokenizer("bytes")
    store = wb.TokenStore.from_ids(tokenizer.encode("é" * 5000), tokenizer)
    assert read_start(store, tokenizer, max_bytes=101).utf8 == ("é" * 50).encode()
    assert len(read_held_out(store, tokenizer, max_tokens=100).ids) == 101


def test_appended_special_tokens_leave_the_stored_ids_as_they_are():
    tokenizer = wb.load_tokenizer("bytes")
    ids = [tokenizer.eos_id, 104, 105, tokenizer.eos_id, 0xA9, 33]
    store = wb.TokenStore.from_ids(ids, tokenizer)
    assert read_held_out(store, tokenizer.with_special_tokens(["[S2S]"])).ids.tolist() == ids


def kinds(text):
    """The share of the bytes that each of the letters a, b and c has."""
    counts = np.array([text.utf8.count(letter) for letter in (b"a", b"b", b"c")])
    return counts / counts.sum()


def test_a_sample_is_spread_over_the_set_whatever_its_order_its_files_and_its_workers(tmp_path):
    tokenizer = wb.load_tokenizer("bytes")
    texts = ["aaaa " * 60_000, *(f"{i} " + "bbbb " * 100 for i in range(1200)), "cccc " * 20_000]
    expected = read_held_out(wb.Corpus.from_texts(texts), tokenizer, max_bytes=60_000)
    assert expected.extent == "sample" and expected.set_bytes == len("".join(texts))
    assert kinds(expected) == pytest.approx([0.3, 0.6, 0.1], abs=0.1)

    for number, part in enumerate((texts[700:][::-1], texts[:700])):
        wb.Corpus.from_texts(part).write(tmp_path / "files" / f"{number}.jsonl")
    files = wb.read(tmp_path / "files")
    for source in (files, wb.tokenize(files, tokenizer, tmp_path / "store")):
        found = read_held_out(source, tokenizer, max_bytes=60_000, executor=wb.Processes(2))
        assert found.identity() == expected.identity()


def test_a_file_without_documents_or_a_tokenizer_is_sampled_all_over():
    store = wb.TokenStore.from_ids(np.repeat(np.arange(10), 500_000) * 1000 + np.arange(5_000_000) % 997)
    sample = read_held_out(store, None, max_tokens=40_000)
    assert len(sample.ids) == 40_001 and len(np.unique(sample.ids // 1000)) == 10


def test_an_export_that_lost_the_source_text_is_marked_as_lossy_like_its_store(hub, tmp_path):
    tokenizer = wb.load_tokenizer(hub("google-t5/t5-small"))
    store = wb.tokenize(wb.Corpus.from_texts(TEXTS), tokenizer, tmp_path / "store")
    wb.export(store, tmp_path / "export" / "val.bin", format="nanogpt")
    assert read_held_out(wb.open_tokens(tmp_path / "export" / "val.bin", tokenizer=tokenizer), tokenizer).lossy


@pytest.mark.parametrize("page", range(5))
def test_a_page_with_many_copies_gets_its_share_of_a_sample(page):
    texts = [f"{page} " + "aaaa " * 20] * 900 + [f"{i} " + "bbbb " * 20 for i in range(2100)]
    sample = read_held_out(wb.Corpus.from_texts(texts), wb.load_tokenizer("bytes"), max_bytes=30_000)
    assert kinds(sample)[0] == pytest.approx(0.3, abs=0.05)


def test_a_budget_in_tokens_is_met_however_long_the_tokens_are():
    corpus = wb.Corpus.from_texts([f"{i}" + " internationalization" * 50 for i in range(100)])
    assert len(read_held_out(corpus, wb.train_tokenizer(corpus, vocab_size=410), max_tokens=1000).ids) == 1001
