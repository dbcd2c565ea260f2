"""Tasks: reading them, scoring them beside a plain version and lm-evaluation-harness, and verdicts on them."""

import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import mypkg as wb
from benchmarks.bench_tasks import harness_choices, shared_tasks
from mypkg.runs.tasks.verdicts import accuracy_difference
from tests.training.test_loop import PARAGRAPHS, TINY, in_memory, stop_at

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder"),
    pytest.mark.filterwarnings("ignore:.*special token:mypkg.core.errors.WorkbenchWarning"),
]

RECORDS = [
    {"query": "The café is", "choices": ["open.", "a very blue one.", "no"], "gold": 0, "kind": "x"},
    {"query": "Called when ", "choices": ["zq", "the object"], "gold": 1, "kind": "y"},
    {"query": "", "choices": ["This method", "Xxxx xxxxxx"], "gold": 0, "kind": "y"},
]


@pytest.fixture(scope="module")
def batches():
    return wb.Batches(in_memory(PARAGRAPHS[3:]), seq_len=64, batch_size=4)


@pytest.fixture(scope="module")
def val():
    return in_memory(PARAGRAPHS[:3], "val")


def write_lines(path, records, encoding="utf-8", end="\n"):
    path.write_bytes("".join(json.dumps(record, ensure_ascii=False) + end for record in records).encode(encoding))


# Reading


def test_the_shared_tasks_are_read_whole(shared_data):
    tasks = {path.name: wb.read_task(path) for path in sorted((shared_data / "tasks").iterdir())}
    found = {task.name: (task.shape, len(task), round(task.chance, 2)) for task in tasks.values()}
    assert found == {
        "arc_easy": ("multiple choice", 2376, 0.25),
        "blimp": ("minimal pair", 6000, 0.5),
        "copa": ("multiple choice", 100, 0.5),
        "lambada_openai": ("completion", 5153, 0),
        "winograd_wsc": ("schema", 273, 0.5),
    }


def test_files_as_people_save_them_give_the_same_task(tmp_path):
    write_lines(tmp_path / "windows.jsonl", RECORDS, "utf-8-sig", "\r\n\r\n")
    write_lines(tmp_path / "wide.jsonl", RECORDS, "utf-16")
    (tmp_path / "array.json").write_text(json.dumps(RECORDS, indent=2))
    pd.DataFrame(RECORDS).to_parquet(tmp_path / "table.parquet")
    pd.DataFrame([record | {"choices": json.dumps(record["choices"])} for record in RECORDS]).to_csv(
        "sheet.csv", index=False
    )
    (tmp_path / "folder").mkdir()
    write_lines(tmp_path / "folder" / "test.jsonl", RECORDS)
    (tmp_path / "folder" / "README.md").write_text("# A task")
    for path in tmp_path.iterdir():
        assert wb.read_task(path).spec() == wb.read_task(RECORDS).spec(), path.name


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gold": 2}, "count from 0 to 1"),
        ({"gold": -1}, "count from 0 to 1"),
        ({"gold": True}, "count from 0 to 1"),
        ({"gold": None}, "no value for 'gold'"),
        ({"gold": "B"}, "is no index"),
        ({"choices": "zq"}, "two or more texts"),
        ({"choices": ["zq", " "]}, "is empty"),
        ({"choices": ["zq", None]}, "not text"),
        ({"query": None}, "cannot be read"),
    ],
)
def test_a_bad_item_is_named_and_never_passed_over(tmp_path, change, message):
    write_lines(tmp_path / "task.jsonl", [RECORDS[0], RECORDS[1] | change, RECORDS[2]])
    with pytest.raises(wb.WorkbenchError, match=f"task.jsonl:2 .*{message}"):
        wb.read_task("task.jsonl")


def test_a_gold_that_could_be_an_index_or_the_answer_must_be_explained():
    sums = [{"query": "1+1=", "choices": [1, 2, 3, 4], "gold": 2}]
    with pytest.raises(wb.WorkbenchError, match="gold_is='index' or gold_is='answer'"):
        wb.read_task(sums)
    assert [wb.read_task(sums, gold_is=each).items[0].right.answer for each in ("index", "answer")] == ["3", "2"]
    settled = wb.read_task(pd.DataFrame([*sums, {"query": "5+5=", "choices": [9, 10], "gold": 10}]))
    assert [item.right.answer for item in settled.items] == ["2", "10"]


def test_a_line_that_is_cut_off_is_an_error(tmp_path):
    (tmp_path / "task.jsonl").write_text(json.dumps(RECORDS[0]) + "\n" + json.dumps(RECORDS[1])[:20])
    with pytest.raises(wb.WorkbenchError, match=r"task\.jsonl:2 cannot be read"):
        wb.read_task("task.jsonl")


