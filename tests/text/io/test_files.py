"""Listing folders and patterns, and noticing that files changed."""

import os
import time
from pathlib import Path
from unittest.mock import Mock

import pytest

import mypkg as wb
from mypkg.text.io import files
from tests.text.io.inputs import CLEAN, ids, jsonl, noise, save, untidy_folder


def test_a_folder_is_sorted_and_what_is_left_out_is_counted():
    untidy_folder()
    assert ids("d") == ids("d/**") == ["a.txt:1", "a/z.txt:1", "b.txt:1"]
    assert ids("d", recursive=False) == ids("d/*.txt") == ["a.txt:1", "b.txt:1"]
    report = wb.read("d").report()
    assert (report.read, report.kept) == (13, 3)
    assert {reason.removeprefix("read: "): count for reason, count in report.dropped.items()} == {
        "hidden": 2,
        "our own output": 1,
        "link loop": 2,
        "not a regular file": 2,
        "binary file": 2,
        "empty file": 1,
    }


def test_lists_keep_their_order_and_names_start_at_the_shared_folder():
    for name in ["x/b/1.txt", "x/a/2.TXT", "x/a/1.txt", "x/a/skip.md", "x/[odd]/1.txt"]:
        save(name, name)
    assert ids(["x/b", Path("x/a")], include="*.txt") == ["b/1.txt:1", "a/1.txt:1", "a/2.TXT:1"]
    assert ids("x/[odd]") == ids("x/[odd]/*.txt") == ids(f"file://{Path('x/b').resolve()}") == ["1.txt:1"]
    assert ids("x", include=["b/*", "*.md"]) == ["a/skip.md:1", "b/1.txt:1"]


def test_a_name_that_is_not_utf8_gives_a_valid_id():
    save(os.fsdecode(b"d/caf\xe9.txt"), "x")
    assert ids("d") == ["caf\\xe9.txt:1"]


def test_a_file_url_may_be_quoted_and_other_sources_are_named():
    save("a b.txt", "Text.")
    assert [document.id for document in wb.read(Path("a b.txt").absolute().as_uri())] == ["a b.txt:1"]
    with open("a b.txt") as file, pytest.raises(wb.WorkbenchError, match="must be a path"):
        wb.read(file)
    with pytest.raises(wb.WorkbenchError, match="storage_options must be a dict"):
        wb.read("a b.txt", storage_options="token")


def test_checksums_are_remembered_until_a_file_changes(monkeypatch):
    save("a.txt", "one")
    now = time.time_ns()
    checksum = Mock(wraps=files._checksum)
    monkeypatch.setattr(time, "time_ns", lambda: now + 10**10)
    monkeypatch.setattr(files, "_checksum", checksum)
    spec = wb.read("a.txt").spec()
    assert wb.read("a.txt").spec() == spec and checksum.call_count == 1
    before = os.stat("a.txt")
    while os.stat("a.txt").st_ctime_ns == before.st_ctime_ns:
        save("a.txt", "two")
    os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert wb.read("a.txt").spec() != spec


def test_a_file_that_changes_or_vanishes_during_a_job_is_an_error():
    save("d/a.jsonl", jsonl(noise(6000)))
    save("d/b.jsonl", CLEAN)
    source = wb.read("d", on_error="skip").source
    parts = source.parts()
    next(parts)
    save("d/b.jsonl", CLEAN * 2)
    with pytest.raises(wb.WorkbenchError, match="b.jsonl changed"):
        list(parts)
    os.remove("d/b.jsonl")
    with pytest.raises(wb.WorkbenchError, match="Cannot read b.jsonl"):
        list(source.parts())
