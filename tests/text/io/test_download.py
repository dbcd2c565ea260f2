"""`download`: resuming, checksums, reuse and extraction."""

import gzip
import hashlib
import io
import os
import socket
import stat
import tarfile
import time
import zipfile
from pathlib import Path
from unittest.mock import Mock

import pytest

import mypkg as wb
from mypkg.text.io import compression
from tests.text.io.inputs import CONTENT, LINES, tar, zipped

SHA256 = hashlib.sha256(CONTENT).hexdigest()

pytestmark = pytest.mark.usefixtures("pauses")


def visible():
    return sorted(path.as_posix() for path in Path().rglob("[!.]*") if path.is_file())


def test_a_finished_download_is_reused_without_the_network(site):
    for options in [{}, {}, {"sha256": SHA256.upper()}]:
        assert wb.download(f"{site.url}/a.bin", "d/a", **options).read_bytes() == CONTENT
    assert len(site.requests) == 1 and visible() == ["d/a"]
    assert wb.download(f"{site.url}/a.bin?v=1", "d") == Path("d/a.bin")


@pytest.mark.parametrize("etags", [True, False])
def test_a_cut_download_is_not_taken_for_complete_and_resumes(site, etags):
    site.faults = [150_000]
    site.etags = etags
    with pytest.raises(wb.WorkbenchError, match="150,000 bytes are kept"):
        wb.download(f"{site.url}/a.bin", "a", retries=0)
    assert visible() == []
    assert wb.download(f"{site.url}/a.bin", "a").read_bytes() == CONTENT
    assert [request["Range"] for request in site.requests] == [None, "bytes=149936-"]


@pytest.mark.parametrize("ranges", [True, False])
def test_passing_failures_are_retried(site, ranges):
    site.faults = ["503", 100_000, "500", 10, 100_000]
    site.ranges = ranges
    assert wb.download(f"{site.url}/a.bin", "a", sha256=SHA256).read_bytes() == CONTENT


