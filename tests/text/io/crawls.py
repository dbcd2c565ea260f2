"""Writes small crawls for the tests."""

import gzip

DATE = "2024-05-18T01:58:10Z"


def record(kind, payload, url="https://example.org/", headers=""):
    content_type = "text/plain" if kind == "conversion" else f"application/http; msgtype={kind}"
    head = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nWARC-Date: {DATE}\r\n{headers}"
    head += f"Content-Type: {content_type}\r\nContent-Length: {len(payload)}\r\n\r\n"
    return head.encode() + payload + b"\r\n\r\n"


def response(body, http="Content-Type: text/html\r\n", status=200, **fields):
    return record("response", f"HTTP/1.1 {status} OK\r\n{http}\r\n".encode() + body, **fields)


def gzipped(records):
    return b"".join(gzip.compress(data, 1) for data in records)
