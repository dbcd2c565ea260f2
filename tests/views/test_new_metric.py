"""A metric that is added to the table shows in every view, plot and report, with its own label and direction."""

import pytest

import mypkg as wb
from mypkg.runs.comparing import METRICS
from tests.training.evaluation.test_new_metric import SETTINGS, SUMS, SpaceChance, batches_of

LABEL = "chance of a space"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    joined = batches_of([text.replace(" ", "_") for text in SUMS[12:]])
    variants = {"base": joined, "joined": joined.replace(order="sequential"), "spaced": batches_of()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(METRICS, "space_chance", SpaceChance())
        yield wb.ablate(variants, tmp_path_factory.mktemp("new") / "study", **SETTINGS, seeds=2, executor=wb.Serial())


def test_the_plots_label_it_and_know_its_direction(study):
    [ax] = wb.plot_curves(study, metric="space_chance").axes
    assert ax.get_ylabel() == f"{LABEL} (higher is better)"
    assert wb.plot_study(study, metric="space_chance").axes[0].get_xlabel() == LABEL


def test_the_run_view_offers_and_draws_it(study):
    curves = wb.inspect(study.runs["spaced"][0]).curves
    assert (LABEL, "space_chance") in curves.metric.options
    curves.metric.value = "space_chance"
    assert f"Held-out text: {LABEL}" in curves.charts.html and "Nothing was scored" not in curves.charts.html


def test_the_study_view_ranks_by_it_and_goes_into_a_report(study, tmp_path):
    view = wb.inspect(study, metric="space_chance")
    assert view.variant.value == "spaced"
    page = wb.html_report(study.runs["base"][0], tmp_path / "report.html", sections={"Study": view}).read_text("utf-8")
    assert f"Final {LABEL} (higher is better)" in page and f"Held-out text: {LABEL}" in page
