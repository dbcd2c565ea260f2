"""FIM on HDF5 rows keeps text, labels and mask, whatever the processes and interruptions."""

import json
import re

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.feed.export.fim_hdf5 import _run_block, fim_rows
from mypkg.tokens.formats.hdf5 import RowFile
from mypkg.tokens.tokenizer.tokenizer import RESERVED

TOK = wb.load_tokenizer("bytes").with_special_tokens(RESERVED)
END = TOK.eos_id


def row_of(ids, weights, seq_len, pad=END):
    spare = seq_len + 1 - len(ids)
    return [[*ids[:-1], *[pad] * spare], [*weights[1:], *[0] * spare], [*ids[1:], *[pad] * spare]]


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=np.array(rows, np.int32), chunks=(1, *np.shape(rows)[1:]), compression="gzip")


def read(path):
    with h5py.File(path) as file:
        return file["data"][:]


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def undone(text):
    """The text with each document's parts put back in order."""
    form = re.compile("<fim_prefix>(.*)<fim_suffix>(.*)<fim_middle>(.*)", re.DOTALL)
    return "<|endoftext|>".join(form.sub(r"\1\3\2", document) for document in text.split("<|endoftext|>"))


@pytest.fixture
def source(tmp_path):
    rng = np.random.default_rng(0)
    for i in range(3):
        ids = np.where(rng.random((40, 65)) < 0.02, END, rng.integers(97, 123, (40, 65)))
        write(tmp_path / f"in/chunk_{i}.h5", [row_of(row, [1] * 65, 64) for row in ids])
    return tmp_path / "in"


@given(st.lists(st.text("abcXYZ", min_size=2, max_size=9), min_size=1, max_size=3), st.integers(0, 999), st.booleans())
def test_the_mask_moves_with_its_tokens(texts, key, own_pad):
    ids = [i for text in [texts[0][0] + texts[0], *texts[1:]] for i in (*text.encode(), END)]
    weight = {END: 1} | dict.fromkeys(b"abc", 0) | dict.fromkeys(b"XYZ", 2)
    pad = TOK.pad_id if own_pad else END
    rows = np.array([row_of(ids, [weight[i] for i in ids], 64, pad)], np.int32)
    ((inputs, mask, labels),), counts = fim_rows(rows, wb.FIM(1), TOK, np.array([key]))
    n = len(ids) + 3 * len(texts) - 1
    assert undone(TOK.decode([inputs[0], *labels[:n]])) == TOK.decode(ids) and counts["trimmed"] == 0
    assert (inputs[1:n] == labels[: n - 1]).all()
    assert not mask[n:].any() and (inputs[n:] == pad).all() and (labels[n:] == pad).all()
    for at in range(n):
        assert mask[at] == next(weight[i] for i in labels[at:] if i in weight)


def test_unscored_text_before_the_padding_is_kept():
    ids = [*b"SCORED and not"]
    rows = np.array([row_of(ids, [1] * 6 + [0] * 8, 32)], np.int32)
    ((inputs, mask, labels),), _ = fim_rows(rows, wb.FIM(1), TOK, np.array([0]))
    assert undone(TOK.decode([inputs[0], *labels[: len(ids) + 2]])) == "SCORED and not"
    assert sorted(i for i in labels[mask == 1] if i < 256) == sorted(b"SCORED")


def test_rows_with_nothing_in_them_and_rate_zero_stay_as_they_are():
    rows = np.array([row_of([5], [0], 32), row_of([*b"some text"], [1] * 9, 32)], np.int32)
    rows[1, 2, 8:] = -100
    assert (fim_rows(rows, wb.FIM(0), TOK, np.arange(2))[0] == rows).all()
    assert (fim_rows(rows, wb.FIM(1), TOK, np.arange(2))[0][0] == rows[0]).all()


def test_epochs_differ_keep_the_shapes_and_count_what_is_trimmed(source, tmp_path):
    done = wb.fim_hdf5(source, tmp_path / "out", TOK, executor=wb.Serial())
    assert [folder.name for folder in done.folders] == ["epoch_0", "epoch_1"] and done.rows == 240
    kept = 0
    changed = 0
    for folder in done.folders:
        assert sorted(path.name for path in folder.iterdir()) == sorted(path.name for path in source.iterdir())
        for path in folder.iterdir():
            with h5py.File(path) as file:
                data = file["data"]
                assert (data.shape, data.dtype, data.chunks) == ((40, 3, 64), np.int32, (1, 3, 64))
                assert data.compression == "gzip" and file.attrs["n_examples"] == 40
            for old, (inputs, mask, labels) in zip(read(source / path.name), read(path), strict=True):
                text = undone(TOK.decode([inputs[0], *labels[mask == 1]]))
                assert TOK.decode([old[0, 0], *old[2]]).startswith(text)
                kept += len(text.replace("<|endoftext|>", "."))
                changed += (inputs != old[0]).any()
    assert done.trimmed == 240 * 65 - kept > 0 and done.changed == changed > 200
    assert (read(done.folders[0] / "chunk_0.h5") != read(done.folders[1] / "chunk_0.h5")).any(axis=(1, 2)).mean() > 0.9


