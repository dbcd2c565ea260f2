import html
import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import mypkg as wb
from benchmarks.bench_web import extraction_f1, read_articles
from mypkg.text.cleaners import extractors
from mypkg.text.cleaners.extractors import Extractor, Outcome
from tests.text.io.crawls import gzipped, record, response

pytestmark = pytest.mark.usefixtures("in_a_new_folder")
SERIAL = wb.Serial()
ENDLESS = "<div>" * 500_000  # hours, inside compiled code


def sentence(n):
    return f"Ferry {n} leaves at nine, and the crossing to Århus takes forty minutes."


def page(n):
    return f"<html><body><script>track()</script><article><p>{sentence(n)}</p></article></body></html>"


def test_f1_on_real_articles(shared_data):
    assert extraction_f1(read_articles(shared_data), "trafilatura") >= 0.93


@pytest.mark.parametrize("engine", ["trafilatura", "resiliparse"])
def test_a_folder_of_pages_and_plain_texts(engine):
    lesson = "<html> starts a page.\n\n    if a<b: pass"
    Path("a.html").write_text(page(1), encoding="utf-16")
    Path("b.html").write_text(f"<p>{sentence(2)}</p>", encoding="utf-8")
    Path("c.html").write_text("<html><script>render()</script></html>")
    Path("d.txt").write_text("a <b> c\n  d")
    Path("e.wet").write_bytes(record("conversion", lesson.encode()))
    corpus = wb.read(".", include="*").map(wb.ExtractText(engine))
    with pytest.warns(wb.WorkbenchWarning, match="not HTML"):
        assert [document.text for document in corpus] == [sentence(1), sentence(2), "a <b> c\n  d", lesson]
    with pytest.warns(wb.WorkbenchWarning, match="not HTML"):
        report = corpus.report(executor=SERIAL)
    assert report.dropped == {"ExtractText: no text": 1}
    assert report.counts["ExtractText"] == {"not HTML": 2}


@pytest.mark.filterwarnings("ignore:ExtractText gave up")
def test_workers_give_the_same_store_and_each_page_is_extracted_once(monkeypatch, tmp_path):
    padding = f"<!--{'x' * 1_500_000}-->"  # so that there are several parts
    bodies = [page(0), ENDLESS, *(page(n) + padding for n in range(1, 6))]
    Path("a.warc.gz").write_bytes(gzipped(response(body.encode()) for body in bodies))
    corpus = wb.read("a.warc.gz").map(wb.ExtractText("resiliparse", timeout=0.5))
    with_workers = wb.tokenize(corpus, "bytes", "workers", executor=wb.Processes(2))
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path / "other cache"))
    serial = wb.tokenize(corpus, "bytes", "serial", executor=SERIAL)
    assert serial.tokens().tolist() == with_workers.tokens().tolist()
    assert serial.origin(serial.n_tokens - 2).document_id == "a.warc.gz:7"

    monkeypatch.setattr(Extractor, "__call__", None)
    assert [document.text for document in corpus] == [sentence(n) for n in range(6)]
    assert corpus.report(executor=SERIAL).dropped == {"ExtractText: too slow": 1}


def test_threads_do_not_get_each_others_pages():
    extract = Extractor("resiliparse", 0.3)
    with ThreadPoolExecutor(3) as threads:
        results = list(threads.map(extract, [ENDLESS, *map(page, range(50))]))
    assert results == [("", Outcome.TOO_SLOW), *((sentence(n), Outcome.DONE) for n in range(50))]


