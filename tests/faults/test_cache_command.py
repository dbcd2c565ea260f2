"""`workbench cache` on the cache of real jobs, in a folder that also holds other things."""

import os
import time

import pytest

import mypkg as wb
from mypkg.cli.main import main
from mypkg.core.files import cache_folder
from tools.soak import contents

DIGEST = "0123456789abcdef" * 2


def workbench_cache(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main(["cache", *arguments])
    assert ended.value.code == 0
    return capsys.readouterr().out


def job(*texts):
    assert wb.Corpus.from_texts(texts).dedup(wb.Exact()).report().kept == len(set(texts))


def test_only_what_we_made_is_shown_and_cleared(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path))
    names = ["scratch/thesis/one.tex", f"checksums/{DIGEST}.json", f"corpora/{DIGEST}/a.txt"]
    for file in [*(tmp_path / name for name in names), cache_folder() / "scratch/notes/a.txt"]:
        file.parent.mkdir(parents=True)
        file.write_text("mine")
    (cache_folder() / "linked").symlink_to(tmp_path / "corpora")
    (cache_folder() / "scratch" / DIGEST).symlink_to(tmp_path / "scratch")
    before = contents(tmp_path)
    assert "It is empty." in workbench_cache(capsys)
    job("a", "b", "a")
    size = sum(file.stat().st_size for file in (cache_folder() / "corpora").rglob("*") if file.is_file())
    shown = workbench_cache(capsys)
    assert str(cache_folder()) in shown and f"corpora 1 {size / 1000:.1f} kB within a day" in " ".join(shown.split())
    assert "Removed 1 item," in workbench_cache(capsys, "--clear")
    assert contents(tmp_path) == before and (cache_folder() / "scratch" / DIGEST).is_symlink()


def test_an_item_that_was_read_again_is_not_old(capsys):
    job("used")
    job("unused")
    for item in (cache_folder() / "corpora").iterdir():
        os.utime(item, (time.time() - 10 * 86_400,) * 2)
    assert "10 days ago" in workbench_cache(capsys) and "nothing older" in workbench_cache(capsys, "--older-than", "11")
    job("used")
    assert "Removed 1 item," in workbench_cache(capsys, "--clear", "--older-than", "7")
    assert "within a day" in workbench_cache(capsys)
