"""A metric is one class and one entry in the table. These tests add one, and touch nothing else."""

import math
import subprocess
import sys

import numpy as np
import pytest

import mypkg as wb
from mypkg.runs.comparing import METRICS
from mypkg.runs.metrics.base import ItemScores, Metric
from mypkg.runs.metrics.rows import window_rows

BYTES = wb.load_tokenizer("bytes")
SUMS = [f"{a} plus {b} is the same as {b} plus {a}" for a in range(12) for b in range(12)]
VAL = wb.Corpus.from_texts(SUMS[:12])
SETTINGS = {"steps": 6, "val": VAL, "model": wb.ModelConfig(layers=1, width=16, heads=2), "eval_every": 2}


class SpaceChance(Metric):
    """The mean probability that the model gives to the spaces of the text."""

    label = "chance of a space"
    must_agree = ("text", "ids")
    higher_is_better = True

    def applies(self, settings, text):
        return settings.reads_plain_text and b" " in text.utf8

    def rows(self, settings):
        return window_rows

    def score(self, losses):
        spaces = losses.ids == ord(" ")
        return ItemScores(losses.items[spaces], np.exp(-losses.nats[spaces]))


@pytest.fixture
def add_metric(monkeypatch):
    return lambda: monkeypatch.setitem(METRICS, "space_chance", SpaceChance())


def batches_of(texts=SUMS[12:], **options):
    store = wb.TokenStore.from_ids([[*BYTES.encode(text), BYTES.eos_id] for text in texts], BYTES)
    return wb.Batches(store, seq_len=24, batch_size=4, **options)


def test_train_logs_it_and_evaluate_gives_it_for_each_document(add_metric, tmp_path):
    add_metric()
    run = wb.train(batches_of(), tmp_path / "run", **SETTINGS, device="cpu")
    logged = run.metrics["val_space_chance"].dropna()
    assert len(logged) == 3 and logged.is_monotonic_increasing

    result = wb.evaluate(run, VAL, device="cpu")
    assert result.scores["space_chance"] == logged.iloc[-1] and "space_chance" in result._repr_html_()
    by_document = result.totals["space_chance"].item_values()
    assert list(by_document) == [("val", number) for number in range(12)]
    assert np.mean(list(by_document.values())) == pytest.approx(logged.iloc[-1])  # all have as many spaces

    untrained = wb.evaluate(run, VAL, checkpoint=0, metrics=["space_chance"])
    assert untrained.scores == {"space_chance": pytest.approx(1 / BYTES.vocab_size)}
    assert "space_chance" not in wb.evaluate(run, wb.Corpus.from_texts(["no_space_here"])).scores


def test_a_study_ranks_by_it_in_its_own_direction(add_metric, tmp_path):
    add_metric()
    variants = {"spaced": batches_of(), "joined": batches_of([text.replace(" ", "_") for text in SUMS[12:]])}
    study = wb.ablate(variants, tmp_path / "study", **SETTINGS)
    verdict = study.verdict("joined", "spaced", metric="space_chance")
    assert verdict.winner == "spaced" and verdict.interval[0] > 0 and "chance of a space" in verdict.sentence
    assert study.table("space_chance").loc["joined", "verdict"] == "worse"
    assert study.table().attrs["metric"] == "bits_per_byte"  # the default is what it was

    [axes] = wb.plot_curves(study, metric="space_chance").axes
    assert axes.get_ylabel() == "chance of a space (higher is better)"
    assert "chance of a space" in wb.inspect(study, metric="space_chance")._repr_html_()


def test_earlier_runs_are_found_finished_and_resume_with_the_metrics_that_they_began_with(add_metric, tmp_path):
    def stop(metrics):
        if metrics["step"] == 2:
            wb.open_run(tmp_path / "stopped").stop()

    finished = wb.train(batches_of(), tmp_path / "finished", **SETTINGS)
    assert wb.train(batches_of(), tmp_path / "stopped", **SETTINGS, callback=stop).status == "stopped"
    add_metric()

    assert wb.train(batches_of(), finished.path, **SETTINGS, callback=pytest.fail).recipe == finished.recipe
    resumed = wb.train(batches_of(), tmp_path / "stopped", **SETTINGS)
    assert (resumed.path / "scores.jsonl").read_bytes() == (finished.path / "scores.jsonl").read_bytes()
    assert "space_chance" in wb.evaluate(finished, VAL).scores
    with pytest.raises(wb.WorkbenchError, match="val.sets"):
        wb.train(batches_of(), finished.path, **SETTINGS, val_bytes=100)
    assert "val_space_chance" in wb.train(batches_of(), finished.path, **SETTINGS, overwrite=True).metrics


def test_an_earlier_study_is_found_finished_and_takes_more_seeds_and_variants(add_metric, tmp_path):
    variants = {"old": batches_of()}
    before = wb.ablate(variants, tmp_path / "study", **SETTINGS, seeds=[1]).table()
    add_metric()
    assert wb.ablate(variants, tmp_path / "study", **SETTINGS, seeds=[1], callback=pytest.fail).table().equals(before)

    variants["new"] = batches_of(order="sequential")
    study = wb.ablate(variants, tmp_path / "study", **SETTINGS, seeds=[0, 1])
    assert study.table()["seeds"].tolist() == [2, 2]
    assert "val_space_chance" in study.runs["new"][0].metrics
    with pytest.raises(wb.WorkbenchError, match="'old' .* has no chance of a space"):
        study.verdict("old", "new", metric="space_chance")


def test_metrics_with_the_same_rows_share_a_pass_of_the_model(add_metric):
    config = wb.ModelConfig(layers=1, width=16, heads=2).fitted(BYTES.vocab_size, 24)
    model = wb.Transformer(config)
    calls = []
    model.register_forward_pre_hook(lambda *_: calls.append(1))
    wb.evaluate(model, VAL, tokenizer=BYTES, seq_len=24)
    without = len(calls)
    add_metric()
    assert math.isfinite(wb.evaluate(model, VAL, tokenizer=BYTES, seq_len=24).scores["space_chance"])
    assert len(calls) == 2 * without


def test_the_table_of_metrics_loads_neither_torch_nor_numba():
    code = "import sys, mypkg.runs.comparing; sys.exit(bool({'torch', 'numba'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)
