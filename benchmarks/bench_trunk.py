"""How much time does a shared trunk save, beside a study that trains every run from the start?

Both ask whether to add books to the last fifth of a "nano" run on the manuals: two variants, three seeds, 150 steps of
16 x 128, and the same schedule. The trunk's time is counted.
"""

import time
from collections.abc import Iterator

import mypkg as wb
from benchmarks.harness import Bench, Result

TRUNK_STEPS, STEPS, SEQ_LEN, BATCH_SIZE = 120, 150, 128, 16
RATE = 0.02


def run(bench: Bench) -> Iterator[Result]:
    folder = bench.scratch / "trunk"
    usual = wb.read(bench.corpora.get("manuals") or bench.corpora["prose"])
    candidate = wb.read(bench.corpora.get("books") or bench.corpora["code"])
    candidate, held_out = candidate.split(0.1)
    tokenizer = wb.train_tokenizer([usual, candidate], vocab_size=2048)
    stores = {
        "usual": wb.tokenize(usual, tokenizer, folder / "usual"),
        "candidate": wb.tokenize(candidate, tokenizer, folder / "candidate"),
    }
    base = wb.Batches(stores["usual"], seq_len=SEQ_LEN, batch_size=BATCH_SIZE)
    shares = {"usual": 0.7, "candidate": 0.3}
    options = {"steps": STEPS, "val": held_out, "final_bytes": 0}

    began = time.perf_counter()
    trunk = wb.train(base, folder / "run", steps=TRUNK_STEPS, schedule=wb.Constant(RATE))
    variants = {"without": base, "with": base.replace(data=wb.Mix(stores, weights=shares))}
    shared = wb.ablate(variants, folder / "shared", start=trunk.at(TRUNK_STEPS), **options).verdict(*variants)
    shared_seconds = time.perf_counter() - began

    began = time.perf_counter()
    late = {TRUNK_STEPS * SEQ_LEN * BATCH_SIZE: shares}
    variants["with"] = base.replace(data=wb.Mix(stores, weights={"usual": 1, "candidate": 0}, stages=late))
    schedule = wb.WSD(RATE, total=STEPS, decay=1 - TRUNK_STEPS / STEPS)
    whole = wb.ablate(variants, folder / "whole", schedule=schedule, **options).verdict(*variants)
    whole_seconds = time.perf_counter() - began

    times = f"{shared_seconds:.0f} s", f"each run from the start: {whole_seconds:.0f} s"
    yield Result("A trunk, and six anneals of a fifth of the steps", *times, whole_seconds / shared_seconds)
    found = (f"{each.difference:+.3f} ({each.interval[0]:+.3f} to {each.interval[1]:+.3f})" for each in (shared, whole))
    yield Result("The difference in bits per byte, and its interval", *found, shared.difference / whole.difference)
