"""A value beside the text never costs the text, and is never changed in silence. Nor do a few bad bytes."""

import json
import math

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mypkg as wb
from tests.text.io.inputs import columnar, documents, jsonl, save, texts

QUIET = {"executor": wb.Serial(), "progress": False}
EXACT = [{"id": 2**127 + 1, "x": [-(2**63) - 1]}, {"id": 2**127 + 2, "x": [1e300]}, {"id": 3, "x": [-math.inf, None]}]


def metas(source, **options):
    return [document.meta for document in documents(source, **options)]


@pytest.mark.parametrize("dump", [jsonl, json.dumps, lambda records: jsonl(records[:2]) + json.dumps(records[2])])
@pytest.mark.parametrize("ending", ["jsonl", "json", "parquet"])
def test_numbers_stay_exact_through_reading_and_writing(dump, ending):
    name = save("a.json", dump([{"text": "a", **meta} for meta in EXACT]))
    wb.read(name).write(f"out.{ending}", **QUIET)
    assert repr(metas(name)) == repr(metas(f"out.{ending}")) == repr(EXACT)


@pytest.mark.parametrize("form", ["%s", "[%s]"])
def test_an_integer_of_thousands_of_digits_keeps_them(form):
    assert metas(save("a.json", form % f'{{"text": "a", "n": {"7" * 5000}}}')) == [{"n": "7" * 5000}]


@pytest.mark.parametrize(("value", "spelled"), [(rb"\ud83d", r"\ud83d"), (b"caf\xe9", r"caf\udce9")])
def test_invalid_unicode_beside_the_text_is_spelled_out_and_noted(value, spelled):
    with pytest.warns(wb.WorkbenchWarning, match="the field 'url'"):
        (document,) = documents(save("a.jsonl", b'{"text": "a", "url": "%b"}' % value))
    assert (document.text, document.meta["url"]) == ("a", spelled)
    assert list(document.meta["changed_values"]) == ["url"]


FAR = pa.array([1_700_000_000_000_000], pa.timestamp("ms"))
FAR_SPELLED = "55840-11-08T22:13:20.000"
ODD_COLUMNS = [
    (FAR, FAR_SPELLED),
    (pa.StructArray.from_arrays([FAR, pa.array([1])], ["at", "n"]), {"at": FAR_SPELLED, "n": 1}),
    (pa.ListArray.from_arrays([0, 1], FAR), [FAR_SPELLED]),
    (pa.array([3_000_000], pa.date32()), "10183-09-21"),
    (pa.array([0], pa.timestamp("ms", "Mars/Olympus")), "1970-01-01T00:00:00.000+00:00"),
    (pa.array([1], pa.timestamp("ns")), "1970-01-01T00:00:00.000000001"),
    (pa.array([1], pa.time64("ns")), "00:00:00.000000001"),
    (pa.array([2**62], pa.duration("s")), f"{2**62} s"),
    (pa.array([math.inf], pa.float32()), math.inf),
]


@pytest.mark.parametrize(("column", "expected"), ODD_COLUMNS)
@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_any_value_of_arrow_is_kept(column, expected, kind):
    name = save(f"a.{kind}", columnar(pa.table({"text": ["a"], "odd": column}), kind))
    assert documents(name) == [wb.Document(f"{name}:1", "a", {"odd": expected})]


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_a_string_column_that_is_not_utf8(kind):
    bad = pa.array([b"caf\xe9"]).view(pa.string())
    name = save(f"a.{kind}", columnar(pa.table({"text": ["a"], "url": bad}), kind))
    with pytest.warns(wb.WorkbenchWarning, match="the field 'url'"):
        assert texts(name) == ["a"]
    with pytest.raises(wb.WorkbenchError, match="encoding_errors='replace'"):
        texts(name, text="url")
    assert texts(name, text="url", encoding_errors="replace") == ["caf\ufffd"]


def test_columns_of_one_name_are_both_kept():
    table = pa.Table.from_arrays([pa.array(["a"]), pa.array([1]), pa.array([2])], ["text", "n", "n"])
    assert metas(save("a.arrow", columnar(table, "arrow"))) == [{"n": 1, "n 3": 2}]


