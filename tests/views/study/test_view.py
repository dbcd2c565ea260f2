import html
import shutil

import numpy as np
import pytest

import mypkg as wb
from mypkg.runs.logs import Logs
from mypkg.runs.status import running
from mypkg.runs.verdicts import Scores
from mypkg.views.study.variants import differing_settings
from mypkg.views.study.view import best_rival, drawn_seeds, runs_html, scores_html, seed_curves, verdict_html
from mypkg.views.widgets.charts import legend_html

TINY = wb.ModelConfig(layers=1, width=8, heads=2)
HOSTILE = "<img src=x> $x$"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    tok = wb.load_tokenizer("bytes")
    corpus = wb.Corpus.from_texts([f"{a} squared is {a * a}." for a in range(100)])
    stores = wb.tokenize(corpus, tok, folder / "all"), wb.tokenize(corpus.filter(wb.Length(18)), tok, folder / "long")
    plain, filtered = (wb.Batches(store, seq_len=16, batch_size=2) for store in stores)
    wild = {"batches": plain, "optimizer": "adamw", "schedule": wb.Constant(1e20)}
    variants = {"plain": plain, HOSTILE: filtered.replace(batch_size=4), "wild": wild}
    val = {name: wb.Corpus.from_texts([f"{name} held out, " * 5]) for name in ("a", HOSTILE)}
    return wb.ablate(variants, folder / "study", steps=8, val=val, seeds=2, eval_every=4, model=TINY)


def test_the_verdict_and_the_table_are_those_of_the_study_for_any_pair_and_metric(study):
    view = wb.inspect(study)
    assert html.escape(study.verdict("plain", HOSTILE).sentence) in view.results.html
    metric = f"bits_per_byte/{HOSTILE}"
    view.baseline.value = HOSTILE
    view.variant.value = "plain"
    view.metric.value = metric
    assert html.escape(study.verdict(HOSTILE, "plain", metric=metric).sentence) in view.results.html
    assert f"{study.table(metric)['mean']['plain']:.4f}" in view.results.html
    assert "<img" not in view._repr_html_() and "Not comparable" in view.curves.html
    view.variant.value = "wild"
    assert "no verdict, because wild diverged" in view.results.html and "1 seed, diverged" in view.curves.html
    view.variant.value = HOSTILE
    assert "two different variants" in view.results.html and view.error is None and not view.results.timer
    assert wb.inspect(study, metric="val_loss").metric.value == "loss"
    with pytest.raises(wb.WorkbenchError, match="masked"):
        wb.inspect(study, metric="masked_loss")


def test_bands_hold_each_seed_at_the_positions_that_it_had_trained_on(study):
    view = wb.inspect(study)
    for name in ("plain", HOSTILE):
        logs = [run.metrics for run in study.runs[name].values()]
        for column in ("loss", "val_bits_per_byte"):
            curves = seed_curves(drawn_seeds(list(view.histories[name].values())), column, 0)
            np.testing.assert_allclose(curves.ys, [log[column].dropna() for log in logs])
            assert curves.xs.tolist() == logs[0].dropna(subset=column)["tokens"].tolist()


def test_what_differs_names_the_filter_and_nothing_that_is_shared(study, tmp_path):
    found = differing_settings(study.runs["plain"][0], study.runs[HOSTILE][1])
    assert found["batches.batch_size"] == ("2", "4") and found["store.corpus.stages.Length"] == (None, "Length(min=18)")
    assert not [path for path in found if "seed" in path or path.startswith(("model", "val", "batches.seq_len"))]
    assert not differing_settings(*study.runs["plain"].values())
    moved = wb.inspect(shutil.copytree(study.path, tmp_path / "far" / "study"))
    assert "content" in moved.settings.html and "Length" not in moved.settings.html


def test_a_mix_differs_from_one_of_its_sources_by_what_was_added(study, tmp_path):
    plain = study.runs["plain"][0]
    other = study.runs[HOSTILE][0].batches.data
    mix = wb.Mix({"renamed": plain.batches.data, "more": other}, weights=[3, 1])
    mixed = wb.train(plain.batches.replace(data=mix), tmp_path / "mixed", steps=8, eval_every=4, model=TINY)
    found = differing_settings(plain, mixed)
    assert set(found) - {"eval_every"} == {"mix", "source more"} and "more=0.25" in found["mix"][1]


