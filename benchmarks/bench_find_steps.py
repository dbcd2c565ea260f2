"""From a match to its steps in a run of a million steps, beside a replay; and the scan for copied spans."""

import time
import warnings

import numpy as np

import mypkg as wb
from benchmarks.harness import GPT2, Bench, Result, seconds
from mypkg.feed.search.feedings import feedings_of
from mypkg.tokens.store.shards import ArrayShard

STEPS, ROWS, LENGTH = 10**6, 32, 1024
REPLAYED_STEPS = 300
MATCH_TOKENS = 12
SCANNED_TOKENS = 10**8


def large_store(name: str, tok: wb.Tokenizer, ids: np.ndarray, n_tokens: int) -> wb.TokenStore:
    """A store of about `n_tokens` in which every shard is the same array, with its index, so that it takes no room."""
    offsets = np.append(0, np.flatnonzero(ids == tok.eos_id) + 1)
    shards = [ArrayShard(f"{name}-{number}", ids, offsets) for number in range(-(-n_tokens // len(ids)))]
    return wb.TokenStore(shards, name=name, identity={"name": name, "n_tokens": n_tokens}, tokenizer=tok)


def to_steps(name: str, batches: wb.Batches, store: wb.TokenStore, target: str) -> Result:
    """The median time from one match in `store` to its table. The scan that finds the match is left out."""
    times = []
    n_rows = []
    for position in np.random.default_rng(0).integers(store.n_tokens, size=5 if batches.order == "random" else 41):
        document = store.document_around(position)
        match = np.array([[document.start, min(document.start + MATCH_TOKENS, document.stop)]])
        started = time.perf_counter()
        found = feedings_of(batches._readers(STEPS), lambda each, m=match: [m] * (each is store), "", STEPS, 10_000)
        times.append(time.perf_counter() - started)
        n_rows.append(len(found))
    ours = float(np.median(times))
    replay = seconds(lambda: [batches[step] and None for step in range(REPLAYED_STEPS)], 1) * STEPS / REPLAYED_STEPS
    return Result(
        f"A match to its steps, of a million: {name}",
        f"{1000 * ours:.3g} ms for {np.mean(n_rows):.2g} rows",
        f"building every batch: {replay:,.0f} s, from {REPLAYED_STEPS} of them",
        replay / ours,
        target,
    )


def attribution(store: wb.TokenStore, text: str) -> Result:
    batches = wb.Batches(store, seq_len=LENGTH, batch_size=ROWS)
    options = {"executor": wb.Serial(), "progress": False}
    ours = store.n_tokens / seconds(lambda: batches.attribute(text, steps=len(batches), **options)) / 1e6
    one = store.n_tokens / seconds(lambda: batches.find(text[:60], steps=len(batches), **options)) / 1e6
    job = f"The copied spans of {len(text):,} characters, on one core"
    return Result(job, f"{ours:.0f} M tokens/s", f"our search for one text: {one:.0f} M tokens/s", ours / one)


def run(bench: Bench) -> list[Result]:
    warnings.filterwarnings("ignore", ".*needs special tokens")
    tok = wb.load_tokenizer(GPT2)
    name = max(bench.corpora, key=lambda name: bench.corpora[name].stat().st_size)
    texts = bench.texts(name)
    ids = wb.tokenize(wb.Corpus.from_texts(texts), tok, bench.scratch / "find-steps").tokens()
    web = large_store("web", tok, ids, 8 * 10**9)
    books = large_store("books", tok, ids, 10**9)
    mix = wb.Mix({"web": web, "books": books}, weights=[0.9, 0.1], stages={2 * 10**10: [0.7, 0.3]})
    shape = {"seq_len": LENGTH, "batch_size": ROWS}
    fast = "under 10 ms"
    results = [
        to_steps("causal", wb.Batches(web, **shape), web, fast),
        to_steps("FIM, packed", wb.Batches(web, wb.FIM(), packing="documents", **shape), web, fast),
        to_steps("UL2, a mix in stages", wb.Batches(mix, wb.UL2(), **shape), books, fast),
        to_steps("random order", wb.Batches(web, order="random", **shape), web, ""),
    ]
    scanned = large_store("scanned", tok, ids, SCANNED_TOKENS)
    collage = " ".join(text[100:200] for text in texts[:: max(len(texts) // 200, 1)])
    return results + [attribution(scanned, collage[:length]) for length in (300, 5000)]
