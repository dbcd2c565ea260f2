"""What keeps cached measurements, what discards them, and how often a model is loaded."""

import os
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import mypkg as wb
from mypkg.text.engine import cache, keys
from mypkg.text.stages import Filter, Rule
from tests.text.engine.toys import Weighed
from tests.text.test_corpus import Numbers

SERIAL = {"executor": wb.Serial()}


def reads(source, corpus):
    """Whether a report on `corpus` has to read its source."""
    source.drawn = 0
    corpus.report(**SERIAL)
    return source.drawn > 0


def test_a_change_elsewhere_in_the_package_keeps_what_built_in_stages_measured(monkeypatch):
    source = Numbers(3)
    ours = wb.Corpus(source).filter(wb.Length(2)).dedup(wb.Exact()).split(0.5)[0]
    theirs = wb.Corpus(source).filter(lambda doc: doc.text != "3")
    assert [reads(source, corpus) for corpus in (ours, theirs, ours, theirs)] == [True, True, False, False]
    monkeypatch.setattr(keys, "package_digest", lambda: "an upgrade")
    assert not reads(source, ours) and reads(source, theirs)


def test_a_new_version_discards_that_stage_s_measurements_and_no_others(monkeypatch):
    source = Numbers(3)
    length, unique = wb.Corpus(source).filter(wb.Length(2)), wb.Corpus(source).dedup(wb.Exact())
    assert reads(source, length) and reads(source, unique)
    before = length.spec()
    monkeypatch.setattr(wb.Length, "version", wb.Length.version + 1)
    assert reads(source, length) and not reads(source, unique) and length.spec() == before
    monkeypatch.setattr(cache, "ENGINE_VERSION", cache.ENGINE_VERSION + 1)
    assert reads(source, unique)


def test_both_sides_of_a_split_share_their_draws():
    source = Numbers(3)
    rest, held_out = wb.Corpus(source).split(0.5)
    assert reads(source, rest) and not reads(source, held_out)


def test_a_spec_that_leaves_a_field_out_does_not_reach_the_key():
    @dataclass(frozen=True)
    class Counting(Filter):
        letter: str
        measures = ("count",)

        def measure(self, block):
            return np.array([[text.count(self.letter)] for text in block.texts])

        def rules(self):
            return (Rule("lacks it", "count", 1, "min"),)

        def spec(self):
            return {"filter": "Counting"}

    base = wb.Corpus.from_texts(["a b", "abc"])
    assert [base.filter(Counting(letter)).report().kept for letter in "ac"] == [2, 1]


def test_a_stage_that_measures_by_its_threshold_is_refused():
    @dataclass(frozen=True)
    class Cheating(wb.Length):
        def measure(self, block):
            return np.minimum(super().measure(block), self.min)

    with pytest.raises(wb.WorkbenchError, match="Cheating read its threshold min"):
        wb.Corpus.from_texts(["a"]).filter(Cheating()).report()


@pytest.mark.parametrize("executor", [wb.Serial(), wb.Processes(2)], ids=repr)
def test_a_model_is_loaded_once_in_each_process_and_not_for_cached_scores(executor, tmp_path):
    def weights(n_parts, factor):
        weighed = wb.Corpus(Numbers(n_parts)).map(Weighed(str(tmp_path), factor), version=1)  # it writes a log
        corpus = weighed.filter(wb.Meta("weight", min=2 * factor))
        parts = corpus.map_blocks(lambda _, block: [meta["weight"] for meta in block.metas], executor=executor)
        return {weight for _, found in parts for weight in found}

    assert weights(12, 1) == weights(13, 1) == {2}
    assert weights(12, 5) == {10}
    loads = sorted(folder.name for folder in tmp_path.iterdir())
    assert 2 <= len(loads) <= 2 * executor.workers
    assert weights(12, 1) == {2} and sorted(folder.name for folder in tmp_path.iterdir()) == loads


@pytest.mark.parametrize("tried_first", [False, True])
def test_a_model_is_loaded_again_when_its_file_changes(tmp_path, tried_first):
    @dataclass(frozen=True)
    class Listed(Filter):
        file: Path
        measures = ("listed",)

        def load(self):
            return set(self.file.read_text().split())

        def measure(self, block):
            return np.array([[text in self.loaded] for text in block.texts])

        def rules(self):
            return (Rule("not listed", "listed", 1, "min"),)

    stage = Listed(tmp_path / "list")
    if tried_first:  # the caller's own stage then holds a model
        stage.file.write_text("a b c")
        assert stage(wb.Document("example", "a"))
    corpus = wb.Corpus.from_texts(list("abc")).filter(stage)
    for listed in ("a b", "c"):
        (tmp_path / "list").write_text(listed)
        assert corpus.report(**SERIAL).kept == len(listed.split())


def test_a_model_that_cannot_be_fingerprinted_is_loaded_by_each_job(monkeypatch):
    class FromEnvironment(wb.Length):
        def load(self):
            return int(os.environ["WORKBENCH_TEST_FACTOR"])

        def measure(self, block):
            return super().measure(block) * self.loaded

    corpus = wb.Corpus.from_texts(["a", "bb"]).filter(FromEnvironment(2))
    for factor, kept in (("1", 1), ("2", 2)):
        monkeypatch.setenv("WORKBENCH_TEST_FACTOR", factor)
        assert corpus.report(**SERIAL).kept == kept


@dataclass(frozen=True)
class Labelled(Weighed):
    """Its model says what it measures, as a classifier's does."""

    def load(self):
        tempfile.mkdtemp(dir=self.log)
        return self.factor

    @property
    def measures(self):
        return (f"label {self.loaded}",)


def test_a_model_that_names_the_measures_is_not_loaded_for_each_part(tmp_path):
    wb.Corpus(Numbers(12)).map(Labelled(str(tmp_path), 1), version=1).report(executor=wb.Processes(2))
    assert len(list(tmp_path.iterdir())) <= 4  # two workers, the caller's stage, and the job's copy of it


def test_equal_stages_share_a_model_and_jobs_that_take_turns_keep_theirs(tmp_path):
    first, second = (wb.Corpus(Numbers(6)).map(Weighed(str(tmp_path), factor), version=1) for factor in (1, 2))
    twice = first.map(lambda doc: wb.Document(doc.id, doc.text + "!")).map(Weighed(str(tmp_path), 1), version=1)
    assert all(2 * a.meta["weight"] > b.meta["weight"] for a, b in zip(twice, second, strict=True))
    assert len(list(tmp_path.iterdir())) == 2


def test_a_stage_may_have_slots_and_a_field_named_reference():
    @dataclass(frozen=True, slots=True)
    class Differs(Filter):
        reference: str
        measures = ("same",)

        def measure(self, block):
            return np.array([[text == self.reference] for text in block.texts])

        def rules(self):
            return (Rule("the same", "same", 0, "max"),)

    assert [doc.text for doc in wb.Corpus.from_texts(["a", "b"]).filter(Differs("a"))] == ["b"]


def test_held_out_text_is_not_sent_to_workers_with_the_tasks():
    class Locked:
        def __init__(self):
            self.lock = threading.Lock()  # which cannot be pickled

        def __call__(self, doc):
            return True

    held_out = wb.Corpus.from_texts(["3"]).filter(Locked(), version=1)
    drops = wb.Corpus(Numbers(3)).decontaminate(held_out).drops(executor=wb.Processes(2))
    assert [drop.id for drop in drops] == [doc.id for doc in wb.Corpus(Numbers(3)) if doc.text == "3"] != []
