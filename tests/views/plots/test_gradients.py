import io
import math

import numpy as np
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import mypkg as wb
from mypkg.runs.logs import GRADIENTS
from mypkg.views.plots.gradients import gradient_flow


def with_gradients(**gradients):
    pairs = [(name, nn.Parameter(torch.ones(2))) for name in gradients]
    for name, weight in pairs:
        weight.grad = None if gradients[name] is None else torch.tensor(gradients[name])
    return pairs


def marks(ax):
    return {line.get_label(): line for line in ax.lines if not line.get_label().startswith("_")}


def test_it_draws_the_mean_and_the_largest_on_a_log_scale_into_a_given_axes():
    figure = Figure()
    ax = figure.subplots()
    assert wb.plot_grad_flow(iter(with_gradients(a=[1.0, -3.0], b=[1e-9, 0.0])), ax) is figure
    mean, largest = (line.get_xdata() for line in ax.lines)
    assert mean == pytest.approx([2, 5e-10]) and largest == pytest.approx([3, 1e-9]) and ax.get_xscale() == "log"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("healthy", [{}, {r"$\frac$": [1.0, 2.0]}])
def test_bad_layers_are_marked_by_shape_and_by_word(healthy):
    bad = {"dead": [0.0, 0.0], "nan": [1.0, math.nan], "inf": [-math.inf, 1.0], "unused": None}
    figure = wb.plot_grad_flow(with_gradients(**bad, **healthy))
    found = marks(figure.axes[0])
    rows = {name: line.get_ydata().tolist() for name, line in found.items()}
    assert rows == {"zero": [0], "NaN": [1], "infinite": [2], "no gradient": [3]}
    assert len({line.get_marker() for line in found.values()}) == 4
    assert figure.axes[0].get_yticklabels()[1].get_text() == "nan (NaN)"
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_sparse_half_precision_and_frozen_parameters():
    sparse, dense = nn.Embedding(9, 2, sparse=True), nn.Embedding(9, 2)
    for table in (sparse, dense):
        table(torch.tensor([1, 1, 4])).sum().backward()
    assert gradient_flow(sparse)[1] == pytest.approx(gradient_flow(dense)[1])
    half = nn.Linear(64, 64).half()
    half.bias.requires_grad_(False)
    half.weight.grad = torch.full((64, 64), 60_000, dtype=torch.half)
    names, values = gradient_flow(half)
    assert names == ["weight"] and values.tolist() == [[60_000, 60_000]]


def test_the_one_bad_layer_of_hundreds_keeps_its_label():
    gradients = {f"layer{i}": [math.nan if i == 133 else 1.0, 1.0] for i in range(400)}
    labels = [label.get_text() for label in wb.plot_grad_flow(with_gradients(**gradients)).axes[0].get_yticklabels()]
    assert "layer133 (NaN)" in labels and len(labels) <= 60


def test_before_backward_it_says_what_to_do():
    with pytest.raises(wb.WorkbenchError, match=r"after loss.backward\(\)"):
        wb.plot_grad_flow(nn.Linear(2, 2))
    with pytest.raises(wb.WorkbenchError, match="with the names"):
        wb.plot_grad_flow(nn.Linear(2, 2).parameters())


def test_a_run_shows_its_logged_step_and_the_one_bad_step_of_many(tmp_path):
    batches = wb.Batches(wb.TokenStore.from_ids(np.arange(500) % 9), seq_len=8, batch_size=2)
    run = wb.train(batches, tmp_path / "run", steps=5, model=wb.ModelConfig(layers=1, width=8, heads=2))
    logged = run.gradients.query("step == 3")
    assert wb.plot_grad_flow(run, step=3).axes[0].lines[0].get_xdata() == pytest.approx(logged["mean"].to_numpy())
    with pytest.raises(wb.WorkbenchError, match="logged 5 steps"):
        wb.plot_grad_flow(run, step=5)

    log = np.ones((20_000, len(logged), 3), "<f4")
    log[12_345, 2] = math.inf
    log.tofile(run.path / GRADIENTS)
    figure = wb.plot_grad_flow(run.path, view="map")
    assert {name: line.get_xydata().tolist() for name, line in marks(figure.axes[0]).items()} == {
        "infinite": [[12_345, 2]]
    }
    figure.savefig(io.BytesIO(), format="svg")
