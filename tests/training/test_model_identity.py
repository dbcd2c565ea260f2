"""A model is built from the run's seed, rebuilt only as it was trained, and refused if it would train wrongly."""

import copy
import json
import shutil
import types
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from torch import nn

import mypkg as wb
from mypkg.core.files import read_json, write_json
from mypkg.model.transformer import Block
from mypkg.training.blueprints import model_edits
from mypkg.training.devices import World
from mypkg.training.models import build_model, logits, losses_with_balancing
from mypkg.training.plan import TrainingPlan
from mypkg.training.step import Trainer

pytestmark = pytest.mark.filterwarnings("error::mypkg.core.errors.WorkbenchWarning")

CONFIG = wb.ModelConfig(layers=1, width=16, heads=2, vocab_size=257)
CLASSIC = wb.ModelConfig(layers=2, width=16, heads=2, style="classic").fitted(257, 16)
SIZES = {"vocab_size": 257, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 256}
TEXTS = [f"{a} and {a * a}." for a in range(60)]


def in_memory(texts, tokenizer="bytes"):
    tok = wb.load_tokenizer(tokenizer)
    return wb.TokenStore.from_ids([[*tok.encode(text), tok.eos_id] for text in texts], tokenizer=tok)


@pytest.fixture(scope="module")
def batches():
    return wb.Batches(in_memory(TEXTS), seq_len=16, batch_size=4)


@pytest.fixture(scope="module")
def val():
    return in_memory(["7 or 8.", "a last one."])


def stock(name, **settings):
    cls = getattr(transformers, name)
    torch.manual_seed(0)
    return cls(cls.config_class(**SIZES | settings))


def mixtral(coefficient=0.1, **settings):
    return stock("MixtralForCausalLM", num_local_experts=4, router_aux_loss_coef=coefficient, **settings)


def qwen3_next():
    heads = {"linear_num_key_heads": 2, "linear_num_value_heads": 2, "head_dim": 8}
    heads |= {"linear_key_head_dim": 8, "linear_value_head_dim": 8}
    experts = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    return stock("Qwen3NextForCausalLM", shared_expert_intermediate_size=8, **heads, **experts, **layers)


def weights_of(model):
    return torch.cat([weight.detach().flatten() for weight in model.parameters()])


def as_released(run, stock_model):
    """Take out of the run's folder what release 0.1 did not write. It gave an edited model the stock blueprint."""
    plan = TrainingPlan(batches=run.batches, steps=1, model=stock_model)
    marker = read_json(run.path / "workbench.json")
    marker["recipe"]["model"].pop("edits", None)
    write_json(run.path / "workbench.json", marker)
    about = plan.about(stock_model)
    about = read_json(run.path / "about.json") | {"blueprint": about["blueprint"]}
    del about["edits"]
    write_json(run.path / "about.json", about)
    shutil.rmtree(run.path / "tokenizers")
    return wb.open_run(run.path)


# Seeds


class Wrapper(nn.Module):
    def __init__(self, vocab_size):
        super().__init__()
        self.inner = wb.Transformer(CONFIG)


class Subclass(wb.Transformer):
    def __init__(self, vocab_size):
        super().__init__(CONFIG)


