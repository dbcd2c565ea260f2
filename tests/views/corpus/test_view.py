import html
import itertools
import json
import re
import warnings
from dataclasses import dataclass

import numpy as np
import pytest

import mypkg as wb
from mypkg.text.documents import Block, Part, Skipped, Source
from mypkg.text.engine.corpus_stages import CorpusStage, Marks, Records
from mypkg.text.stages import Filter, Rule
from mypkg.views.corpus.thresholds import flips, thresholds
from mypkg.views.corpus.view import CorpusView


@dataclass(frozen=True)
class Outsized(CorpusStage):
    """Looks ahead: it drops what is much longer than the mean, and cuts the start off all that is longer."""

    max_ratio: float = 1.5
    measures = ("length over the mean",)

    def collect(self, block):
        return Records.one_each(np.array([len(text) for text in block.texts]))

    def resolve(self, collected, workspace):
        return sum(chunk.values.sum() for chunk in collected.chunks()) / collected.n_documents

    def apply(self, mean, collected, records):
        documents, lengths = collected.read(records)
        cuts = np.array([(document, 0, 3) for document in documents[lengths > mean]])
        return Marks(documents, lengths[:, None] / mean, cuts=cuts)

    def rules(self):
        return (Rule("outsized", "length over the mean", self.max_ratio, "max", "max_ratio"),)


SERIAL = {"executor": wb.Serial()}
NASTY = "<img src=x onerror=alert(1)> $x$ </div><script>"
WORDS = ["the", "of", "and", "river", "stones", "town", "people", "boats", "nets", "dawn", "#", "1984", "end.\n"]
_rng = np.random.default_rng(0)
TEXTS = [" ".join(_rng.choice(WORDS, size)) + " here." for size in _rng.integers(3, 120, 45)]
TEXTS = _rng.permutation([*TEXTS, *TEXTS[:8], *(text + " Again." for text in TEXTS[8:15])]).tolist()
PAGES = wb.Corpus.from_texts(TEXTS, [{"score": number % 10 / 2} for number in range(len(TEXTS))])
LONG = wb.Length(40, unit="words")
HELD_OUT = wb.Corpus.from_texts([text[:150] for text in TEXTS[20:26]], name="test")
CORPORA = {
    "no stages": PAGES,
    "function and map": PAGES.filter(lambda page: "nets" in page.text)
    .map(lambda page: page.text[:9])
    .dedup(wb.Exact()),
    "rewriting": PAGES.filter(wb.C4Quality(min_sentences=3), LONG).dedup(wb.MinHash()),
    "looking ahead": PAGES.dedup(Outsized()).filter(LONG),
    "split": PAGES.filter(LONG).split(0.3)[1],
    "take": PAGES.filter(LONG).dedup(wb.Exact()).take(9).filter(wb.Meta("score", min=1)),
    "take none": PAGES.take(0).filter(LONG),
    "decontaminate": PAGES.filter(LONG).decontaminate(HELD_OUT, ngram=8),
    "all dropped": PAGES.filter(wb.Length(10**6), LONG).dedup(wb.Exact()),
    "empty": wb.Corpus.from_texts([]).filter(LONG),
}


def opened(corpus, **options):
    view = CorpusView(corpus, **options)
    assert view.error is None
    return view


def listed(view, browser=None):
    return [view.results.ids[row] for row in (browser or view.documents).rows]


def kept(corpus):
    return {document.id for document in corpus}


def copied(pane):
    return [html.unescape(code) for code in re.findall('data-copy="([^"]*)"', pane.html)]