def test_the_bytes_depend_on_neither_processes_nor_blocks(source, tmp_path, monkeypatch):
    wb.fim_hdf5(source, tmp_path / "two", TOK, executor=wb.Processes(2))
    monkeypatch.setattr(RowFile, "block_rows", 7)
    wb.fim_hdf5(source, tmp_path / "one", TOK, executor=wb.Serial())
    assert contents(tmp_path / "one") == contents(tmp_path / "two")


def test_an_interrupted_job_resumes_to_the_same_bytes_and_counts(source, tmp_path, monkeypatch):
    whole = wb.fim_hdf5(source, tmp_path / "whole", TOK, executor=wb.Serial())
    calls = []

    def interrupt_once(*arguments):
        calls.append(1)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return _run_block(*arguments)

    monkeypatch.setattr("mypkg.feed.export.fim_hdf5._run_block", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        wb.fim_hdf5(source, tmp_path / "out", TOK, executor=wb.Serial())
    assert len(list((tmp_path / "out").rglob("*.h5*"))) == 4
    resumed = wb.fim_hdf5(source, tmp_path / "out", TOK, executor=wb.Serial())
    assert len(calls) == 7 and resumed.trimmed == whole.trimmed
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    with pytest.raises(wb.WorkbenchError, match="(?s)seed: was 0, now 1.*overwrite=True"):
        wb.fim_hdf5(source, tmp_path / "out", TOK, seed=1)


def test_overwriting_tells_the_sources_folders_from_the_users(source, tmp_path):
    write(tmp_path / "nested/part [1]/deep/chunk_0.h5", read(source / "chunk_0.h5"))
    out = tmp_path / "out"
    options = {"epochs": 1, "overwrite": True, "executor": wb.Serial()}
    wb.fim_hdf5(tmp_path / "nested", out, TOK, **options)
    (out / "epoch_0/mine").mkdir()
    wb.fim_hdf5(tmp_path / "nested", out, TOK, **options)
    (out / "epoch_0/mine").rmdir()
    assert (out / "epoch_0/part [1]/deep/chunk_0.h5").exists()
    wb.fim_hdf5(source / "chunk_0.h5", out, TOK, **options)
    assert [file.name for file in (out / "epoch_0").iterdir()] == ["chunk_0.h5"]


@pytest.mark.parametrize("damage", ["header", "chunk"])
def test_a_corrupt_file_among_many_fails_the_job_by_name(source, tmp_path, damage):
    with h5py.File(source / "chunk_1.h5") as file:
        at = file["data"].id.get_chunk_info(30).byte_offset + 20 if damage == "chunk" else 0
    with (source / "chunk_1.h5").open("r+b") as file:
        file.seek(at)
        file.write(b"damage")
    for name, executor in {"one": wb.Serial(), "two": wb.Processes(2)}.items():
        with pytest.raises(wb.WorkbenchError, match="chunk_1.h5 is damaged"):
            wb.fim_hdf5(source, tmp_path / name, TOK, executor=executor)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert not list(tmp_path.glob("one/*/*chunk_1*"))


@pytest.mark.parametrize(
    ("line", "value", "message"), [(2, 5, "not its inputs shifted"), (0, 9999, "vocabulary"), (0, -7, "vocabulary")]
)
def test_rows_that_are_not_plain_text_are_refused(source, tmp_path, line, value, message):
    with h5py.File(source / "chunk_2.h5", "r+") as file:
        file["data"][17, line, 0] = value
    with pytest.raises(wb.WorkbenchError, match=f"Row 17 of .*chunk_2.h5 has .*{message}"):
        wb.fim_hdf5(source, tmp_path / "out", TOK, executor=wb.Serial())


def test_an_inverted_mask_stays_inverted(tmp_path):
    rows = np.array([row_of([*b"some text", END], [1] * 10, 32)])
    rows[:, 1] = 1 - rows[:, 1]
    write(tmp_path / "in/a.h5", rows)
    (tmp_path / "in/data_params.json").write_text(json.dumps({"processing": {"inverted_mask": True}}))
    (folder,) = wb.fim_hdf5(tmp_path / "in", tmp_path / "out", TOK, epochs=1, rate=1).folders
    assert read(folder / "a.h5")[0, 1].tolist() == [0] * 12 + [1] * 20 and (folder / "data_params.json").exists()


def test_gpt2_rows_get_markers_and_keep_their_text(shared_data, hub, tmp_path):
    source = shared_data / "formats/cerebras"
    with pytest.warns(wb.WorkbenchWarning, match="50,257 to 50,260"):
        done = wb.fim_hdf5(source, tmp_path / "out", hub("openai-community/gpt2"), epochs=1, rate=1)
    tok = wb.load_tokenizer(tmp_path / "out/tokenizer")
    assert tok == done.tokenizer and done.changed == 15
    for old, new in zip(read(source / "output_chunk_0.h5"), read(done.folders[0] / "output_chunk_0.h5"), strict=True):
        before, after = (tok.decode([row[0, 0], *row[2, row[1] == 1]]) for row in (old, new))
        assert before.lstrip("\ufffd").startswith(undone(after).strip("\ufffd")) and len(after) > 0.7 * len(before)
