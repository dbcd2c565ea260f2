import gzip
import io
import itertools
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import brotli
import pytest
import zstandard

import mypkg as wb
from mypkg.text.documents import PART_BYTES
from mypkg.text.io import source, warc
from tests.text.io.crawls import DATE, gzipped, record, response

pytestmark = pytest.mark.usefixtures("in_a_new_folder")
SERIAL = wb.Serial()
TEXTS = ["The ferry leaves at nine.", "Хлеб должен подняться.\r\n\r\nWARC/1.0\r\n", "Owls hunt after dark."]
WET = [record("conversion", text.encode(), f"https://example.org/{n}") for n, text in enumerate(TEXTS)]
HTML = "Content-Type: text/html\r\n"
PAGE = b"<html><body><p>Owls hunt after dark.</p></body></html>"


def saved(data, name="crawl.warc", **options):
    Path(name).write_bytes(data)
    return wb.read(name, **options)


def texts(corpus):
    return [document.text for document in corpus]


def in_tar(data):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        for name, content in [(".hidden", b"notes"), ("part-0", data)]:
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def in_zip(data):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.warc.wet.gz", data)
    return file.getvalue()


PACKINGS = {
    "a.warc.wet": b"".join(WET),
    "a.WARC.WET.GZ": gzipped(WET) + bytes(100),
    "one-member.wet.gz": gzip.compress(b"".join(WET)),
    "unpacked-by-a-browser.warc.gz": b"".join(WET),
    "a.warc.zst": zstandard.compress(b"".join(WET)),
    "part-00000": gzipped(WET),
    "with-a-mark.txt": b"\xef\xbb\xbf" + b"".join(WET),
    "a.tar.gz": in_tar(gzipped(WET)),
    "a.zip": in_zip(gzipped(WET)),
}


@pytest.mark.parametrize("name", PACKINGS)
def test_a_crawl_is_recognised_and_results_of_its_misreading_are_not_reused(name, monkeypatch):
    corpus = saved(PACKINGS[name], name)
    assert texts(corpus) == texts(wb.read(".")) == texts(wb.read("*")) == TEXTS
    assert next(iter(corpus)).meta == {"url": "https://example.org/0", "date": DATE, "content_type": "text/plain"}

    key = corpus.source.key()
    with monkeypatch.context() as release:  # which had the same spec, but for one entry
        release.setattr(source.FileSource, "_was_misread", lambda *_: False)
        assert corpus.source.key() != key
        wb.tokenize(corpus, "bytes", "store", executor=SERIAL)
    with pytest.raises(wb.WorkbenchError, match=r"(?s)mended_reader.*overwrite=True"):
        wb.tokenize(corpus, "bytes", "store", executor=SERIAL)


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("notes.txt", b"WARC/1.0 is a format.\nIt has: headers", {}),
        ("module.wat", b"(module)", {}),
        ("page.html", '<meta charset="gbk">已转成'.encode(), {}),
        ("page.html", '<meta charset="latin1">Un café'.encode("cp1252"), {}),
        ("texts.tar.gz", in_tar(b"plain"), {}),
        ("crawl.warc", b"".join(WET), {"format": "text"}),
    ],
)
def test_other_files_keep_their_spec(name, data, options):
    corpus = saved(data, name, **options)
    assert len(texts(corpus)) == 1
    assert corpus.source.spec().keys() == {"reader", "files", "content", *options}


@pytest.mark.parametrize(
    ("charset", "text"), [("Shift_JIS", "渡し船"), ("iso-8859-2", "Łódź jest tu"), ("gb2312", "渡船")]
)
def test_an_html_file_is_read_in_the_charset_that_it_declares(charset, text):
    page = f'<html><meta http-equiv="Content-Type" content="text/html; charset={charset}"><p>{text}'
    corpus = saved(page.encode(charset), "page.html")
    assert texts(corpus) == [page]
    assert "mended_reader" in corpus.source.spec()


def test_real_files(shared_data):
    def read(name):
        return wb.read(shared_data / "web" / name)

    pages = list(read("dolma-sample.warc.gz"))
    assert len(pages) == 22
    assert all(page.meta["url"].startswith("https://") and warc.is_html_page(page.text) for page in pages)
    assert read("warcio-example.warc.gz").report(executor=SERIAL).dropped == {
        "read: warcinfo record": 2,
        "read: request record": 2,
        "read: revisit record": 1,
    }
    (page,) = read("whirlwind.warc.gz")
    (text,) = read("whirlwind.warc.wet.gz")
    assert page.id == "whirlwind.warc.gz:3"
    assert page.meta["url"] == text.meta["url"] == "https://an.wikipedia.org/wiki/Escopete"
    assert text.text.startswith("Escopete - Biquipedia")
    with pytest.raises(wb.WorkbenchError, match=r"holds no documents.*metadata record \(1\)"):
        list(read("whirlwind.warc.wat.gz"))


def chunked(body):
    return b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in (body[:7], body[7:], b""))


