from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import mypkg as wb
from mypkg.core.fingerprint import describe

CONFIG = wb.ModelConfig(layers=2, width=16, heads=2, vocab_size=50, max_positions=12)


def scrambled(style):
    """A model in which no matrix, bias or gain is at its neutral first value."""
    model = wb.Transformer(replace(CONFIG, style=style))
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(0, 0.3, generator=generator)
    return model


@pytest.mark.parametrize("style", ["modern", "classic"])
def test_a_token_changes_exactly_the_positions_that_may_see_it(style):
    model = scrambled(style)
    inputs = torch.arange(8)[None]
    segments = torch.tensor([[0, 0, 0, 0, 0, 1, 1, 1]])
    reach = torch.tensor([[2, 2, 2, 3, 4, 7, 7, 7]])
    for arrays in ((None, None), (segments, None), (None, reach), (segments, reach)):
        sees = wb.Batch(inputs, inputs, None, *arrays).map(np.asarray).attention_mask()[0]
        for key in range(8):
            changed = inputs.clone().index_fill_(1, torch.tensor(key), 30)
            moved = (model(changed, None, *arrays) - model(inputs, None, *arrays))[0].abs().amax(1) > 1e-6
            assert moved.tolist() == sees[:, key].tolist()


@pytest.mark.parametrize("style", ["modern", "classic"])
def test_a_packed_segment_gets_the_logits_that_it_gets_alone(style):
    model = scrambled(style)
    inputs = torch.arange(7)[None]
    packed = model(inputs, torch.tensor([[0, 1, 2, 0, 1, 2, 3]]), torch.tensor([[0, 0, 0, 1, 1, 1, 1]]))
    torch.testing.assert_close(packed[:, 3:], model(inputs[:, 3:]), atol=1e-5, rtol=1e-4)


def test_plain_causal_rows_take_the_fused_path(monkeypatch):
    calls = []
    attention = F.scaled_dot_product_attention
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *a, **k: calls.append(k) or attention(*a, **k))
    scrambled("modern")(torch.arange(8)[None])
    assert calls == [{"attn_mask": None, "is_causal": True}] * 2


def test_the_largest_classic_preset_has_the_parameters_of_gpt2():
    model = wb.Transformer(replace(wb.ModelConfig.preset("gpt2-classic").fitted(8, 1024), layers=1))
    block = sum(parameter.numel() for parameter in model.blocks.parameters())
    total = sum(parameter.numel() for parameter in model.parameters()) + 11 * block + (50257 - 8) * 768
    assert wb.ModelConfig.preset("gpt2-classic").layers == 12 and total == 124_439_808


def test_weights_follow_the_seed_and_leave_the_global_random_state_alone():
    before = torch.get_rng_state()
    first, wider, other = (
        wb.Transformer(replace(CONFIG, vocab_size=size), seed=seed) for size, seed in ((50, 0), (57, 0), (50, 1))
    )
    assert torch.equal(torch.get_rng_state(), before)
    assert all(torch.equal(a, b[: len(a)]) for a, b in zip(first.parameters(), wider.parameters(), strict=True))
    assert not torch.equal(first.tokens.weight, other.tokens.weight)
    assert not torch.equal(first.blocks[0].query.weight, first.blocks[0].key.weight)


def test_the_classes_keep_the_names_that_stored_recipes_hold():
    names = {describe(type(part)) for part in wb.Transformer(CONFIG).modules()}
    assert {"Transformer", "Block", "Linear", "Embedding"} <= names


def test_the_exported_checkpoint_gives_equal_logits(tmp_path):
    from transformers import AutoModelForCausalLM

    model = scrambled("classic")
    inputs = torch.arange(24).view(2, 12)
    wb.to_transformers(model, eos_id=49).save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(loaded(inputs).logits, model(inputs), atol=1e-5, rtol=1e-4)
    assert loaded.generation_config.eos_token_id == 49
