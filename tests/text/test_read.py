"""`read` on files as people save them, and on files that are broken."""

import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma
import os
import pickle
import shutil
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text.documents import PART_BYTES
from mypkg.text.io import files as file_identity
from mypkg.text.io.compression import CHUNK, MAX_DOCUMENT_BYTES

TEXTS = ["café naïve", "two\n\nparts", "a\u2028b \x85 “quoted”"]
RECORDS = [{"text": text, "n": str(i)} for i, text in enumerate(TEXTS)]
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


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


def tar(files):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in files:
            entry = tarfile.TarInfo(name)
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
    file, data = io.BytesIO(), records if isinstance(records, pa.Table) else pa.Table.from_pylist(records)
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


KINDS = ["jsonl", "json", "csv", "tsv", "parquet", "feather", "arrow"]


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


@pytest.mark.parametrize("kind", KINDS)
def test_a_large_file_gives_several_parts_with_the_right_records(kind):
    records = noise(9000)
    source = wb.read(save(f"a.{kind}", encoded(records, kind))).source
    parts = [pickle.loads(pickle.dumps(part)) for part in source.parts()]
    assert len(parts) >= 2 and sum(part.size for part in parts) == source.size
    assert max(len(pickle.dumps(part)) for part in parts) < 2 * PART_BYTES
    found = [document for part in parts for document in part.load().documents()]
    assert found == [wb.Document(f"a.{kind}:{i + 1}", r["text"], {"n": r["n"]}) for i, r in enumerate(records)]


def test_workers_give_what_one_process_gives():
    content = jsonl(noise(9000)).encode().replace(b'"n": "5000"}', b'"n": ')
    corpus = wb.read(save("a.jsonl.zst", zstandard.compress(content, 1)), on_error="skip")
    serial, pooled = (
        list(corpus.map_blocks(lambda _, block: block.ids, executor=executor))
        for executor in (wb.Serial(), wb.Processes(2))
    )
    assert serial == pooled and sum(len(found) for _, found in pooled) == 8999
    assert (corpus.report().read, corpus.report().kept) == (9000, 8999)


def test_memory_does_not_grow_with_the_file():
    frame = zstandard.compress(jsonl(noise(1000)).encode(), 1)
    source = wb.read(save("a.tar", tar([("a.jsonl.zst", frame * 100)]))).source
    tracemalloc.start()
    count = sum(len(part.load()) for part in source.parts())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 100_000 and peak < 45e6


# JSON

CLEAN = jsonl(RECORDS)


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "\n" + CLEAN.replace("\n", "\n \n\n"),
        CLEAN.rstrip("\n"),
        CLEAN.replace("\n", "\n\ufeff"),
        CLEAN.replace('"text"', '"Text"'),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.encode("utf-32"),
        jsonl(TEXTS),
        jsonl({"text": text.split("\n\n")} for text in TEXTS),
        "".join(json.dumps(record | {"score": float("nan")}) + "\n" for record in RECORDS),
        "".join(json.dumps(record, indent=2) + "\n" for record in RECORDS),
    ],
    ids=range(14),
)
def test_untidy_jsonl_reads_like_clean_jsonl(content):
    assert texts(save("a.jsonl", content)) == TEXTS


def test_the_record_is_the_line_even_after_blank_lines():
    assert ids(save("a.jsonl", '\n"one"\n\n\n"two"')) == ["a.jsonl:2", "a.jsonl:5"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        (b'{"text": "cut', "broken record"),
        (b"[oops", "broken record"),
        (b"17", "broken record"),
        (b'["text"]', "broken record"),
        (b'{"text": null}', "text is not a string"),
        (b'{"text": 17}', "text is not a string"),
        (b'{"text": ["a", 1]}', "text is not a string"),
        (b'{"body": "x"}', "no text field"),
        (b'{"Text": "x", "TEXT": "y"}', "no text field"),
        (b'{"text": "\\ud83d"}', "invalid Unicode"),
        (b'{"text": "caf\xe9"}', "unknown encoding"),
        (b'{"text": "\0\0\0\0\0\0\0\0', "broken record"),
        (b'{"text": "x", "n": ' + b"[" * 300 + b"]" * 300 + b"}", "broken record"),
        (b'{"text": "x", "n": ' + b"[" * 100_000, "broken record"),
    ],
    ids=range(14),
)
@pytest.mark.parametrize("place", [1, 2, 3])
def test_a_bad_line_is_named_or_counted(line, reason, place):
    lines = [b'{"text": "a line that is fine"}'] * 2
    lines.insert(place - 1, line)
    name = save("a.jsonl", b"\n".join(lines))
    with pytest.raises(wb.WorkbenchError, match=rf"a\.jsonl, line {place}: .*on_error='skip'"):
        texts(name)
    assert skipped(name, on_error="skip") == [(f"a.jsonl:{place}", reason)]
    assert len(texts(name, on_error="skip")) == 2


