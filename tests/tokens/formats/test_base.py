"""Damaged headers and indexes give our error: never another one, other tokens, or a large allocation."""

import gzip
import shutil
import struct
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mypkg as wb

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")

DOCUMENTS = [[*text, 256] for text in (b"one", b"two two", b"3", b"the fourth")]
IDS = sum(DOCUMENTS, [])
TARGETS = {  # the file to damage, and how much of it is header or index
    "npy/train.npy": 96,
    "llmc/train.bin": 16,
    "megatron/train.idx": None,
    "datatrove/train.ds.index": None,
    "datatrove/train.ds.metadata": None,
    "dolma/train.csv.gz": None,
    "dolma/train.csv": None,
    "hdf5/train.h5": None,
}
EXTREMES = [struct.pack("<q", n) for n in (0, 1, -1, 2**31 - 1, 2**31, 2**40, 2**62, -(2**63))]
DAMAGE = st.tuples(
    st.sampled_from(["replace", "replace", "insert", "cut"]),
    st.floats(0, 1),
    st.binary(min_size=1, max_size=4) | st.sampled_from([*EXTREMES, b"9" * 30, b"-", b"\n"]),
)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    root = tmp_path_factory.mktemp("originals")
    store = wb.TokenStore.from_ids(DOCUMENTS, wb.load_tokenizer("bytes"))
    for format in ("npy", "llmc", "megatron", "datatrove", "hdf5"):
        wb.export(store, root / format, format=format, seq_len=8 if format == "hdf5" else None)
        shutil.rmtree(root / format / ".workbench")
    (root / "dolma").mkdir()
    (root / "dolma/train.npy").write_bytes(store.tokens().tobytes())
    bounds = store.document_offsets()
    table = "".join(f"{bounds[i]},{bounds[i + 1]},id{i},a.jsonl,{i + 1}\r\n" for i in range(4)).encode()
    (root / "dolma/train.csv").write_bytes(table)
    (root / "dolma/train.csv.gz").write_bytes(gzip.compress(table, mtime=0))
    for folder in root.iterdir():
        assert use(folder) == IDS  # also imports and compiles, before memory is measured
    return root


def use(folder):
    store = wb.open_tokens(folder, tokenizer="bytes")
    assert store.document_offsets()[-1] == store.n_tokens
    assert store.origin(store.n_tokens - 1) and store.check().n_tokens == store.n_tokens
    return store.tokens().tolist()


@pytest.mark.parametrize("target", TARGETS)
@settings(max_examples=120)
@given(damages=st.lists(DAMAGE, min_size=1, max_size=3))
def test_damage_is_refused_or_harmless(originals, target, damages):
    data = (originals / target).read_bytes()
    for kind, share, new in damages:
        at = int(share * min(TARGETS[target] or len(data), len(data)))
        if kind == "cut":
            data = data[:at]
        elif kind == "insert":
            data = data[:at] + new + data[at:]
        else:
            data = data[:at] + new + data[at + len(new) :]
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, target)
        shutil.copytree((originals / target).parent, file.parent)
        file.write_bytes(data)
        if file.suffix == ".csv":
            file.with_suffix(".csv.gz").write_bytes(gzip.compress(data))
        tracemalloc.start()
        try:
            ids = use(file.parent)
        except wb.WorkbenchError as error:
            assert "train." in str(error) or file.parent.name in str(error)
        else:
            store = wb.open_tokens(file.parent, tokenizer="bytes")
            # With its magic number gone, a file is bare ids. That is said, or check() finds it.
            assert ids == IDS or store.notes or not store.check().ok
        finally:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
    assert peak < 20e6


@pytest.mark.parametrize("name", ["npy/train.npy", "llmc/train.bin", "megatron/train.bin", "datatrove/train.ds"])
@pytest.mark.parametrize("change", [-2, -1, 2])
def test_data_of_another_length_than_announced_is_refused(originals, tmp_path, name, change):
    file = shutil.copytree(originals, tmp_path / "copy") / name
    with file.open("r+b") as opened:
        opened.truncate(file.stat().st_size + change)
    with pytest.raises(wb.WorkbenchError, match=f"{file.name} is damaged.*counts {len(IDS)} tokens"):
        wb.open_tokens(file, tokenizer="bytes")


@pytest.mark.parametrize(("name", "at"), [("megatron/train.idx", 34), ("datatrove/train.ds.index", 0)])
def test_check_finds_an_index_that_disagrees_with_its_data(originals, tmp_path, name, at):
    file = shutil.copytree(originals, tmp_path / "copy") / name
    with file.open("r+b") as opened:
        opened.seek(at)
        opened.write(b"\x03")
    assert [fault.kind for fault in wb.open_tokens(file, tokenizer="bytes").check().faults] == ["index"]


def test_a_broken_index_is_reported_once_and_its_ids_are_still_read(tmp_path):
    np.array([1, 300, 256, 2, 256, 3, 256], "<u2").tofile(tmp_path / "a.ds")
    np.array([5, 3, 7], "<u8").tofile(tmp_path / "a.ds.index")
    findings = wb.open_tokens(tmp_path, tokenizer="bytes").check()
    assert [fault.kind for fault in findings.faults] == ["index", "ids beyond the vocabulary"] and not findings.notes


def test_an_hdf5_chunk_that_claims_gigabytes_is_not_allocated(originals, tmp_path):
    data = bytearray((originals / "hdf5/train.h5").read_bytes())
    data[data.rindex(b"TREE\x01") + 27] = 0xFF  # the highest byte of the first chunk's size
    (tmp_path / "a.h5").write_bytes(data)
    tracemalloc.start()
    with pytest.raises(wb.WorkbenchError, match="a.h5 is damaged"):
        wb.open_tokens(tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
