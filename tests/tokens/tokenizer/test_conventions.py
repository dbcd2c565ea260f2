"""Scripts with marks, added markers, end tokens and saved settings. The fingerprints are those of release 0.1."""

import base64
import json
import random
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
import tokenizers

import mypkg as wb
from mypkg.core.fingerprint import fingerprint
from mypkg.tokens.store import build, manifest
from mypkg.tokens.tokenizer.definition import template_of
from tests.tokens.store.test_build import Parts
from tests.tokens.tokenizer.samples import HINDI, TEXTS, byte_level, like_llama, like_qwen

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder"),
    pytest.mark.filterwarnings("error::mypkg.core.errors.WorkbenchWarning"),
    pytest.mark.filterwarnings("ignore:The text has too few distinct words"),
]


def tokenize(texts, tok, path="store", **options):
    corpus = texts if isinstance(texts, wb.Corpus) else wb.Corpus.from_texts(texts)
    return wb.tokenize(corpus, tok, path, executor=wb.Serial(), **options)


@pytest.mark.parametrize("words", [HINDI, ["น้ำ", "ที่นี่"], ["தமிழ்", "வீடு"], ["كِتَابٌ"], ["Vie\u0323\u0302t"]])
@pytest.mark.parametrize("options", [{}, {"prefix_space": True, "split_digits": True}])
def test_words_with_marks_are_learnt_whole(words, options):
    text = " ".join(random.Random(0).choices(words, k=200))
    tok = wb.train_tokenizer([text], vocab_size=1000, **options)
    assert (len(tok.encode(text)), tok.engine, tok.lossless) == (200, "gigatoken", True)


def test_one_small_corpus_with_marks_is_enough():
    corpora = [wb.Corpus.from_texts(TEXTS * 20), wb.Corpus.from_texts([" ".join(HINDI)])]
    assert len(wb.train_tokenizer(corpora, vocab_size=1000).encode(" ".join(HINDI))) == len(HINDI)


def test_stray_marks_and_emoji_give_the_released_tokenizer():
    tok = wb.train_tokenizer([*TEXTS, "Tea ❤️ " * 50, "पानी"], vocab_size=440)
    assert fingerprint(tok.spec()) == "4e316cf65be882600f598627afb263a7"


@pytest.mark.parametrize("path", ["hindi", "hindi.json"])
def test_a_released_tokenizer_that_cuts_at_marks_is_found_and_named(path, monkeypatch):
    def train(**options):
        return wb.train_tokenizer([" ".join(HINDI)], vocab_size=420, path=path, **options)

    with monkeypatch.context() as as_released:
        as_released.setattr("mypkg.tokens.tokenizer.bpe._has_marks", lambda texts: False)
        as_released.setattr("mypkg.tokens.tokenizer.bpe._cuts_at_marks", lambda tok: False)
        train()
    with pytest.warns(wb.WorkbenchWarning, match="cuts words at combining marks"):
        found = train()
    assert fingerprint(found.spec()) == "a81738f7e5799f658e939bd27c010b44"
    assert train(keep_marks=True, overwrite=True) != found


def test_the_store_of_a_released_tokenizer_without_a_path_names_the_way_back():
    def build(words=HINDI, **options):
        return tokenize(HINDI, wb.train_tokenizer([" ".join(words)], vocab_size=420, **options))

    released = build(keep_marks=False)
    assert fingerprint(released.tokenizer.spec()) == "a81738f7e5799f658e939bd27c010b44"
    with pytest.raises(wb.WorkbenchError, match=r"train_tokenizer\(..., keep_marks=False\)"):
        build()
    with pytest.raises(wb.WorkbenchError, match="overwrite=True") as caught:
        build(TEXTS)
    assert "keep_marks" not in str(caught.value)
    assert build(keep_marks=False).spec() == released.spec()


def test_a_script_that_is_spelled_out_or_unknown_is_named(hub):
    hindi = [" ".join(HINDI)] * 40
    with pytest.warns(wb.WorkbenchWarning, match="spells Devanagari out"):
        tokenize(hindi, hub("openai-community/gpt2"))
    with pytest.warns(wb.WorkbenchWarning, match="of the tokens are <unk>"):
        tokenize(hindi, hub("google-t5/t5-small"), "t5")
    tokenize(hindi, "bytes", "bytes")
    tokenize([*TEXTS, hindi[0]], "openai-community/gpt2", "mostly-english")


def test_an_endless_stream_is_named_before_it_is_read_and_its_start_will_do():
    import datasets

    def endless():
        while True:
            yield {"text": "to be or not to be " * 100}

    corpus = wb.read_hf(datasets.IterableDataset.from_generator(endless))
    with pytest.raises(wb.WorkbenchWarning, match=r"corpus\.take"):  # raised here, since warnings are errors
        wb.train_tokenizer(corpus, executor=wb.Serial())
    assert len(wb.train_tokenizer(corpus.take(10), executor=wb.Serial()).encode(" not")) == 1