@pytest.mark.parametrize("corpus", CORPORA.values(), ids=CORPORA)
def test_the_view_agrees_with_report_drops_and_explain(corpus):
    view = opened(corpus)
    with warnings.catch_warnings(action="ignore"):
        report = corpus.report(**SERIAL)
    assert (view.results.tally.read, view.results.tally.dropped) == (report.read, report.dropped)
    assert all(html.escape(warning) in view.scope.html for warning in report.warnings)
    assert "The whole corpus" in view.scope.html and view.more.layout.display == "none"
    view.funnel.click("list", group="kept")
    assert [view.results.document(row) for row in view.documents.rows] == list(corpus)
    for reason in report.dropped:
        assert f'data-group="{html.escape(reason)}"' in view.funnel.html
        view.funnel.click("list", group=reason)
        assert listed(view) == [drop.id for drop in corpus.drops(reason, **SERIAL)]
        ours = view.results.explain(view.documents.rows[0])
        theirs = corpus.explain(listed(view)[0], **SERIAL)
        assert repr(ours) == repr(theirs) and html.escape(theirs.drop.detail) in view.documents.html
        assert view.error is None


@pytest.mark.parametrize("name", ["function and map", "rewriting", "looking ahead"])
def test_edits_are_counted_listed_and_explained_as_in_a_full_run(name):
    corpus = CORPORA[name]
    view = opened(corpus)
    [(label, count)] = corpus.report(**SERIAL).edited.items()
    group = f"Edited by {label}"
    assert re.search(f'data-group="{re.escape(html.escape(group))}".*?>edited<.*?>{count}<', view.funnel.html)
    view.funnel.click("list", group=group)
    edits = list(corpus.edits(**SERIAL))
    assert listed(view) == [edit.id for edit in edits]
    assert f"edited from {edits[0].edit.before} to {edits[0].edit.after} characters" in view.documents.html
    assert "What the stages changed" in view.documents.html and view.error is None


def test_a_stage_that_looks_ahead_is_said_to_decide_on_the_sample_alone():
    caveat = "Outsized decides on the sample alone here, and a full run can decide otherwise"
    view = opened(PAGES.dedup(wb.Exact()).dedup(Outsized()), sample=20)
    assert caveat in view.scope.html and "those of a full run" not in view.scope.html
    view.at_random.click()
    assert caveat in view.scope.html
    view.more.click()
    assert "The whole corpus" in view.scope.html and caveat not in view.scope.html
    assert caveat in opened(PAGES.dedup(Outsized()).take(5), sample=20).scope.html
    assert "The whole corpus, up to its take" in opened(PAGES.take(5).dedup(Outsized()), sample=20).scope.html


def test_the_threshold_of_a_stage_across_documents_moves_like_any_other():
    view = opened(PAGES.dedup(Outsized()))
    view.tuner.limit.value = 1.1
    assert copied(view.tuner.chart) == ["Outsized(max_ratio=1.1)"]
    stricter = kept(PAGES.dedup(Outsized(1.1)))
    assert set(listed(view, view.tuner.browser)) == kept(view.corpus) - stricter != set()
    assert f"Kept at the end: {len(stricter)}," in view.tuner.chart.html


def test_a_copy_is_shown_beside_the_text_that_it_was_compared_with():
    view = opened(CORPORA["function and map"])
    assert view.duplicates.rows
    for row in view.duplicates.rows:
        assert view.results.original(row).text == view.results.document(row).text == TEXTS[row][:9]
    view = opened(CORPORA["decontaminate"])
    assert view.results.original(view.duplicates.rows[0]) in list(HELD_OUT)
    assert "Original: test:" in view.duplicates.html


@pytest.mark.usefixtures("errors_expected")
def test_the_readers_drops_are_listed_and_its_errors_are_shown(tmp_path):
    lines = [json.dumps({"text": text}) for text in TEXTS[:6]]
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join([*lines[:2], "{broken", *lines[2:], "{late"]))
    view = opened(wb.read(path, on_error="skip"), sample=4)
    view.browse("dropped")
    assert listed(view) == ["a.jsonl:3"] and "Reader" in view.funnel.html and "is left out" in view.documents.html
    view.at_random.click()
    view.more.click()
    view.browse("dropped")
    assert listed(view) == ["a.jsonl:3", "a.jsonl:8"] and "The whole corpus: 8" in view.scope.html
    assert "a.jsonl" in CorpusView(wb.read(path)).messages.html


