import pytest

import mypkg as wb
from tests.views.plots.samples import TINY, VAL, batches_of, labels


def test_a_study_with_a_diverged_variant_is_drawn_with_its_seeds(tmp_path):
    wild = {"batches": batches_of(), "schedule": wb.Constant(1e30), "optimizer": "adamw"}
    variants = {"a": batches_of(), "b": batches_of("other words, "), "wild": wild}
    study = wb.ablate(variants, tmp_path / "study", steps=4, val=VAL, seeds=2, model=TINY)
    held_out = wb.plot_curves(study).axes[1]
    assert held_out.lines[0].get_ydata()[-1] == pytest.approx(study.table().loc["a", "mean"])
    assert "wild diverged" in labels(held_out)
    figure = wb.plot_study(study.path)
    assert figure.axes[1].texts[2].get_text() == "wild diverged on seed 0"
    assert study.verdict("a", "b").interval in [tuple(line.get_xdata()) for line in figure.axes[1].lines]
    figure.savefig(tmp_path / "study.pdf")
