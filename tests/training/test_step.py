import json
import shutil
import warnings
import weakref
from dataclasses import replace
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import mypkg as wb
from mypkg.runs.run import checkpoint_path
from mypkg.training.devices import World
from mypkg.training.losses import ModelWithLoss, scored_places
from mypkg.training.models import token_losses
from mypkg.training.plan import TrainingPlan
from mypkg.training.step import Trainer
from tests.training.test_loop import TINY, assert_identical, in_memory, stop_at

pytestmark = pytest.mark.filterwarnings("ignore:.*special token:mypkg.core.errors.WorkbenchWarning")

PARAGRAPHS = [text[:70] for text in topics["specialnames"].split("\n\n") if len(text) > 10]
WIDE = wb.ModelConfig(layers=1, width=128, heads=2)


@pytest.fixture(scope="module")
def batches():
    return wb.Batches(in_memory(PARAGRAPHS[9:]), seq_len=32, batch_size=4)


@pytest.fixture(scope="module")
def val():
    return in_memory(PARAGRAPHS[:9], "val")


# The loss


@pytest.mark.parametrize("few_sizes", [False, True])
@pytest.mark.parametrize("share", [0, 0.15, 0.9, 1])
@pytest.mark.parametrize("style", ["modern", "classic"])
def test_the_loss_in_pieces_has_the_gradients_of_plain_cross_entropy(style, share, few_sizes):
    torch.manual_seed(0)
    model = wb.Transformer(wb.ModelConfig(layers=1, width=16, heads=2, style=style).fitted(4001, 100))
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.3)
    inputs, targets = torch.randint(4001, (2, 6, 100))
    batch = wb.Batch(inputs, targets.masked_fill(torch.rand(6, 100) >= share, -100))
    places = scored_places(batch.targets.numpy(), few_sizes=few_sizes)

    found = ModelWithLoss(model)(batch, None if places is None else torch.from_numpy(places))
    plain = token_losses(model, batch)
    torch.testing.assert_close(found.row_nats, plain.sum(1))
    ours, theirs = (torch.autograd.grad(total / 600, list(model.parameters())) for total in (found.total, plain.sum()))
    torch.testing.assert_close(ours, theirs, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("is_global", [False, True])
def test_a_hook_on_the_head_counts_from_the_step_after_it_is_added(batches, is_global):
    trainer = Trainer(TrainingPlan(batches=batches, steps=2, model=TINY), World())
    trainer.step(0, batches[0])
    head = trainer.model.head
    register = nn.modules.module.register_module_forward_hook if is_global else head.register_forward_hook
    with register(lambda module, inputs, logits: 0 * logits if module is head else None):
        result = trainer.step(1, batches[1])
    assert result.losses(by_source=False)["loss"] == pytest.approx(np.log(batches.vocab_size))


def test_the_model_can_still_be_traced_exported_and_differentiated_forwards(tmp_path):
    model = wb.Transformer(TINY.fitted(50, 8))
    nn.init.normal_(model.head.weight)
    inputs = torch.arange(8)[None]
    torch.export.export(model, (inputs,)).module()(inputs).sum().backward()
    with warnings.catch_warnings(action="ignore"):  # torch.jit is deprecated
        torch.jit.trace(model, inputs).save(str(tmp_path / "traced.pt"))
        torch.testing.assert_close(torch.jit.load(tmp_path / "traced.pt")(inputs), model(inputs))

        def total(table):
            return torch.func.functional_call(model, {"tokens.weight": table}, inputs).sum()

        table = model.tokens.weight.detach()
        direction = torch.randn_like(table)
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            _, slope = torch.func.jvp(total, (table,), (direction,))
    torch.testing.assert_close(slope, (torch.func.grad(total)(table) * direction).sum(), rtol=1e-3, atol=1e-3)


# Compiling


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that are compiled. A graph break is an error."""
    found = []
    compile_ = torch.compile

    def backend(graph, example):  # stands in for inductor, whose C++ build takes a minute
        found.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda call, **how: compile_(call, **how, backend=backend, fullgraph=True))
    yield found
    torch.compiler.reset()


@pytest.mark.parametrize(
    "changes",
    [
        {"isolate_documents": True},
        {"objective": wb.MLM()},
        {"objective": wb.FIM()},
        {"objective": wb.UL2()},
        {"objective": wb.MLM(), "packing": "documents"},
    ],
    ids=str,
)
def test_model_head_and_loss_compile_without_a_break_for_each_objective(batches, val, changes, graphs, tmp_path):
    batches = batches.replace(**changes)
    compiled = wb.train(batches, tmp_path / "compiled", steps=8, model=TINY, val=val, compile=True)
    assert 1 <= len(graphs) <= 3
    assert all("softmax" in graph.print_readable(print_output=False) for graph in graphs)
    eager = wb.train(batches, tmp_path / "eager", steps=8, model=TINY, val=val)
    np.testing.assert_allclose(compiled.row_losses, eager.row_losses, rtol=1e-4)


def test_many_pieces_compile_as_one_operation_with_the_same_result(batches, graphs, tmp_path):
    options = {"batches": batches.replace(batch_size=48), "steps": 2, "model": replace(TINY, vocab_size=4001)}
    assert_identical(
        wb.train(path=tmp_path / "compiled", compile=True, **options), wb.train(path=tmp_path / "eager", **options)
    )
    [graph] = graphs
    assert "head_losses_and_gradients" in graph.print_readable(print_output=False)


def test_ten_variants_are_all_compiled_for_fixed_shapes(batches, val, graphs, tmp_path):
    models = [wb.ModelConfig(layers=1, width=4 * size, heads=1, style="classic") for size in range(1, 11)]
    variants = {str(model.width): {"batches": batches, "model": model} for model in models}
    wb.ablate(variants, tmp_path, steps=1, val=val, seeds=1, compile=True)
    assert len(graphs) == 10
    assert not any("Sym(" in graph.print_readable(print_output=False) for graph in graphs)


def llama(vocab_size):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=vocab_size, **sizes))


def test_a_run_gives_llama_no_mask_for_isolated_documents_when_it_scores_either(batches, val, tmp_path, monkeypatch):
    monkeypatch.setattr("mypkg.training.models._full_mask", lambda batch: pytest.fail("A full mask was built."))
    run = wb.train(batches.replace(isolate_documents=True), tmp_path, steps=1, model=llama, val=val)
    assert run.metrics["val_loss"].notna().all()


def test_a_model_of_transformers_compiles_with_its_loss(batches, graphs, tmp_path):
    wb.train(batches, tmp_path, steps=2, model=llama, compile=True)
    [graph] = graphs
    assert "cross_entropy" in graph.code


# Running out of memory


class Cramped(nn.Module):
    """Has memory for two rows. A failed pass must be let go before the next."""

    activations = None

    def __init__(self, vocab_size):
        super().__init__()
        self.table = nn.Embedding(vocab_size, vocab_size)

    def forward(self, inputs):
        assert Cramped.activations is None or Cramped.activations() is None
        logits = self.table(inputs)
        if len(inputs) > 2:
            Cramped.activations = weakref.ref(logits)
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return logits


@pytest.mark.parametrize("asked", [None, 7])
def test_a_smaller_micro_batch_is_chosen_and_said(batches, asked, tmp_path):
    options = {"batches": batches.replace(batch_size=8), "steps": 3, "model": Cramped, "version": 1}
    with pytest.warns(wb.WorkbenchWarning, match="ran out of memory") as caught:
        run = wb.train(path=tmp_path / "chosen", micro_batch_size=asked, **options)
    assert len(caught) == 2 and "micro_batch_size=2" in str(caught[-1].message)
    assert_identical(run, wb.train(path=tmp_path / "given", micro_batch_size=2, **options), Cramped)


def test_a_failure_in_the_backward_pass_leaves_no_gradient_behind(batches, tmp_path, monkeypatch):
    whole = wb.train(batches, tmp_path / "whole", steps=3, model=TINY, micro_batch_size=2)
    backward = torch.Tensor.backward
    calls = []

    def fails_once(tensor):
        backward(tensor)
        calls.append(1)
        if len(calls) == 1:
            raise RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")

    monkeypatch.setattr(torch.Tensor, "backward", fails_once)
    with pytest.warns(wb.WorkbenchWarning, match="micro_batch_size=2"):
        assert_identical(wb.train(batches, tmp_path / "retried", steps=3, model=TINY), whole)


def test_when_one_row_does_not_fit_the_error_holds_no_activations(batches, tmp_path, monkeypatch):
    def never(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(torch.Tensor, "backward", never)
    with pytest.warns(wb.WorkbenchWarning), pytest.raises(wb.WorkbenchError, match="one row of 32 tokens") as caught:
        wb.train(batches, tmp_path, steps=1, model=TINY)
    assert caught.value.__context__ is None


# Precision


class Products(TorchDispatchMode):
    """Notes the types of the model's products, and of Muon's."""

    def __init__(self):
        super().__init__()
        self.model = set()
        self.muon = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.mm.default and args[0].shape[0] == 4 * 32:  # a training batch
            self.model.add(args[0].dtype)
        if function is torch.ops.aten.baddbmm.default:
            self.muon.add(args[0].dtype)
        return function(*args, **(kwargs or {}))


def set_hardware(monkeypatch, has_bfloat16):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bfloat16)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: True, raising=False)


def hooked(vocab_size):
    model = wb.Transformer(WIDE.fitted(vocab_size, 32))
    model.blocks[0].up.register_forward_hook(lambda module, inputs, output: output.detach().numpy().max() and None)
    return model


@pytest.mark.parametrize(
    ("hardware", "options", "expected"),
    [
        (True, {"model": WIDE}, "bfloat16"),
        (False, {"model": WIDE}, "float32"),
        (True, {"model": WIDE, "precision": "float32"}, "float32"),
        (True, {"model": TINY}, "float32"),
        (True, {"model": hooked}, "float32"),
        (False, {"model": TINY, "precision": "bfloat16"}, "bfloat16"),
    ],
)
def test_a_cpu_uses_bfloat16_only_where_it_has_it(batches, hardware, options, expected, tmp_path, monkeypatch):
    set_hardware(monkeypatch, hardware)
    with Products() as products:
        run = wb.train(batches, tmp_path, steps=1, **options)
    assert products.model == products.muon == {getattr(torch, expected)}
    assert run.about["precision"] == expected


def test_in_bfloat16_on_a_cpu_a_run_resumes_exactly_and_scores_as_its_model_does(batches, val, tmp_path, monkeypatch):
    set_hardware(monkeypatch, True)
    options = {"steps": 3, "model": WIDE, "val": val}
    path = tmp_path / "resumed"
    assert wb.train(batches, path, callback=stop_at(1, path), **options).status == "stopped"
    run = wb.train(batches, path, **options)
    assert_identical(run, wb.train(batches, tmp_path / "whole", **options))
    assert wb.evaluate(wb.load_model(run), val, seq_len=32).loss == run.metrics["val_loss"].iloc[-1]


@pytest.mark.parametrize("recorded", [True, False])
def test_a_run_that_began_in_float32_stays_in_it(batches, recorded, tmp_path, monkeypatch):
    set_hardware(monkeypatch, False)
    path = tmp_path / "resumed"
    whole = wb.train(batches, tmp_path / "whole", steps=3, model=WIDE)
    about = wb.train(batches, path, steps=3, model=WIDE, callback=stop_at(1, path)).about
    if not recorded:  # as in release 0.1
        (path / "about.json").write_text(json.dumps({key: about[key] for key in about if "precision" not in key}))
    set_hardware(monkeypatch, True)
    assert_identical(wb.train(batches, path, steps=3, model=WIDE), whole)


class Flash(nn.Module):
    """Takes only 16 bits, as flash attention does."""

    def __init__(self, vocab_size):
        super().__init__()
        self.table = nn.Embedding(vocab_size, 8)
        self.head = nn.Linear(8, vocab_size)

    def forward(self, inputs):
        logits = self.head(self.table(inputs))
        if logits.dtype != torch.bfloat16:
            raise RuntimeError("FlashAttention only support fp16 and bf16 data type")
        return logits


def test_a_model_that_needs_bfloat16_is_checked_scored_and_reused_in_it(batches, val, tmp_path):
    options = {"steps": 2, "model": Flash, "val": val, "precision": "bfloat16"}
    run = wb.train(batches, tmp_path, **options)
    logged = run.metrics["val_loss"].iloc[-1]
    assert wb.train(batches, tmp_path, **options) == run
    assert wb.evaluate(run, val, model=Flash).loss == logged
    assert wb.evaluate(wb.load_model(run, model=Flash), val, seq_len=32, precision="bfloat16").loss == logged
    assert isinstance(wb.generate(run, "a", model=Flash, max_tokens=2), str)
    losses = wb.explain_step(run, 0, checkpoint=0, model=Flash).losses
    np.testing.assert_allclose(losses.mean(1), run.row_losses[0], rtol=1e-5)


# What is logged and kept


def test_utilisation_is_logged_only_where_the_peak_is_known(batches, tmp_path, monkeypatch):
    assert "utilisation" not in wb.train(batches, tmp_path / "unknown", steps=1, model=TINY).metrics
    monkeypatch.setattr("mypkg.training.recorder.peak_flops", lambda device, precision: 1e12)
    run = wb.train(batches, tmp_path / "known", steps=2, model=TINY)
    per_token = 6 * (12 * 16 * 16 + 16 * batches.vocab_size) + 12 * 16 * 32
    np.testing.assert_allclose(run.metrics["utilisation"], run.metrics["tokens_per_second"] * per_token / 1e12)


def test_without_optimizer_state_every_checkpoint_loads_and_damage_is_mended(batches, val, tmp_path):
    options = {"steps": 10, "model": TINY, "val": val}
    full = wb.train(batches, tmp_path / "full", **options)
    path = tmp_path / "slim"
    options["keep_optimizer"] = False
    assert wb.train(batches, path, callback=stop_at(4, path), **options).status == "stopped"
    slim = wb.train(batches, path, **options)
    assert_identical(slim, full)
    assert slim.first_weights == full.first_weights
    for step in full.checkpoints:
        weights = (wb.load_model(run, checkpoint=step).state_dict() for run in (slim, full))
        torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert checkpoint_path(path, 10).stat().st_size < checkpoint_path(full.path, 10).stat().st_size / 2

    steps = []
    options["callback"] = lambda metrics: steps.append(metrics["step"])
    wb.train(batches, path, **options)
    (path / "about.json").unlink()
    assert_identical(wb.train(batches, path, **options), full)
    assert steps == []

    shutil.copy(path / "about.json", checkpoint_path(path, 10))
    with pytest.warns(wb.WorkbenchWarning, match="damaged"):
        assert_identical(wb.train(batches, path, **options), full)
    assert steps == list(range(10))
