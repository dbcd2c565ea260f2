import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.training.evaluation import tasks
from mypkg.training.evaluation.held_out import read_passage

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
    passage = read_passage(store_of(texts, tokenizer), tokenizer)
    assert passage.text == "".join(texts).encode() and passage.n_bytes == len(passage.text)


def test_an_emoji_split_across_tokens_and_an_added_space_count_their_source_bytes(exact_tokenizers):
    for tokenizer in exact_tokenizers:
        assert len(tokenizer.encode("🎉")) > 1
        for source in (wb.Corpus.from_texts(TEXTS), store_of(TEXTS, tokenizer)):
            passage = read_passage(source, tokenizer)
            assert passage.text == "".join(TEXTS).encode() and passage.n_bytes == len(passage.text)
            assert not np.diff(passage.offsets)[passage.ids == tokenizer.eos_id].any() and not passage.lossy


def test_a_budget_gives_every_tokenizer_and_every_source_the_same_text(exact_tokenizers):
    sources = [wb.Corpus.from_texts(TEXTS), *(store_of(TEXTS, tokenizer) for tokenizer in exact_tokenizers)]
    for budget in [*range(20, 135, 3), 10_000]:
        found = [read_passage(source, tok, max_bytes=budget) for source in sources for tok in exact_tokenizers]
        assert len({passage.identity()["text"] for passage in found}) == 1, budget
        assert len(found[0].text) <= budget and found[0].text.decode()


def test_every_tokenizer_is_asked_for_the_same_pieces(exact_tokenizers, shared_data):
    corpus = wb.read(shared_data / "corpora" / "books.jsonl.zst")
    found = []
    for tokenizer in exact_tokenizers:
        passage = read_passage(corpus, tokenizer, max_bytes=40_000)
        found.append([(passage.offsets[start], passage.offsets[stop]) for start, stop in tasks.pieces(passage, 96, 4)])
    assert found[0] == found[1] == found[2] and len(found[0]) > 100


@pytest.mark.parametrize("name", ["google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_a_lossy_tokenizer_is_marked_and_counts_the_bytes_of_the_source(hub, tmp_path, name):
    tokenizer, corpus = wb.load_tokenizer(hub(name)), wb.Corpus.from_texts(TEXTS)
    store = wb.tokenize(corpus, tokenizer, tmp_path / "store")
    for source in (corpus, store):
        passage = read_passage(source, tokenizer)
        assert passage.lossy and passage.text == "".join(TEXTS).encode() and passage.n_bytes == len(passage.text)
    assert read_passage(store, wb.load_tokenizer("bytes")).text == passage.text
    assert 0 < read_passage(store.take(5), tokenizer).n_bytes < 30


def test_a_budget_reads_only_the_start_of_a_file_without_separators():
    tokenizer = wb.load_tokenizer("bytes")
    store = wb.TokenStore.from_ids(tokenizer.encode("é" * 5000), tokenizer)
    assert read_passage(store, tokenizer, max_bytes=101).text == ("é" * 50).encode()
    assert len(read_passage(store, tokenizer, max_tokens=100).ids) == 101


def test_appended_special_tokens_leave_the_stored_ids_as_they_are():
    tokenizer = wb.load_tokenizer("bytes")
    ids = [tokenizer.eos_id, 104, 105, tokenizer.eos_id, 0xA9, 33]
    store = wb.TokenStore.from_ids(ids, tokenizer)
    assert read_passage(store, tokenizer.with_special_tokens(["[S2S]"])).ids.tolist() == ids
