"""Along the way a study's runs score a small sample. Their last scores are what they would be without it."""

import random

import numpy as np
import pytest

import mypkg as wb
from mypkg.training.checkpoints import read_checkpoint

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")
BYTES = wb.load_tokenizer("bytes")
OPTIONS = {"steps": 2, "seeds": 1, "model": wb.ModelConfig(layers=1, width=8, heads=1)}


def texts_in(alphabet, count):
    chance = random.Random(alphabet)
    return [" ".join("".join(chance.choices(alphabet, k=4)) for _ in range(200)) for _ in range(count)]  # of 999 bytes


def store_of(texts, tokenizer=BYTES):
    return wb.TokenStore.from_ids([[*BYTES.encode(text), BYTES.eos_id] for text in texts], tokenizer)


BATCHES = wb.Batches(store_of(texts_in("abc", 9)), seq_len=64, batch_size=2)
MIDDLING = store_of(texts_in("abcd", 20))


def basis_of(study, variant="a", seed=0):
    return study.runs[variant][seed].recipe["val"]


@pytest.mark.parametrize("objective", [wb.Causal(), wb.FIM(), wb.UL2(), wb.MLM()], ids=lambda objective: objective.name)
def test_the_last_scores_are_unchanged_and_the_earlier_ones_are_estimated(tmp_path, objective):
    variants = {"a": BATCHES.replace(objective=objective)}
    val = {"long": store_of(texts_in("abcd", 10) + texts_in("abcxyz", 12)), "short": store_of(texts_in("xyz", 1))}
    quick = wb.ablate(variants, tmp_path / "quick", val=val, **OPTIONS)
    measured = wb.ablate(variants, tmp_path / "measured", val=val, quick_curves=False, **OPTIONS)
    assert quick.table().equals(measured.table())

    run = quick.runs["a"][0]
    exact = measured.runs["a"][0].metrics.filter(regex="^(val|sample)_")
    assert run.metrics[exact.columns].iloc[-1].equals(exact.iloc[-1])
    assert run.metrics[exact.columns].notna().all(axis=None)
    np.testing.assert_allclose(run.metrics["val_loss"], exact["val_loss"], rtol=0.01)
    on_sample = wb.evaluate(run, val, max_bytes=8192, checkpoint=1).scores
    assert run.metrics["sample_loss"][0] == pytest.approx(on_sample["loss"], rel=1e-6)
    ratios = run.metrics["val_loss"] / run.metrics["sample_loss"]
    assert ratios[0] == pytest.approx(ratios[1], rel=1e-12) and ratios[0] != 1


@pytest.mark.parametrize("began_quick", [False, True])
def test_a_callback_is_handed_measured_scores(tmp_path, began_quick):
    if began_quick:
        wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, **OPTIONS)
    seen = []
    study = wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, callback=seen.append, **OPTIONS | {"seeds": [1]})
    run = study.runs["a"][1]
    assert [metrics["val_loss"] for metrics in seen] == run.metrics["val_loss"].tolist()
    assert seen[0]["val_loss"] == wb.evaluate(run, MIDDLING, checkpoint=1).loss


@pytest.mark.parametrize("asked", [{"eval_every": 1}, {"val_bytes": None}], ids=str)
def test_scores_that_were_asked_for_are_measured(tmp_path, asked):
    assert "sample" not in basis_of(wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, **OPTIONS, **asked))


def test_train_finds_a_run_of_a_study(tmp_path):
    run = wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, **OPTIONS).runs["a"][0]
    assert wb.train(BATCHES, run.path, steps=2, val=MIDDLING, model=OPTIONS["model"], callback=pytest.fail) == run


@pytest.mark.parametrize("began_quick", [False, True])
def test_a_variant_that_has_begun_keeps_its_kind_of_curve(tmp_path, began_quick):
    first = basis_of(wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, quick_curves=began_quick, **OPTIONS))
    assert ("sample" in first) == began_quick
    wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, callback=pytest.fail, **OPTIONS)
    assert basis_of(wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, **OPTIONS | {"seeds": 2}), seed=1) == first


def test_measured_curves_are_not_silently_answered_with_estimates(tmp_path):
    wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, **OPTIONS)
    with pytest.warns(wb.WorkbenchWarning, match="began with quick_curves"):
        wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, quick_curves=False, **OPTIONS)


def test_each_picture_of_the_curves_says_that_they_are_estimates(tmp_path):
    study = wb.ablate({"a": BATCHES, "b": BATCHES.replace(order="sequential")}, tmp_path, val=MIDDLING, **OPTIONS)
    for shown in (study, study.runs["a"][0]):
        assert any("estimated from a sample" in ax.get_title(loc="left") for ax in wb.plot_curves(shown).axes)
        assert "estimated from a sample" in wb.inspect(shown)._repr_html_()
    assert "rest on 19,979 bytes" in study.verdict("a", "b").method


def test_finished_runs_keep_the_optimizers_state_only_if_asked(tmp_path):
    variants = {"a": BATCHES, "kept": {"batches": BATCHES, "keep_optimizer": True}}
    study = wb.ablate(variants, tmp_path, val=store_of(texts_in("xyz", 1)), **OPTIONS)
    assert read_checkpoint(study.runs["kept"][0].path, 2, ["optimizer"])["optimizer"]["state"]
    small, large = (next(runs[0].path.glob("checkpoints/*2.*")).stat().st_size for runs in study.runs.values())
    assert small < large / 2
