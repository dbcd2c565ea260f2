import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from tests.feed.samples import batches_of, corpus_texts, named_tokenizer, store_of, texts, tokenizer, windows_and_rows


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama", "t5"])
def test_shares_are_berts_and_no_special_token_is_picked_or_drawn(name, request):
    batches = batches_of(store_of(texts(3000), named_tokenizer(name, request)), wb.MLM(), seq_len=256, batch_size=200)
    windows, rows = windows_and_rows(batches, 0)
    tok = batches.tokenizer
    picked = rows.targets != -100
    mask = tok.token_id("[MASK]")
    original = np.take_along_axis(windows.tokens, np.maximum(rows.origins, 0), axis=1)
    assert (rows.targets == original)[picked].all() and (rows.inputs == original)[~picked & (rows.origins >= 0)].all()
    assert not tok.is_special[rows.targets[picked]].any()
    assert not tok.is_special[rows.inputs[picked & (rows.inputs != mask)]].any()
    assert (picked.sum(1) == np.round(0.15 * (~tok.is_special[windows.tokens]).sum(1))).all()
    assert (rows.inputs[picked] == mask).mean() == pytest.approx(0.8, abs=0.02)
    assert (rows.inputs == rows.targets)[picked].mean() == pytest.approx(0.1, abs=0.015)
    assert batches[0].attention_mask().all()
    assert abs(picked[:, :128].sum() / picked.sum() - 0.5) < 0.03


def test_rows_are_framed_as_bert_expects(request):
    tok = named_tokenizer("bert", request)
    batches = wb.Batches(store_of(texts(100), tok), wb.MLM(), seq_len=128, batch_size=8)
    assert (batches[0].inputs[:, 0] == 101).all() and (batches[0].inputs[:, -1] == 102).all()
    assert batches.trace(0, 0, 0) is None and batches.trace(0, 0, 127) is None
    store = store_of(["hello world"], tok)
    batch = wb.Batches(store, wb.MLM(mask_share=0, random_share=0), seq_len=7, batch_size=1, packing="documents")[0]
    assert batch.inputs.tolist() == [[101, 7592, 2088, 102, 0, 0, 0]]
    assert not batch.attention_mask()[0, :, 4:].any()


@given(ids=st.lists(st.sampled_from([97, 98, 32, 256]), max_size=8), whole=st.booleans(), key=st.integers(0, 2**62))
def test_a_short_row_has_a_target_if_it_has_an_ordinary_token(ids, whole, key):
    tok = tokenizer("bytes").with_special_tokens(["[MASK]"])
    windows = wb.Windows.of([*ids, *[97] * (8 - len(ids))], tok, 8, lengths=[len(ids)], keys=[key])
    targets = wb.MLM(whole_word=whole).build(windows).targets[0]
    assert (targets != -100).any() == any(token != 256 for token in ids)
    assert 256 not in targets and (targets[len(ids) :] == -100).all()


@pytest.mark.parametrize("name", ["bert", "gpt2", "llama"])
def test_whole_words_are_picked_together(name, request, shared_data):
    tok = named_tokenizer(name, request)
    store = store_of(corpus_texts(shared_data, "books", 20), tok)
    batches = batches_of(store, wb.MLM(whole_word=True), seq_len=256, batch_size=64)
    windows, rows = windows_and_rows(batches, 0)
    picked = (rows.targets != -100)[:, 1:-1] if name == "bert" else rows.targets != -100
    pieces = {i: tok.decode([i], continuation=True) for i in np.unique(windows.tokens) if not tok.is_special[i]}
    opens = np.isin(windows.tokens, [i for i, piece in pieces.items() if piece[:1].isalpha()])
    closes = np.isin(windows.tokens, [i for i, piece in pieces.items() if piece[-1:].isalpha()])
    joined = closes[:, :-1] & opens[:, 1:]
    assert (joined & picked[:, 1:]).sum() > 50
    assert (picked[:, :-1] == picked[:, 1:])[joined].all()
    assert picked.mean() == pytest.approx(0.15, abs=0.005)
