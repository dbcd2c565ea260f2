"""What can be told about running on a cluster without starting one."""

import os
import sys
import threading
from unittest.mock import Mock

import pytest

import mypkg as wb
from mypkg.core.executors import Executor
from mypkg.core.results import locked


@pytest.mark.parametrize(
    "arguments",
    [{"address": a} for a in ("", "head", "head:x", ":1", "ray://head:1", 4)]
    + [{"cpus": 0}, {"gpus": 1.5}, {"gpus": -1}, {"retries": -1}],
    ids=str,
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(wb.WorkbenchError, match=next(iter(arguments))):
        wb.Ray(**arguments)


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(wb.WorkbenchError, match=r'pip install "\.\[ray\]"'):
        list(wb.Ray().map(abs, [1]))


def test_ray_is_started_without_statistics_or_a_dashboard(monkeypatch):
    fake = Mock(is_initialized=lambda: False)
    seen = []
    fake.init = lambda _, **options: seen.append((os.environ["RAY_USAGE_STATS_ENABLED"], options["include_dashboard"]))
    fake.nodes.return_value = [{"Alive": True, "Resources": {"CPU": 3}}]
    monkeypatch.setitem(sys.modules, "ray", fake)
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "1")
    assert wb.Ray().workers == 3 and seen == [("0", False)]


class After(Executor):
    """Calls `before` with each run, and then trains it in this process."""

    def __init__(self, before):
        self.before = before

    def map(self, function, tasks):
        for task in tasks:
            self.before(task)
            yield function(task)


@pytest.fixture
def ablate(tmp_path):
    store = wb.tokenize(wb.Corpus.from_texts([f"{n} and {n + 1}" for n in range(99)]), "bytes", tmp_path / "store")
    variants = {"plain": wb.Batches(store, seq_len=32, batch_size=2)}
    model = wb.ModelConfig(layers=1, width=16, heads=2)
    options = {"steps": 1, "val": wb.Corpus.from_texts(["7 or 9, " * 40]), "seeds": 1, "model": model}
    return lambda before: wb.ablate(variants, tmp_path / "study", executor=After(before), **options)


def test_a_retried_run_waits_for_the_lock_of_its_first_try(ablate, monkeypatch):
    from mypkg.training.experiments import study_runs

    held = threading.Event()
    waited = threading.Event()
    folders = []

    def linger(folder):
        with locked(folder):
            held.set()
            waited.wait(60)

    def before(job):
        folders.append(job.folder)
        threading.Thread(target=linger, args=(job.folder,)).start()
        held.wait()

    monkeypatch.setattr(study_runs, "time", Mock(monotonic=study_runs.time.monotonic, sleep=lambda _: waited.set()))
    ablate(before)
    assert waited.is_set() and wb.open_run(folders[0]).status == "finished"


def test_a_worker_that_does_not_see_the_study_says_so(ablate, tmp_path):
    def hide(job):
        object.__setattr__(job, "study", tmp_path / "not_mounted")

    with pytest.raises(wb.WorkbenchError, match="does not see .*not_mounted"):
        ablate(hide)


def test_only_a_death_is_reported_as_one():
    from ray import exceptions  # importing starts nothing

    from mypkg.core.ray import _result

    for error, message in [
        (exceptions.WorkerCrashedError(), "died on every try"),
        (exceptions.RuntimeEnvSetupError("no agent answers"), "(?s)RuntimeEnvSetupError.*no agent answers"),
        (exceptions.OutOfDiskError("no room to spill"), "(?s)OutOfDiskError.*no room to spill"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message) as caught:
            _result(Mock(exceptions=exceptions, get=Mock(side_effect=error)), None)
        assert ("died" in str(caught.value)) == isinstance(error, exceptions.WorkerCrashedError)
