"""A study goes to workers only where no program could tell, uses each GPU, and resumes bit for bit wherever it goes."""

import functools
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import psutil
import pytest
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

import mypkg as wb
from mypkg.core.executors import deferred_signals
from mypkg.model import transformer
from mypkg.training import plan
from mypkg.training.experiments import costs, placement
from mypkg.training.experiments.portability import process_state, state_change
from mypkg.training.experiments.study_runs import StudyRun
from mypkg.training.experiments.workers import run_tasks, start_workers

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")
BYTES = wb.load_tokenizer("bytes")
SUMS = [f"{a} plus {b} is the same as {b} plus {a}" for a in range(30) for b in range(30)]
STORE = wb.TokenStore.from_ids([[*BYTES.encode(text), BYTES.eos_id] for text in SUMS[12:]], BYTES)
BATCHES = wb.Batches(STORE, seq_len=128, batch_size=16)
SMALL = BATCHES.replace(seq_len=32, batch_size=8)
VARIANTS = {"a": SMALL, "b": SMALL.replace(order="sequential")}
OPTIONS = {
    "steps": 4,
    "seeds": 1,
    "val": wb.Corpus.from_texts(SUMS[:12]),
    "model": wb.ModelConfig(layers=1, width=32, heads=2),
    "eval_every": 0,
}


@pytest.fixture
def two_cores(monkeypatch):
    """torch takes two threads, here and in a new process."""
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    monkeypatch.setattr("loky.cpu_count", lambda: 2)
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def free_workers(two_cores, monkeypatch):
    """Workers are taken to start at once, so that they pay even for a tiny study."""
    monkeypatch.setattr(costs, "_WORKER_START_SECONDS", 0)


@pytest.fixture
def trained_here(monkeypatch):
    """Lists the name and the threads of each run that is trained in this process."""
    seen = []
    original = placement.Placement._train_here

    def spy(self, runs, on_step):
        for run in runs:
            original(self, [run], lambda run=run: (seen.append((run.name, torch.get_num_threads())), on_step()))

    monkeypatch.setattr(placement.Placement, "_train_here", spy)
    return seen


def pretend_gpus(monkeypatch, names):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
    monkeypatch.setattr(torch.cuda, "get_device_name", names.__getitem__)


def split_of(n=6, kept=None, **options):
    arguments = {"batches": BATCHES, "model": "nano", "steps": 120} | options
    runs = [StudyRun(Path("absent"), "a", Path(f"absent/a/seed-{seed}"), seed, arguments) for seed in range(n)]
    return placement.default_split(runs, kept or {})


def weights(study):
    runs = [run for by_seed in study.runs.values() for run in by_seed.values()]
    return [weight.tolist() for run in runs for weight in wb.load_model(run).parameters()]


# What goes to workers


@pytest.mark.parametrize(
    "options",
    [
        dict,
        lambda: {"model": "micro", "device": "cpu"},
        lambda: {"model": wb.ModelConfig(), "schedule": wb.Cosine(0.01, total=120), "device": torch.device("cpu")},
        lambda: {"optimizer": functools.partial(wb.adamw, lr=1e-3)},
        lambda: {"batches": BATCHES.replace(objective=wb.FIM())},
        lambda: {"batches": BATCHES.replace(objective=wb.UL2())},
        lambda: {"batches": BATCHES.replace(objective=wb.MLM())},
        lambda: {"batches": BATCHES.replace(data=wb.Mix({"all": STORE, "start": STORE.take(9000)}))},
    ],
)
def test_a_default_study_gives_each_of_two_cores_a_run(two_cores, options):
    split = split_of(**options())
    assert split.workers == 2 and len(split.shared) == 6 and set(split.threads.values()) == {1}


class OwnObjective(wb.Causal):
    pass


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"n": 1},
        lambda: {"n": 3},
        lambda: {"steps": 10},
        lambda: {"device": "mps"},
        lambda: {"callback": [].append},
        lambda: {"schedule": lambda step: 0.01},
        lambda: {"optimizer": functools.partial(wb.adamw, lr=threading.Lock())},
        lambda: {"model": lambda vocab_size: torch.nn.Embedding(vocab_size, vocab_size)},
        lambda: {"batches": BATCHES.replace(objective=OwnObjective())},
    ],
)
def test_what_is_no_faster_or_holds_code_of_the_users_stays_here(two_cores, options):
    assert split_of(**options()) is None


