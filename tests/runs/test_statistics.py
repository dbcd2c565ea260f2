import itertools
import math

import numpy as np
import pytest
from scipy import stats

from mypkg.core.errors import WorkbenchError
from mypkg.runs.statistics import DocumentNoise, document_noise, paired_difference


@pytest.mark.parametrize("seeds", [2, 3, 5, 30])
def test_the_interval_equals_scipys_paired_t_interval(seeds):
    a, b = np.random.default_rng(seeds).normal(size=(2, seeds))
    expected = stats.ttest_rel(b, a).confidence_interval(1 - 0.05 / 3)
    assert paired_difference(a, b, comparisons=3).interval == pytest.approx(tuple(expected))


@pytest.mark.parametrize("seeds", [2, 3, 5])
@pytest.mark.parametrize(("shared", "noises"), [(3, (1, 1)), (0, (1, 5))], ids=["paired", "unpaired and unequal"])
def test_two_equal_variants_raise_a_false_alarm_one_time_in_twenty(seeds, shared, noises):
    rng = np.random.default_rng(0)
    n = 4000
    scores = rng.normal(size=(n, 2, seeds)) * np.array(noises)[:, None] + shared * rng.normal(size=(n, 1, seeds))
    rate = np.mean([paired_difference(a, b).detected for a, b in scores])
    assert rate == pytest.approx(0.05, abs=3 * math.sqrt(0.05 * 0.95 / n))


def test_corrected_intervals_cover_real_differences_all_at_once():
    rng = np.random.default_rng(1)
    truth = np.array([0, 0.5, 3])
    covered = []
    for scores in truth[:, None] + rng.normal(size=(3000, 3, 3)):
        pairs = itertools.combinations(range(3), 2)
        found = {truth[j] - truth[i]: paired_difference(scores[i], scores[j], comparisons=3).interval for i, j in pairs}
        covered.append(all(low < real < high for real, (low, high) in found.items()))
    assert 0.94 < np.mean(covered) < 0.97


@pytest.mark.parametrize("gaps", [[0.1, 1.0, 1.9], [-0.6, 0.4, 1.4]])
def test_the_seeds_said_to_be_needed_detect_the_difference_four_times_in_five(gaps):
    seen = paired_difference([0, 0, 0], gaps, comparisons=3)
    again = np.random.default_rng(2).normal(seen.mean, seen.spread, size=(2000, seen.seeds_needed))
    power = np.mean([paired_difference(0 * row, row, comparisons=3).detected for row in again])
    assert 0.77 < power < 0.88


def test_one_seed_and_equal_scores_detect_nothing():
    for found in (paired_difference([1.0], [9.0]), paired_difference([1.0, 2.0], [1.0, 2.0])):
        assert not found.detected and found.seeds_needed is None


@pytest.mark.parametrize(("a", "b"), [([], []), ([1, 2], [1]), ([1, 2], [1, math.inf])])
def test_missing_scores_are_refused(a, b):
    with pytest.raises(WorkbenchError, match="one finite score for each seed"):
        paired_difference(a, b)


def simulated_sums(rng, seeds, documents, effect_spread, seed_spread):
    """Sums of two variants that differ by 0.01, with uneven lengths, and effects that are larger on short documents."""
    lengths = rng.lognormal(7, 1.2, documents)
    effects = 0.01 + effect_spread * rng.standard_t(5, documents) * (1 + 300 / (300 + lengths))
    difficulty = rng.normal(2, 0.4, documents)
    sums = []
    for effect in (0, effects):
        luck = rng.normal(0, seed_spread, (seeds, 1)) + rng.normal(0, 0.3, (seeds, documents)) / np.sqrt(lengths)
        sums.append(np.stack(np.broadcast_arrays((difficulty + effect + luck) * lengths, lengths), axis=-1))
    return sums


def difference_of(a, b, sets=None):
    noise = document_noise(a, b, np.zeros(a.shape[1]) if sets is None else sets, np.divide)
    scores = [sums[..., 0].sum(axis=1) / sums[..., 1].sum(axis=1) for sums in (a, b)]
    return paired_difference(*scores, documents=noise)


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize(
    ("documents", "effect_spread", "seed_spread"),
    [(60, 0.05, 0.001), (200, 0.05, 0.001), (200, 0.02, 0.003), (200, 0.002, 0.01), (200, 0, 0)],
)
def test_a_95_percent_interval_covers_the_truth_94_to_97_times_in_100(seeds, documents, effect_spread, seed_spread):
    rng = np.random.default_rng(0)
    studies = (simulated_sums(rng, seeds, documents, effect_spread, seed_spread) for _ in range(3000))
    intervals = np.array([difference_of(*sums).interval for sums in studies])
    assert 0.94 <= np.mean((intervals[:, 0] < 0.01) & (intervals[:, 1] > 0.01)) <= 0.97


def test_a_difference_between_named_sets_is_no_noise_and_one_document_shows_none():
    a = np.ones((3, 40, 2))
    b = a.copy()
    b[:, :20, 0] += 0.5
    assert difference_of(a, b).documents.error == pytest.approx(np.std([0.5, 0] * 20, ddof=1) / math.sqrt(40))
    assert difference_of(a, b, sets=np.repeat(["code", "prose"], 20)).documents.error == pytest.approx(0)
    assert difference_of(a[:, :1], b[:, :1]).documents is None


def test_no_number_of_seeds_removes_the_noise_of_documents():
    gaps = [0.1, 1.0, 1.9]
    needed = [
        paired_difference([0, 0, 0], gaps, documents=DocumentNoise(error, 100)).seeds_needed for error in (0, 0.3, 0.5)
    ]
    assert needed[0] < needed[1] and needed[2] is None


def test_an_effect_on_a_few_documents_counts_as_few_and_lengthens_the_interval_on_its_side():
    a = np.ones((3, 300, 2))
    b = a + np.random.default_rng(0).normal(0, 0.001, (3, 300, 1)) * [1, 0]
    b[:, :5, 0] += 1
    found = difference_of(a, b)
    low, high = found.interval
    assert found.documents.effective_documents < 20 and high - found.mean > 1.1 * (found.mean - low)