def test_markers_that_are_not_flagged_are_plain_text_under_the_released_identity():
    raw = like_qwen()
    tok = wb.load_tokenizer(raw)
    text = "a<|fim_prefix|>    <b><tool_call>"
    names = [tok.token_name(token_id) for token_id in tok.encode(text)]
    assert {"    ", "<b>"} <= set(names) and not {"<|fim_prefix|>", "<tool_call>"} & set(names)
    assert tok.decode(tok.encode(text)) == text
    assert tok.encode(text, allow_special="all").tolist() == raw.encode(text).ids
    assert fingerprint(tok.spec()) == "0c67dc703998aaec4700c78254805df0"
    assert tok.with_special_tokens(["<x>"]).pad_id is None
    for i, each in enumerate([tok, wb.load_tokenizer(tok, eos="<|pad|>"), wb.load_tokenizer(tok, bos="<|pad|>")]):
        each.save(f"saved-{i}")
        assert wb.load_tokenizer(f"saved-{i}") == each
    assert wb.Batches(tokenize(TEXTS, tok), wb.FIM(), seq_len=32, batch_size=2).tokenizer == tok


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize("first", ["no marker", "a <|fim_prefix|> b"])
def test_a_released_store_is_never_resumed_with_other_ids(monkeypatch, first, is_finished):
    raw = like_qwen()
    tok = wb.load_tokenizer(raw)
    corpus = wb.Corpus(Parts([[first], ["the end"]]))
    released = replace(
        tok, definition=replace(tok.definition, markers=frozenset()), special_tokens={"<|endoftext|>": tok.eos_id}
    )
    encode_block = build.encode_block

    def encode_as_released(block, *_):
        if block.texts == ["the end"] and not is_finished:
            raise KeyboardInterrupt
        return encode_block(block, tok, tok.definition.markers)

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(build, "encode_block", encode_as_released)
        tokenize(corpus, released)

    marker = tok.token_id("<|fim_prefix|>")
    if first == "no marker":
        assert tokenize(corpus, tok).n_documents == 2
        return
    if is_finished:
        with pytest.warns(wb.WorkbenchWarning, match="spells a marker"):
            found = tokenize(corpus, tok)
        assert marker in found.tokens() and found.document(0).text == first
    else:
        with pytest.raises(wb.WorkbenchError, match="cannot be resumed"):
            tokenize(corpus, tok)
    assert marker not in tokenize(corpus, tok, overwrite=True).tokens()
    assert tokenize(corpus, tok).document(0).text == first


def test_the_end_of_a_turn_is_named_unless_it_was_chosen():
    byte_level("<|endoftext|>", "<|im_end|>").save("tokenizer.json")
    Path("tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    with pytest.warns(wb.WorkbenchWarning, match=r"end in <\|im_end\|>.*eos='<\|endoftext\|>'"):
        warned = tokenize(TEXTS, "tokenizer.json")
    assert tokenize(TEXTS, wb.load_tokenizer("tokenizer.json", eos="<|im_end|>")).spec() == warned.spec()


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_a_saved_copy_keeps_what_transformers_reads(hub, name):
    from transformers import AutoTokenizer

    original = AutoTokenizer.from_pretrained(hub(name))
    for folder, source in {"by-name": name, "by-object": original}.items():
        wb.load_tokenizer(source).save(folder)
        saved = AutoTokenizer.from_pretrained(folder)
        for key in ("bos_token", "eos_token", "model_max_length", "chat_template"):
            assert getattr(saved, key) == getattr(original, key), key


def test_a_released_folder_is_brought_up_to_date_and_another_start_is_refused():
    tok = wb.load_tokenizer(like_llama())
    assert fingerprint(tok.spec()) == "f1887f98956574c0ab12ef1362baaa2f"
    tok.for_prompts(template_of(tok.definition.config())).save("saved")
    file = Path("saved/tokenizer_config.json")
    settings = json.loads(file.read_text())
    del settings["workbench_bos"]
    file.write_text(json.dumps(settings | {"mine": 1}))

    tok.save("saved")
    assert tok.token_id("<s>") not in tokenizers.Tokenizer.from_file("saved/tokenizer.json").encode("Boat").ids
    assert json.loads(file.read_text())["mine"] == 1
    with pytest.raises(wb.WorkbenchError, match="holds something else"):
        wb.load_tokenizer(tok, bos=True).save("saved")


@pytest.mark.parametrize(("file", "source"), [("a.tiktoken", "."), ("tokenizer.model", "tokenizer.model")])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_rank_file_is_told_how_it_loads(file, source, newline):
    Path(file).write_bytes(newline.join(base64.b64encode(bytes([i])) + b" %d" % i for i in range(256)))
    with pytest.raises(wb.WorkbenchError, match=r"tiktoken\.Encoding.*load_tiktoken_bpe"):
        wb.load_tokenizer(source)


def test_a_mix_loads_one_of_its_equal_tokenizers(monkeypatch):
    stores = [wb.open_tokens(tokenize([text], "bytes", f"store-{i}").path) for i, text in enumerate(TEXTS[:3])]
    loaded = []
    monkeypatch.setattr(manifest, "load_tokenizer", lambda folder: loaded.append(folder) or wb.load_tokenizer(folder))
    mix = wb.Mix(stores)
    assert all(store.tokenizer is mix.tokenizer for store in stores) and len(loaded) == 1
