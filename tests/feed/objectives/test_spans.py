import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from tests.feed.objectives.denoised import undo
from tests.feed.samples import batches_of, store_of, texts, tokenizer, windows_and_rows


@pytest.fixture(scope="module")
def store():
    return store_of(texts(2500), tokenizer("bytes"))


@given(rate=st.floats(0.01, 0.95), span=st.floats(1, 40), seq_len=st.integers(6, 200), seed=st.integers(0, 99))
def test_undoing_span_corruption_gives_back_the_text(store, rate, span, seq_len, seed):
    batches = batches_of(store, wb.SpanCorruption(rate, span), seq_len=seq_len, batch_size=4, seed=seed)
    windows, _ = windows_and_rows(batches, 0)
    for row in range(4):
        mode, text, spans = undo(batches[0], row, batches.tokenizer)
        assert mode is None and text == windows.tokens[row].tolist() and min(spans) >= 1


@pytest.mark.parametrize(("rate", "seq_len", "sizes"), [(0.15, 625, (512, 114)), (0.5, 1023, (512, 512))])
def test_counts_are_those_of_t5(store, rate, seq_len, sizes):
    batches = batches_of(store, wb.SpanCorruption(rate, 3), seq_len=seq_len, batch_size=8)
    converted = batches.encoder_decoder(0)
    assert (converted["input_ids"].shape[1], converted["labels"].shape[1]) == sizes
    assert converted["attention_mask"].all() and (converted["labels"] != -100).all()
    assert (converted["input_ids"][:, -1] == 256).all() and (converted["labels"][:, -1] == 256).all()
    assert batches.audit(5).corruption_rate == pytest.approx(rate, abs=0.001)


def test_a_prefix_models_target_is_a_quarter_of_the_row(store):
    batches = wb.Batches(store, wb.PrefixLM(), seq_len=64, batch_size=3000)
    batch = batches[0]
    causal = batches.replace(objective=wb.Causal())[0]
    scored = batch.targets != -100
    assert scored.mean() == pytest.approx(0.25, abs=0.01) and scored[:, -1].all()
    assert (batch.inputs == causal.inputs).all() and (batch.targets == causal.targets)[scored].all()
    assert (batch.reach[:, 0] == scored.argmax(1)).all()