@dataclass
class Numbered(Part):
    first: int
    readable: bool
    size = 1

    def load(self):
        records = list(range(self.first, self.first + 100))
        if not self.readable:
            return Block(skipped=[Skipped("endless", record, "broken") for record in records])
        return Block([f"page {record % 150}" for record in records], [{}] * 100, ["endless"] * 100, records)


@dataclass
class Endless(Source):
    """A source that cannot be fingerprinted or read to its end."""

    readable: bool = True
    fails_at: int = 50
    name = "endless"
    size = None

    def spec(self):
        raise AssertionError("the view fingerprinted the input")

    def parts(self):
        for index in itertools.count():
            if index == self.fails_at:
                raise wb.WorkbenchError("The disk is gone.")
            yield Numbered(100 * index + 1, self.readable)


def test_opening_reads_only_the_start_and_says_so():
    view = opened(wb.Corpus(Endless()).dedup(wb.Exact()), sample=160)
    assert (view.results.tally.read, view.results.tally.kept, view.results.sample.error) == (160, 150, None)
    assert "A sample: the first 160" in view.scope.html and "those of a full run" in view.scope.html
    view.more.click()
    assert "the first 640" in view.scope.html
    assert opened(wb.Corpus(Endless(readable=False)), sample=2).results.tally.read == 300


def test_a_large_held_out_corpus_is_sampled_too_and_says_so():
    view = opened(wb.Corpus.from_texts(["page 7", "page 140"]).decontaminate(wb.Corpus(Endless())), sample=2)
    assert view.results.tally.kept == 1 and "saw only the first 100 held-out" in view.scope.html
    view.more.click()
    assert view.results.tally.kept == 0


@pytest.mark.usefixtures("errors_expected")
def test_an_error_further_on_leaves_what_was_read():
    view = opened(wb.Corpus(Endless(fails_at=2)))
    assert view.results.tally.read == 200 and "The disk is gone" in view.scope.html and "whole" not in view.scope.html
    view.at_random.click()
    assert "The disk is gone" in view.messages.html and "the first 200" in view.scope.html


def test_a_random_draw_warns_that_it_misses_duplicates_and_is_not_offered_with_take():
    view = opened(PAGES.dedup(wb.Exact()), sample=20)
    view.at_random.click()
    assert "20 of 60 documents, drawn at random" in view.scope.html and "original was drawn" in view.scope.html
    assert max(view.results.sample.block.records) > 40
    assert opened(PAGES.take(50), sample=20).at_random.layout.display == "none"


def test_search_is_literal_ignores_case_and_stays_within_the_chosen_reason():
    texts = ["a (b) short", "A (B) and much more text", "a b and much more text"]
    view = opened(wb.Corpus.from_texts(texts).filter(wb.Length(15)).map(lambda page: page.text + " Straße"))
    for group, query, found in [
        ("all", "(b)", [0, 1]),
        ("kept", "(b)", [1]),
        ("all", "STRASSE", [1, 2]),
        ("all", "texts:3", [2]),
    ]:
        view.search.value = query
        view.browse(group)
        assert view.documents.rows == found


@dataclass(frozen=True)
class Digits(Filter):
    most: float = 20
    digits: str = "0123456789"
    measures = ("digits",)

    def measure(self, block):
        return np.array([[sum(map(text.count, self.digits))] for text in block.texts], float)

    def rules(self):
        return (Rule("many digits", "digits", self.most, "max", "most"),)


FILTERS = [
    wb.Length(30, 500),
    wb.UniqueWords(9),
    wb.Meta("score", min=1, keep_missing=True),
    wb.GopherQuality(min_words=20, min_word_length=None, stop_words=["the", "of", "and"]),
    wb.GopherRepetition(),
    wb.C4Quality(min_sentences=1, min_line_words=2),
    wb.FineWebQuality(),
    wb.CodeQuality(),
    Digits(digits="19"),
]


