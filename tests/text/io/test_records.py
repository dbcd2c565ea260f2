"""The text and the meta of a record."""

import json

import pytest
import zstandard

import mypkg as wb
from tests.text.io.inputs import KINDS, documents, encoded, jsonl, save, texts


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
