"""The whole path on all cores beside datatrove's, on the same files, and each of our stages beside its limit.

The path is: read .jsonl.zst, both Gopher filters, MinHash dedup, tokenize with GPT-2. datatrove filters once into a
plain JSONL folder, and has a task for each core. Each side runs in a new process with nothing cached. The imports of
that process are outside the clock. "Cold" includes starting the workers. "Without start-up" is the ratio that a large
corpus tends to: our workers have first run on filler, and datatrove's time for a few documents is taken off its own.

The two keep different numbers of documents, by design. Of the 8,448 in the Linux and Python manuals, the Debian
Administrator's Handbook and the Gutenberg passages, datatrove keeps 2,953 and we keep 3,177. Step by step:

- 23 more, because MinHash has other hash functions and its own word splitter. Four seeds give from 23 to 56 more.
- 50 more, because we drop a document only as a copy of one that is kept. datatrove keeps one of each chain of
  matches, and so also drops a page that resembles only a dropped one.
- 151 more, from the filters. datatrove splits words as in English, and drops 163 Chinese and Japanese pages for the
  words that it finds there. On other pages the two differ 11 times one way and 17 the other.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import loky
import numpy as np
import xxhash
import zstandard

import mypkg as wb
from benchmarks.harness import GPT2, Bench, Result, even_files, seconds

FILLER = (
    "This page exists to wake the workers, and says little that anyone would want. It must pass both filters, so it "
    "has more than fifty words of ordinary length, with hardly any repeats among them. Because its vocabulary stays "
    "small, nothing useful remains in the cache of an engine after reading many thousand copies from start to finish."
)


def _ours(source: str, out: Path, tokenizer: str) -> Callable[[], int]:
    tok, read, tokenize, dedup = wb.load_tokenizer(tokenizer), wb.read, wb.tokenize, wb.MinHash(keep_numbers=False)
    filters = wb.GopherRepetition(), wb.GopherQuality()
    return lambda: tokenize(read(source).filter(*filters).dedup(dedup), tok, out / "tokens").n_documents


def _hash(shingle: str) -> int:
    """datatrove's default hash. It passes a str, which xxhash 4 refuses, so the encoding is done for it."""
    return xxhash.xxh64_intdigest(shingle.encode())


def _datatrove(source: str, out: Path, tokenizer: str) -> Callable[[], int]:
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline import dedup, filters
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer
    from datatrove.pipeline.writers import JsonlWriter

    kept, signatures, pairs, drops, tokens = (str(out / name) for name in ("kept", "sigs", "pairs", "drops", "tokens"))
    cores, sign = loky.cpu_count(), dedup.MinhashDedupSignature(signatures)
    sign._hash_func = _hash
    judges = filters.GopherRepetitionFilter(), filters.GopherQualityFilter()
    encode = DocumentTokenizer(tokens, tokenizer, eos_token="<|endoftext|>", shuffle_documents=False, batch_size=1000)
    stages: list[tuple[list[Any], int]] = [
        ([JsonlReader(source), *judges, JsonlWriter(kept, compression=None), sign], cores),
        ([dedup.MinhashDedupBuckets(signatures, pairs)], 14),
        ([dedup.MinhashDedupCluster(pairs, drops)], 1),
        ([JsonlReader(kept), dedup.MinhashDedupFilter(drops), encode], cores),
    ]

    def job() -> int:
        for number, (steps, tasks) in enumerate(stages):
            LocalPipelineExecutor(
                steps, tasks, min(tasks, cores), str(out / f"logs{number}"), start_method="fork"
            ).run()
        return sum(index.stat().st_size // 8 for index in Path(tokens).glob("*.index"))

    return job


def _race(bench: Bench, side: str, tokenizer: str, *sources: Path) -> tuple[float, int]:
    """The seconds that one side takes on the last of `sources`, and the documents that it keeps."""
    with tempfile.TemporaryDirectory(dir=bench.scratch) as out:
        command = [sys.executable, "-m", "benchmarks.bench_pipeline", side, out, tokenizer, *map(str, sources)]
        environment = os.environ | {"WORKBENCH_CACHE": f"{out}/cache"}
        done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr[-3000:])
    elapsed, kept = done.stdout.split()[-2:]
    return float(elapsed), int(kept)


