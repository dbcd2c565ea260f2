"""A file of many documents gives its documents, or is refused by name."""

import gzip
import json
import pickle
import sqlite3

import pandas as pd
import pyarrow as pa
import pytest
import zstandard

import mypkg as wb
from tests.text.io.inputs import CLEAN, TEXTS, documents, ids, noise, save, skipped, tar, texts

LETTER = b"From ann@example.org Mon Jan  6 09:00:00 2020\nSubject: Tide\n\nHigh at noon.\n\n"
LIKE_TEXT = {
    "inbox": (LETTER * 2, "mbox"),
    "one.mbox": (LETTER, "mbox"),
    "wiki.xml": (b'<mediawiki xml:lang="en">\n<siteinfo/><page>One</page></mediawiki>', "XML dump"),
    "Posts.xml": (b'\xef\xbb\xbf<?xml version="1.0"?>\r\n<posts>\r\n <row Id="1" />\r\n <row Id="2" />', "XML dump"),
    "wiki_00": (b'<doc id="1">\nOne\n</doc>\n<doc id="2">\nTwo\n</doc>\n', "XML dump"),
    "old.pkl": (pickle.dumps(["One", "Two"], protocol=0), "pickle"),
    "crawl.arc": (b"filedesc://a.arc 0.0.0.0 20080430204825 text/plain 77\n1 0 Archive\n", "ARC crawl"),
    "part-r-00000": (b"One\nTwo\n", "Spark"),
    "part-00000-0a1b2c3d-0000-4000-8000-0123456789ab-c000.txt": (b"One\nTwo\n", "Spark"),
}
LOOK_ALIKES = {
    "corpus.xml": (b"<!-- Tales -->\n<corpus><doc>One</doc><doc>Two</doc></corpus>", "XML dump"),
    "ui.xml": (b"<layout><row><b/></row>\n<row><b/></row></layout>", "XML dump"),
    "items.xml": (b"<items><item>One</item><item>Two</item></items>", "XML dump"),
    "atom.xml": (b"<feed><title>A</title><entry>One</entry><entry>Two</entry></feed>", "XML dump"),
    "rss.xml": (b"<rss><channel><item>One</item><item>Two</item></channel></rss>", "XML dump"),
    "part-00000": (b"One\nTwo\n", "Spark"),
    "0.part": (b"text,n\nOne,1\nTwo,2\n", "Dask"),
    "000000_0": (b"One\nTwo\n", "Hive"),
}
PATCH = b"From 1a2b Mon Sep 17 00:00:00 2001\nFrom: A <a@example.org>\nSubject: Fix\n\nA fix.\n\n"
ORDINARY = {
    "schema.sql": b"--\n-- PostgreSQL database dump\n--\nCREATE TABLE a (x int);\n",
    "Grid.vue": b"<Row gutter='1'>a</Row>\n<Row>b</Row>",
    "post.md": b"<article><p>One</p></article>\n<article><p>Two</p></article>",
    "0001.patch": PATCH * 2,
    "series": PATCH * 2,
    "feed.xml": b'<?xml version="1.0"?>\n<rss version="2.0"><channel><title>Blog</title></channel></rss>',
}
BINARY = {
    "texts.pkl": (pickle.dumps(["One", "Two"]), "pickle"),
    # The length 3 and its checksum, as TensorFlow writes them.
    "train-00000-of-00001": (b"\x03" + bytes(7) + b"\xb0\x99\x49\x0eOne" + bytes(4), "TFRecord file"),
    "rows.avro": (b"Obj\x01\x04\x14avro.codec\x08null\0\xff", "Avro file"),
    "shard.00000.mds": (b"\x02\0\0\0\x10\0\0\0\xff", "MDS shard"),
}


def is_marked(source, **options):
    """Whether the spec differs from that of release 0.1, so that its results are not reused."""
    return "mended_reader" in wb.read(source, **options).source.spec()


