"""store.find and store.overlap on one core and on all, and the time to a first answer beside tokengrams."""

import random
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import mypkg as wb
from benchmarks.harness import Bench, Result, seconds

MIN_TOKENS = 400_000_000  # of the flat file, so that all cores have work
INDEXED_TOKENS = 30_000_000
N_ITEMS = 10_000
QUERIES = {
    "a sentence": ("the best of times, it was the worst of times", False),
    "a sentence, ignoring case": ("It was the best of times", True),
    "a common word": (" the ", False),
}
ONE_CORE = {"executor": wb.Serial(), "progress": False}


def _repeated(ids: np.ndarray, path: Path, tok: wb.Tokenizer) -> wb.TokenStore:
    with path.open("wb") as file:
        for _ in range(-(-MIN_TOKENS // len(ids))):
            ids.tofile(file)
    return wb.open_tokens(path, tokenizer=tok)


def _items(texts: list[str]) -> list[str]:
    """Runs of 4 to 60 words. One in twenty is as the texts have it, and the others are shuffled."""
    rng = random.Random(0)
    words = [word for text in texts[::10] for word in text.split() if any(map(str.isalnum, word))]
    items = []
    for number in range(N_ITEMS):
        start = rng.randrange(len(words) - 60)
        item = words[start : start + rng.randint(4, 60)]
        if number % 20:
            rng.shuffle(item)
        items.append(" ".join(item))
    return items


def _speed(job: str, store: wb.TokenStore, elapsed: float, target: str = "") -> Result:
    return Result(job, f"{store.n_tokens / elapsed / 1e6:,.0f} M tokens/s", target=target)


def _peak_megabytes(store: wb.TokenStore) -> float:
    tracemalloc.start()
    store.find(" the ", **ONE_CORE)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def _first_answer(flat: wb.TokenStore, folder: Path) -> Result:
    import tokengrams

    part = flat.take(min(INDEXED_TOKENS, flat.n_tokens))
    part.tokens().tofile(folder / "part.bin")
    text = " of the"
    start = time.perf_counter()
    index = tokengrams.MemmapIndex.build(str(folder / "part.bin"), str(folder / "part.idx"))
    their_count = index.count(part.require_tokenizer("this").encode(text).tolist())
    theirs = time.perf_counter() - start
    ours = seconds(lambda: part.find(text, progress=False))
    count = part.find(text, progress=False).count
    if count < their_count:
        raise SystemExit(f"find counts {count:,} matches, and tokengrams {their_count:,} of one tokenization alone.")
    return Result(
        f"a first answer in {part.n_tokens / 1e6:,.0f} M tokens",
        f"{ours:.3f} s, {count:,} matches",
        f"tokengrams, with its index: {theirs:.1f} s, {their_count:,} matches",
        theirs / ours,
    )


def run(bench: Bench) -> Iterator[Result]:
    folder = bench.scratch / "find"
    tok = wb.load_tokenizer("gpt2")
    texts = [text for name in bench.corpora for text in bench.texts(name)]
    store = wb.tokenize(wb.Corpus.from_texts(texts), tok, folder / "ours", progress=False)
    flat = _repeated(store.tokens(), folder / "train.bin", tok)
    store.find("warm", **ONE_CORE)
    store.overlap(["warm"], **ONE_CORE)

    for label, (text, ignore_case) in QUERIES.items():
        elapsed = seconds(lambda text=text, case=ignore_case: flat.find(text, ignore_case=case, **ONE_CORE))
        yield _speed(f"find {label} in a flat file, one core", flat, elapsed, "300 M tokens/s")
    sentence, _ = QUERIES["a sentence"]
    elapsed = seconds(lambda: store.find(sentence, **ONE_CORE))
    yield _speed("find a sentence in our format, one core", store, elapsed, "300 M tokens/s")
    elapsed = seconds(lambda: flat.find(sentence, progress=False))
    yield _speed(f"find a sentence in a flat file, {wb.Processes().workers} cores", flat, elapsed)
    small, large = (_peak_megabytes(each) for each in (flat.take(flat.n_tokens // 10), flat))
    yield Result("find's memory, for ten times the tokens", f"{small:.1f} MB, then {large:.1f} MB", target="flat")
    yield _first_answer(flat, folder)

    items = _items(texts)
    part = flat.take(flat.n_tokens // 2)
    elapsed = seconds(lambda: part.overlap(items, **ONE_CORE), repeats=1)
    yield _speed(f"overlap with {N_ITEMS:,} items, one core", part, elapsed, "30 M tokens/s")
    elapsed = seconds(lambda: part.overlap(items, progress=False))
    yield _speed(f"overlap with {N_ITEMS:,} items, {wb.Processes().workers} cores", part, elapsed)
