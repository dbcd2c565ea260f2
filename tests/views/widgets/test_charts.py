import json
import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mypkg.views.widgets.charts import Axis, Canvas


@given(st.lists(st.floats(width=32), max_size=6), st.booleans())
def test_any_numbers_make_a_chart_with_finite_places(values, log):
    canvas = Canvas(Axis(0, 6, whole=True), Axis.over(values, log=log, margin=0.05))
    chart = canvas.html("title", "x", canvas.line(np.arange(len(values)), values))
    assert not re.search(r"\b(nan|inf|NaN|Infinity)\b", chart)
    axes = json.loads(re.search('data-axes="(.*?)"', chart)[1])
    assert axes[1][0] < axes[1][1]


def test_close_ticks_get_distinct_labels():
    chart = Canvas(Axis(600_000, 600_010, whole=True), Axis(2.0001, 2.0002)).html("title", "x")
    labels = re.findall(">([^<]+)</text>", chart)
    assert len(set(labels)) == len(labels) and "600,004" in labels
