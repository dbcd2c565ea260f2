"""A file that is written again under an open store is refused: it gives no new tokens, and kills no process."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import mypkg as wb
from mypkg.tokens.formats.base import token_formats
from mypkg.tokens.store import shards

BYTES = wb.load_tokenizer("bytes")
CHANGED = "has changed since it was opened"
WRITABLE = [name for name, format in token_formats().items() if format.write]


def written(folder, format, word, n_documents=300):
    """A folder of token files whose documents repeat `word`."""
    corpus = wb.Corpus.from_texts([word * 20] * n_documents)
    if format == "workbench":
        wb.tokenize(corpus, BYTES, folder)
    else:
        store = wb.TokenStore.from_ids([[*BYTES.encode(d.text), BYTES.eos_id] for d in corpus], BYTES)
        wb.export(store, folder, format=format, shard_tokens=10**6)
    return folder


def copy_in_place(source, target):
    for file in source.iterdir():
        if file.is_file():
            shutil.copyfile(file, target / file.name)


@pytest.mark.parametrize("n_documents", [300, 2, 900], ids=["same size", "shorter", "longer"])
@pytest.mark.parametrize("format", ["workbench", *WRITABLE])
def test_every_way_of_reading_refuses_a_file_that_was_written_again(tmp_path, format, n_documents):
    store = wb.open_tokens(written(tmp_path / "old", format, "tide "))
    batches = wb.Batches(store, seq_len=32, batch_size=4)
    packed = batches.replace(seq_len=256, packing="documents")
    in_memory = store.in_memory()
    old_ids = store.tokens()
    sent = pickle.dumps(batches)

    copy_in_place(written(tmp_path / "new", format, "fogs ", n_documents), tmp_path / "old")
    for read in [
        lambda: batches[1],
        lambda: packed[1],
        lambda: pickle.loads(sent)[1],
        lambda: store.tokens(20_000, 20_010),
        lambda: store.tokens(),
        lambda: store.origin(20_000),
        lambda: store.in_memory(),
    ]:
        with pytest.raises(wb.WorkbenchError, match=CHANGED):
            read()
    assert (in_memory.tokens() == old_ids).all()


def test_a_store_never_takes_the_checksum_of_files_that_it_did_not_open(tmp_path):
    np.full(1000, 65, "<u2").tofile(tmp_path / "train.bin")
    store = wb.open_tokens(tmp_path / "train.bin", tokenizer=BYTES)
    np.full(1000, 66, "<u2").tofile(tmp_path / "train.bin")
    with pytest.raises(wb.WorkbenchError, match=CHANGED):
        store.spec()


def test_dolma_refuses_new_tokens_and_a_new_table(shared_data, tmp_path):
    folder = shutil.copytree(shared_data / "formats/dolma", tmp_path / "dolma", copy_function=shutil.copyfile)
    with pytest.warns(wb.WorkbenchWarning):
        store = wb.open_tokens(folder)
    store.tokens(0, 4)
    copy_in_place(shared_data / "formats/dolma", folder)
    for read in (lambda: store.tokens(0, 4), lambda: store.document(0)):
        with pytest.raises(wb.WorkbenchError, match=CHANGED):
            read()


@pytest.mark.parametrize("has_system_copy", [True, False])
def test_one_of_many_files_is_refused_at_the_very_next_read(tmp_path, monkeypatch, has_system_copy):
    if not has_system_copy:
        monkeypatch.setattr(shards, "_system_copy", lambda: None)
    for number in range(40):
        np.full(5000, number, "<u2").tofile(tmp_path / f"part_{number}.bin")
    store = wb.open_tokens(tmp_path, tokenizer=BYTES)
    starts = np.arange(40) * 5000 + 4000
    for _ in range(2):  # the first read maps the files
        assert store.gather(starts, 2)[:, 0].tolist() == list(range(40))

    os.truncate(tmp_path / "part_17.bin", 0)
    with pytest.raises(wb.WorkbenchError, match=f"part_17.bin .*{CHANGED}"):
        store.gather(starts, 2)
    assert store.gather(starts[:17], 2)[:, 0].tolist() == list(range(17))


def test_a_change_of_mode_or_a_new_link_is_no_change(tmp_path):
    store = wb.open_tokens(written(tmp_path / "old", "nanogpt", "tide "))
    before = store.tokens(0, 50)
    (file,) = (tmp_path / "old").glob("*.bin")
    file.chmod(0o444)
    os.link(file, tmp_path / "backup")
    assert (store.tokens(0, 50) == before).all()


RACE = """
import threading
import numpy as np
import mypkg as wb

old = np.full(1 << 20, 65, "<u2")
starts = np.arange(0, len(old), 1 << 14)
for _ in range(30):
    old.tofile("train.bin")
    store = wb.open_tokens("train.bin", tokenizer="bytes")
    store.gather(starts, 1 << 14)
    writer = threading.Timer(0.002, (old + 1).tofile, ["train.bin"])
    writer.start()
    try:
        while True:
            assert (store.gather(starts, 1 << 14) == 65).all()
    except wb.WorkbenchError as error:
        assert "has changed since it was opened" in str(error), error
    writer.join()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a copy that survives a page that is gone")
def test_a_write_in_the_middle_of_a_read_is_an_error_and_no_crash(tmp_path):
    result = subprocess.run([sys.executable, "-c", RACE], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
