"""What jobs and finished results do with a function that is not proven pure."""

import json
import multiprocessing
import random
import string
import sys
import threading
import warnings
from pathlib import Path

import numpy as np
import pytest

import mypkg as wb
from mypkg.core import fingerprint as fingerprints
from mypkg.core.fingerprint import describe, fingerprint, unknowns
from mypkg.text import documents
from mypkg.text.engine import answers
from mypkg.views.corpus.results import run_stages
from mypkg.views.corpus.sample import SampleSize, first_documents
from mypkg.views.corpus.view import scope_html
from tests.text.engine.test_keys import reads
from tests.text.test_corpus import Numbers

pytestmark = pytest.mark.filterwarnings("ignore:.*run again by each job")
SERIAL = {"executor": wb.Serial()}
TEXTS = [f"text {number % 90}" for number in range(100)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(documents, "PART_BYTES", 200)
    block("text 3", "text 70")


def block(*texts):
    Path("blocked.json").write_text(json.dumps(texts))


def unblocked(**options):
    def allowed(doc):
        return doc.text not in json.loads(Path("blocked.json").read_text())

    return wb.Corpus.from_texts(TEXTS).filter(allowed, **options)


def messages(call):
    with warnings.catch_warnings(record=True, action="always") as caught:
        call()
    return [str(one.message) for one in caught if one.category is wb.WorkbenchWarning]


def build(corpus, **options):
    return wb.tokenize(corpus, "bytes", "store", **SERIAL | options)


def test_a_proven_or_vouched_function_is_cached_in_silence_and_any_other_says_once_how():
    source = Numbers(2)
    proven = wb.Corpus(source).filter(lambda doc: len(doc.text) > 1)
    unproven = wb.Corpus(source).filter(lambda doc: Path(doc.text).suffix == "")
    vouched = wb.Corpus(source).filter(unproven.stages[0].function, version=1)
    assert messages(proven.report) == messages(vouched.report) == []
    [message] = messages(lambda: [unproven.report(), list(unproven), unproven.take(3).count()])
    assert "it uses pathlib.Path" in message and "version=1" in message
    assert [reads(source, corpus) for corpus in (proven, vouched, unproven)] == [False, False, True]


def test_workers_and_a_later_dedup_follow_a_change():
    corpus = unblocked().dedup(wb.Exact())
    for blocked, kept in ((["text 3"], 89), (["text 3", "text 4"], 88)):
        block(*blocked)
        assert corpus.report(executor=wb.Processes(2)).kept == len(list(corpus)) == kept
    assert corpus.explain("texts:95", **SERIAL).reason == "allowed: rejected"
    build(corpus, executor=wb.Processes(2))
    block("text 3")
    with pytest.raises(wb.WorkbenchError, match="texts:5 was dropped"):
        build(corpus, executor=wb.Processes(2))


CHAINS = {
    "alone": lambda corpus: corpus,
    "dedup": lambda corpus: corpus.dedup(wb.Exact()),
    "take": lambda corpus: corpus.take(80),
    "map and split": lambda corpus: corpus.map(lambda doc: doc.text + "é").split(0.01)[0],
}


@pytest.mark.filterwarnings("ignore:.*(is reused|held out none)")
@pytest.mark.parametrize("as_released", [False, True])
@pytest.mark.parametrize("chain", CHAINS)
def test_a_store_is_reused_until_a_kept_or_a_dropped_document_changes(chain, as_released):
    corpus = CHAINS[chain](unblocked())
    build(corpus)
    if as_released:
        Path("store/.workbench-answers.jsonl").unlink()
    written = Path("store/manifest.json").stat().st_mtime_ns
    build(corpus)
    block("text 3", "text 70", "text 50")
    with pytest.raises(wb.WorkbenchError, match="texts:51 was kept, and is dropped now"):
        build(corpus)
    block("text 3")
    if as_released and chain == "dedup":  # its shards do not say which stage made a drop
        assert "is reused, though allowed may read" in messages(lambda: build(corpus))[0]
    else:
        with pytest.raises(wb.WorkbenchError, match="texts:71 was dropped, and is kept now"):
            build(corpus)
    assert Path("store/manifest.json").stat().st_mtime_ns == written


@pytest.mark.parametrize("as_released", [False, True])
def test_a_budget_is_no_disagreement(as_released):
    build(unblocked(), max_tokens=300)
    if as_released:
        Path("store/.workbench-answers.jsonl").unlink()
    with warnings.catch_warnings(action="ignore"):
        assert build(unblocked(), max_tokens=300).n_tokens == 300


def test_only_a_partial_check_warns_and_a_rare_drop_is_in_the_sample(monkeypatch):
    corpus = unblocked()
    build(corpus)
    assert messages(lambda: build(corpus)) == []
    monkeypatch.setattr(answers, "quota", lambda part: 2)
    build(corpus, overwrite=True)
    [message] = messages(lambda: build(corpus))
    assert "the rest is unchecked" in message
    block("text 3")
    with pytest.raises(wb.WorkbenchError, match="texts:71"):
        build(corpus)


def test_a_version_is_trusted():
    before = build(unblocked(version=1)).n_documents
    block()
    assert messages(lambda: build(unblocked(version=1))) == []
    assert build(unblocked(version=1), overwrite=True).n_documents == before == 97
    assert build(unblocked(version=2), overwrite=True).n_documents == 100


def interruptible():
    def allowed(doc):
        if doc.id == "texts:80" and Path("stop").exists():
            Path("stop").unlink()
            raise KeyboardInterrupt
        return doc.text not in json.loads(Path("blocked.json").read_text())

    return wb.Corpus.from_texts(TEXTS).filter(allowed)


@pytest.mark.parametrize("as_released", [False, True])
def test_an_unfinished_store_is_checked_before_it_is_resumed(as_released):
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        build(interruptible())
    if as_released:
        Path("store/.workbench-answers.jsonl").unlink()
    written = Path("store/000000.tokens").stat().st_mtime_ns
    block("text 70")
    with pytest.raises(wb.WorkbenchError, match="texts:4 was dropped"):
        build(interruptible())
    block("text 3", "text 70")
    assert build(interruptible()).n_documents == 97 and Path("store/000000.tokens").stat().st_mtime_ns == written


def test_an_overwrite_does_not_resume_the_answers_of_an_interrupted_one():
    build(interruptible())
    Path("stop").touch()
    with pytest.raises(KeyboardInterrupt):
        build(interruptible(), overwrite=True)
    block()
    assert build(interruptible(), overwrite=True).n_documents == 100


def test_a_change_in_held_out_text_is_found():
    corpus = wb.Corpus.from_texts(["text 3", "text 4", "other"]).decontaminate(unblocked())
    assert build(corpus).n_documents == 2
    block()
    with pytest.raises(wb.WorkbenchError, match="texts:1 was kept"):
        build(corpus)


def test_a_saved_tokenizer_is_checked_too():
    def train(**options):
        return wb.train_tokenizer(unblocked(), vocab_size=260, reserve=False, path="tok", **options, **SERIAL)

    assert train() == train()
    block("text 3")
    with pytest.raises(wb.WorkbenchError, match="The tokenizer at tok is out of date: document texts:71"):
        train()
    assert train(overwrite=True) == train()
    Path("tok/.workbench-answers-0.jsonl").unlink()
    assert any("holds no sample" in message for message in messages(train))


@pytest.mark.parametrize("version", [None, 1])
def test_a_filter_that_remembers_is_never_cached_and_every_job_says_what_works(version):
    seen = set()

    def first_time(doc):
        return not (doc.text in seen or seen.add(doc.text))

    source = Numbers(2)
    corpus = wb.Corpus(source).filter(first_time, version=version)
    for job in (lambda: corpus.report(**SERIAL), lambda: list(corpus), lambda: build(corpus), lambda: build(corpus)):
        seen.clear()
        message = messages(job)[-1]
        assert "changes seen" in message and "across workers" in message and "wb.Exact()" in message
    seen.clear()
    with pytest.warns(wb.WorkbenchWarning, match="depend on earlier documents, so it is never cached"):
        assert reads(source, corpus)

    seen.clear()
    ids = {doc.id for doc in wb.Corpus(source) if first_time(doc)}  # as the message advises
    assert wb.Corpus(source).filter(lambda doc: doc.id in ids).report(**SERIAL).kept == 11


NEVER_CACHED = "depend on earlier documents, so it is never cached"


def test_what_workers_made_of_a_limit_for_each_site_is_not_served_under_a_version():
    counts = {}

    def capped(doc):
        count = counts.get("site", 0)
        counts["site"] = count + 1
        return count < 30

    corpus = wb.Corpus.from_texts(TEXTS).filter(capped, version=1).dedup(wb.Exact())
    # The last job starts from the full table that the one before has left.
    for executor, kept in ((wb.Processes(2), 90), (wb.Serial(), 30), (wb.Serial(), 0)):
        with pytest.warns(wb.WorkbenchWarning) as caught:
            assert corpus.report(executor=executor).kept == kept
        assert any(NEVER_CACHED in str(one.message) for one in caught)


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng])
def test_a_store_from_a_seeded_generator_is_reused_with_a_warning(make, monkeypatch, tmp_path):
    def sampled():
        generator = make(0)
        return wb.Corpus.from_texts(TEXTS).filter(lambda doc: generator.random() < 0.5)

    messages(lambda: build(sampled()))
    Path("store/.workbench-answers.jsonl").unlink()  # as from the release, whose cache has no note either
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "empty"))
    for _ in range(2):
        assert NEVER_CACHED in messages(lambda: build(sampled()))[-1]


