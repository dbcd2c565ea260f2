import gzip
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text.filters import urls

pytestmark = pytest.mark.usefixtures("in_a_new_folder")
SERIAL = wb.Serial()
BLOCKED = [
    "http://ads.example",
    "HTTPS://user:p@ss@CDN.Ads.Example.:8443/a?b#c",
    "https://ads.example\\@good.example/",
    "https://%61ds.example/",
    "ads.example/page",
    "https://bücher.example/",
    "https://www.XN--BCHER-KVA.example/",
]
ALLOWED = [
    "https://roads.example/",
    "https://ads.example.org/",
    "https://ads.example@good.example/",
    "https://good.example/ads.example?u=http://ads.example",
    "https://bucher.example/",
    "https://example/",
    "https://a.site/",
    "https://a.shop/",
    "http://0.0.0.0/",
]
LISTS = {
    "plain": b"ads.example\nxn--bcher-kva.example",
    "notepad": "\ufeffADS.example \r\n\r\nBÜCHER.example.\r\n".encode(),
    "utf-16": "ads.example\r\nbücher.example\r\n".encode("utf-16"),
    "windows-1252": "ads.example\rbücher.example\r".encode("cp1252"),
    "gzip": gzip.compress("ads.example\nbu\u0308cher。example\n".encode()),
    "hosts": b"# good.example\n::1 localhost\n0.0.0.0\tads.example xn--bcher-kva.example#x\n127.0.0.1 localhost\n",
    "plain hosts": b"0.0.0.0 0.0.0.0\n0.0.0.0 ads.example # good.example\n127.0.0.1 xn--bcher-kva.example\n",
    "ad blocker": "[Adblock Plus 2.0]\n! good.example\n||ads.example^\n||bücher.example^\n".encode(),
    "wildcards": "; good.example\n// good.example\n*.ads.example\n.bücher.example // good.example\n".encode(),
    "urls": "https://ads.example:443/\n  http://bücher.example/*\n".encode(),
    "column": 'site\n"ads.example"\n"bücher.example"\n'.encode(),
    "table": 'My list\nrank;domain;kind\n1;ads.example;shop\n2;"bücher.example";shop\n'.encode(),
}


def keeps(stage, url):
    return stage(wb.Document("page", "text", {"url": url}))


def pages(addresses):
    return wb.Corpus.from_texts(["text"] * len(addresses), metas=[{"url": url} for url in addresses])


@pytest.mark.parametrize("name", LISTS)
def test_lists_as_people_save_them(name):
    Path("list.txt").write_bytes(LISTS[name])
    stage = wb.BlockURLs("list.txt")
    expected = ALLOWED[:-1] if name == "plain hosts" else ALLOWED  # it lists 0.0.0.0 itself, as many do
    assert [url for url in BLOCKED + ALLOWED if keeps(stage, url)] == expected


FRAMES = ["{}", "0.0.0.0 {}", "127.0.0.1\t{} # ad", "||{}^", "*.{}", ".{}", "{}.", "https://{}/", "# {}", "{},shop"]
DOMAINS = st.lists(st.text("aB0-ü", min_size=1, max_size=3), max_size=2).map(lambda labels: ".".join([*labels, "a.b"]))


@given(st.lists(st.builds(str.format, st.sampled_from(FRAMES), DOMAINS), max_size=6))
def test_lines_that_are_not_parsed_would_give_the_same(lines):
    keys, odd = urls._split_off_odd_lines("\n".join(lines))
    found = [(key.decode(), "") for key in keys] + [address for line in odd for address in urls.addresses_in(line)]
    assert sorted(found) == sorted(address for line in lines for address in urls.addresses_in(line))


def test_paths_addresses_and_top_level_domains():
    stage = wb.BlockURLs(["news.example/Ads/", "v.example/watch?v=1", "xxx", "93.184.216.34", "[2606:2800::1]"])
    blocked = ["news.example/ads", "www.news.example/ads/1", "news.example/ads?x", "v.example/watch?v=1&t=2", "a.xxx"]
    blocked += ["http://93.184.216.34:80/", "http://[2606:2800::1]:80/"]
    allowed = ["news.example", "news.example/adsl", "v.example/watch?v=12", "xxx.example", "http://[", "\ud800"]
    assert [url for url in blocked + allowed if keeps(stage, url)] == allowed


def test_words_match_whole():
    Path("words.txt").write_text("# bad\r\nSex\r\n\r\nfree money\r\nbet365\r\nказино\r\n", encoding="utf-8-sig")
    stage = wb.BlockURLs([], words="words.txt")
    assert stage == wb.BlockURLs([], words=["sex", "free money", "bet365", "Казино"])
    blocked = ["SEX.example", "a.example/x_sex2", "a.example/?q=free%20money", "bet365.example", "казино.example"]
    allowed = ["essex.example", "a.example/free/of/money", "bet.example"]
    assert [url for url in blocked + allowed if keeps(stage, url)] == allowed


def test_documents_without_a_url_are_not_silently_passed():
    corpus = pages(["https://good.example/", None, "", 7, "/relative"])
    assert corpus.filter(wb.BlockURLs(["a.example"])).report(executor=SERIAL).dropped == {"BlockURLs: no url": 4}
    with pytest.warns(wb.WorkbenchWarning, match=r"meta\['link'\], which are kept unchecked"):
        assert len(list(corpus.filter(wb.BlockURLs(["a.example"], field="link", keep_missing=True)))) == 5


def test_a_long_list_does_not_travel_with_the_stage_and_is_loaded_once(monkeypatch):
    stage = wb.BlockURLs(f"site-{n}.example" for n in range(200_000))  # several chunks of a file
    assert len(pickle.dumps(stage)) < 1000
    loads = []
    load = wb.BlockURLs.load
    monkeypatch.setattr(wb.BlockURLs, "load", lambda self: loads.append(1) or load(self))
    numbers = range(0, 220_000, 11)
    corpus = wb.Corpus.from_texts(["x" * 500] * len(numbers), metas=[{"url": f"a.site-{n}.example"} for n in numbers])
    assert corpus.filter(stage).report(executor=SERIAL).kept == sum(n >= 200_000 for n in numbers)
    assert len(list(corpus.source.parts())) > 1
    assert len(loads) == 1
    assert len(stage.loaded[0]) == 200_000


def test_an_edited_list_is_read_again():
    corpus = pages(["https://a.example/", "https://b.example/"])
    Path("list.txt").write_text("a.example")
    allowed = corpus.filter(wb.BlockURLs("list.txt"))
    assert [page.id for page in allowed] == ["texts:2"]
    Path("list.txt").write_text("b.example")
    assert [page.id for page in allowed] == ["texts:1"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"# nothing\n", "lists no domain"),
        (b"a.example\n@@||b.example^\n", r"In list.txt, '@@\|\|b.example' is not a domain"),
        (b"a.example##.banner\n", "is not a domain"),
        (b"\x89PNG\r\n", "not a text file"),
        (gzip.compress(b"a.example\n" * 9, mtime=0)[:-9], "cut off"),
    ],
)
def test_a_bad_list_is_refused(content, message):
    Path("list.txt").write_bytes(content)
    with pytest.raises(wb.WorkbenchError, match=message):
        list(pages(["https://a.example/"]).filter(wb.BlockURLs("list.txt")))


@pytest.mark.parametrize("arguments", [{"domains": "a.example"}, {"domains": None}, {"domains": [1]}, {"words": ["?"]}])
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(wb.WorkbenchError, match=next(iter(arguments))):
        wb.BlockURLs(**{"domains": []} | arguments)
