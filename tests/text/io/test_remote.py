"""`read` on URLs, and the HTTP client and retry policy that it shares with `download`."""

import gzip
import io
import json
import time
from types import SimpleNamespace

import aiohttp
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mypkg as wb
from mypkg.text.io import remote
from tests.text.io.inputs import CONTENT, LINES, columnar, texts, zipped

PARQUET = columnar([{"text": "one"}, {"text": "two"}], "parquet")


@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (False, False)])
def test_read_takes_urls_from_any_kind_of_server(site, ranges, lengths):
    site.ranges = ranges
    site.lengths = lengths
    site.files = {"/a.jsonl.gz": gzip.compress(LINES), "/b/c.parquet": PARQUET, "/d.zip": zipped([("e.jsonl", LINES)])}
    corpus = wb.read([f"{site.url}{name}?token=hush" for name in site.files])
    assert [document.id for document in corpus][::2] == ["a.jsonl.gz:1", "b/c.parquet:1", "d.zip/e.jsonl:1"]
    assert [document.text for document in corpus] == ["one", "two"] * 3
    assert "hush" not in json.dumps(corpus.spec()) + repr(corpus)


@pytest.mark.parametrize("etags", [True, False])
def test_the_spec_of_a_url_follows_its_content(site, etags):
    site.files["/a.jsonl"] = LINES
    site.etags = etags
    corpus = wb.read(f"{site.url}/a.jsonl")
    spec = corpus.spec()
    assert corpus.spec() == spec
    site.files["/a.jsonl"] = LINES.replace(b"one", b"won")
    assert corpus.spec() != spec


def test_a_dropped_connection_is_retried_or_raised_but_never_skipped(site):
    site.files["/a.jsonl"] = LINES
    site.faults = ["503", None, 16]
    assert texts(f"{site.url}/a.jsonl") == ["one", "two"] and not site.faults
    site.ranges = False
    site.faults = [None, 16]
    with pytest.raises(wb.WorkbenchError, match="Cannot read http"):
        texts(f"{site.url}/a.jsonl", on_error="skip")
    with pytest.raises(wb.WorkbenchError, match="missing.jsonl"):
        wb.read(f"{site.url}/missing.jsonl")


def test_s3_files_folders_and_patterns_are_read_and_downloaded(bucket):
    options, upload = bucket
    upload({"data/w/b.parquet": PARQUET, "data/w/a/1.jsonl.gz": gzip.compress(LINES), "data/w/.x": b"x"})
    corpus = wb.read("s3://data/w", storage_options=options)
    assert [document.id for document in corpus] == ["a/1.jsonl.gz:1", "a/1.jsonl.gz:2", "b.parquet:1", "b.parquet:2"]
    for source in ["s3://data/w/b.parquet", "s3://data/**/*.gz", "s3://data/w/*.parquet"]:
        assert texts(source, storage_options=options) == ["one", "two"]
    assert wb.download("s3://data/w/b.parquet", "b", storage_options=options).read_bytes() == PARQUET
    spec = corpus.spec()
    upload("data/w/a/1.jsonl.gz", LINES)
    assert corpus.spec() != spec and "dummy" not in json.dumps(spec)
    for source in ["s3://data/w/*.csv", "s3://data/none.jsonl", "s3://none/*"]:
        with pytest.raises(wb.WorkbenchError, match="s3://"):
            wb.read(source, storage_options=options)


@pytest.mark.parametrize("signed", ["/a.jsonl?name=a%2Fb%3Bc%2A&sig=x%7E", "/a::b.jsonl"])
def test_a_signed_address_is_sent_byte_for_byte_also_after_a_redirect(site, signed):
    site.files = {signed: LINES, "/moved.jsonl": signed, "/caf%C3%A9%20noir.jsonl": LINES}
    for name, path in enumerate([signed, "/moved.jsonl", "/café noir.jsonl"]):
        assert texts(site.url + path) == ["one", "two"]
        assert wb.download(site.url + path, str(name)).read_bytes() == LINES


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again_when_it_says(site, status, monkeypatch):
    site.busy_status = status
    site.files["/a.jsonl"] = LINES
    pauses = []

    def sleep(seconds):
        pauses.append(seconds)
        site.busy_until -= seconds

    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=sleep, time=time.time))
    for call in (lambda: wb.download(f"{site.url}/a.bin", "a", retries=1), lambda: texts(f"{site.url}/a.jsonl")):
        site.busy_until = time.time() + 3600
        with pytest.raises(wb.WorkbenchError, match=r"asks for a pause of 3,\d+ seconds"):
            call()
        site.busy_until = time.time() + 200
        assert call() and len(pauses) == 1 and 100 < pauses.pop() <= 200