def test_a_memo_is_no_memory_so_its_store_is_checked():
    memo = {}

    def allowed(doc):
        if doc.text not in memo:
            memo[doc.text] = doc.text not in json.loads(Path("blocked.json").read_text())
        return memo[doc.text]

    corpus = wb.Corpus.from_texts(TEXTS).filter(allowed)
    assert not any(NEVER_CACHED in message for message in messages(lambda: build(corpus)))
    memo.clear()
    assert messages(lambda: build(corpus)) == [] and memo == {}
    block("text 3")
    with pytest.raises(wb.WorkbenchError, match="texts:71 was dropped"):
        build(corpus)


def test_a_trial_does_no_harm_to_what_is_shared_or_cannot_be_copied():
    def first_time(seen, lock):
        def keep(doc):
            is_new = lock is not False and doc.text not in seen
            seen[doc.text] = True
            return is_new

        return wb.Corpus.from_texts(TEXTS).filter(keep)

    with multiprocessing.get_context("spawn").Manager() as manager:
        assert first_time(manager.dict(), None).report(**SERIAL).kept == 90
    assert first_time({}, threading.Lock()).report(**SERIAL).kept == 90


def test_an_edited_table_of_a_library_gives_the_new_verdicts(monkeypatch):
    corpus = wb.Corpus.from_texts(TEXTS).filter(lambda doc: doc.text[-1] not in string.punctuation)
    assert messages(lambda: corpus.report(**SERIAL)) == []
    monkeypatch.setattr(string, "punctuation", string.punctuation + "7")
    with pytest.warns(wb.WorkbenchWarning, match="string.punctuation was changed.*wb.Serial"):
        assert corpus.report(**SERIAL).kept == 90


