"""A finished result on a disk that is really read-only is reused."""

import subprocess
import sys
from pathlib import Path

import pytest

import mypkg as wb
from tests.faults.mounts import run_with_mounts
from tests.faults.results import KINDS


def reuse_all(disk):
    """This needs mounts of its own."""
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", disk], check=True)
    for kind, call in KINDS.items():
        call(disk / kind, 1)
    subprocess.run(["mount", "-o", "remount,ro", disk], check=True)
    for kind, call in KINDS.items():
        call(disk / kind, 1)
    for kind in ("store", "run", "study", "export"):
        with pytest.raises(wb.WorkbenchError, match="other (inputs|data)|Read-only file system"):
            KINDS[kind](disk / kind, 2)
        with pytest.raises(wb.WorkbenchError, match="Read-only file system"):
            KINDS[kind](disk / kind, 1, overwrite=True)


def test_each_kind_of_result_is_reused(tmp_path):
    run_with_mounts("tests.faults.test_read_only", tmp_path)


if __name__ == "__main__":
    reuse_all(Path(sys.argv[1]))
