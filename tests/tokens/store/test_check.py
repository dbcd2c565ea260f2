"""check() finds each silent fault, calls it by its name, and raises no false alarm."""

import copy
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.tokens.store import scan
from mypkg.tokens.store.shards import ArrayShard, Extent, FileShard, TokenStream
from mypkg.tokens.store.store import open_native

BYTES = wb.load_tokenizer("bytes")
END = BYTES.eos_id
TEXTS = [f"Document {i} says that {'very ' * i}little happened." for i in range(20)]
DOCUMENTS = [np.append(BYTES.encode(text), END).astype(np.uint16) for text in TEXTS]
IDS = np.concatenate(DOCUMENTS)
OFFSETS = np.cumsum([0, *map(len, DOCUMENTS)])


def store_of(ids, offsets=None, tokenizer=BYTES, name="a", **options):
    return wb.TokenStore(
        [ArrayShard(f"{name}.bin", ids, offsets)], name=name, identity={}, tokenizer=tokenizer, **options
    )


def changed(array, position, value):
    result = array.copy()
    result[position] = value
    return result


@pytest.fixture(params=[1 << 19, 64], ids=["whole", "in chunks"])
def chunk_size(request, monkeypatch):
    monkeypatch.setattr(scan, "_CHUNK_BYTES", request.param)


@pytest.fixture(scope="module")
def gpt2(hub):
    return wb.load_tokenizer(hub("openai-community/gpt2"))


FAULTY = {
    "32 bits read as 16": (store_of(IDS.astype(np.uint32).view(np.uint16)), "wrong dtype"),
    "16 bits read as 32": (store_of(IDS[:1000].view(np.uint32)), "wrong dtype"),
    "64 bits read as 32": (store_of(IDS.astype(np.int64).view(np.uint32)), "wrong dtype"),
    "32 as 16, no tokenizer": (store_of(IDS.astype(np.uint32).view(np.uint16), tokenizer=None), "wrong dtype"),
    "16 as 32, no tokenizer": (store_of(IDS[:1000].view(np.uint32), tokenizer=None), "wrong dtype"),
    "one id too large": (store_of(changed(IDS, 700, 257)), "ids beyond the vocabulary"),
    "a negative id": (store_of(changed(IDS.astype(np.int16), 700, -15_280)), "wrapped ids"),
    "a zero tail": (store_of(np.pad(IDS[:250], (0, 750))), "zero-filled tail"),
    "a short zero tail": (store_of(np.pad(IDS, (0, 5))), "zero-filled tail"),
    "no separators": (store_of(IDS[IDS != END]), "missing separators"),
    "no known separator": (store_of(IDS[IDS != END], tokenizer=None), "missing separators"),
    "none, with an index": (store_of(IDS[IDS != END], OFFSETS - np.arange(21)), "missing separators"),
    "one offset moved": (store_of(IDS, changed(OFFSETS, 5, OFFSETS[5] + 1)), "index"),
    "offsets that fall": (store_of(IDS, changed(OFFSETS, 5, 3)), "index"),
    "an index of more data": (store_of(IDS[: OFFSETS[-2]], OFFSETS), "index"),
    "an index of less data": (store_of(IDS, OFFSETS[:-1]), "index"),
}


@pytest.mark.parametrize("case", FAULTY)
def test_each_fault_is_found_alone(case, chunk_size):
    store, kind = FAULTY[case]
    findings = store.check()
    assert findings.kinds == {kind} and not findings.ok and not findings
    assert kind in repr(findings) and kind in findings._repr_html_()


FIRST = np.roll(IDS, 1)
HEALTHY = {
    "flat": store_of(IDS),
    "indexed": store_of(IDS, OFFSETS),
    **{np.dtype(dtype).name: store_of(IDS.astype(dtype)) for dtype in (np.int16, np.int32, np.uint32, np.int64)},
    "separator first": store_of(FIRST, separator_first=True),
    "separator first, indexed": store_of(FIRST, OFFSETS, separator_first=True),
    "a begin token in place of an end token": store_of(FIRST, OFFSETS),
    "cut to a budget": store_of(IDS[:-5], changed(OFFSETS, -1, len(IDS) - 5)),
    "one document cut in the middle of a mix": store_of(changed(IDS, OFFSETS[5] - 1, 46), OFFSETS),
    "taken": store_of(IDS, OFFSETS).take(3),
    "cut into chunks": store_of(IDS, np.union1d(OFFSETS, np.arange(0, len(IDS), 128))),
    "empty documents": store_of(IDS, np.sort([*OFFSETS, 0, OFFSETS[3], len(IDS)])),
    "a separator within a document": store_of(changed(IDS, 5, END), OFFSETS),
    "no tokenizer": store_of(IDS, tokenizer=None, separator=END),
    "a vocabulary of four": store_of(np.random.default_rng(0).integers(0, 4, 999, np.uint16), None, None, separator=3),
    "one token": wb.TokenStore.from_ids([5], BYTES),
}


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_stores_pass(case, chunk_size):
    assert HEALTHY[case].check().faults == ()


