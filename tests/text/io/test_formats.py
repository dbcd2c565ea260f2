"""Recognising what a file holds, through layers of compression and archives."""

import lzma

import pytest
import zstandard

import mypkg as wb
from tests.text.io.inputs import (
    CLEAN,
    KINDS,
    PACKERS,
    PNG,
    RECORDS,
    TEXTS,
    documents,
    encoded,
    ids,
    save,
    skipped,
    tar,
    texts,
    zipped,
)


@pytest.mark.parametrize("packing", [None, *PACKERS])
@pytest.mark.parametrize("kind", KINDS)
def test_every_format_and_compression_gives_the_same_documents(kind, packing):
    content = PACKERS.get(packing, bytes)(encoded(RECORDS, kind))
    name = save(f"a.{kind}.{packing}".removesuffix(".None").upper(), content)
    assert documents(name) == [wb.Document(f"{name}:{i + 1}", TEXTS[i], {"n": str(i)}) for i in range(3)]


@pytest.mark.parametrize("name", ["a.json", "a.jsonl.gz", "a.txt", "a.csv", "a.parquet", "part-0001"])
@pytest.mark.parametrize("kind", ["jsonl", "json", "parquet", "arrow"])
def test_content_counts_for_more_than_the_name(name, kind):
    assert texts(save(name, zstandard.compress(encoded(RECORDS, kind)))) == TEXTS
    assert texts(save(name, encoded(RECORDS, kind))) == TEXTS


@pytest.mark.parametrize("pack", [tar, zipped, lambda files: lzma.compress(tar(files))])
def test_archives_are_read_like_folders(pack):
    files = [
        ("./w/a.jsonl.zst", zstandard.compress(CLEAN.encode())),
        ("w/b.parquet", encoded(RECORDS, "parquet")),
        ("w/c.zip", zipped([("d.py", b"pass")])),
        ("w/e.py", b"pass"),
        ("w/logo.png", PNG),
        ("w/._e.py", b"\0\5\26\7"),
    ]
    name = save("x.tar", pack(files))
    assert texts(name) == [*TEXTS, *TEXTS, "pass", "pass"]
    assert ids(name)[0] == "x.tar/w/a.jsonl.zst:1" and ids(name)[6] == "x.tar/w/c.zip/d.py:1"
    assert sorted(reason for _, reason in skipped(name)) == ["binary file", "hidden"]
    assert ids(name, include="*.py") == ids("*.tar", include="*.py") == ["x.tar/w/e.py:1"]


def test_two_members_never_share_an_id():
    with pytest.raises(wb.WorkbenchError, match="two members"):
        texts(save("a.tar", tar([("a.txt", b"old"), ("./a.txt", b"new")])))


def test_a_git_lfs_pointer_is_never_a_document():
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n"
    save("clone/a.txt", "Text.")
    save("clone/b.txt.gz", pointer)
    save("c.jsonl.zst", pointer)
    assert wb.read("clone").report(executor=wb.Serial()).dropped == {"read: Git LFS pointer": 1}
    with pytest.raises(wb.WorkbenchError, match="git lfs pull"):
        list(wb.read("*.zst"))