def test_the_verdict_is_on_the_best_variant_until_another_is_chosen(study):
    values = {"base": {0: 1.0}, "bad": {0: 3.0}, "lost": {0: 0.1, 1: np.nan}, "good": {0: 2.0}, "late": {}}
    assert best_rival(Scores("loss", values), "base") == "good"
    assert best_rival(Scores("masked_accuracy", values), "base") == "bad"
    view = wb.inspect(study)
    view.baseline.value = HOSTILE
    assert view.variant.value == "plain" and f"in {html.escape(HOSTILE)}" in view.settings.html
    view.variant.value = "wild"
    view.refresh()
    assert view.variant.value == "wild"


def test_the_static_form_has_the_open_tab_and_its_settings(study):
    view = wb.inspect(study)
    view.skip.value = 0.25
    assert "The first 25% of the training" in view._repr_html_() and "batches.batch_size" not in view._repr_html_()
    view.tabs.selected_index = 1
    assert "batches.batch_size" in view._repr_html_() and "<polyline" not in view._repr_html_()
    view.tabs.selected_index = 2
    view.grid.click("run", variant="0", seed="1")
    view.run_view.select(3, page="Gradients")
    assert "plain, seed 1" in view._repr_html_() and "Step 3: each layer" in view._repr_html_()


def test_long_names_that_differ_at_the_end_stay_apart_and_the_verdict_is_whole():
    a, b = ("x" * 400 + end for end in ("-2023", "-2024"))
    scores = Scores("bits_per_byte", {a: {0: 2.0, 1: 2.1}, b: {0: 1.0, 1: 1.11}})
    assert scores.verdict(a, b).finding in verdict_html(scores, a, b)
    for markup in (scores_html(scores, a), runs_html({a: {}, b: {}}, [0]), legend_html([a, b])):
        assert "x-2023" in markup and "x-2024" in markup


@pytest.mark.usefixtures("errors_expected")
def test_a_view_of_a_study_that_was_replaced_says_so_and_shows_nothing_of_the_new_one(tmp_path):
    corpus = wb.Corpus.from_texts([f"{a} squared is {a * a}." for a in range(50)])
    plain = wb.Batches(wb.tokenize(corpus, "bytes", tmp_path / "store"), seq_len=16, batch_size=2)
    variants = {"plain": plain, "in order": plain.replace(order="sequential")}
    options = {"steps": 2, "val": wb.Corpus.from_texts(["held out, " * 5]), "seeds": 2, "model": TINY}
    view = wb.inspect(wb.ablate(variants, tmp_path / "study", **options))
    shown = view.results.html
    wb.ablate(variants, tmp_path / "study", **options, lr=0.01, overwrite=True)
    view.baseline.value = "in order"
    assert "have been replaced" in view.messages.html
    for act in (view.reload.click, lambda: view.grid.click("run", variant="0", seed="0")):
        act()
        assert "have been replaced" in view.messages.html and view.results.html == shown and view.run_view is None
    view.tabs.selected_index = 3
    assert "have been replaced" in view.breakdown.messages.html and not view.breakdown.lists.html


def test_an_unfinished_study_says_so_and_is_followed_to_its_end(study, tmp_path):
    folder = shutil.copytree(study.path, tmp_path / "study")
    for variant in [each for each in folder.iterdir() if each.is_dir()]:
        shutil.rmtree(variant)
    view = wb.inspect(folder)
    assert "No run of the study has started" in view._repr_html_()

    shutil.copytree(study.path / "plain", folder / "plain")
    Logs(folder / "plain" / "seed-1").rewind({})
    with running(folder / "plain" / "seed-1"):
        view.results.click(**view.results.timer)
    assert "5 of 6 runs have not finished" in view.results.html and "no seed has finished" in view.results.html
    assert "▶ running" in view.grid.html and "0 of 8 steps" in view.grid.html and "plain (1 seed)" in view.curves.html
    assert "running" not in view._repr_html_() and "as of 0 of 8 steps" in view._repr_html_()

    shutil.copytree(study.path, folder, dirs_exist_ok=True)
    view.results.click(**view.results.timer)
    assert view.results.html == wb.inspect(study).results.html and not view.results.timer and view.error is None
