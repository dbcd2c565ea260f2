import json
import math
import subprocess
import sys

import pytest

from mypkg.core.errors import WorkbenchError
from mypkg.core.fingerprint import describe, unknowns
from mypkg.training.schedules import WSD, Constant, Cosine, Linear


@pytest.mark.parametrize("convention", ["cosine", "cosine_from_zero"])
def test_cosine_gives_the_reference_rates(shared_data, convention):
    for case in json.loads((shared_data / "golden.json").read_text())[convention]["cases"]:
        peak, floor, warmup, total = case["args"].values()
        schedule = Cosine(peak, floor=floor, warmup=warmup, total=total, from_zero=convention != "cosine")
        assert {step: schedule(int(step)) for step in case["lr"]} == pytest.approx(case["lr"], rel=1e-12, abs=0)


@pytest.mark.parametrize("kind", [Cosine, Linear, WSD])
@pytest.mark.parametrize(("warmup", "total"), [(0, 1), (0, 10), (3, 10), (10, 10)])
def test_every_step_of_a_run_has_a_rate_above_zero(kind, warmup, total):
    schedule = kind(1.0, warmup=warmup, total=total)
    assert all(0 < schedule(step) <= 1 for step in range(total))
    assert schedule(total) == schedule(total + 7) == 0
    assert kind(1.0, warmup=warmup, total=total, from_zero=True)(0) == (0 if warmup else 1)


def test_a_constant_takes_the_arguments_of_the_others_and_never_falls():
    schedule = Constant(1.0, floor=0.1, warmup=2, total=4)
    assert [schedule(step) for step in range(6)] == [0.5, 1, 1, 1, 1, 1] and schedule == Constant(1.0, warmup=2)


def test_wsd_holds_its_peak_until_the_decay():
    assert [WSD(1.0, warmup=2, total=10, decay=0.4, floor=0.2)(step) for step in range(11)] == pytest.approx(
        [0.5, 1, 1, 1, 1, 1, 1, 0.8, 0.6, 0.4, 0.2]
    )
    assert WSD(1.0, total=8, decay=0.5, shape="sqrt")(5) == 0.5
    assert WSD(1.0, total=100, decay=0.29)(72) < 1


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: Cosine(1e-3, floor=0.1, total=10), "floor"),
        (lambda: Linear(1e-3, warmup=11, total=10), "warmup"),
        (lambda: Linear(1e-3, warmup=0.1, total=10), "warmup"),
        (lambda: Cosine(1e-3, total=0), "total"),
        (lambda: Constant(0), "peak"),
        (lambda: Constant(1e-3, floor=0.1), "floor"),
        (lambda: Constant(math.nan), "peak"),
        (lambda: WSD(1e-3, total=10, decay=5), "decay"),
        (lambda: WSD(1e-3, total=10, shape="square"), "shape"),
        (lambda: Constant(1e-3)(-1), "step"),
    ],
)
def test_bad_settings_are_named(make, named):
    with pytest.raises(WorkbenchError, match=named):
        make()


def test_schedules_are_told_apart_in_a_recipe():
    specs = [describe(s) for s in (Cosine(1, total=9), Linear(1, total=9), WSD(1, total=9), Cosine(1, total=8))]
    assert len({json.dumps(spec) for spec in specs}) == 4 and not list(unknowns(specs))
    assert describe(Cosine(1.0, total=9.0)) == specs[0]


def test_factor_drives_a_torch_scheduler():
    import torch

    schedule = Cosine(0.1, floor=0.01, warmup=2, total=6)
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=schedule.peak)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, schedule.factor)
    for step in range(8):
        assert optimizer.param_groups[0]["lr"] == pytest.approx(schedule(step))
        optimizer.step()
        scheduler.step()


def test_schedules_do_not_load_torch():
    subprocess.run(
        [sys.executable, "-c", "import sys, mypkg; mypkg.WSD; assert 'torch' not in sys.modules"], check=True
    )