def test_a_store_whose_files_are_gone_stays_here(two_cores, tmp_path):
    store = wb.tokenize(wb.Corpus.from_texts(SUMS), BYTES, tmp_path / "store", executor=wb.Serial())
    batches = BATCHES.replace(data=store)
    assert split_of(batches=batches)
    shutil.rmtree(tmp_path / "store")
    assert split_of(batches=batches) is None


def test_a_worker_starts_no_workers(two_cores, monkeypatch):
    with mock.patch.dict(os.environ, LOCAL_RANK="0"):
        assert split_of() is None
    monkeypatch.setitem(multiprocessing.current_process()._config, "daemon", True)
    assert split_of() is None


def test_spare_cores_become_threads_and_memory_bounds_the_workers(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 24)
    monkeypatch.setattr("loky.cpu_count", lambda: 24)
    one_worker = costs.RunCost(wb.ModelConfig().fitted(257, 128), 16, 128, 120).memory(on_gpu=False)

    def split_with(total, free):
        monkeypatch.setattr(placement, "total_memory", lambda: total * one_worker)
        monkeypatch.setattr(placement, "free_memory", lambda: free * one_worker)
        split = split_of()
        return split and (split.workers, set(split.threads.values()))

    assert split_with(total=99, free=99) == (6, {4})
    assert split_with(total=3, free=3) == (3, {8})
    assert split_with(total=99, free=3) == (3, {4})  # what else is running changes no run's digits
    assert split_with(total=99, free=1) is None


