"""Times `wb.train` and the plain loop on the same ids, batch and micro-batch."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

import mypkg as wb
from tools.gpu_check import plain_loop
from tools.gpu_check.checks import Setup, stopping_after
from tools.gpu_check.plain_loop import Workload

GPT2_VOCAB_SIZE = 50_257
_ROOMY_BYTES = 20e9  # with less, the plain loop's logits may not fit at 16 rows


def workload(setup: Setup) -> Workload:
    if not setup.is_cuda:
        sizes = {"seq_len": 32, "batch_size": 4, "micro_batch_size": 2, "warm_steps": 2, "timed_steps": 3}
        return Workload(layers=1, width=32, heads=2, vocab_size=257, precision="float32", **sizes)
    preset = wb.ModelConfig.preset("gpt2")
    rows = 16 if torch.cuda.get_device_properties(wb.get_device(setup.device)).total_memory > _ROOMY_BYTES else 4
    sizes = {"seq_len": 1024, "batch_size": 4 * rows, "micro_batch_size": rows, "warm_steps": 4, "timed_steps": 16}
    return Workload(preset.layers, preset.width, preset.heads, GPT2_VOCAB_SIZE, precision="bfloat16", **sizes)


def random_ids(work: Workload) -> NDArray[np.uint16]:
    ids = np.random.default_rng(0).integers(work.vocab_size, size=2 * work.timed_tokens, dtype=np.uint16)
    ids[0] = work.vocab_size - 1  # without a tokenizer, the largest id sets the size of the vocabulary
    return ids


def plain(setup: Setup) -> float:
    """Tokens a second of the plain loop."""
    work = workload(setup)
    return plain_loop.tokens_per_second(work, random_ids(work), wb.get_device(setup.device))


def ours(setup: Setup, preset: str) -> float:
    """Tokens a second of `wb.train`, by the clock, with its loader, its statistics and its logs."""
    work = workload(setup)
    device = wb.get_device(setup.device)
    path = setup.new_path()
    first = work.warm_steps - 1
    last = first + work.timed_steps
    stop = stopping_after(last, path)
    times = []

    def callback(metrics: dict[str, float]) -> None:
        if metrics["step"] in (first, last):
            times.append(plain_loop.now(device))
        stop(metrics)

    store = wb.TokenStore.from_ids([random_ids(work)])
    with warnings.catch_warnings(record=True, action="always") as caught:
        wb.train(
            wb.Batches(store, seq_len=work.seq_len, batch_size=work.batch_size),
            path,
            model=replace(wb.ModelConfig.preset(preset), layers=work.layers, width=work.width, heads=work.heads),
            steps=10 * last,  # with the next line, no checkpoint is due before it stops
            checkpoint_every=10 * last,
            micro_batch_size=work.micro_batch_size,
            precision=work.precision,
            compile=True,
            device=device,
            callback=callback,
            progress=False,
        )
    if any("micro_batch_size" in str(each.message) for each in caught):
        raise MemoryError("It had to take a smaller micro-batch than the plain loop.")
    return work.timed_tokens / (times[1] - times[0])