@pytest.mark.parametrize(
    "name",
    [
        "nanogpt",
        "llmc",
        "datatrove",
        "dolma",
        "cerebras",
        "build_nanogpt/*train*",
        "build_nanogpt/*val*",
        "megatron/int32*.bin",
    ],
)
def test_other_tools_own_files_pass(shared_data, gpt2, name):
    assert wb.open_tokens(shared_data / "formats" / name, tokenizer=gpt2).check().faults == ()


@pytest.mark.filterwarnings("ignore:.*so it repeats")
@pytest.mark.parametrize("shard_tokens", [None, 200])
@pytest.mark.parametrize("format", ["nanogpt", "npy", "llmc", "megatron", "datatrove", "hdf5"])
def test_our_exports_pass(tmp_path, format, shard_tokens):
    store = wb.TokenStore.from_ids(DOCUMENTS, BYTES).take(len(IDS) - 9)
    mix = wb.Mix({"a": store, "b": store.take(300)}, tokens={"a": 2000, "b": 500})
    wb.export(mix if shard_tokens else store, tmp_path / "out", format=format, shard_tokens=shard_tokens)
    assert wb.open_tokens(tmp_path / "out", tokenizer=BYTES).check().faults == ()


def test_one_shard_written_without_separators_is_named():
    good = ArrayShard("good.bin", IDS, OFFSETS)
    bare = ArrayShard("bare.bin", IDS[IDS != END], OFFSETS - np.arange(21))
    (fault,) = wb.TokenStore([good, bare, copy.copy(good)], name="a", identity={}, tokenizer=BYTES).check().faults
    assert fault.kind == "missing separators" and "bare.bin" in fault.message


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([300], "a.bin has 1 id of 257 or more, which is outside the vocabulary. The first is 300, at position 700."),
        ([300, -1, 257], "a.bin has 2 ids of 257 or more"),
        ([-1, 300, -2], "a.bin has 2 negative ids. The first is -1, at position 700."),
    ],
)
def test_ids_out_of_range_are_counted_and_the_first_is_named(chunk_size, values, message):
    ids = changed(IDS.astype(np.int32), slice(700, 700 + len(values)), values)
    (fault,) = store_of(ids).check().faults
    assert message in fault.message


def test_a_hole_of_zeros_is_found():
    assert store_of(np.concatenate([IDS, np.zeros(8192, np.uint16), IDS])).check().kinds == {"zero-filled hole"}


def zero_bytes(path, offset, n_bytes):
    with path.open("rb+") as file:
        file.seek(offset)
        file.write(bytes(n_bytes))


@pytest.mark.parametrize(("offset", "n_bytes"), [(8192, 4096), (8192, 512), (5001, 4100)])
@pytest.mark.parametrize("format", ["megatron", "nanogpt", "npy", "llmc", "datatrove"])
def test_lost_sectors_are_found_and_their_file_named(tmp_path, format, offset, n_bytes):
    wb.export(wb.TokenStore.from_ids(DOCUMENTS * 10, BYTES), tmp_path / "ours", format=format)
    shutil.copytree(tmp_path / "ours", tmp_path / "theirs", ignore=shutil.ignore_patterns("*.json"))  # no receipt
    file = max((tmp_path / "theirs").iterdir(), key=lambda path: path.stat().st_size)
    assert wb.open_tokens(file, tokenizer=BYTES).check().ok
    zero_bytes(file, offset, n_bytes)
    (fault,) = wb.open_tokens(file, tokenizer=BYTES).check().faults
    assert fault.kind == "zero-filled hole" and file.name in fault.message


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.int64])
def test_a_lost_page_is_found_where_zero_is_the_separator(chunk_size, dtype):
    ids = np.tile(np.where(IDS == END, 0, IDS), 10).astype(dtype)
    assert store_of(ids, tokenizer=None, separator=0).check().ok
    ids.view(np.uint8)[8192 : 8192 + 4096] = 0
    assert store_of(ids, tokenizer=None, separator=0).check().kinds == {"zero-filled hole"}


def test_zeros_that_text_or_padding_explains_are_no_hole(gpt2):
    assert store_of(changed(np.tile(IDS, 3), slice(100, 700), 0)).check().ok  # NUL characters
    rows = [np.pad(document, (0, 8192 - len(document))) for document in DOCUMENTS]
    assert store_of(np.concatenate([*rows, IDS]), tokenizer=None, separator=END).check().ok

    ids = np.append(gpt2.encode(" ".join(TEXTS * 3) + "!" * 5000 + " Yes."), gpt2.eos_id).astype(np.uint16)
    assert store_of(ids, tokenizer=gpt2).check().ok
    assert store_of(changed(ids, slice(100, 400), 0), tokenizer=gpt2).check().kinds == {"zero-filled hole"}


