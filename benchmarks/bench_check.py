"""store.check() against a plain copy of the same files, and the costs of opening, tracing and gathering."""

import shutil
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mypkg as wb
from benchmarks.harness import Bench, Result, seconds
from mypkg.tokens.store.leaks import compare_stores

REPEATS = 4  # of the text, so that a run lasts long enough to time


def _copy_seconds(source: Path, target: Path) -> float:
    def once() -> float:
        shutil.rmtree(target, ignore_errors=True)
        return seconds(lambda: shutil.copytree(source, target), repeats=1)

    return float(np.median([once() for _ in range(3)]))


def _check(label: str, store: wb.TokenStore, folder: Path) -> Result:
    tracemalloc.start()
    findings, peak = store.check(progress=False), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    if not findings.ok:
        raise SystemExit(f"A false alarm: {findings}")
    size = store.n_tokens * store.dtype.itemsize / 1e6
    ours, copy = seconds(lambda: store.check(progress=False)), _copy_seconds(folder, folder.with_name("copy"))
    speed = f"{size / ours:,.0f} MB/s, in {peak / 1e6:.1f} MB"
    return Result(f"check {size:,.0f} MB, {label}", speed, f"copy: {size / copy:,.0f} MB/s", copy / ours, "1/3")


def run(bench: Bench) -> Iterator[Result]:
    scratch, tok = bench.scratch / "check", wb.load_tokenizer("gpt2")
    texts = [text for name in bench.corpora for text in bench.texts(name)]
    store = wb.tokenize(wb.Corpus.from_texts(texts * REPEATS), tok, scratch / "ours", progress=False)
    yield _check("our format, with checksums", store, scratch / "ours")
    (scratch / "flat").mkdir()
    store.tokens().tofile(scratch / "flat" / "train.bin")
    yield _check("one flat file", wb.open_tokens(scratch / "flat" / "train.bin", tokenizer=tok), scratch / "flat")

    val = wb.tokenize(wb.Corpus.from_texts(texts[::50]), tok, scratch / "val", progress=False)
    one_core = {"executor": wb.Serial(), "progress": False}
    corpus = wb.Corpus.from_texts(texts * REPEATS)
    comparing = seconds(lambda: compare_stores(val, store, **one_core))
    tokenizing = seconds(lambda: wb.tokenize(corpus, tok, scratch / "again", overwrite=True, **one_core), repeats=1)
    millions = store.n_tokens / 1e6
    yield Result(
        "find the documents that two stores share",
        f"{millions / comparing:,.0f} M tokens/s",
        f"tokenize: {millions / tokenizing:,.0f} M tokens/s",
        tokenizing / comparing,
    )

    starts = np.random.default_rng(0).integers(0, store.n_tokens, (2000, 32))
    each = seconds(lambda: all(store.gather(row, 1025).size for row in starts)) / len(starts)
    yield Result(f"gather 32 x 1,025 tokens from {len(store.stream.shards)} shards", f"{each * 1e6:.0f} µs")
    each = np.median([seconds(lambda p=int(p): store.origin(p), repeats=1) for p in starts[0]])
    yield Result("trace a token to its characters (median)", f"{each * 1e3:.1f} ms")

    many = _many_shards(scratch / "many", 5000)
    yield Result("open a store of 5,000 shards", f"{seconds(lambda: wb.open_tokens(many)):.2f} s", target="under 1 s")


def _many_shards(folder: Path, n: int) -> Path:
    from mypkg.core.results import claim
    from mypkg.tokens.store.manifest import KIND, VERSION, Manifest, ShardContents, write_shard

    with claim(folder, KIND, VERSION, {}):
        entry = write_shard(folder, "0", ShardContents(np.array([1, 0]), np.array([0, 2]), ["a"], [1], {}), "<u2")
        for i in range(1, n):
            for suffix in ("tokens", "index"):
                shutil.copyfile(folder / f"0.{suffix}", folder / f"{i}.{suffix}")
        Manifest("uint16", 0, False, None, {}, {}, None, [entry._replace(name=str(i)) for i in range(n)]).write(folder)
    return folder
