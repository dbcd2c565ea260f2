"""Exports read back exactly, equal other tools' own files, and replace only what they made."""

import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import mypkg as wb
from mypkg.tokens.formats import flat
from mypkg.tokens.tokenizer.tokenizer import RESERVED

FORMATS = ["nanogpt", "npy", "llmc", "megatron", "datatrove", "hdf5"]
BYTES = wb.load_tokenizer("bytes")
END = BYTES.eos_id


def store_of(lengths, letter=97, tokenizer=BYTES):
    return wb.TokenStore.from_ids([[letter + i % 9] * (n - 1) + [END] for i, n in enumerate(lengths)], tokenizer)


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


@pytest.mark.filterwarnings("error::mypkg.core.errors.WorkbenchWarning")
@pytest.mark.parametrize("shard_tokens", [None, 13, 30])
@pytest.mark.parametrize("format", FORMATS)
def test_an_export_opens_again_with_nothing_assumed(tmp_path, format, shard_tokens):
    store = store_of([4, 2, 6, 13, 1, 9, 5])
    seq_len = 5 if format == "hdf5" else None
    wb.export(store, tmp_path / "out", format=format, shard_tokens=shard_tokens, seq_len=seq_len)
    again = wb.open_tokens(tmp_path / "out")
    assert again.tokens().tolist() == store.tokens().tolist() and again.tokenizer == BYTES
    assert again.document_offsets().tolist() == store.document_offsets().tolist()
    assert again.format == format and again.check().ok
    last_label = 1 if format == "hdf5" else 0
    assert max(shard.n_tokens for shard in again.stream.shards) <= (shard_tokens or 40) + last_label


@pytest.mark.parametrize("highest", [65_535, 65_536, 119_546, 2**31, 2**32 - 1])
@pytest.mark.parametrize("format", FORMATS)
def test_wide_ids_read_back_exactly_or_are_refused(tmp_path, format, highest):
    store = wb.TokenStore.from_ids([[1, 65_535], [highest, 0]])
    if highest > {"nanogpt": 65_535, "megatron": 2**31 - 1, "hdf5": 2**31 - 1}.get(format, 2**32):
        with pytest.raises(wb.WorkbenchError, match=f"Id {highest:,} does not fit"):
            wb.export(store, tmp_path / "out", format=format)
        assert not (tmp_path / "out").exists()
    else:
        wb.export(store, tmp_path / "out", format=format)
        assert wb.open_tokens(tmp_path / "out").tokens().tolist() == [1, 65_535, highest, 0]


def test_exports_equal_the_reference_files(shared_data, hub, tmp_path):
    formats = shared_data / "formats"
    gpt2 = wb.load_tokenizer(hub("openai-community/gpt2"))
    documents = [doc["ids"] for doc in json.loads((formats / "expected.json").read_text())["documents"]]
    store = wb.TokenStore.from_ids([[*ids, gpt2.eos_id] for ids in documents], gpt2)
    first = wb.open_tokens(formats / "llmc", tokenizer=gpt2)
    for data, format, name in [
        (store, "nanogpt", "nanogpt/train.bin"),
        (store, "megatron", "megatron/uint16_text_document.bin"),
        (store, "datatrove", "datatrove/00000_unshuffled.ds"),
        (first, "llmc", "llmc/fineweb_val_000000.bin"),
        (first.take(400), "npy", "build_nanogpt/edufineweb_val_000000.npy"),
    ]:
        for file in wb.export(data, tmp_path / name, format=format).files:
            assert file.read_bytes() == (formats / file.relative_to(tmp_path)).read_bytes(), file.name
    (file,) = wb.export(store, tmp_path / "rows.h5", format="hdf5", seq_len=64).files
    with h5py.File(file) as ours, h5py.File(formats / "cerebras/output_chunk_0.h5") as theirs:
        assert (ours["data"][:] == theirs["data"][:]).all() and dict(ours.attrs) == dict(theirs.attrs)


@pytest.mark.parametrize("format", FORMATS)
def test_larger_shards_leave_no_stale_ones(tmp_path, format):
    store = store_of([10] * 12)
    per_shard = {"megatron": 2, "datatrove": 3}.get(format, 1)
    (tmp_path / "notes.txt").write_text("mine")
    assert len(wb.export(store, tmp_path, format=format, shard_tokens=10).files) == 12 * per_shard
    done = wb.export(store, tmp_path, format=format, shard_tokens=60)
    assert len(done.files) == 2 * per_shard and visible(tmp_path) == ["notes.txt", *(f.name for f in done.files)]


