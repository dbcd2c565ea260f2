import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from tests.feed.samples import (
    WORDS,
    batches_of,
    corpus_texts,
    named_tokenizer,
    store_of,
    texts,
    tokenizer,
    windows_and_rows,
)

PARTS = (wb.Role.PREFIX, wb.Role.MIDDLE, wb.Role.SUFFIX)


def with_markers(tok):
    return tok.with_special_tokens(wb.FIM.STARCODER_TOKENS)


def copies(fim, tok, ids, n, seq_len=200):
    return fim.rearrange(wb.Windows.of(np.tile(ids, (n, 1)), tok, seq_len))


def parts(out, row):
    return [out.tokens[row][out.roles[row] == role] for role in PARTS]


def bytes_of(tok, ids):
    data, offsets = tok.token_bytes
    return b"".join(data[offsets[i] : offsets[i + 1]].tobytes() or f"<{i}>".encode() for i in ids)


def test_layouts_equal_the_reference_values(shared_data, request):
    golden = json.loads((shared_data / "golden.json").read_text())["fim"]
    gpt2 = named_tokenizer("gpt2", request)
    tok = batches_of(store_of(texts(9), gpt2), wb.FIM(markers="starcoder"), seq_len=16, batch_size=1).tokenizer
    assert {name: tok.token_id(name) for name in golden["special_tokens"]} == golden["special_tokens"]
    for case in golden["cases"]:
        for order, spm_rate in (("PSM", 0), ("SPM", 1)):
            out = copies(wb.FIM(1, spm_rate), tok, [*case["ids"], tok.eos_id], 6000, seq_len=40)
            expected = [*case[order]["ids"], tok.eos_id]
            assert ((out.tokens[:, : len(expected)] == expected).all(1) & (out.lengths == len(expected))).any()


@pytest.mark.parametrize("name", ["gpt2", "llama"])
@given(
    words=st.lists(
        st.sampled_from(WORDS) | st.text(st.characters(codec="utf-8", exclude_characters="▁"), max_size=4),
        min_size=2,
        max_size=12,
    )
)
def test_parts_join_to_the_text_and_equal_tokenizing_each_alone(name, request, words):
    tok = with_markers(named_tokenizer(name, request))
    text = " ".join(words)
    out = copies(wb.FIM(1), tok, [*tok.encode(text), tok.eos_id], 25, seq_len=400)
    for row in range(25):
        pieces = [tok.decode(ids, continuation=True) for ids in parts(out, row)]
        assert tok.decode(np.concatenate(parts(out, row))) == text
        for ids, piece in zip(parts(out, row), pieces, strict=True):
            assert ids.tolist() == tok.encode_batch([piece], continuation=True)[0].tolist()
        assert out.tokens[row, out.lengths[row] - 1] == tok.eos_id and out.trimmed[row] == 0


def test_llama_pieces_gain_no_spaces(request):
    tok = with_markers(named_tokenizer("llama", request))
    out = copies(wb.FIM(1), tok, tok.encode("return value"), 2000)
    found = {tuple(tok.decode(ids, continuation=i > 0) for i, ids in enumerate(parts(out, row))) for row in range(2000)}
    assert ("ret", "urn va", "lue") in found and len(found) == 13 * 14 // 2
    assert {"".join(pieces) for pieces in found} == {"return value"}