def test_examples_follow_the_seed_and_never_give_the_answer_away():
    records = [{"context": f"q{i % 20}", "continuation": f"a{i % 20}"} for i in range(40)]  # each item twice
    task = wb.read_task(records, shots=19)
    for index, item in enumerate(task.items):
        [(context, _)] = task.prompts(index)
        assert len(set(context.split("\n\n"))) == 20 and " ".join(item.right) not in context.split("\n\n")
    assert task.prompts(3) == wb.read_task(records).with_shots(19).prompts(3) != task.with_shots(19, seed=1).prompts(3)


# Scoring


def plain_nats(model, tokenizer, objective, context, answer):
    """One option, with no batching: the bytes of the answer after the objective's prompt."""
    text = context.rstrip() + " " + answer
    prefix = list(context.rstrip().encode()) or [tokenizer.eos_id]
    targets = list(text[len(context.rstrip()) :].encode())
    prompt, n_bidirectional = objective.prompt(np.array(prefix), tokenizer)
    inputs = torch.tensor([[*prompt, *targets[:-1]]])
    reach = torch.arange(inputs.shape[1]).clamp(min=n_bidirectional - 1)[None]
    with torch.no_grad():
        logits = model(inputs, reach=reach)[0, -len(targets) :]
    return float(torch.nn.functional.cross_entropy(logits, torch.tensor(targets), reduction="sum"))


@pytest.mark.parametrize("objective", [wb.Causal(), wb.FIM(), wb.PrefixLM(), wb.UL2()], ids=lambda each: each.name)
def test_each_objective_is_scored_through_its_own_prompt(batches, objective):
    task = wb.read_task(RECORDS)
    run = wb.train(batches.replace(objective=objective), "run", steps=12, model=TINY, tasks={"quiz": task})
    model = wb.load_model(run)
    tokenizer = run.batches.tokenizer
    expected = [[plain_nats(model, tokenizer, objective, *option) for option in item.options] for item in task.items]

    result = wb.evaluate(run, task)
    assert result.nats == pytest.approx(np.concatenate(expected), rel=1e-4)
    assert result.accuracy == np.mean(
        [np.argmin(nats) == item.gold for nats, item in zip(expected, task.items, strict=True)]
    )
    right = sum(nats[item.gold] for nats, item in zip(expected, task.items, strict=True))
    assert result.bits_per_byte == pytest.approx(right / math.log(2) / len(" open. the object This method"), rel=1e-4)
    assert run.tasks["quiz"].scores == pytest.approx(result.scores)
    assert run.metrics["task_accuracy/quiz"].dropna().to_dict() == {11: result.accuracy}


@pytest.mark.parametrize("objective", [wb.MLM(), wb.SpanCorruption()], ids=lambda each: each.name)
def test_a_model_without_likelihoods_is_refused_before_it_trains(batches, tmp_path, objective):
    with pytest.raises(wb.WorkbenchError, match="no likelihood"):
        wb.train(batches.replace(objective=objective), "run", steps=2, model=TINY, tasks=wb.read_task(RECORDS))
    assert not (tmp_path / "run").exists()


def test_an_answer_longer_than_a_row_is_scored_whole_and_the_cut_is_said():
    model = wb.Transformer(wb.ModelConfig(layers=1, width=16, heads=2, vocab_size=257))  # a uniform guess
    task = wb.read_task([{"context": "c" * 50, "continuation": "a" * 70}])
    result = wb.evaluate(model, task, tokenizer="bytes", seq_len=16)
    assert result.nats[0] == pytest.approx(71 * math.log(257)) and "did not fit a row" in repr(result)


