"""Published tokenizers, against their own libraries and against the promises of `Tokenizer`."""

import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import orjson
import pytest
import tokenizers
import zstandard
from huggingface_hub import hf_hub_download
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.tokens.tokenizer.tokenizer import END_OF_TEXT, RESERVED

ON_THE_HUB = {
    "gpt2": "openai-community/gpt2",
    "roberta": "FacebookAI/roberta-base",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "bert": "google-bert/bert-base-uncased",
    "t5": "google-t5/t5-small",
}
ALL = [*ON_THE_HUB, "llama"]
TEXTS = [
    "",
    " ",
    "return value",
    " lead",
    "Héllo,  wörld!\n\n\tx = 12345 ",
    "你好 🙂\0",
    "a▁b",
    "mail |||EMAIL_ADDRESS||| me",
]


@pytest.fixture(scope="module")
def published(hub, shared_data):
    """published(name) returns our tokenizer and the library's own."""
    loaded = {}

    def load(name):
        if name not in loaded:
            source = shared_data / "llama-tokenizer.json" if name == "llama" else hub(ON_THE_HUB[name])
            file = source if name == "llama" else hf_hub_download(source, "tokenizer.json")
            loaded[name] = wb.load_tokenizer(source), tokenizers.Tokenizer.from_file(str(file))
        return loaded[name]

    return load


@pytest.fixture(scope="module")
def texts(shared_data):
    """Awkward texts, and pages in many languages."""
    with zstandard.open(shared_data / "corpora" / "handbook.jsonl.zst") as file:
        return TEXTS + [orjson.loads(line)["text"][:1500] for line in file.read().splitlines()[::61]]


def rows(ids, offsets):
    return [ids[start:stop].tolist() for start, stop in itertools.pairwise(offsets)]


@pytest.mark.parametrize("name", ALL)
class TestPublished:
    def test_ids_equal_the_librarys(self, published, texts, name):
        tok, reference = published(name)
        expected = [reference.encode(text, add_special_tokens=False).ids for text in texts]
        assert rows(*tok.encode_batch(texts, verify=True)) == expected
        assert [tok.encode(text).tolist() for text in TEXTS] == expected[: len(TEXTS)]
        assert tok.vocab_size == reference.get_vocab_size()

    def test_engine_and_roles(self, published, name):
        engine, lossless, roles = {
            "gpt2": ("gigatoken", True, (50256, None, None, None, None)),
            "roberta": ("gigatoken", True, (2, 1, 50264, 0, 2)),
            "llama": ("gigatoken", False, (2, None, None, None, None)),
            "smollm2": ("gigatoken", False, (2, 2, None, None, None)),
            "bert": ("tokenizers", False, (102, 0, 103, 101, 102)),
            "t5": ("tokenizers", False, (1, 0, None, None, None)),
        }[name]
        tok, _ = published(name)
        assert (tok.eos_id, tok.pad_id, tok.mask_id, tok.cls_id, tok.sep_id) == roles
        assert (tok.engine, tok.lossless) == (engine, lossless) and engine in repr(tok)

    def test_special_tokens_in_text_are_plain_unless_allowed(self, published, name):
        tok = published(name)[0].with_special_tokens(["<fim_prefix>", "[MASK]", END_OF_TEXT])
        unknown = tok.special_tokens.get(tok.roles.get("unk")) if name == "t5" else None  # T5 has no "<"
        for token, i in tok.special_tokens.items():
            for text, continuation in itertools.product([token, f"a {token} b", f"a{token}"], [False, True]):
                ids = tok.encode(text, continuation=continuation)
                assert set(ids[tok.is_special[ids]]) <= {unknown}
            assert tok.encode(token, allow_special=[token]).tolist() == [i]
        assert tok.encode(f"a{END_OF_TEXT}b", allow_special="all").tolist().count(tok.token_id(END_OF_TEXT)) == 1

    def test_round_trips_says_whether_decoding_gives_the_text_back(self, published, texts, name):
        tok, _ = published(name)
        ids, offsets = tok.encode_batch(texts)
        same = [tok.decode(row) == text for row, text in zip(rows(ids, offsets), texts, strict=True)]
        assert tok.round_trips(texts, ids, offsets).tolist() == same
        assert same[texts.index("return value")] and (name in ("bert", "t5") or sum(same) >= len(texts) - 2)

    def test_spans_point_at_each_tokens_characters(self, published, texts, name):
        tok, _ = published(name)
        for text in texts[:20]:
            ids = tok.encode(text)
            spans = tok.spans(text)
            assert spans.shape == (len(ids), 2) and (np.diff(spans, axis=0) >= 0).all() and (spans <= len(text)).all()
            for i, (start, end) in zip(ids, spans, strict=True):
                if (piece := tok.decode([i]).strip()).isalpha() and text[start:end].isascii():
                    assert text[start:end].strip().lower() == piece.lower()

    def test_spans_follow_allowed_special_tokens(self, published, name):
        tok = published(name)[0].with_special_tokens(["<cut>"])
        text = "some words<cut> more"
        found = [text[start:end] for start, end in tok.spans(text, allow_special=["<cut>"])]
        assert [piece.strip() for piece in found] == ["some", "words", "<cut>", "more"]
        assert len(tok.encode(text, allow_special=["<cut>"])) == 4
        assert (found[1] == "words") == (name in ("bert", "t5"))  # these two drop white space

    def test_appended_tokens_change_no_id_and_survive_saving(self, published, name, tmp_path):
        tok, _ = published(name)
        longer = tok.with_special_tokens(RESERVED)
        new = [token for token in RESERVED if not tok.has_token(token)]
        assert [longer.token_id(token) for token in new] == list(range(tok.vocab_size, longer.vocab_size))
        assert longer.with_special_tokens(RESERVED) is longer and longer != tok and longer.eos_id == tok.eos_id
        longer.save(tmp_path)
        loaded = wb.load_tokenizer(tmp_path)
        assert loaded.spec() == longer.spec() and loaded.name == tok.name and loaded.roles == longer.roles
        assert rows(*loaded.encode_batch(TEXTS)) == rows(*tok.encode_batch(TEXTS))

    def test_lone_surrogates_count_as_one_replacement_character(self, published, name):
        tok, _ = published(name)
        broken = "cut \ud83d here"
        mended = "cut \ufffd here"
        assert tok.encode_batch([broken], verify=True)[0].tolist() == tok.encode(mended).tolist()
        assert tok.spans(broken).tolist() == tok.spans(mended).tolist()


