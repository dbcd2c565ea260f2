"""The view of batches, its row panel and its controls, driven from Python."""

import dataclasses
import html
import re
import sys

import numpy as np
import pytest

import mypkg as wb
from mypkg.feed.html import row_attention
from mypkg.views.batches.row import RowPanel
from mypkg.views.batches.view import ObjectiveControls, adjustable_settings, adjusted
from tests.feed.samples import OBJECTIVES, batches_of, store_of, texts, tokenizer

NASTY = "<img src=x onerror=alert(1)>"


@dataclasses.dataclass(frozen=True)
class Skipping(wb.Objective):
    every: int = 2

    def build(self, windows):
        targets = windows.tokens[:, 1:].copy()
        targets[:, :: self.every] = -100
        return wb.Rows(windows.tokens[:, :-1].copy(), targets, np.arange(windows.seq_len))


class Plain(wb.Objective):
    def build(self, windows):
        return wb.Causal().build(windows)


@pytest.fixture(scope="module")
def store():
    return store_of(texts(200), tokenizer("bytes"))


def shown(batches, step=0, row=0, losses=None):
    panel = RowPanel()
    panel.show(batches, step, row, losses)
    return panel


def positions(panel):
    return [int(pos) for pos in re.findall(r'data-pos="(\d+)"', panel.tokens.html)]


def marked(panel):
    """The text before, in and after the mark of the source pane."""
    around = re.search(r"pre-wrap[^>]*>(.*?)<mark[^>]*>(.*?)</mark>(.*?)</div>", panel.source.html, re.S)
    return [html.unescape(re.sub("<[^>]*>", "", part)).strip("…") for part in around.groups()]


@pytest.mark.parametrize("options", [{}, {"packing": "documents", "isolate_documents": True}])
@pytest.mark.parametrize("objective", OBJECTIVES[:6], ids=repr)
def test_a_click_marks_the_traced_span_in_its_own_document(objective, options):
    documents = {"a": texts(40, 12), "b": texts(40, 12, seed=1)}
    mix = wb.Mix({name: store_of(docs, tokenizer("bytes"), name) for name, docs in documents.items()})
    batches = batches_of(mix, objective, seq_len=96, batch_size=3, **options)
    panel = shown(batches, 5, 2)
    found = 0
    for pos in range(0, 96, 7):
        panel.tokens.click("token", pos=str(pos))
        origin = panel.origin
        assert panel.error is None and origin == batches.trace(5, 2, pos)
        if origin is None:
            assert "<mark" not in panel.source.html and re.search("inserted this token|is padding", panel.source.html)
            continue
        text = documents[origin.source][origin.record - 1]
        found += 1
        assert marked(panel) == [text[: origin.start], origin.text.replace("\n", "↵\n") or "∎", text[origin.end :]]
    assert found > 3


@pytest.mark.parametrize("objective", [wb.Causal(), wb.MLM(), wb.UL2()], ids=repr)
def test_what_a_token_sees_is_what_the_model_lets_it(store, objective):
    batches = batches_of(store, objective, seq_len=80, batch_size=1, isolate_documents=True)
    mask = batches[1].attention_mask()[0]
    panel = shown(batches, 1)
    assert np.array_equal(row_attention(panel._shown.rows, 0, np.arange(80), np.arange(80)), mask)
    for pos in range(0, panel._shown.length, 9):
        panel.select(pos)
        seen = np.flatnonzero(mask[pos])
        assert f">{seen[0]} to {seen[-1]}<" in panel.source.html


def test_every_position_of_a_long_row_is_reached_in_bounded_pages(store):
    panel = shown(batches_of(store, seq_len=1100, batch_size=1))
    reached = []
    while True:
        reached += positions(panel)
        assert len(panel.tokens.html) < 100_000
        later = re.search(r'data-to="(\d+)">›', panel.tokens.html)
        if later is None:
            break
        panel.tokens.click("page", to=later[1])
    assert reached == list(range(1100))
    panel.tokens.click("strip", across=0.5)
    assert 550 in positions(panel)
    panel.tokens.click("strip", across=1)
    assert 1099 in positions(panel)


