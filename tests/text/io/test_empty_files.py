"""An empty file in the input, such as _SUCCESS, changes no result, and results that counted one are still found."""

import contextvars

import pytest

import mypkg as wb
from mypkg.core.files import read_json
from mypkg.text.io import source

QUIET = {"executor": wb.Serial(), "progress": False}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for n in range(3):
        (tmp_path / f"in/{n}.jsonl").write_text(f'{{"text": "The text of file number {n}."}}\n')
    return tmp_path


def build(folder, **options):
    corpus = wb.read(folder / "in")
    wb.train_tokenizer(corpus, vocab_size=260, path=folder / "tokenizer", reserve=False, **QUIET)
    return wb.tokenize(corpus, "bytes", folder / "store", **QUIET, **options)


def written_at(folder):
    return [(folder / name).stat().st_mtime_ns for name in ("store/manifest.json", "tokenizer/tokenizer.json")]


@pytest.mark.parametrize("name", ["_SUCCESS", "part-00003.jsonl", "done/flag.txt"])
def test_results_are_reused_until_the_new_file_has_content(folder, name):
    build(folder)
    before = written_at(folder)
    added = folder / "in" / name
    added.parent.mkdir(exist_ok=True)
    added.touch()
    corpus = wb.read(folder / "in")
    assert build(folder).n_documents == 3
    assert written_at(folder) == before
    assert corpus.report(**QUIET).dropped == {"read: empty file": 1}

    added.write_text('{"text": "More."}\n')
    with pytest.raises(wb.WorkbenchError, match="other inputs"):
        wb.tokenize(corpus, "bytes", folder / "store", **QUIET)


def test_results_of_the_release_that_counted_an_empty_file_are_reused(folder):
    (folder / "in/_SUCCESS").touch()
    as_released = contextvars.copy_context()
    as_released.run(source._counts_empty_files.set, True)
    as_released.run(build, folder)
    assert "_SUCCESS" in read_json(folder / "store/workbench.json")["recipe"]["corpus"]["source"]["files"]
    before = written_at(folder)
    assert build(folder).n_documents == 3
    assert written_at(folder) == before


def test_the_tally_of_a_store_under_a_budget_counts_its_documents(folder):
    store = build(folder, max_tokens=10)
    assert store.tally.kept == store.n_documents == 1
    assert store.tally.dropped == {"max_tokens: beyond the budget": 2}
