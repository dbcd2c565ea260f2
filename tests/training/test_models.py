from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import mypkg as wb
from mypkg.training import models
from mypkg.training.models import is_masked_model, logits, max_positions, on_device, token_losses

SIZES = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 32, "max_position_embeddings": 16, "initializer_range": 0.3}
SIZES |= {"bos_token_id": 0, "eos_token_id": 2}
INPUTS = torch.arange(3, 11)[None]
POSITIONS = torch.tensor([[0, 1, 2, 3, 4, 0, 1, 2]])
SEGMENTS = torch.tensor([[0, 0, 0, 0, 0, 1, 1, 1]])
REACH = torch.tensor([[2, 2, 2, 3, 4, 7, 7, 7]])
SEES_ALL = torch.full_like(INPUTS, 7)
CPU = torch.device("cpu")


@pytest.fixture(scope="module", params=["GPT2LMHeadModel", "LlamaForCausalLM", "BertForMaskedLM", "RobertaForMaskedLM"])
def model(request):
    cls = getattr(transformers, request.param)
    torch.manual_seed(0)
    return cls(cls.config_class(**SIZES)).eval()


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_models_of_transformers_obey_the_batchs_mask(model, attention):
    model.set_attn_implementation(attention)
    layouts = [(None, None, None), (None, None, REACH), (POSITIONS, SEGMENTS, REACH), (POSITIONS, SEGMENTS, None)]
    layouts += [(None, None, SEES_ALL), (None, None, SEES_ALL - 2), (INPUTS, SEGMENTS, None), (POSITIONS, None, None)]
    for arrays in layouts:
        batch = wb.Batch(INPUTS, INPUTS, *arrays)
        before = logits(model, batch)
        sees = batch.map(np.asarray).attention_mask()[0] | np.eye(8, dtype=bool)  # padding moves its own logits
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


def built(name, **settings):
    cls = getattr(transformers, name)
    torch.manual_seed(0)
    return cls(cls.config_class(**SIZES, num_key_value_heads=2, pad_token_id=1, **settings)).eval()


def mask_given(model, batch):
    return models._transformers_options(model, batch).get("attention_mask")


def packed_rows():
    """Two rows whose documents end at other places."""
    inputs = np.arange(3, 19).reshape(2, 8)
    positions = np.array([[0, 1, 2, 3, 4, 0, 1, 2], [0, 0, 1, 0, 1, 2, 3, 4]])
    return on_device(wb.Batch(inputs, inputs, positions, np.cumsum(positions == 0, axis=1)), CPU)


def assert_isolates(model):
    batch = packed_rows()
    packed = logits(model, batch)
    for row, start in ((0, 5), (1, 3)):
        alone = batch.inputs[row : row + 1, start:]
        torch.testing.assert_close(packed[row, start:], logits(model, wb.Batch(alone, alone))[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", models._ISOLATE_BY_POSITIONS)
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_llama_and_its_kin_isolate_documents_without_our_mask(name, attention):
    model = built(name, attn_implementation=attention)
    assert mask_given(model, packed_rows()) is None
    assert_isolates(model)


def test_a_model_that_may_ignore_position_ids_keeps_the_mask(monkeypatch):
    assert_isolates(built("OPTForCausalLM", ffn_dim=16, word_embed_proj_dim=16))
    assert mask_given(built("MistralForCausalLM", sliding_window=4), packed_rows()).ndim == 4

    stock_forward = transformers.LlamaModel.forward

    def forward(self, **options):
        return stock_forward(self, **options | {"position_ids": None})

    monkeypatch.setattr(transformers.LlamaModel, "forward", forward)
    assert_isolates(built("LlamaForCausalLM"))


def test_flash_attention_gets_all_documents_in_one_row(monkeypatch):
    def like_flash(module, query, key, value, attention_mask, position_ids, **_):
        """It finds the documents only in a batch of one row."""
        assert attention_mask is None
        mask = torch.ones(query.shape[2], query.shape[2], dtype=bool).tril()
        if len(query) == 1:
            documents = (position_ids[0] == 0).cumsum(0)
            mask &= documents[:, None] == documents
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2), None

    model = built("LlamaForCausalLM")
    functions = transformers.modeling_utils.ALL_ATTENTION_FUNCTIONS
    monkeypatch.setitem(functions._local_mapping, "flash_attention_2", like_flash)
    monkeypatch.setattr(model.config, "_attn_implementation_internal", "flash_attention_2")
    assert_isolates(model)


def test_a_masked_model_gets_no_mask_for_whole_rows_and_the_usual_one_for_padded_rows():
    bert = built("BertForMaskedLM")
    assert mask_given(bert, wb.Batch(INPUTS, INPUTS, reach=SEES_ALL)) is None
    assert mask_given(bert, wb.Batch(INPUTS, INPUTS, reach=SEES_ALL - 2)).tolist() == [[1] * 6 + [0] * 2]
    assert mask_given(built("BertForMaskedLM", is_decoder=True), wb.Batch(INPUTS, INPUTS, reach=SEES_ALL)).ndim == 4


def test_our_model_gets_no_mask_for_whole_rows_until_their_reach_changes(monkeypatch):
    masks = []
    attention = torch.nn.functional.scaled_dot_product_attention

    def spy(*parts, **options):
        masks.append(options.get("attn_mask"))
        return attention(*parts, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", spy)
    model = wb.Transformer(wb.ModelConfig(layers=1, width=16, heads=2, style="classic").fitted(50, 8))
    batch = on_device(wb.Batch(INPUTS, INPUTS, reach=SEES_ALL).map(np.asarray), CPU)
    torch.testing.assert_close(logits(model, batch), model(INPUTS, reach=SEES_ALL))
    assert masks[0] is None and masks[1].all()
    torch.testing.assert_close(logits(model, replace(batch, reach=REACH)), model(INPUTS, reach=REACH))
    with model.register_forward_pre_hook(lambda _, arguments: (*arguments[:3], REACH)):
        hooked = logits(model, batch)
    torch.testing.assert_close(hooked, model(INPUTS, reach=REACH))


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "BertForMaskedLM"])
def test_a_model_of_transformers_is_given_the_same_when_compiled(name):
    model = built(name)
    batch = on_device(wb.Batch(INPUTS, INPUTS, reach=SEES_ALL).map(np.asarray), CPU)
    if not is_masked_model(model):
        batch = packed_rows()
    torch.compiler.reset()
    compiled = torch.compile(models._transformers_options, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(model, batch), models._transformers_options(model, batch))
