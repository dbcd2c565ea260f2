"""tiktoken encodings, built from the hub's GPT-2 files so that tiktoken downloads nothing."""

import random

import pytest
import tiktoken
from huggingface_hub import hf_hub_download
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext import openai_public

import mypkg as wb

ALPHABET = [*" \n\r\t'/.sLé你🙂\u0301\u00a01234", "  ", " the", "'ll", "2000", "<|endoftext|>"]
TEXTS = ["".join(random.Random(i).choices(ALPHABET, k=1 + i % 40)) for i in range(400)]


@pytest.fixture(scope="module")
def ranks(hub):
    files = [hf_hub_download(hub("openai-community/gpt2"), name) for name in ("merges.txt", "vocab.json")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", "")
        return data_gym_to_mergeable_bpe_ranks(*files)


def assert_same_ids(tok, encoding):
    assert [tok.encode(text).tolist() for text in TEXTS] == [encoding.encode_ordinary(text) for text in TEXTS]


def test_gpt2_from_tiktoken_is_the_hubs_gpt2(ranks):
    specials = {"<|endoftext|>": 50256}
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=openai_public.r50k_pat_str, mergeable_ranks=ranks, special_tokens=specials
    )
    tok = wb.load_tokenizer(encoding)
    assert_same_ids(tok, encoding)
    assert tok == wb.load_tokenizer("gpt2") and tok.engine == "gigatoken"


@pytest.mark.parametrize("name", ["cl100k_base", "o200k_base"])
def test_newer_patterns_and_skipped_ids_convert_exactly(ranks, monkeypatch, tmp_path, name):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: {})
    fewer = {token: i for token, i in ranks.items() if i < 8000} | {b"  ": 8000, b"\n ": 8001}
    specials = {"<|endoftext|>": 8003, "<|endofprompt|>": 8010}
    pattern = getattr(openai_public, name)()["pat_str"]
    encoding = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=fewer, special_tokens=specials)
    wb.load_tokenizer(encoding).save(tmp_path)
    tok = wb.load_tokenizer(tmp_path)
    assert_same_ids(tok, encoding)
    assert (tok.eos_id, tok.token_id("<|endofprompt|>"), tok.vocab_size) == (8003, 8010, encoding.n_vocab)
    assert tok.engine == "gigatoken" and tok.lossless


@pytest.mark.parametrize("seed", range(10))
def test_ranks_in_any_order_convert_exactly(seed):
    draw = random.Random(seed)
    tokens = dict.fromkeys("".join(draw.choices("ab", k=draw.randint(2, 5))).encode() for _ in range(20))
    ranks = {token: i for i, token in enumerate([*(bytes([byte]) for byte in range(256)), *tokens])}
    specials = {"<|endoftext|>": len(ranks)}
    encoding = tiktoken.Encoding(
        "odd", pat_str=openai_public.r50k_pat_str, mergeable_ranks=ranks, special_tokens=specials
    )
    tok = wb.load_tokenizer(encoding)
    for text in ["".join(draw.choices("ab", k=draw.randint(1, 12))) for _ in range(200)]:
        assert tok.encode(text).tolist() == encoding.encode(text)