@pytest.mark.parametrize("name", ["bytes", "gpt2", "llama", "bert", "t5"])
@pytest.mark.parametrize("cut", ["character", "token"])
def test_undoing_a_row_gives_back_its_window(name, cut, request):
    store = store_of(texts(400, longest=25), named_tokenizer(name, request))
    batches = batches_of(store, wb.FIM(0.8, cut=cut), seq_len=96, batch_size=64)
    tok = batches.tokenizer
    windows, _ = windows_and_rows(batches, 0)
    out = batches.objective.rearrange(windows)
    pre, suf, mid = batches.objective.marker_ids(batches.tokenizer)
    for row in range(64):
        ids = out.tokens[row, : out.lengths[row]]
        roles = out.roles[row, : out.lengths[row]]
        undone = []
        cuts = np.flatnonzero(ids == tok.eos_id) + 1
        for document, kinds in zip(np.split(ids, cuts), np.split(roles, cuts), strict=True):
            assert [i for i in document if i in (pre, suf, mid)] in ([], [pre, suf, mid])
            for role in PARTS:
                assert "\ufffd" not in tok.decode(document[kinds == role])
            undone += [i for role in (*PARTS, wb.Role.TEXT) for i in document[kinds == role]]
        window = windows.tokens[row]
        first = out.origins[row][out.origins[row] >= 0].min()
        assert bytes_of(tok, window[first:]).startswith(bytes_of(tok, undone))
        slack = 8 if cut == "character" else 0  # new tokens need not start in every token of a cut word
        assert abs(len(set(out.origins[row]) - {-1}) + out.trimmed[row] - len(window)) <= slack


def test_rate_zero_is_causal():
    store = store_of(texts(100), tokenizer("bytes"))
    for packing in ("concat", "documents"):
        causal = wb.Batches(store, seq_len=64, batch_size=32, packing=packing)[3]
        fim = batches_of(store, wb.FIM(rate=0), seq_len=64, batch_size=32, packing=packing)[3]
        assert (fim.inputs == causal.inputs).all() and (fim.targets == causal.targets).all()


def test_half_of_a_thousand_copies_change_each_in_its_own_way():
    store = store_of(["def add(a, b):\n    return a + b\n" * 3] * 1000, tokenizer("bytes"))
    batch = batches_of(store, wb.FIM(), seq_len=128, batch_size=1000, packing="documents", one_per_row=True)[0]
    assert 450 < batch.variants.count("plain") < 550 and 210 < batch.variants.count("SPM") < 290
    psm = batch.inputs[np.array(batch.variants) == "PSM"]
    assert len(np.unique(psm, axis=0)) > 0.9 * len(psm)


def test_special_tokens_stay_whole_and_nothing_gets_no_markers():
    tok = with_markers(tokenizer("bytes"))
    name = tok.token_id("<filename>")
    eos = tok.eos_id
    out = copies(wb.FIM(1), tok, [*tok.encode("é")[1:], name, *tok.encode("a.py"), name, 120, eos, eos, name, eos], 200)
    for row in range(200):
        assert tok.decode(np.concatenate(parts(out, row))) == "<filename>a.py<filename>x"
        assert out.tokens[row, 10 : out.lengths[row]].tolist() == [eos, eos, name, eos] and out.trimmed[row] == 1


def test_an_overflow_trims_the_tail_and_adds_no_false_end():
    tok = with_markers(tokenizer("bytes"))
    text = "".join(map(chr, range(48, 48 + 65)))
    out = copies(wb.FIM(1), tok, tok.encode(text), 300, seq_len=64)
    assert (out.trimmed == 3).all() and not (out.tokens == tok.eos_id).any()
    assert {tok.decode(np.concatenate(parts(out, row))) for row in range(300)} == {text[:-3]}


@pytest.mark.parametrize(
    "names",
    [
        ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"],
        ["▁<PRE>", "▁<SUF>", "▁<MID>"],
        ["<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"],
    ],
)
def test_a_tokenizers_own_markers_are_used(names):
    tok = tokenizer("bytes").with_special_tokens(names)
    batches = wb.Batches(store_of(["a" * 99], tok), wb.FIM(1, 0), seq_len=32, batch_size=1)
    assert batches.tokenizer == tok and [i for i in batches[0].targets[0] if i > 256] == [258, 259]
    assert tok.decode(batches.objective.infill_prompt("a", "c", tok)) == f"{names[0]}a{names[1]}c{names[2]}"


@pytest.mark.parametrize("corpus", ["manuals", "handbook", "books"])
def test_under_two_percent_is_padding_or_trimmed(corpus, shared_data, request):
    store = store_of(corpus_texts(shared_data, corpus, 100), named_tokenizer("gpt2", request))
    audit = batches_of(store, wb.FIM(rate=1), seq_len=1024, batch_size=16).audit()
    assert 0 < audit.padded + audit.trimmed < 0.02
