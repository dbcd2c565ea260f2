import pytest

import mypkg as wb


def test_a_schedule_is_drawn_through_its_corners_and_any_function_will_do():
    schedule = wb.Cosine(3e-4, warmup=7, total=600_000)
    first, second = wb.plot_schedule(schedule, lambda step: 1e-4).axes[0].lines
    assert max(first.get_ydata()) == 3e-4 and first.get_xydata()[-1].tolist() == [600_000, 0]
    assert len(first.get_xdata()) < 1100 and set(second.get_ydata()) == {1e-4}


def test_a_bare_rate_is_refused():
    with pytest.raises(wb.WorkbenchError, match="schedules"):
        wb.plot_schedule(1e-3)