@pytest.mark.parametrize("name", ["answers.jsonl", "journal.jsonl", "failed"])
def test_a_user_s_file_in_a_finished_store_stays(name):
    build(unblocked())
    Path("store", name).write_text("mine")
    with pytest.raises(wb.WorkbenchError, match="other inputs"):
        build(unblocked().take(5))
    assert build(unblocked().take(5), overwrite=True).n_documents == 5
    assert Path("store", name).read_text() == "mine"


@pytest.mark.parametrize("kind", [float, np.float32, np.atleast_1d])
def test_a_filter_that_returns_a_probability_is_warned_of_also_from_the_cache(kind):
    corpus = wb.Corpus(Numbers(2)).filter(lambda doc: kind(int(doc.text) / 20), version=1)
    for job in (corpus.report, corpus.report, lambda: list(corpus), lambda: build(corpus)):
        [message] = messages(job)
        assert "returns scores" in message
    with pytest.warns(wb.WorkbenchWarning):
        report = corpus.report()
    assert report.kept == 19 and report.warnings == [message]
    results = run_stages(first_documents(corpus.source, SampleSize(100, 10_000)), corpus.stages)
    assert "returns scores" in scope_html(results)


def test_the_advice_on_scores_works_and_counts_are_no_scores():
    scored = wb.Corpus(Numbers(2)).map(
        lambda doc: wb.Document(doc.id, doc.text, doc.meta | {"score": len(doc.text) / 3})
    )
    assert messages(scored.report) == [] and scored.filter(wb.Meta("score", min=0.5)).report().kept == 1
    assert messages(wb.Corpus(Numbers(2)).filter(lambda doc: float(doc.text)).report) == []


