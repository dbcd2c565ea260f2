"""No file that we did not write is deleted, in any kind of result, and none that we wrote is left behind."""

import itertools
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

import mypkg as wb
from mypkg.cli.main import main
from tests.faults import results
from tests.faults.results import KINDS, SERIAL, corpus_of

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")

SAMPLES = Path(__file__).parents[1] / "promises" / "samples" / "0.1"
NAMES = [
    "notes.txt",
    "plots/loss.png",
    ".ipynb_checkpoints/draft.ipynb",
    "mine.tokens",
    "000099.tokens",
    "000000.index.bak",
    "step_best.safetensors",
    ".tmp_notes",
    "draft.partial",
    "seed-best/metrics.jsonl",
    "epoch_7/train.h5",
]


def files_in(folder):
    """The path of each file and link below `folder`."""
    return {entry.relative_to(folder) for entry in folder.rglob("*") if entry.is_symlink() or entry.is_file()}


def plant(folder, outside):
    """Put files and links into each folder of a result. Returns a check that all of them are in their places."""
    outside.mkdir(exist_ok=True)
    (outside / "manifest.json").write_text("outside")
    files = []
    links = {}
    for place in [folder, *filter(Path.is_dir, folder.rglob("*"))]:
        # A run's copy of a store goes by the pattern of shards, and not by its manifest.
        files += [place / name for name in NAMES if place.parent.name != "stores" or name != "000099.tokens"]
        for name, target in {"folder": outside, "file": outside / "manifest.json", "lost": outside / "gone"}.items():
            links[place / f"link-to-{name}"] = target
    for file in files:
        file.parent.mkdir(exist_ok=True)
        file.write_text(str(file))
    for link, target in links.items():
        link.symlink_to(target)

    def check():
        assert all(file.read_text() == str(file) for file in files)
        assert all(link.readlink() == target for link, target in links.items())
        assert (outside / "manifest.json").read_text() == "outside"
        return {entry.relative_to(folder) for entry in [*files, *links]}

    return check


