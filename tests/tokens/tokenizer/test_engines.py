"""The fast engine is used only where it is right, and only within its memory."""

import random
import subprocess
import sys

import numpy as np
import orjson
import pytest
import tokenizers
from huggingface_hub import hf_hub_download

import mypkg as wb
from mypkg.tokens.tokenizer import engines
from mypkg.tokens.tokenizer.definition import byte_level_config, parse_config, with_steps
from mypkg.tokens.tokenizer.engines import TokenizerEngine, engine_of


def byte_level(use_regex=True):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitter = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=use_regex)
    trainer = tokenizers.trainers.BpeTrainer(
        initial_alphabet=splitter.alphabet(), special_tokens=["</s>"], show_progress=False
    )
    tokenizer.train_from_iterator(["to be or not"], trainer)
    return tokenizer


def test_a_setting_that_gigatoken_ignores_sends_us_to_the_reference():
    original = byte_level(use_regex=False)
    tok = wb.load_tokenizer(original)
    assert tok.engine == "tokenizers" and "differ" in tok._repr_html_()
    assert tok.encode("to be or not").tolist() == original.encode("to be or not").ids


def test_ordinary_added_tokens_keep_their_ids_behind_special_ones():
    original = byte_level()
    original.add_special_tokens(["<pad>"])
    original.add_tokens(["    ", "<think>"])
    tok = wb.load_tokenizer(original)
    text = "to     be<think> or"
    assert tok.encode(text).tolist() == original.encode(text).ids and tok.decode(tok.encode(text)) == text


def test_a_mismatch_in_the_sample_hands_that_block_to_the_reference(monkeypatch):
    tok = wb.load_tokenizer(byte_level())
    engine = engine_of(tok.definition, False)
    texts = ["to be"] * 500 + ["or ñot"] + ["to be"] * 500
    expected = tok.encode_batch(texts)[0]
    fast = engine.fast
    monkeypatch.setattr(engine, "fast", lambda text: fast(text.replace("ñ", "n")))
    assert not np.array_equal(tok.encode_batch(texts)[0], expected)
    with pytest.warns(wb.WorkbenchWarning, match="the reference encoded it"):
        assert np.array_equal(tok.encode_batch(texts, verify=True)[0], expected)


@pytest.mark.parametrize("continuation", [False, True])
def test_both_engines_agree_on_awkward_text(hub, shared_data, continuation):
    alphabet = [*" \n\t\r'sLe1٣.é▁\u00a0\u0085\u001c你\u3000🙂", "  ", "|||IP_ADDRESS|||", " the", "'ll", "</s>"]
    texts = ["".join(random.Random(i).choices(alphabet, k=i % 100)) for i in range(500)]
    for source in (hub("openai-community/gpt2"), shared_data / "llama-tokenizer.json"):
        engine = engine_of(wb.load_tokenizer(source).definition, continuation)
        assert engine.name == "gigatoken"
        assert all(map(np.array_equal, engine.encode(texts), engine.encode(texts, reference=True)))


UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LEAD = r"[^\r\n\p{L}\p{N}]?"
ENDING = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
O200K = (
    rf"{LEAD}{UPPER}*{LOWER}+{ENDING}|{LEAD}{UPPER}+{LOWER}*{ENDING}"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


@pytest.mark.parametrize(
    ("kind", "context"),
    [("gpt2", "a{0}b1{0}2!{0}? "), ("o200k", "a{0}B {0}Bb1{0}2!{0}? "), ("nfc", "a\u0345{0}\u0334{0}{0}\u0307 ")],
)
def test_both_engines_agree_on_the_characters_of_every_unicode_version(kind, context):
    # Each character merges with its neighbours unless a word ends between them, so the ids show what it is taken for.
    merges = [(bytes([left]), bytes([right])) for left in b"a1!" for right in range(0xC2, 0xF5)]
    merges += [(bytes([left]), bytes([right])) for left in range(0x80, 0xC0) for right in b"bB2?"]
    tokens = [bytes([byte]) for byte in range(256)] + [left + right for left, right in merges]
    config = parse_config(orjson.dumps(byte_level_config({token: i for i, token in enumerate(tokens)}, merges)), kind)
    if kind == "o200k":
        split = {"type": "Split", "pattern": {"Regex": O200K}, "behavior": "Isolated", "invert": False}
        config = with_steps(config, "pre_tokenizer", [split, config["pre_tokenizer"] | {"use_regex": False}])
    if kind == "nfc":
        config = with_steps(config, "normalizer", [{"type": "NFC"}])
    engine = TokenizerEngine(config)
    assert engine.name == "gigatoken"
    points = [*range(0x80, 0x3400), *range(0x9FA0, 0xAC10), *range(0xD7A0, 0xD800), *range(0xF900, 0x20000)]
    for edge in (0x4DB0, 0x2A6D0, 0x2B730, 0x2B810, 0x2CEA0, 0x2EBE0, 0x2EE50, 0x31340, 0x323A0, 0x33470):
        points += range(edge, edge + 32)
    plain = [context.format(chr(point)) for point in points if not engines._has_disputed_character(chr(point))]
    texts = ["".join(plain[i : i + 32]) for i in range(0, len(plain), 32)]
    texts += [context.format(rare) + "\ud800" * i for rare in "\u0295\u07fd\u088f\U00010940\U00033479" for i in (0, 1)]
    pairs = zip(texts, engine.encode(texts), engine.encode(texts, reference=True), strict=True)
    assert [text for text, fast, reference in pairs if not np.array_equal(fast, reference)] == []


def test_the_engine_is_rebuilt_by_count_where_memory_cannot_be_read(monkeypatch):
    tok = wb.load_tokenizer(byte_level())
    fast = engine_of(tok.definition, False).fast
    monkeypatch.setattr(engines, "_resident_bytes", lambda: None)
    monkeypatch.setattr(fast, "tokens_until_check", 5)
    before = fast.encode
    assert tok.decode(tok.encode_batch(["to be or not"] * 3)[0]) == "to be or not" * 3
    assert fast.encode is not before


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_random_words_do_not_fill_the_memory(hub):
    script = f"""
import re, numpy as np, mypkg as wb
tok, random = wb.load_tokenizer({hub("openai-community/gpt2")!r}), np.random.default_rng(0)
for block in range(25):
    letters = random.integers(97, 123, (40, 100_000), dtype=np.uint8)
    letters[:, ::7] = 32
    tok.encode_batch([row.tobytes().decode() for row in letters])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 850_000  # kB


def test_smollm2_gives_the_references_ids_around_digits_and_missing_bytes(hub):
    name = hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    tok = wb.load_tokenizer(name)
    original = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    alphabet = [*" \n\t'se.019²½٣Ⅷ〇é\u00a0你🙂\U0001d7d8\U0001d2c1", "  ", "\n\n", " the", "th"]
    missing = [*"\x04\x06\x1d\U00040000"]
    texts = ["".join(random.Random(i).choices(alphabet + missing * (i % 2), k=i % 40)) for i in range(800)]
    texts += ["th\x04e", "half \ud800", "".join(f"a  {chr(point)}{chr(point)}" for point in range(0x600, 0x700))]
    ids, offsets = tok.encode_batch(texts)
    encoded = np.split(ids, offsets[1:-1])
    assert tok.engine == "gigatoken"
    assert [each.tolist() for each in encoded] == [original.encode(engines.well_formed(text)).ids for text in texts]
    comes_back = [tok.decode(each) == engines.well_formed(text) for each, text in zip(encoded, texts, strict=True)]
    assert tok.round_trips(texts, ids, offsets).tolist() == comes_back


def test_with_nfc_only_a_text_that_is_not_composed_is_decoded(monkeypatch):
    original = byte_level()
    original.normalizer = tokenizers.normalizers.NFC()
    tok = wb.load_tokenizer(original)
    texts = ["plain", "caf\u00e9 한", "cafe\u0301", "\u212b", "a\u0307\u0323"]
    decoded = []
    decode = type(tok)._decode_bytes
    monkeypatch.setattr(type(tok), "_decode_bytes", lambda self, ids: decoded.append(ids) or decode(self, ids))
    assert tok.round_trips(texts, *tok.encode_batch(texts)).tolist() == [True, True, False, False, False]
    assert len(decoded) == 3
