"""What `write_blocks` saves reads back unchanged, and a failure leaves nothing behind."""

import json
import os

import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text.documents import Block
from mypkg.text.engine.write import write_blocks

ENDINGS = ["jsonl", "jsonl.zst", "JSONL.GZ", "jsonl.bz2", "json", "json.xz", "parquet"]
KEYS = st.sampled_from(["text", "meta", "Text", "n", "", "a.b"])
SCALARS = st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.text(max_size=3) | st.floats(-1e300, 1e300)
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner), max_leaves=3)


def block(*documents):
    texts, metas = [text for text, _ in documents], [meta for _, meta in documents]
    return Block(texts, metas, ["texts"] * len(texts), list(range(1, len(texts) + 1)))


@pytest.mark.parametrize("ending", ["jsonl", "json", "parquet"])
@given(documents=st.lists(st.tuples(st.text(), st.dictionaries(KEYS, VALUES)), min_size=1, max_size=4))
def test_any_documents_read_back_with_the_same_types(tmp_path, ending, documents):
    path = tmp_path / f"out.{ending}"
    assert write_blocks([block(*documents[:1]), Block(), block(*documents[1:])], path, overwrite=True) == len(documents)
    (back,) = (part.load() for part in wb.read(path).source.parts())
    assert json.dumps([*zip(back.texts, back.metas, strict=True)], sort_keys=True) == json.dumps(
        documents, sort_keys=True
    )


@pytest.mark.parametrize("ending", ENDINGS)
def test_writing_again_is_harmless_and_other_content_needs_overwrite(tmp_path, ending):
    path = tmp_path / "new" / f"out.{ending}"
    for _ in range(2):
        write_blocks([block(("one", {"n": 1}))], path)
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        write_blocks([block(("two", {}))], path)
    assert list(wb.read(path)) == [wb.Document(f"{path.name}:1", "one", {"n": 1})]
    write_blocks([block(("two", {}))], path, overwrite=True)
    assert [document.text for document in wb.read(path)] == ["two"] and os.listdir(path.parent) == [path.name]


def test_regular_fields_become_parquet_columns(tmp_path):
    write_blocks([block(("a", {"lang": None, "n": 1})), block(("b", {"lang": "en", "n": 2}))], tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == {"text": ["a", "b"], "lang": [None, "en"], "n": [1, 2]}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_failure_leaves_no_file(tmp_path, ending):
    with pytest.raises(wb.WorkbenchError, match="texts:2 cannot be written"):
        write_blocks([block(("a", {})), block(("b", {}), ("c", {"f": print}))], tmp_path / f"out.{ending}")
    with pytest.raises(wb.WorkbenchError, match="no document"):
        write_blocks([Block()], tmp_path / f"out.{ending}")
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("name", ["out.csv", "out", "out.parquet.gz"])
def test_an_unknown_ending_is_refused(tmp_path, name):
    with pytest.raises(wb.WorkbenchError, match=r"\.parquet, \.jsonl or \.json"):
        write_blocks([block(("a", {}))], tmp_path / name)


@pytest.mark.parametrize("ending", ["jsonl", "json.gz", "parquet"])
def test_the_output_of_release_0_1_is_found_again(tmp_path, ending):
    (tmp_path / "in/lang=en").mkdir(parents=True)
    (tmp_path / "in/lang=en/a.txt").write_text("One")
    path = tmp_path / f"out.{ending}"
    write_blocks([block(("One", {"folder": "lang=en", "filename": "a.txt", "encoding": "utf-8"}))], path)
    as_released = path.read_bytes()

    def write(**options):
        wb.read(tmp_path / "in").write(path, executor=wb.Serial(), **options)

    with pytest.warns(wb.WorkbenchWarning, match="without partition columns"):
        write()
    assert path.read_bytes() == as_released

    (tmp_path / "in/lang=en/a.txt").write_text("Two")
    with pytest.raises(wb.WorkbenchError, match="exists with other content"):
        write()
    (tmp_path / "in/lang=en/a.txt").write_text("One")
    write(overwrite=True)
    assert [document.meta["lang"] for document in wb.read(path)] == ["en"]
