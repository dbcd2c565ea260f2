"""`hf://` addresses, through the real client, against a small hub on the loopback address."""

import hashlib
import http.server
import json
import re
import socket
import threading

import pytest
from huggingface_hub import constants

import mypkg as wb
from mypkg.core.fingerprint import unknowns

FIRST, SECOND = "1" * 40, "2" * 40
FILES = {FIRST: b'{"text": "one"}\n', SECOND: b'{"text": "won"}\n{"text": "two"}\n'}
URL = "hf://datasets/some/data"


class Handler(http.server.BaseHTTPRequestHandler):
    """One data set with one file, whose branch is at `server.head`. `server.busy` requests are refused first."""

    def do_GET(self):
        hub = self.server
        path = self.path.partition("?")[0]
        commit = next((commit for commit in FILES if commit in path), hub.head)
        content = FILES[commit]
        if "/resolve/" in path and path.endswith("/a.jsonl"):
            span = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
            return self.answer(206, content[int(span[1]) : int(span[2]) + 1]) if span else self.answer(200, content)
        if hub.busy:
            hub.busy -= 1
            return self.answer(429, b"{}", {"Retry-After": "3600"})
        if "/tree/" in path:
            file = {"type": "file", "path": "a.jsonl", "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            return self.answer(200, json.dumps([file]).encode())
        if re.fullmatch("/api/datasets/some/data(/revision/.*)?", path):
            return self.answer(200, json.dumps({"id": "some/data", "sha": commit}).encode())
        return self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.head = FIRST
        server.busy = 0
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.options = {"storage_options": {"endpoint": server.url, "token": False}}
        for name, value in {"ENDPOINT": server.url, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}.items():
            monkeypatch.setattr(constants, name, value)
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)

        def only_ours(host, port, *rest, resolve=socket.getaddrinfo, **options):
            if (host, port) != server.server_address:
                pytest.fail(f"The client left the test's hub for {host}:{port}")
            return resolve(host, port, *rest, **options)

        monkeypatch.setattr(socket, "getaddrinfo", only_ours)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def texts(corpus):
    return [text for part in corpus.source.parts() for text in part.load().texts]


@pytest.mark.parametrize("url", [URL, f"{URL}/*.jsonl", f"{URL}@main/a.jsonl"])
def test_a_corpus_stays_at_its_commit_and_a_new_one_sees_the_next(hub, url):
    old = wb.read(url, **hub.options)
    spec = old.spec()
    hub.head = SECOND
    new = wb.read(url, **hub.options)
    assert texts(new) == ["won", "two"] and new.spec() != spec
    assert texts(old) == ["one"] and old.spec() == spec
    assert SECOND not in json.dumps(new.spec()) + repr(new)


def test_a_download_takes_the_file_as_it_is_now(hub):
    wb.download(f"{URL}/a.jsonl", "old", **hub.options)
    hub.head = SECOND
    assert wb.download(f"{URL}/a.jsonl", "new", **hub.options).read_bytes() == FILES[SECOND]


def test_the_hub_is_heard_when_it_asks_for_a_pause_or_lacks_the_data(hub):
    hub.busy = 1
    with pytest.raises(wb.WorkbenchError, match="pause of 3,600 seconds"):
        wb.read(f"{URL}/*.jsonl", **hub.options)
    with pytest.raises(wb.WorkbenchError, match="hf://datasets/no/data"):
        wb.read("hf://datasets/no/data", **hub.options)


def test_read_hf_does_not_take_a_branch_for_an_identity(hub, monkeypatch, tmp_path):
    import datasets

    for name, value in {"HF_ENDPOINT": hub.url, "HF_HUB_OFFLINE": False, "HF_DATASETS_CACHE": tmp_path}.items():
        monkeypatch.setattr(datasets.config, name, value)
    at_commit, at_branch = (
        wb.read_hf("json", data_files=f"{URL}{at}/a.jsonl", token=False) for at in (f"@{FIRST}", "")
    )
    assert texts(at_commit) == texts(at_branch) == ["one"]
    assert list(unknowns(at_branch.spec())) and not list(unknowns(at_commit.spec()))
