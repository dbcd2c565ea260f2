"""Every kind of source, and the ways in which each can be wrong."""

import json
import os
import random
import subprocess
import sys

import pytest
import tiktoken
import tokenizers
from huggingface_hub import hf_hub_download
from tiktoken.load import data_gym_to_mergeable_bpe_ranks
from tiktoken_ext import openai_public
from tokenizers import models, pre_tokenizers, trainers

import mypkg as wb

TEXT = "to be or not to be, that is the question"
AWKWARD_ALPHABET = [*" \n\r\t'/.sLé你🙂\u0301\u00a01234", "  ", " the", "'ll", "2000", "<|endoftext|>"]
AWKWARD_TEXTS = ["".join(random.Random(i).choices(AWKWARD_ALPHABET, k=1 + i % 40)) for i in range(400)]


def trained(model, trainer, splitter, text=TEXT, specials=("<unk>", "</s>"), **options):
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = splitter
    tokenizer.train_from_iterator([text], trainer(special_tokens=list(specials), show_progress=False, **options))
    return tokenizer


@pytest.fixture
def words():
    return trained(models.WordLevel(unk_token="<unk>"), trainers.WordLevelTrainer, pre_tokenizers.WhitespaceSplit())


def test_truncation_padding_and_dropout_are_switched_off_in_our_copy_only(tmp_path):
    original = trained(models.BPE(), trainers.BpeTrainer, pre_tokenizers.Metaspace())
    expected = original.encode(TEXT).ids
    original.enable_truncation(4)
    original.enable_padding(length=64)
    original.model.dropout = 0.9
    original.save(str(tmp_path / "mine.json"))
    for source in (original, tmp_path / "mine.json", str(tmp_path / "mine.json")):
        assert wb.load_tokenizer(source).encode_batch([TEXT, ""])[0].tolist() == expected
    assert len(original.encode(TEXT).ids) == 64


def test_a_special_token_that_the_model_also_learnt_is_plain_text(words):
    learnt = trained(models.BPE(), trainers.BpeTrainer, pre_tokenizers.WhitespaceSplit(), text="a </s> b </s>")
    for original in (learnt, words):
        tok = wb.load_tokenizer(original)
        assert tok.eos_id in [token.id for token in original.model.tokenize("</s>")]
        assert tok.eos_id not in tok.encode("a </s> b")


def test_word_level_and_end_of_word_vocabularies_decode_with_spaces(words):
    suffixed = trained(models.BPE(), trainers.BpeTrainer, pre_tokenizers.WhitespaceSplit(), end_of_word_suffix="</w>")
    for tok in map(wb.load_tokenizer, (words, suffixed)):
        assert tok.decode(tok.encode(TEXT)).rstrip() == TEXT and not tok.lossless


def test_a_byte_level_prefix_space_is_undone_or_reported():
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tok = wb.load_tokenizer(trained(models.BPE(), trainers.BpeTrainer, splitter, initial_alphabet=splitter.alphabet()))
    assert tok.round_trips(["to be", " to be"], *tok.encode_batch(["to be", " to be"])).tolist() == [True, False]
    assert tok.decode(tok.encode_batch(["t", "o b", "e"], continuation=True)[0], continuation=True) == "to be"
    assert tok.spans("to be").tolist() == [[0, 2], [2, 5]]


def test_a_tokenizer_without_an_end_token_gets_one_and_a_warning():
    original = trained(models.BPE(), trainers.BpeTrainer, pre_tokenizers.Metaspace(), specials=["<stop>"])
    with pytest.warns(wb.WorkbenchWarning, match="appended"):
        tok = wb.load_tokenizer(original)
    assert tok.eos_id == original.get_vocab_size() == tok.vocab_size - 1
    assert wb.load_tokenizer(original, eos="<stop>").eos_id == 0
    with pytest.raises(wb.WorkbenchError, match="not a token"):
        wb.load_tokenizer(original, eos="<stpo>")


