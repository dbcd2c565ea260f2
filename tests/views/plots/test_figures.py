"""No legend hides data, and the narrow copy of a figure keeps all its text on the page."""

import pytest
from matplotlib.text import Text

import mypkg as wb
from mypkg.views.plots.figures import narrow_copy, to_png
from tests.views.plots.samples import TINY, VAL, batches_of

pytestmark = pytest.mark.filterwarnings("error:constrained_layout not applied")


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    variants = {"a baseline with quite a long name": batches_of(), "other text": batches_of("other text, ")}
    folder = tmp_path_factory.mktemp("figures") / "study"
    study = wb.ablate(variants, folder, steps=3, seeds=2, val=VAL, model=TINY, executor=wb.Serial())
    run = study.runs["other text"][0]
    many = {f"run {number} of many, each with a name that is long": run for number in range(12)}
    return [wb.plot_curves(study), wb.plot_curves(many), wb.plot_study(study), wb.plot_grad_flow(run)]


def assert_readable(figure):
    figure.draw_without_rendering()
    page = figure.bbox.padded(1)
    for ax in figure.axes:
        legend = ax.get_legend()
        if legend:
            assert not any(legend.get_window_extent().overlaps(other.bbox) for other in figure.axes)
        if ax.get_subplotspec():
            assert min(ax.bbox.size) > figure.dpi  # an inch
        titles = [child for child in ax.get_children() if isinstance(child, Text) and child.get_text()]
        for text in [*titles, ax.xaxis.label, *(legend.get_texts() if legend else [])]:
            assert all(page.contains(*corner) for corner in text.get_window_extent().corners()), text


def test_legends_lie_outside_the_data_at_both_widths(figures):
    for figure in figures:
        assert_readable(figure)
        assert_readable(narrow_copy(figure))


def test_a_narrow_copy_leaves_its_figure_alone_and_twin_axes_together():
    figure = wb.plot_schedule(wb.Constant(1))
    figure.axes[0].twinx().plot([0, 1])
    before = to_png(figure, 50)
    narrow = narrow_copy(figure)
    narrow.draw_without_rendering()
    assert narrow.axes[0].bbox.bounds == narrow.axes[1].bbox.bounds
    assert to_png(figure, 50) == before
