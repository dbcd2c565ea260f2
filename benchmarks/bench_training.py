"""How soon does the default recipe reach a tuned GPT-2's held-out bits per byte, and what does the loop itself cost?

Both sides have 4 layers of width 128, so the same matrix products for each token, and see the same batches on the CPU.
Times are of training steps, without evaluation. The baseline runs with the best settings of the sweep in
nbs/training/06_plan.ipynb. WORKBENCH_BENCH_SWEEP=1 searches on from there, at the cost of three or more further runs.
"""

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import mypkg as wb
from benchmarks.harness import Bench, Result
from mypkg.training.devices import autocast
from mypkg.training.losses import ModelWithLoss

VOCAB_SIZE, SEQ_LEN, BATCH_SIZE, VAL_BYTES = 4096, 128, 16, 131_072
BASELINE_STEPS = 300
TUNED = (6e-3, 0.6)  # the peak rate, and the share of the steps that warm up
SHARES = (0.2, 0.25, 0.28, 0.33, 0.4, 0.6, 1.0)  # of the baseline's steps


def race(batches: wb.Batches, val: wb.TokenStore, folder: Path, *, sweep: bool, steps: int = BASELINE_STEPS) -> Result:
    def attempt(name: str, steps: int, **recipe: Any) -> tuple[float, float, int]:
        options: dict[str, Any] = {"val": val, "val_bytes": VAL_BYTES, "eval_every": 0, "device": "cpu"}
        run = wb.train(batches, folder / name, steps=steps, **options, **recipe)
        last = run.metrics.iloc[-1]
        return last["val_bits_per_byte"], last["seconds"], run.about["parameters"]

    def baseline(rate: float, warmup: float) -> tuple[float, float, int]:
        schedule = wb.WSD(rate, warmup=round(warmup * steps), total=steps, decay=0.3)
        return attempt(f"gpt2-{rate}-{warmup}", steps, model="nano-classic", optimizer="adamw", schedule=schedule)

    tried = {TUNED: baseline(*TUNED)}
    while True:
        rate, warmup = min(tried, key=tried.__getitem__)
        near = [(rate / 2, warmup), (rate * 2, warmup), (rate, warmup / 2), (rate, min(warmup * 2, 0.6))]
        untried = [setting for setting in near if setting not in tried]
        if not (sweep and untried):
            break
        tried |= {setting: baseline(*setting) for setting in untried}
    (goal, _, peer_size), peer_seconds = tried[rate, warmup], min(seconds for _, seconds, _ in tried.values())
    tuning = f"best of {len(tried)} here" if sweep else "tuned beforehand on the manuals"
    peer = (
        f"{goal:.3f} in {peer_seconds:.1f} s, {steps} steps: GPT-2 blocks, {peer_size / 1e6:.2f}M parameters, "
        f"AdamW with WSD at {rate:g} and {warmup:.0%} warm-up ({tuning})"
    )

    # Each length is a run of its own with its own decay, as the baseline's is.
    for length in sorted({max(1, round(share * steps)) for share in SHARES}):
        bits, seconds, size = attempt(f"default-{length}", length)
        if bits <= goal:
            break
    ours = f"{bits:.3f} in {seconds:.1f} s, {length} steps" + ("" if bits <= goal else " (not reached)")
    ours += f": same depth and width, {size / 1e6:.2f}M parameters because the head is not tied"
    ratio = peer_seconds / seconds if bits <= goal else None
    return Result("Time to a tuned GPT-2's held-out bits per byte", ours, peer, ratio, "at least 3")


def bare_loop(batches: wb.Batches, steps: int, precision: str, *, our_loss: bool) -> tuple[float, float]:
    """The seconds and the last loss of the plainest loop that trains the same model, on batches made beforehand."""
    model = wb.Transformer(wb.ModelConfig.preset("nano").fitted(batches.vocab_size, batches.seq_len))
    with_loss = ModelWithLoss(model)
    optimizer = wb.muon(model)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, wb.WSD(0.02, total=steps, decay=0.4).factor)
    ready = [batches[step].map(torch.from_numpy) for step in range(steps)]
    began = time.perf_counter()
    for batch in ready:
        optimizer.zero_grad()
        with autocast(torch.device("cpu"), precision):
            if our_loss:
                loss = with_loss(batch).total / batch.targets.numel()
            else:
                loss = F.cross_entropy(model(batch.inputs).flatten(0, 1), batch.targets.flatten())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        scheduler.step()
    return time.perf_counter() - began, loss.item()


def overhead(batches: wb.Batches, folder: Path, steps: int = 60, rounds: int = 2) -> Iterator[Result]:
    """Our side is the whole `train` call: set-up, batches, logs, gradient statistics and six checkpoints."""
    ours, same_loss, plain_loss = [], [], []
    for turn in range(rounds):
        began = time.perf_counter()
        run = wb.train(batches, folder / f"loop-{turn}", steps=steps, device="cpu", progress=False)
        ours.append(time.perf_counter() - began)
        for times, our_loss in ((same_loss, True), (plain_loss, False))[: 1 if turn else 2]:
            seconds, loss = bare_loop(batches, steps, run.about["precision"], our_loss=our_loss)
            if abs(loss - run.metrics["loss"].iloc[-1]) > 0.02:
                raise AssertionError(f"The bare loop ends at a loss of {loss}, and ours at {run}.")
            times.append(seconds)
    tokens, seconds = steps * batches.batch_size * batches.seq_len, min(ours)
    for name, times in (("the same loss function", same_loss), ("torch's plain cross-entropy", plain_loss)):
        bare = min(times)
        speeds = f"{tokens / seconds:,.0f} tokens/s", f"bare loop with {name}: {tokens / bare:,.0f} tokens/s"
        yield Result("Time of train() over a bare loop's", *speeds, seconds / bare, "under 1.05")


def run(bench: Bench) -> Iterator[Result]:
    name = "manuals" if "manuals" in bench.corpora else "prose"
    corpus, held_out = wb.read(bench.corpora[name]).split(0.02)
    tokenizer = wb.train_tokenizer(corpus, vocab_size=VOCAB_SIZE)
    folder = bench.scratch / "training"
    store, val = wb.tokenize(corpus, tokenizer, folder / "train"), wb.tokenize(held_out, tokenizer, folder / "val")
    batches = wb.Batches(store, seq_len=SEQ_LEN, batch_size=BATCH_SIZE)
    wb.train(batches, folder / "warm-up", steps=2, device="cpu")  # torch's first optimizer takes seconds to import
    yield race(batches, val, folder, sweep=os.environ.get("WORKBENCH_BENCH_SWEEP") == "1")
    yield from overhead(batches, folder)
