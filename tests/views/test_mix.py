import html
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mypkg as wb
from mypkg.tokens.store.store import TokenStore
from mypkg.views.mix import MixView, parse_tokens

NASTY = "<img src=x> $x$ '\"\\\n\u202e"
STORES = {name: TokenStore.from_ids(np.arange(size)) for name, size in {"web": 7001, NASTY: 1999, "books": 13}.items()}


def copied(view, mix):
    """What the code behind the Copy button makes."""
    return eval(html.unescape(re.search('data-copy="(.*?)"', view.result.html)[1]), {"wb": wb, "mix": mix})


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": [1 / 3, 2 / 3, 0]}, {"tokens": [5200, 100, 7]}, {"tokens": 10**13, "stages": {5: [3, 1e-9, 7]}}],
)
def test_an_untouched_view_shows_exactly_the_mix_that_was_given(options):
    mix = wb.Mix(STORES, **options)
    view = MixView(mix)
    for _, start in view.stage.options:
        view.stage.value = start
    assert view.mix.spec() == mix.spec() == copied(view, mix).spec() and "<img" not in view._repr_html_()


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from([0, 4000]), st.sampled_from(list(STORES)), st.floats(0, 1)), max_size=5))
def test_after_any_moves_the_code_makes_the_mix_that_is_shown(moves):
    mix = wb.Mix(STORES, stages={4000: [0, 0, 1]})
    view = MixView(mix)
    for start, name, weight in moves:
        view.stage.value = start
        view.weights[name].value = weight
    made = copied(view, mix)
    assert made.spec() == view.mix.spec()
    assert all(f">{tokens:,}<" in view.result.html for tokens in made.budgets.values())
    assert view.result.html.count("↻") == sum(epochs > 1 for epochs in made.epochs.values())


def test_a_slider_changes_only_its_own_stage():
    view = MixView(wb.Mix(STORES, weights=[0.5, 0.5, 0], stages={4000: [8, 2, 0]}))
    view.stage.value = 4000
    view.weights["books"].value = 0.25
    assert [list(weights.values()) for weights in view.mix.stages.values()] == [[0.5, 0.5, 0], [0.8, 0.2, 0.25]]


def test_the_view_says_at_which_budget_repeats_begin():
    view = MixView(wb.Mix(STORES, weights=[0.9, 0, 0.1]))
    assert "&#x27;books&#x27; runs out first, at a budget of about 130." in view.result.html
    view.tokens.value = "130"
    assert "No token is drawn twice" in view.result.html


@pytest.mark.usefixtures("errors_expected")
def test_weights_that_are_all_zero_are_an_error_in_the_view_until_one_moves():
    view = MixView(wb.Mix(STORES, weights=[1, 0, 0]))
    view.weights["web"].value = 0
    assert "must be above 0" in view.messages.html and view.mix.shares["web"] == 1
    view.weights["books"].value = 0.1
    assert view.error is None and view.mix.shares["books"] == 1


@pytest.mark.parametrize("text", ["", "0", "-5", "1.5", "1,5B", "10 GB", "nan", "1e999", "9" * 5000, "٣"])
def test_budgets_that_are_no_count_are_refused(text):
    with pytest.raises(wb.WorkbenchError, match="whole number of tokens"):
        parse_tokens(text)