def test_our_choices_are_those_of_lm_evaluation_harness(hub, shared_data, tmp_path):
    name = hub("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    files = shared_tasks(shared_data / "tasks", tmp_path, items=12)
    theirs = harness_choices(model, transformers.AutoTokenizer.from_pretrained(name), files)
    for task_name, file in files.items():
        ours = wb.evaluate(model, wb.read_task(file), tokenizer=name).table()
        samples = theirs[task_name]
        assert ours["accuracy"].tolist() == [sample["acc"] for sample in samples]
        for own, sample in zip(ours["log_probabilities"], samples, strict=True):
            assert own == pytest.approx(sample["log_probabilities"], abs=2e-3)
        if "acc_norm" in samples[0]:
            assert ours["normalised_accuracy"].tolist() == [sample["acc_norm"] for sample in samples]
    assert len(files) == 5


# In runs and studies


def test_a_finished_run_is_scored_on_a_new_or_changed_task_without_training(batches):
    options = {"steps": 6, "model": TINY}
    wb.train(batches, "run", **options)
    for task in (wb.read_task(RECORDS), wb.read_task(RECORDS, shots=1)):
        run = wb.train(batches, "run", tasks={"quiz": task}, callback=pytest.fail, **options)
        assert run.tasks["quiz"].scores == pytest.approx(wb.evaluate(run, task).scores)
        assert run.tasks["quiz"].task.shots == task.shots and "chance" in repr(run)


def test_a_resumed_run_has_the_task_curve_of_an_unbroken_one(batches):
    options = {"steps": 6, "model": TINY, "eval_every": 2, "tasks": {"quiz": wb.read_task(RECORDS)}}
    unbroken = wb.train(batches, "unbroken", **options)
    wb.train(batches, "broken", callback=stop_at(2, "broken"), **options)
    curves = [
        run.metrics["task_bits_per_byte/quiz"].dropna() for run in (unbroken, wb.train(batches, "broken", **options))
    ]
    assert curves[0].index.tolist() == [1, 3, 5] and curves[0].equals(curves[1])
    wb.train(batches, "broken", **options | {"tasks": {"quiz": wb.read_task(RECORDS, shots=1)}})
    relabelled = wb.read_task([record | {"kind": "z"} for record in RECORDS])
    back = wb.train(batches, "broken", **options | {"tasks": {"quiz": relabelled}})
    assert back.metrics["task_bits_per_byte/quiz"].dropna().equals(curves[0])
    assert back.tasks["quiz"].task.items[0].meta == {"kind": "z"}
    assert "accuracy on quiz" in wb.plot_curves(unbroken, metric="accuracy/quiz").axes[0].get_ylabel()


def test_a_study_finds_the_variant_that_read_the_answers_and_names_the_items(batches, val):
    facts = [f"{a}{b} is {a}{a}{a}" for a in "kqxz" for b in "0123456789"]
    task = wb.read_task(
        [{"query": fact[:5], "choices": ["eee", fact[6:]], "gold": 1, "key": fact[0]} for fact in facts]
    )
    variants = {"prose": batches, "facts": batches.replace(data=in_memory(facts * 20))}
    options = {"steps": 30, "val": val, "model": TINY}
    study = wb.ablate(variants, "study", **options)
    with pytest.raises(wb.WorkbenchError, match="no scores on tasks"):
        study.verdict("prose", "facts", metric="accuracy/facts")

    study = wb.ablate(variants, "study", tasks={"facts": task}, callback=pytest.fail, **options)
    verdict = study.verdict("prose", "facts", metric="accuracy/facts")
    assert verdict.winner == "facts" and "by item" in verdict.method
    assert [caution[:40] for caution in verdict.cautions] == [
        "For prose: The accuracy on 'facts' is no",
        "For facts: 40 of the 40 items of 'facts'",
    ]
    assert study.verdict("prose", "facts", metric="bits_per_byte/facts").difference < 0
    assert study.verdict("prose", "facts").winner == "prose"

    flipped = study.breakdown("prose", "facts", metric="accuracy/facts")
    assert flipped["difference"].sum() == pytest.approx(verdict.difference) and flipped["score_b"].iloc[0] == 1
    assert set(study.breakdown("prose", "facts", metric="accuracy/facts", by="key").index) == set("kqxz")
    assert "accuracy on facts" in repr(study) and "Flipped to right" in wb.html_report(study, "report.html").read_text()
    wb.plot_study(study, metric="accuracy/facts")
    view = wb.inspect(study, metric="accuracy/facts")
    view.tabs.selected_index = view.tabs.titles.index("Breakdown")
    view.breakdown.lists.click("open", row="0")
    assert view.error is view.breakdown.error is None and "log-probability in “prose”" in view.breakdown.detail.html

    script = (
        "import sys, mypkg as wb; wb.open_study('study').table('accuracy/facts'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(("n_items", "n_seeds", "seed_noise"), [(30, 2, 0), (100, 3, 0), (100, 3, 0.2), (1000, 3, 0.1)])
def test_intervals_on_accuracy_hold_as_often_as_they_say(n_items, n_seeds, seed_noise):
    random = np.random.default_rng(0)
    n_trials = 400
    n_wrong = 0
    for _ in range(n_trials):
        difficulty = random.normal(0, 2, n_items)
        sums = []
        for _variant in range(2):  # two that are equally good, each on items of its own
            skill = difficulty + random.normal(0, 0.7, n_items) + random.normal(0, seed_noise, (n_seeds, 1))
            is_right = skill + random.normal(0, 0.7, skill.shape) > 0
            sums.append(np.stack([is_right, np.ones(skill.shape)], axis=-1))
        n_wrong += accuracy_difference(*sums, confidence=0.95, comparisons=1).detected
    assert n_wrong / n_trials < 0.07  # 5%, and two standard errors of this simulation