def install(name, n_modules, monkeypatch, *, with_record=True):
    """A library as from `pip install --target`, in which each function calls all of the module before."""
    Path("vendor", name).mkdir(parents=True)
    files = {f"{name}/__init__.py": f"from {name}.m{n_modules - 1} import f0 as judge\n"}
    for number in range(n_modules):
        calls = " + ".join(f"before.f{i}(text)" for i in range(5)) if number else "len(text)"
        start = f"import {name}.m{number - 1} as before\n" if number else ""
        files[f"{name}/m{number}.py"] = start + "".join(f"def f{i}(text):\n    return {calls}\n" for i in range(5))
    for file, text in files.items():
        Path("vendor", file).write_text(text)
    if with_record:
        Path(f"vendor/{name}-1.dist-info").mkdir()
        record = "".join(f"{file},,{len(text)}\n" for file, text in files.items())
        Path(f"vendor/{name}-1.dist-info/RECORD").write_text(record)
    monkeypatch.syspath_prepend(Path("vendor").absolute())
    module = __import__(name)
    for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
        monkeypatch.setitem(sys.modules, loaded, sys.modules.pop(loaded))  # so that it is gone after the test
    return module


def test_a_large_library_counts_by_name_and_large_code_of_one_s_own_is_unknown(monkeypatch):
    library = install("tangled", 30, monkeypatch)  # 5**29 ways lead to its first module
    assert describe(lambda doc: library.judge(doc.text))["reads"] == {"library": {"module": "tangled"}}
    Path("vendor").rename("elsewhere")
    own = install("knotted", 30, monkeypatch, with_record=False)
    assert list(unknowns(describe(lambda doc: own.judge(doc.text), bounded=True))) == ["more code than can be read"]
    for version in (None, 1):
        corpus = wb.Corpus.from_texts(["a"]).filter(lambda doc: doc.text or own.judge(doc.text), version=version)
        assert build(corpus, overwrite=True).n_documents == build(corpus).n_documents == 1


@pytest.mark.filterwarnings("ignore:.*is reused")
@pytest.mark.parametrize("with_record", [False, True])
def test_a_store_whose_recipe_holds_much_code_is_found_and_checked(with_record, monkeypatch):
    project = install("project", 2, monkeypatch, with_record=with_record)
    corpus = wb.Corpus.from_texts(TEXTS).filter(lambda doc: project.judge(doc.text) > 30)
    whole = describe(project.judge)
    assert build(corpus).n_documents == 80
    monkeypatch.setattr(fingerprints, "_MAX_CODE_BYTES", 100_000)
    monkeypatch.setattr(fingerprints, "_VISIT_BYTES", 30_000)
    assert with_record or describe(project.judge) == whole  # as for a model, an objective or a schedule
    assert corpus.recipe.unproven() and build(corpus).n_documents == 80
    with pytest.raises(wb.WorkbenchError, match="other inputs"):
        build(wb.Corpus.from_texts(TEXTS).filter(lambda doc: project.judge(doc.text) > 31))
    monkeypatch.setattr(project.m0, "f4", lambda text: len(text) + 5)
    with pytest.raises(wb.WorkbenchError, match="was dropped, and is kept now"):
        build(corpus)


def test_a_small_library_keeps_the_spec_that_the_release_gave_it(monkeypatch):
    library = install("tiny", 1, monkeypatch)
    judge = {"function": "def f0(text):\n    return len(text)", "reads": {}}
    spec = describe(lambda doc: library.judge(doc.text))
    assert fingerprint(spec["reads"]) == fingerprint({"library": {"judge": judge}})


def test_a_library_that_a_function_imports_is_not_imported_to_fingerprint_it(monkeypatch):
    def keep(doc):
        import tabnanny

        return tabnanny.verbose

    monkeypatch.delitem(sys.modules, "tabnanny", raising=False)
    assert wb.Corpus.from_texts(["a"]).filter(keep).recipe.unproven() == ["keep"]
    assert "tabnanny" not in sys.modules
