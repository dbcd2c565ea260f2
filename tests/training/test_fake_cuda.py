"""What can be proved of a step and of an evaluation on a GPU without one. `fake_gpu` says how, and what is left out."""

import functools
import warnings
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch

import mypkg as wb
from mypkg.training.devices import autocast, to_device
from mypkg.training.evaluation.scores import Evaluator
from tests.training.fake_gpu import CUDA, META, fake_gpu, fake_trainer

# No two of these sizes are alike, so a shape says what a tensor is.
VOCAB_SIZE = 50_257
PADDED = 50_304
SEQ_LEN = 384
WIDTH = 40
ROWS = 4
PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}

# The objective, the options of its batches, and the attention kernel that it should get.
CASES = {
    "causal": (wb.Causal(), {}, "flash"),
    "isolated": (wb.Causal(), {"isolate_documents": True}, "flex"),
    "fim": (wb.FIM(), {}, "flash"),
    "mlm": (wb.MLM(), {}, "flash"),
    "prefix": (wb.PrefixLM(), {}, "flex"),
    "spans": (wb.SpanCorruption(), {}, "flex"),
    "ul2": (wb.UL2(), {}, "flex"),
}
STYLES = ("modern", "classic")


@functools.cache
def store():
    tok = wb.load_tokenizer("bytes")
    texts = (topics["types"] + topics["specialnames"]).split("\n\n")
    return wb.TokenStore.from_ids([[*tok.encode(text), tok.eos_id] for text in texts], tokenizer=tok)


def batches_of(case, rows=ROWS):
    objective, options, _ = CASES[case]
    with warnings.catch_warnings(action="ignore"):  # of the special tokens that are added
        return wb.Batches(store(), objective, seq_len=SEQ_LEN, batch_size=rows, **options)


def config(style, layers=1):
    return wb.ModelConfig(layers=layers, width=WIDTH, heads=2, style=style, vocab_size=VOCAB_SIZE)


def are_logits(shape):
    return len(shape) > 1 and shape[-1] in (VOCAB_SIZE, PADDED)


@functools.cache
def step(device, case, style, *, rows=ROWS, **options):
    """The trace of a whole step. All gradients are fetched as ones, so they are clipped."""
    batches = batches_of(case, rows)
    with fake_trainer(device, batches=batches, model=config(style), **options) as (trainer, recorder):
        trace = recorder.start(are_logits)
        result = trainer.step(0, batches[0])
    assert result.is_finite and result.grad_norm > 1
    return trace


@functools.cache
def evaluation(case, style):
    """The trace of an evaluation with every metric of the objective, and its number of batches."""
    batches = batches_of(case)
    evaluator = Evaluator.prepare(store().take(2 * SEQ_LEN), batches)
    sizes = []
    with fake_trainer(CUDA, batches=batches, model=config(style)) as (trainer, recorder):
        trace = recorder.start()
        with autocast(CUDA, trainer.plan.scoring_precision):
            evaluator.measure(trainer.model, CUDA, sizes.append)
    return trace, len(sizes)


def check_types(trace):
    """Products are in bfloat16, as is all between the two of the MLP. Its weights are as wide, but have no rows."""
    products = [each for each in trace.operations if each.name in PRODUCTS]
    assert {made.dtype for each in products for made in each.inputs} == {torch.bfloat16}
    in_mlp = {made.dtype for _, made in trace.made() if made.shape[1:] == (SEQ_LEN, 4 * WIDTH)}
    assert in_mlp == {torch.bfloat16}


def check_shapes(trace):
    """The head's products have the padded width, and nothing has a number for each pair of positions."""
    sizes = {size for each in trace.operations if each.name in PRODUCTS for made in each.inputs for size in made.shape}
    assert PADDED in sizes and VOCAB_SIZE not in sizes
    assert not [name for name, made in trace.made() if made.shape.count(SEQ_LEN) > 1]
    assert "dense" not in trace.attention


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("case", CASES)
class TestEachObjective:
    """A tensor on the wrong device raises in any of these."""

    @pytest.mark.parametrize("device", [CUDA, META], ids=str)
    def test_a_step_waits_once(self, device, case, style):
        assert step(device, case, style).waits == ["a copy to the host"]

    @pytest.mark.parametrize("device", [CUDA, META], ids=str)
    def test_a_step_pads_the_head_and_makes_no_dense_mask(self, device, case, style):
        trace = step(device, case, style)
        check_shapes(trace)
        assert trace.attention == [CASES[case][2]]

    def test_a_step_computes_in_bfloat16(self, case, style):
        check_types(step(CUDA, case, style))


