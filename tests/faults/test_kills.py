"""Real processes that are killed, interrupted or raced. tools/soak.py does the same with many more signals."""

import os
import random
import shutil
import signal
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

import mypkg as wb
from mypkg.core.cache import cached_items, remove_unused
from tools.soak import JOBS, SIGNALS, Running, complete, contents, settings_for, signal_at_rename, wait_for

pytestmark = pytest.mark.xdist_group("faults")  # they share a fork server and the unbroken results


@pytest.mark.parametrize("name", JOBS)
def test_after_kill_nine_and_ctrl_c_the_same_call_ends_as_an_unbroken_one(soak, name):
    rng = random.Random(name)
    counts = soak.counts
    for _ in range(10):  # a signal that comes after the end does not count
        soak.trial(name, list(SIGNALS), rng, overwrite=JOBS[name].replaces, workers=2 if name == "build" else 1)
        found_work = counts[name, "files kept"] + counts[name, "bytes kept"] or JOBS[name].is_mostly_scratch
        if all(counts[name, how] for how in SIGNALS) and found_work:
            return
    pytest.fail(f"the signals did not land in finished work: {counts}")


def under_way(running):
    assert running.advance(30_000, random.Random(0)), "the job ended before it could be stopped"


@pytest.mark.parametrize("name", JOBS)
def test_a_second_kernel_at_the_same_path_is_told_so_and_the_first_ends_well(soak, name):
    call = soak.call()
    with Running(JOBS[name].run, call) as first:
        under_way(first)
        for overwrite in (False, True):
            with settings_for(call), pytest.raises(wb.WorkbenchError, match="Another process or kernel is working on"):
                JOBS[name].run(replace(call, overwrite=overwrite))
        assert first.finish() == 0
    assert contents(call.out) == contents(soak.unbroken(name).out)


def tokenizer(call):
    path = call.out / "result"
    corpus = call.corpus().take(20)
    wb.train_tokenizer(corpus, vocab_size=300, reserve=False, path=path, overwrite=call.overwrite, executor=wb.Serial())


def fim_files(call):
    rows = call.folder / "rows.h5"
    if not rows.exists():
        wb.export(wb.open_tokens(call.inputs / "store").take(500), rows, format="hdf5", seq_len=64)
    wb.fim_hdf5(rows, call.out / "result", "bytes", overwrite=call.overwrite, executor=wb.Serial())


def study(call):
    store = wb.open_tokens(call.inputs / "store")
    model = wb.ModelConfig(layers=1, width=16, heads=2)
    settings = {"steps": 1, "seeds": 1, "model": model, "val": wb.Corpus.from_texts(["held out " * 9]), "device": "cpu"}
    wb.ablate(
        {"a": wb.Batches(store, seq_len=24, batch_size=2)}, call.out / "result", overwrite=call.overwrite, **settings
    )


@pytest.mark.filterwarnings("ignore::mypkg.WorkbenchWarning")
@pytest.mark.parametrize(
    ("run", "file"), [(tokenizer, "tokenizer.json"), (fim_files, "epoch_1/rows.h5"), (study, "a/seed-0/metrics.jsonl")]
)
def test_a_second_kernel_is_told_so_for_the_other_kinds_of_result(soak, run, file):
    call = soak.call()
    with Running(partial(signal_at_rename, signal.SIGSTOP, "result/workbench.json", run), call) as first:
        first.send(signal.SIGCONT)
        wait_for(lambda: (any(call.out.glob("result/.*")) and first.is_stopped()) or first.process.exitcode, "its lock")
        for overwrite in (False, True):
            with settings_for(call), pytest.raises(wb.WorkbenchError, match="Another process or kernel is working on"):
                run(replace(call, overwrite=overwrite))
        assert first.finish() == 0
    assert (call.out / "result" / file).stat().st_size and os.listdir(call.out) == ["result"]


def test_a_worker_that_dies_ends_the_job_with_a_remedy_and_the_same_call_goes_on(soak):
    call = soak.call(workers=2)
    with Running(JOBS["dedup"].run, call) as running:
        under_way(running)
        workers = [pid for pid in running.members() if b"LokyProcess" in Path(f"/proc/{pid}/cmdline").read_bytes()]
        os.kill(workers[0], signal.SIGKILL)
        assert running.finish() == 1
    assert "A worker process died" in (call.folder / "error").read_text() and contents(call.out) == {}
    complete(JOBS["dedup"].run, replace(call, workers=1))
    assert contents(call.out) == contents(soak.unbroken("dedup").out)


def test_clearing_the_cache_spares_a_running_job_but_not_a_killed_one(soak):
    call = soak.call()
    with settings_for(call):
        with Running(JOBS["dedup"].run, call) as running:
            under_way(running)
            removed = {item.kind: remove_unused(item.path) for item in cached_items()}
            assert removed["corpora"] is False and removed["scratch"] is False
            assert running.finish() == 0
        assert contents(call.out) == contents(soak.unbroken("dedup").out)
        assert all(remove_unused(item.path) for item in cached_items())
        shutil.rmtree(call.out)
        with Running(JOBS["dedup"].run, call) as running:
            under_way(running)
            running.send(signal.SIGKILL)
            running.finish()
        assert all(remove_unused(item.path) for item in cached_items())
    assert contents(call.folder / "cache") == {}
