"""Mixing laws on RegMix's runs and on made-up ones, and what is refused."""

import numpy as np
import pandas as pd
import pytest

import mypkg as wb
from benchmarks.bench_mixes import correlations, regmix

SOURCES = ["web", "code", "spam"]


def true_losses(weights):
    return pd.DataFrame({name: 2 + 0.5 * (weights[name] + 0.02) ** -0.3 for name in ("web", "code")})


@pytest.fixture(scope="module")
def weights():
    return pd.DataFrame(np.random.default_rng(0).dirichlet([0.6] * 3, 30), columns=SOURCES)


@pytest.fixture(scope="module")
def fit(weights):
    return wb.fit_mix(weights, true_losses(weights))


@pytest.mark.parametrize(("n_runs", "median", "worst"), [(512, 0.97, 0.96), (64, 0.92, 0.9)])
def test_regmix_test_runs_are_ranked_better_than_by_the_usual_law(shared_data, n_runs, median, worst):
    weights, scores = regmix(shared_data, "train")
    fit = wb.fit_mix(weights[:n_runs], scores[:n_runs])
    found = correlations(fit, *regmix(shared_data, "test"))
    assert found.median() >= median and found.min() > worst
    assert abs(fit.rank_correlation.median() - found.median()) < 0.02  # what it says of itself holds on new runs
    assert sum(fit.best().values()) == pytest.approx(1)


def test_runs_and_sources_are_matched_by_name(weights, fit):
    shuffled = wb.fit_mix(weights[SOURCES[::-1]], true_losses(weights).sample(frac=1, random_state=0))
    assert np.allclose(shuffled.predict(weights), fit.predict(weights[SOURCES[::-1]]), atol=1e-3)
    assert np.allclose(fit.predict(weights.loc[3].to_dict()).iloc[0], fit.predict(weights).loc[3])


@pytest.mark.filterwarnings("ignore:This mix lies outside")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"targets": {"web": 3, "code": 1}},
        {"prior": {"web": 1, "code": 1, "spam": 8}},
        {"tokens": 100, "sizes": {"web": 1000, "code": 2, "spam": 1000}},
        {"targets": "code", "tokens": 100, "sizes": {"web": 10, "code": 10, "spam": 10}, "max_epochs": 5},
    ],
)
def test_best_is_the_lowest_point_of_a_fine_grid(fit, options):
    steps = np.linspace(0, 1, 201)
    mixes = pd.DataFrame([(a, b, max(1 - a - b, 0)) for a in steps for b in steps if a + b <= 1], columns=SOURCES)
    mixes.loc[len(mixes)] = fit.best(**options)
    targets = options.get("targets", {"web": 1, "code": 1})
    targets = pd.Series({targets: 1} if isinstance(targets, str) else targets)
    costs = fit.predict(mixes)[targets.index] @ (targets / targets.sum())
    if "prior" in options:
        prior = pd.Series(options["prior"]) / 10
        costs += 0.1 * (mixes * np.log(mixes.clip(lower=1e-30) / prior)).sum(axis=1)
    if "tokens" in options:
        epochs = mixes * options["tokens"] / pd.Series(options["sizes"])
        costs[(epochs > options.get("max_epochs", 4) + 1e-6).any(axis=1)] = np.inf
    assert costs.iloc[-1] <= costs.min() + 1e-4


def test_a_fit_of_noise_is_not_trusted(weights):
    for seed in range(5):
        noise = pd.DataFrame({"noise": np.random.default_rng(seed).normal(3, 0.1, len(weights))})
        with pytest.warns(wb.WorkbenchWarning, match="too poor"):
            wb.fit_mix(weights, noise)


def test_diverged_runs_are_named_and_left_out(weights):
    scores = true_losses(weights)
    scores.loc[[4, 9, 11], "web"] = np.nan, np.inf, np.log(50_257)  # the last is a model that guesses blindly
    with pytest.warns(wb.WorkbenchWarning, match="3 of 30 runs diverged.*4, 9, 11"):
        assert len(wb.fit_mix(weights, scores).weights) == 27


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda w, s: (w * 100, s), "add up to 100, not 1"),
        (lambda w, s: (w.reset_index(), s), "'index' numbers the runs"),
        (lambda w, s: (w.assign(name="run"), s), "'name' of weights does not hold numbers"),
        (lambda w, s: (w.mask(w < 0.01), s), "negative or missing"),
        (lambda w, s: (w, s[1:]), "run 0 is in weights, but not in scores"),
        (lambda w, s: (w, s.assign(books=np.nan)), "no number in the column 'books'"),
        (lambda w, s: (w[:5], s[:5]), "Too few runs: 3 sources need at least 6"),
        (lambda w, s: (w.iloc[[0] * 30].reset_index(drop=True), s), "Too few runs"),
        (lambda w, s: ("weights.csv", s), "must be a DataFrame"),
    ],
)
def test_bad_tables_are_explained(weights, change, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.fit_mix(*change(weights, true_losses(weights)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"targets": "books"}, "no target 'books'"),
        ({"prior": {"web": 1, "code": 1}}, "'spam' is in the fit, but not in prior"),
        ({"tokens": 100}, "pass sizes="),
        ({"max_epochs": 1}, "needs tokens="),
        ({"tokens": 100, "sizes": dict.fromkeys(SOURCES, 5)}, "fill only 60%"),
    ],
)
def test_bad_questions_are_explained(fit, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        fit.best(**options)