def test_a_finished_export_is_kept_and_a_changed_one_is_noticed(tmp_path):
    store = store_of([10] * 12)
    first, second = wb.export(store, tmp_path, format="npy", shard_tokens=60).files
    before = first.stat().st_ino, first.stat().st_mtime_ns
    wb.export(store, tmp_path, format="npy", shard_tokens=60)
    assert (first.stat().st_ino, first.stat().st_mtime_ns) == before
    second.unlink()
    with pytest.raises(wb.WorkbenchError, match=f"lacks {second.name}"):
        wb.open_tokens(tmp_path)
    wb.export(store, tmp_path, format="npy", shard_tokens=60)
    second.write_bytes(second.read_bytes().replace(b"a\0a\0", b"a\0b\0"))
    assert wb.open_tokens(tmp_path).check().kinds == {"checksum"}
    with pytest.raises(wb.WorkbenchError, match="changed since it was exported.*overwrite=True"):
        wb.export(store, tmp_path, format="npy", shard_tokens=60)
    with pytest.raises(wb.WorkbenchError, match="(?s)other data or settings.*overwrite=True"):
        wb.export(store_of([5]), tmp_path, format="npy")
    wb.export(store_of([5]), tmp_path, format="megatron", overwrite=True)
    assert visible(tmp_path) == ["train.bin", "train.idx"]


