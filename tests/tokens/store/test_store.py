"""A store reads as one array with documents, however it is divided, and costs little to open however large it is."""

import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.core.results import claim
from mypkg.tokens.store.manifest import KIND, VERSION, Manifest, ShardContents, write_shard
from mypkg.tokens.store.shards import ArrayShard, Extent, FileShard, Shard
from mypkg.tokens.store.store import open_native

BYTES = wb.load_tokenizer("bytes")
END = BYTES.eos_id
flat_ids = st.lists(st.integers(0, 3), min_size=1, max_size=60).map(lambda ids: np.array(ids, np.uint16))


class Unmappable(Shard):
    def __init__(self, name, ids):
        self.name = name
        self.ids = ids
        self.n_tokens = len(ids)
        self.dtype = ids.dtype

    def read(self, start, stop):
        return self.ids[start:stop]


def divided(ids, cuts, kind=ArrayShard, **options):
    bounds = [0, *sorted(min(cut, len(ids)) for cut in cuts), len(ids)]
    shards = [kind(f"s{i}", ids[a:b]) for i, (a, b) in enumerate(pairwise(bounds))]
    return wb.TokenStore(shards, name="s", identity={}, **options)


def on_disk(folder, documents):
    """A store of our format with one document in each shard."""
    with claim(folder, KIND, VERSION, {}):
        entries = [
            write_shard(
                folder, f"{i:06d}", ShardContents(np.array(ids), np.array([0, len(ids)]), ["f"], [i + 1], {}), "<u2"
            )
            for i, ids in enumerate(documents)
        ]
        Manifest("uint16", END, False, None, {"content": str(documents)}, {}, None, entries).write(folder)
    return open_native(folder)


@given(
    flat_ids, st.lists(st.integers(0, 60), max_size=5), st.integers(1, 60), st.sampled_from([ArrayShard, Unmappable])
)
def test_windows_do_not_depend_on_the_shards(ids, cuts, limit, kind):
    ids = ids + 1
    store = divided(ids, cuts, kind).take(min(limit, len(ids)))
    padded = np.pad(ids[:limit], (0, 80))
    starts = np.arange(65)
    expected = [padded[start : start + 7].tolist() for start in starts]
    for view in (store, store, store.in_memory(), pickle.loads(pickle.dumps(store)) if kind is ArrayShard else store):
        assert view.gather(starts, 7).tolist() == expected
        assert view.tokens().tolist() == ids[:limit].tolist()
        assert view.tokens(3, -2).tolist() == ids[:limit][3:-2].tolist()


@given(flat_ids, st.lists(st.integers(0, 60), max_size=4), st.booleans(), st.integers(1, 60))
def test_documents_from_separators_match_a_plain_split(ids, cuts, first, limit):
    starts = [i for i in range(len(ids)) if i == 0 or ids[i if first else i - 1] == 0]
    starts = [start for start in starts if start < limit]
    n = min(limit, len(ids))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mypkg.tokens.store.documents._BIN_TOKENS", 7)
        store = divided(ids, cuts, separator=0, separator_first=first).take(n)
        assert store.document_offsets().tolist() == [*starts, n] and store.n_documents == len(starts)
        for index, (start, stop) in enumerate(pairwise([*starts, n])):
            document = store.document(index)
            assert (document.index, document.start, document.stop) == (index, start, stop)
            for position in range(start, stop):
                assert store.document_at(position) == index and store.origin(position).document_id == document.id
        with pytest.raises(wb.WorkbenchError, match="no document"):
            store.document(len(starts))