@pytest.mark.parametrize("name", ["llama", "t5", "gpt2", "smollm2"])
def test_continuations_join_without_gaining_spaces(published, name):
    tok, _ = published(name)
    text = "return value"
    for a, b in itertools.combinations_with_replacement(range(len(text) + 1), 2):
        ids, _ = tok.encode_batch([text[:a], text[a:b], text[b:]], continuation=True)
        assert tok.decode(ids, continuation=True) == text


def test_an_unused_token_becomes_special_in_place_and_a_used_one_is_refused(published):
    bert, _ = published("bert")
    claimed = bert.with_special_tokens(["[unused0]"])
    assert claimed.special_tokens["[unused0]"] == 1 and claimed.is_special[1] and claimed.vocab_size == bert.vocab_size
    for name, token in [("bert", "play"), ("bert", "##ing"), ("gpt2", "Ġthe"), ("llama", "ing")]:
        with pytest.raises(wb.WorkbenchError, match="ordinary token"):
            published(name)[0].with_special_tokens([token])


def test_llamas_added_tokens_keep_their_space_in_a_continuation(published):
    tok, _ = published("llama")
    for text in ["x |||IP_ADDRESS||| y", "x|||IP_ADDRESS|||"]:
        assert tok.decode(tok.encode(text, continuation=True), continuation=True) == text


@given(text=st.text() | st.text(" \n\t's1é你🙂"))
def test_lossless_tokenizers_account_for_every_byte_and_character(published, text):
    for tok in (published("gpt2")[0], wb.load_tokenizer("bytes")):
        ids = tok.encode(text)
        data, bounds = tok.token_bytes
        pieces = [data[bounds[i] : bounds[i + 1]].tobytes() for i in ids]
        assert tok.decode(ids) == text and b"".join(pieces) == text.encode()
        assert all(piece in text[a:b].encode() for piece, (a, b) in zip(pieces, tok.spans(text), strict=True))


