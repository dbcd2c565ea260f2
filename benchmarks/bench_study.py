"""How soon does a default study give its verdict on a CPU, beside the same call on release 0.1?

Two variants, three seeds and 120 steps of 16 x 128, with a vocabulary of 2,048. The clock runs from the call of
`ablate` to the verdict, in a new process, so it counts the import of torch and the start of the workers. The release
scores only the first 131,072 bytes of held-out text, so there is no more than that. WORKBENCH_BENCH_MODELS=nano
leaves out "micro", which takes over twenty minutes.
"""

import json
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

import mypkg as wb
from benchmarks.harness import Bench, Result
from benchmarks.release import CHECKOUT, release_folder, run_program
from mypkg.training.utilisation import count_flops

TARGETS = {"nano": 2.5, "micro": 3}
HELD_OUT_BYTES = 131_072

# The release makes the stores, so that both sides open them.
PREPARE = """
import json, sys
import mypkg as wb

rest, held_out = wb.read(sys.argv[1]).split(0.02)
texts = []
room = int(sys.argv[2])
for document in held_out:
    if len(document.text.encode()) < room:
        texts.append(document.text)
        room -= len(document.text.encode()) + 1
tokenizer = wb.train_tokenizer(rest, vocab_size=2048)
wb.tokenize(rest, tokenizer, "all")
wb.tokenize(rest.filter(wb.Length(5000)), tokenizer, "long")
wb.tokenize(wb.Corpus.from_texts(texts), tokenizer, "val")
print(json.dumps(len(texts)))
"""

STUDY = """
import json, sys, time
import mypkg as wb

variants = {name: wb.Batches(wb.open_tokens(name), seq_len=128, batch_size=16) for name in ("all", "long")}
val = wb.open_tokens("val")
began = time.perf_counter()
study = wb.ablate(variants, sys.argv[1], steps=120, val=val, model=sys.argv[2])
study.verdict("all", "long")
print(json.dumps(time.perf_counter() - began))
"""


def matrix_peak(precision: str, threads: int) -> float:
    """The most operations a second that large products reach here."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    matrix = torch.randn(1024, 1024).to(getattr(torch, precision))
    times = []
    for _ in range(30):
        began = time.perf_counter()
        torch.mm(matrix, matrix)
        times.append(time.perf_counter() - began)
    torch.set_num_threads(before)
    return 2 * len(matrix) ** 3 / min(times)


def share_of_peak(study: wb.Study, model: str) -> Result:
    runs = [run for by_seed in study.runs.values() for run in by_seed.values()]
    about = runs[0].about
    threads = max(json.loads((study.path / "study.json").read_text())["threads"]["runs"].values())
    flops = count_flops(wb.load_model(runs[0]), about["seq_len"])
    assert flops is not None
    speed = float(np.median([run.metrics["tokens_per_second"].median() for run in runs]))
    reached = speed * flops.of_step(1, 1)
    peak = matrix_peak(about["precision"], threads)
    ours = f"{reached / 1e9:.0f} GFLOP/s in {about['precision']}, {speed:,.0f} tokens/s on {threads} thread(s)"
    return Result(f'A step of "{model}", without Muon\'s products', ours, f"peak: {peak / 1e9:.0f}", reached / peak)


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def compare(model: str, folder: Path, release: Path) -> Iterator[Result]:
    paths = [folder / f"{model}-ours", folder / f"{model}-release"]
    our_seconds = run_program(STUDY, paths[0], model, package=CHECKOUT, cwd=folder)
    their_seconds = run_program(STUDY, paths[1], model, package=release, cwd=folder)
    ours, theirs = map(wb.open_study, paths)
    times = f"{our_seconds:.0f} s", f"release 0.1: {their_seconds:.0f} s"
    yield Result(f'A study of six "{model}" runs', *times, their_seconds / our_seconds, f"at least {TARGETS[model]}")

    our_bits, their_bits = (study.table()["mean"] for study in (ours, theirs))
    furthest = (our_bits / their_bits - 1).abs().max()
    bits = (" and ".join(f"{value:.4f}" for value in each) for each in (our_bits, their_bits))
    yield Result("Its held-out bits per byte, and the larger gap in percent", *bits, 100 * furthest, "at most 0.5")

    sizes = [megabytes(path) for path in paths]
    yield Result("Its folder", f"{sizes[0]:.0f} MB", f"{sizes[1]:.0f} MB", sizes[0] / sizes[1])
    yield share_of_peak(ours, model)


def run(bench: Bench) -> Iterator[Result]:
    folder = bench.scratch / "study"
    folder.mkdir()
    release = release_folder(bench.scratch)
    corpus = bench.corpora.get("manuals") or bench.corpora["prose"]
    run_program(PREPARE, corpus, HELD_OUT_BYTES, package=release, cwd=folder)
    for package in (release, CHECKOUT):  # numba compiles its kernels once for each installation
        warm_up = STUDY.replace("steps=120", "steps=1, seeds=1")
        run_program(warm_up, f"warm-up-{package.name}", "nano", package=package, cwd=folder)
    for model in os.environ.get("WORKBENCH_BENCH_MODELS", "nano micro").split():
        yield from compare(model, folder, release)
