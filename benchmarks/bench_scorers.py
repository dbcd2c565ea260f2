"""A two-label fastText model of DCLM's shape beside the library, on one core; and our own classifier."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import fasttext
import numpy as np

import mypkg as wb
from benchmarks.harness import Bench, Result, seconds
from mypkg.text.scorers.fasttext import one_line

TRAINING_BYTES, SCORED_BYTES = 10_000_000, 30_000_000
SHAPE = {"dim": 100, "bucket": 2_000_000, "wordNgrams": 2}

# Each side first uses a tiny model, so that its code is loaded. Then the peak is reset, which only Linux can do.
MEMORY = r"""
import json, re, sys
side, tiny, model = sys.argv[1:]
def megabytes(name):
    return int(re.search(name + r":\s+(\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
def score(path):
    if side == "ours":
        import mypkg
        mypkg.load_classifier(path)(["some text"] * 1000)
    else:
        import fasttext
        fasttext.load_model(path).predict(["some text"] * 1000)
score(tiny)
before = megabytes("VmRSS")
open("/proc/self/clear_refs", "w").write("5")
score(model)
print(json.dumps([megabytes("VmHWM") - before, megabytes("VmHWM")]))
"""


def _spread(texts: list[str], max_bytes: int) -> list[str]:
    """About `max_bytes` from all over `texts`."""
    return texts[:: max(round(sum(len(text.encode()) for text in texts) / max_bytes), 1)]


def _train_fasttext(path: Path, good: list[str], bad: list[str], shape: dict[str, int]) -> Path:
    lines = [b"__label__hq " + one_line(text) for text in good] + [b"__label__cc " + one_line(text) for text in bad]
    np.random.default_rng(0).shuffle(lines)
    examples = path.with_suffix(".txt")
    examples.write_bytes(b"\n".join(lines) + b"\n")
    # With fewer than ten threads, the library leaves a part of its matrix uninitialised.
    fasttext.train_supervised(str(examples), **shape, lr=1, epoch=3, thread=12, verbose=0).save_model(str(path))
    return path


def _memory(side: str, tiny: Path, model: Path) -> list[float]:
    """The peak MB that loading and using `model` adds to a new process, and the peak of that whole process."""
    output = subprocess.run([sys.executable, "-c", MEMORY, side, tiny, model], check=True, capture_output=True).stdout
    return json.loads(output)


def _fasttext(bench: Bench, good: list[str], bad: list[str], texts: list[str]) -> Iterator[Result]:
    path = _train_fasttext(bench.scratch / "quality.bin", good, bad, SHAPE)
    ours = wb.load_classifier(path)
    library = fasttext.load_model(str(path))

    def library_scores() -> np.ndarray:
        lines = (" ".join(text.strip().splitlines()) for text in texts)
        return np.array([dict(zip(*library.predict(line, k=2), strict=True))["__label__hq"] for line in lines])

    difference = np.abs(ours(texts) - library_scores()).max()
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    our_time = seconds(lambda: ours(texts))
    peer_time = seconds(library_scores)
    yield Result(
        f"Score {megabytes:.0f} MB with a fastText model of {path.stat().st_size / 1e6:.0f} MB",
        f"{megabytes / our_time:.0f} MB/s",
        f"fastText {megabytes / peer_time:.1f} MB/s",
        peer_time / our_time,
        "at least 4",
    )
    yield Result("Largest difference from the library's scores", f"{difference:.1e}", target="at most 1e-4")

    if sys.platform == "linux":
        tiny = _train_fasttext(bench.scratch / "tiny.bin", ["a"], ["b"], {"dim": 2, "bucket": 10, "wordNgrams": 2})
        our_model, our_process = _memory("ours", tiny, path)
        peer_model, peer_process = _memory("library", tiny, path)
        for job, our_size, peer_size, target in (
            ("Peak memory that loading and using that model adds", our_model, peer_model, "at most 0.1"),
            ("The same with the whole process: Python, NumPy and our compiler", our_process, peer_process, ""),
        ):
            yield Result(job, f"{our_size:.0f} MB", f"fastText {peer_size:.0f} MB", our_size / peer_size, target)
    path.unlink()


def _our_classifier(good: list[str], bad: list[str], texts: list[str]) -> Iterator[Result]:
    options = {"executor": wb.Serial(), "progress": False}
    wb.train_classifier(good[:200], bad[:200], **options)  # compiles the kernels, if they are not cached
    start = time.perf_counter()
    judge = wb.train_classifier(good, bad, **options)
    took = time.perf_counter() - start
    n_examples = sum(judge.training.examples.values())
    yield Result(f"train_classifier on {n_examples:,} documents", f"{took:.1f} s, AUC {judge.auc:.3f}")
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    yield Result("Score with it", f"{megabytes / seconds(lambda: judge(texts)):.0f} MB/s")


def run(bench: Bench) -> Iterator[Result]:
    good, *others = (bench.texts(name) for name in bench.corpora)
    bad = [text for texts in others for text in texts]
    texts = _spread(good + bad, SCORED_BYTES)
    yield from _fasttext(bench, _spread(good, TRAINING_BYTES // 2), _spread(bad, TRAINING_BYTES // 2), texts)
    yield from _our_classifier(good, bad, texts)
