import subprocess
import sys

import pytest
from matplotlib.figure import Figure

import mypkg as wb
from tests.views.plots.samples import TINY, VAL, batches_of, labels

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    variants = {
        "causal": {},
        "seed": {"batches": batches_of(seed=1)},
        "wide": {"batches": batches_of(batch_size=4)},
        "ul2": {"batches": batches_of(objective=wb.UL2())},
        "data": {"batches": batches_of("other words, ")},
        "val": {"val": wb.Corpus.from_texts(["another held-out text, " * 10])},
        "plain": {"val": None},
    }
    folder = tmp_path_factory.mktemp("runs")
    shared = {"batches": batches_of(), "val": VAL, "steps": 4, "model": TINY}
    return {name: wb.train(path=folder / name, **shared | options) for name, options in variants.items()}


def warnings_on(figure):
    return ["".join(text.get_text() for text in ax.texts) for ax in figure.axes]


def test_the_curves_are_the_logged_numbers(runs):
    log = runs["causal"].metrics
    loss, held_out = wb.plot_curves(runs["causal"]).axes
    assert loss.lines[0].get_xydata().tolist() == log[["step", "loss"]].to_numpy().tolist()
    assert held_out.lines[0].get_ydata().tolist() == log["val_bits_per_byte"].dropna().tolist()
    assert held_out.get_xlim() == loss.get_xlim()
    assert len(wb.plot_curves(runs["plain"]).axes) == 1


def test_what_is_not_comparable_is_marked_and_nothing_else(runs):
    def against(name, **options):
        return warnings_on(wb.plot_curves(runs["causal"], runs[name], **options))

    assert against("seed") == against("wide") == ["", ""]
    assert against("ul2") == ["Not comparable: different objectives", ""]
    assert against("data") == ["Not comparable: different training data or tokenizers", ""]
    assert "different held-out text" in against("val")[1]
    assert "different objectives" in against("ul2", metric="val_loss")[0]
    assert "has no bits per byte" in against("ul2", metric="bits_per_byte")[0]


def test_runs_differ_in_more_than_colour_and_unequal_batches_are_drawn_by_tokens(runs):
    figure = Figure()
    ax = figure.subplots()
    assert wb.plot_curves({"_a $": runs["causal"], r"$\b$": runs["wide"].path}, ax=ax, metric="lr") is figure
    assert labels(ax) == ["_a $", r"$\b$"] and ax.lines[0].get_linestyle() != ax.lines[1].get_linestyle()
    assert [line.get_xdata()[-1] for line in ax.lines] == [4 * 48, 4 * 96]
    figure.draw_without_rendering()


def test_plots_of_a_run_need_neither_pyplot_nor_torch(runs, tmp_path):
    code = (
        "import sys, mypkg as wb; wb.plot_curves(sys.argv[1]).savefig(sys.argv[2]); wb.plot_grad_flow(sys.argv[1]);"
        "assert not {'torch', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, runs["causal"].path, tmp_path / "curves.png"], check=True)


def test_mistakes_are_named(runs):
    for call, message in [
        (wb.plot_curves, "no run"),
        (lambda: wb.plot_curves(3), "a run, a study"),
        (lambda: wb.plot_curves(runs["plain"], metric="val_loss"), "'grad_norm'"),
        (lambda: wb.plot_curves(runs["plain"], x="time"), "'seconds'"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            call()
