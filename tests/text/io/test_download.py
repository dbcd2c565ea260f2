"""`download`, and `read` on URLs, against HTTP and S3 servers on the loopback address."""

import gzip
import hashlib
import http.server
import io
import json
import math
import os
import re
import tarfile
import threading
import time
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mypkg as wb
from mypkg.text.io import download as transfers
from mypkg.text.io import remote

CONTENT = np.random.default_rng(0).bytes(300_000)
SHA256 = hashlib.sha256(CONTENT).hexdigest()
LINES = b'{"text": "one"}\n{"text": "two"}\n'


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.files`, where a string redirects.

    Each of `server.faults` spoils one answer: a status, or the bytes to hang up after.
    """

    def do_HEAD(self):
        self.answer(with_body=False)

    def do_GET(self):
        self.answer(with_body=True)

    def answer(self, with_body):
        site = self.server
        content = site.files.get(self.path, site.files.get(self.path.partition("?")[0]))
        if isinstance(content, str):
            self.send_response(302)
            self.send_header("Location", content)
            return self.end_headers()
        fault = site.faults.pop(0) if with_body and site.faults else None
        site.requests += [self.headers] * with_body
        if time.time() < site.busy_until:
            self.send_response(site.busy_status)
            self.send_header("Retry-After", math.ceil(site.busy_until - time.time()))
            return self.end_headers()
        if content is None or isinstance(fault, str):
            return self.send_error(int(fault or 404))
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if site.ranges else None
        start, stop = (int(span[1]), min(int(span[2] or len(content)) + 1, len(content))) if span else (0, len(content))
        if span and start >= len(content):
            return self.send_error(416)
        self.send_response(206 if span else 200)
        if site.lengths:
            self.send_header("Content-Length", stop - start)
        if span:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(content)}")
        if site.etags:
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        self.end_headers()
        if with_body:
            self.wfile.write(content[start:stop][:fault])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(transfers, "_FIRST_WAIT", 0)


@pytest.fixture
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        vars(server).update(files={"/a.bin": CONTENT}, faults=[], requests=[], ranges=True, etags=True, lengths=True)
        server.busy_until, server.busy_status = 0, 429
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None  # clients hang up on purpose
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def bucket(monkeypatch):
    """storage_options for a moto server, and a function that uploads to its bucket "data"."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": "none", "SHARED_CREDENTIALS_FILE": "none"}
    for name, value in (settings | {"ACCESS_KEY_ID": "dummy", "SECRET_ACCESS_KEY": "dummy"}).items():
        monkeypatch.setenv(f"AWS_{name}", value)
    import s3fs
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    options = {"key": "dummy", "secret": "dummy", "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}"}
    system = s3fs.S3FileSystem(**options)
    system.mkdir("data")
    yield options, system.pipe
    server.stop()


def tar(files, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type, entry.linkname = tarfile.SYMTYPE, content
            else:
                entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content) if entry.size else None)
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def parquet():
    file = io.BytesIO()
    pq.write_table(pa.table({"text": ["one", "two"]}), file)
    return file.getvalue()


def visible():
    return sorted(path.as_posix() for path in Path().rglob("[!.]*") if path.is_file())


def texts(source, **options):
    return [text for part in wb.read(source, **options).source.parts() for text in part.load().texts]


def test_a_finished_download_is_reused_without_the_network(site):
    for options in [{}, {}, {"sha256": SHA256.upper()}]:
        assert wb.download(f"{site.url}/a.bin", "d/a", **options).read_bytes() == CONTENT
    assert len(site.requests) == 1 and visible() == ["d/a"]
    assert wb.download(f"{site.url}/a.bin?v=1", "d") == Path("d/a.bin")


@pytest.mark.parametrize("etags", [True, False])
def test_a_cut_download_is_not_taken_for_complete_and_resumes(site, etags):
    site.faults, site.etags = [150_000], etags
    with pytest.raises(wb.WorkbenchError, match="150,000 bytes are kept"):
        wb.download(f"{site.url}/a.bin", "a", retries=0)
    assert visible() == []
    assert wb.download(f"{site.url}/a.bin", "a").read_bytes() == CONTENT
    assert [request["Range"] for request in site.requests] == [None, "bytes=149936-"]


@pytest.mark.parametrize("ranges", [True, False])
def test_passing_failures_are_retried(site, ranges):
    site.faults, site.ranges = ["503", 100_000, "500", 10, 100_000], ranges
    assert wb.download(f"{site.url}/a.bin", "a", sha256=SHA256).read_bytes() == CONTENT


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_server_is_asked_again_when_it_says(site, status, monkeypatch):
    pauses, site.busy_status, site.files["/a.jsonl"] = [], status, LINES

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


def test_an_interruption_while_checking_a_complete_download_does_not_lose_it(site, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(hashlib, "file_digest", Mock(side_effect=KeyboardInterrupt))
        wb.download(f"{site.url}/a.bin", "a")
    assert wb.download(f"{site.url}/a.bin", "a").read_bytes() == CONTENT
    assert [request["Range"] for request in site.requests] == [None, "bytes=299936-"]


def test_retries_end_and_a_refusal_is_final(site):
    site.faults = ["503"] * 3 + ["403"]
    for status, requests in [("503", 3), ("403", 4)]:
        with pytest.raises(wb.WorkbenchError, match=status) as caught:
            wb.download(f"{site.url}/a.bin?token=hush".replace("//", "//me:hush@"), "a", retries=2)
        assert len(site.requests) == requests and "hush" not in str(caught.value)
    assert site.requests[0]["Authorization"] == "Basic bWU6aHVzaA=="


@pytest.mark.parametrize(
    ("etags", "new"), [(True, b"!" + CONTENT[1:]), (False, CONTENT[::-1]), (False, b"short")], ids=range(3)
)
def test_halves_of_two_versions_are_never_joined(site, etags, new):
    site.faults, site.etags = [150_000], etags
    with pytest.raises(wb.WorkbenchError):
        wb.download(f"{site.url}/a.bin", "a", retries=0)
    site.files["/a.bin"] = new
    assert wb.download(f"{site.url}/a.bin", "a", retries=0).read_bytes() == new


def test_a_wrong_checksum_leaves_nothing_and_an_unknown_length_warns(site):
    site.faults, site.lengths = [1000], False
    with pytest.raises(wb.WorkbenchError, match=f"not {SHA256}"):
        wb.download(f"{site.url}/a.bin", "a", sha256=SHA256)
    assert visible() == []
    with pytest.warns(wb.WorkbenchWarning, match="sha256="):
        assert wb.download(f"{site.url}/a.bin", "a").read_bytes() == CONTENT


def test_a_file_that_is_already_there_must_prove_itself(site):
    Path("half").write_bytes(CONTENT[:1000])
    Path("whole").write_bytes(CONTENT)
    for options in [{}, {"sha256": SHA256}]:
        with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
            wb.download(f"{site.url}/a.bin", "half", **options)
    assert wb.download(f"{site.url}/a.bin", "whole", sha256=SHA256) == Path("whole") and not site.requests
    assert wb.download(f"{site.url}/a.bin", "half", overwrite=True).read_bytes() == CONTENT
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        wb.download(f"{site.url}/other.bin", "half")


@pytest.mark.parametrize("pack", [tar, zipped, lambda files: tar(files, "w:xz")])
@pytest.mark.parametrize(("path", "kept"), [("x.tar", ["x.tar"]), ("x", []), ("./", ["x.tar"])])
def test_extraction_gives_a_folder_and_is_reused(site, pack, path, kept):
    site.files["/x.tar"] = pack({"a/b.jsonl": LINES, "c.txt": b"c"})
    for _ in range(2):
        assert wb.download(f"{site.url}/x.tar", path, extract=True) == Path("x")
    assert visible() == [*kept, "x/a/b.jsonl", "x/c.txt"] and len(site.requests) == 1
    os.remove("x/c.txt")
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        wb.download(f"{site.url}/x.tar", path, extract=True)
    assert (wb.download(f"{site.url}/x.tar", path, extract=True, overwrite=True) / "c.txt").read_text() == "c"


@pytest.mark.parametrize("pack", [tar, zipped])
def test_a_member_that_leads_outside_is_refused(site, pack, tmp_path):
    for number, name in enumerate(["../x", str(tmp_path / "x")]):
        site.files[f"/{number}.tar"] = pack({"fine.txt": b"fine", name: b"x"})
        with pytest.raises(wb.WorkbenchError, match="outside the archive"):
            wb.download(f"{site.url}/{number}.tar", f"out{number}", extract=True)
    assert visible() == []


def test_links_are_not_extracted_and_lead_nowhere(site):
    site.files["/x.tar"] = tar({"up": "..", "up/x": b"x"})
    with pytest.warns(wb.WorkbenchWarning, match="not extracted"):
        wb.download(f"{site.url}/x.tar", "out", extract=True)
    assert visible() == ["out/up/x"]


def test_extraction_refuses_a_login_page_and_a_folder_of_the_user(site):
    site.files |= {"/x.tar": b"<html>Please log in</html>", "/a.txt.gz": gzip.compress(b"text")}
    with pytest.raises(wb.WorkbenchError, match="no archive.*log in"):
        wb.download(f"{site.url}/x.tar", "x.tar", extract=True)
    Path("mine").mkdir()
    with pytest.raises(wb.WorkbenchError, match="left alone"):
        wb.download(f"{site.url}/x.tar", "mine.tar", extract=True, overwrite=True)
    assert (wb.download(f"{site.url}/a.txt.gz", "out", extract=True) / "a.txt").read_text() == "text"


@pytest.mark.parametrize(("ranges", "lengths"), [(True, True), (False, True), (False, False)])
def test_read_takes_urls_from_any_kind_of_server(site, ranges, lengths):
    site.ranges, site.lengths = ranges, lengths
    site.files = {"/a.jsonl.gz": gzip.compress(LINES), "/b/c.parquet": parquet(), "/d.zip": zipped({"e.jsonl": LINES})}
    corpus = wb.read([f"{site.url}{name}?token=hush" for name in site.files])
    assert [document.id for document in corpus][::2] == ["a.jsonl.gz:1", "b/c.parquet:1", "d.zip/e.jsonl:1"]
    assert [document.text for document in corpus] == ["one", "two"] * 3
    assert "hush" not in json.dumps(corpus.spec()) + repr(corpus)


@pytest.mark.parametrize("etags", [True, False])
def test_the_spec_of_a_url_follows_its_content(site, etags):
    site.files["/a.jsonl"], site.etags = LINES, etags
    corpus = wb.read(f"{site.url}/a.jsonl")
    spec = corpus.spec()
    assert corpus.spec() == spec
    site.files["/a.jsonl"] = LINES.replace(b"one", b"won")
    assert corpus.spec() != spec


def test_a_dropped_connection_is_retried_or_raised_but_never_skipped(site):
    site.files["/a.jsonl"], site.faults = LINES, ["503", None, 16]
    assert texts(f"{site.url}/a.jsonl") == ["one", "two"] and not site.faults
    site.ranges, site.faults = False, [None, 16]
    with pytest.raises(wb.WorkbenchError, match="Cannot read http"):
        texts(f"{site.url}/a.jsonl", on_error="skip")
    with pytest.raises(wb.WorkbenchError, match="missing.jsonl"):
        wb.read(f"{site.url}/missing.jsonl")


def test_s3_files_folders_and_patterns_are_read_and_downloaded(bucket):
    options, upload = bucket
    upload({"data/w/b.parquet": parquet(), "data/w/a/1.jsonl.gz": gzip.compress(LINES), "data/w/.x": b"x"})
    corpus = wb.read("s3://data/w", storage_options=options)
    assert [document.id for document in corpus] == ["a/1.jsonl.gz:1", "a/1.jsonl.gz:2", "b.parquet:1", "b.parquet:2"]
    for source in ["s3://data/w/b.parquet", "s3://data/**/*.gz", "s3://data/w/*.parquet"]:
        assert texts(source, storage_options=options) == ["one", "two"]
    assert wb.download("s3://data/w/b.parquet", "b", storage_options=options).read_bytes() == parquet()
    spec = corpus.spec()
    upload("data/w/a/1.jsonl.gz", LINES)
    assert corpus.spec() != spec and "dummy" not in json.dumps(spec)
    for source in ["s3://data/w/*.csv", "s3://data/none.jsonl", "s3://none/*"]:
        with pytest.raises(wb.WorkbenchError, match="s3://"):
            wb.read(source, storage_options=options)


def test_a_corrected_address_is_not_blocked_by_the_failed_one(site):
    site.files |= {"/login": b"<html>Sign in</html>", "/a.jsonl.gz": gzip.compress(LINES)}
    with pytest.raises(wb.WorkbenchError, match="no archive.*overwrite=True fetches it again"):
        wb.download(f"{site.url}/login", "data", extract=True)
    assert (wb.download(f"{site.url}/a.jsonl.gz", "data", extract=True) / "a.jsonl").read_bytes() == LINES
    assert sorted(os.listdir()) == [".data.download.json", "data"]


@pytest.mark.parametrize("signed", ["/a.jsonl?name=a%2Fb%3Bc%2A&sig=x%7E", "/a::b.jsonl"])
def test_a_signed_address_is_sent_byte_for_byte_also_after_a_redirect(site, signed):
    site.files = {signed: LINES, "/moved.jsonl": signed, "/caf%C3%A9%20noir.jsonl": LINES}
    for name, path in enumerate([signed, "/moved.jsonl", "/café noir.jsonl"]):
        assert texts(site.url + path) == ["one", "two"]
        assert wb.download(site.url + path, str(name)).read_bytes() == LINES


def test_reading_outlasts_a_short_outage(site, monkeypatch):
    site.files["/a.jsonl"], site.faults, waits = LINES, [None, *["503"] * 6], []
    monkeypatch.setattr(remote, "pause", lambda url, error, seconds: waits.append(seconds))
    assert texts(f"{site.url}/a.jsonl") == ["one", "two"] and sum(waits) > 60


@pytest.mark.parametrize("status", [202, 204])
def test_a_success_without_the_file_is_no_empty_file(site, status, monkeypatch):
    site.busy_until, site.busy_status = time.time() + 250, status  # as a firewall answers a client that it doubts
    for module in (remote, transfers):
        monkeypatch.setattr(module, "pause", Mock())
    with pytest.raises(wb.WorkbenchError, match=f"answered {status}"):
        wb.download(f"{site.url}/a.bin", "a.bin")
    with pytest.raises(wb.WorkbenchError, match=f"answered {status}"):
        wb.read(f"{site.url}/a.jsonl")
    assert visible() == []
