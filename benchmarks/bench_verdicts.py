"""Do verdicts on disjoint halves of a held-out set agree as often as their intervals say?

One study trains three mixes of two corpora on six seeds. Then, 400 times, the held-out documents are dealt into two
halves, and each half gives a verdict on each pair of mixes, from three of the seeds. Two halves agree if their
differences are no further apart than their two facing margins, added in quadrature. For 95% intervals that should
happen 95 times in 100, or more often where the seeds are the larger noise: two margins together are better known than
one, and shared seeds cancel. The peer is the paired t interval over seeds.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np

import mypkg as wb
from benchmarks.harness import Bench, Result
from mypkg.runs.comparing import METRICS
from mypkg.runs.statistics import Difference, document_noise, paired_difference

SHARES = (0.3, 0.5, 0.7)
SEEDS = 6
DEALS = 400
VALUE = METRICS["bits_per_byte"].value


def difference(a: np.ndarray, b: np.ndarray, *, with_documents: bool) -> Difference:
    """What a study would find from these sums of two variants, as [seeds, documents, (score, weight)]."""
    noise = document_noise(a, b, np.zeros(a.shape[1]), VALUE) if with_documents else None
    return paired_difference(VALUE(*a.sum(axis=1).T), VALUE(*b.sum(axis=1).T), documents=noise)


def agreement(study: wb.Study, *, same_seeds: bool, with_documents: bool) -> tuple[float, float]:
    """How often two halves agree, and how often they name opposite winners."""
    records = study.scores("bits_per_byte").records.values()
    variants = [np.stack([losses.sums["bits_per_byte"] for losses in record.losses.values()]) for record in records]
    n_seeds, n_documents, _ = variants[0].shape
    rng = np.random.default_rng(0)
    agree = []
    opposite = []
    for _ in range(DEALS):
        seeds = np.array_split(rng.permutation(n_seeds), 2)
        if same_seeds:
            seeds[1] = seeds[0]
        documents = np.array_split(rng.permutation(n_documents), 2)
        halves = [np.ix_(*half) for half in zip(seeds, documents, strict=True)]
        for a, b in itertools.combinations(variants, 2):
            first, second = (difference(a[half], b[half], with_documents=with_documents) for half in halves)
            lower, higher = (first, second) if first.mean < second.mean else (second, first)
            margin = math.hypot(lower.interval[1] - lower.mean, higher.mean - higher.interval[0])
            agree.append(higher.mean - lower.mean <= margin)
            opposite.append(first.detected and second.detected and first.mean * second.mean < 0)
    return float(np.mean(agree)), float(np.mean(opposite))


def run(bench: Bench) -> Iterator[Result]:
    names = ("books", "manuals") if "books" in bench.corpora else ("prose", "code")
    folder = bench.scratch / "verdicts"
    paths = [bench.corpora[name] for name in names]
    rest, held_out = wb.read(paths).split(0.03)
    tokenizer = wb.train_tokenizer(rest, vocab_size=2048)
    stores = {path.name: wb.tokenize(wb.read(path).split(0.03)[0], tokenizer, folder / path.name) for path in paths}
    variants = {}
    for share in SHARES:
        mix = wb.Mix(stores, weights=dict(zip(stores, (share, 1 - share), strict=True)))
        variants[f"{share:.0%} {names[0]}"] = wb.Batches(mix, seq_len=128, batch_size=16)
    model = wb.ModelConfig(layers=2, width=64, heads=2)
    study = wb.ablate(variants, folder / "study", steps=150, val=held_out, seeds=SEEDS, model=model, eval_every=0)

    text = "{:.1%} agree; {:.1%} name opposite winners"
    for same_seeds, runs in ((True, "the same three seeds"), (False, "three seeds each")):
        ours = text.format(*agreement(study, same_seeds=same_seeds, with_documents=True))
        peer = text.format(*agreement(study, same_seeds=same_seeds, with_documents=False))
        job = f"Verdicts on disjoint halves of a held-out set, with {runs}"
        yield Result(job, ours, f"the noise of seeds alone: {peer}", target="at least 95% agree")
