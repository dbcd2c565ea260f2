import numpy as np
import pytest

from mypkg.runs.spikes import find_spikes


def curve(seed, steps=500):
    """Row losses that fall steeply at first, with noise."""
    return (3 + 5 * np.exp(-np.arange(steps) / 30))[:, None] + np.random.default_rng(seed).normal(0, 0.4, (steps, 16))


def spikes(row_losses, norms=None, scored=128):
    rows = np.stack([row_losses, np.broadcast_to(scored, row_losses.shape)], -1)
    losses = np.nansum(row_losses * scored, 1) / rows[..., 1].sum(1)
    return find_spikes(losses, np.ones(len(rows)) if norms is None else norms, rows)


def test_a_healthy_curve_has_next_to_no_spikes():
    assert sum(len(spikes(curve(seed))) for seed in range(10)) <= 2  # of 5,000 steps


def test_each_signal_finds_its_own_kind_worst_first():
    rows = curve(0)
    norms = np.exp(np.random.default_rng(1).normal(0, 0.1, 500))
    rows[100] += 1.5
    rows[200, 3] += 9
    norms[300] = 3
    norms[400] = np.nan
    found = spikes(rows, norms)
    assert dict(zip(found["step"], found["signal"], strict=True)) == {
        400: "gradient",
        200: "row",
        100: "loss",
        300: "gradient",
    }
    assert found["step"].tolist()[:2] == [400, 200] and found["row"][1] == 3


def test_the_first_climb_of_the_gradient_norm_is_no_spike():
    norms = np.exp(np.random.default_rng(0).normal(0, 0.03, 500)) * np.minimum(1 + np.arange(500), 8)
    assert "gradient" not in spikes(curve(0), norms)["signal"].tolist()


def test_a_jump_that_lasts_is_found_where_it_starts():
    rows = curve(0)
    rows[250:] += 2
    assert spikes(rows)["step"].min() == 250


def test_rows_with_little_or_nothing_scored_are_no_spikes():
    rows = curve(0)
    scored = np.full((500, 16), 128)
    rows[100, 0], scored[100, 0] = 9, 1
    rows[200, 0], scored[200, 0] = np.nan, 0
    assert not {100, 200} & set(spikes(rows, scored=scored)["step"])


@pytest.mark.parametrize("steps", [0, 1, 3, 50])
def test_short_and_flat_runs_give_an_empty_table(steps):
    found = spikes(np.full((steps, 4), 2.0))
    assert found.empty and "step" in found