@pytest.mark.parametrize("on_error", ["raise", "skip"])
@pytest.mark.parametrize("kind", KINDS)
def test_another_text_key_is_an_error_that_lists_the_keys(kind, on_error):
    name = save(f"a.{kind}", encoded([{"content": "x", "url": "y"}] * 2, kind))
    with pytest.raises(wb.WorkbenchError, match="'content', 'url'"):
        texts(name, on_error=on_error)
    assert documents(name, text="content")[0].meta == {"url": "y"}


def test_nested_meta_is_merged_without_losing_a_value():
    name = save("a.jsonl", jsonl([{"text": "x", "id": 1, "meta": {"id": 2, "lang": "en"}}, {"text": "", "meta": "m"}]))
    assert [document.meta for document in documents(name)] == [{"id": 1, "meta.id": 2, "lang": "en"}, {"meta": "m"}]


def test_files_from_lm_dataformat_are_read(shared_data):
    (path,) = (shared_data / "formats").rglob("*.jsonl.zst")
    with zstandard.open(path) as file:
        records = [json.loads(line) for line in file.read().splitlines()]
    assert texts(path) == ["\n\n".join(r["text"]) if isinstance(r["text"], list) else r["text"] for r in records]
    assert [document.meta for document in documents(path)] == [record["meta"] for record in records]


@pytest.mark.parametrize("packing", PACKERS)
def test_a_cut_off_file_is_named_or_counted_and_its_start_is_kept(packing):
    records = noise(400)
    frames = [PACKERS[packing](jsonl(half).encode()) for half in (records[:300], records[300:])]
    assert len(texts(save("whole.jsonl", b"".join(frames)))) == 400
    name = save(f"a.jsonl.{packing}", b"".join(frames)[:-2000])
    kept = texts(name, on_error="skip")
    assert 300 <= len(kept) < 400 and kept == [record["text"] for record in records[: len(kept)]]
    assert skipped(name, on_error="skip") == [(f"{name}:{len(kept) + 1}", "damaged file")]
    with pytest.raises(wb.WorkbenchError, match=f"{name}, line {len(kept) + 1}: .*cut off"):
        texts(name)


