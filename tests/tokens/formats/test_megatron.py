"""Megatron's own code reads our files and writes the same bytes, and large indexes stay right and cheap."""

import tracemalloc

import numpy as np
import pytest

import mypkg as wb
from mypkg.tokens.formats.base import FileContents
from mypkg.tokens.formats.megatron import MegatronShard, write_index

BYTES = wb.load_tokenizer("bytes")
END = BYTES.eos_id


def test_a_megatron_index_is_read_in_pieces(tmp_path):
    ends = np.arange(1, 600_001) * 2
    np.zeros(ends[-1], "<u2").tofile(tmp_path / "a.bin")
    write_index(tmp_path / "a.idx", FileContents(ends[-1], 9, None, lambda: iter([ends])), np.dtype("<u2"))
    tracemalloc.start()
    offsets = MegatronShard(tmp_path / "a.bin", "a").offsets()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(offsets, [0, *ends]) and peak < 2 * offsets.nbytes


def test_megatron_offsets_past_four_gigabytes_stay_right(tmp_path):
    from megatron.core.datasets.indexed_dataset import _IndexReader

    ends = np.cumsum([2**30, 2**30, 2**31 + 4, 3])
    contents = FileContents(int(ends[-1]), 50_257, lambda: iter(()), lambda: iter([ends[:1], ends[:0], ends[1:]]))
    write_index(tmp_path / "a.idx", contents, np.dtype("<u2"))
    index = _IndexReader(str(tmp_path / "a.idx"), multimodal=False)
    assert index.sequence_lengths.tolist() == [2**30, 2**30, 2**31 - 1, 5, 3]
    assert index.sequence_pointers.tolist() == [0, 2**31, 2**32, 2**33 - 2, 2**33 + 8]
    assert index.document_indices.tolist() == [0, 1, 2, 4, 5]
    with (tmp_path / "a.bin").open("wb") as sparse:
        sparse.seek(2**33 + 8)
        sparse.write(np.array([7, 8, 9], "<u2").tobytes())
    shard = MegatronShard(tmp_path / "a.bin", "a.bin")
    assert shard.offsets().tolist() == [0, *ends] and shard.read(int(ends[2]), int(ends[3])).tolist() == [7, 8, 9]


@pytest.mark.parametrize("highest", [65_498, 65_499, 119_546])
def test_megatron_reads_our_files_and_writes_the_same_bytes(tmp_path, highest):
    import torch
    from megatron.core.datasets.indexed_dataset import DType, IndexedDataset, IndexedDatasetBuilder

    documents = [[1, 2, 3, 0], [highest, 0], [4, 5, 6, 7, 8, 0]]
    wb.export(wb.TokenStore.from_ids(documents), tmp_path / "ours.bin", format="megatron")
    dataset = IndexedDataset(str(tmp_path / "ours"))
    assert dataset.sequence_lengths.tolist() == [4, 2, 6] and [dataset[i].tolist() for i in range(3)] == documents
    builder = IndexedDatasetBuilder(str(tmp_path / "theirs.bin"), DType.optimal_dtype(highest + 1))
    for ids in documents:
        builder.add_item(torch.tensor(ids))
        builder.end_document()
    builder.finalize(str(tmp_path / "theirs.idx"))
    for suffix in (".bin", ".idx"):
        assert (tmp_path / f"ours{suffix}").read_bytes() == (tmp_path / f"theirs{suffix}").read_bytes()


def test_megatron_sentences_join_to_documents(tmp_path):
    import torch
    from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

    builder = IndexedDatasetBuilder(str(tmp_path / "a.bin"), np.int32, multimodal=True)
    for sentences in ([[1, 2], [3, END]], [], [[4, END]]):
        for ids in sentences:
            builder.add_item(torch.tensor(ids))
        builder.end_document()
    builder.finalize(str(tmp_path / "a.idx"))
    assert wb.open_tokens(tmp_path / "a", tokenizer=BYTES).document_offsets().tolist() == [0, 4, 4, 6]
