"""The checks of `make gpu-check` pass on a sound device and fail on a faulty one. Here the CPU stands in for both."""

import time
import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

import mypkg as wb
from mypkg.training import accumulation
from mypkg.training.optimizers import Muon
from mypkg.training.step import Trainer
from tools.gpu_check import __main__ as command
from tools.gpu_check import checks, jobs
from tools.gpu_check.table import FAILED, MEASURED, PASSED, SKIPPED, Row

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.WorkbenchWarning")


@pytest.fixture
def setup(tmp_path):
    return checks.Setup.on("cpu", tmp_path)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(("name", "lost"), [("isolated documents", "segments"), ("prefix rows", "reach")])
def test_a_device_that_ignores_the_mask_fails(setup, monkeypatch, name, lost, precision):
    reference = setup.probe(name)
    assert checks.compared(name, setup.probe(name, precision=precision), reference, precision).status == PASSED

    on_device = accumulation.on_device
    monkeypatch.setattr(accumulation, "on_device", lambda batch, to: on_device(replace(batch, **{lost: None}), to))
    assert checks.compared(name, setup.probe(name, precision=precision), reference, precision).status == FAILED


def test_a_resume_that_forgets_the_optimizer_fails(setup, monkeypatch):
    assert checks.resumed(setup, "causal").status == PASSED
    monkeypatch.setattr(Muon, "load_state_dict", lambda self, state: None)
    assert checks.resumed(setup, "causal").status == FAILED


def test_an_evaluation_of_other_weights_fails(setup, monkeypatch):
    assert checks.evaluated(setup, "causal").status == PASSED
    checkpoints = iter([None, 0])
    evaluate = wb.evaluate
    monkeypatch.setattr(wb, "evaluate", lambda *given, **named: evaluate(*given, checkpoint=next(checkpoints), **named))
    assert checks.evaluated(setup, "causal").status == FAILED


def test_a_smaller_micro_batch_that_loses_rows_fails(setup, monkeypatch):
    assert checks.out_of_memory(setup).status == PASSED
    add = accumulation.Accumulator._add

    def forgetting(self, *given, **named):
        self._with_loss.zero_grad()
        return add(self, *given, **named)

    monkeypatch.setattr(accumulation.Accumulator, "_add", forgetting)
    assert checks.out_of_memory(setup).status == FAILED


@pytest.mark.parametrize(("count", "status"), [(0, SKIPPED), (1, PASSED), (2, FAILED)])
def test_a_second_wait_fails(setup, monkeypatch, count, status):
    def step(*given, plain=Trainer.step):
        for _ in range(count):
            warnings.warn("called a synchronizing CUDA operation", stacklevel=1)
        return plain(*given)

    monkeypatch.setattr(Trainer, "step", step)
    assert checks.waits(setup, "causal").status == status


def test_a_model_that_was_not_compiled_fails(setup, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    row = checks.compiled(setup, "causal")
    assert row.status == FAILED and row.detail.startswith("0 graphs")


@pytest.mark.parametrize("found", [[1, np.nan], [1, np.inf], [1], [np.nan, np.nan]])
def test_a_missing_number_is_no_agreement(found):
    assert checks.relative_error(found, [1, 2]) == np.inf


def test_both_loops_are_timed_and_the_slower_of_ours_fails(setup, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda precision: None)  # it would outlast the test
    assert all(float(jobs.timed(setup, name).detail) > 0 for name in jobs.TIMINGS)

    speeds = {"plain loop": "1000", "gpt2-classic": "1000", "gpt2": "999"}
    rows = command.judged_speeds([Row(name, MEASURED, speed) for name, speed in speeds.items()], has_target=True)
    assert [row.status for row in rows] == [MEASURED, PASSED, FAILED]


def test_a_check_that_raises_fails_and_the_next_one_runs(tmp_path, monkeypatch):
    monkeypatch.setitem(jobs.CHECKS, "two", [lambda setup: 1 / 0, lambda setup: Row("next", PASSED, "")])
    jobs.run("two", "cpu", tmp_path)
    first, second = (tmp_path / jobs.ROWS_FILE).read_text().splitlines()
    assert FAILED in first and "ZeroDivisionError" in first and PASSED in second


def test_jobs_that_are_late_are_ended_and_fail():
    rows = command.run_jobs(["float32", "bfloat16"], "cpu", 1, time.monotonic() + 0.3)
    assert [(row.status, "ran out of time" in row.detail) for row in rows] == [(FAILED, True)] * 2


def test_the_exit_status_tells_of_a_failure_and_of_a_missing_gpu(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert command.main([]) == 2 and "no CUDA GPU" in capsys.readouterr().err
    for status, expected in [(PASSED, 0), (FAILED, 1)]:
        monkeypatch.setattr(command, "run_jobs", lambda *_, status=status: [Row("causal", status, "")])
        assert command.main(["--cpu"]) == expected and status in capsys.readouterr().out
