"""No script is dropped without a word, by any kind of job, and a store never mixes two versions of a stage."""

import json
import warnings
from collections import Counter

import pytest

import mypkg as wb
from mypkg.core.errors import WorkbenchWarning
from mypkg.text import documents
from mypkg.text.engine.scripts import script_letters, script_of
from mypkg.tokens.store import build
from mypkg.views.corpus.view import CorpusView

SERIAL = {"executor": wb.Serial(), "progress": False}
ENGLISH = [f"On day {day} the boats waited in the quiet harbour for the tide to turn." for day in range(30)]
SHORT = {"Thai": "เรือจอดรอน้ำขึ้น", "Chinese": "渔船停在岸边。", "Ethiopic": "ጀልባዎቹ፡ቆመዋል።", "Cherokee": "ᏣᎳᎩ ᎦᏬᏂᎯᏍᏗ"}
LOST = r"Length dropped nearly all documents in this script: Thai \(30 of 30\)\. Of those in Latin script it kept 100%"


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    """No part holds enough documents of a script to warn by itself."""
    monkeypatch.setattr(documents, "PART_BYTES", 600)


def mixed(other=SHORT["Thai"]):
    texts = [text for english in ENGLISH for text in (english, other)]
    return wb.Corpus.from_texts(texts, [{"lang": "en"}, {"lang": "other"}] * len(ENGLISH))


def warnings_of(corpus):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [warning for warning in corpus.report(**SERIAL).warnings if "nearly all documents in" in warning]


def interrupt(corpus, path, monkeypatch, after):
    add = build.BuildJournal.add

    def stopping(journal, *part):
        if journal.n_parts == after:
            raise KeyboardInterrupt
        add(journal, *part)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(build.BuildJournal, "add", stopping)
        wb.tokenize(corpus, "bytes", path, **SERIAL)


@pytest.mark.parametrize("script", SHORT)
def test_a_report_names_any_script_also_from_the_cache(script, monkeypatch):
    corpus = mixed(SHORT[script]).filter(wb.Length(40))
    [warning] = warnings_of(corpus)
    assert f"{script} (30 of 30)" in warning
    monkeypatch.delattr(documents.TextsSource, "parts")
    assert warnings_of(corpus) == [warning]


def test_write_and_the_view_warn(tmp_path):
    corpus = mixed().filter(wb.Length(40))
    with pytest.warns(WorkbenchWarning, match=LOST):
        corpus.write(tmp_path / "kept.jsonl", **SERIAL)
    assert "Thai (30 of 30)" in CorpusView(corpus).scope.markup


def test_a_store_warns_when_it_is_resumed_or_reused_and_keeps_its_stored_tally(tmp_path, monkeypatch):
    corpus = mixed().filter(wb.Length(40))
    path = tmp_path / "store"
    interrupt(corpus, path, monkeypatch, after=3)
    tally, _, _ = json.loads((path / "journal.jsonl").read_text().splitlines()[0])
    assert list(tally) == ["read", "kept", "dropped"]
    for _ in range(2):
        with pytest.warns(WorkbenchWarning, match=LOST) as caught:
            wb.tokenize(corpus, "bytes", path, **SERIAL)
        assert not any("built again" in str(warning.message) for warning in caught)
    assert list(json.loads((path / "manifest.json").read_text())["tally"]) == ["read", "kept", "dropped"]


def test_the_script_is_that_of_the_text_which_the_stage_saw():
    def without_markup(document):
        return document.text.removeprefix("<markup>" * 50)

    corpus = mixed("<markup>" * 50 + SHORT["Thai"]).filter(wb.Length(1)).map(without_markup)
    [warning] = warnings_of(corpus.filter(wb.Length(40)))
    assert warning.startswith("Length #2 dropped nearly all documents in this script: Thai")


def test_a_function_and_a_score_are_watched_too():
    assert warnings_of(mixed().filter(lambda document: len(document.text.split()) > 5))
    assert warnings_of(mixed().score(size=lambda texts: [len(text) for text in texts]).top("size", 0.4))


def test_a_stage_that_chooses_languages_or_is_strict_with_all_gives_no_warning():
    assert not warnings_of(mixed().filter(wb.Meta("lang", "en")))
    assert not warnings_of(mixed().filter(wb.Language("en")))
    assert not warnings_of(mixed().filter(wb.Length(500)))
    assert not warnings_of(mixed().split(0.05, by="id")[1])


def test_a_corpus_in_one_script_needs_no_other_to_compare_with():
    thai = wb.Corpus.from_texts([SHORT["Thai"]] * 29 + [SHORT["Thai"] * 9])
    [warning] = warnings_of(thai.filter(wb.Length(40)))
    assert "Thai (29 of 30)" in warning


def test_the_script_of_a_text_does_not_depend_on_its_neighbours():
    texts = [*SHORT.values(), *(a + b for a in SHORT.values() for b in SHORT.values()), "яω", "ωя", "🙂", "\ud800"]
    together = [script_of(letter) for letter in script_letters(texts).tolist()]
    assert together == [script_of(int(script_letters([text])[0])) for text in texts]
    assert Counter(together).keys() > SHORT.keys()


def test_a_store_that_another_version_began_keeps_only_the_shards_that_are_still_right(tmp_path, monkeypatch):
    def shards():
        return {file.name: (file.stat().st_ino, file.read_bytes()) for file in (tmp_path / "store").glob("*.tokens")}

    english = [f"Boat {n} waits in the harbour for the tide to turn, as it does each day." for n in range(20)]
    texts = [*english[:8], "清晨的港口十分安静,渔船停在岸边等待涨潮。", *english[8:]]
    corpus = wb.Corpus.from_texts(texts).filter(wb.Length(10, unit="words"))
    monkeypatch.setattr("mypkg.text.documents.PART_BYTES", 200)
    with monkeypatch.context() as patch:  # as the first version counted, and it left no file of versions
        patch.setattr(wb.Length, "version", 1)
        patch.setattr(wb.Length, "keeps_as_first_version", True)
        patch.setattr("mypkg.text.filters.basic._words", str.split)
        interrupt(corpus, tmp_path / "store", monkeypatch, after=5)
    before = shards()
    store = wb.tokenize(corpus, "bytes", tmp_path / "store", **SERIAL)
    assert [store.document(n).text for n in range(store.n_documents)] == texts
    assert len(before) >= 4 and [name for name in before if before[name] != shards()[name]] == ["000002.tokens"]
    assert not (tmp_path / "store" / "workbench-versions.json").exists()


def test_a_loop_and_a_store_of_the_first_version_warn_of_a_lost_script(tmp_path):
    corpus = mixed().filter(wb.GopherQuality(min_words=5))
    with pytest.warns(WorkbenchWarning, match="GopherQuality dropped nearly all"):
        list(corpus)
    with pytest.warns(WorkbenchWarning, match="GopherQuality dropped nearly all"):
        wb.tokenize(corpus, "bytes", tmp_path / "store", **SERIAL)
    (tmp_path / "store" / "workbench-summary.json").unlink()  # the first version wrote none
    with pytest.warns(WorkbenchWarning, match="earlier version of GopherQuality"):
        wb.tokenize(corpus, "bytes", tmp_path / "store", **SERIAL)