@pytest.mark.parametrize(
    "choice",
    [
        CONFIG,
        lambda vocab_size: wb.Transformer(CONFIG),
        lambda seed: wb.Transformer(CONFIG, seed=seed),
        partial(wb.Transformer, CONFIG),
        Wrapper,
        Subclass,
        lambda: transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**SIZES)),
    ],
)
def test_each_seed_gives_its_own_first_weights(choice):
    first, again, other = (weights_of(build_model(choice, 257, 16, seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


def test_a_seed_that_the_user_fixed_stays():
    for choice in (lambda: wb.Transformer(CONFIG, seed=0), partial(wb.Transformer, CONFIG, seed=0)):
        assert torch.equal(weights_of(build_model(choice, 257, 16, 5)), weights_of(wb.Transformer(CONFIG)))


def test_a_function_that_returns_an_existing_module_does_not_train_it_in_place(batches, tmp_path):
    held = {"model": wb.Transformer(CONFIG)}
    with pytest.warns(wb.WorkbenchWarning, match="existed before"):
        wb.train(batches, tmp_path, steps=2, model=lambda: held["model"])
    assert torch.equal(weights_of(held["model"]), weights_of(wb.Transformer(CONFIG)))


# Edits


def capped(self, inputs, positions=None, segments=None, reach=None):
    return wb.Transformer.forward(self, inputs, positions, segments, reach).tanh()


OUR_EDITS = {
    "part": lambda m: setattr(m, "norm", nn.Tanh()),
    "setting": lambda m: setattr(m.norm, "eps", 0.5),
    "hook": lambda m: m.blocks[0].register_forward_hook(lambda module, inputs, output: output * 9),
    "hook on the logits": lambda m: m.register_forward_hook(lambda module, inputs, output: output * 3),
    "forward": lambda m: setattr(m, "forward", types.MethodType(capped, m)),
    "untied head": lambda m: setattr(m.head, "weight", nn.Parameter(m.head.weight.detach().clone())),
    "shared block": lambda m: m.blocks.__setitem__(1, m.blocks[0]),
    "removed block": lambda m: m.blocks.pop(1),
    "other head": lambda m: setattr(m, "head", nn.Sequential(nn.Tanh(), m.head)),
}
LLAMA_EDITS = {
    "activation": lambda m: setattr(m.model.layers[0].mlp, "act_fn", nn.Tanh()),
    "config afterwards": lambda m: setattr(m.config, "hidden_act", "relu"),
    "unsaved buffer": lambda m: m.model.rotary_emb.inv_freq.mul_(3),
}


@pytest.mark.parametrize("name", [*OUR_EDITS, *LLAMA_EDITS])
def test_an_edited_model_is_another_run_and_is_never_rebuilt_as_the_stock_one(batches, val, tmp_path, name):
    make = partial(wb.Transformer, CLASSIC) if name in OUR_EDITS else partial(stock, "LlamaForCausalLM")
    edited = make()
    (OUR_EDITS | LLAMA_EDITS)[name](edited)
    options = {"steps": 2, "val": val, "eval_every": 0}
    run = wb.train(batches, tmp_path, model=edited, **options)
    assert wb.train(batches, tmp_path, model=edited, callback=pytest.fail, **options).status == "finished"
    with pytest.raises(wb.WorkbenchError, match="other inputs or settings"):
        wb.train(batches, tmp_path, model=make(), **options)

    uses = [wb.load_model, partial(wb.evaluate, store=val), partial(wb.generate, prompt="1")]
    for use in [*uses, partial(wb.explain_step, step=0)]:
        with pytest.raises(wb.WorkbenchError, match="no config holds.*model="):
            use(run)
        with pytest.raises(wb.WorkbenchError, match="not the model"):
            use(run, model=make())
    assert wb.evaluate(run, val, model=edited).loss == pytest.approx(run.metrics["val_loss"].iloc[-1])

    batch = batches[0].map(torch.from_numpy)
    direct = edited(batch.inputs)
    expected = nn.functional.cross_entropy(getattr(direct, "logits", direct).flatten(0, 1), batch.targets.flatten())
    assert run.metrics["loss"][0] == pytest.approx(expected.item())


def test_dropout_that_a_function_adds_to_our_model_is_seeded_and_must_be_passed_again(batches, tmp_path):
    def build():
        model = wb.Transformer(CLASSIC)
        model.norm = nn.Dropout(0.5)
        return model

    first, second = (wb.train(batches, tmp_path / name, steps=2, model=build) for name in "ab")
    assert first.metrics["loss"].equals(second.metrics["loss"])
    with pytest.raises(wb.WorkbenchError, match=r"model\.norm"):
        wb.load_model(first)
    assert isinstance(wb.load_model(first, model=build).norm, nn.Dropout)


def test_a_patched_class_is_an_edit(batches, tmp_path, monkeypatch):
    plain = wb.train(batches, tmp_path / "plain", steps=1, model=CONFIG)
    original = Block.forward
    with monkeypatch.context() as patch:
        patch.setattr(Block, "forward", lambda *arguments: original(*arguments) / 2)
        patched = wb.train(batches, tmp_path / "patched", steps=1, model=CONFIG)
        with pytest.raises(wb.WorkbenchError, match="other inputs or settings"):
            wb.train(batches, plain.path, steps=1, model=CONFIG)
        with pytest.raises(wb.WorkbenchError, match="class Block is edited"):
            wb.load_model(plain)
    with pytest.raises(wb.WorkbenchError, match="class Block"):
        wb.load_model(patched)


def test_a_hook_makes_a_module_of_ones_own_another_run(batches, tmp_path):
    model = nn.Embedding(257, 257)
    wb.train(batches, tmp_path, steps=1, model=model)
    model.register_forward_hook(lambda module, inputs, output: output * 2)
    with pytest.raises(wb.WorkbenchError, match="forward_hooks"):
        wb.train(batches, tmp_path, steps=1, model=model)


def test_a_forward_that_closes_over_the_original_is_refused(batches, tmp_path):
    model = wb.Transformer(CLASSIC)
    original = model.blocks[0].forward
    model.blocks[0].forward = lambda *arguments: original(*arguments) / 2
    with pytest.raises(wb.WorkbenchError, match="refers to the original"):
        wb.train(batches, tmp_path, steps=1, model=model)


@pytest.mark.parametrize("name", ["GPT2LMHeadModel", "LlamaForCausalLM", "BertForMaskedLM", "MixtralForCausalLM"])
def test_ordinary_use_of_a_model_of_transformers_is_no_edit(tmp_path, name):
    stock(name).save_pretrained(tmp_path)
    model = getattr(transformers, name).from_pretrained(tmp_path, attn_implementation="eager")
    model.resize_token_embeddings(264, mean_resizing=False)
    model.gradient_checkpointing_enable()
    model.get_input_embeddings().requires_grad_(False)
    model(torch.arange(8)[None], output_hidden_states=True)
    assert model_edits(model) == {} and model_edits(model.bfloat16()) == {}


def test_an_edited_model_is_not_exported_as_gpt2():
    model = wb.Transformer(CLASSIC)
    model.norm.eps = 0.5
    with pytest.raises(wb.WorkbenchError, match=r"model\.norm\.eps"):
        wb.to_transformers(model)


def test_the_log_of_a_released_run_tells_an_edited_model_from_the_stock_one(batches, tmp_path):
    plain = wb.Transformer(CONFIG)
    edited = wb.Transformer(CONFIG)
    edited.norm = nn.Tanh()
    for name, (trained, other) in {"plain": (plain, edited), "edited": (edited, plain)}.items():
        run = as_released(wb.train(batches, tmp_path / name, steps=10, model=trained), plain)
        assert type(wb.load_model(run, model=trained).norm) is type(trained.norm)
        with pytest.raises(wb.WorkbenchError, match="logged losses"):
            wb.load_model(run, model=other)
        for _ in range(2):  # before and after it has been resumed, which records its edits
            with pytest.raises(wb.WorkbenchError, match="model.edits"):
                wb.train(batches, run.path, steps=10, model=other)
            assert wb.train(batches, run.path, steps=10, model=trained, callback=pytest.fail).status == "finished"
            (run.path / "checkpoints/step_00000010.safetensors").unlink()
            assert wb.train(batches, run.path, steps=10, model=trained).checkpoints[-1] == 10
    assert type(wb.load_model(as_released(wb.open_run(tmp_path / "plain"), plain))) is wb.Transformer
    with pytest.raises(wb.WorkbenchError, match="logged losses"):
        wb.load_model(as_released(wb.open_run(tmp_path / "edited"), plain))


# Tokenizers


def test_a_loaded_model_refuses_another_tokenizer_of_the_same_size(tmp_path):
    stores = []
    for texts in (TEXTS, [text.replace("and", "but") for text in TEXTS]):
        stores.append(in_memory(texts, wb.train_tokenizer([wb.Corpus.from_texts(texts)], vocab_size=398)))
    own, other = (wb.Batches(store, seq_len=16, batch_size=4) for store in stores)
    assert own.vocab_size == other.vocab_size
    run = wb.train(own, tmp_path / "run", steps=1, model=wb.ModelConfig(layers=1, width=16, heads=2))
    model = wb.load_model(run)
    for choice in (model, copy.deepcopy(model), lambda: wb.load_model(run)):
        with pytest.raises(wb.WorkbenchError, match="another tokenizer"):
            wb.train(other, tmp_path / "other", steps=1, model=choice)
    with pytest.raises(wb.WorkbenchError, match="another tokenizer"):
        wb.evaluate(model, stores[1], seq_len=16)
    assert wb.load_model(wb.train(own, tmp_path / "same", steps=1, model=model)).config == model.config
    del model.trained_token_names
    assert wb.train(other, tmp_path / "other", steps=1, model=model).status == "finished"


@pytest.mark.parametrize("is_released", [False, True])
def test_a_run_generates_and_is_scored_after_its_store_was_overwritten(val, tmp_path, is_released):
    store = wb.tokenize(wb.Corpus.from_texts(TEXTS), "bytes", tmp_path / "store")
    run = wb.train(wb.Batches(store, seq_len=16, batch_size=4), tmp_path / "run", steps=2, model=CONFIG)
    before = wb.generate(run, "1"), wb.evaluate(run, val).scores
    if is_released:
        as_released(run, wb.Transformer(CONFIG))

    def overwrite_and_use(tokenizer):
        wb.tokenize(wb.Corpus.from_texts(["other text"]), tokenizer, tmp_path / "store", overwrite=True)
        return wb.generate(run.path, "1"), wb.evaluate(run.path, val).scores

    assert overwrite_and_use("bytes") == before
    other = wb.load_tokenizer("bytes").with_special_tokens(["<new>"])
    if is_released:
        with pytest.raises(wb.WorkbenchError, match="no copy of its tokenizer"):
            overwrite_and_use(other)
        assert wb.generate(wb.load_model(run.path), "1", tokenizer="bytes", seq_len=16) == before[0]
    else:
        assert overwrite_and_use(other) == before


# Mixtures of experts


def test_the_gradient_of_a_mixture_of_experts_is_that_of_its_own_loss(batches):
    model = mixtral(2.0)
    trainer = Trainer(TrainingPlan(batches=batches, steps=1, model=model, clip=None), World())
    batch = batches[0].map(torch.from_numpy)
    result = trainer.step(0, batch)
    theirs = model(batch.inputs, labels=batch.targets, shift_labels=batch.targets, output_router_logits=True)
    theirs.loss.backward()
    for ours, weight in zip(trainer.model.parameters(), model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, weight.grad)
    logged = result.losses(by_source=False)
    assert logged["balancing_loss"] == pytest.approx(theirs.aux_loss.item())
    assert logged["loss"] == pytest.approx((theirs.loss - 2 * theirs.aux_loss).item(), abs=1e-5)


def test_the_balancing_loss_leaves_out_padding_and_keeps_the_mask(batches):
    model = mixtral(initializer_range=0.3)
    batch = batches.replace(packing="documents", isolate_documents=True, seq_len=28)[0].map(torch.from_numpy)
    is_padding = batch.targets == -100
    assert is_padding.any()
    losses, balancing = losses_with_balancing(model, batch)
    expected = nn.functional.cross_entropy(logits(model, batch).transpose(1, 2), batch.targets, reduction="none")
    torch.testing.assert_close(losses, expected)
    other_padding = wb.Batch(batch.inputs.masked_fill(is_padding, 7), batch.targets, batch.positions, batch.segments)
    torch.testing.assert_close(losses_with_balancing(model, other_padding)[1], balancing)


def test_the_balancing_loss_is_trained_on_and_logged_apart(batches, tmp_path):
    options = {"steps": 2, "micro_batch_size": 2}
    isolated = batches.replace(isolate_documents=True)
    without, weighted = (wb.train(isolated, tmp_path / str(n), model=mixtral(n), **options) for n in (0.0, 1000.0))
    assert not torch.equal(weights_of(wb.load_model(without)), weights_of(wb.load_model(weighted)))
    assert weighted.metrics["loss"][0] == without.metrics["loss"][0]
    assert np.allclose(weighted.metrics["balancing_loss"], 2, atol=0.2)  # an even load gives the experts of a token
    as_released(weighted, mixtral(1000.0))
    with pytest.raises(wb.WorkbenchError, match="without their balancing loss"):
        wb.train(isolated, weighted.path, model=mixtral(1000.0), **options)


# Masks


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (qwen3_next, "leaks across documents"),
        (
            partial(stock, "Lfm2ForCausalLM", num_hidden_layers=2, layer_types=["conv", "full_attention"]),
            "leaks across",
        ),
        (partial(stock, "MambaForCausalLM"), "cannot be told which tokens"),
    ],
)
def test_a_model_that_cannot_isolate_documents_is_refused(batches, tmp_path, make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.train(batches.replace(isolate_documents=True), tmp_path / "run", steps=1, model=make())
    assert wb.train(batches, tmp_path / "run", steps=1, model=make()).status == "finished"


def test_a_sliding_window_that_the_mask_replaces_is_pointed_out(batches, tmp_path):
    model = stock("MistralForCausalLM", sliding_window=4)
    wb.train(batches, tmp_path / "plain", steps=1, model=model)
    with pytest.warns(wb.WorkbenchWarning, match="sliding window"):
        wb.train(batches.replace(isolate_documents=True), tmp_path / "isolated", steps=1, model=model)


# torch.compile


def test_a_compiled_model_is_the_model_with_compile_switched_on(batches, val, tmp_path, monkeypatch):
    graphs = []

    def backend(graph, example):  # stands in for inductor, whose C++ build takes a minute
        graphs.append(graph)
        return graph.forward

    compile_ = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_(function, backend=backend))
    model = wb.Transformer(CONFIG)
    plain = wb.train(batches, tmp_path / "plain", steps=2, model=model, val=val)
    for name, choice in {"module": torch.compile(model), "function": lambda: torch.compile(Subclass(257))}.items():
        torch.compiler.reset()
        graphs.clear()
        run = wb.train(batches, tmp_path / name, steps=2, model=choice, val=val)
        assert len(graphs) == 1 and run.about["optimizer"] == "muon"
        assert torch.equal(weights_of(wb.load_model(run, model=choice)), weights_of(wb.load_model(plain)))
    run = wb.open_run(tmp_path / "module")
    assert json.dumps(run.recipe) == json.dumps(plain.recipe) and type(wb.load_model(run)) is wb.Transformer
    torch.compiler.reset()
