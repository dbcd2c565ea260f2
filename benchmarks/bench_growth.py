"""How time and memory grow from one size of input to ten times that, on all cores, and what many files cost.

Each job runs in a new process with an empty cache. It is timed once its workers are up, since start-up would flatter
the ratio. Memory is the peak of the resident sizes of that process and its workers, added up.
WORKBENCH_BENCH_GB sets the larger size (default 2).
"""

import os
import random
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson
import psutil
import zstandard

import mypkg as wb
from benchmarks.harness import GPT2, Bench, Result

OPEN_FILES = 256  # macOS's default limit, and a quarter of Linux's


@cache
def judge() -> Callable[[list[str]], object]:
    good = [f"The kernel maps page {n} of the file." for n in range(100)]
    return wb.train_classifier(good, [f"She walked home on day {n}." for n in range(100)], executor=wb.Serial())


JOBS: dict[str, Callable[[wb.Corpus, Path], int]] = {
    "Filter": lambda corpus, out: corpus.filter(wb.GopherRepetition(), wb.GopherQuality()).report().kept,
    "MinHash dedup": lambda corpus, out: corpus.dedup(wb.MinHash()).report().kept,
    "RepeatedLines": lambda corpus, out: corpus.dedup(wb.RepeatedLines(1, keep_first=True)).report().read,
    "Substrings": lambda corpus, out: corpus.dedup(wb.Substrings()).report().read,
    "Score and top": lambda corpus, out: corpus.score(quality=judge()).top("quality", 0.1).report().kept,
    "Tokenize": lambda corpus, out: wb.tokenize(corpus, GPT2, out).n_tokens,
}


def novel_texts(lines: list[str]) -> Iterator[str]:
    """Endless documents of real lines in new orders, each with five new words. One in ten is a near copy."""
    draw = random.Random(0)
    while True:
        words = " ".join("".join(draw.choices("abcdefghiklmnoprstuvw", k=9)) for _ in range(5))
        yield (text := "\n".join([words, *draw.choices(lines, k=draw.randint(10, 80))]))
        if draw.random() < 0.11:
            yield text + "\n" + draw.choice(lines)


def random_words() -> Iterator[str]:
    """The worst case for an engine that remembers words."""
    draw = np.random.default_rng(0)
    while True:
        letters = draw.integers(ord("a"), ord("z") + 1, 9000, np.uint8)
        letters[::9] = ord(" ")
        yield letters.tobytes().decode()


def write(path: Path, texts: Iterable[str], size: float) -> Path:
    with zstandard.open(path, "wb", zstandard.ZstdCompressor(level=1)) as file:
        for text in texts:
            file.write(orjson.dumps({"text": text}) + b"\n")
            if (size := size - len(text.encode())) <= 0:
                break
    return path


class Cost(NamedTuple):
    seconds: float
    count: int
    all_mb: float
    largest_mb: float