def limits(bench: Bench, source: Path, texts: list[str], tokenizer: str) -> Iterator[Result]:
    """Each stage on one core. The ratio is how many times faster its limit is."""
    import gigatoken

    data, corpus, serial = np.frombuffer("".join(texts).encode(), np.uint8), wb.read(source), wb.Serial()

    def uncached(job: Callable[[Path], object]) -> float:
        def once() -> None:
            with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
                before, os.environ["WORKBENCH_CACHE"] = os.environ["WORKBENCH_CACHE"], f"{folder}/cache"
                job(Path(folder))
                os.environ["WORKBENCH_CACHE"] = before

        return seconds(once)

    def decompress() -> None:
        for path in source.iterdir():
            with zstandard.open(path) as file:
                while file.read(1 << 20):
                    pass

    tok, encode = (
        wb.load_tokenizer(tokenizer),
        gigatoken.Tokenizer.from_json(Path(tokenizer).read_bytes()).backend.encode,
    )
    target = np.empty_like(data)
    copy, judges = seconds(lambda: np.copyto(target, data)), (wb.GopherRepetition(), wb.GopherQuality())
    stages = {
        "Read": (lambda _: corpus.report(executor=serial), "decompression alone", seconds(decompress)),
        "Read and filter": (lambda _: corpus.filter(*judges).report(executor=serial), "a memory copy", copy),
        "Read and dedup": (lambda _: corpus.dedup(wb.MinHash()).report(executor=serial), "a memory copy", copy),
        "Read and tokenize, words seen before": (
            lambda folder: wb.tokenize(corpus, tok, folder / "store", executor=serial),
            "the bare engine",
            seconds(lambda: sum(len(encode(text)) for text in texts)),
        ),
    }
    for name, (job, limit, least) in stages.items():
        ours, size = uncached(job), len(data) / 1e6
        yield Result(
            f"{name}, one core", f"{size / ours:,.0f} MB/s", f"{limit}: {size / least:,.0f} MB/s", ours / least
        )


def run(bench: Bench) -> Iterator[Result]:
    from huggingface_hub import hf_hub_download

    tokenizer, cores = hf_hub_download(GPT2, "tokenizer.json"), loky.cpu_count()
    texts = [text for name in bench.corpora if name not in ("code", "torch") for text in bench.texts(name) if text]
    texts = [texts[i] for i in np.random.default_rng(0).permutation(len(texts))]  # so that all its tasks take as long
    source, size = even_files(bench.scratch / "pipeline", texts, cores)
    words = FILLER.split()
    pages = [" ".join(random.Random(seed).sample(words, len(words))) for seed in range(25_000 * cores)]
    few, _ = even_files(bench.scratch / "pipeline-few", pages[: 20 * cores], cores)
    filler, _ = even_files(bench.scratch / "pipeline-filler", pages, cores)
    peer, peer_kept = _race(bench, "datatrove", tokenizer, source)
    start_up, _ = _race(bench, "datatrove", tokenizer, few)
    for label, first, peers, target in (("cold", [], peer, 50), ("without start-up", [filler], peer - start_up, 80)):
        ours, kept = sorted(_race(bench, "ours", tokenizer, *first, source) for _ in range(3))[1]
        yield Result(
            f"Read, filter, dedup and tokenize {size:.0f} MB on {cores} cores, {label}",
            f"{ours:.2f} s, keeps {kept:,} of {len(texts):,}",
            f"datatrove: {peers:.0f} s, keeps {peer_kept:,}",
            peers / ours,
            f"at least {target}",
        )
    yield from limits(bench, source, texts, tokenizer)


if __name__ == "__main__":
    side, out, tokenizer, *sources = sys.argv[1:]
    for number, source in enumerate(sources):
        prepared = {"ours": _ours, "datatrove": _datatrove}[side](source, Path(out, str(number)), tokenizer)
        start = time.perf_counter()
        documents = prepared()
        print(time.perf_counter() - start, documents)
