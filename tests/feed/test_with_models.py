"""Models as judges: ours must not see what the batch hides, and pretrained ones must recognise their own objective."""

import numpy as np
import pytest
import torch

import mypkg as wb
from mypkg.training.models import logits
from tests.feed.samples import OBJECTIVES, batches_of, corpus_texts, named_tokenizer, store_of, texts, tokenizer


def random_model(batches):
    """A small transformer whose every weight matters: a new one starts with some at zero."""
    model = wb.Transformer(wb.ModelConfig(layers=2, width=32, heads=2, vocab_size=batches.vocab_size)).eval()
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3, generator=generator)
    return model


@torch.no_grad()
def run(model, batch):
    return logits(model, batch.map(torch.from_numpy)).numpy()


@pytest.mark.parametrize("objective", OBJECTIVES[:6], ids=repr)
@pytest.mark.parametrize("options", [{}, {"packing": "documents"}, {"isolate_documents": True}], ids=str)
def test_a_position_depends_on_exactly_the_inputs_that_it_can_see(objective, options):
    batches = batches_of(
        store_of(texts(90, longest=5), tokenizer("bytes")), objective, seq_len=48, batch_size=3, **options
    )
    model = random_model(batches)
    batch = batches[0]
    before = run(model, batch)
    mask = batch.attention_mask()
    for key in range(0, 48, 5):
        changed = batches[0]
        changed.inputs[:, key] = (changed.inputs[:, key] + 1) % 256
        moved = np.abs(run(model, changed) - before).max(-1)
        others = np.arange(48) != key
        assert (moved[~mask[:, :, key] & others] == 0).all()
        assert (moved[mask[:, :, key]] > 0).all()
    if objective.attention != "bidirectional":  # no scored position sees the input that holds its target
        assert not (np.diagonal(mask, 1, 1, 2) & (batch.targets[:, :-1] != -100)).any()


@pytest.mark.parametrize("objective", OBJECTIVES[:6], ids=repr)
def test_packed_equals_separate(objective):
    store = store_of(texts(90, longest=5), tokenizer("bytes"))
    batches = batches_of(store, objective, seq_len=96, batch_size=2, packing="documents", isolate_documents=True)
    model = random_model(batches)
    batch = batches[0]
    packed = run(model, batch)
    assert batch.segments.max() >= 1
    for row, segment in {(i, int(number)) for i in range(2) for number in batch.segments[i]}:
        at = np.flatnonzero(batch.segments[row] == segment)
        reach = None if batch.reach is None else np.clip(batch.reach[row, at] - at[0], 0, len(at) - 1)[None]
        if (batch.targets[row, at] != -100).any():
            alone = run(model, wb.Batch(batch.inputs[row, at][None], batch.targets[row, at][None], reach=reach))
            np.testing.assert_allclose(alone[0], packed[row, at], atol=2e-4)


@torch.no_grad()
def judged(model, **arrays):
    return model(**{name: torch.from_numpy(array) for name, array in arrays.items()}).loss.item()


def test_pretrained_bert_recognises_our_masked_batches(request, shared_data):
    from transformers import AutoModelForMaskedLM

    store = store_of(corpus_texts(shared_data, "books", 20), named_tokenizer("bert", request))
    batch = wb.Batches(store, wb.MLM(), seq_len=128, batch_size=8)[0]
    model = AutoModelForMaskedLM.from_pretrained("google-bert/bert-base-uncased").eval()
    ours = judged(model, input_ids=batch.inputs, labels=batch.targets)
    misaligned = judged(model, input_ids=batch.inputs, labels=np.roll(batch.targets, 1, axis=1))
    print(f"BERT: {ours:.2f} against {misaligned:.2f}")
    assert ours < 3.5 and misaligned > 3 * ours


def test_pretrained_t5_recognises_our_span_corruption(request, shared_data):
    from transformers import AutoModelForSeq2SeqLM

    store = store_of(corpus_texts(shared_data, "books", 20), named_tokenizer("t5", request))
    arrays = wb.Batches(store, wb.SpanCorruption(), seq_len=160, batch_size=16).encoder_decoder(0)
    model = AutoModelForSeq2SeqLM.from_pretrained("google-t5/t5-small").eval()
    ours = judged(model, **arrays)
    other_rows = judged(model, **arrays | {"labels": np.roll(arrays["labels"], 1, axis=0)})
    sentinels = arrays["input_ids"] >= 32000
    renumbered = judged(model, **arrays | {"input_ids": arrays["input_ids"] - sentinels})
    print(f"T5: {ours:.2f} against {other_rows:.2f} and {renumbered:.2f}")
    assert ours < 4.5 and other_rows > ours + 1.5 and renumbered > ours + 1.5