@pytest.mark.parametrize("name", ["train.bin", "train_000007.bin", "train.idx"])
def test_files_that_we_did_not_make_are_never_replaced(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(wb.WorkbenchError, match=f"{name} is not from this export"):
        wb.export(store_of([5]), tmp_path, format="nanogpt", overwrite=True)
    assert [path.name for path in tmp_path.iterdir()] == [name] and (tmp_path / name).read_text() == "mine"


def test_a_damaged_store_is_not_exported(tmp_path):
    corpus = wb.Corpus.from_texts(["Some text.", "Some more."])
    wb.tokenize(corpus, "bytes", tmp_path / "store", executor=wb.Serial())
    shard = tmp_path / "store/000000.tokens"
    shard.write_bytes(shard.read_bytes().replace(b"m", b"n"))
    store = wb.open_tokens(tmp_path / "store")
    for data in (store, store.take(5), wb.Mix({"only": store}, tokens={"only": 5})):
        with pytest.raises(wb.WorkbenchError, match="fails its checksum"):
            wb.export(data, tmp_path / "out", format="npy")
    assert not (tmp_path / "out").exists()


def test_a_failed_export_leaves_the_earlier_one_whole(tmp_path):
    wb.export(wb.TokenStore.from_ids([1, 2, 3]), tmp_path, format="nanogpt")
    wide = wb.TokenStore.from_ids([*range(50), 70_000])
    with pytest.raises(wb.WorkbenchError, match="does not fit"):
        wb.export(wide, tmp_path, format="nanogpt", shard_tokens=10, overwrite=True)
    assert wb.open_tokens(tmp_path).tokens().tolist() == [1, 2, 3] and len(list(tmp_path.rglob("*.bin"))) == 1


def test_an_interrupted_exchange_never_passes_for_whole(tmp_path, monkeypatch):
    store = store_of([10] * 12)
    rename = Path.rename
    wb.export(store, tmp_path, format="npy", shard_tokens=10)

    def interrupt(self, target):
        if self.name == "train_000001.npy":
            raise KeyboardInterrupt
        return rename(self, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "rename", interrupt)
        wb.export(store, tmp_path, format="npy", shard_tokens=60)
    with pytest.raises(wb.WorkbenchError, match="cut short"):
        wb.open_tokens(tmp_path)
    wb.export(store, tmp_path, format="npy", shard_tokens=60)
    assert wb.open_tokens(tmp_path).n_tokens == 120 and len(visible(tmp_path)) == 2


def test_train_and_val_share_a_folder_that_the_usual_loader_can_list(tmp_path):
    wb.export(store_of([10] * 3), tmp_path / "a/edu_train.npy", format="npy", shard_tokens=20)
    wb.export(store_of([7]), tmp_path / "a/edu_val.npy", format="npy")
    folder = shutil.move(tmp_path / "a", tmp_path / "b")
    for split, sizes in {"train": [20, 10], "val": [7]}.items():
        assert [len(np.load(path)) for path in sorted(folder.iterdir()) if split in path.name] == sizes
        assert wb.open_tokens(folder, split=split).tokenizer == BYTES


def test_exporting_again_restores_a_lost_tokenizer(tmp_path):
    wb.export(store_of([3]), tmp_path, format="npy")
    shutil.rmtree(next(tmp_path.glob(".workbench/tokenizer-*")))
    wb.export(store_of([3]), tmp_path, format="npy")
    assert wb.open_tokens(tmp_path).tokenizer == BYTES


def test_held_out_tokens_are_not_named_train(tmp_path):
    for name in ("web/val", "web"):
        wb.export(wb.TokenStore.from_ids([5, END], BYTES, name=name), tmp_path / "out", format="npy")
    assert visible(tmp_path / "out") == ["train.npy", "val.npy"]


def test_a_document_longer_than_a_shard_stays_whole_with_a_warning(tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="one has 30 tokens"):
        wb.export(store_of([4, 30, 4, 4]), tmp_path, format="megatron", shard_tokens=10)
    assert [shard.n_tokens for shard in wb.open_tokens(tmp_path).stream.shards] == [4, 30, 8]


def test_llmc_refuses_more_tokens_than_its_header_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(flat, "LLMC", replace(flat.LLMC, max_tokens=9))
    with pytest.raises(wb.WorkbenchError, match="shard_tokens"):
        wb.export(store_of([10]), tmp_path, format="llmc")


def test_a_mix_is_interleaved_throughout_and_follows_its_stages(tmp_path):
    stores = {"a": store_of([10] * 200, letter=65), "b": store_of([5] * 400)}
    mix = wb.Mix(stores, weights=[3, 1], tokens=3000, stages={2000: [0, 1]})
    wb.export(mix, tmp_path, format="megatron", shard_tokens=700)
    again = wb.open_tokens(tmp_path)
    ids = again.tokens().reshape(-1, 200)
    assert np.abs((ids < 97).sum(axis=1) - ([135] * 10 + [0] * 5)).max() <= 9 and again.check().ok


def test_a_source_without_documents_is_still_interleaved(tmp_path):
    mix = wb.Mix({"a": wb.TokenStore.from_ids([1] * 20_000), "b": wb.TokenStore.from_ids([2] * 20_000)})
    (file,) = wb.export(mix, tmp_path, format="npy").files
    assert (np.load(file)[:4096] == 1).mean() == 0.5


def test_sources_with_the_separator_on_either_side_mix_without_joining_documents(tmp_path):
    np.array([END, 65, 65] * 20 + [END], "<u2")[:-1].tofile(tmp_path / "a.bin")
    mix = wb.Mix({"a": wb.open_tokens(tmp_path / "a.bin", tokenizer=BYTES), "b": store_of([3] * 20)})
    (file,) = wb.export(mix, tmp_path / "out", format="npy").files
    assert all(len(set(text)) <= 1 for text in BYTES.decode(np.load(file)).split("<|endoftext|>"))


@pytest.mark.parametrize("options", [{}, {"objective": wb.FIM(1)}, {"packing": "documents"}])
def test_batches_become_finished_rows(tmp_path, options):
    store = store_of([17, 9, 30] * 20, tokenizer=BYTES.with_special_tokens(RESERVED))
    batches = wb.Batches(store, seq_len=32, batch_size=4, **options)
    parts = []
    for path in wb.export(batches, tmp_path, format="hdf5", shard_tokens=350).files:
        with h5py.File(path) as file:
            data = file["data"]
            assert (data.dtype, data.chunks, data.compression) == (np.int32, (1, 3, 32), "gzip")
            assert file.attrs["n_examples"] == len(data) <= 10
            parts.append(data[:])
    inputs, mask, labels = np.concatenate(parts).swapaxes(0, 1)
    assert (inputs == np.concatenate([batch.inputs for batch in batches])).all() and labels.min() >= 0
    assert (np.where(mask, labels, -100) == np.concatenate([batch.targets for batch in batches])).all()


@pytest.mark.parametrize(
    "options",
    [{"objective": wb.MLM()}, {"objective": wb.UL2()}, {"objective": wb.PrefixLM()}, {"isolate_documents": True}],
)
def test_attention_that_rows_cannot_hold_is_refused(tmp_path, options):
    store = store_of([50] * 20, tokenizer=BYTES.with_special_tokens(RESERVED))
    with pytest.raises(wb.WorkbenchError, match="attention"):
        wb.export(wb.Batches(store, seq_len=32, batch_size=2, **options), tmp_path, format="hdf5")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("out", {"format": "dolma"}, "format must be one of"),
        ("out", {"format": "npy", "shard_tokens": 0}, "shard_tokens"),
        ("out", {"format": "npy", "seq_len": 8}, "seq_len is for"),
        ("out", {"format": "hdf5", "steps": 8}, "steps is for"),
        ("out.bin", {"format": "npy"}, "must end in .npy"),
    ],
)
def test_arguments_that_cannot_work_are_named(tmp_path, name, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.export(store_of([5]), tmp_path / name, **options)


@pytest.mark.parametrize("format", ["npy", "megatron", "hdf5"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, format):
    monkeypatch.setattr("mypkg.feed.export.stream._BLOCK_TOKENS", 1 << 14)
    peaks = []
    for size in (1, 2_000, 20_000):
        np.tile(np.array([*[97] * 199, END], "<u2"), size).tofile(tmp_path / f"{size}.bin")
        store = wb.open_tokens(tmp_path / f"{size}.bin", tokenizer=BYTES)
        tracemalloc.start()
        wb.export(store, tmp_path / f"out{size}", format=format)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 3e6  # the larger file has 7 MB more


def test_a_receipt_does_not_speak_for_a_file_that_took_the_place_of_ours(tmp_path):
    (file,) = wb.export(store_of([5]), tmp_path, format="nanogpt").files
    np.array([7, 119_546, 300], "<u4").tofile(file)
    with pytest.warns(wb.WorkbenchWarning, match="receipt is not used"):
        store = wb.open_tokens(tmp_path)
    assert store.tokenizer is None and store.tokens().tolist() == [7, 119_546, 300]
