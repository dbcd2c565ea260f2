"""A study's verdict warns of the task's items that each variant, or its trunk, could have read."""

import shutil

import pytest

import mypkg as wb
from mypkg.runs.tasks import leaks
from mypkg.runs.tasks.leaks import task_key, task_leak
from mypkg.training.experiments import task_leaks
from tests.training.test_loop import TINY

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")
GOOD = [f"The {number} old cats sleep on the mat." for number in range(10)]
TASK = wb.read_task([{"sentence_good": good, "sentence_bad": good[::-1]} for good in GOOD], name="cats")
OPTIONS = {"model": TINY, "seeds": 2, "executor": wb.Serial(), "val": wb.Corpus.from_texts(["Held out. " * 20])}


def store_of(path, *texts):
    filler = [f"Page {number} of {path.name} says little." for number in range(20)]
    return wb.tokenize(wb.Corpus.from_texts([*filler, *texts]), "bytes", path, executor=wb.Serial())


def batches_of(data):
    return wb.Batches(data, seq_len=48, batch_size=2)


def leak_warnings(study, a, b):
    return [each for each in study.verdict(a, b, metric="accuracy/cats").cautions if "chance" not in each]


def test_a_task_that_is_added_later_is_sought_in_what_each_variant_draws_from(tmp_path, monkeypatch):
    stores = {
        "web": store_of(tmp_path / "web"),
        "quiz": store_of(tmp_path / "quiz", f"See: {GOOD[3]} {GOOD[4].upper()}"),
    }
    variants = {
        "base": batches_of(stores["web"]),
        "mixed": batches_of(wb.Mix(stores)),
        "unused": batches_of(wb.Mix(stores, weights={"web": 1, "quiz": 0})),
    }
    path = tmp_path / "study"
    wb.ablate(variants, path, steps=2, **OPTIONS)
    with pytest.warns(wb.WorkbenchWarning, match="2 of the 10 items of 'cats' are in the training stores"):
        wb.ablate(variants, path, steps=2, tasks=TASK, **OPTIONS)

    monkeypatch.setattr(task_leaks, "search_tasks", lambda *_: pytest.fail("searched again"))
    wb.ablate(variants, path, steps=2, tasks=TASK, **OPTIONS)
    shutil.rmtree(tmp_path / "quiz")
    study = wb.open_study(path)
    (warning,) = leak_warnings(study, "base", "mixed")
    assert warning.startswith("For mixed: 2 of the 10 items") and "2 in 'quiz'" in warning
    assert "On the 8 items that were not found" in study.verdict("base", "mixed", metric="accuracy/cats").evidence
    assert not leak_warnings(study, "base", "unused")
    assert ["leaked" in each for each in study.table("accuracy/cats")["caution"]] == [False, True, False]
    assert not study.verdict("base", "mixed").cautions
    assert "may have been read" in wb.html_report(study, tmp_path / "report.html").read_text("utf-8")
    view = wb.inspect(study)
    view.metric.value = "accuracy/cats"
    assert "may have been read" in view._repr_html_()

    (path / "task_leaks.json").unlink()
    assert "was not searched" in study.verdict("base", "mixed", metric="accuracy/cats").evidence


def test_a_trunks_stores_are_searched_or_named_as_unchecked(tmp_path):
    trunk = wb.train(batches_of(store_of(tmp_path / "old", GOOD[0])), tmp_path / "trunk", steps=2, model=TINY)
    variants = {name: batches_of(store_of(tmp_path / name)) for name in ("a", "b")}
    options = OPTIONS | {"steps": 4, "start": trunk.at(2), "tasks": TASK}
    (tmp_path / "old").rename(tmp_path / "away")
    (warning,) = leak_warnings(wb.ablate(variants, tmp_path / "study", **options), "a", "b")
    assert "'old' of the trunk, which could not be searched" in warning

    (tmp_path / "away").rename(tmp_path / "old")
    (warning,) = leak_warnings(wb.ablate(variants, tmp_path / "study", **options), "a", "b")
    assert warning.startswith("1 of the 10 items") and "1 in 'old' of the trunk" in warning


@pytest.mark.parametrize(("n_words", "n_leaked", "warns"), [(3, 1, False), (5, 1, True), (3, 2, True)])
def test_only_a_few_tiny_items_pass_for_chance(n_words, n_leaked, warns):
    task = wb.read_task([{"sentence_good": f"good {i}", "sentence_bad": "bad"} for i in range(200)])
    finding = {"items": [[index, n_words, "web:1"] for index in range(n_leaked)], "unsought": 0}
    leak = task_leak(task, {"key": "'web'"}, {task_key(task): {"key": finding}})
    assert (len(leak.cautions), len(leak.notes)) == ((1, 0) if warns else (0, 1))


def test_a_study_finds_what_overlap_calls_leaked_and_reuses_no_finding_of_another_rule(tmp_path, monkeypatch):
    queries = ["Which gas do plants take from the air?", "Who hunts at night?", "Why is ice cold?"]
    task = wb.read_task([{"query": f"Question: {query}", "choices": ["Owls", "No"], "gold": 0} for query in queries])
    store = store_of(tmp_path / "web", queries[0], f"{queries[1]} Owls.", queries[2])
    assert store.overlap(task)["leaked"].tolist() == [True, True, False]

    def search():
        return task_leaks.find_task_leaks(tmp_path, [task], [batches_of(store)], [], wb.Serial(), False)

    with monkeypatch.context() as older:
        older.setattr(leaks, "_RULE_VERSION", 1)
        older.setattr(task_leaks, "search_tasks", lambda *_: [{"items": [], "unsought": 0}])
        search()
    (finding,) = search()[task_key(task)].values()
    assert [index for index, _, _ in finding["items"]] == [0, 1]
