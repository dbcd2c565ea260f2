"""Compressed files and archives: whole, cut off, damaged and hostile."""

import gzip

import numpy as np
import pytest
import zstandard

import mypkg as wb
from mypkg.text.io.compression import CHUNK
from tests.text.io.inputs import (
    CLEAN,
    PACKERS,
    RECORDS,
    TEXTS,
    encoded,
    jsonl,
    noise,
    save,
    skipped,
    tar,
    texts,
    zipped,
)


@pytest.mark.parametrize("packing", PACKERS)
def test_a_cut_off_file_is_named_or_counted_and_its_start_is_kept(packing):
    records = noise(400)
    frames = [PACKERS[packing](jsonl(half).encode()) for half in (records[:300], records[300:])]
    assert len(texts(save("whole.jsonl", b"".join(frames)))) == 400
    name = save(f"a.jsonl.{packing}", b"".join(frames)[:-2000])
    kept = texts(name, on_error="skip")
    assert 300 <= len(kept) < 400 and kept == [record["text"] for record in records[: len(kept)]]
    assert skipped(name, on_error="skip") == [(f"{name}:{len(kept) + 1}", "damaged file")]
    with pytest.raises(wb.WorkbenchError, match=f"{name}, line {len(kept) + 1}: .*cut off"):
        texts(name)


MEMBERS = [("a.jsonl", CLEAN.encode()), ("b.txt", b"Words. " * 200)]


WHOLE_FILES = {
    "a.json": encoded(RECORDS, "json"),
    "a.parquet": encoded(RECORDS, "parquet"),
    "a.feather": encoded(RECORDS, "feather"),
    "a.txt.zst": zstandard.ZstdCompressor(write_checksum=True).compress(CLEAN.encode()[1:]),
    "a.csv.gz": gzip.compress(encoded(RECORDS, "csv")),
    "a.zip": zipped(MEMBERS),
    "a.tar": tar(MEMBERS)[:3584],
    "a.tar.gz": gzip.compress(tar(MEMBERS)),
}


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_no_cut_passes_for_a_whole_file(name):
    content = WHOLE_FILES[name]
    assert texts(save(name, content))
    for length in {*range(8, len(content) - 1, len(content) // 25), len(content) - 1, 1024 % len(content)}:
        with pytest.raises(wb.WorkbenchError, match=name):
            texts(save(name, content[:length]))


@pytest.mark.parametrize("name", WHOLE_FILES)
def test_damage_never_escapes_as_another_kind_of_error(name):
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(60):
        content = bytearray(WHOLE_FILES[name])
        content[random.integers(len(content))] ^= int(random.integers(1, 256))
        try:
            texts(save(name, bytes(content)))
        except wb.WorkbenchError:
            refused += 1
    assert refused


@pytest.mark.parametrize("member", ["../x", "/x", "a/../../x", "..\\x", "C:/x"])
@pytest.mark.parametrize("pack", [tar, zipped])
def test_a_member_that_leads_outside_is_refused(pack, member):
    name = save("a.zip", pack([("fine.txt", b"fine"), (member, b"x")]))
    with pytest.raises(wb.WorkbenchError, match="outside the archive"):
        texts(name)
    assert texts(name, on_error="skip") == ["fine"]


def test_expansion_and_layers_have_limits():
    with pytest.raises(wb.WorkbenchError, match="1,000 times its size"):
        texts(save("a.jsonl.zst", zstandard.compress(b"\n" * (4 * CHUNK)) * 1000))
    content = b"text"
    for _ in range(10):
        content = gzip.compress(content)
    with pytest.raises(wb.WorkbenchError, match="more than 6 layers"):
        texts(save("a.gz", content))


def test_zstd_with_a_long_window_and_with_frames_to_skip_is_read():
    parameters = zstandard.ZstdCompressionParameters(window_log=31, hash_log=10, chain_log=10)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()  # of unknown length
    frame = compressor.compress(CLEAN.encode()) + compressor.flush()
    assert zstandard.get_frame_parameters(frame).window_size == 1 << 31
    to_skip = b"\x50\x2a\x4d\x18\x03\0\0\0abc"
    assert texts(save("a.jsonl.zst", to_skip + frame + to_skip + frame + to_skip)) == TEXTS * 2


def test_bytes_after_the_last_zstd_frame_are_damage():
    with pytest.raises(wb.WorkbenchError, match="a.jsonl.zst, line 4: the zstd data is cut off or damaged"):
        texts(save("a.jsonl.zst", zstandard.compress(CLEAN.encode()) + b"not a frame"))
