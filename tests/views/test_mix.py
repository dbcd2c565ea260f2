import html
import re
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mypkg as wb
from mypkg.tokens.store.store import TokenStore
from mypkg.views.mix import MixView

NASTY = "<img src=x> $x$ '\"\\\n\u202e"
STORES = {name: TokenStore.from_ids(np.arange(size)) for name, size in {"web": 7001, NASTY: 1999, "books": 13}.items()}


@pytest.fixture(autouse=True)
def notebook(monkeypatch):
    """The user's variables. `mix` is another mix than any that a test shows."""
    variables = {"wb": wb, "mix": wb.Mix({"web": STORES["books"]}), "stores": STORES}
    for name, value in variables.items():
        monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
    return vars(sys.modules["__main__"])


def copied(view):
    """What the code behind the Copy button makes, or None if there is no such button."""
    found = re.search('data-copy="(.*?)"', view.code_box.html)
    return found and eval(html.unescape(found[1]), vars(sys.modules["__main__"]))


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": [1 / 3, 2 / 3, 0]}, {"tokens": [5200, 100, 7]}, {"tokens": 10**13, "stages": {5: [3, 1e-9, 7]}}],
)
def test_an_untouched_view_shows_exactly_the_mix_that_was_given(options):
    mix = wb.Mix(STORES, **options)
    view = MixView(mix)
    for _, start in view.stage.options:
        view.stage.value = start
    assert view.mix.spec() == mix.spec() == copied(view).spec() and "<img" not in view._repr_html_()


@pytest.mark.usefixtures("errors_expected")
@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from([0, 4000]), st.sampled_from(list(STORES)), st.floats(0, 1)), max_size=5))
def test_after_any_moves_the_code_makes_the_mix_that_is_shown(moves):
    mix = wb.Mix(STORES, stages={4000: [0, 0, 1]})
    view = MixView(mix)
    for start, name, weight in moves:
        view.stage.value = start
        view.weights[name].value = weight
    if view.error:  # every weight is zero
        assert copied(view) is None
        return
    made = copied(view)
    assert made.spec() == view.mix.spec()
    assert all(f">{tokens:,}<" in view.result.html for tokens in made.budgets.values())
    assert view.result.html.count("↻") == sum(epochs > 1 for epochs in made.epochs.values())


def test_a_slider_changes_only_its_own_stage():
    view = MixView(wb.Mix(STORES, weights=[0.5, 0.5, 0], stages={4000: [8, 2, 0]}))
    view.stage.value = 4000
    view.weights["books"].value = 0.25
    assert [list(weights.values()) for weights in view.mix.stages.values()] == [[0.5, 0.5, 0], [8, 2, 0.25]]


def test_the_view_says_at_which_budget_repeats_begin():
    view = MixView(wb.Mix(STORES, weights=[0.9, 0, 0.1]))
    assert "&#x27;books&#x27; runs out first, at a budget of about 130." in view.result.html
    view.tokens.text.value = "130"
    assert "No token is drawn twice" in view.result.html


@pytest.mark.usefixtures("errors_expected")
def test_weights_that_are_all_zero_are_an_error_in_the_view_until_one_moves():
    view = MixView(wb.Mix(STORES, weights=[1, 0, 0]))
    view.weights["web"].value = 0
    assert "must be above 0" in view.messages.html and view.mix.shares["web"] == 1
    assert view.code is None and copied(view) is None
    view.weights["books"].value = 0.1
    assert view.error is None and view.mix.shares["books"] == 1


def test_the_code_takes_the_stores_from_the_variable_that_holds_them(notebook, monkeypatch):
    blend = wb.Mix({name: store.take(10) for name, store in STORES.items()})
    view = MixView(blend)
    assert view.code is None and copied(view) is None
    monkeypatch.setitem(notebook, "blend", blend)
    view.code_box.draw()
    assert "blend.stores" in view.code and copied(view).spec() == blend.spec()


def test_typed_weights_are_relative_and_the_sliders_reach_them():
    view = MixView(wb.Mix(STORES, weights=[0.5, 0.5, 0]))
    view.weights["web"].text.value = "60"
    view.weights[NASTY].text.value = "40"
    assert list(copied(view).shares.values()) == pytest.approx([0.6, 0.4, 0], abs=1e-4)
    view.weights["web"].slider.value = 1  # of 200
    view.weights[NASTY].slider.value = 1
    assert list(view.mix.stages[0].values()) == [0.5, 0.5, 0]


def test_an_unclear_number_takes_the_code_away_until_it_is_mended():
    view = MixView(wb.Mix(STORES, tokens=500))
    view.tokens.text.value = "2,5"
    assert copied(view) is None and "last settings that worked" in view._repr_html_()
    view.tokens.text.value = "500"
    assert copied(view).n_tokens == 500


@pytest.mark.parametrize("text", ["", "0", "-5", "1.5", "1,5B", "10 GB", "nan", "1e999", "9" * 5000, "٣"], ids=len)
def test_budgets_that_are_no_count_are_refused(text):
    view = MixView(wb.Mix(STORES, tokens=500))
    view.tokens.text.value = text
    assert "Token budget must be a whole number of at least 1" in view.tokens.problem and view.mix.n_tokens == 500
