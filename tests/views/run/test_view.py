import html
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import mypkg as wb
from mypkg.core.markup import escape
from mypkg.runs.logs import METRICS, SCORES, Logs
from mypkg.runs.run import checkpoint_path
from mypkg.runs.status import running, stop_requested
from mypkg.training.evaluation.explain import explain_step

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")
TINY = wb.ModelConfig(layers=1, width=8, heads=2)
HOSTILE = "<img src=x> $x$"
VAL = wb.Corpus.from_texts(["held-out text, " * 10])


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    corpus = wb.Corpus.from_texts([f"{i} {HOSTILE} and words" for i in range(40)])
    store = wb.tokenize(corpus, wb.load_tokenizer("bytes"), tmp_path_factory.mktemp("stores") / "web")
    return wb.Batches(store, seq_len=32, batch_size=4)


@pytest.fixture(scope="module")
def run(batches, tmp_path_factory):
    val = {HOSTILE: VAL, "more": wb.Corpus.from_texts(["other text, " * 10])}
    return wb.train(batches, tmp_path_factory.mktemp("runs") / "one", steps=10, val=val, eval_every=5, model=TINY)


def fire_timer(pane):
    """What the browser does when the pane's timer ends."""
    pane.click(**pane.timer)


def test_a_click_opens_the_worst_row_under_the_checkpoint_that_it_names(run):
    view = wb.inspect(run)
    view.curves.charts.click("loss", across=5 / 9)
    panel = view.batch
    logged = run.row_losses[5]
    assert (view.page, view.step.value, panel.rows.row) == ("Batch", 5, logged.argmax())
    assert f"{logged.max():.2f}" in panel.logged.html and "checkpoint 4, from 1 step earlier" in panel.note.html
    np.testing.assert_array_equal(panel.losses, explain_step(run, 5, checkpoint=4).losses)
    panel.logged.click("row", row=str(logged.argmin()))
    panel.checkpoint.value = 10
    assert panel.rows.row == logged.argmin() and "already learned" in panel.note.html
    np.testing.assert_array_equal(panel.losses, explain_step(run, 5).losses)
    panel.rows.tokens.click("token", pos="3")
    assert panel.rows.origin == run.batches.trace(5, int(logged.argmin()), 3)
    static = view._repr_html_()
    assert "<img src=x" not in static and html.escape(HOSTILE) in static and "<mark" in static

    view.step.value = 6
    panel.checkpoint.value = "the nearest checkpoint"
    np.testing.assert_allclose(panel.losses.mean(1), run.row_losses[6], rtol=1e-5)
    assert "the very weights" in panel.note.html


@pytest.mark.usefixtures("errors_expected")
def test_a_click_on_a_zoomed_curve_finds_its_step_and_the_gradients_are_the_logged_ones(run):
    view = wb.inspect(run)
    view.curves.steps.value = (4, 8)
    view.curves.log_scale.value = True
    view.curves.charts.click("grad_norm", across=0.75)
    assert (view.page, view.step.value, view.error) == ("Gradients", 7, None)
    for mean, largest, _ in run.gradient_array[7]:
        assert f"mean {mean:.3g}, largest {largest:.3g}" in view.gradients.picture.html
    view.gradients.layers.value = "no such layer"
    assert "No layer" in view.gradients.messages.html
    for options in ({"step": 10}, {"step": -1}):
        with pytest.raises(wb.WorkbenchError, match="step must"):
            wb.inspect(run, **options)


def test_the_view_follows_a_run_stops_it_and_then_asks_for_no_more_updates(batches, tmp_path):
    views = []
    seen = []

    def watch(record):
        if not views:
            views.append(wb.inspect(tmp_path / "run", step=0))
            views[0].batch.rows.select(2)
        fire_timer(views[0].progress)
        seen.append(views[0].curves.options.last)
        if record["step"] == 3:
            views[0].stop.click()
            assert "stopping" in views[0].progress.html

    run = wb.train(batches, tmp_path / "run", steps=50, model=TINY, callback=watch)
    [view] = views
    fire_timer(view.progress)
    assert seen == [0, 1, 2, 3] and run.status == "stopped" and "4 of 50 steps" in view.progress.html
    assert not view.progress.timer and view.stop.layout.display == "none" and view.batch.rows.pos == 2
    wb.train(batches, tmp_path / "run", steps=50, model=TINY)
    view.reload.click()
    assert "finished" in view.progress.html and view.curves.options.last == 49
    assert [step for _, step in view.batch.checkpoint.options][2:] == run.checkpoints