def test_read_hf_keeps_odd_values_too():
    seen = pa.concat_arrays([pa.array([0] * 200, FAR.type), FAR])
    table = pa.table({"text": [str(n) for n in range(201)], "seen": seen, "loss": [math.inf] * 201})
    pq.write_table(table, "a.parquet")
    for corpus in (wb.read_hf(datasets.Dataset(table)), wb.read_hf("parquet", data_files="a.parquet", cache_dir="c")):
        rows = list(corpus)
        assert [row.text for row in rows] == table["text"].to_pylist()
        assert rows[-1].meta == {"seen": FAR_SPELLED, "loss": math.inf}


def test_read_hf_does_not_decode_a_picture():
    table = datasets.Dataset.from_dict({"text": ["a"], "picture": [{"bytes": b"broken", "path": "a.png"}]})
    (row,) = wb.read_hf(table.cast_column("picture", datasets.Image()))
    assert row.meta == {"picture": {"bytes": "YnJva2Vu", "path": "a.png"}}


def test_read_hf_names_an_object_that_it_cannot_keep():
    table = datasets.Dataset.from_dict({"text": ["a"]}).with_transform(lambda rows: rows | {"odd": [object()]})
    with pytest.warns(wb.WorkbenchWarning, match="the field 'odd'"):
        (row,) = wb.read_hf(table)
    assert (row.text, row.meta["odd"]) == ("a", "<object>")


def test_read_hf_warns_where_datasets_has_rounded():
    save("a.jsonl", jsonl([{"text": "a", "id": 2**60 + 1}, {"text": "b", "id": 0.5}]))
    with pytest.warns(wb.WorkbenchWarning, match="rounded large integers in the field 'id'"):
        list(wb.read_hf("json", data_files="a.jsonl", cache_dir="c"))


@pytest.mark.parametrize(("value", "words"), [(np.array([math.nan]), "NaN"), (b"\xff", "base64")])
def test_write_names_what_it_changes(value, words):
    with pytest.warns(wb.WorkbenchWarning, match=words):
        wb.Corpus.from_texts(["a"], [{"x": value}]).write("a.jsonl", **QUIET)


def test_write_keeps_half_of_a_surrogate_pair():
    wb.Corpus.from_texts(["é"], [{"x": "\ud83d"}]).write("a.jsonl", **QUIET)
    with open("a.jsonl", encoding="utf-8") as file:
        assert json.load(file) == {"text": "é", "meta": {"x": "\ud83d"}}


@pytest.mark.parametrize(
    ("name", "form", "options"),
    [
        ("a.txt", b"%b|%b", {"separator": "|"}),
        ("a.jsonl", b'{"text": "%b"}\n{"text": "%b"}', {}),
        ("a.json", b'[{"text": "%b"},\n{"text": "%b"}]', {}),
        ("a.csv", b"text\n%b\n%b\n", {}),
    ],
)
def test_bad_bytes_are_replaced_and_counted_on_request(name, form, options):
    save(name, form % ("déjà \ufffd vu".encode(), "café".encode() + b"\xff\xfe"))
    with pytest.raises(wb.WorkbenchError, match="encoding_errors='replace'"):
        texts(name, **options)
    found = documents(name, encoding_errors="replace", **options)
    assert [row.text for row in found] == ["déjà \ufffd vu", "café\ufffd\ufffd"]
    assert [row.meta.get("replaced_bytes") for row in found] == [None, 2]


def test_an_early_bad_byte_does_not_garble_the_rest_of_a_large_file():
    name = save("a.txt", b"\x01a \xe9 " + b"plain " * 200_000 + "|déjà".encode())
    first, second = documents(name, separator="|", encoding_errors="replace")
    assert (first.meta["replaced_bytes"], second.text) == (1, "déjà")


def test_replacing_does_not_wipe_out_another_encoding():
    western = "Un café très sucré, à emporter."
    assert texts(save("a.txt", western.encode("cp1252")), encoding_errors="replace") == [western]
    with pytest.raises(wb.WorkbenchError, match="Name its encoding"):
        texts(save("b.txt", "Все счастливые семьи похожи".encode("cp1251")), encoding_errors="replace")
