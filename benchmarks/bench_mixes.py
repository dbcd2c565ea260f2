"""How well does `fit_mix` rank unseen mixes, and does `search_mix` beat the natural shares within ten minutes?

The fit is on RegMix's runs, beside the usual law, c + exp(t . w) with a Huber loss. The search has the books, the
handbook and the manuals as its sources, held-out books as its target, and default settings. Both need `--data`.
"""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import least_squares

import mypkg as wb
from benchmarks.harness import Bench, Result

TARGETS = {512: 0.97, 64: 0.92}


def regmix(data: Path, split: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    weights = pd.read_csv(data / "regmix" / f"{split}_mixture_1m.csv", index_col="index")
    return weights, pd.read_csv(data / "regmix" / f"{split}_pile_loss_1m.csv", index_col="index")


def correlations(fit: Any, weights: pd.DataFrame, scores: pd.DataFrame) -> "pd.Series[float]":
    return fit.predict(weights).corrwith(scores, method="spearman")


class UsualLaw:
    """exp(c) + exp(t . w) for each target: the best of several starts, as Olmix fits it."""

    def __init__(self, weights: pd.DataFrame, scores: pd.DataFrame) -> None:
        self.unknowns = {name: self._fit(weights.to_numpy(), scores[name].to_numpy()) for name in scores}

    @staticmethod
    def _fit(weights: Any, losses: Any) -> Any:
        def residuals(unknowns: Any) -> Any:
            return np.exp(unknowns[0]) + np.exp(np.minimum(weights @ unknowns[1:], 30)) - losses

        fits = []
        for share in (0.5, 0.8, 0.95):
            floor = share * losses.min()
            slopes = np.linalg.lstsq(weights, np.log(losses - floor))[0]
            fits.append(least_squares(residuals, [np.log(floor), *slopes], loss="huber", f_scale=0.02, max_nfev=300))
        return min(fits, key=lambda fit: fit.cost).x

    def predict(self, weights: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({name: weights @ unknowns[1:] for name, unknowns in self.unknowns.items()})  # for ranks


def on_regmix(data: Path) -> Iterator[Result]:
    weights, scores = regmix(data, "train")
    for n_runs, target in TARGETS.items():
        fits = (make(weights[:n_runs], scores[:n_runs]) for make in (wb.fit_mix, UsualLaw))
        ours, theirs = (correlations(fit, *regmix(data, "test")) for fit in fits)
        job = f"Rank correlation on 256 test runs, from the first {n_runs}"
        yield Result(
            f"{job}: median of 13 losses", f"{ours.median():.3f}", f"{theirs.median():.3f}", None, f"at least {target}"
        )
        yield Result(f"{job}: the worst loss", f"{ours.min():.3f}", f"{theirs.min():.3f}")


def search(bench: Bench) -> Iterator[Result]:
    folder = bench.scratch / "mixes"
    corpora = {name: wb.read(bench.corpora[name]) for name in ("books", "handbook", "manuals")}
    corpora["books"], held_out = corpora["books"].split(0.1)
    tokenizer = wb.train_tokenizer(list(corpora.values()), vocab_size=2048)
    stores = {name: wb.tokenize(corpus, tokenizer, folder / name) for name, corpus in corpora.items()}
    began = time.perf_counter()
    found = wb.search_mix(stores, folder / "search", val=held_out, steps=120, seq_len=128, batch_size=16)
    verdict = found.verdict
    seconds = time.perf_counter() - began

    shares = (
        ", ".join(f"{name} {share:.0%}" for name, share in each.items()) for each in (found.weights, found.natural)
    )
    yield Result(
        f'A search for the books: {len(found.fit.weights)} "nano" trials and their check',
        f"{seconds:.0f} s",
        "",
        None,
        "under 600 s",
    )
    yield Result("Its proposal, and the natural shares", *shares)
    low, high = verdict.interval
    yield Result(
        "Its verdict, in bits per byte",
        f"{verdict.outcome}: {verdict.difference:+.3f} ({low:+.3f} to {high:+.3f})",
        "",
        None,
        "better",
    )


def run(bench: Bench) -> Iterator[Result]:
    if bench.data is not None and (bench.data / "regmix").exists():
        yield from on_regmix(bench.data)
        yield from search(bench)