@given(st.lists(st.lists(st.integers(0, 4), max_size=4), min_size=1, max_size=4).filter(lambda x: sum(map(sum, x))))
def test_documents_from_an_index_may_be_empty(lengths):
    shards = [ArrayShard("s", np.ones(sum(part), np.uint16), np.cumsum([0, *part])) for part in lengths]
    store = wb.TokenStore(shards, name="s", identity={})
    offsets = np.cumsum([0, *sum(lengths, [])]).tolist()
    assert store.document_offsets().tolist() == offsets and store.n_documents == len(offsets) - 1
    for index, (start, stop) in enumerate(pairwise(offsets)):
        assert (store.document(index).start, store.document(index).stop) == (start, stop)
        assert all(store.document_at(position) == index for position in range(start, stop))
    for n in range(1, store.n_tokens):
        assert store.take(n).document_offsets().tolist() == [*(start for start in offsets if start < n), n]
        assert store.take(n).n_documents == sum(start < n for start in offsets)


def test_shards_of_different_widths_read_as_the_wider():
    shards = [ArrayShard("a", np.array([1, 65_535], np.uint16)), ArrayShard("b", np.array([65_536], ">u4"))]
    assert wb.TokenStore(shards, name="s", identity={}).gather([0], 3).tolist() == [[1, 65_535, 65_536]]


def test_writing_into_a_result_leaves_the_store_alone():
    ids = np.array([1, 2, 3], np.uint16)
    store = wb.TokenStore.from_ids(ids)
    store.tokens()[:] = 9
    store.gather([0], 3)[:] = 9
    ids[:] = 9
    assert store.tokens().tolist() == [1, 2, 3]


@pytest.mark.parametrize(("highest", "dtype"), [(65_535, np.uint16), (65_536, np.uint32), (119_546, np.uint32)])
def test_large_ids_read_back_exactly(tmp_path, highest, dtype):
    reference = wb.TokenStore.from_ids([[1, highest], [highest]]).reference(tmp_path)
    store = open_native(tmp_path / reference["path"]).matching(reference)
    assert store.dtype == dtype and store.tokens().tolist() == [1, highest, highest]


@pytest.mark.parametrize("ids", [[], [[]], [1.5], [-1], [257], "text", None, [[1], 2], [[[1]]], np.array(3)])
def test_bad_ids_are_refused(ids):
    with pytest.raises(wb.WorkbenchError):
        wb.TokenStore.from_ids(ids, BYTES)


def test_bad_positions_are_refused():
    store = wb.TokenStore.from_ids([1, 2, END], BYTES)
    calls = [(store.origin, 3), (store.origin, -1), (store.origin, 0.5), (store.document, 1), (store.take, 0)]
    for method, value in [*calls, (store.tokens, "a"), (lambda start: store.gather([start], 2), -1)]:
        with pytest.raises(wb.WorkbenchError):
            method(value)


def test_has_separators_looks_at_the_tokens():
    assert wb.TokenStore.from_ids([[1, END], [2, END]], BYTES).has_separators
    assert not wb.TokenStore.from_ids([[1], [2]], BYTES).has_separators
    assert not wb.TokenStore.from_ids([[1, END]]).has_separators


def test_ten_billion_tokens_are_traced_without_a_scan(tmp_path, monkeypatch):
    n = 10_000_000_000
    where = 9_000_000_123
    with (tmp_path / "train.bin").open("wb") as file:
        file.truncate(2 * n)  # sparse
        file.seek(2 * where)
        file.write(np.array([END, *BYTES.encode("naïve"), END], "<u2").tobytes())
    lengths = []
    read = FileShard.read

    def read_and_record(shard, start, stop):
        lengths.append(stop - start)
        return read(shard, start, stop)

    monkeypatch.setattr(FileShard, "read", read_and_record)
    tracemalloc.start()
    shard = FileShard("train.bin", Extent(tmp_path / "train.bin", "<u2", n))
    store = wb.TokenStore([shard], name="huge", identity={}, tokenizer=BYTES)
    assert "10,000,000,000 tokens" in repr(store) and "not counted" in store._repr_html_()
    assert store.origin(where + 3) == wb.Origin("huge", f"train.bin@{where + 1}", "train.bin", None, 2, 3, "ï")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(lengths) < 100_000 and peak < 5_000_000
    lost = store.document_around(5_000_000_000)  # no separator within reach
    assert lost.start <= 5_000_000_000 < lost.stop and sum(lengths) < 20_000_000
    assert store.take(100).in_memory().gather([99], 2).tolist() == [[0, 0]] and sum(lengths) < 20_000_000
    assert store.gather([where + 1, n - 1], 2).tolist() == [[110, 97], [0, 0]]