@pytest.mark.parametrize("name", LIKE_TEXT)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_container_that_passes_for_text_is_refused_by_name(name, pack):
    content, kind = LIKE_TEXT[name]
    save(f"d/{name}", pack(content))
    save("d/~note.txt", "A note.")
    for source in (f"d/{name}", "d"):
        with pytest.raises(wb.WorkbenchError, match=f"{kind}.*format='text'"):
            texts(source)
        assert is_marked(source)
    assert texts("d", on_error="skip") == ["A note."]
    assert len(texts("d", format="text")) == 2
    assert not is_marked("d", format="text")


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_text_with_a_warning(name):
    content, kind = LOOK_ALIKES[name]
    save(f"d/{name}", content)
    for source in ("d", f"d/{name}", [f"d/{name}"]):
        with pytest.warns(wb.WorkbenchWarning, match=f"{kind}.*format='text'"):
            assert texts(source) == [content.decode()]
        assert not is_marked(source)
    assert texts("d", format="text") == [content.decode()]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_an_sql_dump_is_refused_only_if_it_is_named(pack):
    dump = "-- MySQL dump 10.13\nINSERT INTO page VALUES ('One'),('Two');"
    save("d/dump.sql", pack(dump.encode()))
    with pytest.warns(wb.WorkbenchWarning, match="SQL dump.*format='text'"):
        assert texts("d") == [dump]
    with pytest.raises(wb.WorkbenchError, match="SQL dump.*format='text'"):
        texts("d/dump.sql")
    assert is_marked("d/dump.sql") and not is_marked("d")
    assert texts("d/dump.sql", format="text") == [dump]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_stops_nothing(name):
    save(f"d/{name}", ORDINARY[name])
    for source in (f"d/{name}", "d"):
        assert texts(source) == [ORDINARY[name].decode()]
        assert not is_marked(source)


@pytest.mark.parametrize(
    ("content", "advice"),
    [(b"One.\n<|endoftext|>\nTwo.\n<|endoftext|>\nThree.", "separator='<.endoftext.>'"), (LETTER * 2, "mailbox")],
)
def test_a_txt_file_of_many_documents_is_one_with_a_warning(content, advice):
    with pytest.warns(wb.WorkbenchWarning, match=advice):
        assert texts(save("a.txt", content)) == [content.decode()]
    assert not is_marked("a.txt")


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_container_is_named_too(name):
    content, kind = BINARY[name]
    for encoding in (None, "latin-1"):
        with pytest.raises(wb.WorkbenchError, match=kind):
            texts(save(f"d/{name}", content), encoding=encoding)
    save("d/note.txt", "A note.")
    with pytest.warns(wb.WorkbenchWarning, match=kind):
        assert skipped("d") == [(f"{name}:1", kind)]
    assert not is_marked("d")


def test_a_database_is_refused_by_name():
    connection = sqlite3.connect("pages.db")
    connection.execute("create table pages (text)")
    connection.close()
    with pytest.raises(wb.WorkbenchError, match="SQLite database"):
        texts("pages.db")


@pytest.mark.parametrize(
    "content",
    [
        LETTER,
        b"From here to there at 10:30\nNote: walk\n",
        b"<project><name>A</name><name>B</name></project>",
        b"<html><article>One</article><article>Two</article></html>",
        b"<article><title>One</title></article>",
        b"0000000000000001 T main\n0000000000000002 T exit\n",
        b"ORC is a format.",
    ],
)
def test_a_single_document_stays_one(content):
    assert texts(save("a", content)) == [content.decode()]
    assert not is_marked("a")


def test_the_advice_for_part_files_gives_their_rows():
    assert texts(save("part-00000", "One\nTwo\n"), separator="\n") == ["One", "Two"]
    assert texts(save("0.part", "text,n\nOne,1\nTwo,2\n"), format="csv") == ["One", "Two"]


def test_lm_dataformat_gives_its_documents():
    expected = ["", *(record["text"] for record in noise(1500))]
    data = b"".join(b"%016d%b" % (len(text.encode()), text.encode()) for text in expected)
    name = save("data_0.dat.zst", zstandard.compress(data))
    assert texts(name) == expected
    assert ids(name)[-1] == "data_0.dat.zst:1501"
    assert is_marked(name)
    assert texts(save("cut.dat", data[:-1]), on_error="skip") == expected[:-1]
    assert skipped("cut.dat", on_error="skip") == [("cut.dat:1501", "damaged file")]


def test_lz4_is_read_and_a_cut_is_noticed():
    packed = pa.compress(CLEAN.encode(), "lz4", asbytes=True)
    assert texts(save("a.jsonl.lz4", packed * 2)) == TEXTS * 2
    assert texts(save("a.tar", tar([("a.jsonl.lz4", packed)]))) == TEXTS
    assert is_marked("a.jsonl.lz4") and is_marked("a.tar")
    with pytest.raises(wb.WorkbenchError, match="lz4 data is cut off"):
        texts(save("cut.jsonl.lz4", packed[:-4]))


