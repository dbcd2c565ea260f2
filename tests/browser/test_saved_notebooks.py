"""A notebook is a lab record: its views outlive the page and the kernel."""

import re
from pathlib import Path

import nbformat
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tools.lab import NOTEBOOK

LIVE_RUN = """
saved_store = wb.tokenize(wb.Corpus.from_texts([f"{n} and {n}" for n in range(300)]), "bytes", "saved-store")
saved_run = wb.train(
    wb.Batches(saved_store, seq_len=16, batch_size=2), "saved-run", steps=10**6, background=True, version=1,
    model=wb.ModelConfig(layers=1, width=8, heads=1), schedule=lambda step: __import__("time").sleep(0.1) or 0.01,
)
wb.inspect(saved_run)
"""
MIX = """
captured_store = wb.tokenize(wb.Corpus.from_texts(["some text"]), "bytes", "captured-store")
captured_view = wb.inspect(wb.Mix([captured_store]))
captured_view
"""
SHOW_UNTRUSTED = """html => {
  const cell = jupyterapp.shell.currentWidget.content.activeCell.model;
  cell.outputs.trusted = false;
  cell.outputs.add({ output_type: "display_data", data: { "text/html": html }, metadata: {} });
}"""
NO_VIEW = "Error displaying widget"
SOME_STEPS = re.compile(r"[1-9]\d* of 1,000,000 steps")


def caption(saved_form):
    return saved_form.evaluate("element => getComputedStyle(element, '::before').content")


def test_views_work_after_a_reload_and_stay_as_they_last_looked_after_a_restart(lab):
    lab.restart_kernel()  # a reload fetches every widget of the kernel, and the earlier tests have left theirs
    lab.run("import mypkg as wb")
    words = lab.run("words = wb.inspect(wb.load_tokenizer('bytes')); display(words); print('printed after')")
    run = lab.run(LIVE_RUN)
    expect(lab.saved_form(run)).to_contain_text(SOME_STEPS)
    expect(lab.saved_form(run)).to_be_hidden()

    lab.reload()
    lab.tab(words, "Vocabulary")
    words.get_by_role("button", name="Later entries").click()
    expect(words).to_contain_text("entries 61 to 120")
    expect(lab.saved_form(words)).to_contain_text("entries 61 to 120")
    expect(lab.saved_form(words)).to_be_hidden()
    expect(run.get_by_role("button", name="Stop")).to_be_visible()

    lab.restart_kernel()
    for view in (words, run):
        expect(lab.saved_form(view)).to_be_visible()
        expect(view.locator(".wb-view").first).to_be_hidden()
        assert "has lost its kernel" in caption(lab.saved_form(view))

    lab.reload()
    for view, text in ((words, "entries 61 to 120"), (run, SOME_STEPS)):
        expect(view).to_contain_text(NO_VIEW)  # JupyterLab has given up on the widget
        expect(view.get_by_text(NO_VIEW)).to_be_hidden()
        expect(lab.saved_form(view).get_by_text(text).first).to_be_visible()
        assert "as it last looked" in caption(lab.saved_form(view))
    expect(lab.page.get_by_text("printed after", exact=True)).to_be_visible()
    lab.faults[:] = [fault for fault in lab.faults if "widget model not found" not in fault]

    lab.run("import mypkg as wb")  # for the tests that follow
    notebook = nbformat.read(Path(lab.value("__import__('os').getcwd()")) / NOTEBOOK, as_version=4)
    page, _ = HTMLExporter(template_name="basic").from_notebook_node(notebook)
    assert "entries 61 to 120" in page and SOME_STEPS.search(page)


def test_a_change_in_a_captured_cell_is_saved_and_an_untrusted_copy_keeps_its_charts_and_columns(lab):
    schedule = lab.run("wb.inspect(wb.Constant(0.125))")
    mix = lab.run(MIX)
    lab.run("%%capture\ncaptured_view.tokens.value = 12_345")
    expect(lab.saved_form(mix)).to_contain_text("12,345")

    html = lab.saved_form(schedule).inner_html() + lab.saved_form(mix).inner_html()
    copy = lab.run("print('a copy')").locator(".jp-RenderedHTML")
    lab.page.evaluate(SHOW_UNTRUSTED, html)
    expect(copy).to_contain_text("Learning rate")
    expect(copy.locator("svg")).to_have_count(0)  # which shows that JupyterLab has cleaned it
    chart = copy.get_by_role("img", name="Learning rate")
    expect(chart).to_be_visible()
    chart.evaluate("picture => picture.decode()")
    expect(copy.get_by_text(re.compile(r"\dstep"))).to_be_hidden()  # the labels of the axes, run together
    held, drawn = (copy.get_by_text(title).bounding_box() for title in ("tokens held", "tokens drawn"))
    assert held["x"] < drawn["x"]