MEMBERS = [("a.jsonl", CLEAN.encode()), ("b.txt", b"Words. " * 200)]
WHOLE_FILES = {
    "a.json": encoded(RECORDS, "json"),
    "a.parquet": encoded(RECORDS, "parquet"),
    "a.feather": encoded(RECORDS, "feather"),
    "a.txt.zst": zstandard.ZstdCompressor(write_checksum=True).compress(CLEAN.encode()[1:]),
    "a.csv.gz": gzip.compress(encoded(RECORDS, "csv")),
    "a.zip": zipped(MEMBERS),
    "a.tar": tar(MEMBERS)[:3584],
    "a.tar.gz": gzip.compress(tar(MEMBERS)),
}


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_no_cut_passes_for_a_whole_file(name):
    content = WHOLE_FILES[name]
    assert texts(save(name, content))
    for length in {*range(8, len(content) - 1, len(content) // 25), len(content) - 1, 1024 % len(content)}:
        with pytest.raises(wb.WorkbenchError, match=name):
            texts(save(name, content[:length]))


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_damage_never_escapes_as_another_kind_of_error(name):
    random, refused = np.random.default_rng(0), 0
    for _ in range(60):
        content = bytearray(WHOLE_FILES[name])
        content[random.integers(len(content))] ^= int(random.integers(1, 256))
        try:
            texts(save(name, bytes(content)))
        except wb.WorkbenchError:
            refused += 1
    assert refused


@given(st.integers(-40, 5), st.sampled_from(['"\\ud83d\\ude00\\\\"', "-12.5e10", "false", '"é😀"', "[1, {}]"]))
def test_an_array_may_cross_a_chunk_anywhere(shift, value):
    content = f'["{"x" * (CHUNK + shift)}", {{"text": "b", "v": {value}}}, "c"]'
    found = documents(save("a.json", content))
    assert [document.text for document in found[1:]] == ["b", "c"] and found[1].meta == {"v": json.loads(value)}


def test_commas_on_lines_of_their_own_make_an_array_and_lists_on_lines_do_not():
    assert texts(save("a.json", '[\n{"text": "a"}\n,\n{"text": "b"}\n]')) == ["a", "b"]
    with pytest.raises(wb.WorkbenchError, match="line 1: .*not an object"):
        texts(save("a.jsonl", '["a", "b"]\n["c", "d"]\n'))


def test_a_broken_array_names_its_line():
    with pytest.raises(wb.WorkbenchError, match="record 3: .*line 4"):
        texts(save("a.json", '[\n"one",\n"two"\n"three"\n]'))


# Tables

ROWS = [["id", "text"], ["1", 'Good, cheap; "fast"'], ["2", "two\nlines"], ["3", "text"], ["4", "é" * 1_000_000]]


@pytest.mark.parametrize(
    "content",
    [
        table(ROWS),
        table(ROWS, delimiter=";"),
        table(ROWS, delimiter="\t"),
        table(ROWS, delimiter="|"),
        table(ROWS, quoting=csv.QUOTE_ALL),
        table([["Reviews, by text, March"], [], *ROWS], delimiter=";", quoting=csv.QUOTE_ALL),
        table([["Text", ""], ["", ""], *ROWS, ["", ""]]),
        "sep=;\n" + table(ROWS, delimiter=";"),
        table([["id", " Text"], *ROWS[1:]]),
        table([[*row, ""] for row in ROWS]),
        table(ROWS).encode("utf-8-sig"),
        table(ROWS, delimiter="\t").encode("utf-16"),
    ],
    ids=range(12),
)
def test_untidy_tables_read_like_clean_ones(content):
    found = documents(save("a.csv", content))
    assert found == [wb.Document(f"a.csv:{number}", text, {"id": number}) for number, text in ROWS[1:]]


def test_a_table_in_windows_1252_keeps_its_header_and_its_late_accents():
    assert documents(save("a.csv", "catégorie;text\nthé;café\n".encode("cp1252")))[0].meta == {"catégorie": "thé"}
    late = table([["text"], *[["x" * 1000]] * 1500, ["café naïve"]]).encode("cp1252")
    assert texts(save("b.csv", late))[-1] == "café naïve"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,text\n1,a\n2,b, c\n", "line 3 has 3 cell"),
        ('id,text\n1,"never closed\n2,b\n', "lines 2 to"),
        ('id,text\n1,"Hi" she said\n', "quoted=False"),
        ("text,text\na,b\n", "two columns"),
        ("Text,TEXT\na,b\n", "both 'Text' and 'TEXT'"),
        ("kind,body\ntext,Hello\ntext,there\n", "line 2 has a cell 'text'.*'kind,body'"),
    ],
)
def test_an_ambiguous_table_says_what_is_unclear(content, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        texts(save("a.csv", content))


def test_quotes_and_delimiters_can_be_named():
    assert texts(save("a.tsv", 'id\ttext\n1\t"Hi" she said\n'), quoted=False) == ['"Hi" she said']
    assert texts(save("b.txt", "id:text\n1:a,b\n"), format="csv", delimiter=":") == ["a,b"]
    assert texts(save("c.txt", "id\tbody\n1\tHi\n"), text="body") == ["Hi"]


def test_bad_rows_and_repeated_headers_are_counted():
    name = save("a.csv", "id,text\n1,a\n2,b,c\nid,text\n3,d\n")
    assert ids(name, on_error="skip") == ["a.csv:1", "a.csv:4"]
    assert skipped(name, on_error="skip") == [("a.csv:2", "broken record"), ("a.csv:3", "repeated header")]


def test_typed_columns_become_plain_meta_and_a_null_text_is_named():
    row = {"day": datetime.date(2020, 4, 1), "sum": decimal.Decimal("1.50"), "raw": b"\xff", "x": float("nan")}
    plain = {"day": "2020-04-01", "sum": "1.50", "raw": "/w==", "x": None}
    assert documents(save("a.parquet", columnar([{"text": "a", **row}], "parquet")))[0].meta == plain
    name = save("b.parquet", columnar([{"text": "a", **row}, {"text": None, **row}], "parquet"))
    assert [document.meta for document in documents(name, on_error="skip")] == [plain]
    with pytest.raises(wb.WorkbenchError, match="b.parquet, record 2: .*null"):
        texts(name)


@pytest.mark.parametrize("kind", [pa.string_view(), pa.dictionary(pa.int32(), pa.string()), pa.binary()])
def test_columns_that_share_memory_do_not_bloat_the_parts(kind):
    expected = [record["text"] for record in noise(6000)]
    name = save("a.arrow", columnar(pa.table({"text": pa.array(expected, kind)}), "arrow"))
    assert texts(name) == expected
    assert sum(len(pickle.dumps(part)) for part in wb.read(name).source.parts()) < 7e6


# Plain text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_text_is_decoded_and_its_encoding_is_recorded(encoding):
    save("d/fr/2020/a.txt", "café naïve\r\n“5 €”".encode(encoding))
    meta = {"folder": "fr/2020", "filename": "a.txt", "encoding": encoding.removesuffix("-sig")}
    assert documents("d") == [wb.Document("fr/2020/a.txt:1", "café naïve\n“5 €”", meta)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Все счастливые семьи похожи друг на друга.", "cp1251"),
        ("吾輩は猫である。名前はまだ無い。", "shift_jis"),
        ("天下大势，分久必合，合久必分。", "gbk"),
        ("Zażółć gęślą jaźń, powiedziała.", "cp1250"),
        ("Un café très naïf.", "mac_roman"),
    ],
)
def test_other_encodings_are_not_taken_for_windows_1252(text, encoding):
    name = save("a.txt", text.encode(encoding))
    with pytest.raises(wb.WorkbenchError, match="a.txt: .*encoding="):
        texts(name)
    assert texts(name, encoding=encoding) == [text]
    assert texts(save("a.py", f"# coding: {encoding}\n{text}".encode(encoding)))[0].endswith(text)


