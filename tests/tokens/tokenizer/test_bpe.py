"""Training, against the tokenizers trainer and transformers."""

import re
import unicodedata
from pydoc_data.topics import topics

import orjson
import pytest
import tokenizers
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.tokens.tokenizer.tokenizer import END_OF_TEXT, RESERVED

ENGLISH = [text.encode("ascii", "ignore").decode() for text in list(topics.values())[:25]]
TEXTS = st.text() | st.text(" \n\t's1e\u0301你🙂") | st.sampled_from(["你好 🙂\0", " ", " a", *RESERVED[:5]])


@pytest.fixture(scope="module", params=[None, "prefix_space", "split_digits", "nfc"])
def variant(request):
    return request.param, wb.train_tokenizer(
        ENGLISH, vocab_size=900, **({request.param: True} if request.param else {})
    )


def test_merges_equal_those_of_the_tokenizers_trainer(shared_data):
    with zstandard.open(shared_data / "corpora" / "handbook.jsonl.zst") as file:
        texts = [orjson.loads(line)["text"] for line in file.read().splitlines()[::53]]
    peer = tokenizers.Tokenizer(tokenizers.models.BPE())
    peer.pre_tokenizer = splitter = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=6000, initial_alphabet=splitter.alphabet(), show_progress=False)
    peer.train_from_iterator(texts, trainer)
    ours = wb.train_tokenizer(texts, vocab_size=6000 + len(RESERVED))
    assert ours.definition.config()["model"]["merges"] == orjson.loads(peer.to_str())["model"]["merges"]


@given(text=TEXTS)
def test_training_on_ascii_round_trips_any_text(variant, text):
    option, tok = variant
    ids = tok.encode(text)
    assert not tok.is_special[ids].any() and tok.lossless == (option != "nfc") and tok.engine == "gigatoken"
    assert tok.decode(ids) == (unicodedata.normalize("NFC", text) if option == "nfc" else text)
    assert tok.decode(tok.encode(text, continuation=True), continuation=True) == tok.decode(ids)


def test_transformers_loads_the_saved_folder_with_its_roles(variant, tmp_path):
    from transformers import AutoTokenizer

    _, tok = variant
    tok.save(tmp_path)
    loaded = AutoTokenizer.from_pretrained(tmp_path)
    assert (loaded.eos_token, loaded.pad_token, loaded.mask_token, loaded.sep_token) == RESERVED[:4]
    assert loaded.convert_tokens_to_ids(list(RESERVED)) == list(range(900 - len(RESERVED), 900)) and len(loaded) == 900
    for text in ["", " ", " The value is 1234 , café 🙂\n"]:
        assert loaded.encode(text) == tok.encode(text).tolist() and loaded.decode(loaded.encode(text)) == text


def test_options_do_what_they_say():
    def pieces(text, **options):
        tok = wb.train_tokenizer([*ENGLISH, "in 2024 cafe\u0301 " * 200], vocab_size=900, **options)
        return [tok.decode([i], continuation=True) for i in tok.encode(text)]

    assert pieces("the 2024") == ["the", " 2024"]
    assert pieces("the 2024", split_digits=True, prefix_space=True) == [" the", " ", "2", "0", "2", "4"]
    assert pieces("cafe\u0301", nfc=True, prefix_space=True) == [" café"]


def test_special_tokens_are_reserved_within_the_size():
    tok = wb.train_tokenizer(ENGLISH, vocab_size=500, special_tokens=["<filename>", "[PAD]"])
    assert list(tok.special_tokens) == [*RESERVED, "<filename>"] and tok.vocab_size == 500
    assert "<extra_id_127>" in tok.special_tokens
    assert wb.train_tokenizer(ENGLISH, vocab_size=300, reserve=False).special_tokens == {END_OF_TEXT: 299}


def test_too_little_text_gives_a_smaller_vocabulary_and_a_warning_each_time(tmp_path):
    for _ in range(2):
        with pytest.warns(wb.WorkbenchWarning, match="has 398 tokens"):
            tok = wb.train_tokenizer(["to be"], vocab_size=32768, path=tmp_path / "tok")
        assert tok.vocab_size == 256 + 3 + len(RESERVED)


@pytest.mark.parametrize("name", ["tok", "tok.json"])
def test_a_second_call_returns_the_trained_tokenizer_and_a_changed_one_is_refused(tmp_path, name):
    first = wb.train_tokenizer(ENGLISH, vocab_size=600, path=tmp_path / name)
    again = wb.train_tokenizer(ENGLISH, vocab_size=600, path=tmp_path / name)
    assert again == first == wb.load_tokenizer(tmp_path / name) and again.vocab_size == 600
    for texts, size in [(ENGLISH, 700), (ENGLISH[:5], 600)]:
        with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
            wb.train_tokenizer(texts, vocab_size=size, path=tmp_path / name)
    wb.train_tokenizer(ENGLISH, vocab_size=700, path=tmp_path / name, overwrite=True)
    assert wb.load_tokenizer(tmp_path / name).vocab_size == 700


def test_a_finished_folder_is_not_trained_again(tmp_path, monkeypatch):
    first = wb.train_tokenizer(ENGLISH, vocab_size=600, path=tmp_path)
    monkeypatch.delattr("mypkg.tokens.tokenizer.bpe.learn_merges")
    assert wb.train_tokenizer(ENGLISH, vocab_size=600, path=tmp_path) == first


def test_a_small_corpus_is_not_drowned_by_a_large_one():
    large = wb.Corpus.from_texts([" large"] * 20_000)
    small = wb.Corpus.from_texts([" qq"] * 250)
    tok = wb.train_tokenizer([large, small], vocab_size=259, max_bytes=1500, reserve=False)
    assert len(tok.encode(" qq")) == 1


def test_training_without_progress_prints_nothing(capfd):
    wb.train_tokenizer(ENGLISH, vocab_size=600, progress=False)
    assert capfd.readouterr() == ("", "")


def test_the_seed_decides_the_sample():
    a, b, c = (wb.train_tokenizer(ENGLISH, vocab_size=600, max_bytes=30_000, seed=seed) for seed in (0, 0, 1))
    assert a == b != c


@pytest.mark.parametrize(
    ("corpora", "options", "message"),
    [
        ([], {}, "corpora must be"),
        ("data.jsonl", {}, "wb.read"),
        ([__file__], {}, "is a file"),
        (["", ""], {}, "no text to train on"),
        (ENGLISH, {"vocab_size": 300}, "need 395. reserve=False"),
        (ENGLISH, {"vocab_size": 1000.5}, "whole number"),
        (ENGLISH, {"max_bytes": 0}, "max_bytes"),
        (ENGLISH, {"special_tokens": "<x>"}, "list of token names"),
        (ENGLISH, {"special_tokens": ["in"]}, "also ordinary text"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(tmp_path, corpora, options, message):
    with pytest.raises(wb.WorkbenchError, match=re.escape(message)):
        wb.train_tokenizer(corpora, path=tmp_path / "tok", **options)
    assert not (tmp_path / "tok").exists()