def test_wrapped_ids_are_found_even_after_widening(hub):
    tok = wb.load_tokenizer(hub("google-bert/bert-base-multilingual-cased"))
    ids = np.append(np.random.default_rng(0).integers(200, 119_547, 2000), tok.eos_id).astype(np.uint32)
    assert store_of(ids, tokenizer=tok).check().ok
    assert store_of(np.append(tok.encode(" ".join(TEXTS)), tok.eos_id), tokenizer=tok).check().ok
    for wrapped in (ids.astype(np.uint16), ids % 65_536):
        assert store_of(wrapped, tokenizer=tok).check().kinds == {"wrapped ids"}


def test_a_file_cut_within_a_token_is_a_fault_and_between_tokens_a_note(tmp_path):
    def opened(data):
        (tmp_path / "a.bin").write_bytes(data)
        shard = FileShard("a.bin", Extent(tmp_path / "a.bin", "<u2", len(data) // 2))
        return wb.TokenStore([shard], name="a", identity={}, tokenizer=BYTES)

    assert opened(IDS.tobytes()[:-7]).check().kinds == {"cut off"}
    assert "ends inside a document" in repr(opened(IDS.tobytes()[:-8]).check())
    store = opened(IDS.tobytes())
    opened(b"")
    assert "a.bin has been cut off" in repr(store.check()) and not store.check().ok


@pytest.mark.parametrize("name", ["000000.tokens", "000000.index"])
def test_a_flipped_bit_is_found_and_its_file_named(tmp_path, name):
    folder = tmp_path / wb.TokenStore.from_ids(DOCUMENTS, BYTES).reference(tmp_path)["path"]
    before = open_native(folder)
    data = bytearray((folder / name).read_bytes())
    data[200] ^= 1
    (folder / name).write_bytes(data)
    for store in (before, open_native(folder)):
        (fault,) = store.check().faults
        assert fault.kind == "checksum" and name in fault.message


def test_a_lost_tokenizer_is_a_finding(tmp_path):
    folder = tmp_path / wb.TokenStore.from_ids(DOCUMENTS, BYTES).reference(tmp_path)["path"]
    (folder / "tokenizer" / "tokenizer.json").write_text("{")
    assert open_native(folder).check().kinds == {"unreadable"}


def test_memory_does_not_grow_with_the_file(tmp_path):
    np.tile(IDS, 10_000).tofile(tmp_path / "a.bin")
    shard = FileShard("a.bin", Extent(tmp_path / "a.bin", "<u2", 10_000 * len(IDS)))
    store = wb.TokenStore([shard], name="a", identity={}, tokenizer=BYTES)
    store_of(IDS).check()
    tracemalloc.start()
    ok = store.check().ok
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ok and peak < 2_000_000 < shard.extent.end // 10


documents = st.lists(st.lists(st.integers(1, 2), max_size=4), min_size=1, max_size=8)


@given(documents, documents, st.integers(1, 9))
def test_shared_documents_match_a_plain_comparison(ours, theirs, chunk_tokens):
    chunks = TokenStream.chunks
    here = wb.TokenStore.from_ids([[*ids, END] for ids in ours], BYTES, name="here")
    there = store_of(np.array([i for ids in theirs for i in (END, *ids)], np.int32), separator_first=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            TokenStream, "chunks", lambda stream, start, stop, size=None: chunks(stream, start, stop, chunk_tokens)
        )
        findings = here.check(there)
    small, large = (theirs, ours) if there.n_tokens <= here.n_tokens else (ours, theirs)
    assert findings.n_shared == sum(bool(ids) and ids in large for ids in small) == len(findings.shared)
    assert findings.ok == (not findings.n_shared)
    texts = {document.id: document.text for side in (here, there) for document in side.documents_in(0, 100)}
    assert all(a.startswith("here:") and texts[a] == texts[b] for a, b in findings.shared)


def test_a_store_without_a_known_separator_is_not_cleared_unseen():
    flat = store_of(IDS, tokenizer=None)
    indexed = store_of(IDS, OFFSETS, tokenizer=None)
    assert [HEALTHY["flat"].check(other).n_shared for other in (flat, indexed)] == [len(TEXTS)] * 2
    assert flat.check(indexed).n_shared == len(TEXTS)
    short = wb.TokenStore.from_ids([IDS[:9]])
    assert any("could not be compared" in fault.message for fault in short.check(flat).faults)


def test_a_store_checked_against_itself_shares_everything():
    assert HEALTHY["flat"].check(HEALTHY["flat"]).n_shared == len(TEXTS)


def test_stores_of_different_tokenizers_are_compared_by_their_texts(shared_data):
    llama = wb.load_tokenizer(shared_data / "llama-tokenizer.json")
    ids = [i for text in (*TEXTS[:3], "Something else.") for i in (*llama.encode(text), llama.eos_id)]
    assert store_of(IDS).check(store_of(np.array(ids), tokenizer=llama)).n_shared == 3
    assert store_of(IDS).check(store_of(IDS, tokenizer=BYTES.with_special_tokens(["[MASK]"]))).n_shared
