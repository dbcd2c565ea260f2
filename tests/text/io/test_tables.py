"""CSV as spreadsheets save it, and typed columns."""

import csv
import datetime
import decimal
import pickle

import pyarrow as pa
import pyarrow.feather
import pytest

import mypkg as wb
from tests.text.io.inputs import (
    columnar,
    documents,
    ids,
    noise,
    save,
    skipped,
    table,
    texts,
)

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


def test_a_cell_that_is_no_unicode_costs_no_row():
    save("a.csv", b"text,n\nhello,+2AA-\nworld,1\n")  # half of a surrogate pair, in UTF-7
    with pytest.warns(wb.WorkbenchWarning, match="the field 'n'"):
        found = documents("a.csv", encoding="utf-7")
    assert [(document.text, document.meta["n"]) for document in found] == [("hello", r"\ud800"), ("world", "1")]
