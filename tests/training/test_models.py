import numpy as np
import pytest
import torch
import transformers

import mypkg as wb
from mypkg.training.models import is_masked_model, logits, max_positions, token_losses

SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 32, "max_position_embeddings": 16, "initializer_range": 0.3}
SIZES |= {"bos_token_id": 0, "eos_token_id": 2}
INPUTS = torch.arange(3, 11)[None]
POSITIONS = torch.tensor([[0, 1, 2, 3, 4, 0, 1, 2]])
SEGMENTS = torch.tensor([[0, 0, 0, 0, 0, 1, 1, 1]])
REACH = torch.tensor([[2, 2, 2, 3, 4, 7, 7, 7]])


@pytest.fixture(scope="module", params=["GPT2LMHeadModel", "LlamaForCausalLM", "BertForMaskedLM", "RobertaForMaskedLM"])
def model(request):
    cls = getattr(transformers, request.param)
    torch.manual_seed(0)
    return cls(cls.config_class(**SIZES)).eval()


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_models_of_transformers_obey_the_batchs_mask(model, attention):
    model.set_attn_implementation(attention)
    for arrays in ((None, None, None), (None, None, REACH), (POSITIONS, SEGMENTS, REACH)):
        batch = wb.Batch(INPUTS, INPUTS, *arrays)
        before = logits(model, batch)
        sees = batch.map(np.asarray).attention_mask()[0]
        for key in range(8):
            changed = wb.Batch(INPUTS.clone().index_fill_(1, torch.tensor(key), 30), INPUTS, *arrays)
            moved = (logits(model, changed) - before)[0].abs().amax(1) > 1e-6
            assert moved.tolist() == sees[:, key].tolist()


def test_models_of_transformers_give_their_own_loss_and_positions(model):
    if is_masked_model(model):
        batch = wb.Batch(INPUTS, INPUTS, reach=torch.full_like(INPUTS, 7))
    else:
        batch = wb.Batch(INPUTS[:, :-1], INPUTS[:, 1:])
    torch.testing.assert_close(token_losses(model, batch).mean(), model(INPUTS, labels=INPUTS).loss)
    packed = logits(model, wb.Batch(INPUTS, INPUTS, POSITIONS, SEGMENTS))
    torch.testing.assert_close(packed[:, 5:], logits(model, wb.Batch(INPUTS[:, 5:], INPUTS[:, 5:])))
    assert max_positions(model) == (14 if "Roberta" in type(model).__name__ else 16)


def test_a_users_module_gets_the_arguments_that_it_names():
    class Own(torch.nn.Embedding):
        def forward(self, ids, mask, positions=None):
            self.got = mask, positions
            return (super().forward(ids), "extra")

    model = Own(50, 50)
    batch = wb.Batch(INPUTS, INPUTS, POSITIONS, SEGMENTS, REACH)
    assert logits(model, batch).shape == (1, 8, 50)
    assert np.array_equal(model.got[0][:, 0], batch.map(np.asarray).attention_mask()) and model.got[1] is POSITIONS


def test_a_model_without_a_head_is_refused():
    with pytest.raises(wb.WorkbenchError, match="language-modelling head"):
        logits(transformers.GPT2Model(transformers.GPT2Config(**SIZES)), wb.Batch(INPUTS, INPUTS))
