"""Other tools' token files open in place, with their documents, and say what had to be assumed."""

import json
import os
import pickle
import shutil
import warnings

import h5py
import numpy as np
import pytest

import mypkg as wb
from mypkg.tokens.formats.open import reopen

FIXTURES = {
    "nanogpt": ("nanogpt", "nanogpt"),
    "llmc": ("llmc", "llmc"),
    "megatron uint16": ("megatron/uint16_text_document", "megatron"),
    "megatron int32": ("megatron/int32_text_document.idx", "megatron"),
    "datatrove": ("datatrove/*", "datatrove"),
    "dolma": ("dolma", "dolma"),
    "cerebras": ("cerebras/output_chunk_0.h5", "hdf5"),
}
END = 50_256


@pytest.fixture(scope="module")
def gpt2(hub):
    return wb.load_tokenizer(hub("openai-community/gpt2"))


@pytest.fixture(scope="module")
def documents(shared_data):
    return [doc["ids"] for doc in json.loads((shared_data / "formats/expected.json").read_text())["documents"]]


@pytest.fixture
def no_tokenizers(monkeypatch, tmp_path):
    """An empty Hugging Face cache, and no way to fill it."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("A download nobody asked for"))


def quietly(path, **options):
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        return wb.open_tokens(path, **options)


def write_rows(path, rows):
    with h5py.File(path, "w") as file:
        file.create_dataset("data", data=rows)


@pytest.mark.filterwarnings("error::mypkg.core.errors.WorkbenchWarning")
@pytest.mark.parametrize(("where", "format"), FIXTURES.values(), ids=FIXTURES)
def test_each_fixture_gives_its_documents_and_trains(shared_data, documents, gpt2, where, format):
    store = wb.open_tokens(shared_data / "formats" / where, tokenizer=gpt2)
    expected = [[END, *ids] if format == "llmc" else [*ids, END] for ids in documents]
    assert store.format == format and store.tokens().tolist() == sum(expected, [])
    assert np.diff(store.document_offsets()).tolist() == list(map(len, expected))
    assert store.document(2).text == gpt2.decode(documents[2])
    assert store.check().ok, store.check()
    batches = wb.Batches(pickle.loads(pickle.dumps(store)), seq_len=16, batch_size=4, order="sequential")
    assert batches[0].inputs.ravel().tolist() == store.tokens(0, 64).tolist()
    assert batches.trace(0, 0, 12).record == 2
    packed = wb.Batches(store, seq_len=64, batch_size=2, packing="documents")
    assert packed[0].inputs.shape == (2, 64)


def test_npy_documents_cross_shards_and_splits_stay_apart(shared_data, documents, gpt2):
    folder = shared_data / "formats/build_nanogpt"
    stream = [i for ids in documents for i in (END, *ids)]
    val, train = (wb.open_tokens(folder, tokenizer=gpt2, split=split) for split in ("val", "train"))
    assert val.tokens().tolist() == stream[:400] and train.tokens().tolist() == stream[400:]
    assert train.separator_first and train.document_around(400).text == gpt2.decode(documents[7])
    with pytest.raises(wb.WorkbenchError, match='several splits: train, val.*split="train"'):
        wb.open_tokens(folder)


def test_a_dolma_trace_names_the_source_line(shared_data, gpt2):
    origin = wb.open_tokens(shared_data / "formats/dolma", tokenizer=gpt2).origin(41)
    assert (origin.document_id, origin.file, origin.record) == ("doc-02", "documents.jsonl", 3)


def test_gpt2_is_assumed_aloud_and_datatrove_is_believed(shared_data, gpt2):
    with pytest.warns(wb.WorkbenchWarning, match="Assumed the tokenizer 'gpt2'"):
        assert wb.open_tokens(shared_data / "formats/nanogpt").tokenizer == gpt2
    store = wb.open_tokens(shared_data / "formats/datatrove")
    assert store.tokenizer == gpt2 and not store.notes


@pytest.mark.parametrize("where", [where for where, _ in FIXTURES.values()], ids=FIXTURES)
def test_without_a_tokenizer_documents_are_still_found(shared_data, no_tokenizers, tmp_path, where):
    with pytest.warns(wb.WorkbenchWarning, match="not on this machine"):
        store = wb.open_tokens(shared_data / "formats" / where)
    assert store.tokenizer is None and store.separator == END and store.n_documents == 12
    assert reopen(store.reference(tmp_path), tmp_path).spec() == store.spec()


@pytest.mark.parametrize(("before", "after"), [([], [0]), ([1], []), ([], [])])
def test_an_index_shows_the_separator_or_its_lack_without_a_tokenizer(tmp_path, documents, before, after):
    marked = [[*before, *(i + 2 for i in ids), *after] for ids in documents]
    np.concatenate(marked).astype("<u2").tofile(tmp_path / "a.ds")
    np.cumsum(list(map(len, marked))).astype("<u8").tofile(tmp_path / "a.ds.index")
    store = quietly(tmp_path)
    assert store.separator == next(iter(before + after), None) and store.separator_first == bool(before)
    assert store.check().kinds == (set() if before + after else {"missing separators"})


def test_a_split_is_a_whole_word_and_shards_sort_by_number(tmp_path):
    for i, name in enumerate(["pretrain_val_0", "retrieval_train_0", "x_train_2", "x_train_10"]):
        np.save(tmp_path / name, np.array([i], np.uint16))
    assert quietly(tmp_path, split="train").tokens().tolist() == [1, 2, 3]
    assert quietly(tmp_path, split="validation").tokens().tolist() == [0]
    assert quietly(tmp_path, split="retrieval").tokens().tolist() == [1]
    assert quietly(tmp_path, split="all").n_tokens == 4
    with pytest.raises(wb.WorkbenchError, match="No file .* 'test'"):
        wb.open_tokens(tmp_path, split="test")


@pytest.mark.parametrize("dtype", ["<u2", "<u4", "<i8"])
@pytest.mark.parametrize("highest", [3, 64, 256, 65_535, 65_536, 119_546, 262_143])
def test_the_width_of_bare_ids_is_guessed_aloud(tmp_path, dtype, highest):
    ids = np.append(np.random.default_rng(0).integers(0, highest, 999), highest).astype(dtype)
    ids.tofile(tmp_path / "a.bin")
    with pytest.warns(wb.WorkbenchWarning, match=f"Assumed {np.dtype(dtype)} ids"):
        assert (wb.open_tokens(tmp_path).tokens() == ids).all()


@pytest.mark.parametrize(("written", "read"), [("uint16", "uint32"), ("uint32", "uint16")])
def test_the_wrong_dtype_is_flagged(tmp_path, documents, gpt2, written, read):
    np.concatenate([[*ids, END] for ids in documents]).astype(written).tofile(tmp_path / "a.bin")
    assert "wrong dtype" in quietly(tmp_path, tokenizer=gpt2, dtype=read).check().kinds


def test_bare_ids_cut_inside_a_token_or_without_separators_are_flagged(tmp_path):
    (tmp_path / "a.bin").write_bytes(np.array([*b"some text" * 50], "<u2").tobytes()[:-1])
    with pytest.warns(wb.WorkbenchWarning, match="middle of a token"):
        store = wb.open_tokens(tmp_path, tokenizer="bytes")
    assert store.check().kinds == {"cut off", "missing separators"}


def test_a_moved_project_reopens_and_one_changed_token_does_not(tmp_path):
    data = tmp_path / "a [1]" / "data"
    data.mkdir(parents=True)
    for i in range(2):
        np.full(100_000, 65 + i, "<u2").tofile(data / f"{i}.bin")
    store = wb.open_tokens(data / "*.bin", tokenizer="bytes").take(150_000)
    reference = json.loads(json.dumps(store.reference(data.parent / "run")))
    moved = data.parent.rename(tmp_path / "b [2]")
    assert reopen(reference, moved / "run").spec() == store.spec()
    with (moved / "data/0.bin").open("r+b") as file:
        file.seek(123_456)
        file.write(b"x")
    with pytest.raises(wb.WorkbenchError, match="has changed"):
        reopen(reference, moved / "run")
    shutil.rmtree(moved / "data")
    with pytest.raises(wb.WorkbenchError, match="needs the store"):
        reopen(reference, moved / "run")


def test_a_linked_file_is_found_again_by_its_link(tmp_path):
    np.array([1, 2, 256], "<u2").tofile(tmp_path / "blob")
    (tmp_path / "train.bin").symlink_to(tmp_path / "blob")
    store = wb.open_tokens(tmp_path / "train.bin", tokenizer="bytes")
    assert reopen(store.reference(tmp_path / "run"), tmp_path / "run").tokens().tolist() == [1, 2, 256]


def test_nothing_is_written_beside_the_files(shared_data, no_tokenizers, tmp_path):
    folder = shutil.copytree(shared_data / "formats", tmp_path / "formats")
    before = {path: path.stat().st_mtime_ns for path in folder.rglob("*")}
    for where, _ in FIXTURES.values():
        store = quietly(folder / where)
        assert store.spec() and store.check().ok
    assert before == {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_our_own_store_opens_and_refuses_contradictions(tmp_path):
    made = wb.tokenize(wb.Corpus.from_texts(["one", "two"]), wb.load_tokenizer("bytes"), tmp_path / "s")
    assert wb.open_tokens(tmp_path / "s", tokenizer="bytes").spec() == made.spec()
    for options in ({"dtype": "uint32"}, {"split": "val"}, {"separator": 3}):
        with pytest.raises(wb.WorkbenchError, match="does not match"):
            wb.open_tokens(tmp_path / "s", **options)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.h5", lambda path: write_rows(path, np.ones((2, 5, 4), int)), r"shape \(2, 5, 4\)"),
        ("a.npy", lambda path: np.save(path, np.ones(4)), "float64"),
        ("a.npy", lambda path: np.save(path, np.array([{}])), "object"),
        ("a.bin", lambda path: path.touch(), "holds no token"),
        ("a.bin", lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        ("a.idx", lambda path: path.touch(), "Cannot read .*a.bin"),
        ("a.jsonl", lambda path: path.write_text('{"text": "hi"}\n'), "wb.tokenize"),
        ("a.bin", lambda path: None, "does not exist"),
        ("*.bin", lambda path: None, "has no file"),
        ("empty", os.mkdir, "has no file"),
    ],
)
def test_what_is_not_tokens_is_refused_by_name(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.open_tokens(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.ds", np.array([72, 105, 256], "<u2").tobytes(), "lacks the header or the index of a .ds file"),
        ("a.npy", np.array([72, 105, 256], "<u2").tobytes(), "lacks the header or the index of a .npy file"),
        ("a.bin", "Plain text, naïvely saved.\n".encode() * 100, "looks like text"),
        ("a.bin", np.linspace(0.1, 1, 500, dtype="<f4").tobytes(), "are not among the 257"),
        ("a.bin", np.array([72, 105, 256], ">u2").tobytes(), "2 of the first 3 ids, such as 18,432"),
    ],
    ids=["no index", "no header", "text", "weights", "big-endian"],
)
def test_a_file_that_only_has_a_known_suffix_is_not_taken_for_ids_in_silence(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.warns(wb.WorkbenchWarning, match=message):
        wb.open_tokens(tmp_path, tokenizer="bytes")


def test_rows_that_were_shuffled_are_noted(tmp_path):
    ids = np.arange(81)
    rows = np.stack([ids[:-1], np.ones(80, int), ids[1:]]).reshape(3, 10, 8).swapaxes(0, 1).astype(np.int32)
    write_rows(tmp_path / "a.h5", rows)
    write_rows(tmp_path / "b.h5", rows[::-1])
    assert not wb.open_tokens(tmp_path / "a.h5", tokenizer="bytes").notes
    with pytest.warns(wb.WorkbenchWarning, match="jumps every 8 tokens"):
        wb.open_tokens(tmp_path / "b.h5", tokenizer="bytes")