def test_padding_is_one_chip_that_says_what_it_is(store):
    panel = shown(batches_of(store, seq_len=1024, batch_size=1, packing="documents", one_per_row=True))
    panel.select(1023)
    assert panel.origin is None and "is padding" in panel.source.html and positions(panel)[-1] == 1023


def test_a_huge_document_gives_a_small_output():
    tok = tokenizer("bytes")
    view = wb.inspect(wb.Batches(store_of(["tide " * 200_000], tok), seq_len=8192, batch_size=100), row=50)
    view.panel.select(5000)
    panes = view.audit, view.panel.tiles, view.panel.tokens, view.panel.source
    assert view.error is None and sum(len(pane.html) for pane in panes) < 150_000 and len(view._repr_html_()) < 150_000


def test_losses_are_those_of_the_row_on_show(store):
    batches = batches_of(store, seq_len=16, batch_size=3)
    losses = np.arange(48.0).reshape(3, 16)
    losses[0, 0] = np.nan
    panel = shown(batches, 0, 0, losses)
    panel.tiles.click("row", row="2")
    panel.select(5)
    assert panel.row == 2 and ">37.00<" in panel.source.html and "loss 39.50" in panel.tiles.html
    with pytest.raises(wb.WorkbenchError, match="whole step"):
        panel.show(batches, 0, 0, losses[0])
    assert panel.tokens.html == "" and not list(panel.parts())


def test_names_and_text_stay_text():
    tok = tokenizer("bytes").with_special_tokens([NASTY])
    stores = {NASTY + str(i): store_of([NASTY * 3] * 9, tok, NASTY) for i in range(2)}
    view = wb.inspect(batches_of(wb.Mix(stores), wb.FIM(1, markers=(NASTY, "<a>", "<b>")), seq_len=64, batch_size=2))
    for pos in (0, 9):
        view.panel.select(pos)
        everything = view._repr_html_() + view.panel.tiles.html + view.panel.tokens.html + view.panel.source.html
        assert "<img src=x" not in everything and "&lt;img src=x" in everything


@pytest.mark.usefixtures("errors_expected")
def test_another_tools_file_without_a_tokenizer_shows_ids_and_places(tmp_path):
    np.arange(1000, 1500, dtype=np.uint16).tofile(tmp_path / "train.bin")
    with pytest.warns(wb.WorkbenchWarning, match="tokenizer is not known"):
        store = wb.open_tokens(tmp_path / "train.bin", dtype="uint16")
    view = wb.inspect(wb.Batches(store, seq_len=16, batch_size=2, order="sequential"), step=1)
    view.panel.select(3)
    assert all(words in view.panel.source.html for words in (">1035<", "train.bin", "</div>35<", "no tokenizer"))
    view.objective.kind.value = "MLM"
    assert "tokenizer" in view.messages.html and view.batches.objective == wb.Causal()
    view.next.click()
    assert view.error is None and "still shows Causal()" in view.code.html


def test_step_and_row_follow_buttons_and_tiles(store):
    batches = batches_of(store, seq_len=16, batch_size=40)
    view = wb.inspect(batches, step=10**9, row=39)
    view.next.click()
    view.panel.tiles.click("row", row="17")
    assert (view.step.value, view.row.value) == (10**9 + 1, 17) and "Step 1,000,000,001, row 17" in view._repr_html_()
    view.step.value = 0
    view.previous.click()
    assert view.error is None and "Step 0, row 17" in view.panel.tokens.html
    with pytest.raises(wb.WorkbenchError, match="row must be below"):
        wb.inspect(batches, row=40)


def test_the_audit_follows_the_objective_and_the_button(store):
    view = wb.inspect(batches_of(store, seq_len=32, batch_size=8))
    assert "Warning" not in view.audit.html
    view.objective.kind.value = "FIM"
    assert "trimmed to make room" in view.audit.html and "are appended" in view.code.html
    view.objective.kind.value = "Causal"
    assert "Warning" not in view.audit.html and view.code.html == "" and view.batches is view.given
    view.audit_steps.value *= 5
    view.audit_fully.click()
    assert "is repeated" in view.audit.html and "Full audit" in view.audit.html


