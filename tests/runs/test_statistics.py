import itertools
import math

import numpy as np
import pytest
from scipy import stats

from mypkg.core.errors import WorkbenchError
from mypkg.runs.statistics import paired_difference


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