def test_settings_beside_the_file_name_roles_and_add_tokens(words, tmp_path):
    words.save(str(tmp_path / "tokenizer.json"))
    size = words.get_vocab_size()
    listed = {str(size + 1): {"content": "<turn>"}, str(size): {"content": "<image>"}}
    settings = {"eos_token": {"content": "<turn>"}, "pad_token": None, "added_tokens_decoder": listed}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    (tmp_path / "special_tokens_map.json").write_text(json.dumps({"pad_token": "</s>"}))
    tok = wb.load_tokenizer(tmp_path)
    assert (tok.token_id("<image>"), tok.eos_id, tok.pad_id) == (size, size + 1, 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_by_an_editor_loads_like_the_clean_one(words, tmp_path, encoding):
    (tmp_path / "Mine.JSON").write_text(words.to_str(pretty=True), encoding, newline="\r\n")
    assert wb.load_tokenizer(tmp_path / "Mine.JSON") == wb.load_tokenizer(words)


@pytest.mark.parametrize("content", [b"", b"\x0a\x0e\x0a\x05<unk>", b'{"model": {"type": "BP', b'{"the": 1}', b"[]"])
def test_a_file_that_is_no_tokenizer_is_named(tmp_path, content):
    (tmp_path / "broken.json").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=r"broken\.json is not a"):
        wb.load_tokenizer(tmp_path / "broken.json")


def test_skipped_ids_do_not_move_appended_tokens_and_shared_ids_are_refused(tmp_path):
    def load_with(vocab):
        model = {"type": "WordLevel", "vocab": {"<unk>": 0, "</s>": 1} | vocab, "unk_token": "<unk>"}
        (tmp_path / "odd.json").write_text(json.dumps({"model": model}))
        return wb.load_tokenizer(tmp_path / "odd.json")

    tok = load_with({"far": 9}).with_special_tokens(["<x>"])
    tok.save(tmp_path / "saved")
    assert wb.load_tokenizer(tmp_path / "saved") == tok and (tok.encode("far")[0], tok.token_id("<x>")) == (9, 10)
    for vocab in ({"a": 2, "b": 2}, {"far": 10**6}):
        with pytest.raises(wb.WorkbenchError, match="two tokens one id, or skips most"):
            load_with(vocab)


def test_a_file_that_makes_the_library_panic_is_named(words, tmp_path):
    broken = json.loads(words.to_str()) | {"normalizer": {"type": "Precompiled", "precompiled_charsmap": "AAAA"}}
    (tmp_path / "broken.json").write_text(json.dumps(broken))
    with pytest.raises(wb.WorkbenchError, match=r"broken\.json is not a valid"):
        wb.load_tokenizer(tmp_path / "broken.json")


