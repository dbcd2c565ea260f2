"""A folder that a data tool wrote gives what that tool's own reader gives."""

import os
import shutil
from pathlib import Path

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mypkg as wb
from mypkg.text.io import source
from tests.text.io.inputs import CLEAN, RECORDS, TEXTS, columnar, documents, save, skipped, tar, texts

DATASET = datasets.Dataset.from_list(RECORDS)


def test_a_saved_data_set_gives_each_row_once():
    DATASET.save_to_disk("saved", num_shards=3)
    DATASET.save_to_disk("saved", num_shards=2)  # the three old shards stay
    datasets.load_from_disk("saved").map(lambda row: {"length": len(row["text"])})  # and this leaves a copy
    assert len(list(Path("saved").glob("*.arrow"))) == 6
    assert texts("saved") == texts("saved", on_error="skip") == texts("saved/*.arrow") == TEXTS
    assert texts(".", include="*.arrow") == TEXTS
    assert [reason for _, reason in skipped("saved")] == ["side file"] * 6

    os.remove("saved/data-00001-of-00002.arrow")
    with pytest.raises(wb.WorkbenchError, match="lacks data-00001-of-00002.arrow"):
        wb.read("saved")


def test_the_users_own_file_in_a_saved_data_set_is_read():
    DATASET.save_to_disk("saved")
    save("saved/extra.jsonl", '{"text": "Mine"}')
    assert texts("saved/*.jsonl") == ["Mine"]
    assert texts("saved") == [*TEXTS, "Mine"]


def test_a_list_of_its_files_and_its_zip_give_each_row_once():
    DATASET.save_to_disk("saved")
    datasets.load_from_disk("saved").map(lambda row: {"text": "Mapped"})
    assert texts(sorted(Path("saved").glob("*.arrow"))) == texts(sorted(Path("saved").iterdir())) == TEXTS
    assert texts(list(Path("saved").glob("cache-*"))) == ["Mapped"] * 3
    assert texts(shutil.make_archive("saved", "zip", "saved")) == TEXTS

    DATASET.save_to_disk("saved", num_shards=2)
    for both_saves in (sorted(Path("saved").glob("*.arrow")), shutil.make_archive("twice", "zip", "saved")):
        with pytest.warns(wb.WorkbenchWarning, match="two saves"):
            assert len(texts(both_saves)) == 6


def test_the_copy_is_left_out_of_an_archive_too():
    data = columnar(RECORDS, "arrow")
    name = save("a.tar", tar([("d/cache-0123456789abcdef.arrow", data), ("d/data-00000-of-00001.arrow", data)]))
    assert texts(name) == TEXTS
    assert "mended_reader" in wb.read(name).source.spec()


def test_splits_are_not_mixed_in_silence():
    datasets.DatasetDict(train=DATASET, test=DATASET.select([0])).save_to_disk("saved")
    with pytest.warns(wb.WorkbenchWarning, match="splits test, train"):
        assert texts("saved") == [TEXTS[0], *TEXTS]
    assert texts("saved/train") == TEXTS
    with pytest.warns(wb.WorkbenchWarning, match="splits test, train"):
        assert texts(shutil.make_archive("saved", "zip", "saved")) == [TEXTS[0], *TEXTS]


@pytest.mark.parametrize("has_copy", [False, True])
def test_a_store_of_release_0_1_is_reused_only_if_it_holds_each_row_once(monkeypatch, has_copy):
    DATASET.save_to_disk("saved")
    if has_copy:
        shutil.copy("saved/data-00000-of-00001.arrow", "saved/cache-0123456789abcdef.arrow")

    def build():
        return wb.tokenize(wb.read("saved", on_error="skip", include="*"), "bytes", "store", executor=wb.Serial())

    with monkeypatch.context() as release:
        release.setattr("mypkg.text.io.files.side_names", lambda *_: {})
        assert build().n_documents == 3 + 3 * has_copy
    if has_copy:
        with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
            build()
    else:
        assert build().n_documents == 3


def test_partitions_and_side_files_are_read_as_by_pyarrow(monkeypatch):
    monkeypatch.setattr(source, "RANGE_BYTES", 1)  # each file is read by itself, and the types must still agree
    table = pa.table({"text": TEXTS, "site": ["7", "a/b c", None], "year": [2020, 2021, 2021]})
    pq.write_to_dataset(table, "d", partition_cols=["year", "site"])
    pq.write_metadata(table.schema, "d/_common_metadata")
    save("d/_SUCCESS", '{"committer": "magic"}')
    save("d/_temporary/0/part-00000.parquet", columnar(RECORDS, "parquet"))
    save("d/year=2020/_committed_123", '{"added": []}')
    expected = pq.read_table("d", partitioning=pa.dataset.HivePartitioning.discover()).to_pylist()
    assert len(expected) == 3
    for where in ("d", "d/**/*.parquet"):
        assert [{"text": document.text, **document.meta} for document in documents(where)] == expected


def test_a_field_of_the_record_is_not_overwritten_by_its_partition():
    save("d/n=0/a.jsonl", CLEAN)
    assert [document.meta for document in documents("d")][:2] == [{"n": "0"}, {"n": "1", "partition.n": 0}]


def test_other_folders_keep_their_underscores():
    save("site/_index.md", "Home")
    save("site/about.md", "About")
    assert texts("site") == ["Home", "About"]
    save("sums/_intro.txt", "Intro")
    save("sums/_metadata", "Notes")
    save("sums/x=1.txt", "One")
    assert texts("sums") == ["Intro", "Notes", "One"]
    save("table/_unknown.parquet", columnar(RECORDS, "parquet"))
    save("table/en.parquet", columnar(RECORDS, "parquet"))
    assert texts("table") == TEXTS * 2
    save("repo/_metadata", "Notes")
    assert texts("repo", format="text") == ["Notes"]


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        (["_delta_log/0.json"], "Delta Lake"),
        ([".hoodie/a.commit"], "Hudi"),
        (["metadata/v1.metadata.json", "metadata/snap-1.avro"], "Iceberg"),
    ],
)
def test_a_table_with_a_history_is_refused_by_name(files, kind):
    save("d/part-00000.parquet", columnar(RECORDS, "parquet"))
    for name in files:
        save(f"d/{name}", "{}")
    with pytest.raises(wb.WorkbenchError, match=kind):
        wb.read("d", include="*.parquet")
