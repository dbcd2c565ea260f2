"""Cutting repeats on one core: lines beside datatrove's sentence dedup, and passages beside building a suffix array.

All start from text in memory. Ours is a whole job with an empty cache, up to the texts with their cuts made.
datatrove's is its three steps, on a sample. The suffix array is only built.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

import numpy as np
import xxhash

import mypkg as wb
from benchmarks.bench_filters import english_corpora, sample
from benchmarks.harness import Bench, Result, seconds
from mypkg.text.engine.corpus_stages import CorpusStage


def cut(bench: Bench, texts: list[str], stage: CorpusStage) -> int:
    """The characters that are left."""
    with tempfile.TemporaryDirectory(dir=bench.scratch) as cache, patch.dict(os.environ, WORKBENCH_CACHE=cache):
        return sum(len(document.text) for document in wb.Corpus.from_texts(texts).dedup(stage))


def sentence_dedup(bench: Bench, texts: list[str]) -> None:
    from datatrove.data import Document
    from datatrove.pipeline import dedup
    from loguru import logger

    logger.disable("datatrove")
    documents = [Document(text, str(number)) for number, text in enumerate(texts)]
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        config = dedup.SentDedupConfig()
        sign = dedup.SentenceDedupSignature(f"{folder}/signatures", config=config)
        sign.hash_fc = lambda text: xxhash.xxh64_intdigest(text.encode())  # its own passes xxhash 4 a str
        sign.run(documents)
        dedup.SentenceFindDedups(f"{folder}/signatures", f"{folder}/copies", config=config).run()
        list(dedup.SentenceDedupFilter(f"{folder}/copies", config=config).run(documents))


def run(bench: Bench) -> Iterator[Result]:
    from pydivsufsort import divsufsort

    english = dict(english_corpora(bench))
    for name in bench.corpora:
        texts = bench.texts(name)
        data = np.frombuffer("\0".join(texts).encode(), np.uint8).copy()
        characters = sum(map(len, texts))

        if name in english:
            chosen = sample(english[name])
            peer = len("".join(chosen).encode()) / 1e6 / seconds(partial(sentence_dedup, bench, chosen))
            left = cut(bench, texts, wb.RepeatedLines())
            ours = len(data) / 1e6 / seconds(partial(cut, bench, texts, wb.RepeatedLines()))
            job = f"RepeatedLines, {name}, cuts {1 - left / characters:.0%}"
            yield Result(job, f"{ours:.0f} MB/s", f"datatrove: {peer:.2f} MB/s", ours / peer, "50")

        peer = len(data) / 1e6 / seconds(partial(divsufsort, data))
        left = cut(bench, texts, wb.Substrings())
        ours = len(data) / 1e6 / seconds(partial(cut, bench, texts, wb.Substrings()))
        job = f"Substrings, {name}, cuts {1 - left / characters:.0%}"
        yield Result(job, f"{ours:.0f} MB/s", f"pydivsufsort: {peer:.1f} MB/s", ours / peer, "3")
