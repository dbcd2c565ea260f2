import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.runs.metrics.held_out import read_held_out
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


def test_a_budget_reads_only_the_start_of_a_file_without_separators():
    tokenizer = wb.load_tokenizer("bytes")
    store = wb.TokenStore.from_ids(tokenizer.encode("é" * 5000), tokenizer)
    assert read_held_out(store, tokenizer, max_bytes=101).utf8 == ("é" * 50).encode()
    assert len(read_held_out(store, tokenizer, max_tokens=100).ids) == 101


def test_appended_special_tokens_leave_the_stored_ids_as_they_are():
    tokenizer = wb.load_tokenizer("bytes")
    ids = [tokenizer.eos_id, 104, 105, tokenizer.eos_id, 0xA9, 33]
    store = wb.TokenStore.from_ids(ids, tokenizer)
    assert read_held_out(store, tokenizer.with_special_tokens(["[S2S]"])).ids.tolist() == ids