@pytest.mark.usefixtures("errors_expected")
@pytest.mark.parametrize("stage", FILTERS, ids=lambda stage: type(stage).__name__)
def test_the_copied_code_flips_the_documents_that_are_listed(stage):
    view = opened(PAGES.filter(stage))
    documents = list(PAGES)
    before = [stage(document) for document in documents]
    flipped = 0
    for _, name in view.tuner.which.options:
        view.tuner.which.value = name
        view.tuner.chart.click("limit", across=0.35)
        if view.error:  # a minimum above its maximum
            assert "above" in str(view.error) and not copied(view.tuner.chart)
            view.tuner.apply.click()
            assert view.error and view.corpus.stages == (stage,)
            continue
        [code] = copied(view.tuner.chart)
        changed = eval(code)
        assert changed == view.tuner.threshold.moved(view.tuner.limit.value)[0]
        after = [changed(document) for document in documents]
        assert sorted(view.tuner.browser.rows) == np.flatnonzero(np.not_equal(before, after)).tolist()
        assert before == after or f"Kept at the end: {sum(after)}, from {sum(before)}" in view.tuner.chart.html
        flipped += before != after
    assert flipped


def test_code_names_what_has_no_literal_and_keeps_other_arguments():
    tokenizer = wb.train_tokenizer(TEXTS, vocab_size=270, reserve=False, progress=False, **SERIAL)
    for stage, expected in [
        (wb.TokensPerChar(0.3, tokenizer), "wb.TokensPerChar(max_ratio=0.5, tokenizer=tokenizer)"),
        (
            wb.Language("fr", "de", sample_chars=None),
            "wb.Language(['de', 'fr'], min_probability=0.5, sample_chars=None)",
        ),
    ]:
        stage, _ = next(thresholds(opened(PAGES.take(3).filter(stage)).results)).moved(0.5)
        code, names = stage.as_code()
        assert code == expected and eval(code, {"wb": wb, **names}).spec() == stage.spec()


@pytest.mark.parametrize(
    ("name", "which", "limit"),
    [
        ("rewriting", "C4Quality: min_sentences", 1),
        ("rewriting", "Length: min", 70),
        ("take", "Length: min", 80),
        ("take", "Length: min", 5),
        ("split", "Length: min", 5),
        ("looking ahead", "Outsized: max_ratio", 1.1),
        ("looking ahead", "Outsized: max_ratio", 3),
        ("decontaminate", "decontaminate: max_similarity", 1),
    ],
)
def test_an_applied_limit_gives_what_a_full_run_gives(name, which, limit):
    corpus = CORPORA[name]
    view = opened(corpus)
    view.tuner.which.value = which
    view.tuner.limit.value = limit
    view.tuner.apply.click()
    assert view.results.tally.dropped == view.corpus.report(**SERIAL).dropped
    assert view.tuner.which.value == which and len(copied(view.funnel)) == 1
    view.browse("changed")
    assert set(listed(view)) == kept(corpus) ^ kept(view.corpus)
    assert view.results.tally != opened(corpus).results.tally
    view.funnel.click("reset")
    assert view.corpus.stages == corpus.stages and not copied(view.funnel) and view.error is None


def test_moving_a_limit_runs_no_stage_and_claims_no_total_that_it_cannot_know(monkeypatch):
    view = opened(CORPORA["take"].split(0.5)[0])
    assert list(dict(view.tuner.which.options)) == ["Length: min", "Length: max", "Meta: min", "Meta: max"]
    monkeypatch.setattr(wb.Length, "measure", None)
    for limit in (5, 80):
        view.tuner.limit.value = limit
        assert view.tuner.browser.rows and view.error is None
        assert "Apply the limit" in view.tuner.chart.html and "Kept at the end" not in view.tuner.chart.html


