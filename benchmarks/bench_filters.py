"""The quality filters and MinHash signatures beside datatrove's: speed on one core, and agreement of the verdicts.

The benchmark takes a seeded sample of each English corpus. For agreement on every document, which takes minutes:

    python -m benchmarks.bench_filters DATA_FOLDER
"""

import random
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import orjson
import xxhash
import zstandard

import mypkg as wb
from benchmarks.harness import Bench, Result, seconds
from mypkg.text.dedup.minhash import minhash_signatures
from mypkg.text.documents import Block
from mypkg.text.stages import Filter, first_failures

SAMPLE_BYTES = 600_000  # datatrove takes about two seconds for this much


def english_corpora(bench: Bench) -> Iterator[tuple[str, list[str]]]:
    """Each English corpus, in a seeded order. Of a corpus with language labels, the English pages."""
    for name, path in bench.corpora.items():
        if name not in ("code", "torch"):
            with zstandard.open(path) as file:
                records = [orjson.loads(line) for line in file.read().splitlines()]
            texts = [record["text"] for record in records if record.get("meta", {}).get("lang", "en").startswith("en")]
            random.Random(1).shuffle(texts)
            yield name, texts


def sample(texts: list[str]) -> list[str]:
    """The first texts that fit in the sample together."""
    chosen, room = [], SAMPLE_BYTES
    for text in texts:
        if (size := len(text.encode())) <= room:
            chosen.append(text)
            room -= size
    return chosen


def pairs() -> list[tuple[str, Filter, Any, int]]:
    """The name, our filter, datatrove's, and how many times as fast ours should be."""
    from datatrove.pipeline import filters

    return [
        ("Gopher quality", wb.GopherQuality(), filters.GopherQualityFilter(), 100),
        ("Gopher repetition", wb.GopherRepetition(), filters.GopherRepetitionFilter(), 100),
        ("FineWeb", wb.FineWebQuality(), filters.FineWebQualityFilter(), 20),
        ("C4", wb.C4Quality(), filters.C4QualityFilter(), 20),
    ]


def our_results(ours: Filter, texts: list[str]) -> list[str | None]:
    """Each text as it is kept, or None."""
    count = len(texts)
    block = Block(texts=texts, metas=[{}] * count, files=["sample"] * count, records=list(range(count)), skipped=[])
    kept = (first_failures(ours.rules(), ours.measures, ours.measure(block)) < 0).nonzero()[0].tolist()
    cleaned = dict(zip(kept, ours.rewrite(block.select(kept)).texts, strict=True))
    return [cleaned.get(i) for i in range(count)]


def peer_results(peer: Any, texts: list[str]) -> list[str | None]:
    from datatrove.data import Document

    documents = [Document(text, "sample") for text in texts]
    return [document.text if peer.filter(document) is True else None for document in documents]


def timed_once(job: Callable[[], Any]) -> tuple[float, Any]:
    results = []
    return seconds(lambda: results.append(job()), repeats=1), results[0]


def speed(job: str, texts: list[str], ours: float, peer: float, name: str, target: str) -> Result:
    size = sum(len(text.encode()) for text in texts) / 1e6
    return Result(job, f"{size / ours:.3g} MB/s", f"{name}: {size / peer:.3g} MB/s", peer / ours, target)


def agreement(job: str, ours: list[str | None], peer: list[str | None]) -> Result:
    same = sum((a is None) == (b is None) for a, b in zip(ours, peer, strict=True))
    changed = sum(None not in (a, b) and a != b for a, b in zip(ours, peer, strict=True))
    note = f"; {changed:,} kept with another text" if changed else ""
    kept = f"datatrove keeps {len(peer) - peer.count(None):,}"
    return Result(job, f"{same:,} of {len(ours):,} verdicts equal{note}", kept, same / len(ours), "at least 0.95")


def signature_speed(corpus: str, texts: list[str], warm_up: list[str], scratch: Path) -> Result:
    from datatrove.pipeline.dedup.minhash import MinhashDedupSignature

    peer = MinhashDedupSignature(str(scratch / "signatures"))
    # Its default hash, and its fastest. It passes a str, which xxhash 4 refuses, so the encoding is done for it.
    peer._hash_func = lambda shingle: xxhash.xxh64_intdigest(shingle.encode())

    def sign(texts: list[str]) -> list[object]:
        return [peer.get_signature(shingles) for shingles in map(peer.get_shingles, texts) if len(shingles)]

    sign(warm_up), minhash_signatures(warm_up)
    times = seconds(partial(minhash_signatures, texts), 5), seconds(partial(sign, texts), 1)
    return speed(f"MinHash signatures, {corpus}", texts, *times, "datatrove", "at least 100")


def run(bench: Bench) -> Iterator[Result]:
    for corpus, everything in english_corpora(bench):
        texts, warm_up = sample(everything), [text[:5000] for text in everything[-10:]]
        for name, ours, peer, target in pairs():
            our_results(ours, warm_up), peer_results(peer, warm_up)  # loads spaCy, the tables and the kernels
            peer_time, expected = timed_once(partial(peer_results, peer, texts))
            our_time = seconds(partial(our_results, ours, texts), 5)
            yield speed(f"{name}, {corpus}", texts, our_time, peer_time, "datatrove", f"at least {target}")
            yield agreement(f"{name} verdicts, {corpus}", our_results(ours, texts), expected)
        yield signature_speed(corpus, texts, warm_up, bench.scratch)


def full_agreement(bench: Bench) -> Iterator[Result]:
    filters = pairs()
    for corpus, texts in english_corpora(bench):
        # Document by document, so that datatrove's filters share the words that it has just cached.
        expected = [[peer_results(peer, [text])[0] for _, _, peer, _ in filters] for text in texts]
        for i, (name, ours, _, _) in enumerate(filters):
            yield agreement(f"{name} verdicts, {corpus}", our_results(ours, texts), [row[i] for row in expected])


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        for result in full_agreement(Bench(Path(scratch), Path(sys.argv[1]))):
            print(result.row(), flush=True)