@pytest.mark.parametrize("indent", [None, 2])
def test_an_object_of_columns_gives_its_rows(indent):
    name = save("a.json", json.dumps({"id": [7, 8, 9], "text": TEXTS}, indent=indent))
    with pytest.warns(wb.WorkbenchWarning, match="orient='records'"):
        assert [(row.text, row.meta["id"]) for row in documents(name)] == list(zip(TEXTS, [7, 8, 9], strict=True))
    assert is_marked(name)
    assert ids(name, orient="columns") == ["a.json:1", "a.json:2", "a.json:3"]
    assert texts(name, orient="records") == ["\n\n".join(TEXTS)]


def test_the_default_json_of_pandas_gives_its_rows():
    pd.DataFrame({"text": TEXTS, "n": [1, 2, 3]}).to_json("a.json")
    assert texts("a.json") == TEXTS


def test_the_json_of_pandas_with_a_string_index_names_the_way():
    pd.DataFrame({"text": TEXTS}, index=["x", "y", "z"]).to_json("a.json")
    with pytest.raises(wb.WorkbenchError, match="orient='columns'"):
        texts("a.json")
    assert texts("a.json", orient="columns") == TEXTS


@pytest.mark.parametrize(("name", "first"), [("a.json", {"version": 1}), ("a.jsonl", {})])
def test_what_may_be_columns_is_not_joined_in_silence(name, first):
    save(name, json.dumps({**first, "text": ["aa", "bb"], "id": [1, 2]}) + "\n")
    with pytest.warns(wb.WorkbenchWarning, match="orient='columns'"):
        assert texts(name) == ["aa\n\nbb"]
    assert not is_marked(name)
    rows = [(row.text, row.meta) for row in documents(name, orient="columns")]
    assert rows == [("aa", {**first, "id": 1}), ("bb", {**first, "id": 2})]


def test_a_lone_list_is_joined_with_a_warning_and_records_without_one():
    name = save("a.json", json.dumps({"text": TEXTS}))
    with pytest.warns(wb.WorkbenchWarning, match="orient='columns'"):
        assert texts(name) == ["\n\n".join(TEXTS)]
    assert texts(name, orient="columns") == TEXTS
    lines = save("b.json", '{"text": ["a", "b"], "n": [1, 2]}\n' * 2)
    assert texts(lines) == ["a\n\nb"] * 2
    assert not is_marked(name) and not is_marked(lines)
    with pytest.raises(wb.WorkbenchError, match="not one object"):
        texts(lines, orient="columns")


@pytest.mark.parametrize("row", ["{n}\t{text}\n", "{text}\t{n}\n"])
def test_quotes_do_not_join_the_rows_of_a_tsv_in_silence(row):
    cells = ['"Stop, he said', "She ran", 'It measured 12"']
    content = row.format(n="n", text="text") + "".join(row.format(n=n, text=text) for n, text in enumerate(cells))
    name = save("a.tsv", content)
    with pytest.warns(wb.WorkbenchWarning, match="lines 2 to 4 are read as one row.*quoted=False"):
        assert len(texts(name)) == 1
    assert not is_marked(name)
    assert texts(name, quoted=False) == cells


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('id\ttext\n1\t"Name\nx\ty"\n', "Name\nx\ty"),
        ('id\ttext\tl\n1\t"Hello he said\tx\n2\tmiddle\n3\tand bye"\ty\n', "Hello he said\tx\n2\tmiddle\n3\tand bye"),
    ],
)
def test_a_tsv_with_two_readings_keeps_its_quoted_cell_with_a_warning(content, expected):
    with pytest.warns(wb.WorkbenchWarning, match="could be a row each"):
        assert texts(save("a.tsv", content)) == [expected]


def test_a_tsv_with_real_quoting_reads_as_before():
    expected = ["Two\nlines", "def f():\n\treturn 1"]
    pd.DataFrame({"n": [1, 2], "text": expected}).to_csv("a.tsv", sep="\t", index=False)
    assert texts("a.tsv") == expected
    assert not is_marked("a.tsv")


def test_the_quotes_of_spark_get_no_advice_that_would_keep_their_backslashes():
    with pytest.raises(wb.WorkbenchError, match="backslashes") as caught:
        texts(save("a.csv", 'n,text\n1,"He said \\"hi\\" twice"\n'))
    assert "quoted=False" not in str(caught.value)
