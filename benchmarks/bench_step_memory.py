"""How much memory does one step add, beside the same call on release 0.1? Linux only.

The model has one layer of width 128 and GPT-2's vocabulary, and the batch is one row of 16,384 positions. The figure is
the peak of a whole call of `train`, with its weights, optimizer and checkpoints, above a process that has loaded torch.
"""

from collections.abc import Iterator

from benchmarks.harness import Bench, Result
from benchmarks.release import CHECKOUT, release_folder, run_program

PROGRAM = """
import json, re, sys, tempfile
import numpy as np
import mypkg as wb

def megabytes(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6

def step(seq_len, width):
    batches = wb.Batches(store, seq_len=seq_len, batch_size=1, isolate_documents=bool(int(sys.argv[1])))
    with tempfile.TemporaryDirectory() as folder:
        wb.train(batches, folder + "/run", steps=1, model=wb.ModelConfig(layers=1, width=width, heads=4))

tokenizer = wb.load_tokenizer("gpt2")
random = np.random.default_rng(0)
lengths = random.integers(100, 2000, 50)
store = wb.TokenStore.from_ids([[*random.integers(50_000, size=n), tokenizer.eos_id] for n in lengths], tokenizer)
step(16, 8)
before = megabytes("VmRSS")
open("/proc/self/clear_refs", "w").write("5")  # forgets the peak so far
step(16_384, 128)
print(json.dumps(megabytes("VmHWM") - before))
"""


def run(bench: Bench) -> Iterator[Result]:
    packages = (CHECKOUT, release_folder(bench.scratch))
    plain = [run_program(PROGRAM, 0, package=package, cwd=bench.scratch) for package in packages]
    isolated = [run_program(PROGRAM, 1, package=package, cwd=bench.scratch) for package in packages]
    more = [with_it - without for with_it, without in zip(isolated, plain, strict=True)]
    for job, (ours, theirs), target in (
        ("Memory that a step on 16,384 positions adds", plain, "under 600 MB"),
        ("What isolating its documents adds to that", more, "under 200 MB"),
    ):
        yield Result(job, f"{ours:,.0f} MB", f"release 0.1: {theirs:,.0f} MB", ours / theirs, target)