@pytest.mark.usefixtures("errors_expected")
def test_an_empty_run_shows_and_a_closed_view_stops_asking(run, tmp_path):
    folder = shutil.copytree(run.path, tmp_path / "run")
    Logs(folder).rewind({})
    with running(folder):
        view = wb.inspect(folder)
        for index in (1, 2, 3, 0):
            view.tabs.selected_index = index
        assert "No step is logged yet" in view._repr_html_() and "has not logged" in view.batch.messages.html
        assert view.error is None and view.progress.timer
        view.close()
        assert not view.progress.timer


@pytest.mark.usefixtures("errors_expected")
def test_stop_leaves_alone_another_run_that_has_taken_the_folder(batches, tmp_path):
    view = wb.inspect(wb.train(batches, tmp_path / "run", steps=1, model=TINY))
    wb.train(batches, tmp_path / "run", steps=2, model=TINY, overwrite=True)
    with running(tmp_path / "run"):
        view.stop.click()
        assert "now holds another run" in view.messages.html and not stop_requested(tmp_path / "run")


@pytest.mark.usefixtures("errors_expected")
@pytest.mark.parametrize("seed", [0, 1], ids=["the same settings", "another seed"])
def test_a_view_shows_nothing_of_a_run_that_has_taken_its_folder(batches, tmp_path, seed):
    view = wb.inspect(wb.train(batches, tmp_path / "run", steps=3, model=TINY))
    wb.train(batches, tmp_path / "run", steps=3, model=TINY, seed=seed, overwrite=True)
    view.select(1, page="Gradients")
    view.select(1)
    view.prompt.write.click()
    view.find.text.value = "words"
    view.reload.click()
    for panel in (view.gradients, view.batch, view.prompt, view.find, view):
        assert "now holds another run" in panel.messages.html
    assert not (view.gradients.picture.html or view.batch.logged.html or view.prompt.result.html)
    assert view.find.found is None and "now holds another run" in view._repr_html_()


@pytest.mark.parametrize("objective", [wb.Causal(), wb.FIM(rate=1.0)], ids=["causal", "FIM"])
def test_a_spike_leads_to_its_document_with_and_without_a_trained_checkpoint(objective, tmp_path):
    texts = [f"{a} plus {b} is {a + b}." for a in range(20) for b in range(20)]
    texts[250] = "Qz#X@J<Z&$" * 2
    store = wb.tokenize(wb.Corpus.from_texts(texts), "bytes", tmp_path / "store")
    sums = wb.Batches(store, objective, seq_len=96, batch_size=2, order="sequential")
    run = wb.train(sums, tmp_path / "run", steps=30, model=wb.ModelConfig(layers=1, width=32, heads=2))
    found = run.find(texts[250])
    step = int(found["step"][found["tokens_fed"].idxmax()])
    panel = wb.inspect(run, step=step).batch
    assert panel.losses is not None and len(panel.suspects) > 2 and "by their loss" in panel.documents.html
    assert panel.rows.origin.record == 251 and panel.suspects[0].document_id == panel.rows.origin.document_id

    for checkpoint in run.checkpoints[1:]:
        checkpoint_path(run.path, checkpoint).unlink()
    panel = wb.inspect(run, step=step).batch
    assert panel.losses is None and "no trained checkpoint" in panel.note.html and "guess" in panel.documents.html
    assert panel.rows.origin.record == 251
    panel.documents.click("token", pos=str(panel.suspects[1].pos))
    assert panel.rows.origin.document_id == panel.suspects[1].document_id


def test_a_live_run_says_what_it_is_doing_and_is_not_saved_as_live(run, tmp_path, monkeypatch):
    monkeypatch.setattr("mypkg.views.run.view._WAIT_FACTOR", 1e9)  # as after a very slow update
    folder = shutil.copytree(run.path, tmp_path / "run")
    lines = (folder / METRICS).read_text().splitlines(keepends=True)
    (folder / SCORES).unlink()
    os.utime(folder / METRICS, (0, 0))
    with running(folder):
        view = wb.inspect(folder)
        assert "Starting" in view.activity.html and view.progress.timer["seconds"] < 3
        for n_steps, doing in [(4, "Training step 4"), (5, "Scoring the held-out text")]:
            (folder / METRICS).write_text("".join(lines[:n_steps]))
            fire_timer(view.progress)
            assert doing in view.activity.html and "running" in view.progress.html
    assert "as of 5 of 10 steps" in view._repr_html_() and "running" not in view._repr_html_()


