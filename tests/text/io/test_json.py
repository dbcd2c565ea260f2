"""JSONL files and JSON arrays: untidy, broken and huge."""

import json

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text.io.compression import CHUNK, MAX_DOCUMENT_BYTES
from tests.text.io.inputs import CLEAN, RECORDS, TEXTS, documents, ids, jsonl, save, skipped, texts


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


def test_a_line_beyond_the_limit_is_dropped_and_the_next_keeps_its_number():
    filler = zstandard.compress(b"x" * CHUNK) * (MAX_DOCUMENT_BYTES // CHUNK + 2)
    name = save("a.jsonl.zst", zstandard.compress(b'"one"\n"') + filler + zstandard.compress(b'"\n"three"\n'))
    assert ids(name, on_error="skip") == ["a.jsonl.zst:1", "a.jsonl.zst:3"]
    with pytest.raises(wb.WorkbenchError, match="line 2: .*limit of 64 MB"):
        texts(name)