def test_five_thousand_shards_need_no_open_files(tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    on_disk(tmp_path / "many", [[i, END] for i in range(5000)])
    script = """
import resource, sys, numpy as np
from mypkg.tokens.store.store import open_native
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
store = open_native(sys.argv[1])
for _ in range(2):
    assert store.gather(np.arange(0, 10_000, 2), 2)[:, 0].tolist() == list(range(5000))
assert store.origin(9_999).record == 5000 and len(store.document_offsets()) == 5001
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "many"], check=True)


def test_threads_read_correctly_while_maps_are_dropped(tmp_path, monkeypatch):
    monkeypatch.setattr("mypkg.tokens.store.shards._MAX_MAPPED_SHARDS", 3)
    store = on_disk(tmp_path / "store", [[i] * 50 for i in range(12)])

    def right(seed):
        starts = np.random.default_rng(seed).integers(0, 590, 2)
        return (store.gather(starts, 10) == (starts[:, None] + np.arange(10)) // 50).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(right, range(1000)))


def test_a_pickled_store_holds_no_tokens(tmp_path):
    store = on_disk(tmp_path / "store", [[7] * 300]).in_memory()
    np.ones(500_000, "<u2").tofile(tmp_path / "a")
    large = wb.TokenStore([FileShard("a", Extent(tmp_path / "a", "<u2", 500_000))], name="a", identity={})
    large.gather([0], 4)  # these two fill caches, which a pickle must leave behind
    store.origin(0)
    assert len(pickle.dumps(large)) < 5000 and len(pickle.dumps(large.in_memory())) < 5000
    assert pickle.loads(pickle.dumps(store)).tokens().tolist() == [7] * 300


@pytest.mark.parametrize("name", ["000001.tokens", "000001.index"])
def test_a_missing_or_cut_off_shard_is_named(tmp_path, name):
    on_disk(tmp_path / "store", [[1, END], [2, END]])
    file = tmp_path / "store" / name
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(wb.WorkbenchError, match=f"{name} is cut off"):
        open_native(tmp_path / "store")
    file.unlink()
    with pytest.raises(wb.WorkbenchError, match=f"{name} is missing"):
        open_native(tmp_path / "store")


@pytest.mark.parametrize("name", ["manifest.json", "000000.index"])
def test_no_damaged_byte_gives_a_wrong_answer(tmp_path, name):
    expected = on_disk(tmp_path / "store", [[1, END]]).origin(0)
    file = tmp_path / "store" / name
    data = file.read_bytes()
    refused = 0
    for position in range(len(data)):
        file.write_bytes(data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :])
        try:
            assert open_native(tmp_path / "store").origin(0) == expected
        except wb.WorkbenchError:
            refused += 1
    assert refused == len(data)


def test_a_newer_format_is_refused(tmp_path):
    on_disk(tmp_path / "store", [[1, END]])
    marker = tmp_path / "store" / "workbench.json"
    marker.write_text(marker.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(wb.WorkbenchError, match="Upgrade"):
        open_native(tmp_path / "store")


def test_a_store_survives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    on_disk(tmp_path / "store", [[1, END]])
    store = open_native("store")
    monkeypatch.chdir("/")
    assert store.tokens().tolist() == [1, END] and store.origin(0).record == 1


def test_names_stay_text_in_html():
    assert "<script>" not in wb.TokenStore.from_ids([1], name="<script>")._repr_html_()