def texts_below(folder):
    return {file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("kind", KINDS)
def test_foreign_files_stay_in_place_as_a_result_is_reused_and_replaced(tmp_path, kind):
    path = tmp_path / "out" / "result"
    KINDS[kind](path, 1)
    check = plant(path, tmp_path / "outside")
    KINDS[kind](path, 1)
    check()
    KINDS[kind](path, 2, overwrite=True)
    ours = files_in(path) - check()

    fresh = tmp_path / "fresh" / "result"
    KINDS[kind](fresh, 2)
    assert ours == files_in(fresh)
    assert sorted(os.listdir(path.parent)) == sorted({*os.listdir(fresh.parent), *["rows-1"] * (kind == "fim")})


@pytest.mark.parametrize(
    ("sample", "kind"),
    [("notes", "store"), ("tokenizer", "tokenizer"), ("stopped", "run"), ("study", "study"), ("fim", "fim")],
)
def test_results_of_the_release_are_ours_whole(tmp_path, sample, kind):
    path = shutil.copytree(SAMPLES / sample, tmp_path / "out" / "result")
    KINDS[kind](path, 2, overwrite=True)
    KINDS[kind](tmp_path / "fresh" / "result", 2)
    assert files_in(tmp_path / "out") == files_in(tmp_path / "fresh")


def write(path, number, **options):
    corpus_of(number).write(path, **SERIAL, **options)


def report(path, number, **options):
    wb.html_report(wb.open_run(SAMPLES / "run"), path, title=f"Report {number}", **options)


def export_file(path, number, **options):
    wb.export(results.tokens_of(number), path, format="nanogpt", progress=False, **options)


SINGLE_FILES = {
    "corpus": (write, "kept.jsonl", "kept.jsonl"),
    "report": (report, "report.html", "report.html"),
    "export": (export_file, "train.bin", "train.bin"),
    "download": (partial(results.download, extract=False), "text.tar", "text.tar"),
    "extracted": (results.download, "text", "text/a.txt"),
    "tokenizer file": (results.saved_tokenizer, "tok.json", "tok.json"),
    "tokenizer folder": (results.saved_tokenizer, "tok", "tok/tokenizer.json"),
}


@pytest.mark.parametrize("kind", SINGLE_FILES)
def test_a_file_of_the_user_under_the_results_own_name_is_kept(tmp_path, kind):
    call, name, file = SINGLE_FILES[kind]
    call(tmp_path / name, 1)
    call(tmp_path / name, 2, overwrite=True)
    assert not list(tmp_path.rglob("*.saved-*"))
    (tmp_path / file).write_text("mine")
    with pytest.warns(wb.WorkbenchWarning, match="kept as .*saved-1"):
        call(tmp_path / name, 1, overwrite=True)
    assert [saved.read_text() for saved in tmp_path.rglob("*.saved-*")] == ["mine"]
    assert (tmp_path / file).read_bytes() != b"mine"


def test_a_link_under_one_of_our_names_is_kept_with_what_it_leads_to(tmp_path):
    results.run(tmp_path / "run", 1)
    moved = (tmp_path / "run/checkpoints").rename(tmp_path / "larger disk")
    (tmp_path / "run/checkpoints").symlink_to(moved)
    before = texts_below(moved)
    with pytest.warns(wb.WorkbenchWarning, match="kept in .*saved-1"):
        results.run(tmp_path / "run", 2, overwrite=True)
    assert (tmp_path / ".run.saved-1/checkpoints").readlink() == moved
    assert texts_below(moved) == before


def test_an_input_inside_the_store_outlasts_the_command_that_replaces_it(tmp_path):
    web = tmp_path / "web"
    results.store(web, 1)
    (web / "raw.jsonl").write_text('{"text": "The only copy."}\n')
    with pytest.raises(SystemExit) as ended:
        main(["tokenize", str(web / "raw.jsonl"), "--tokenizer", "bytes", "--out", str(web), "--overwrite"])
    assert ended.value.code == 0
    assert wb.open_tokens(web).document(0).text == next(iter(wb.read(web / "raw.jsonl"))).text == "The only copy."


@pytest.mark.parametrize("overwrite", [False, True])
def test_notes_outlast_a_build_that_fails_and_the_one_that_replaces_it(tmp_path, overwrite):
    path = tmp_path / "store"
    if overwrite:
        results.store(path, 1)

    def fail(document):
        for folder in [path, *tmp_path.glob(".store.workbench-new")]:
            (folder / "notes.txt").write_text(folder.name)
        raise ValueError("a fault")

    with pytest.raises(wb.WorkbenchError, match="a fault"):
        wb.tokenize(corpus_of(1).filter(fail), "bytes", path, overwrite=overwrite, **SERIAL)
    results.store(path, 2, overwrite=overwrite)
    assert (path / "notes.txt").read_text() == "store"
    assert len(list(tmp_path.rglob("notes.txt"))) == 1 + overwrite


def test_a_new_result_that_needs_the_name_of_a_foreign_file_waits_for_it(tmp_path):
    path = tmp_path / "study"
    results.study(path, 1)
    results.study(tmp_path / "other", 2)
    (in_the_way,) = (path / entry.name for entry in (tmp_path / "other").iterdir() if entry.is_dir())
    in_the_way.write_text("mine")
    with pytest.raises(wb.WorkbenchError, match="is not ours, and the new result needs its name"):
        results.study(path, 2, overwrite=True)
    assert wb.open_study(path).variants == ("Variant 1",)
    in_the_way.rename(path / "moved")
    results.study(path, 2, overwrite=True, callback=pytest.fail)  # nothing is trained again
    assert wb.open_study(path).variants == ("Variant 2",)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("kind", ["store", "download"])
def test_a_replacement_around_foreign_files_can_be_killed_at_any_step(tmp_path, monkeypatch, kind):
    KINDS[kind](tmp_path / "fresh" / "result", 2)
    steps_left = 0

    def step(function, *arguments, **options):
        nonlocal steps_left
        steps_left -= 1
        if steps_left < 0:  # as after a real kill, nothing is tidied up either
            raise Killed
        return function(*arguments, **options)

    for fatal in itertools.count():
        path = tmp_path / str(fatal) / "result"
        KINDS[kind](path, 1)
        check = plant(path, tmp_path / "outside")
        steps_left = fatal
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "unlink", "rmdir"):
                if kind == "store" or name in ("rename", "replace"):
                    patch.setattr(os, name, partial(step, getattr(os, name)))
            try:
                KINDS[kind](path, 2, overwrite=True)
                break
            except Killed:
                pass
        if kind == "store":
            check()
            assert wb.open_tokens(path).check(progress=False).ok
        KINDS[kind](path, 2, overwrite=True)
        ours = files_in(path) - check() - {Path("journal.jsonl")}  # a finished store may keep its journal
        assert ours == files_in(tmp_path / "fresh" / "result"), fatal
        assert sorted(os.listdir(path.parent)) == sorted(os.listdir(tmp_path / "fresh")), fatal
    assert fatal > 5