def cost(bench: Bench, job: str, source: Path, warm_up: Path) -> Cost:
    folder = Path(tempfile.mkdtemp(dir=bench.scratch))
    command = [sys.executable, "-m", "benchmarks.bench_growth", job, str(source), str(warm_up), str(folder)]
    environment = os.environ | {"WORKBENCH_CACHE": str(folder / "cache")}
    total = largest = 0
    with psutil.Popen(command, env=environment, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as child:
        while child.poll() is None:
            with suppress(psutil.Error):
                sizes = [process.memory_info().rss for process in [child, *child.children(recursive=True)]]
                total, largest = max(total, sum(sizes)), max(largest, *sizes)
            time.sleep(0.1)
        if child.returncode:
            raise SystemExit(f"{job} failed on {source.name}.")
        seconds, count = child.stdout.read().split()
    shutil.rmtree(folder)
    return Cost(float(seconds), int(count), total / 1e6, largest / 1e6)


def run_job(job: str, source: str, warm_up: str, folder: str) -> None:
    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    JOBS[job](wb.read(warm_up), Path(folder, "warm-up"))
    start = time.perf_counter()
    count = JOBS[job](wb.read(source), Path(folder, "out"))
    print(time.perf_counter() - start, count)


def growth(bench: Bench, lines: list[str], warm_up: Path, size: float) -> Iterator[Result]:
    small, large = (write(bench.scratch / f"{n}.jsonl.zst", novel_texts(lines), size * n / 10) for n in (1, 10))
    for job in JOBS:
        tenth = sorted(cost(bench, job, small, warm_up) for _ in range(3))[1]
        whole, label = cost(bench, job, large, warm_up), f"{job}, {size / 1e9:g} GB"
        if not 9.5 < whole.count / tenth.count < 10.5:
            raise SystemExit(f"{job} gave {whole.count:,} on the whole and {tenth.count:,} on a tenth.")
        ours = f"{whole.seconds:.1f} s ({size / 1e6 / whole.seconds:.0f} MB/s)"
        yield Result(
            f"{label}: time", ours, f"a tenth: {tenth.seconds:.2f} s", whole.seconds / tenth.seconds, "at most 11"
        )
        memory = f"{whole.all_mb:.0f} MB", f"a tenth: {tenth.all_mb:.0f} MB", whole.all_mb / tenth.all_mb
        yield Result(f"{label}: peak memory", *memory, "at most 1.25")
    small.unlink(), large.unlink()


def many_files(bench: Bench, lines: list[str], warm_up: Path, n: int) -> Result:
    folder = bench.scratch / "many"
    for number in range(n):
        if number % 1000 == 0:
            (inner := folder / f"{number // 1000:03d}").mkdir(parents=True)
        (inner / f"{number}.txt").write_text(f"{number} {lines[number % len(lines)]}", "utf-8")
    spent = cost(bench, "Tokenize", folder, warm_up)
    shutil.rmtree(folder)
    ours = f"{spent.seconds:.0f} s, {spent.all_mb:.0f} MB"
    return Result(f"Tokenize {n:,} small files, with {OPEN_FILES} open at most", ours, target="works")


def drawing(bench: Bench, steps: int = 100_000) -> Result:
    """Private memory is what is resident and not backed by a file. Pages of the store are the system's to drop."""

    def private_mb() -> float:
        memory = psutil.Process().memory_info()
        return (memory.rss - memory.shared) / 1e6

    with (path := bench.scratch / "sparse.bin").open("wb") as file:
        file.write(np.arange(1, 257, dtype="<u2").tobytes())
        file.truncate(2 * 10**9)
    batches = wb.Batches(wb.open_tokens(path, dtype="uint16", tokenizer="bytes"), seq_len=1024, batch_size=32)
    sizes = []
    for step in range(steps + 1000):
        batches[step]
        if step in (999, steps + 999):
            sizes.append(private_mb())
    job = f"Private memory after {steps:,} batches from a billion tokens"
    return Result(job, f"{sizes[1]:.0f} MB", f"before: {sizes[0]:.0f} MB", sizes[1] / sizes[0], "does not grow")


def run(bench: Bench) -> Iterator[Result]:
    if sys.platform != "linux":
        return
    size = float(os.environ.get("WORKBENCH_BENCH_GB", 2)) * 1e9
    texts = [text for name in bench.corpora if name not in ("code", "torch") for text in bench.texts(name)]
    lines = sorted({line for text in texts for line in re.findall(r"(?m)^[A-Za-z][A-Za-z ,.]{40,400}$", text)})
    warm_up = write(
        bench.scratch / "warm-up.jsonl.zst", novel_texts(lines[:: len(lines) // 500]), 12e6 * os.cpu_count()
    )
    yield from growth(bench, lines, warm_up, size)
    words = write(bench.scratch / "words.jsonl.zst", random_words(), size / 8)
    largest = cost(bench, "Tokenize", words, warm_up).largest_mb
    yield Result(
        f"Largest process, on {size / 8e6:.0f} MB of random words", f"{largest:.0f} MB", target="under 1,000 MB"
    )
    yield many_files(bench, lines, warm_up, round(size / 10_000))
    yield drawing(bench)


if __name__ == "__main__":
    run_job(*sys.argv[1:])
