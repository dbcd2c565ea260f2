import itertools
import math

import numpy as np
import pytest

from mypkg.core.errors import WorkbenchError
from mypkg.runs.verdicts import Scores


def scores_of(metric="bits_per_byte", comparisons_per_pair=1, **values):
    return Scores(
        metric, {name: dict(enumerate(row)) for name, row in values.items()}, comparisons_per_pair=comparisons_per_pair
    )


@pytest.mark.parametrize(("variants", "seeds"), [(2, 3), (3, 2), (4, 3), (3, 5)])
def test_studies_of_equal_variants_name_a_winner_at_the_stated_rate(variants, seeds):
    rng = np.random.default_rng(0)
    n = 2500
    names = "abcd"[:variants]
    alarms = 0
    for noise in rng.normal(size=(n, variants, seeds)) + 2 * rng.normal(size=(n, 1, seeds)):
        scores = scores_of(**dict(zip(names, noise.tolist(), strict=True)))
        alarms += any(scores.verdict(a, b).winner for a, b in itertools.combinations(names, 2))
    assert alarms / n == pytest.approx(0.05, abs=3 * math.sqrt(0.05 * 0.95 / n))


def test_the_table_and_the_verdicts_agree_and_say_what_they_corrected_for():
    scores = scores_of(comparisons_per_pair=3, a=[2.0, 2.1, 2.2], b=[1.0, 1.11, 1.2], c=[2.1, 2.0, 2.3])
    table = scores.table("a")
    for name in "bc":
        verdict = scores.verdict("a", name)
        assert tuple(table.loc[name, ["difference", "low", "high"]]) == (verdict.difference, *verdict.interval)
    assert table.loc["a", ["mean", "spread"]].tolist() == pytest.approx([2.1, 0.1])
    assert table.loc["b", "verdict"] == "better"
    assert "9 comparisons" in table.attrs["method"] and "2 held-out sets" in repr(verdict)
    assert f"no detectable difference (about {verdict.seeds_needed} seeds" in repr(verdict)


def test_the_winner_is_the_lower_loss_but_the_higher_accuracy():
    values = {"low": [0.1, 0.2, 0.3], "high": [0.5, 0.61, 0.7]}
    for order in itertools.permutations(values):
        assert scores_of("masked_loss", **values).verdict(*order).winner == "low"
        assert scores_of("masked_accuracy/code", **values).verdict(*order).winner == "high"


def test_only_seeds_that_finished_for_both_are_paired():
    scores = Scores("loss", {"a": {0: 1.0, 1: 5.0, 2: 9.0}, "b": {2: 9.5, 1: 5.5}, "c": {}})
    assert scores.verdict("a", "b").difference == 0.5
    assert scores.table("a").loc["c", "verdict"] == "no seed has finished for both"


def test_a_variant_that_diverged_is_not_ranked_by_its_surviving_seeds():
    scores = scores_of(a=[2.0, 2.0, 2.0], wild=[1.0, math.nan, 1.0])
    assert scores.table("a").loc["wild", "verdict"] == "wild diverged on seed 1"
    with pytest.raises(WorkbenchError, match="diverged"):
        scores.verdict("a", "wild")


def test_seeds_that_change_nothing_give_no_certainty():
    scores = scores_of(a=[2.0] * 3, b=[1.9999] * 3, twin=[2.0] * 3)
    assert "noise is unknown" in scores.table("a").loc["b", "verdict"]
    assert "equal on every seed" in scores.verdict("a", "twin").outcome
    with pytest.raises(WorkbenchError, match="shuffled"):
        scores.verdict("a", "b")


def test_names_are_checked_and_stay_text():
    scores = Scores("loss", {"<b>": {0: 1.0}, "x": {0: 2.0}})
    assert "<b>" not in scores.verdict("<b>", "x")._repr_html_()
    for pair in (("x", "y"), ("x", "x")):
        with pytest.raises(WorkbenchError, match="'x'"):
            scores.verdict(*pair)
