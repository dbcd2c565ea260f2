"""Cutting repeats on one core: lines beside datatrove's sentence dedup, and passages beside building a suffix array.

Ours is a whole job with an empty cache, from a compressed file to the texts with their cuts made. datatrove's is its
three steps on documents in memory, on a sample. The suffix array is only built, from bytes in memory.
"""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

import mypkg as wb
from benchmarks.bench_filters import english_corpora, sample
from benchmarks.harness import Bench, Result, seconds
from mypkg.text.engine.corpus_stages import CorpusStage


def cut(bench: Bench, file: Path, stage: CorpusStage) -> int:
    """The characters that are left."""
    with tempfile.TemporaryDirectory(dir=bench.scratch) as cache, patch.dict(os.environ, WORKBENCH_CACHE=cache):
        return sum(len(document.text) for document in wb.read(file).dedup(stage))


def sentence_dedup(bench: Bench, texts: list[str]) -> None:
    from datatrove.data import Document
    from datatrove.pipeline.dedup import SentenceDedupFilter, SentenceDedupSignature, SentenceFindDedups
    from loguru import logger

    logger.disable("datatrove")
    documents = [Document(text, str(number)) for number, text in enumerate(texts)]
    with tempfile.TemporaryDirectory(dir=bench.scratch) as folder:
        SentenceDedupSignature(f"{folder}/signatures").run(documents)
        SentenceFindDedups(f"{folder}/signatures", f"{folder}/copies").run()
        list(SentenceDedupFilter(f"{folder}/copies").run(documents))


def run(bench: Bench) -> Iterator[Result]:
    from pydivsufsort import divsufsort

    english = dict(english_corpora(bench))
    for name, file in bench.corpora.items():
        texts = bench.texts(name)
        data = np.frombuffer("\0".join(texts).encode(), np.uint8).copy()
        characters = sum(map(len, texts))

        if name in english:
            chosen = sample(english[name])
            peer = len("".join(chosen).encode()) / 1e6 / seconds(partial(sentence_dedup, bench, chosen))
            left = cut(bench, file, wb.RepeatedLines())
            ours = len(data) / 1e6 / seconds(partial(cut, bench, file, wb.RepeatedLines()))
            job = f"RepeatedLines, {name}, cuts {1 - left / characters:.0%}"
            yield Result(job, f"{ours:.0f} MB/s", f"datatrove: {peer:.2f} MB/s", ours / peer, "50")

        peer = len(data) / 1e6 / seconds(partial(divsufsort, data))
        left = cut(bench, file, wb.Substrings())
        ours = len(data) / 1e6 / seconds(partial(cut, bench, file, wb.Substrings()))
        job = f"Substrings, {name}, cuts {1 - left / characters:.0%}"
        yield Result(job, f"{ours:.0f} MB/s", f"pydivsufsort: {peer:.1f} MB/s", ours / peer, "3")
