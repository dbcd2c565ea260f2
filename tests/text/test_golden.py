"""No stage or reader gives other results under the same version. See tools/golden.py."""

import dataclasses
import shutil

import pytest

import mypkg as wb
from mypkg.text.filters import basic
from mypkg.text.io import source
from mypkg.text.io.formats import FORMATS
from tools import golden


def check(name, entry):
    fault = golden.fault(name, golden.pinned().get(name), entry)
    assert fault is None, fault


def test_every_built_in_stage_gives_the_golden_values_of_its_version():
    stages = golden.built_in_stages()
    pinned = golden.pinned()
    faults = [golden.fault(name, pinned.get(name), golden.stage_entry(cls)) for name, cls in stages.items()]
    assert not any(faults), "\n".join(filter(None, faults))
    assert pinned.keys() == {golden.ENGINE, *stages}, f"A stage is gone: run {golden.COMMAND}"
    assert golden.STAGE_CASES.keys() <= stages.keys()


def test_the_readers_give_the_golden_values_of_the_engines_version():
    assert golden.WRITERS.keys() == set(FORMATS), "Give every input format a line in WRITERS, in tools/golden.py"
    check(golden.ENGINE, golden.engine_entry())


def test_the_golden_values_could_show_a_change(monkeypatch, tmp_path):
    entries = golden.pinned()
    for name, values in entries.pop(golden.ENGINE)["cases"].items():
        assert "large" not in name or len(values["documents"]) > 1, f"{name} is not cut into parts"
    for name, entry in entries.items():
        assert not golden.constant_measures(entry), name
    monkeypatch.setattr(golden, "FILE", shutil.copy(golden.FILE, tmp_path / "golden.json"))
    with pytest.raises(SystemExit, match="never vary"):
        golden.write({"Novel": {"version": 1, "cases": {"defaults": {"words": [3, 3]}}}})


def test_another_cut_into_parts_is_noticed(monkeypatch, tmp_path):
    monkeypatch.setattr(source, "PART_BYTES", source.PART_BYTES // 2)
    corpus = next(corpus for name, corpus in golden.reader_cases(tmp_path) if name == "large.jsonl")
    entry = golden.pinned()[golden.ENGINE]
    entry["cases"]["large.jsonl"] = golden.source_values(corpus)
    with pytest.raises(AssertionError, match="raise ENGINE_VERSION, then run python -m tools.golden"):
        check(golden.ENGINE, entry)


def test_changed_measurements_are_written_only_under_a_higher_version(monkeypatch, tmp_path):
    before = golden.FILE.read_bytes()
    monkeypatch.setattr(golden, "FILE", tmp_path / "golden.json")
    golden.FILE.write_bytes(before)
    monkeypatch.setattr(basic, "count_unique_words", lambda text: len(set(text.split())))
    changed = golden.stage_entry(wb.UniqueWords)
    advice = "raise UniqueWords.version, then run python -m tools.golden"
    with pytest.raises(AssertionError, match=advice):
        check("UniqueWords", changed)
    with pytest.raises(SystemExit, match=advice):
        golden.write({"UniqueWords": changed})
    assert golden.FILE.read_bytes() == before

    raised = changed | {"version": changed["version"] + 1}
    with pytest.raises(AssertionError, match="no golden values for its present version"):
        check("UniqueWords", raised)
    golden.write({"UniqueWords": raised})
    check("UniqueWords", raised)
    with pytest.raises(SystemExit, match="went back"):
        golden.write({"UniqueWords": changed})


def test_a_new_stage_is_found_and_needs_a_version_and_golden_values(monkeypatch):
    new = dataclasses.dataclass(frozen=True)(type("Novel", (wb.Length,), {"__module__": basic.__name__}))
    monkeypatch.setattr(basic, "Novel", new, raising=False)
    assert golden.built_in_stages()["Novel"] is new
    with pytest.raises(AssertionError, match="must declare a version of its own"):
        check("Novel", golden.stage_entry(new))
    new.version = 1
    with pytest.raises(AssertionError, match="has no golden values"):
        check("Novel", golden.stage_entry(new))