def test_token_bytes_follow_each_familys_spelling(published):
    for name, token, expected in [
        ("llama", "<0x0A>", b"\n"),
        ("llama", "▁the", b" the"),
        ("llama", "</s>", b""),
        ("t5", "▁the", b" the"),
        ("bert", "##ing", b"ing"),
        ("bert", "play", b" play"),
        ("gpt2", "Ġthe", b" the"),
    ]:
        tok, _ = published(name)
        data, bounds = tok.token_bytes
        i = tok.token_id(token)
        assert data[bounds[i] : bounds[i + 1]].tobytes() == expected and tok.token_name(i) == token


def test_a_pickle_leaves_cached_tables_behind_and_works_in_a_worker(published):
    tok, _ = published("gpt2")
    assert tok.decode([464]) == "The" and len(tok.token_bytes[1]) == tok.vocab_size + 1
    assert len(pickle.dumps(tok)) < 700_000
    assert [ids.tolist() for ids in wb.Processes(2).map(tok.encode, ["Hello", " world"])] == [[15496], [995]]


def test_threads_may_share_a_tokenizer(published, texts):
    tok, _ = published("gpt2")
    with ThreadPoolExecutor(4) as pool:
        assert [ids.tolist() for ids in pool.map(tok.encode, texts)] == rows(*tok.encode_batch(texts))


def test_saving_over_another_tokenizer_needs_overwrite(tmp_path):
    tok = wb.load_tokenizer("bytes")
    tok.save(tmp_path)
    tok.save(tmp_path)
    for other in (tok.with_special_tokens(["<x>"]), wb.load_tokenizer(tok.with_special_tokens(["<x>"]), eos="<x>")):
        before = wb.load_tokenizer(tmp_path)
        with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
            other.save(tmp_path)
        assert wb.load_tokenizer(tmp_path) == before
        other.save(tmp_path, overwrite=True)
        assert wb.load_tokenizer(tmp_path) == other != before


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_full_disk_while_saving_over_a_tokenizer_keeps_the_old_one(tmp_path, monkeypatch, name):
    tok = wb.load_tokenizer("bytes")
    write = type(tmp_path).write_bytes
    tok.save(tmp_path)

    def write_or_fail(path, data):
        if name in path.name:
            raise OSError(28, "No space left on device")
        write(path, data)

    monkeypatch.setattr(type(tmp_path), "write_bytes", write_or_fail)
    with pytest.raises(wb.WorkbenchError, match="No space left"):
        tok.with_special_tokens(["<x>"]).save(tmp_path, overwrite=True)
    assert wb.load_tokenizer(tmp_path) == tok and len(list(tmp_path.iterdir())) == 2


def test_names_are_shown_as_text():
    tok = wb.load_tokenizer(wb.load_tokenizer("bytes").with_special_tokens(["<script>"]), eos="<script>")
    assert "<script>" not in tok._repr_html_() and "&lt;script&gt;" in tok._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tok: tok.encode(None), "encodes a str"),
        (lambda tok: tok.encode(["a"]), "use encode_batch"),
        (lambda tok: tok.encode_batch("abc"), "list of texts"),
        (lambda tok: tok.encode_batch(["a", None]), "encodes a str"),
        (lambda tok: tok.encode("a", allow_special=["[MASK]"]), "with_special_tokens"),
        (lambda tok: tok.decode([257]), "0 to 256, but not 257"),
        (lambda tok: tok.decode([-100]), "no target"),
        (lambda tok: tok.decode([[1, 2]]), "one row"),
        (lambda tok: tok.decode([[1, 2], [3]]), "one row"),
        (lambda tok: tok.decode([1.5]), "whole numbers"),
        (lambda tok: tok.token_name(-1), "but not -1"),
        (lambda tok: tok.token_name("a"), "whole number"),
        (lambda tok: tok.encode("a", allow_special=["a"]), "no special token"),
        (lambda tok: tok.with_special_tokens("[MASK]"), "list of token names"),
        (lambda tok: tok.with_special_tokens([""]), "list of token names"),
        (lambda tok: tok.with_special_tokens(["a"]), "ordinary token"),
    ],
)
def test_bad_arguments_are_explained(call, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        call(wb.load_tokenizer("bytes"))


def test_nothing_encodes_to_nothing():
    tok = wb.load_tokenizer("bytes")
    ids, offsets = tok.encode_batch([], verify=True)
    assert (len(ids), offsets.tolist(), tok.decode([]), tok.spans("").shape) == (0, [0], "", (0, 2))
