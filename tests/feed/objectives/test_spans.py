import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from tests.feed.samples import batches_of, replay, store_of, texts, tokenizer

MODES = {"R": "[NLU]", "S": "[S2S]", "X": "[NLG]"}


def undo(batch, row, tok):
    """The mode token, text and span lengths of a row, worked out from the batch alone."""
    scored = np.flatnonzero(batch.targets[row] != -100)
    source, (*answer, end) = batch.inputs[row, : scored[0] + 1].tolist(), batch.targets[row, scored].tolist()
    assert end == tok.eos_id and (batch.inputs[row, scored[1:]] == batch.targets[row, scored[:-1]]).all()
    assert (batch.reach[row, : len(source)] == len(source) - 1).all()
    assert (batch.reach[row, len(source) :] == np.arange(len(source), batch.inputs.shape[1])).all()
    mode = tok.token_name(source.pop(0)) if source[0] > 256 and tok.token_name(source[0]) in MODES.values() else None
    sentinels = [token for token in source if token > 256]
    if not sentinels:
        return mode, source + answer, [len(answer)]
    assert sentinels == [tok.token_id(f"<extra_id_{i}>") for i in range(len(sentinels))]
    assert sentinels == [token for token in answer if token > 256] and answer[0] == sentinels[0]
    spans = {part[0]: part[1:] for part in np.split(answer, np.flatnonzero(np.array(answer) > 256)[1:])}
    assert not any(a > 256 and b > 256 for a, b in zip(source, source[1:], strict=False))
    return mode, [i for token in source for i in spans.get(token, [token])], [len(span) for span in spans.values()]


@pytest.fixture(scope="module")
def store():
    return store_of(texts(2500), tokenizer("bytes"))


@given(rate=st.floats(0.01, 0.95), span=st.floats(1, 40), seq_len=st.integers(6, 200), seed=st.integers(0, 99))
def test_undoing_span_corruption_gives_back_the_text(store, rate, span, seq_len, seed):
    batches = batches_of(store, wb.SpanCorruption(rate, span), seq_len=seq_len, batch_size=4, seed=seed)
    windows, _ = replay(batches, 0)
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


@pytest.mark.parametrize(
    "objective", [wb.UL2(), wb.UL2("short-spans"), wb.UL2(weights={"R": 0.31, "X": 0.5, "S": 0.19})]
)
def test_ul2_skips_no_text_and_rotates_its_denoisers(store, objective):
    batches = batches_of(store.take(100_000), objective, seq_len=1024, batch_size=1, order="sequential")
    steps, firsts = batches.steps_per_epoch, []
    for epoch in range(2):
        rows = [batches[epoch * steps + step] for step in range(steps)]
        undone = [undo(batch, 0, batches.tokenizer) for batch in rows]
        text = [token for _, tokens, _ in undone for token in tokens]
        assert text == store.tokens(0, len(text)).tolist() and len(text) > 100_000 - 2048
        assert [mode for mode, _, _ in undone] == [MODES[batch.variants[0][0]] for batch in rows]
        firsts.append([batch.variants for batch in rows[:4]])
    assert firsts[0] != firsts[1]
    audit = batches.audit()
    assert audit.padded < 0.002 and audit.trimmed == 0 and not audit.warnings


def test_the_short_spans_preset_holds_its_shares_and_lengths(store):
    batches = batches_of(store, wb.UL2("short-spans"), seq_len=512, batch_size=400, order="sequential")
    batch = batches[0]
    assert [sum(name[0] == kind for name in batch.variants) for kind in "SRX"] == [200, 100, 100]
    spans = [n for row in range(400) if batch.variants[row][0] != "S" for n in undo(batch, row, batches.tokenizer)[2]]
    assert np.bincount(spans) / len(spans) == pytest.approx([0, 0, 0.25, 0.25, 0.25, 0.25], abs=0.02)


def test_the_seven_denoisers_hide_their_rates(store):
    audit = batches_of(store, wb.UL2(), seq_len=1024, batch_size=70).audit(100)
    assert len(audit.variants) == 7
    for name, use in audit.variants.items():
        assert use.share == pytest.approx(1 / 7, abs=0.01)
        assert use.corruption_rate == pytest.approx(int(name[2:4]) / 100, abs=0.01)


@pytest.mark.parametrize("preset", ["ul2", "short-spans"])
def test_ul2_on_one_to_twenty_tokens(preset):
    documents = [list(range(65, 65 + n)) for n in range(1, 21)]
    store = wb.TokenStore.from_ids(documents, tokenizer("bytes"))
    options = {"packing": "documents", "one_per_row": True, "order": "sequential"}
    batches = batches_of(store, wb.UL2(preset), seq_len=48, batch_size=20, **options)
    for epoch in range(7):
        batch = batches[epoch]
        for row, document in enumerate(documents):
            assert undo(batch, row, batches.tokenizer)[:2] == (MODES[batch.variants[row][0]], document)


@pytest.mark.parametrize("seq_len", [*range(5, 21), 8192])
def test_ul2_rows_are_valid_at_any_length(store, seq_len):
    batches = batches_of(store, wb.UL2(), seq_len=seq_len, batch_size=7, order="sequential")
    text = [token for row in range(7) for token in undo(batches[0], row, batches.tokenizer)[1]]
    assert text == store.tokens(0, len(text)).tolist()


def test_a_row_with_no_room_for_text_is_refused(store):
    with pytest.raises(wb.WorkbenchError, match="too short for UL2"):
        batches_of(store, wb.UL2(), seq_len=4, batch_size=1)


def test_denoisers_weights_and_modes_can_be_set(store):
    denoisers = [wb.Denoiser(0.2, 4), wb.Denoiser(0.5, None, mode="<go>"), wb.Denoiser(0.5, 2)]
    batches = batches_of(
        store, wb.UL2(denoisers, weights=[3, 1, 0], modes={"R": "[NLG]"}), seq_len=64, batch_size=8, order="sequential"
    )
    assert sorted(map(batches.tokenizer.token_name, batches[0].inputs[:, 0].tolist())) == ["<go>"] * 2 + ["[NLG]"] * 6
    ids, n = batches.objective.prompt(np.array([97, 98]), batches.tokenizer)
    assert (batches.tokenizer.decode(ids), n) == ("<go>ab", 3)


def test_a_prefix_models_target_is_a_quarter_of_the_row(store):
    batches = wb.Batches(store, wb.PrefixLM(), seq_len=64, batch_size=3000)
    batch, causal = batches[0], batches.replace(objective=wb.Causal())[0]
    scored = batch.targets != -100
    assert scored.mean() == pytest.approx(0.25, abs=0.01) and scored[:, -1].all()
    assert (batch.inputs == causal.inputs).all() and (batch.targets == causal.targets)[scored].all()
    assert (batch.reach[:, 0] == scored.argmax(1)).all()
