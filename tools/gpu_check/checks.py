"""Trains and evaluates small models on a device, and compares each result with that of the CPU in float32."""

import gc
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import ArrayLike

import mypkg as wb
from mypkg.model.flex import FlexMask, can_use_flex
from mypkg.model.pieces import PiecewiseMask
from mypkg.training.devices import has_bfloat16
from tools.gpu_check.table import SKIPPED, Row, judged

STEPS = 4  # the first update lets gradients reach every weight, and many more would amplify the rounding
_VOCAB_SIZE = 401  # the bytes and the special tokens of any objective; it is odd, so the head is padded


class Case(NamedTuple):
    objective: wb.Objective
    isolate_documents: bool = False
    style: str = "modern"


CASES = {
    "causal": Case(wb.Causal()),
    "causal, classic": Case(wb.Causal(), style="classic"),
    "isolated documents": Case(wb.Causal(), isolate_documents=True),
    "FIM": Case(wb.FIM()),
    "MLM": Case(wb.MLM()),
    "prefix rows": Case(wb.PrefixLM()),
    "span corruption": Case(wb.SpanCorruption()),
    "UL2": Case(wb.UL2()),
}
ATTENTION_CASES = ("causal", "isolated documents", "MLM", "prefix rows")  # one for each kind of mask


class Limits(NamedTuple):
    """The largest relative errors: of a row's loss or a score, of a weight's gradient, and of its norm."""

    loss: float
    gradient: float
    norm: float


# On a CPU, bfloat16 puts these gradients off by about 0.01, and a mask that is left out by 0.15 or more.
# After a few steps of AdamW in bfloat16, the norms are off by up to 0.04.
LIMITS = {"float32": Limits(1e-3, 1e-2, 1e-2), "bfloat16": Limits(1e-2, 5e-2, 2e-1)}
_SCORE_LIMIT = 2e-5  # for the same weights in float32; a mean over many tokens would hide a fault under a wider one
_LEAST_SHARE = 0.01  # of the largest value; an error counts against no less, since what should be zero is only rounding


def paragraphs(names: list[str]) -> wb.TokenStore:
    """Some of Python's own help texts, cut so that a row holds several documents."""
    tok = wb.load_tokenizer("bytes")
    texts = [text for name in names for text in topics[name].split("\n\n") if text.strip()]
    return wb.TokenStore.from_ids([[*tok.encode(text), tok.eos_id] for text in texts], tokenizer=tok)


def sgd(model: torch.nn.Module) -> torch.optim.Optimizer:
    return torch.optim.SGD(model.parameters(), lr=0.1)


