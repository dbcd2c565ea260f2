"""Whole batches of 32 x 1,024 on one core, beside the usual way of making each kind."""

import itertools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray

import mypkg as wb
from benchmarks.harness import Bench, Result, seconds

ROWS, LENGTH = 32, 1024
GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"


@contextmanager
def one_core() -> Iterator[None]:
    """Hold torch and transformers to one thread and, where the system allows it, every thread to one core."""

    def pin(cores: set[int]) -> None:
        for thread in os.listdir("/proc/self/task") if cores else ():
            os.sched_setaffinity(int(thread), cores)

    threads, cores = torch.get_num_threads(), os.sched_getaffinity(0) if sys.platform == "linux" else set()
    torch.set_num_threads(1)
    pin(set(sorted(cores)[:1]))
    try:
        with mock.patch.dict(os.environ, TOKENIZERS_PARALLELISM="false"):
            yield
    finally:
        pin(cores)
        torch.set_num_threads(threads)


def rates(*jobs: Callable[[], object]) -> list[float]:
    """Millions of row positions a second for each job: the median of five rounds, taken in turns."""
    counts = []
    for job in jobs:
        job()
        counts.append(max(int(0.3 / seconds(job)), 1))
    rounds = [
        [
            n / seconds(lambda job=job, n=n: all(job() is not None for _ in range(n)), 1)
            for job, n in zip(jobs, counts, strict=True)
        ]
        for _ in range(5)
    ]
    return list(np.median(rounds, axis=0) * ROWS * LENGTH / 1e6)


def ours(store: wb.TokenStore, objective: wb.Objective) -> Callable[[], object]:
    """Shuffled batches as torch tensors, one step after another."""
    batches, steps = wb.Batches(store, objective, seq_len=LENGTH, batch_size=ROWS), itertools.count()
    return lambda: batches[next(steps)].map(torch.from_numpy)


def compare(job: str, mine: Callable[[], object], name: str, peer: Callable[[], object], target: int) -> Result:
    fast, slow = rates(mine, peer)
    return Result(job, f"{fast:.3g} M tokens/s", f"{name}: {slow:.3g} M tokens/s", fast / slow, f"at least {target}")


def row_by_row(ids: NDArray[Any]) -> Callable[[], object]:
    """nanoGPT's way: random offsets, and a slice, a cast and a stack for each row. The file stays mapped."""

    def batch() -> object:
        starts = torch.randint(len(ids) - LENGTH, (ROWS,))
        inputs = torch.stack([torch.from_numpy(ids[at : at + LENGTH].astype(np.int64)) for at in starts])
        return inputs, torch.stack([torch.from_numpy(ids[at + 1 : at + 1 + LENGTH].astype(np.int64)) for at in starts])

    return batch


def collator(store: wb.TokenStore) -> Callable[[], object]:
    """transformers' masking, handed a finished batch and its special-token mask, so that it does no collating."""
    from transformers import AutoTokenizer, DataCollatorForLanguageModeling

    masker = DataCollatorForLanguageModeling(AutoTokenizer.from_pretrained(BERT))
    ids = store.tokens(0, ROWS * LENGTH).reshape(ROWS, LENGTH).astype(np.int64)
    inputs, special = torch.from_numpy(ids), torch.from_numpy(store.tokenizer.is_special[ids])
    return lambda: masker.torch_mask_tokens(inputs.clone(), special)


def decode_and_encode(store: wb.TokenStore) -> Callable[[], object]:
    """Character-level FIM of every row, by decoding it and encoding its three parts with transformers."""
    from transformers import AutoTokenizer

    tok, rng = AutoTokenizer.from_pretrained(GPT2, model_max_length=10**9), np.random.default_rng(0)

    def row(ids: NDArray[Any]) -> list[int]:
        text = tok.decode(ids.tolist())
        low, high = np.sort(rng.integers(0, len(text) + 1, 2))
        prefix, middle, suffix = map(tok.encode, (text[:low], text[low:high], text[high:]))
        return [50257, *prefix, 50259, *suffix, 50258, *middle, *[50256] * LENGTH][: LENGTH + 1]

    return lambda: np.array([row(ids) for ids in store.gather(rng.integers(0, store.n_tokens - LENGTH, ROWS), LENGTH)])


def numpy_spans(store: wb.TokenStore) -> Callable[[], object]:
    """T5's span corruption in NumPy, one row at a time, with no attention array."""
    rng, raw, hidden, spans = np.random.default_rng(0), 929, 139, 46

    def divide(n: int) -> NDArray[np.int64]:
        return np.diff(np.sort(rng.choice(n - 1, spans - 1, replace=False)) + 1, prepend=0, append=n)

    def with_sentinels(ids: NDArray[Any], mask: NDArray[np.bool_]) -> NDArray[np.int64]:
        first = mask & ~np.concatenate([[False], mask[:-1]])
        return np.where(first, 50256 + np.cumsum(first), ids)[first | ~mask]

    def row(ids: NDArray[Any]) -> NDArray[np.int64]:
        mask = np.repeat(np.arange(2 * spans) % 2 == 1, np.stack([divide(raw - hidden), divide(hidden)], 1).ravel())
        source, answer = with_sentinels(ids, mask), with_sentinels(ids, ~mask)
        inputs = np.concatenate([[50400], source, answer, [50256]])
        return np.stack([inputs, np.concatenate([np.full(len(source), -100), answer, [50256, -100]])])

    return lambda: np.stack([row(ids) for ids in store.gather(rng.integers(0, store.n_tokens - raw, ROWS), raw)])


def huge_store(bench: Bench) -> Iterator[Result]:
    path = bench.scratch / "huge_train.bin"
    with path.open("wb") as file:
        file.truncate(2 * 10**10)

    def start() -> wb.Batches:
        return wb.Batches(wb.open_tokens(path, dtype="uint16"), seq_len=LENGTH, batch_size=ROWS)

    yield Result(
        "Open 10 billion tokens (a sparse file) and build a row", f"{seconds(start):.3f} s", target="under 1 s"
    )
    batches = start()
    early, late = rates(lambda: batches[1], lambda: batches[10**12])
    yield Result(
        "Step 10^12 beside step 1", f"{late:.3g} M tokens/s", f"step 1: {early:.3g} M tokens/s", late / early, "about 1"
    )
    path.unlink()


def run(bench: Bench) -> Iterator[Result]:
    corpus = wb.read(list(bench.corpora.values()))
    store = wb.tokenize(corpus, wb.load_tokenizer(GPT2), bench.scratch / "batches-gpt2")
    bert = wb.tokenize(corpus, wb.load_tokenizer(BERT), bench.scratch / "batches-bert", max_tokens=500_000)
    store.tokens().tofile(bench.scratch / "flat.bin")
    flat = np.memmap(bench.scratch / "flat.bin", store.dtype, "r")
    with one_core(), warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        yield compare("Causal batches", ours(store, wb.Causal()), "slice and stack", row_by_row(flat), 10)
        yield compare("MLM batches", ours(bert, wb.MLM()), "transformers' collator", collator(bert), 5)
        yield compare(
            "FIM batches, every document cut", ours(store, wb.FIM(1)), "decode and encode", decode_and_encode(store), 20
        )
        yield compare("UL2 batches", ours(store, wb.UL2()), "NumPy, row by row", numpy_spans(store), 12)
        yield from huge_store(bench)
