import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mypkg.views.smoothing import running_mean, thin


@given(st.integers(1, 3000), st.integers(0, 40), st.integers(0, 99))
def test_thinned_curves_keep_the_extremes_and_the_true_means(count, half, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=count)
    values[1:][random.random(count - 1) < 0.05] = random.choice([np.nan, np.inf])
    clean = np.where(np.isfinite(values), values, np.nan)
    kept = thin(values, 400)
    assert len(kept) <= 802 and {0, count - 1, np.nanargmin(clean), np.nanargmax(clean)} <= set(kept)
    middles, means = running_mean(values, 2 * half + 1, max_points=400)
    centres = np.linspace(0, count - 1, min(count, 400)).round().astype(int)
    for centre, middle, mean in list(zip(centres, middles, means, strict=True))[::23]:
        steps = np.arange(max(centre - half, 0), min(centre + half + 1, count))
        finite = clean[steps][~np.isnan(clean[steps])]
        assert middle == steps.mean() and (mean == pytest.approx(finite.mean()) if len(finite) else np.isnan(mean))


@given(st.integers(0, 200), st.integers(1, 250), st.integers(0, 99))
def test_the_running_mean_at_every_point_is_that_of_pandas(count, width, seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=count)
    values[random.random(count) < 0.2] = np.nan
    expected = pd.Series(values).rolling(width, center=True, min_periods=1).mean()
    np.testing.assert_allclose(running_mean(values, width)[1], expected, atol=1e-12)


@pytest.mark.parametrize("max_points", [None, 400])
def test_a_huge_spike_does_not_spoil_the_means_after_it(max_points):
    values = np.full(10_000, 2.5)
    values[100] = 1e30
    middles, means = running_mean(values, 51, max_points)
    np.testing.assert_allclose(means[middles > 125], 2.5)
