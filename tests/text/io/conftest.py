"""An empty folder for each test, and HTTP and S3 servers on the loopback address."""

import hashlib
import http.server
import math
import os
import re
import threading
import time
from types import SimpleNamespace

import pytest

from mypkg.text.io import remote
from tests.text.io.inputs import CONTENT


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.answer(with_body=False)

    def do_GET(self):
        self.answer(with_body=True)

    def answer(self, with_body):
        site = self.server
        site.all_requests.append(self.headers)
        content = site.files.get(self.path, site.files.get(self.path.partition("?")[0]))
        if isinstance(content, str):
            self.send_response(302)
            self.send_header("Location", content)
            return self.end_headers()
        fault = None
        if with_body:
            site.requests.append(self.headers)
            if site.faults:
                fault = site.faults.pop(0)
        if time.time() < site.busy_until:
            self.send_response(site.busy_status)
            self.send_header("Retry-After", math.ceil(site.busy_until - time.time()))
            return self.end_headers()
        if content is None or isinstance(fault, str):
            return self.send_error(int(fault or 404))
        span = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")) if site.ranges else None
        start, stop = 0, len(content)
        if span:
            start = int(span[1])
            if span[2]:
                stop = min(int(span[2]) + 1, stop)
            if start >= len(content):
                return self.send_error(416)
        self.send_response(206 if span else 200)
        if site.lengths:
            self.send_header("Content-Length", stop - start)
        if span:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(content)}")
        if site.etags:
            self.send_header("ETag", f'"{hashlib.sha256(content).hexdigest()}"')
        for name, value in site.extra_headers.items():
            self.send_header(name, value)
        self.end_headers()
        if with_body:
            self.wfile.write(content[start:stop][:fault])

    def log_message(self, *_):
        pass


class Site(http.server.ThreadingHTTPServer):
    """A web server whose attributes say how it behaves."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {"/a.bin": CONTENT}  # a string redirects to that address
        self.faults = []  # each spoils one GET: a status as a string, or the number of bytes to hang up after
        self.ranges = True
        self.etags = True
        self.lengths = True
        self.extra_headers = {}
        self.busy_until = 0
        self.busy_status = 429
        self.requests = []  # the headers of each GET that was not redirected
        self.all_requests = []

    def handle_error(self, *_):
        pass  # clients hang up on purpose


def serve():
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def site():
    yield from serve()


@pytest.fixture
def other_site():
    yield from serve()


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between retries, which are noted and not waited for."""
    noted = []
    monkeypatch.setattr(remote, "time", SimpleNamespace(sleep=noted.append, time=time.time))
    return noted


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
