"""Branches: that they carry on exactly, stand without their parent, and refuse what would be wrong."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
import transformers

import mypkg as wb
from mypkg.runs.run import checkpoint_path
from tests.training.test_loop import PARAGRAPHS, TINY, assert_identical, in_memory, stop_at, with_dropout

pytestmark = [
    pytest.mark.usefixtures("in_a_new_folder"),
    pytest.mark.filterwarnings("ignore:.*special token:mypkg.core.errors.WorkbenchWarning"),
]

FLAT = wb.Constant(0.02)
CLASSIC = wb.ModelConfig(layers=1, width=16, heads=2, style="classic")


@pytest.fixture(scope="module")
def batches():
    return wb.Batches(in_memory(PARAGRAPHS[3:20], "first"), seq_len=32, batch_size=4)


@pytest.fixture(scope="module")
def other():
    return wb.Batches(in_memory(PARAGRAPHS[20:], "second"), seq_len=32, batch_size=4)


@pytest.fixture(scope="module")
def val():
    return in_memory(PARAGRAPHS[:3], "val")


@pytest.fixture
def trunk(batches):
    return wb.train(batches, "trunk", steps=10, model=TINY, schedule=FLAT, keep_at=[7])


def small_gpt2(vocab_size):
    config = transformers.GPT2Config(n_layer=1, n_embd=16, n_head=2, vocab_size=vocab_size, n_positions=32)
    model = transformers.GPT2LMHeadModel(config)
    model.transformer.wpe.requires_grad_(False)
    return model


def momentum(model):
    return torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)


@pytest.mark.parametrize(
    ("options", "repeated"),
    [
        ({"model": TINY, "clip": 0.1}, []),
        ({"model": CLASSIC, "clip": None}, []),
        ({"model": TINY, "optimizer": "adamw"}, []),
        ({"model": small_gpt2, "seed": 5}, []),  # with dropout and a frozen layer
        ({"model": with_dropout, "optimizer": momentum, "seed": 3}, ["model", "optimizer"]),
    ],
)
def test_a_branch_on_the_same_batches_is_the_longer_run(batches, val, options, repeated):
    shared = {"schedule": wb.Cosine(0.01, warmup=2, total=12), "val": val, "val_bytes": 200, "eval_every": 2}
    longer = wb.train(batches, "longer", steps=12, **shared, **options)
    trunk = wb.train(batches, "trunk", steps=8, keep_at=[5], **shared, **options)
    again = {name: options[name] for name in repeated}
    twig = wb.train(batches, "twig", steps=9, start=trunk.at(5), keep_at=[8], **shared, **again)
    branch = wb.train(twig.batches, "branch", steps=12, start=twig.at(8), **shared, **again)
    assert_identical(branch, longer, again.get("model"))
    assert (branch.parent.name, branch.parent.step, branch.parent.path) == ("twig", 8, twig.path)


def test_other_batches_begin_at_their_start_and_every_step_is_traced(trunk, batches, other):
    wide = other.replace(batch_size=6, seq_len=48)
    narrow = batches.replace(batch_size=2, seed=1)
    first = wb.train(wide, "first", steps=11, start=trunk.at(7), lr=0.01, keep_at=[9])
    second = wb.train(narrow, "second", steps=12, start=first.at(9))
    shutil.rmtree("trunk")
    shutil.move("first", "elsewhere")

    run = wb.open_run(shutil.move("second", "moved"))
    expected = [batches[s] for s in range(7)] + [wide[0], wide[1]] + [narrow[s] for s in range(3)]
    assert run.metrics["step"].tolist() == list(range(12))
    assert run.metrics["tokens"].tolist() == np.cumsum([batch.inputs.size for batch in expected]).tolist()
    for step, batch in enumerate(expected):
        assert np.array_equal(run.batches[step].inputs, batch.inputs)
        rows = run.rows(step)
        assert len(rows) == len(batch.inputs) and rows["source"].tolist() == list(batch.sources)
        assert np.average(rows["loss"], weights=rows["scored"]) == pytest.approx(run.metrics["loss"][step], rel=1e-5)
        assert f"Step {step} " in run.batches.html(step)
    assert run.batches.trace(8, 5, 47) == wide.trace(1, 5, 47)
    assert second.first_step == 9 and run.metrics["lr"][7:].tolist() == pytest.approx(
        [0.01, 0.0075, 0.0075, 0.005, 0.0025]
    )

    explained = wb.explain_step(run, 9, checkpoint=9)
    assert explained.losses.mean() == pytest.approx(run.metrics["loss"][9], rel=1e-4)
    assert set(wb.explain_step(run, 8).documents()["source"]) == {"second"}
    for step in (3, 8, 11):
        view = wb.inspect(run, step=step)
        assert view.batch.error is None and view.batch.losses.shape == expected[step].inputs.shape
        assert wb.inspect(run.batches, step=step).error is None
    assert "first at step 9" in wb.html_report(run, "report.html").read_text()


def test_a_stopped_branch_resumes_without_its_parent(trunk, other):
    unbroken = wb.train(other, "unbroken", steps=14, start=trunk.at(7))
    start = trunk.at(7)
    stopped = wb.train(other, "stopped", steps=14, start=start, callback=stop_at(9, "stopped"))
    shutil.copytree("stopped", "copy")
    shutil.rmtree("trunk")
    assert stopped.status == "stopped"
    assert_identical(wb.train(other, "stopped", steps=14, start=start), unbroken)
    assert_identical(wb.train(other, "copy", steps=14, start=wb.open_run("copy").at(7)), unbroken)


def test_a_branch_of_a_store_in_memory_keeps_its_own_copy(trunk, batches):
    branch = wb.train(wb.open_run("trunk").batches, "branch", steps=12, start=trunk.at(10))
    shutil.rmtree("trunk")
    assert np.array_equal(wb.open_run(branch.path).batches[11].inputs, batches[11].inputs)


def test_a_moved_parent_finds_the_finished_branch_and_another_parent_does_not(trunk, batches, other):
    wb.train(other, "branch", steps=9, start=trunk.at(7))
    moved = wb.open_run(shutil.move("trunk", "moved"))
    wb.train(other, "branch", steps=9, start=moved.at(7), callback=pytest.fail)
    stranger = wb.train(batches, "trunk", steps=7, model=TINY, schedule=FLAT, seed=1)
    with pytest.raises(wb.WorkbenchError, match=r"start\.weights"):
        wb.train(other, "branch", steps=9, start=stranger.at(7))


def test_a_branch_that_lost_every_checkpoint_starts_from_its_parent_again(trunk, other):
    branch = wb.train(other, "branch", steps=10, start=trunk.at(7))
    expected = branch.metrics["loss"]
    for step in branch.checkpoints:
        checkpoint_path(branch.path, step).unlink()
    assert wb.train(other, "branch", steps=10, start=trunk.at(7)).metrics["loss"].equals(expected)


def test_a_branch_trains_in_the_background(trunk, other):
    branch = wb.train(other, "background", steps=10, start=trunk.at(7), background=True).wait(120)
    assert_identical(branch, wb.train(other, "here", steps=10, start=trunk.at(7)))


def test_only_scores_on_the_same_text_are_inherited(batches, val):
    trunk = wb.train(batches, "trunk", steps=4, model=TINY, schedule=FLAT, val=val, eval_every=2)
    same = wb.train(batches, "same", steps=6, start=trunk.at(4), val=val, eval_every=2)
    changed = wb.train(batches, "changed", steps=6, start=trunk.at(4), val=in_memory(PARAGRAPHS[:1]), eval_every=2)
    assert same.metrics["val_bits_per_byte"].dropna().index.tolist() == [1, 3, 5]
    assert changed.metrics["val_bits_per_byte"].dropna().index.tolist() == [5]


def test_held_out_text_that_only_the_trunk_read_is_a_caution(trunk, other):
    with pytest.warns(wb.WorkbenchWarning, match="in the trunk"):
        branch = wb.train(other, "branch", steps=9, start=trunk.at(7), val=in_memory(PARAGRAPHS[3:6]))
    assert "in the trunk" in branch.cautions[0]


def test_pins_outlast_pruning_a_resume_without_them_and_the_dropping_of_state(batches):
    options = {"steps": 20, "model": TINY, "checkpoint_every": 1, "keep_checkpoints": 1, "keep_optimizer": False}
    wb.train(batches, "run", keep_at=[3, 13], callback=stop_at(9, "run"), **options)
    run = wb.train(batches, "run", **options)
    assert run.checkpoints == [0, 3, 4, 8, 12, 13, 16, 20] and run.at(3).step == 3 and run.at(13).step == 13
    with pytest.raises(wb.WorkbenchError, match=r"pruned.*\[0, 3, 13\].*keep_at=\[5\]"):
        run.at(5)
    with pytest.raises(wb.WorkbenchError, match="only its weights"):
        run.at(20)
    with pytest.warns(wb.WorkbenchWarning, match=r"gone past \[5\]"):
        wb.train(batches, "run", keep_at=[5], **options)


def test_lr_is_the_peak_of_the_default_schedule(batches):
    default, halved = (wb.train(batches, str(lr), steps=10, model=TINY, lr=lr) for lr in (None, 0.01))
    assert "lr" not in default.recipe and halved.metrics["lr"].max() == 0.01
    assert np.allclose(halved.metrics["lr"] / 0.01, default.metrics["lr"] / default.metrics["lr"].max())
    with pytest.raises(wb.WorkbenchError, match="lr"):
        wb.train(batches, "0.01", steps=10, model=TINY, lr=0.03)


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_branching_from_the_end_of_a_decay_warns(batches, optimizer):
    trunk = wb.train(batches, "trunk", steps=40, model=TINY, optimizer=optimizer)
    with pytest.warns(wb.WorkbenchWarning, match="will learn little"):
        wb.train(batches, "branch", steps=42, start=trunk.at(40))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 5}, "pass steps=12"),
        ({"schedule": wb.Linear(0.02, total=5)}, "rate is 0 throughout"),
        ({"lr": 0.01, "schedule": FLAT}, "either lr= or schedule="),
        ({"keep_at": [3]}, "goes from 7 to 12"),
        ({"model": "nano"}, "weights do not fit"),
        ({"model": wb.ModelConfig(layers=1, width=16, heads=4)}, "other logits"),
        ({"optimizer": "adamw"}, "these are others"),
        ({"optimizer": partial(wb.muon, weight_decay=0.3)}, "weight_decay"),
        ({"start": "trunk"}, r"run\.at"),
    ],
)
def test_a_branch_that_would_be_wrong_is_refused_and_leaves_nothing(trunk, batches, tmp_path, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.train(batches, "branch", **{"steps": 12, "start": trunk.at(7)} | options)
    assert not (tmp_path / "branch").exists()


def test_other_tokens_are_refused():
    texts = wb.Corpus.from_texts(PARAGRAPHS)
    tokenizers = [
        wb.train_tokenizer(wb.Corpus.from_texts(part), vocab_size=300, reserve=False)
        for part in (PARAGRAPHS[:5], PARAGRAPHS[-5:])
    ]
    ours, theirs = (
        wb.Batches(wb.tokenize(texts, tok, f"store{i}"), seq_len=32, batch_size=2) for i, tok in enumerate(tokenizers)
    )
    start = wb.train(ours, "trunk", steps=2, model=TINY, schedule=FLAT).at(2)
    with pytest.raises(wb.WorkbenchError, match="another tokenizer"):
        wb.train(theirs, "branch", steps=4, start=start)
    with pytest.raises(wb.WorkbenchError, match="token ids"):
        wb.train(ours.replace(objective=wb.FIM()), "branch", steps=4, start=start)


# Studies


def test_a_study_on_one_trunk_says_so_and_trains_what_train_would(trunk, batches, other, val):
    variants = {"base": batches, "other": other.replace(batch_size=8)}
    study = wb.ablate(variants, "study", steps=11, start=trunk.at(7), val=val, seeds=2)
    assert study.positions == 4 * 4 * 32 and [runs[1].steps for runs in study.runs.values()] == [11, 9]
    alone = wb.train(variants["other"].replace(seed=1), "alone", steps=9, start=trunk.at(7), seed=1)
    assert study.runs["other"][1].metrics["loss"].equals(alone.metrics["loss"])

    shutil.rmtree("trunk")
    study = wb.open_study("study")
    scope = "holds for one trunk (trunk at step 7)"
    assert scope in study.verdict("base", "other").sentence and scope in study.table().attrs["method"]
    assert scope in wb.inspect(study)._repr_html_()


def test_a_trunk_for_each_seed_gives_the_study_from_scratch(batches, val):
    shared = {"val": val, "seeds": 2, "schedule": FLAT}
    whole = wb.ablate({"a": batches}, "whole", steps=8, model=TINY, keep_at=[5], **shared)
    trunks = {seed: run.at(5) for seed, run in whole.runs["a"].items()}
    variants = {"a": batches, "b": {"batches": batches, "lr": 0.005}}
    study = wb.ablate(variants, "branches", steps=8, start=trunks, **shared)
    assert study.scores().values["a"] == whole.scores().values["a"]
    assert "trunk" not in study.verdict("a", "b").sentence
    with pytest.raises(wb.WorkbenchError, match="no trunk for seed 2"):
        wb.ablate(variants, "more", steps=8, start=trunks, **shared | {"seeds": 3})


def test_a_verdict_warns_of_a_mix_that_replays_the_trunk(batches, other, val):
    stores = {"first": batches.data, "second": other.data}
    mixes = {str(share): batches.replace(data=wb.Mix(stores, weights=[1 - share, share])) for share in (0.1, 0.5)}
    trunk = wb.train(mixes["0.1"], "trunk", steps=3, model=TINY, schedule=FLAT)
    with pytest.warns(wb.WorkbenchWarning, match="same order as those of trunk"):
        study = wb.ablate(mixes, "study", steps=5, start=trunk.at(3), val=val, seeds=2)
    seen = {row.tobytes() for step in range(3) for row in trunk.batches[step].inputs}
    for runs in study.runs.values():
        rows = [row.tobytes() in seen for step in (3, 4) for row in runs[0].batches[step].inputs]
        assert runs[0].parent.repeated == np.mean(rows)
    [caution] = study.verdict("0.1", "0.5").cautions
    assert caution.startswith("For 0.5: By seed, 62%")


def test_the_first_checkpoint_of_a_branch_stands_in_for_its_parents(trunk, batches, other):
    branch = wb.train(other, "branch", steps=9, start=trunk.at(7), keep_optimizer=False)
    shutil.rmtree("trunk")
    again = wb.train(batches, "again", steps=9, start=branch.at(7))
    assert np.array_equal(again.batches[7].inputs, batches[7].inputs) and again.parent.repeated == 0


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_branch_never_takes_the_place_of_its_trunk(trunk, batches, overwrite):
    with pytest.raises(wb.WorkbenchError, match="Give the branch a new path"):
        wb.train(batches, "trunk", steps=20, start=trunk.at(10), overwrite=overwrite)
    assert 7 in trunk.checkpoints


def test_workers_train_the_same_branches(trunk, batches, other, val):
    options = {
        "steps": 9,
        "start": trunk.at(7),
        "val": val,
        "seeds": 2,
        "tasks": wb.sample_task(wb.Corpus.from_texts(PARAGRAPHS[0].split(". ") + ["a b c d e f"])),
    }
    here, there = (
        wb.ablate({"a": batches, "b": other}, name, executor=executor, **options)
        for name, executor in {"here": wb.Serial(), "there": wb.Processes(2)}.items()
    )
    for metric in (None, "bits_per_byte/word order"):
        assert there.table(metric)["mean"].tolist() == pytest.approx(here.table(metric)["mean"].tolist(), rel=1e-5)