def test_the_limit_of_a_control_group_above_ours_counts(tmp_path, monkeypatch):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("1000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "own").write_text("0::/job/step\n")
    monkeypatch.setattr(costs, "_CGROUPS", tmp_path)
    monkeypatch.setattr(costs, "_OWN_CGROUPS", tmp_path / "own")
    assert costs.total_memory() == 1000


def setting(set_value, value, usual):
    undo = ExitStack()
    set_value(value)
    undo.callback(set_value, usual)
    return undo


CHANGES = {
    "our method": lambda: mock.patch.object(transformer.Block, "forward", lambda self, x, *_: x),
    "an added method": lambda: mock.patch.object(transformer.Transformer, "train", lambda self, mode=True: self),
    "our function": lambda: mock.patch.object(plan, "default_schedule", mock.Mock()),
    "our constant": lambda: mock.patch.object(plan, "_MUON_DECAY_SHARE", 0.2),
    "our table": lambda: mock.patch.dict("mypkg.model.config.PRESETS", nano=(1, 16, 2)),
    "one of torch's for another": lambda: mock.patch("torch.nn.functional.gelu", torch.nn.functional.silu),
    "torch's method": lambda: mock.patch.object(torch.optim.AdamW, "step", lambda self: None),
    "a module hook": lambda: torch.nn.modules.module.register_module_forward_hook(print),
    "an optimizer hook": lambda: register_optimizer_step_post_hook(print),
    "autocast": lambda: torch.autocast("cpu"),
    "a default device": lambda: torch.device("meta"),
    "no_grad": torch.no_grad,
    "threads": lambda: setting(torch.set_num_threads, torch.get_num_threads() + 1, torch.get_num_threads()),
    "dtype": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_this_process_is_noticed(change):
    fresh = process_state()
    with CHANGES[change]():
        assert state_change(fresh) is not None
    assert state_change(fresh) is None


# Whole studies. Those that go to workers run in one program, which a Ctrl-C to its process group can reach.

PROGRAM = """
import json, os, signal, sys
from unittest import mock
import torch
from tests.training.experiments.test_placement import *

print("started", flush=True)
mock.patch("loky.cpu_count", lambda: 2).start()
costs._WORKER_START_SECONDS = 0
options = OPTIONS | {"steps": 40}
steps = []


def study(path, at_third_step=lambda: None):
    def update(n=None):
        if n is None:
            steps.append(1)
            if len(steps) == 3:
                at_third_step()

    steps.clear()
    bar = mock.MagicMock(update=update)
    bar.__enter__.return_value = bar
    with mock.patch.object(placement, "progress_bar", lambda *_, **__: bar):
        return wb.ablate(VARIANTS, path, **options)


def workers():
    return [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]


torch.optim.AdamW([torch.ones(1)])  # as optimizers are used and models compiled, torch patches itself
torch.compile(torch.nn.Linear(1, 1), backend="eager")(torch.ones(1))
seen = {}
study("whole", lambda: seen.update(workers=len(workers())))
seen["steps"] = len(steps)
seen["workers left"] = len(workers())
with mock.patch.object(placement, "start_workers", None):
    study("whole")

with warnings.catch_warnings(record=True) as caught:
    study("died", lambda: workers()[0].kill())
seen["warnings"] = [str(each.message) for each in caught]

signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts its background jobs with SIGINT ignored
try:
    study("cut", lambda: os.killpg(0, signal.SIGINT))  # as a terminal does
except KeyboardInterrupt:
    seen["interrupted"] = True

options["steps"] = 4
torch.nn.Module.smart_apply = print  # as transformers does
torch.backends.cuda.matmul.allow_tf32 = True
study("usual", lambda: seen.update({"workers with usual settings": len(workers())}))
torch.autograd.set_detect_anomaly(True)
study("changed", lambda: seen.update({"workers when changed": len(workers())}))
print(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The folder, the findings and the output of a script without a `__main__` guard."""
    folder = tmp_path_factory.mktemp("program")
    (folder / "program.py").write_text(PROGRAM)
    environment = os.environ | {"OMP_NUM_THREADS": "2", "PYTHONPATH": str(Path(__file__).parents[3])}
    environment["OMP_WAIT_POLICY"] = "PASSIVE"  # threads that spin would slow the tests beside this one
    ended = subprocess.run(
        [sys.executable, "program.py"],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    assert ended.returncode == 0, ended.stderr
    return folder, json.loads(ended.stdout.splitlines()[-1]), ended


def test_workers_report_each_step_and_leave_no_trace(program):
    _, seen, ended = program
    assert (seen["workers"], seen["steps"], seen["workers left"]) == (2, 80, 0)
    assert ended.stdout.count("started") == 1 and ended.stderr == ""


def test_ctrl_c_leaves_checkpoints_and_the_study_ends_here_as_it_would_in_workers(program, two_cores, trained_here):
    folder, seen, _ = program
    runs = [run for by_seed in wb.open_study(folder / "cut").runs.values() for run in by_seed.values()]
    assert seen["interrupted"] and {run.status for run in runs} == {"interrupted"}
    furthest = max(runs, key=lambda run: run.steps_done)
    assert furthest.checkpoints[-1] == furthest.steps_done > 0

    options = OPTIONS | {"steps": 40}
    wb.ablate({"a": VARIANTS["a"]}, folder / "cut", **options)
    resumed = wb.ablate(VARIANTS, folder / "cut", **options)  # with a single run left
    assert set(trained_here) == {("a/seed-0", 1), ("b/seed-0", 1)} and torch.get_num_threads() == 2
    assert weights(resumed) == weights(wb.open_study(folder / "whole"))

    wb.ablate({"new": SMALL.replace(order="random")}, folder / "cut", **options)
    assert trained_here[-1] == ("new/seed-0", 2)


def test_a_worker_that_dies_costs_only_time(program):
    folder, seen, _ = program
    assert len(seen["warnings"]) == 1 and "worker process died" in seen["warnings"][0]
    assert weights(wb.open_study(folder / "died")) == weights(wb.open_study(folder / "whole"))


def test_a_changed_process_keeps_its_runs_and_all_its_threads(program):
    folder, seen, _ = program
    assert seen["workers with usual settings"] == 2 and seen["workers when changed"] == 0
    assert set(json.loads((folder / "changed/study.json").read_text())["threads"]["runs"].values()) == {2}


def test_a_callback_sees_every_step_in_order(free_workers, tmp_path):
    records = []
    wb.ablate(VARIANTS, tmp_path, callback=records.append, **OPTIONS)
    assert [record["step"] for record in records] == [0, 1, 2, 3] * 2


def test_recorded_threads_bind_only_on_the_same_machine_and_yield_to_an_executor(two_cores):
    runs = [StudyRun(Path("absent"), "a", Path("absent/a/seed-0"), 0, {"device": "cpu"})]

    def threads(executor, of):
        with placement.place(runs, executor, {"of": of, "runs": {"a/seed-0": 1}}) as placed:
            return placed.split.threads["a/seed-0"]

    assert [threads(None, of=2), threads(None, of=1), threads(wb.Serial(), of=2)] == [1, 2, 2]


# Messages from workers


def test_warnings_reach_the_callers_filters_and_the_first_error_in_order_is_raised(tmp_path):
    def warns(on_step):
        warnings.warn("old", DeprecationWarning, stacklevel=1)

    def fails_late(on_step):
        while not (tmp_path / "saved").exists():  # so it outlasts the failure of the second
            time.sleep(0.01)
        raise KeyError("first")

    def fails_early(on_step):
        while not (tmp_path / "stepped").exists():
            time.sleep(0.01)
        raise ValueError("second")

    def saves_when_stopped(on_step):
        with deferred_signals() as signals:
            on_step()
            while not signals:
                time.sleep(0.01)
            (tmp_path / "saved").touch()

    with start_workers([{}] * 3) as workers:
        with pytest.warns(DeprecationWarning, match="old"):
            run_tasks(workers, [warns])
        with pytest.raises(KeyError, match="first") as caught:
            run_tasks(workers, [fails_late, fails_early, saves_when_stopped], (tmp_path / "stepped").touch)
    assert "fails_late" in str(caught.value.__cause__)
    with start_workers([{}]) as workers, warnings.catch_warnings(action="error"), pytest.raises(DeprecationWarning):
        run_tasks(workers, [warns])


def test_workers_end_when_the_caller_is_killed():
    code = """
import os, time
from mypkg.training.experiments.workers import run_tasks, start_workers
with start_workers([{}]) as workers:
    task = lambda on_step: (on_step(), time.sleep(600))
    run_tasks(workers, [task], lambda: print(workers[0].process.pid, flush=True))
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as caller:
        worker = psutil.Process(int(caller.stdout.readline()))
        assert worker.is_running()
        caller.send_signal(signal.SIGKILL)
        assert caller.stdout.read() == b""  # the worker shares this pipe, so the read ends only when it has


# GPUs


def test_by_default_a_study_takes_every_gpu_like_the_first_unless_one_is_named(monkeypatch):
    pretend_gpus(monkeypatch, ["large", "small", "large", "large"])
    split = split_of(steps=5000)
    assert (split.workers, split.gpus) == (3, [0, 2, 3])
    assert split_of(n=2, steps=5000, device="cuda").workers == 2
    assert split_of(steps=5000, device="cuda:1") is None
    assert split_of(steps=5000, callback=print) is None
    assert split_of(steps=20) is None


def test_processes_give_each_visible_gpu_one_run_at_a_time(monkeypatch, tmp_path):
    pretend_gpus(monkeypatch, ["same", "same"])
    monkeypatch.setattr("loky.cpu_count", lambda: 64)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-absent-a, GPU-absent-b")  # so the workers train on the CPU

    def callback(record):
        with (tmp_path / os.environ["CUDA_VISIBLE_DEVICES"]).open("a") as file:
            print(os.getpid(), record["step"], file=file)

    wb.ablate(VARIANTS, tmp_path / "study", executor=wb.Processes(), callback=callback, **OPTIONS | {"seeds": 2})
    n_runs = 0
    for gpu in ("GPU-absent-a", "GPU-absent-b"):
        pids, steps = zip(*(map(int, line.split()) for line in (tmp_path / gpu).read_text().splitlines()), strict=True)
        assert len(set(pids)) == 1 and not psutil.pid_exists(pids[0])  # so it holds no memory of that GPU
        assert steps == (0, 1, 2, 3) * (len(steps) // 4)
        n_runs += len(steps) // 4
    assert n_runs == 4