def test_other_bad_sources_are_explained(tmp_path):
    for source, message in [
        (tmp_path, "holds no tokenizer.json"),
        ("missing.json", "Cannot read missing.json"),
        ("", "must be a path"),
        (None, "Cannot make a tokenizer"),
        (tokenizers.Tokenizer(models.BPE()), "empty vocabulary"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.load_tokenizer(source)
    with pytest.raises(wb.WorkbenchError, match="revision"):
        wb.load_tokenizer("bytes", revision="main")


def test_a_hub_name_out_of_reach_is_explained(tmp_path):
    script = "import mypkg as wb; wb.load_tokenizer('someone/something')"
    env = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert "WorkbenchError: 'someone/something' is no file or folder here" in done.stderr


def test_a_tiktoken_name_goes_to_tiktoken(monkeypatch):
    ranks = {bytes([i]): i for i in range(256)} | {b"be": 256}
    encoding = tiktoken.Encoding("p50k_base", pat_str=r"\S+|\s", mergeable_ranks=ranks, special_tokens={"<eos>": 257})
    monkeypatch.setattr(tiktoken, "get_encoding", {"p50k_base": encoding}.get)
    assert wb.load_tokenizer("p50k_base").encode(TEXT).tolist() == encoding.encode(TEXT)

    def unreachable(name):
        raise ConnectionError

    monkeypatch.setattr(tiktoken, "get_encoding", unreachable)
    with pytest.raises(wb.WorkbenchError, match="TIKTOKEN_CACHE_DIR"):
        wb.load_tokenizer("cl100k_base")


def test_gpt2_loads_by_its_short_name_without_heavy_imports(hub):
    hub("openai-community/gpt2")
    script = (
        "import sys, mypkg as wb; print(wb.load_tokenizer('gpt2').encode('Hello world').tolist(),"
        "{'torch', 'transformers', 'tiktoken', 'numba', 'pandas', 'awkward'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[15496, 995] set()"


@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_transformers_objects_go_in_and_out(hub, name):
    from transformers import AutoTokenizer

    original = AutoTokenizer.from_pretrained(hub(name))
    original([TEXT], truncation=True, max_length=3)  # leaves truncation switched on in its backend
    tok = wb.load_tokenizer(original)
    by_name = wb.load_tokenizer(name)
    assert (tok.name, tok.eos_id, tok.vocab_size) == (name, by_name.eos_id, len(original))
    assert tok.encode(TEXT).tolist() == original.encode(TEXT, add_special_tokens=False)
    longer = by_name.with_special_tokens(["<fim_prefix>", "[PAD]"])
    back = longer.to_transformers()
    assert back.encode(TEXT, add_special_tokens=False) == tok.encode(TEXT).tolist()
    assert (back.eos_token_id, back.pad_token_id, len(back)) == (longer.eos_id, longer.pad_id, longer.vocab_size)
    assert wb.load_tokenizer(back) == longer
    assert tok == by_name


def test_a_hub_failure_that_is_no_os_error_is_explained(monkeypatch):
    def cut_off(*_, **__):
        raise RuntimeError("the transfer broke off")  # as hf_xet does; httpx's errors are no OSError either

    monkeypatch.setattr("huggingface_hub.hf_hub_download", cut_off)
    with pytest.raises(wb.WorkbenchError, match="hub gave no tokenizer.json .*RuntimeError"):
        wb.load_tokenizer("someone/something")


def test_a_preset_of_the_tokenizers_library_loads():
    preset = tokenizers.ByteLevelBPETokenizer()
    preset.train_from_iterator([TEXT], special_tokens=["</s>"], show_progress=False)
    tok = wb.load_tokenizer(preset)
    assert tok.name == "BPE"
    assert tok.encode(TEXT).tolist() == preset.encode(TEXT).ids


@pytest.fixture(scope="module")
def ranks(hub):
    """GPT-2's ranks, built from the hub's files so that tiktoken downloads nothing."""
    files = [hf_hub_download(hub("openai-community/gpt2"), name) for name in ("merges.txt", "vocab.json")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TIKTOKEN_CACHE_DIR", "")
        return data_gym_to_mergeable_bpe_ranks(*files)


def assert_same_ids(tok, encoding):
    assert [tok.encode(text).tolist() for text in AWKWARD_TEXTS] == [
        encoding.encode_ordinary(text) for text in AWKWARD_TEXTS
    ]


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


@pytest.mark.parametrize("names", [["<a>", "<b>"], ["<b>", "<a>"]])
def test_of_two_names_for_one_tiktoken_id_the_first_is_kept(names):
    ranks = {bytes([byte]): byte for byte in range(256)}
    specials = {"<|endoftext|>": 256} | dict.fromkeys(names, 257)
    encoding = tiktoken.Encoding("twice", pat_str=r"\S+|\s", mergeable_ranks=ranks, special_tokens=specials)
    assert wb.load_tokenizer(encoding).special_tokens == {"<|endoftext|>": 256, names[0]: 257}
