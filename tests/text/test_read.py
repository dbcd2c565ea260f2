"""The arguments of `read`, right and wrong."""

import gzip

import pytest

import mypkg as wb
from tests.text.io.inputs import CLEAN, save, tar, texts, untidy_folder, zipped


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("source", ["d", "a.tar", "a.tar.gz", "a.zip"])
def test_shuffling_is_seeded_and_reaches_into_archives(source):
    files = [(f"{i:02}.txt", b"%d" % i) for i in range(20)]
    for name, content in files:
        save(f"d/{name}", content)
    save("a.tar", tar(files))
    save("a.tar.gz", gzip.compress(tar(files)))
    save("a.zip", zipped(files))
    plain, first, again, other = (texts(source, shuffle_files=seed) for seed in (None, 0, 0, 1))
    assert first == again and len({tuple(plain), tuple(first), tuple(other)}) == 3
    assert sorted(first, key=int) == plain


def test_a_readme_among_shards_gets_a_warning():
    save("d/a.jsonl", CLEAN)
    save("d/README.md", "About")
    with pytest.warns(wb.WorkbenchWarning, match="README.md"):
        wb.read("d")
    assert texts("d", format="text") == ["About", CLEAN]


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