def test_reading_outlasts_a_short_outage(site, pauses):
    site.files["/a.jsonl"] = LINES
    site.faults = [None, *["503"] * 11]
    assert texts(f"{site.url}/a.jsonl") == ["one", "two"]
    assert sum(pauses) > 120


def test_reading_and_downloading_pause_alike(site, pauses):
    site.files["/a.jsonl"] = LINES
    site.faults = ["503"] * 3
    texts(f"{site.url}/a.jsonl")
    site.faults = ["503"] * 3
    wb.download(f"{site.url}/a.jsonl", "a")
    assert pauses == [0.25, 0.5, 1] * 2


def test_a_redirect_to_an_address_with_a_bare_space_is_followed(site):
    site.files = {"/moved.jsonl": "/a b.jsonl", "/a%20b.jsonl": LINES}
    assert texts(f"{site.url}/moved.jsonl") == ["one", "two"]
    assert wb.download(f"{site.url}/moved.jsonl", "a").read_bytes() == LINES


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # aiohttp's, for auth=
@pytest.mark.parametrize(
    "call", [texts, lambda url, **options: wb.download(url, "a", **options)], ids=["read", "fetch"]
)
@pytest.mark.parametrize(
    ("login", "make_options", "header"),
    [
        ("me:hush@", dict, "Authorization"),
        ("", lambda: {"headers": {"Authorization": "Bearer hush"}}, "Authorization"),
        ("", lambda: {"headers": {"X-API-Key": "hush"}}, "X-API-Key"),
        ("", lambda: {"client_kwargs": {"headers": {"Private-Token": "hush"}}}, "Private-Token"),
        ("", lambda: {"client_kwargs": {"auth": aiohttp.BasicAuth("me", "hush")}}, "Authorization"),
        ("", lambda: {"client_kwargs": {"cookies": {"session": "hush"}}}, "Cookie"),
        ("", lambda: {"cookies": {"session": "hush"}}, "Cookie"),
    ],
)
def test_credentials_do_not_follow_a_redirect_to_another_server(site, other_site, call, login, make_options, header):
    site.files = {"/a.jsonl": "/b.jsonl", "/b.jsonl": f"{other_site.url}/c.jsonl"}
    other_site.files = {"/c.jsonl": LINES}
    assert call(site.url.replace("//", f"//{login}") + "/a.jsonl", storage_options=make_options())
    assert {header in request for request in site.all_requests} == {True}
    assert {header in request for request in other_site.all_requests} == {False}


def test_two_callers_of_one_server_each_send_their_own_headers(site):
    for key in ["first", "second"]:
        wb.download(f"{site.url}/a.bin", key, storage_options={"headers": {"X-API-Key": key}})
    assert wb.download(f"{site.url}/a.bin", "none").read_bytes() == CONTENT
    assert [request["X-API-Key"] for request in site.requests] == ["first", "second", None]


def test_each_byte_of_a_parquet_file_with_large_columns_is_fetched_about_once(site):
    rng = np.random.default_rng(0)
    columns = {name: rng.integers(97, 123, (2000, 6000), np.uint8).view("S6000").ravel() for name in ("text", "html")}
    table = pa.table({name: pa.array(column).cast(pa.string()) for name, column in columns.items()})
    file = io.BytesIO()
    pq.write_table(table, file, compression="none", use_dictionary=False, write_batch_size=64)
    site.files["/a.parquet"] = file.getvalue()
    site.etags = False  # the server would hash the file for each request
    assert texts(f"{site.url}/a.parquet") == table["text"].to_pylist()
    spans = [headers["Range"].removeprefix("bytes=").split("-") for headers in site.requests]
    assert sum(int(last) + 1 - int(first) for first, last in spans) < 1.1 * file.tell()
    assert len(spans) < 10
