"""With many workers, each reads whole files by itself. Nothing else may change."""

import gzip
import json
import random
import shutil

import fsspec
import pytest

import mypkg as wb
from mypkg.core.executors import Executor
from mypkg.text.io import source as file_source


class Wide(Executor):
    """Claims a hundred workers, and notes which files the caller never had to read."""

    workers = 100

    def __init__(self, inner):
        self.inner, self.handed_out = inner, []

    def map(self, function, tasks):
        def noted():
            for task in tasks:
                if isinstance(part_range := getattr(task, "parts", None), file_source.FileRange):
                    self.handed_out += [entry.name for entry in part_range.files.listing.entries]
                yield task

        yield from self.inner.map(function, noted())


@pytest.fixture
def data(tmp_path, monkeypatch):
    """Twelve files, each a range of two parts, with copies and short texts among their records."""
    monkeypatch.setattr(file_source, "RANGE_BYTES", 1)
    draw, folder = random.Random(0), tmp_path / "data"
    folder.mkdir()
    for number in range(12):
        texts = [f"text {draw.randrange(400)} " * draw.choice([1, 12_000]) for _ in range(115)]
        lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
        (folder / f"{number:02}.jsonl.gz").write_bytes(gzip.compress(lines.encode(), 1))
    (folder / ".hidden").write_text("left out")
    return folder


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_workers_that_read_for_themselves_build_the_same_store(data, tmp_path, monkeypatch):
    corpus, wide = wb.read(data).filter(wb.Length(100)).dedup(wb.Exact()), Wide(wb.Processes(2))
    assert len(list(corpus.source.parts())) > len(corpus.source.ranges()) == 12
    wb.tokenize(corpus, "bytes", tmp_path / "wide", executor=wide)
    assert set(wide.handed_out) == {f"{number:02}.jsonl.gz" for number in range(4, 12)}
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "another cache"))
    wb.tokenize(corpus, "bytes", tmp_path / "serial", executor=wb.Serial())
    assert files_of(tmp_path / "wide") == files_of(tmp_path / "serial")


def test_a_small_budget_hands_out_no_range(data, tmp_path):
    wide = Wide(wb.Serial())
    assert wb.tokenize(wb.read(data), "bytes", tmp_path / "s", max_tokens=1000, executor=wide).n_tokens == 1000
    assert wide.handed_out == []


def test_take_and_explain_stop_inside_a_range(data):
    corpus, wide = wb.read(data).take(6 * 115 + 10), Wide(wb.Serial())
    assert corpus.count(executor=wide)["documents"].item() == 700
    assert max(wide.handed_out) == "06.jsonl.gz"
    last = json.loads(gzip.decompress((data / "09.jsonl.gz").read_bytes()).splitlines()[-1])
    assert wb.read(data).original("09.jsonl.gz:115", executor=wide).text == last["text"]


def test_an_error_inside_a_range_comes_in_its_turn_and_the_build_resumes(data, tmp_path):
    broken, seen = tmp_path / "broken", tmp_path / "seen"

    def fragile(document):
        if document.id == "07.jsonl.gz:115" and broken.exists():
            raise ValueError("not today")
        with seen.open("a") as log:
            print(document.id, file=log)
        return True

    broken.touch()
    corpus = wb.read(data).filter(fragile, version=1).map(lambda document: document.text[:50])
    with pytest.raises(wb.WorkbenchError, match="07.jsonl.gz:115.*not today"):
        wb.tokenize(corpus, "bytes", tmp_path / "s", executor=Wide(wb.Serial()))
    broken.unlink(), seen.unlink()
    assert wb.tokenize(corpus, "bytes", tmp_path / "s", executor=Wide(wb.Serial())).n_documents == 12 * 115
    first = seen.read_text().split()[0]
    assert first.startswith("07.") and first != "07.jsonl.gz:1"


def test_a_file_that_changes_after_its_range_was_counted_is_named(data):
    class Meddling(Wide):
        def map(self, function, tasks):
            for task in tasks:
                if getattr(task, "numbers", range(0)).start > 12:
                    (data / "11.jsonl.gz").write_bytes(gzip.compress(b'{"text": "new"}\n'))
                yield function(task)

    with pytest.raises(wb.WorkbenchError, match="11.jsonl.gz changed"):
        wb.read(data).count(executor=Meddling(None))


def test_a_node_may_number_inodes_otherwise(data):
    class OtherMount(Wide):
        def map(self, function, tasks):
            for task in tasks:
                if getattr(task, "numbers", range(0)).start > 12:
                    shutil.copy2(data / "11.jsonl.gz", data / ".copy")
                    (data / ".copy").replace(data / "11.jsonl.gz")
                yield function(task)

    assert wb.read(data).count(executor=OtherMount(None))["documents"].item() == 12 * 115


def test_a_url_that_grows_after_its_range_was_counted_loses_no_part(monkeypatch):
    class Meddling(Wide):
        def map(self, function, tasks):
            for task in tasks:
                if getattr(task, "numbers", range(0)).start == 11:
                    bucket.pipe("ranges/11.jsonl", line * 12)
                yield function(task)

    monkeypatch.setattr(file_source, "RANGE_BYTES", 1)
    bucket, line = fsspec.filesystem("memory"), json.dumps({"text": "word " * 100_000}).encode() + b"\n"
    bucket.pipe({f"ranges/{number:02}.jsonl": line for number in range(12)})
    with pytest.raises(wb.WorkbenchError, match="changed between two readings"):
        wb.read("memory://ranges").count(executor=Meddling(None))
    bucket.rm("ranges", recursive=True)


def test_many_workers_refuse_a_source_without_documents_as_one_does(tmp_path, monkeypatch):
    monkeypatch.setattr(file_source, "RANGE_BYTES", 1)
    (folder := tmp_path / "pictures").mkdir()
    for number in range(12):
        (folder / f"{number:02}.png").write_bytes(b"\x89PNG\r\n\x1a\n")
    with pytest.raises(wb.WorkbenchError, match=r"holds no documents. Left out: binary file \(12\)"):
        wb.read(folder).count(executor=Wide(wb.Serial()))
    (folder / "the end.txt").write_text("Text at last.")
    report = wb.read(folder, format="text").report(executor=Wide(wb.Serial()))
    assert (report.read, report.kept) == (13, 1)