@pytest.mark.parametrize("style", STYLES)
def test_micro_batches_add_no_wait(style):
    trace = step(CUDA, "ul2", style, micro_batch_size=2)
    assert len(trace.attention) == 2 and len(trace.waits) == 1


@pytest.mark.parametrize(("case", "style"), [("causal", "classic"), *((case, "modern") for case in CASES)])
def test_an_evaluation_is_padded_and_in_bfloat16_and_waits_only_for_its_results(case, style):
    trace, n_batches = evaluation(case, style)
    check_types(trace)
    check_shapes(trace)
    results = 1 if case == "causal" else 2  # the losses, and the guesses for an accuracy
    assert set(trace.waits) == {"a copy to the host"} and len(trace.waits) <= results * n_batches


def test_the_memory_of_the_logits_does_not_grow_with_the_batch():
    """This needs the meta device, since it is autograd that might keep them."""
    small, large = (step(META, "causal", "modern", rows=rows).peak_bytes for rows in (32, 170))
    piece = 2**28 * 4  # its logits in float32; those of 170 rows take 13 GB, as do those of 64 x 1,024 tokens
    assert piece / 2 < small == large <= 3 * piece


@pytest.mark.parametrize("style", STYLES)
def test_the_kernels_for_gradient_statistics_and_clipping_do_not_grow_with_the_model(style):
    def after_backward(layers):
        batches = batches_of("causal")
        with fake_trainer(CUDA, batches=batches, model=config(style, layers)) as (trainer, recorder):
            trainer.optimizer.step = lambda: None
            trace = recorder.start()
            trainer.step(0, batches[0])
        names = [each.name for each in trace.operations if not each.is_view]
        return names[names.index("backward") :]

    kernels = after_backward(1)
    assert after_backward(3) == kernels and any("mul" in name for name in kernels)


@pytest.mark.parametrize("case", ["isolated", "mlm", "ul2"])
def test_a_step_needs_nothing_that_mps_is_known_to_lack(case):
    """MPS has no float64 and no FlexAttention, and no `index_copy` in torch 2.6."""
    trace = step(META, case, "modern", has_flex=False)
    assert not [name for name, made in trace.made() if name.startswith("index_copy") or made.dtype == torch.float64]


WAITS = {
    "item": lambda x: x.sum().item(),
    "bool": lambda x: bool(x.any()),
    "cpu": lambda x: x.cpu(),
    "nonzero": lambda x: x.nonzero(),
    "mask": lambda x: x[x > 0],
    "copy": lambda x: torch.ones(3).to(CUDA),
    "unpinned copy": lambda x: torch.ones(3).to(CUDA, non_blocking=True),
    "literal": lambda x: torch.tensor([1.0], device=CUDA),
}


@pytest.mark.parametrize("kind", WAITS)
def test_the_fake_gpu_notices_each_kind_of_wait(kind):
    with fake_gpu(CUDA) as recorder:
        array = np.ones(3)
        x = to_device(array, CUDA)
        assert not recorder.trace.waits
        WAITS[kind](x)
    assert len(recorder.trace.waits) == 1


def test_the_fake_gpu_notices_a_wrong_device_and_has_cudas_autocast():
    with fake_gpu(CUDA), autocast(CUDA, "bfloat16"):
        x = torch.ones(3, 3, device=CUDA)
        assert ((x @ x).dtype, (x @ x).square().dtype) == (torch.bfloat16, torch.float32)
        with pytest.raises(AssertionError, match="two devices"):
            x + torch.arange(3)
