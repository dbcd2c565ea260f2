"""Every token leads back to the characters that the tokenizer's own library says it came from."""

import json

import numpy as np
import pytest
import regex
import tokenizers
from huggingface_hub import hf_hub_download

import mypkg as wb
from mypkg.tokens.store.documents import decode_with_spans
from mypkg.tokens.store.shards import ArrayShard
from mypkg.tokens.tokenizer.definition import TOKENS_PER_CHUNK

TEXTS = [
    "Plain words, and Unbelievably long ones.",
    "  Two spaces first,\ttabs,\r\n\r\nand spaces last  ",
    "Café cafe\u0301 ÅNGSTRÖM ﬁn İstanbul ½",
    "你好，世界 🙂👩\u200d💻 \x00 \ufffd end",
    "a ▁ mark and ##ing",
    "",
    "hello world",
]
HUB = {
    "gpt2": "openai-community/gpt2",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
    "smollm2": "HuggingFaceTB/SmolLM2-135M",
}


@pytest.fixture(scope="module", params=[*HUB, "llama", "nfc"])
def pair(request):
    """Our tokenizer, and the reference that gives offsets."""
    if request.param == "llama":
        file = request.getfixturevalue("shared_data") / "llama-tokenizer.json"
    else:
        file = hf_hub_download(request.getfixturevalue("hub")(HUB.get(request.param, HUB["gpt2"])), "tokenizer.json")
    reference = tokenizers.Tokenizer.from_file(str(file))
    if request.param == "nfc":
        reference.normalizer = tokenizers.normalizers.NFC()
    reference.post_processor = None
    return wb.load_tokenizer(reference), reference


@pytest.fixture(scope="module")
def store(pair, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    (folder / "in.jsonl").write_text("\n\n".join(json.dumps({"text": text}) for text in TEXTS))
    return wb.tokenize(wb.read(folder / "in.jsonl"), pair[0], folder / "web")


def test_each_token_is_traced_to_its_line_and_characters(pair, store):
    for index, text in enumerate(TEXTS):
        document = store.document(index)
        encoding = pair[1].encode(text)
        assert document.text == text and store.tokens(document.start, document.stop - 1).tolist() == encoding.ids
        spanned = {i for start, end in encoding.offsets for i in range(start, end)}
        partly_spanned = [found for found in regex.finditer(r"\X", text) if not spanned >= set(range(*found.span()))]
        for position, (start, end) in enumerate([*encoding.offsets, (len(text), len(text))], document.start):
            origin = store.origin(position)
            line = 2 * index + 1
            assert origin == wb.Origin(
                "web", f"in.jsonl:{line}", "in.jsonl", line, origin.start, origin.end, origin.text
            )
            assert origin.text == text[origin.start : origin.end]
            for cluster in partly_spanned:  # the reference leaves out what the normaliser merged or dropped there
                start = cluster.start() if cluster.start() < start < cluster.end() else start
                end = cluster.end() if cluster.start() < end < cluster.end() else end
            # The reference gives the space that SentencePiece adds to the first character; we may give it none.
            assert (origin.start, origin.end) == (start, end) or (origin.end, start, end) == (0, 0, 1)
    assert store.check().ok


def test_a_document_cut_by_the_budget_keeps_its_offsets(pair, store, tmp_path):
    budget = store.document(3).start + 4
    cut = wb.tokenize(wb.Corpus.from_texts(TEXTS), pair[0], tmp_path / "cut", max_tokens=budget)
    assert cut.document(3).text == TEXTS[3] and cut.document(3).spans.tolist() == store.document(3).spans[:4].tolist()


def test_allowed_special_tokens_are_traced_to_their_names(pair, tmp_path):
    tok = pair[0].with_special_tokens(["<cut>"])
    text = "Cafe\u0301  ﬁrst<cut>Then <cut> LAST"
    store = wb.tokenize(wb.Corpus.from_texts([text]), tok, tmp_path / "store", allow_special=["<cut>"])
    origins = [store.origin(i) for i in range(store.n_tokens)]
    marks = [origins[i].start for i in np.flatnonzero(store.tokens() == tok.token_id("<cut>"))]
    assert store.document(0).text == text and marks == [11, 21] and origins[-2].end == len(text)


def test_ids_without_their_text_are_traced_into_the_decoded_document(pair, store):
    ids = store.tokens(store.document(3).start + 1)  # it may begin inside a character
    bare = wb.TokenStore([ArrayShard("a.bin", ids)], name="bare", identity={}, tokenizer=pair[0])
    for document in bare.documents_in(0, len(ids)):
        spans = document.spans
        assert len(spans) == document.stop - document.start and spans.max() == len(document.text)
        assert (spans[:, 0] <= spans[:, 1]).all() and (np.diff(spans, axis=0) >= 0).all()
    assert document.text == "hello world" and bare.origin(len(ids) - 2).text.strip() == "world"


def test_a_document_of_many_chunks_is_traced_like_its_lines(pair):
    ids = pair[0].encode("Café 雨 🙂 ends.\n")
    line, places = decode_with_spans(pair[0], ids)
    text, spans = decode_with_spans(pair[0], np.tile(ids, TOKENS_PER_CHUNK))
    assert text == line * TOKENS_PER_CHUNK
    line_starts = len(line) * np.arange(TOKENS_PER_CHUNK)
    assert (spans.reshape(TOKENS_PER_CHUNK, -1, 2) == places + line_starts[:, None, None]).all()


def test_a_separator_that_comes_first_has_the_empty_span_at_the_start():
    tok = wb.load_tokenizer("bytes")
    shard = ArrayShard("a.npy", np.array([169, 256, 104, 105, 256, 33]))
    store = wb.TokenStore([shard], name="s", identity={}, tokenizer=tok, separator_first=True)
    origins = [store.origin(i) for i in range(4)]
    assert [(o.record, o.start, o.text) for o in origins] == [(1, 0, "\ufffd"), (2, 0, ""), (2, 0, "h"), (2, 1, "i")]


def test_without_a_tokenizer_the_document_is_still_named():
    assert wb.TokenStore.from_ids([[1], [2]]).origin(1) == wb.Origin("ids", "ids:2", "ids", 2, None, None, None)
