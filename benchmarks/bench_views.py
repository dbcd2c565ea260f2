"""How long a step through each view takes on a store of a billion tokens, and how much a 10 MB document shows.

The time is the kernel's, from the change of a control to the new markup; the browser's drawing is not in it. The first
step of a kind loads compiled code, so it is given apart. The stores were just written, so the system may still hold
them in memory. WORKBENCH_BENCH_TOKENS sets their size (default 1e9, which takes about 5 GB of disk).
"""

import itertools
import math
import os
import shutil
import statistics
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import ipywidgets
import orjson
import zstandard

import mypkg as wb
from benchmarks.harness import GPT2, Bench, Result, seconds
from mypkg.views.widgets.view import Pane, View

TARGET, REPEATS = 0.2, 12


def within(widget: ipywidgets.Widget) -> Iterator[ipywidgets.Widget]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from within(child)


def markup(view: View) -> str:
    """All that `view` has sent to the browser to show. Stops the benchmark if that holds an error."""
    for each in within(view):
        if isinstance(each, View) and each.error:
            raise SystemExit(f"{view.title} failed: {each.error!r}")
    return "".join(each.html for each in within(view) if isinstance(each, Pane))


def stepping(job: str, view: View, step: Callable[[int], object], kinds: int = 1) -> Result:
    """The times of `step(1)`, `step(2)` and so on, of `kinds` forms in turn. Each must change what is shown."""
    times = []
    for number in range(1, REPEATS + kinds + 1):
        before = markup(view)
        times.append(seconds(partial(step, number), 1))
        if markup(view) == before:
            raise SystemExit(f"{job}: step {number} changed nothing.")
    first, median, slowest = max(times[:kinds]), statistics.median(times[kinds:]), max(times[kinds:])
    ours = f"{1e3 * median:.0f} ms (slowest {1e3 * slowest:.0f}, first {1e3 * first:.0f})"
    return Result(job, ours, ratio=slowest / TARGET, target="slowest under 200 ms: at most 1")


def setting(control: ipywidgets.ValueWidget, *values: object) -> Callable[[int], None]:
    """A step that gives `control` each of `values` in turn."""
    return lambda number: control.set_trait("value", values[(number - 1) % len(values)])


def large_corpus(bench: Bench, texts: list[str], tokenizer: wb.Tokenizer, n_tokens: int) -> wb.Corpus:
    """Copies of one file of `texts`, enough for `n_tokens`."""
    (folder := bench.scratch / "copies").mkdir()
    lines = b"".join(orjson.dumps({"text": text}) + b"\n" for text in texts)
    (folder / "0.jsonl.zst").write_bytes(zstandard.compress(lines))
    for copy in range(1, math.ceil(n_tokens / sum(len(tokenizer.encode(text)) for text in texts))):
        shutil.copyfile(folder / "0.jsonl.zst", folder / f"{copy}.jsonl.zst")
    return wb.read(folder)


def batches_steps(store: wb.TokenStore, label: str) -> Iterator[Result]:
    view = wb.inspect(wb.Batches(store, seq_len=1024, batch_size=32))
    yield stepping(f"Batches, {label}: next step", view, lambda n: view.next.click())
    yield stepping(f"Batches, {label}: next row, then a token's source", view, partial(click_token, view))
    kinds = setting(view.objective.kind, "FIM", "UL2", "SpanCorruption", "PrefixLM", "Causal", "MLM")
    yield stepping(f"Batches, {label}: another objective, with its audit", view, kinds, 6)
    view.objective.kind.value = "SpanCorruption"
    rates = setting(view.objective.settings["rate"], *(n / 100 for n in range(20, 60, 3)))
    yield stepping(f"Batches, {label}: another rate, with its audit", view, rates)


def click_token(view: View, number: int) -> None:
    view.row.value = number
    view.panel.tokens.click("token", pos=str(number))