def test_chunks_and_compression_are_undone():
    gzip_header = HTML + "Content-Encoding: gzip\r\n"
    records = [
        response(chunked(PAGE), HTML + "transfer-encoding: chunked\r\n"),
        response(chunked(gzip.compress(PAGE)), gzip_header + "Transfer-Encoding: chunked\r\n"),
        response(brotli.compress(PAGE), HTML + "Content-Encoding: br\r\n"),
        response(zlib.compress(PAGE), HTML + "Content-Encoding: deflate\r\n"),
        response(zstandard.compress(PAGE), HTML + "Content-Encoding: zstd\r\n"),
        response(PAGE, gzip_header + "Transfer-Encoding: chunked\r\n"),  # the crawler has undone both
        response(PAGE, ""),
        response(PAGE, "Content-Type: text/plain\r\n", headers="WARC-Identified-Payload-Type: text/html\r\n"),
        record("response", b"HTTP/1.0 200 OK\nContent-Type: TEXT/HTML\n\n" + PAGE),
    ]
    assert texts(saved(gzipped(records))) == [PAGE.decode()] * len(records)


@pytest.mark.parametrize(
    ("text", "encoding", "claimed"),
    [
        ("<p>渡し船は九時に出ます", "shift_jis", '"Shift_JIS"'),
        ("<p>渡し船は九時に出ます", "iso2022_jp", "iso-2022-jp"),
        ("<p>“Un café” – 5 €", "cp1252", "iso-8859-1"),
        ("<p>Un café", "utf-8", "iso-8859-1"),
        ("<p>Un café", "utf-16", "utf-8"),
        ("<p>Un café", "utf-8-sig", "nonsense"),
        ('<meta charset="gbk"><p>渡船九点开', "gbk", "utf-8"),
        ("<p>" + "Паром отходит в девять часов утра, и переправа занимает сорок минут. " * 3, "cp1251", ""),
    ],
)
def test_charsets(text, encoding, claimed):
    data = response(text.encode(encoding), f"Content-Type: text/html; charset={claimed}\r\n")
    assert texts(saved(data)) == [text]


def test_a_stray_byte_spoils_one_character():
    assert warc.decode_page("Паром".encode() + b"\xff.", "utf-8") == "Паром\ufffd."


def test_other_records_are_counted_and_end_nothing(monkeypatch):
    monkeypatch.setattr(warc, "MAX_DOCUMENT_BYTES", 1000)
    records = [
        response(b"\x1f\x8b no gzip", HTML + "Content-Encoding: gzip\r\n"),
        response(b"5\r\nhello\r\n10\r\nab", HTML + "Transfer-Encoding: chunked\r\n"),
        response(gzip.compress(PAGE * 100), HTML + "Content-Encoding: gzip\r\n"),
        response(PAGE * 100),
        response(b"%PDF-", headers="WARC-Identified-Payload-Type: application/pdf\r\n"),
        record("response", b"20240518 example.org. IN A"),
        response(b"", status=301),
        response(PAGE, status=404, headers="WARC-Truncated: length\r\n"),
    ]
    corpus = saved(b"".join(records))
    assert corpus.report(executor=SERIAL).dropped == {
        "read: broken response": 2,
        "read: response too large": 2,
        "read: not HTML": 2,
        "read: empty page": 1,
    }
    (page,) = corpus
    assert (page.id, page.meta["status"], page.meta["truncated"]) == ("crawl.warc:8", 404, True)


@pytest.mark.parametrize("name", ["crawl.warc", "crawl.warc.gz", "part-0"])
def test_a_file_that_is_cut_anywhere_is_named_and_its_whole_records_are_kept(name):
    records = WET if name == "crawl.warc" else [gzip.compress(data) for data in WET]
    start = len(records[0]) + len(records[1])
    # The last bytes close the record or its gzip member, and hold none of the text.
    for stop in range(start + 1, start + len(records[2]) - 16):
        (part,) = saved(b"".join(records)[:stop], name, on_error="skip").source.parts()
        block = part.load()
        assert block.texts == TEXTS[:2], stop
        assert [(skipped.id, skipped.reason) for skipped in block.skipped] == [(f"{name}:3", "damaged file")]
    with pytest.raises(wb.WorkbenchError, match=f"{name}, record 3: .* cut off"):
        list(wb.read(name))


@pytest.mark.parametrize(
    "data", [b"<html>Not found</html>", WET[0] + b"junk\r\n" + WET[1], gzipped(WET)[:-6] + bytes(6)]
)
def test_a_damaged_file_is_named(data):
    with pytest.raises(wb.WorkbenchError, match=r"crawl\.warc.*Fetch"):
        list(saved(data))


def test_parts_are_bounded_by_what_they_hold():
    bomb = response(gzip.compress(PAGE * 20_000), HTML + "Content-Encoding: gzip\r\n")
    data = bomb * 10 + record("metadata", b"{}") * 30_000
    parts = list(saved(data).source.parts())
    assert len(parts) >= 4
    assert max(sum(raw.n_bytes for raw in part.raws) for part in parts) < 1.5 * PART_BYTES
    assert [raw.first for raw in itertools.chain(*(part.raws for part in parts))] == list(range(1, 30_011))


def test_without_the_extra_the_error_gives_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "fastwarc", None)
    with pytest.raises(wb.WorkbenchError, match=r'part-0 is a WARC.*pip install "\.\[web\]"'):
        list(saved(gzipped(WET), "part-0", on_error="skip"))