@dataclass(frozen=True)
class Setup:
    """Where the checks run, and at what size. Without a GPU they are only being tried out."""

    device: str
    folder: Path
    layers: int = 2  # in the last layer, what a prefix attends to has no effect on the loss
    width: int = 128
    seq_len: int = 320  # FlexAttention has blocks of 128, so some are full, some are cut and one is padded
    batch_size: int = 4

    @classmethod
    def on(cls, device: str, folder: Path) -> "Setup":
        if device == "cpu":
            return cls(device, folder, width=32, seq_len=64)
        return cls(device, folder)

    @property
    def is_cuda(self) -> bool:
        return self.device != "cpu"

    @property
    def has_bfloat16(self) -> bool:
        return not self.is_cuda or has_bfloat16(wb.get_device(self.device))  # a CPU emulates it, if slowly

    @property
    def fast_precision(self) -> str:
        return "bfloat16" if self.is_cuda and self.has_bfloat16 else "float32"

    def new_path(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def config(self, name: str) -> wb.ModelConfig:
        return wb.ModelConfig(layers=self.layers, width=self.width, heads=2, style=CASES[name].style)

    def train(self, name: str, path: Path | None = None, **options: Any) -> wb.Run:
        """The case `name` on the device, in float32 unless `options` say otherwise."""
        case = CASES[name]
        batches = wb.Batches(
            paragraphs(["types", "specialnames"]),
            case.objective,
            seq_len=self.seq_len,
            batch_size=self.batch_size,
            isolate_documents=case.isolate_documents,
        )
        model = self.config(name)
        defaults = {"steps": STEPS, "model": model, "device": self.device, "precision": "float32", "progress": False}
        return wb.train(batches, path or self.new_path(), **defaults | options)

    def reference(self, name: str, **options: Any) -> wb.Run:
        return self.train(name, device="cpu", **options)

    def probe(self, name: str, **options: Any) -> wb.Run:
        """Plain SGD from large random weights. A new model's are so small that it hardly matters what it attends to."""
        model = wb.Transformer(self.config(name).fitted(_VOCAB_SIZE, self.seq_len))
        generator = torch.Generator().manual_seed(0)
        for weight in model.parameters():
            if weight.ndim == 2:
                torch.nn.init.normal_(weight, std=self.width**-0.5, generator=generator)
        return self.train(name, model=model, optimizer=sgd, steps=2, **options)


def relative_error(found: ArrayLike, expected: ArrayLike) -> float:
    """The largest, or infinity if the two differ in their shapes or in where they have no number."""
    found = np.asarray(found, float)
    expected = np.asarray(expected, float)
    is_number = np.isfinite(expected)
    if found.shape != expected.shape or not is_number.any() or (np.isfinite(found) != is_number).any():
        return np.inf
    size = np.abs(expected[is_number])
    size = np.maximum(size, size.max() * _LEAST_SHARE)
    return float((np.abs(found - expected)[is_number] / size).max())


def weight_changes(run: wb.Run) -> list[torch.Tensor]:
    first = wb.load_model(run, checkpoint=0).parameters()
    last = wb.load_model(run).parameters()
    return [(after - before).detach() for before, after in zip(first, last, strict=True)]


def update_error(run: wb.Run, reference: wb.Run) -> float:
    """How far a weight's change is from the reference's, as a share of that change. This is the largest."""
    expected = weight_changes(reference)
    errors = np.array([(found - each).norm() for found, each in zip(weight_changes(run), expected, strict=True)])
    sizes = np.array([each.norm() for each in expected])
    return float((errors / np.maximum(sizes, sizes.max() * _LEAST_SHARE)).max())


def compared(check: str, run: wb.Run, reference: wb.Run, precision: str) -> Row:
    """Whether the loss of each row and the gradient of each weight agree."""
    if run.about["precision"] != precision:
        return judged(check, False, f"it trained in {run.about['precision']}")
    limits = LIMITS[precision]
    loss = relative_error(run.row_losses, reference.row_losses)
    if run.about["optimizer"] == "own":  # under SGD, the weights have moved by their gradients
        gradient = update_error(run, reference)
        limit = limits.gradient
    else:  # Muon and AdamW blow up the rounding of small gradients, so only the norms can be compared
        gradient = relative_error(run.gradients["norm"], reference.gradients["norm"])
        limit = limits.norm
    detail = f"losses off by {loss:.1e} (limit {limits.loss:.0e}), gradients by {gradient:.1e} ({limit:.0e})"
    return judged(check, loss <= limits.loss and gradient <= limit, detail)


def objective(setup: Setup, name: str, precision: str) -> Row:
    check = f"{name}, {precision}"
    if precision == "bfloat16" and not setup.has_bfloat16:
        return Row(check, SKIPPED, "this GPU has no bfloat16")
    return compared(check, setup.probe(name, precision=precision), setup.probe(name, device="cpu"), precision)


def optimizer(setup: Setup, name: str, precision: str) -> Row:
    """The model's own first weights and its own optimizer."""
    check = f"{name}, default optimizer, {precision}"
    if precision == "bfloat16" and not setup.has_bfloat16:
        return Row(check, SKIPPED, "this GPU has no bfloat16")
    return compared(check, setup.train(name, precision=precision), setup.reference(name), precision)


def flex_attention(setup: Setup) -> Row:
    """Whether masked rows go through FlexAttention. Its fallback gives the same numbers, so no other check can tell."""
    check = "masks use FlexAttention"
    if not can_use_flex(wb.get_device(setup.device), torch.float32, setup.width // 2):
        return Row(check, SKIPPED, "it needs an Ampere GPU or a later one, Triton, a C compiler and Python.h")
    with (
        patch.object(FlexMask, "attend", autospec=True, side_effect=FlexMask.attend) as flex,
        patch.object(PiecewiseMask, "attend", autospec=True, side_effect=PiecewiseMask.attend) as fallback,
    ):
        setup.train("isolated documents", steps=1)
        setup.train("prefix rows", steps=1)
    return judged(
        check, flex.called and not fallback.called, f"{flex.call_count} calls, {fallback.call_count} of the fallback"
    )


def compiled(setup: Setup, name: str) -> Row:
    counters = torch._dynamo.utils.counters
    counters.clear()
    run = setup.probe(name, precision=setup.fast_precision, compile=True)
    graphs = counters["stats"]["unique_graphs"]
    breaks = sum(counters["graph_break"].values())
    row = compared(f"{name}, compiled", run, setup.probe(name, device="cpu"), setup.fast_precision)
    if breaks or not graphs:
        return judged(row.check, False, f"{graphs} graphs with {breaks} breaks; {row.detail}")
    return row


def stopping_after(step: int, path: Path) -> Callable[[dict[str, float]], None]:
    def callback(metrics: dict[str, float]) -> None:
        if metrics["step"] == step:
            wb.open_run(path).stop()

    return callback


def resumed(setup: Setup, name: str) -> Row:
    """Stop halfway, and go on. The last step depends on the optimizer's state as well as on the weights."""
    check = f"{name}, resumed"
    path = setup.new_path()
    first_half = setup.train(name, path, callback=stopping_after(STEPS // 2 - 1, path))
    if first_half.steps_done != STEPS // 2:
        return judged(check, False, f"it stopped after {first_half.steps_done} steps, not {STEPS // 2}")
    return compared(check, setup.train(name, path), setup.reference(name), "float32")


def evaluated(setup: Setup, name: str) -> Row:
    """Scores of the CPU's weights on the device, and the scores that a run on the device logs."""
    val = paragraphs(["if", "for"])
    options = {"val": val, "eval_every": 0}
    reference = setup.probe(name, device="cpu", **options)
    run = setup.probe(name, precision=setup.fast_precision, **options)
    columns = [column for column in reference.metrics if column.startswith("val_") and "accuracy" not in column]
    in_run = relative_error(run.metrics[columns], reference.metrics[columns])

    expected = wb.evaluate(reference, val, device="cpu", progress=False).scores
    found = wb.evaluate(reference, val, device=setup.device, progress=False).scores
    metrics = [metric for metric in expected if "accuracy" not in metric]  # a near tie may go either way
    apart = relative_error([found[metric] for metric in metrics], [expected[metric] for metric in metrics])

    limit = LIMITS[setup.fast_precision].loss
    detail = f"evaluate off by {apart:.1e} (limit {_SCORE_LIMIT:.0e}), a run's scores by {in_run:.1e} ({limit:.0e})"
    return judged(f"{name}, evaluated", apart <= _SCORE_LIMIT and in_run <= limit, detail)


@contextmanager
def noting_waits(setup: Setup) -> Iterator[Callable[[], int]]:
    """Yields a function that says how often the host has waited for the GPU in the block."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        if setup.is_cuda:
            torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lambda: sum("called a synchronizing CUDA operation" in str(each.message) for each in caught)
        finally:
            if setup.is_cuda:
                torch.cuda.set_sync_debug_mode("default")


def waits(setup: Setup, name: str) -> Row:
    """Count from the end of one step to the end of the next, so that the loader and the log are included."""
    check = f"{name}, waits in a step"
    path = setup.new_path()
    stop = stopping_after(STEPS + 1, path)
    totals = []
    with noting_waits(setup) as count:

        def callback(metrics: dict[str, float]) -> None:
            totals.append(count())
            stop(metrics)

        options = {"steps": 100, "checkpoint_every": 100}  # it stops before a checkpoint is due
        setup.train(name, path, precision=setup.fast_precision, micro_batch_size=2, callback=callback, **options)
    most = max(np.diff(totals[1:]))  # the first two steps set things up
    if not setup.is_cuda and not most:
        return Row(check, SKIPPED, "nothing waits for a CPU")
    # The loss must come to the host, so a count of none means that counting does not work.
    return judged(check, most == 1, f"{most} with two micro-batches (it should be 1)")


@contextmanager
def too_little_memory(setup: Setup, job: Callable[[], object]) -> Iterator[None]:
    """Leave the block about half of the memory that `job` takes."""
    if not setup.is_cuda:
        sizes = []
        with torch.autograd.graph.saved_tensors_hooks(lambda each: sizes.append(each.numel()) or each, lambda x: x):
            job()

        def refuse_large(tensor: torch.Tensor) -> torch.Tensor:
            if tensor.numel() > max(sizes) / 2:
                raise torch.OutOfMemoryError("Pretending to be out of memory.")
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(refuse_large, lambda tensor: tensor):
            yield
        return
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    job()
    peak = torch.cuda.max_memory_allocated()
    gc.collect()
    torch.cuda.empty_cache()
    held = torch.cuda.memory_reserved()
    _, capacity = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction((held + peak) / 2 / capacity)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def out_of_memory(setup: Setup) -> Row:
    """With too little memory for its batch, a run must say so and end as it does with enough."""
    check = "out of memory"
    large = replace(setup, batch_size=128 if setup.is_cuda else 8)
    with_enough = setup.new_path()
    with (
        too_little_memory(setup, lambda: large.train("causal", with_enough)),
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        run = large.train("causal")
    if not any("micro_batch_size" in str(each.message) for each in caught):
        return judged(check, False, "no smaller micro-batch was announced")
    return compared(check, run, wb.open_run(with_enough), "float32")
