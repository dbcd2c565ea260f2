import html
import re
import shutil

import pytest

import mypkg as wb
from mypkg.views.run import panels

HOSTILE = "<img src=x> $x$"
TINY = wb.ModelConfig(layers=1, width=8, heads=2)
TEXTS = [f"Boat {number} left with {HOSTILE} and {number * 37} crates." for number in range(40)]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finding")
    store = wb.tokenize(wb.Corpus.from_texts(TEXTS), "bytes", folder / "log", executor=wb.Serial())
    batches = wb.Batches(store, seq_len=64, batch_size=2, order="sequential")
    return wb.train(batches, folder / "run", steps=10, model=TINY, keep_at=[6])


@pytest.fixture
def writes(monkeypatch):
    """Makes the model write the text that it is given."""
    return lambda text: monkeypatch.setattr("mypkg.training.evaluation.generate.generate", lambda *a, **k: text)


def click_first(pane, tag):
    """Send what the browser does for the first element with this `tag` that opens a row."""
    element = re.search(f'<{tag} [^>]*data-row="[^>]*>', pane.html)[0]
    pane.click(**dict(re.findall(r'data-(\w+)="([^"]*)"', element)))


def test_a_run_is_searched_only_as_far_as_it_has_trained(run):
    assert run.find(TEXTS[20])["step"].tolist() == run.batches.find(TEXTS[20], steps=10)["step"].tolist() != []
    assert "was not fed in the first 10 steps" in repr(run.find(TEXTS[35])) and run.find(TEXTS[20], checkpoint=4).empty
    assert [span.text for span in run.attribute(TEXTS[20]).spans] == [TEXTS[20]]
    assert max(len(span.text) for span in run.attribute(TEXTS[20], checkpoint=4).spans) < len(TEXTS[20])
    assert not run.attribute(TEXTS[20], checkpoint=0).spans
    with pytest.raises(wb.WorkbenchError, match="has made only 10 steps"):
        run.attribute(TEXTS[20], checkpoint=11)


def test_a_branch_finds_the_steps_of_its_trunk_and_not_those_after_it_left(run, tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="are repeats"):
        branch = wb.train(run.batches.replace(batch_size=1), tmp_path / "branch", start=run.at(6), steps=8)
    assert branch.find("Boat 0 ")[["step", "row", "pos"]].values.tolist() == [[0, 0, 0], [6, 0, 0]]
    assert branch.find(TEXTS[20]).n_unfed == 1


def test_a_mark_and_a_link_open_the_row_at_the_text(run):
    view = wb.inspect(run)
    view.find.text.value = "Boat 7 left"
    (line,) = view.find.found.itertuples()
    for pane, tag in ((view.curves.charts, "circle"), (view.find.result, "span")):
        view.select(9)
        click_first(pane, tag)
        assert (view.page, view.step.value, view.batch.rows.row) == ("Batch", line.step, line.row)
        assert (view.batch.rows.origin.record, view.batch.rows.origin.text) == (8, "B")

    view.find.text.value = HOSTILE.upper()
    assert "is in none of the stores" in view.find.result.html and "data-row" not in view.curves.charts.html
    view.find.ignore_case.value = True
    view.find.pager.click("page", to="10")
    view.tabs.selected_index = 4
    static = view._repr_html_()
    assert "rows 11 to 20" in static and "<IMG" not in static and html.escape(HOSTILE.upper()) in static
    view.find.text.value = ""
    assert view.find.found is None and "data-row" not in view.curves.charts.html


def test_a_copied_span_opens_its_source_and_then_its_row(run, writes):
    writes(f"So {TEXTS[20]} Yes")
    view = wb.inspect(run)
    view.prompt.write.click()
    view.prompt.result.click("span", number="0")
    assert f">{html.escape(TEXTS[20])}</mark>" in view.prompt.source.html and "<img" not in view.prompt.result.html
    click_first(view.prompt.source, "span")
    assert view.page == "Batch" and view.batch.rows.origin.record == 21
    view.prompt.source.click("find", number="0")
    assert view.page == "Find" and set(view.find.found["document_id"]) == {"texts:21"}

    view.prompt.checkpoint.value = 0
    view.prompt.write.click()
    assert "No span" in view.prompt.result.html and not view.prompt.source.html


@pytest.mark.usefixtures("errors_expected")
def test_large_or_missing_stores_are_searched_only_on_request(run, writes, monkeypatch, tmp_path):
    writes(TEXTS[3])
    moved = wb.inspect(wb.open_run(shutil.copytree(run.path, tmp_path / "run"))).prompt
    moved.write.click()
    assert moved.error is None and "Boat 3" in moved.result.html
    moved.trace.click()
    assert "cannot be replayed" in str(moved.error) and "Boat 3" in moved.result.html

    monkeypatch.setattr(panels, "_MAX_AUTOMATIC_TOKENS", 100)
    prompt = wb.inspect(run).prompt
    prompt.write.click()
    assert prompt.attribution is None and prompt.trace.layout.display is None
    prompt.trace.click()
    assert prompt.attribution.share == 1 and prompt.trace.layout.display == "none"
