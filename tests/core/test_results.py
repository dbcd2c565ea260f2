import os

import filelock
import pytest

from mypkg.core.errors import WorkbenchError
from mypkg.core.files import write_json
from mypkg.core.fingerprint import unknown
from mypkg.core.results import MARKER, claim, kept_results, locked, remove_old, sibling, swap_in


def build(path, recipe, **options):
    with claim(path, "store", 1, recipe, layout=["result", "shard"], **options) as folder:
        (folder / "result").write_text(str(recipe))


def test_a_second_writer_is_told_that_the_path_is_taken(tmp_path):
    with claim(tmp_path / "store", "store", 1, {}), pytest.raises(WorkbenchError, match="Another process"):
        build(tmp_path / "store", {})
    build(tmp_path / "store", {})


def test_an_interrupted_overwrite_keeps_the_old_result_and_resumes(tmp_path):
    path = tmp_path / "store"
    build(path, {"n": 1})
    with pytest.raises(KeyboardInterrupt), claim(path, "store", 1, {"n": 2}, overwrite=True) as folder:
        (folder / "shard").touch()
        raise KeyboardInterrupt
    assert (path / "result").read_text() == "{'n': 1}"
    build(path, {"n": 2}, overwrite=True)
    assert {file.name for file in path.iterdir()} == {MARKER, "shard", "result"}
    assert os.listdir(tmp_path) == ["store"]


def test_a_swap_cut_short_between_its_renames_is_finished(tmp_path):
    build(tmp_path / ".store.workbench-old", {"n": 1})
    build(tmp_path / ".store.workbench-new", {"n": 2})
    with claim(tmp_path / "store", "store", 1, {"n": 2}) as folder:
        assert (folder / "result").read_text() == "{'n': 2}"


@pytest.mark.parametrize("old", ["nothing", "file", "folder"])
@pytest.mark.parametrize("new", ["file", "folder"])
def test_a_swap_replaces_files_and_folders_alike(tmp_path, old, new):
    path = tmp_path / "result"
    for place, kind, text in [(path, old, "old"), (sibling(path, "new"), new, "new")]:
        if kind == "file":
            place.write_text(text)
        elif kind == "folder":
            write_json(place / text, {})
    swap_in(path)
    remove_old(path)
    assert os.listdir(tmp_path) == ["result"]
    if new == "file":
        assert path.read_text() == "new"
    else:
        assert os.listdir(path) == ["new"]


def test_replaced_results_are_kept_on_request_oldest_first(tmp_path):
    path = tmp_path / "store"
    for n in range(12):
        build(path, {"n": n}, overwrite=True, keep_old_if=lambda old: (old / "result").read_text() != "{'n': 0}")
    assert [(kept / "result").read_text() for kept in kept_results(path)] == [str({"n": n}) for n in range(1, 11)]


def test_a_call_that_fails_before_any_work_leaves_nothing(tmp_path):
    with pytest.raises(ZeroDivisionError), claim(tmp_path / "store", "store", 1, {"n": 1}):
        raise ZeroDivisionError
    assert not os.listdir(tmp_path)


def test_a_recipe_that_cannot_be_fingerprinted_is_never_reused(tmp_path):
    recipe = {"filter": unknown("a lock")}
    build(tmp_path / "store", recipe)
    with pytest.raises(WorkbenchError, match="a lock.*version="):
        build(tmp_path / "store", recipe)


@pytest.mark.parametrize(
    ("marker", "message"),
    [
        ({"kind": "run", "version": 1, "recipe": {}}, "holds a run"),
        ({"kind": "store", "version": 2, "recipe": {}}, "Upgrade"),
        ({"theme": "dark"}, "damaged"),
    ],
)
def test_overwrite_leaves_other_things_alone(tmp_path, marker, message):
    write_json(tmp_path / "store" / MARKER, marker)
    with pytest.raises(WorkbenchError, match=message):
        build(tmp_path / "store", {}, overwrite=True)
    assert [file.name for file in (tmp_path / "store").iterdir()] == [MARKER]


def test_a_lock_on_a_file_that_its_last_holder_removed_does_not_count(tmp_path, monkeypatch):
    acquire = filelock.FileLock.acquire
    removals = [tmp_path / ".store.lock"]

    def late(lock):
        held = acquire(lock)
        if removals:
            removals.pop().unlink()
        return held

    monkeypatch.setattr(filelock.FileLock, "acquire", late)
    with locked(tmp_path / "store"):
        for _ in range(2):  # a rival that is refused must not remove the file either
            with pytest.raises(WorkbenchError, match="Another process"):
                build(tmp_path / "store", {})
    assert not os.listdir(tmp_path)
