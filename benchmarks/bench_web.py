"""WARC to text beside the bare libraries, the quality of that text, long blocklists, and MaskPII on the manuals."""

import gzip
import os
import re
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import orjson
import zstandard

import mypkg as wb
from benchmarks.harness import Bench, Result, seconds
from mypkg.text.cleaners.extractors import ENGINES
from mypkg.text.documents import Block

COPIES = {"trafilatura": 3, "resiliparse": 15}  # of the articles, so that each job takes a few seconds
DOMAINS = 5_000_000


def read_articles(data: Path) -> list[dict[str, str]]:
    """Real pages, each with its "url", its "html" and the right "article"."""
    with zstandard.open(data / "web" / "articles.jsonl.zst") as file:
        return [orjson.loads(line) for line in file.read().splitlines()]


def _four_grams(text: str) -> Counter[tuple[str, ...]]:
    words = re.findall(r"\w+", text)
    return Counter(zip(words, words[1:], words[2:], words[3:], strict=False))


def extraction_f1(articles: list[dict[str, str]], engine: str) -> float:
    """The F1 of word 4-grams, from the mean precision and recall over the pages. A dropped page scores 0 in both."""
    pages = wb.Corpus.from_texts([page["html"] for page in articles], metas=[{"n": n} for n in range(len(articles))])
    precision = 0.0
    recall = 0.0
    for document in pages.map(wb.ExtractText(engine)):
        found = _four_grams(document.text)
        right = _four_grams(articles[document.meta["n"]]["article"])
        shared = (found & right).total()
        precision += shared / max(found.total(), 1) / len(articles)
        recall += shared / right.total() / len(articles)
    return 2 * precision * recall / (precision + recall)


def _write_crawl(path: Path, articles: list[dict[str, str]], copies: int) -> None:
    records = []
    for page in articles:
        response = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n" + page["html"].encode()
        for kind, payload in (("request", b"GET / HTTP/1.1\r\n\r\n"), ("response", response)):
            head = f"WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {page['url']}\r\n"
            head += f"WARC-Date: 2024-05-18T01:58:10Z\r\nContent-Type: application/http; msgtype={kind}\r\n"
            head += f"Content-Length: {len(payload)}\r\n\r\n"
            records.append(gzip.compress(head.encode() + payload + b"\r\n\r\n", 6))
    path.write_bytes(b"".join(records) * copies)


def _ours(path: Path, engine: str) -> list[str]:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, WORKBENCH_CACHE=cache):
        return [document.text for document in wb.read(path).map(wb.ExtractText(engine))]


def _bare(path: Path, engine: str) -> list[str]:
    """The loop of the libraries' own manuals, with the same settings. It has no time limit, and keeps nothing."""
    from fastwarc.warc import ArchiveIterator, WarcRecordType
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding

    extract = ENGINES[engine]()
    texts = []
    with path.open("rb") as file:
        for record in ArchiveIterator(file, record_types=WarcRecordType.response, auto_decode="all"):
            body = record.reader.read()
            texts.append(extract(bytes_to_str(body, record.http_charset or detect_encoding(body))))
    return [text for text in texts if text]


@contextmanager
def _one_core() -> Iterator[None]:
    """Keep this process and its new children on one core, so that the extractor's process gets none of its own."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def _extraction(bench: Bench, articles: list[dict[str, str]]) -> Iterator[Result]:
    for engine, copies in COPIES.items():
        path = bench.scratch / f"{engine}.warc.gz"
        _write_crawl(path, articles, copies)
        with _one_core():
            if _ours(path, engine) != _bare(path, engine):  # this also loads the libraries
                raise SystemExit(f"ExtractText and {engine} disagree.")
            ours, bare = (len(articles) * copies / seconds(partial(job, path, engine)) for job in (_ours, _bare))
        job = f"WARC to text with {engine}, one core"
        yield Result(job, f"{ours:.0f} pages/s", f"the bare libraries {bare:.0f} pages/s", ours / bare, "0.87")
        f1 = extraction_f1(articles, engine)
        target = "0.93" if engine == "trafilatura" else ""
        yield Result(f"F1 of {engine} on {len(articles)} articles", f"{f1:.3f}", target=target)


def _blocklist(bench: Bench) -> Iterator[Result]:
    path = bench.scratch / "domains.txt"
    path.write_text("".join(f"site-{n * 2654435761 % 2**32:x}.example\n" for n in range(DOMAINS)))
    ours = seconds(lambda: wb.BlockURLs(path).load())
    as_set = seconds(lambda: set(path.read_text().split()))
    yield Result(
        f"Load {DOMAINS:,} blocked domains", f"{ours:.1f} s", f"a set of strings {as_set:.1f} s", as_set / ours
    )


# The hits of MaskPII on the manuals that are not what it took them for. They are model-labelled.
_SECTIONS_AND_VERSIONS = {"2.2.2.39", "3.0.2.2", "36.2.1.3", "36.3.1.1"}
_NOT_MAILBOXES = (".endpoint", ".cephfs", "@fsid.fs")
_BEFORE_MESSAGE_ID = re.compile(r"(?:https?://\S*|(?:message-id|in-reply-to|references):[\s<]*)\Z", re.IGNORECASE)


def pii_hits(texts: list[str]) -> tuple[Counter[str], Counter[str]]:
    """For each kind, the hits of MaskPII on the manuals, and how many of those are false."""
    mask = wb.MaskPII()
    hits: Counter[str] = Counter()
    false_hits: Counter[str] = Counter()
    for text in texts:
        for start, stop, kind in mask.find(text):
            hit = text[start:stop]
            if kind == "email":  # in a link to an archive, it is the id of a message
                is_false = hit.endswith(_NOT_MAILBOXES) or _BEFORE_MESSAGE_ID.search(text, max(start - 200, 0), start)
            else:
                is_false = hit in _SECTIONS_AND_VERSIONS or kind == "key"  # the manuals hold no key
            hits[kind] += 1
            false_hits[kind] += bool(is_false)
    return hits, false_hits


def _masking(bench: Bench) -> Iterator[Result]:
    texts = bench.texts("manuals")
    start = time.perf_counter()
    wb.MaskPII().clean(Block(texts))
    speed = sum(len(text.encode()) for text in texts) / 1e6 / (time.perf_counter() - start)
    yield Result("MaskPII on the manuals, one core", f"{speed:.0f} MB/s")
    hits, false_hits = pii_hits(texts)
    for kind in wb.MaskPII().kinds:
        yield Result(f"False hits of MaskPII on the manuals: {kind}", f"{false_hits[kind]:,} of {hits[kind]:,}")


def run(bench: Bench) -> Iterator[Result]:
    yield from _blocklist(bench)
    if bench.data is not None:  # the others need real pages, and the manuals
        yield from _extraction(bench, read_articles(bench.data))
        yield from _masking(bench)