def test_a_large_store_is_packed_again_only_on_request(store, monkeypatch):
    monkeypatch.setattr("mypkg.views.batches.view._MAX_TOKENS_PACKED_UNASKED", 100)
    view = wb.inspect(batches_of(store, seq_len=64, batch_size=2, packing="documents"))
    view.objective.kind.value = "MLM"
    assert view.batches.objective == wb.Causal() and view.repack.layout.display is None
    view.repack.click()
    assert view.batches.objective == wb.MLM() and view.repack.layout.display == "none"


@pytest.mark.usefixtures("errors_expected")
def test_an_objective_of_ones_own_gets_controls_for_its_fields(store):
    view = wb.inspect(batches_of(store, Skipping(), seq_len=16, batch_size=2))
    view.objective.settings["every"].value = 4
    assert view.batches.objective == Skipping(4) and "12 of 16 positions scored" in view.panel.tokens.html
    view.objective.settings["every"].value = 0
    assert "ValueError" in view.messages.html and view.batches.objective == Skipping(4)
    view = wb.inspect(batches_of(store, Plain(), seq_len=16, batch_size=2))
    view.objective.kind.value = "MLM"
    view.objective.kind.value = "your own"
    assert view.error is None and view.batches is view.given


BASES = [
    *OBJECTIVES,
    wb.MLM(0.155, whole_word=True),
    wb.FIM(markers=("<a>", "<b>", "<c>"), cut="token"),
    wb.SpanCorruption(0.004, 100),
    wb.UL2(weights={"R": 0.4, "X": 0.6, "S": 0}, modes={"R": None}),
    wb.UL2([wb.Denoiser(0.1, 3, weight=1 / 3), wb.Denoiser(0.2, (2, 4), mode="[A]")]),
    Skipping(),
]


@pytest.mark.parametrize("base", BASES, ids=lambda base: repr(base)[:40])
def test_the_code_makes_the_objective_on_show(base):
    names = {"wb": wb, "dataclasses": dataclasses, "batches": type("Given", (), {"objective": base})}
    objective, code = ObjectiveControls(base).result("batches.objective")
    assert eval(code, names) == objective == base
    for name, value in adjustable_settings(base).items():
        moved = {bool: not value, int: 3, str: "token", float: 7.0 if name == "mean_span" else 0.05}[type(value)]
        objective, code = adjusted(base, {name: moved}, "batches.objective")
        assert eval(code, names) == objective and adjustable_settings(objective) == pytest.approx(
            adjustable_settings(base) | {name: moved}
        )


def test_the_steps_to_audit_follow_the_epoch_until_they_are_typed(store):
    view = wb.inspect(batches_of(store, seq_len=64, batch_size=1))
    view.objective.kind.value = "SpanCorruption"
    assert view.audit_steps.read() == view.batches.steps_per_epoch != view.given.steps_per_epoch
    view.audit_steps.text.value = "5e4"
    view.objective.kind.value = "Causal"
    assert view.audit_steps.read() == 50_000


def test_the_copied_code_changes_the_batches_on_show_and_no_others(store, monkeypatch):
    def run_copied():
        variables = vars(sys.modules["__main__"]) | {"wb": wb}
        exec(html.unescape(re.search('data-copy="(.*?)"', view.code.html, re.DOTALL)[1]), variables)
        return variables

    monkeypatch.setattr(sys.modules["__main__"], "batches", batches_of(store, seq_len=8, batch_size=1), raising=False)
    view = wb.inspect(batches_of(store, Skipping(), seq_len=16, batch_size=2))
    view.objective.kind.value = "PrefixLM"
    assert run_copied()["objective"] == wb.PrefixLM()
    monkeypatch.setattr(sys.modules["__main__"], "mine", view.given, raising=False)
    view.objective.kind.value = "your own"
    view.objective.settings["every"].value = 4
    made = run_copied()["mine"]
    assert (made.objective, made.seq_len) == (Skipping(4), 16)