def test_typed_steps_are_read_as_meant_or_refused(run):
    view = wb.inspect(run, step=0)
    view.batch.checkpoint.value = "nothing"
    view.typed_step.text.value = "7e0"
    assert view.batch.step == 7
    view.typed_step.text.value = "2,000"
    assert view.batch.step == 7 and "from 0 to 9" in view.typed_step.problem
    view.curves.first.text.value = "3"
    assert view.curves.steps.value == (3, 9) and "Steps 3 to 9" in view._repr_html_()


def test_the_prompt_of_an_mlm_run_fills_masks_from_the_first_click(batches, tmp_path):
    masked = wb.train(batches.replace(objective=wb.MLM()), tmp_path / "run", steps=3, model=TINY)
    view = wb.inspect(masked)
    view.tabs.selected_index = 3
    view.prompt.write.click()
    text = view.prompt.prompt.value
    likeliest = wb.fill_masks(masked, text).iloc[0]
    saved = view._repr_html_()
    assert escape(wb.generate(masked, text, temperature=0)) in saved and "at temperature 0 with seed 0" in saved
    assert escape(f"{likeliest['token']!r} {likeliest['probability']:.1%}") in saved


def test_a_diverged_run_marks_where(batches, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="diverged"):
        wb.train(batches, tmp_path / "run", steps=40, model=TINY, optimizer="adamw", schedule=wb.Constant(1e20))
    view = wb.inspect(tmp_path / "run")
    last = view.run.steps_done - 1
    assert "diverged" in view.progress.html and f"NaN at step {last}" in view.curves.charts.html
    view.curves.charts.click("grad_norm", across=1.0)
    assert view.step.value == last and "✕ NaN" in view.gradients.picture.html
    view.tabs.selected_index = 1
    assert view.batch.error is None and view.batch.rows.tokens.html


@pytest.mark.usefixtures("errors_expected")
def test_a_run_without_its_stores_keeps_its_curves_and_its_logged_rows(run, tmp_path):
    view = wb.inspect(shutil.copytree(run.path, tmp_path / "far" / "away" / "run"), step=3)
    assert "cannot be replayed" in view.batch.messages.html and "row 0" in view.batch.logged.html
    view.prompt.write.click()
    assert view.prompt.error is None and view.prompt.result.html and "<polyline" in view.curves.charts.html


@dataclass(frozen=True)
class Own(wb.Causal):
    pass


def bigram(vocab_size):
    return torch.nn.Embedding(vocab_size, vocab_size)


@pytest.mark.usefixtures("errors_expected")
def test_a_model_or_objective_of_the_users_own_is_asked_for_and_then_used(batches, tmp_path):
    run = wb.train(batches.replace(objective=Own()), tmp_path / "run", steps=2, model=bigram)
    assert "wb.open_run" in wb.inspect(run.path, step=1).batch.messages.html
    panel = wb.inspect(run, step=1).batch
    assert "wb.inspect(run, model=...)" in panel.messages.html and panel.rows.tokens.html and panel.losses is None
    view = wb.inspect(run, step=1, model=bigram)
    view.prompt.write.click()
    assert view.batch.losses is not None and view.prompt.error is None and "after 2 steps" in view.prompt.result.html


def test_only_a_fim_run_has_a_suffix_and_it_fills_the_gap(batches, run, tmp_path):
    fim = wb.train(batches.replace(objective=wb.FIM()), tmp_path / "run", steps=5, model=TINY)
    panel = wb.inspect(fim).prompt
    causal = wb.inspect(run).prompt
    assert panel.suffix in panel.children[1].children and causal.suffix not in causal.children[1].children
    panel.prompt.value = "<b>"
    panel.suffix.value = "</b>"
    panel.checkpoint.value = 3
    panel.seed.value = 7
    panel.write.click()
    written = wb.generate(fim, "<b>", "</b>", checkpoint=3, seed=7)
    assert written and f">{escape(written)}</span>&lt;/b&gt;" in panel.result.html


def test_looking_at_a_run_imports_no_torch(run):
    code = (
        "import sys, mypkg as wb; view = wb.inspect(sys.argv[1]); view.select(3, page='Gradients');"
        "view.prompt; view.batch.checkpoint.value = 'nothing'; view.select(3); view._repr_html_();"
        "assert view.batch.rows.tokens.html and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, run.path], check=True)