def test_damaged_utf8_is_not_turned_into_mojibake():
    with pytest.raises(wb.WorkbenchError, match="not valid UTF-8"):
        texts(save("a.txt", "déjà vu, café".encode() + b" \xe9 more"))


@given(st.integers(-8, 2))
def test_a_separator_may_cross_a_chunk(shift):
    sections = ["é" * (CHUNK // 2 + shift), "\nb\n", "c"]
    found = documents(save("a.txt", "<|end|>".join([*sections, "\n"])), separator="<|end|>")
    assert [(d.id, d.text) for d in found] == [(f"a.txt:{i}", text) for i, text in enumerate(sections, 1)]


def test_a_huge_text_file_is_cut_with_a_warning_and_loses_nothing():
    content = "é word " * 2_500_000
    with pytest.warns(wb.WorkbenchWarning, match="separator="):
        found = blocks(save("a.txt", content))
    assert len(found) > 3 and "".join(text for block in found for text in block.texts) == content


# Folders and archives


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


def test_a_folder_is_sorted_and_what_is_left_out_is_counted():
    untidy_folder()
    assert ids("d") == ids("d/**") == ["a.txt:1", "a/z.txt:1", "b.txt:1"]
    assert ids("d", recursive=False) == ids("d/*.txt") == ["a.txt:1", "b.txt:1"]
    report = wb.read("d").report()
    assert (report.read, report.kept) == (13, 3)
    assert {reason.removeprefix("read: "): count for reason, count in report.dropped.items()} == {
        "hidden": 2,
        "our own output": 1,
        "link loop": 2,
        "not a regular file": 2,
        "binary file": 2,
        "empty file": 1,
    }


def test_lists_keep_their_order_and_names_start_at_the_shared_folder():
    for name in ["x/b/1.txt", "x/a/2.TXT", "x/a/1.txt", "x/a/skip.md", "x/[odd]/1.txt"]:
        save(name, name)
    assert ids(["x/b", Path("x/a")], include="*.txt") == ["b/1.txt:1", "a/1.txt:1", "a/2.TXT:1"]
    assert ids("x/[odd]") == ids("x/[odd]/*.txt") == ids(f"file://{Path('x/b').resolve()}") == ["1.txt:1"]
    assert ids("x", include=["b/*", "*.md"]) == ["a/skip.md:1", "b/1.txt:1"]


def test_a_name_that_is_not_utf8_gives_a_valid_id():
    save(os.fsdecode(b"d/caf\xe9.txt"), "x")
    assert ids("d") == ["caf\\xe9.txt:1"]


@pytest.mark.parametrize("source", ["d", "a.tar", "a.tar.gz", "a.zip"])
def test_shuffling_is_seeded_and_reaches_into_archives(source):
    files = [(f"{i:02}.txt", b"%d" % i) for i in range(20)]
    for name, content in files:
        save(f"d/{name}", content)
    save("a.tar", tar(files)), save("a.tar.gz", gzip.compress(tar(files))), save("a.zip", zipped(files))
    plain, first, again, other = (texts(source, shuffle_files=seed) for seed in (None, 0, 0, 1))
    assert first == again and len({tuple(plain), tuple(first), tuple(other)}) == 3
    assert sorted(first, key=int) == plain


def test_a_readme_among_shards_gets_a_warning():
    save("d/a.jsonl", CLEAN), save("d/README.md", "About")
    with pytest.warns(wb.WorkbenchWarning, match="README.md"):
        wb.read("d")
    assert texts("d", format="text") == ["About", CLEAN]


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


@pytest.mark.parametrize("member", ["../x", "/x", "a/../../x", "..\\x", "C:/x"])
@pytest.mark.parametrize("pack", [tar, zipped])
def test_a_member_that_leads_outside_is_refused(pack, member):
    name = save("a.zip", pack([("fine.txt", b"fine"), (member, b"x")]))
    with pytest.raises(wb.WorkbenchError, match="outside the archive"):
        texts(name)
    assert texts(name, on_error="skip") == ["fine"]


def test_two_members_never_share_an_id():
    with pytest.raises(wb.WorkbenchError, match="two members"):
        texts(save("a.tar", tar([("a.txt", b"old"), ("./a.txt", b"new")])))


# Limits and wrong calls


def test_a_line_beyond_the_limit_is_dropped_and_the_next_keeps_its_number():
    filler = zstandard.compress(b"x" * CHUNK) * (MAX_DOCUMENT_BYTES // CHUNK + 2)
    name = save("a.jsonl.zst", zstandard.compress(b'"one"\n"') + filler + zstandard.compress(b'"\n"three"\n'))
    assert ids(name, on_error="skip") == ["a.jsonl.zst:1", "a.jsonl.zst:3"]
    with pytest.raises(wb.WorkbenchError, match="line 2: .*limit of 64 MB"):
        texts(name)


def test_expansion_and_layers_have_limits():
    with pytest.raises(wb.WorkbenchError, match="1,000 times its size"):
        texts(save("a.jsonl.zst", zstandard.compress(b"\n" * (4 * CHUNK)) * 1000))
    content = b"text"
    for _ in range(10):
        content = gzip.compress(content)
    with pytest.raises(wb.WorkbenchError, match="more than 6 layers"):
        texts(save("a.gz", content))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("missing.jsonl", {}, "missing.jsonl does not exist"),
        ("nowhere/*.jsonl", {}, "folder does not exist"),
        ("d/*.jsonl", {}, "No file to read matches d/"),
        (["d", "missing"], {}, "missing does not exist"),
        ("d", {"include": "*.py"}, r"include=\['\*.py'\]"),
        ("d/out", {}, "store or a run"),
        ("d/pipe", {}, "pipe"),
        ("d/logo.png", {}, "not text"),
        ("d/*.png", {}, "holds no documents"),
        ("d/empty.txt", {}, "holds no documents"),
        (["d/a.txt", "d/*.txt"], {}, "listed 2 times"),
        ([], {}, "empty list"),
        (None, {}, "must be a path"),
        ("d", {"format": "xml"}, "format must be"),
        ("d", {"on_error": "ignore"}, "on_error must be"),
        ("d", {"encoding": "hex"}, "encoding='hex'"),
        ("d", {"text": None}, "text must be"),
        ("d", {"separator": ""}, "separator must be"),
        ("d", {"delimiter": ";;"}, "one character"),
        ("d", {"shuffle_files": True}, "shuffle_files must be"),
        ("d/a.txt", {"format": "parquet"}, "should be parquet"),
    ],
)
def test_a_wrong_call_is_never_an_empty_success(source, options, message):
    untidy_folder()
    with pytest.raises(wb.WorkbenchError, match=message):
        list(wb.read(source, **options))


# Identity


def test_the_spec_follows_content_names_and_options_but_not_the_place():
    save("d/a.txt", "one"), save("d/b.txt", "two")
    corpus = wb.read("d")
    spec = corpus.spec()
    shutil.copytree("d", "elsewhere/e")
    save("elsewhere/e/store/workbench.json", "{}"), save("elsewhere/e/.store.lock", "")
    assert wb.read("elsewhere/e").spec() == spec == json.loads(json.dumps(spec))
    assert wb.read("d", encoding="cp1252").spec() != spec != wb.read(["d/b.txt", "d/a.txt"]).spec()
    save("d/b.txt", "owt")
    assert corpus.spec() != spec


def test_checksums_are_remembered_until_a_file_changes(monkeypatch):
    save("a.txt", "one")
    now, checksum, calls = file_identity.time.time_ns(), file_identity._checksum, []
    monkeypatch.setattr(file_identity.time, "time_ns", lambda: now + 10**10)
    monkeypatch.setattr(file_identity, "_checksum", lambda *given: calls.append(1) or checksum(*given))
    spec = wb.read("a.txt").spec()
    assert wb.read("a.txt").spec() == spec and len(calls) == 1
    before = os.stat("a.txt")
    while os.stat("a.txt").st_ctime_ns == before.st_ctime_ns:
        save("a.txt", "two")
    os.utime("a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert wb.read("a.txt").spec() != spec


def test_a_file_that_changes_or_vanishes_during_a_job_is_an_error():
    save("d/a.jsonl", jsonl(noise(6000))), save("d/b.jsonl", CLEAN)
    source = wb.read("d", on_error="skip").source
    parts = source.parts()
    next(parts)
    save("d/b.jsonl", CLEAN * 2)
    with pytest.raises(wb.WorkbenchError, match="b.jsonl changed"):
        list(parts)
    os.remove("d/b.jsonl")
    with pytest.raises(wb.WorkbenchError, match="Cannot read b.jsonl"):
        list(source.parts())


def test_a_git_lfs_pointer_is_never_a_document():
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n"
    save("clone/a.txt", "Text."), save("clone/b.txt.gz", pointer), save("c.jsonl.zst", pointer)
    assert wb.read("clone").report(executor=wb.Serial()).dropped == {"read: Git LFS pointer": 1}
    with pytest.raises(wb.WorkbenchError, match="git lfs pull"):
        list(wb.read("*.zst"))


def test_a_file_url_may_be_quoted_and_other_sources_are_named():
    save("a b.txt", "Text.")
    assert [document.id for document in wb.read(Path("a b.txt").absolute().as_uri())] == ["a b.txt:1"]
    with open("a b.txt") as file, pytest.raises(wb.WorkbenchError, match="must be a path"):
        wb.read(file)
    with pytest.raises(wb.WorkbenchError, match="storage_options must be a dict"):
        wb.read("a b.txt", storage_options="token")


def test_a_file_read_as_a_table_does_not_meet_what_was_measured_on_it_as_text():
    save("folder/a.txt", "id,body\n1,one\n2,two two two\n3,x\n")
    assert wb.read("folder", text="body").filter(wb.Length(5)).report().kept == 1
    table = wb.read("folder/a.txt", text="body").filter(wb.Length(5))
    assert [document.text for document in table] == ["two two two"]


def test_a_cell_that_is_no_unicode_costs_only_its_own_row():
    save("a.csv", b"text,n\nhello,+2AA-\nworld,1\n")  # half of a surrogate pair, in UTF-7
    report = wb.read("a.csv", encoding="utf-7", on_error="skip").report()
    assert (report.kept, report.dropped) == (1, {"read: broken record": 1})