def store_steps(store: wb.TokenStore, label: str) -> Iterator[Result]:
    view = wb.inspect(store)
    yield stepping(f"Store, {label}: next document", view, lambda n: view.browser.next.click())
    places = (store.n_tokens * n // (REPEATS + 2) for n in range(REPEATS + 1, 0, -1))
    yield stepping(f"Store, {label}: go to a token", view, setting(view.browser.position, *places))


def other_steps(corpus: wb.Corpus, store: wb.TokenStore, texts: list[str]) -> Iterator[Result]:
    view = wb.inspect(corpus.filter(wb.Length(200), wb.GopherQuality()))
    yield stepping("Corpus: search", view, setting(view.search, "the", "return", "no such words"))
    view.tabs.selected_index = 1
    yield stepping("Corpus: move a threshold", view, lambda n: view.tuner.chart.click("limit", across=n / 15))
    view = wb.inspect(store.tokenizer)
    yield stepping("Tokenizer: another text", view, setting(view.text, texts[0][:2000], texts[-1][:2000]))
    view.tabs.selected_index = 1
    yield stepping("Tokenizer: search the vocabulary", view, setting(view.vocabulary.query, "ing", "e", "Th"))
    view = wb.inspect(
        wb.Mix({"all": store, "half": store.take(store.n_tokens // 2)}, weights={"all": 0.5, "half": 0.5})
    )
    yield stepping("Mix: move a weight", view, setting(view.weights["half"], 0.25, 0.75))
    view = wb.inspect(wb.Cosine(0.01, warmup=1000, total=1_000_000))
    yield stepping("Schedule of a million steps: move the warm-up", view, setting(view.warmup, 50_000, 100_000))


def training_steps(store: wb.TokenStore, held_out: wb.Corpus, folder: Path) -> Iterator[Result]:
    batches, model = wb.Batches(store, seq_len=64, batch_size=2), wb.ModelConfig(layers=1, width=16, heads=1)
    variants = {"shuffled": batches, "sequential": batches.replace(order="sequential")}
    study = wb.ablate(variants, folder, steps=20, seeds=2, val=held_out, val_bytes=1000, model=model)
    view = wb.inspect(study)
    yield stepping("Study of four short runs: another scale", view, setting(view.log_scale, True, False))
    view = wb.inspect(next(folder.rglob("*/*/workbench.json")).parent)
    yield stepping("Run of a tiny model: the batch of another step", view, view.select)


def huge_document(bench: Bench, texts: list[str], tokenizer: wb.Tokenizer, size: int) -> Iterator[Result]:
    text = "".join(itertools.islice(itertools.cycle("\n".join(texts)), size))
    corpus = wb.Corpus.from_texts([text]).filter(wb.Length(1))
    store = wb.tokenize(corpus, tokenizer, bench.scratch / "huge")
    views = {
        "Corpus": wb.inspect(corpus),
        "Tokenizer": wb.inspect(tokenizer, text=text),
        "Store": wb.inspect(store),
        "Batches": wb.inspect(wb.Batches(wb.open_tokens(store.path), seq_len=8192, batch_size=REPEATS + 2)),
    }
    label = f"one document of {size / 1e6:g} MB"
    yield stepping(f"Batches, {label}: a token's source", views["Batches"], partial(click_token, views["Batches"]))
    for name, view in views.items():
        sizes = len(markup(view).encode()) / 1e3, len(view._repr_html_().encode()) / 1e3
        yield Result(f"{name}, {label}: output", "{:.0f} kB live, {:.0f} kB static".format(*sizes), target="bounded")


def run(bench: Bench) -> Iterator[Result]:
    n_tokens, tokenizer = int(float(os.environ.get("WORKBENCH_BENCH_TOKENS", 1e9))), wb.load_tokenizer(GPT2)
    texts = [text for name in bench.corpora if name != "torch" for text in bench.texts(name)]
    corpus = large_corpus(bench, texts, tokenizer, n_tokens)
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        store = wb.tokenize(corpus, tokenizer, bench.scratch / "large", max_tokens=n_tokens)
        wb.export(store, bench.scratch / "flat" / "train.bin", format="nanogpt")
        flat = wb.open_tokens(bench.scratch / "flat" / "train.bin", tokenizer=tokenizer, dtype="uint16")
        for each, label in [(store, f"{store.n_tokens:,} tokens"), (flat, "the same in a file with no index")]:
            yield from batches_steps(each, label)
            yield from store_steps(each, label)
        yield from other_steps(corpus, store, texts)
        yield from huge_document(bench, texts, tokenizer, min(10_000_000, n_tokens))
        yield from training_steps(store, wb.Corpus.from_texts(texts[:20]), bench.scratch / "study")
    for name in ("copies", "large", "flat"):
        shutil.rmtree(bench.scratch / name)
