"""A replacement that is killed at any one of its renames leaves the old result or the new, and never a mixture."""

import shutil
import signal
from dataclasses import replace
from functools import partial

import pytest

import mypkg as wb
from tools.soak import JOBS, Running, contents, settings_for, signal_at_rename

pytestmark = pytest.mark.xdist_group("faults")  # they share a fork server and the unbroken results

FATAL = {
    "download": [".text.workbench-new", ".text.download.json", ".text.workbench-old", "out/text"],
    "export": ["receipt.json", ".workbench/train.json", "tokens/train_000000.bin", "tokens/train_000003.idx"],
    "build": ["manifest.json", ".store.workbench-old", "out/store"],
}


@pytest.mark.parametrize("name", ["download", "export", "build"])
def test_a_kill_at_each_of_the_last_renames_is_mended_by_the_same_call(soak, name):
    old, new = (soak.unbroken(name, older=older).out for older in (True, False))
    states = set()
    for fatal in FATAL[name]:
        call = soak.call(overwrite=True)
        shutil.copytree(old, call.out)
        with Running(partial(signal_at_rename, signal.SIGKILL, fatal, JOBS[name].run), call) as running:
            assert running.finish() == -signal.SIGKILL, fatal
        found = contents(call.out, hidden=False)
        sides = [contents(side, hidden=False) for side in (old, new)]
        assert any(found.items() <= side.items() for side in sides), "old and new files are in sight together"
        if found == sides[0]:
            state = "old"
        elif found == sides[1]:
            state = "new"
        else:
            state = "between"
        states.add(state)
        if state == "between" and name != "download":
            with pytest.raises(wb.WorkbenchError, match="cut short|has no file|does not exist"):
                wb.open_tokens(call.out / ("tokens" if name == "export" else "store"))
        elif state == "between":
            assert found == {}
        with settings_for(call):  # once the new result is complete, the call needs no overwrite=True
            JOBS[name].run(replace(call, overwrite=state == "old"))
        assert contents(call.out) == contents(new), fatal
    assert states >= {"old", "between"}


@pytest.mark.parametrize(("name", "result"), [("download", "text"), ("build", "store"), ("train", "run")])
def test_overwrite_spares_a_folder_that_the_user_made_in_or_beside_a_result(soak, name, result):
    call = soak.call(overwrite=True)
    shutil.copytree(soak.unbroken(name).out, call.out)
    for folder in (f"{result}/plots", f".{result}.old", f".{result}.new"):
        (call.out / folder).mkdir()
        (call.out / folder / "mine.txt").write_text("mine")
    with settings_for(call):
        JOBS[name].run(call)
    assert (call.out / result / "plots/mine.txt").read_text() == "mine"
    assert len(list(call.out.glob(".*/mine.txt"))) == 2


def test_a_store_that_changes_under_an_export_is_noticed(soak, tmp_path):
    store = wb.open_tokens(shutil.copytree(soak.call().inputs / "store", tmp_path / "store")).take(10_000)
    wb.Batches(store, seq_len=8, batch_size=1)[0]  # which maps the file
    with (tmp_path / "store/000000.tokens").open("rb+") as file:
        file.write(b"!")
    with pytest.raises(wb.WorkbenchError, match="000000.tokens has changed"):
        wb.export(store, tmp_path / "out", format="npy", shard_tokens=2000)
    assert not (tmp_path / "out").exists()
