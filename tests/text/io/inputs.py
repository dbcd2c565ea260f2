"""Small files in every format, and short ways to read them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import zstandard

import mypkg as wb

TEXTS = ["café naïve", "two\n\nparts", "a\u2028b \x85 “quoted”"]


RECORDS = [{"text": text, "n": str(i)} for i, text in enumerate(TEXTS)]


PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


CONTENT = np.random.default_rng(0).bytes(300_000)
LINES = b'{"text": "one"}\n{"text": "two"}\n'
KINDS = ["jsonl", "json", "csv", "tsv", "parquet", "feather", "arrow"]


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def table(rows, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(rows)
    return file.getvalue()


def tar(files, mode="w"):
    """A tar of (name, content) pairs. A string as the content makes a link to that place."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, content in files:
            entry = tarfile.TarInfo(name)
            if isinstance(content, str):
                entry.type = tarfile.SYMTYPE
                entry.linkname = content
                archive.addfile(entry)
            else:
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files:
            archive.writestr(name, content)
    return file.getvalue()


def columnar(records, kind):
    file = io.BytesIO()
    data = records if isinstance(records, pa.Table) else pa.Table.from_pylist(records)
    if kind == "parquet":
        pq.write_table(data, file)
    elif kind == "feather":
        pyarrow.feather.write_feather(data, file)
    else:
        with pa.ipc.new_stream(file, data.schema) as writer:
            writer.write_table(data)
    return file.getvalue()


def encoded(records, kind):
    if kind in ("parquet", "feather", "arrow"):
        return columnar(records, kind)
    if kind in ("csv", "tsv"):
        rows = [list(records[0]), *(record.values() for record in records)]
        return table(rows, delimiter="," if kind == "csv" else "\t").encode()
    return (jsonl(records) if kind == "jsonl" else json.dumps(records, indent=1)).encode()


def blocks(source, **options):
    return [part.load() for part in wb.read(source, **options).source.parts()]


def documents(source, **options):
    return [document for block in blocks(source, **options) for document in block.documents()]


def texts(source, **options):
    return [document.text for document in documents(source, **options)]


def ids(source, **options):
    return [document.id for document in documents(source, **options)]


def skipped(source, **options):
    return [(drop.id, drop.reason) for block in blocks(source, **options) for drop in block.skipped]


def noise(n, length=1000):
    data = np.random.default_rng(0).integers(97, 105, n * length, np.uint8).tobytes().decode()
    return [{"text": f"é{data[i * length : (i + 1) * length]}\n😀", "n": str(i)} for i in range(n)]


def untidy_folder():
    for name in ["d/b.txt", "d/a/z.txt", "d/a.txt", "d/.git/config", "d/.env", "d/out/workbench.json", "d/out/x.txt"]:
        save(name, name)
    save("d/logo.png", PNG)
    save("d/empty.txt", "")
    save("d/notes.docx", zipped([("word/document.xml", b"<w/>")]))
    os.symlink("..", "d/a/up")
    os.symlink("a", "d/0-alias")
    os.symlink("self", "d/self")
    os.mkfifo("d/pipe")


CLEAN = jsonl(RECORDS)
