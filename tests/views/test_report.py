import html
import json
import re
import shutil
from html.parser import HTMLParser

import pandas as pd
import pytest

import mypkg as wb

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")
TINY = wb.ModelConfig(layers=1, width=8, heads=2)
HOSTILE = "<script>x</script><img src=//a.invalid>"
VAL = wb.Corpus.from_texts(["held-out text, " * 10])


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    corpus = wb.Corpus.from_texts([f"{i} {HOSTILE} and words" for i in range(20)])
    store = wb.tokenize(corpus, wb.load_tokenizer("bytes"), tmp_path_factory.mktemp("stores") / "web")
    return wb.Batches(store, seq_len=64, batch_size=2)


@pytest.fixture(scope="module")
def run(batches, tmp_path_factory):
    return wb.train(batches, tmp_path_factory.mktemp("runs") / "one", steps=4, val=VAL, model=TINY)


def elements(page):
    found = []
    parser = HTMLParser()
    parser.handle_starttag = lambda name, attributes: found.append((name, dict(attributes)))
    parser.feed(page)
    return found


def pictures(page):
    return [attributes["alt"] for _, attributes in elements(page) if attributes.get("class") == "plot"]


def test_a_report_is_one_inert_file_with_the_run_and_the_extra_sections(run, tmp_path):
    extra = {HOSTILE: [HOSTILE, pd.DataFrame({HOSTILE: [HOSTILE]}), wb.plot_schedule(wb.Constant(1))]}
    path = wb.html_report(
        run, tmp_path / "a" / "r.html", title=HOSTILE, intro=HOSTILE, before={"First": "x"}, sections=extra, step=2
    )
    page = path.read_text("utf-8")
    assert list(path.parent.iterdir()) == [path] and str(run.path.parent) not in page
    assert not {name for name, _ in elements(page)} & {"script", "link", "iframe", "object"}
    addresses = [value for _, each in elements(page) for key, value in each.items() if key in ("src", "srcset", "href")]
    assert all(address.startswith(("data:", "#")) for address in addresses) and "url(" not in page
    assert pictures(page) == ["Training loss; Held-out text", "Gradient flow at step 2; Over training", "Learning rate"]
    assert [each["width"] for name, each in elements(page) if name == "source"] == ["390"] * 3  # for a phone
    assert run.batches.html(2, max_tokens=128) in page and "&quot;seq_len&quot;: 64" in page
    assert re.findall("<h2>(.*?)</h2>", page) == ["First", "Training", html.escape(HOSTILE)]

    origin = run.batches.trace(2, 0, int(re.search(r"row 0, position (\d+)", page)[1]))
    before, token = map(html.unescape, re.search("</span>([^<]*)<mark[^>]*>(.*?)</mark>", page).groups())
    source = f"{origin.record - 1} {HOSTILE} and words"
    assert token == source[origin.start : origin.end] and source[: origin.start].endswith(before)


def test_reports_of_several_runs_and_of_a_study(batches, tmp_path):
    variants = {"causal": batches, HOSTILE: batches.replace(objective=wb.UL2())}
    study = wb.ablate(variants, tmp_path / "study", steps=3, val=VAL, seeds=2, model=TINY)
    page = wb.html_report(study.path, tmp_path / "report.html").read_text("utf-8")
    assert study.verdict(*variants).outcome in page and study.table().attrs["method"] in page
    assert len(pictures(page)) == 4 and "<script" not in page and "Causal()" in page and "UL2(" in page
    page = wb.html_report([runs[0] for runs in study.runs.values()], tmp_path / "report.html").read_text("utf-8")
    assert "causal/seed-0" in page and "continuation bits per byte" in page and "luck of a seed" in page


