import html
import re
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mypkg as wb
from mypkg.training.schedules import Schedule
from mypkg.views.schedule import ScheduleView, sample_rates

MOVES = st.one_of(
    st.tuples(st.just("kind"), st.sampled_from(["Cosine", "Linear", "WSD", "Constant"])),
    st.tuples(st.just("shape"), st.sampled_from(["cosine", "sqrt"])),
    st.tuples(st.just("from_zero"), st.booleans()),
    st.tuples(st.sampled_from(["total", "warmup"]), st.integers(1, 2000)),
    st.tuples(st.just("peak"), st.floats(1e-9, 1)),
    st.tuples(st.sampled_from(["floor", "decay"]), st.floats(0, 1)),
)


def copied(view):
    """What the code behind the Copy button makes, or None if there is no such button."""
    found = re.search('data-copy="(.*?)"', view.code_box.html)
    return found and eval(html.unescape(found[1]), {"wb": wb})


@pytest.mark.parametrize(
    "schedule",
    [
        wb.Cosine(1 / 3000, floor=1 / 70_000, warmup=715, total=19_073),
        wb.Linear(40.0, warmup=1, total=1, from_zero=True),
        wb.WSD(1e-12, total=10**9, decay=0.12345, shape="sqrt"),
        wb.Constant(3e-4, warmup=5000),
    ],
)
def test_an_untouched_view_shows_exactly_the_schedule_that_was_given(schedule):
    view = ScheduleView(schedule)
    assert view.error is None and view.schedule == schedule == copied(view)


@pytest.mark.usefixtures("errors_expected")
@settings(max_examples=25)
@given(st.lists(MOVES, max_size=6))
def test_after_any_moves_the_code_makes_the_schedule_that_is_shown(moves):
    view = ScheduleView(wb.Cosine(1e-3, floor=1e-4, warmup=100, total=1000))
    for name, value in moves:
        getattr(view, name).value = value
        invalid = view.total.value < max(view.warmup.value, 1)
        assert isinstance(view.error, wb.WorkbenchError) if invalid else view.error is None
        assert copied(view) == (None if invalid else view.schedule)


def test_typed_numbers_are_read_as_meant_or_take_the_code_away():
    view = ScheduleView(wb.Cosine(1e-3, warmup=100, total=1000))
    view.total.text.value = "5e4"
    view.warmup.text.value = "2,000"
    assert copied(view) == wb.Cosine(1e-3, warmup=2000, total=50_000)
    view.floor.text.value = "10"
    assert "from 0 to 1" in view.floor.problem and copied(view) is None
    view.floor.slider.value = 20  # of 200
    assert copied(view) == wb.Cosine(1e-3, floor=1e-4, warmup=2000, total=50_000)


def test_a_short_decay_in_a_long_run_is_drawn_from_its_corner():
    schedule = wb.WSD(1.0, total=10**6, decay=0.001, shape="sqrt")
    steps, rates = sample_rates(schedule, 10**6)
    assert max(step for step, rate in zip(steps, rates, strict=True) if rate == 1) == 999_000
    assert sum(0 < rate < 1 for rate in rates) > 50


def test_a_schedule_of_ones_own_is_drawn_without_code():
    class Root(Schedule):
        def _after_warmup(self, step):
            return self.peak * (self.warmup / step) ** 0.5

    view = ScheduleView(Root(0.01, warmup=125))
    assert view.code is None and "0.005" in view.result.html and copied(view) is None


def test_the_view_does_not_import_torch():
    code = "import sys, mypkg as wb; wb.inspect(wb.Constant(0.1)); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
