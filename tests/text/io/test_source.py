"""The parts and the spec of a source of files."""

import json
import pickle
import shutil
import tracemalloc

import pytest
import zstandard

import mypkg as wb
from mypkg.text.documents import PART_BYTES
from tests.text.io.inputs import KINDS, encoded, jsonl, noise, save, tar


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


def test_the_spec_follows_content_names_and_options_but_not_the_place():
    save("d/a.txt", "one")
    save("d/b.txt", "two")
    corpus = wb.read("d")
    spec = corpus.spec()
    shutil.copytree("d", "elsewhere/e")
    save("elsewhere/e/store/workbench.json", "{}")
    save("elsewhere/e/.store.lock", "")
    assert wb.read("elsewhere/e").spec() == spec == json.loads(json.dumps(spec))
    assert wb.read("d", encoding="cp1252").spec() != spec != wb.read(["d/b.txt", "d/a.txt"]).spec()
    save("d/b.txt", "owt")
    assert corpus.spec() != spec


def test_a_file_read_as_a_table_does_not_meet_what_was_measured_on_it_as_text():
    save("folder/a.txt", "id,body\n1,one\n2,two two two\n3,x\n")
    assert wb.read("folder", text="body").filter(wb.Length(5)).report().kept == 1
    table = wb.read("folder/a.txt", text="body").filter(wb.Length(5))
    assert [document.text for document in table] == ["two two two"]
