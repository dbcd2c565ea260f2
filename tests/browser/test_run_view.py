import re

import pytest
from playwright.sync_api import expect

NASTY = "<img src=x onerror=alert(1)> $x^2$"
SETUP = f"""
runs_texts = [f"{{a}} plus {{b}} is {{a + b}}." for a in range(30) for b in range(30)]
runs_texts[300] = {NASTY!r}
runs_store = wb.tokenize(wb.Corpus.from_texts(runs_texts), wb.load_tokenizer("bytes"), "runs-sums")
runs_batches = wb.Batches(runs_store, seq_len=32, batch_size=8, order="sequential")
runs_options = dict(model=wb.ModelConfig(layers=1, width=16, heads=2), val=wb.Corpus.from_texts(runs_texts[:9]))
"""


@pytest.fixture(scope="module", autouse=True)
def _data(shared_lab):
    shared_lab.run(SETUP)


def test_clicks_lead_from_the_curve_to_the_batch_and_to_the_source_document(lab):
    output = lab.run("runs_view = wb.inspect(wb.train(runs_batches, 'runs-done', steps=40, **runs_options)); runs_view")
    step, row = lab.value("divmod(int(runs_view.run.row_losses[15:].argmax()) + 15 * 8, 8)")
    plot = output.locator('rect[data-action="loss"]').first
    spot = {"x": plot.bounding_box()["width"] * step / 39, "y": 5}
    plot.hover(position=spot)
    expect(output.locator(".wb-readout").first).to_contain_text(f"{step} · ")
    plot.click(position=spot)
    expect(output).to_contain_text("show the loss under checkpoint")
    expect(output).to_contain_text(f"Step {step}, row {row}")

    pos = lab.value(f"next(p for p in range(32) if runs_batches.trace({step}, {row}, p).record == 301)")
    output.locator(f'[data-action="token"][data-pos="{pos}"]').first.click()
    expect(output.locator("mark")).to_have_text(lab.value(f"runs_batches.trace({step}, {row}, {pos}).text"))
    expect(output.locator("mark").locator("..")).to_have_text(NASTY)
    assert output.locator("img[src=x], mjx-container").count() == 0

    lab.tab(output, "Gradients")
    lab.slide(output, "Step", 0)
    expect(output.get_by_text("○ zero").first).to_be_visible()
    lab.slide(output, "Smoothing", 1)
    expect(output).to_contain_text("step (mean of 9)")

    lab.tab(output, "Prompt")
    output.locator("textarea:visible").fill("3 plus")
    lab.wait("runs_view.prompt.prompt.value == '3 plus'")
    output.get_by_role("button", name="Write").click()
    expect(output).to_contain_text("The model after 40 steps")

    lab.tab(output, "Find")
    output.get_by_placeholder("Any text").fill(NASTY)
    output.get_by_role("button", name="Find", exact=True).click()
    expect(output.get_by_role("status")).to_contain_text("has 1 match in the stores")
    output.locator("circle[data-row]").last.click()
    expect(output.locator("mark:visible").locator("..")).to_have_text(NASTY)
    assert output.locator("img[src=x], mjx-container").count() == 0
    expect(output.get_by_role("alert")).to_have_count(0)


def test_a_live_run_updates_by_itself_until_stop_stops_it(lab):
    lab.run(
        "runs_live = wb.train(runs_batches, 'runs-live', steps=10**6, background=True, **runs_options,"
        " schedule=lambda step: __import__('time').sleep(0.05) or 0.01, version=1)"
    )
    try:
        output = lab.run("runs_view = wb.inspect(runs_live); runs_view")
        bar = output.get_by_role("progressbar")
        expect(bar).to_have_attribute("aria-valuenow", re.compile("^[1-9]"))
        expect(bar).not_to_have_attribute("aria-valuenow", bar.get_attribute("aria-valuenow"))
        expect(output).to_contain_text("Training step")

        lab.tab(output, "Gradients")
        boxes = [output.get_by_label(label, exact=True).filter(visible=True) for label in ("to", "Go to step")]
        for box in boxes:  # each keeps a half-typed number through an update
            box.fill("1e")
            expect(bar).not_to_have_attribute("aria-valuenow", bar.get_attribute("aria-valuenow"))
            lab.page.keyboard.type("0")
            expect(box).to_have_value("1e0")
            box.press("Enter")
        expect(output).to_contain_text("Step 1: each layer")
        expect(output).to_contain_text("Steps 0 to 1,")

        output.get_by_role("button", name="Stop").click()
        expect(output).to_contain_text("■ stopped")
        assert lab.value("runs_live.status") == "stopped" and lab.value("runs_view.progress.timer") == {}
        expect(bar).to_have_attribute("aria-valuenow", str(lab.value("runs_live.checkpoints[-1]")))
        expect(output.get_by_role("button", name="Stop")).to_be_hidden()
    finally:
        lab.run("runs_live.stop(); runs_live.wait();")


def test_a_timer_ends_when_its_pane_leaves_the_page(lab):
    lab.run(
        "from mypkg.views.widgets.view import Pane\nruns_rings, runs_gone, runs_kept = [], Pane('gone'), Pane('kept')"
    )
    expect(lab.run("runs_gone")).to_contain_text("gone")
    lab.clear()
    expect(lab.run("runs_kept")).to_contain_text("kept")
    lab.run("runs_gone.after(0, lambda: runs_rings.append('gone')); runs_kept.after(0.3, lambda: runs_rings.append(1))")
    lab.wait("runs_rings")
    assert lab.value("runs_rings") == [1]


def test_a_study_gives_the_verdict_on_a_chosen_pair_and_opens_its_runs(lab):
    output = lab.run(
        f"runs_variants = {{'plain': runs_batches, {NASTY!r}: runs_batches.replace(order='shuffle')}}\n"
        "runs_study = wb.ablate(runs_variants, 'runs-study', steps=6, seeds=2, eval_every=3, **runs_options)\n"
        "wb.inspect(runs_study)"
    )
    expect(output.get_by_role("status")).to_have_text(lab.value(f"runs_study.verdict('plain', {NASTY!r}).finding"))
    expect(output).to_contain_text("also trained on")  # this study is scored on its training text
    expect(output.locator("polygon")).to_have_count(4)
    size = lab.page.viewport_size
    lab.page.set_viewport_size(size | {"width": 620})
    try:
        expect(output.get_by_role("columnheader", name="verdict")).to_be_visible()
        scores = output.locator("table:visible").first
        assert scores.evaluate("table => table.offsetWidth <= table.closest('.wb-pane').clientWidth")
    finally:
        lab.page.set_viewport_size(size)
    output.get_by_label("Compare").select_option(index=0)
    output.get_by_label("against").select_option(index=1)
    expect(output.get_by_role("status")).to_have_text(lab.value(f"runs_study.verdict({NASTY!r}, 'plain').finding"))
    lab.tab(output, "What differs")
    expect(output).to_contain_text("plainbatches.order'shuffle''sequential'")
    lab.tab(output, "Runs")
    output.locator('[data-action="run"]').last.click()
    expect(output).to_contain_text(f"{NASTY}, seed 1")
    expect(output).to_contain_text("6 of 6 steps")
    assert output.locator("img[src=x], mjx-container").count() == 0

    card = lab.run("runs_study").locator("table").first
    width = card.evaluate("table => { table.style.width = 'min-content'; return table.offsetWidth }")
    assert width <= 360, "the card of a study fits a phone, with its verdict"