def test_documents_that_another_rule_holds_back_do_not_flip():
    view = opened(PAGES.filter(wb.GopherQuality()))
    view.tuner.off.value = True
    held = int(flips(view.tuner.threshold, None).still_dropped.sum())
    short = [page for page in PAGES if "too few words" in (wb.GopherQuality().why(page.text) or "")]
    assert 0 < held == sum(not wb.GopherQuality(min_words=None)(page) for page in short)
    assert f"{held} that clear this limit still fail" in view.tuner.chart.html
    assert copied(view.tuner.chart) == ["wb.GopherQuality(min_words=None)"]


def test_markup_stays_text_in_every_tab():
    texts = [f"{NASTY} one", f"{NASTY} two", f"{NASTY} two", NASTY]
    corpus = wb.Corpus.from_texts(texts, [{NASTY: number} for number in (1, 2, 3, None)], name=NASTY)
    view = opened(corpus.filter(wb.Meta(NASTY, min=0)).map(lambda page: page.text + "<img>").dedup(wb.Exact()))
    view.search.value = "<img"
    view.tuner.limit.value = 2
    assert eval(copied(view.tuner.chart)[0]) == wb.Meta(NASTY, min=2)
    for tab in range(3):
        view.tabs.selected_index = tab
        shown = view._repr_html_()
        assert "&lt;img" in shown and not re.search("<img|<script", shown)


def test_output_is_bounded_for_ten_megabytes_and_every_part_can_be_reached():
    text = "filler " * 1_500_000 + "needle"
    view = opened(wb.Corpus.from_texts([text, "next"], [{"wide": text}] * 2).map(lambda page: page.text.title()))
    assert "the first 1 document." in view.scope.html and "Needle" not in view.documents.html
    view.search.value = "NEEDLE"
    assert ">Needle</mark>" in view.documents.html and len(view._repr_html_()) < 60_000
    view.documents.click("window", to="4000")
    assert "4,001 to 8,000 of 10,500,006" in view.documents.html


def test_bad_arguments_are_refused():
    with pytest.raises(wb.WorkbenchError, match="sample must be a whole number"):
        CorpusView(PAGES, sample=0)
    with pytest.raises(wb.WorkbenchError, match="takes a corpus"):
        CorpusView("data.jsonl")


def test_a_rule_that_needs_a_limit_is_turned_off_at_the_end_of_its_range():
    view = opened(PAGES.filter(wb.UniqueWords(12)))
    assert view.results.tally.kept < len(TEXTS)
    view.tuner.off.value = True
    assert copied(view.tuner.chart) == ["wb.UniqueWords(min=0)"]
    view.tuner.apply.click()
    assert view.results.tally.kept == len(TEXTS)
    assert opened(PAGES.filter(wb.TokensPerChar())).tuner.off.layout.display == "none"


@pytest.mark.parametrize("button", ["more", "at_random"])
def test_a_moved_limit_outlives_a_new_sample_and_the_static_form_names_it(button):
    view = CorpusView(PAGES.filter(LONG), sample=10)
    view.tabs.selected_index = 1
    view.tuner.limit.text.value = "6e1"
    getattr(view, button).click()
    assert copied(view.tuner.chart) == ["wb.Length(min=60, unit='words')"]
    assert "Length: min · moved to 60, and not applied" in view._repr_html_()
    view.tuner.apply.click()
    view.funnel.click("reset")
    assert view.tuner.limit.value == 40


@pytest.mark.usefixtures("errors_expected")
def test_an_unclear_limit_is_not_applied():
    view = opened(PAGES.filter(LONG))
    view.tuner.limit.text.value = "60"
    view.tuner.limit.text.value = "6,5"
    view.tuner.apply.click()
    assert "not '6,5'" in str(view.error) and view.corpus.stages == (LONG,)


def test_the_title_keeps_the_end_of_a_long_name(tmp_path):
    file = tmp_path / f"{'a_long_name_' * 8}v2.txt"
    file.write_text("Some text.")
    assert wb.inspect(wb.read(file)).title.endswith("_v2.txt")