def test_in_a_daemonic_process_that_ignores_the_timers_signal():
    script = """
import multiprocessing, signal
from mypkg.text.cleaners.extractors import Extractor
extract = Extractor("resiliparse", 0.1)
extract("<p>one")
def work(page):
    signal.signal(signal.SIGPROF, signal.SIG_IGN)
    return extract(page)[1].name
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(work, ["<div>" * 500_000, "<p>two"]), extract("<p>three")[0])
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, env=environment)
    assert printed.split() == ["TOO_SLOW", "DONE", "three"]


def started(seconds):
    """An extractor, and the process of its child."""
    extract = Extractor("resiliparse", seconds)
    extract(page(0))
    return extract, extract._idle[0]._process


def test_time_in_which_a_page_is_not_worked_on_does_not_count(monkeypatch):
    waiting = "import time; from mypkg.text.cleaners.extractors import ENGINES; "
    waiting += "ENGINES['resiliparse'] = lambda: lambda page: time.sleep(0.3) or page; "
    monkeypatch.setattr(extractors, "_PROGRAM", waiting + extractors._PROGRAM)
    assert Extractor("resiliparse", 0.05)("text") == ("text", Outcome.DONE)


def test_an_engine_that_raises_crashes_or_fills_the_memory_loses_one_page(monkeypatch):
    faulty = "import os; from mypkg.text.cleaners.extractors import ENGINES; ENGINES['resiliparse'] = lambda: eval; "
    monkeypatch.setattr(extractors, "_PROGRAM", faulty + extractors._PROGRAM)
    extract = Extractor("resiliparse", 5)
    for code in ["1 / 0", "os.abort()", "str(len(bytes(3 << 30)))"]:
        assert extract(code) == ("", Outcome.FAILED)
        assert extract("print('noise', flush=True) or 'text'") == ("text", Outcome.DONE)


def test_a_child_that_is_killed_from_outside_is_an_error_and_no_drop():
    extract, process = started(60)
    threading.Timer(0.2, process.kill).start()
    with pytest.raises(wb.WorkbenchError, match="ended from outside"):
        extract(ENDLESS)
    assert extract(page(1))[0] == sentence(1)


def test_ctrl_c_ends_the_child():
    extract, process = started(60)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGUSR1]).start()
    with pytest.raises(KeyboardInterrupt):
        extract(ENDLESS)
    signal.signal(signal.SIGUSR1, before)
    assert process.poll() is not None
    assert extract(page(1))[0] == sentence(1)


def test_the_child_ends_with_its_extractor():
    extract, process = started(60)
    del extract
    assert process.poll() is not None


def test_bad_arguments_and_a_missing_extra(monkeypatch):
    with pytest.raises(wb.WorkbenchError, match="engine must be one of"):
        wb.ExtractText("lxml")
    with pytest.raises(wb.WorkbenchError, match="timeout must be"):
        wb.ExtractText(timeout=0)
    monkeypatch.setitem(sys.modules, "trafilatura", None)
    with pytest.raises(wb.WorkbenchError, match=r'pip install "\.\[web\]"'):
        wb.ExtractText()


def test_tokenizing_raw_pages_warns_and_a_few_among_other_texts_do_not():
    pages = wb.Corpus.from_texts(map(page, range(20)))
    for _ in ("built", "reused"):
        with pytest.warns(wb.WorkbenchWarning, match="raw HTML.*ExtractText"):
            wb.tokenize(pages, "bytes", "raw", executor=SERIAL)
    with warnings.catch_warnings():
        warnings.simplefilter("error", wb.WorkbenchWarning)
        wb.tokenize(pages.map(wb.ExtractText("resiliparse")), "bytes", "extracted", executor=SERIAL)
        wb.tokenize(wb.Corpus.from_texts([page(0), *map(sentence, range(20))]), "bytes", "mixed", executor=SERIAL)


def test_pictures_are_no_pages_and_extracted_text_is_not_extracted_again(tmp_path):
    text = "To make text bold, write <b>bold</b>. A <script> element holds code, and the rest of the page goes on."
    page = f"<html><body><article><p>{html.escape(text)}</p></article></body></html>"
    (tmp_path / "a.warc.gz").write_bytes(gzipped([response(page.encode()), response(b"\x89PNG\r\n\x1a\n" + bytes(30))]))
    once = wb.read(tmp_path / "a.warc.gz").map(wb.ExtractText("resiliparse"))
    assert once.write(tmp_path / "a.jsonl").dropped == {"read: not HTML": 1}
    with pytest.warns(wb.WorkbenchWarning, match="not HTML"):
        assert [doc.text for doc in wb.read(tmp_path / "a.jsonl").map(wb.ExtractText("resiliparse"))] == [text]