def test_an_interruption_while_checking_a_complete_download_does_not_lose_it(site, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(hashlib, "file_digest", Mock(side_effect=KeyboardInterrupt))
        wb.download(f"{site.url}/a.bin", "a")
    assert wb.download(f"{site.url}/a.bin", "a").read_bytes() == CONTENT
    assert [request["Range"] for request in site.requests] == [None, "bytes=299936-"]


def test_retries_end_and_a_refusal_is_final(site):
    site.faults = ["503"] * 3 + ["403"]
    for status, requests in [("503", 3), ("403", 4)]:
        with pytest.raises(wb.WorkbenchError, match=status) as caught:
            wb.download(f"{site.url}/a.bin?token=hush".replace("//", "//me:hush@"), "a", retries=2)
        assert len(site.requests) == requests and "hush" not in str(caught.value)
    assert site.requests[0]["Authorization"] == "Basic bWU6aHVzaA=="


@pytest.mark.parametrize(
    ("etags", "new"), [(True, b"!" + CONTENT[1:]), (False, CONTENT[::-1]), (False, b"short")], ids=range(3)
)
def test_halves_of_two_versions_are_never_joined(site, etags, new):
    site.faults = [150_000]
    site.etags = etags
    with pytest.raises(wb.WorkbenchError):
        wb.download(f"{site.url}/a.bin", "a", retries=0)
    site.files["/a.bin"] = new
    assert wb.download(f"{site.url}/a.bin", "a", retries=0).read_bytes() == new


def test_a_wrong_checksum_leaves_nothing_and_an_unknown_length_warns(site):
    site.faults = [1000]
    site.lengths = False
    with pytest.raises(wb.WorkbenchError, match=f"not {SHA256}"):
        wb.download(f"{site.url}/a.bin", "a", sha256=SHA256)
    assert visible() == []
    with pytest.warns(wb.WorkbenchWarning, match="sha256="):
        assert wb.download(f"{site.url}/a.bin", "a").read_bytes() == CONTENT


def test_a_file_that_is_already_there_must_prove_itself(site):
    Path("half").write_bytes(CONTENT[:1000])
    Path("whole").write_bytes(CONTENT)
    for options in [{}, {"sha256": SHA256}]:
        with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
            wb.download(f"{site.url}/a.bin", "half", **options)
    assert wb.download(f"{site.url}/a.bin", "whole", sha256=SHA256) == Path("whole") and not site.requests
    assert wb.download(f"{site.url}/a.bin", "half", overwrite=True).read_bytes() == CONTENT
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        wb.download(f"{site.url}/other.bin", "half")


@pytest.mark.parametrize("pack", [tar, zipped, lambda files: tar(files, "w:xz")])
@pytest.mark.parametrize(("path", "kept"), [("x.tar", ["x.tar"]), ("x", []), ("./", ["x.tar"])])
def test_extraction_gives_a_folder_and_is_reused(site, pack, path, kept):
    site.files["/x.tar"] = pack({"a/b.jsonl": LINES, "c.txt": b"c"}.items())
    for _ in range(2):
        assert wb.download(f"{site.url}/x.tar", path, extract=True) == Path("x")
    assert visible() == [*kept, "x/a/b.jsonl", "x/c.txt"] and len(site.requests) == 1
    os.remove("x/c.txt")
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        wb.download(f"{site.url}/x.tar", path, extract=True)
    assert (wb.download(f"{site.url}/x.tar", path, extract=True, overwrite=True) / "c.txt").read_text() == "c"


@pytest.mark.parametrize("pack", [tar, zipped])
def test_a_member_that_leads_outside_is_refused(site, pack, tmp_path):
    for number, name in enumerate(["../x", str(tmp_path / "x")]):
        site.files[f"/{number}.tar"] = pack({"fine.txt": b"fine", name: b"x"}.items())
        with pytest.raises(wb.WorkbenchError, match="outside the archive"):
            wb.download(f"{site.url}/{number}.tar", f"out{number}", extract=True)
    assert visible() == []


def test_links_are_not_extracted_and_lead_nowhere(site):
    site.files["/x.tar"] = tar({"up": "..", "up/x": b"x"}.items())
    with pytest.warns(wb.WorkbenchWarning, match="not extracted"):
        wb.download(f"{site.url}/x.tar", "out", extract=True)
    assert visible() == ["out/up/x"]


def test_extraction_refuses_a_login_page_and_a_folder_of_the_user(site):
    site.files |= {"/x.tar": b"<html>Please log in</html>", "/a.txt.gz": gzip.compress(b"text")}
    with pytest.raises(wb.WorkbenchError, match="no archive.*log in"):
        wb.download(f"{site.url}/x.tar", "x.tar", extract=True)
    Path("mine").mkdir()
    with pytest.raises(wb.WorkbenchError, match="left alone"):
        wb.download(f"{site.url}/x.tar", "mine.tar", extract=True, overwrite=True)
    assert (wb.download(f"{site.url}/a.txt.gz", "out", extract=True) / "a.txt").read_text() == "text"


def test_a_corrected_address_is_not_blocked_by_the_failed_one(site):
    site.files |= {"/login": b"<html>Sign in</html>", "/a.jsonl.gz": gzip.compress(LINES)}
    with pytest.raises(wb.WorkbenchError, match="no archive.*overwrite=True fetches it again"):
        wb.download(f"{site.url}/login", "data", extract=True)
    assert (wb.download(f"{site.url}/a.jsonl.gz", "data", extract=True) / "a.jsonl").read_bytes() == LINES
    assert sorted(os.listdir()) == [".data.download.json", "data"]


@pytest.mark.parametrize("status", [202, 204])
def test_a_success_without_the_file_is_no_empty_file(site, status):
    site.busy_until = time.time() + 250
    site.busy_status = status  # as a firewall answers a client that it doubts
    with pytest.raises(wb.WorkbenchError, match=f"answered {status}"):
        wb.download(f"{site.url}/a.bin", "a.bin")
    with pytest.raises(wb.WorkbenchError, match=f"answered {status}"):
        wb.read(f"{site.url}/a.jsonl")
    assert visible() == []


def test_a_transfer_that_gets_further_each_time_needs_only_one_retry(site):
    site.faults = [40_000] * 7
    assert wb.download(f"{site.url}/a.bin", "a", retries=1).read_bytes() == CONTENT
    assert len(site.requests) == 8


def test_a_server_that_is_down_is_retried_and_a_bad_address_is_not(site, pauses):
    with socket.socket() as deaf:  # bound but not listening, so it refuses connections
        deaf.bind(site.server_address[:1] + (0,))
        with pytest.raises(wb.WorkbenchError, match="Cannot download"):
            wb.download(f"http://127.0.0.1:{deaf.getsockname()[1]}/a.bin", "a", retries=2)
    with pytest.raises(wb.WorkbenchError, match="Cannot open"):
        wb.download("http://127.0.0.1:port/a.bin", "a")
    with pytest.raises(wb.WorkbenchError, match="404"):
        wb.download(f"{site.url}/missing", "a")
    assert len(pauses) == 2


def test_a_file_sent_with_a_content_encoding_is_saved_as_sent(site):
    site.files["/a.gz"] = gzip.compress(LINES)
    site.extra_headers = {"Content-Encoding": "gzip"}
    assert wb.download(f"{site.url}/a.gz", "a.gz").read_bytes() == site.files["/a.gz"]


def sparse_tar(size):
    """A tar with one file of `size` bytes, of which only the first is stored."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w", format=tarfile.PAX_FORMAT) as archive:
        entry = tarfile.TarInfo("zeros")
        entry.size = 1
        entry.pax_headers = {"GNU.sparse.map": "0,1", "GNU.sparse.size": str(size)}
        archive.addfile(entry, io.BytesIO(b"x"))
    return file.getvalue()


@pytest.mark.parametrize("kind", ["zip", "tar.gz", "gz", "sparse"])
def test_extraction_is_capped(site, kind, monkeypatch):
    monkeypatch.setattr(compression, "FREE_EXPANSION_BYTES", 1_500_000)
    monkeypatch.setattr(compression, "MAX_EXPANSION", 10)
    members = [("a", bytes(1_000_000)), ("b", bytes(1_000_000))]
    site.files["/x"] = {
        "zip": zipped(members),
        "tar.gz": tar(members, "w:gz"),
        "gz": gzip.compress(bytes(2_000_000)),
        "sparse": sparse_tar(2_000_000),
    }[kind]
    with pytest.raises(wb.WorkbenchError, match="10 times its size"):
        wb.download(f"{site.url}/x", "out", extract=True)
    assert visible() == []


def test_a_zip_that_understates_a_size_gets_no_further_than_that(site):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a", bytes(1_000_000))
        archive.getinfo("a").file_size = 10
    site.files["/x"] = file.getvalue()
    with pytest.raises(wb.WorkbenchError, match="zip data is cut off or damaged"):
        wb.download(f"{site.url}/x", "out", extract=True)
    assert visible() == []


@pytest.mark.parametrize("length", [700, 1024, 1600])
def test_a_cut_off_tar_is_not_extracted(site, length):
    site.files["/x"] = tar([("a", b"a" * 500), ("b", b"b" * 500)])[:length]
    with pytest.raises(wb.WorkbenchError, match="tar data is cut off"):
        wb.download(f"{site.url}/x", "out", extract=True)
    assert visible() == []


@pytest.mark.parametrize("pack", [tar, zipped])
def test_extracted_names_are_those_that_read_gives(site, pack):
    site.files["/x"] = pack([("./a//b.txt", b"b"), ("c\\d.txt", b"d")])
    wb.download(f"{site.url}/x", "out", extract=True)
    assert visible() == ["out/a/b.txt", "out/c/d.txt"]


def test_extraction_takes_no_permissions_from_the_archive(site):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        entry = tarfile.TarInfo("run.sh")
        entry.mode = 0o4777
        archive.addfile(entry)
    site.files["/x"] = file.getvalue()
    mode = (wb.download(f"{site.url}/x", "out", extract=True) / "run.sh").stat().st_mode
    assert not mode & (stat.S_IXUSR | stat.S_ISUID)
