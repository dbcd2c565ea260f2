import numpy as np
import pytest

import mypkg as wb
from tests.feed.objectives.denoised import MODES, undo
from tests.feed.samples import batches_of, store_of, texts, tokenizer


@pytest.fixture(scope="module")
def store():
    return store_of(texts(2500), tokenizer("bytes"))


@pytest.mark.parametrize(
    "objective", [wb.UL2(), wb.UL2("short-spans"), wb.UL2(weights={"R": 0.31, "X": 0.5, "S": 0.19})]
)
def test_ul2_skips_no_text_and_rotates_its_denoisers(store, objective):
    batches = batches_of(store.take(100_000), objective, seq_len=1024, batch_size=1, order="sequential")
    steps = batches.steps_per_epoch
    firsts = []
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