def test_a_traced_token_is_shown_in_its_document_and_in_no_other(run, tmp_path):
    origin = next(each for pos in range(64) if (each := run.batches.trace(1, 0, pos)).text == "w")
    other_store = wb.tokenize(wb.Corpus.from_texts(["Other words."]), "bytes", tmp_path / "other")
    tokens = {"Ours": origin, "Another": other_store.origin(6)}
    page = wb.html_report(run, tmp_path / "report.html", before=tokens).read_text("utf-8")
    ours, another, *_ = re.findall(r">([^<>]*)<mark[^>]*>(.*?)</mark>([^<]*)", page)
    assert ours == (html.escape(f"{origin.record - 1} {HOSTILE} and "), "w", "ords")
    assert another == ("", "w", "")


def test_a_spike_is_shown_by_the_signal_that_jumped(batches, tmp_path):
    run = wb.train(batches, tmp_path / "run", steps=40, model=TINY)
    log = [json.loads(line) for line in (run.path / "metrics.jsonl").read_text().splitlines()]
    for record in log:  # at step 30 the loss is below what was expected
        record |= {"grad_norm": 50 if record["step"] == 30 else 0.5, "loss": 5 - record["step"] / 100}
    (run.path / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in log))
    page = wb.html_report(run.path, tmp_path / "report.html").read_text("utf-8")
    assert "the gradient norm: 50, where 0.5 was expected" in page and "the loss:" not in page


def test_a_view_goes_into_a_report_as_it_stands(run, tmp_path):
    view = wb.inspect(run, step=1)
    page = wb.html_report(run, tmp_path / "report.html", sections={"View": view}).read_text("utf-8")
    assert view.curves.charts.markup in page and view.batch.logged.markup in page and "<script" not in page


def test_a_run_that_left_its_stores_behind_still_has_a_report(run, tmp_path):
    moved = shutil.copytree(run.path, tmp_path / "far" / "away" / "run")
    page = wb.html_report(moved, tmp_path / "report.html").read_text("utf-8")
    assert "cannot be replayed" in page and len(pictures(page)) == 2


def test_no_other_file_is_lost_and_a_failed_report_writes_nothing(run, tmp_path):
    (tmp_path / "notes.html").write_text("mine")
    for path, options, message in [
        ("notes.html", {}, "overwrite=True"),
        (".", {}, "folder"),
        ("new.html", {"step": 4}, "step"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.html_report(run, tmp_path / path, **options)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def curated_store(path, **options):
    texts = [
        f"<b>Menu</b> ann@example.org\nWrite to me{n}@example.org about page {n}.{' More.' * n}" for n in range(40)
    ]
    corpus = wb.Corpus.from_texts([*texts, "Short."], name="<i>crawl").filter(wb.Length(10))
    corpus = corpus.dedup(wb.RepeatedLines()).map(wb.MaskPII())
    corpus = corpus.score(size=lambda texts: [len(text) for text in texts]).top("size", 0.25)
    return wb.tokenize(corpus, "bytes", path, executor=wb.Serial(), **options)


def test_a_data_card_needs_only_the_stores_folder(tmp_path):
    store = curated_store(tmp_path / "store")
    page = wb.html_report(tmp_path / "store", tmp_path / "card.html").read_text()
    assert page == wb.html_report(store, tmp_path / "card.html").read_text()
    for words in ("&lt;i&gt;crawl", "−30 (73.2%)", "e-mail addresses 40", "&lt;b&gt;Menu", "kept: 10", "dropped: 30"):
        assert words in page
    assert page.index("Length: too short") < page.index("top(size): size too low") and "<b>Menu" not in page
    assert "ann@" not in page + (store.path / "workbench-summary.json").read_text()


def test_a_data_card_says_what_is_not_on_record(tmp_path):
    store = curated_store(tmp_path / "store")
    (store.path / "workbench-summary.json").unlink()
    assert "no record of its edits" in wb.html_report(store, tmp_path / "card.html").read_text()
    wb.export(store, tmp_path / "export", format="megatron")
    page = wb.html_report(wb.open_tokens(tmp_path / "export"), tmp_path / "card.html").read_text()
    assert "not made by wb.tokenize" in page and "Frequent tokens" in page
