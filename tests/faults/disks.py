"""Runs jobs on a small tmpfs that fills up or is read-only, and saves what happened as JSON.

It needs mounts of its own: unshare -rm python -m tests.faults.disks FOLDER
"""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path

import mypkg as wb
from tools import soak

JOBS = {name: job.run for name, job in soak.JOBS.items()} | {
    "parquet": partial(soak.dedup, name="kept.parquet"),
    "hdf5": partial(soak.export, format="hdf5"),
}
SHARES = 0, 0.05, 0.3, 0.6, 0.9


def mount(disk, options):
    subprocess.run(["mount", "-o", f"remount,{options}", disk], check=True)


def attempt(run, call):
    """The error that the call ends in, with its type, or None."""
    try:
        with soak.settings_for(call):
            run(call)
    except Exception as error:  # noqa: BLE001 - the test judges it
        return f"{'ours' if isinstance(error, wb.WorkbenchError) else type(error).__name__}: {error}"
    return None


def empty(disk):
    for entry in disk.iterdir():
        shutil.rmtree(entry)


def trials(name, run, call):
    """Make the call with too little room, over an older result and without one, and then again with enough."""
    disk = call.folder
    assert attempt(run, call) is None
    whole = soak.contents(call.out)
    needed = shutil.disk_usage(disk).used
    for overwrite, share in [*((False, share) for share in SHARES), (True, 0), (True, 0.5), (True, "read-only")]:
        empty(disk)
        if overwrite:
            assert attempt(run, replace(call, older=True)) is None
        old = soak.contents(call.out)
        (disk / "filler").mkdir()
        (disk / "filler" / "page").write_bytes(b"A size of 0 would mean no limit.")
        mount(disk, "ro" if share == "read-only" else f"size={shutil.disk_usage(disk).used + int(share * needed)}")
        error = attempt(run, replace(call, overwrite=overwrite))
        mount(disk, "rw,size=64m")
        left = soak.contents(call.out)
        # A run that is being replaced waits beside the new one, which is then resumed without overwrite=True.
        is_aside = any(file.startswith(".run.replaced-1") for file in left)
        if is_aside:
            old = {file.replace("run", ".run.replaced-1", 1): content for file, content in old.items()}
        is_whole = all(left.get(file) == old[file] for file in old)
        again = attempt(run, replace(call, overwrite=overwrite and not is_aside))
        later = {"again": again, "ends_equal": soak.contents(call.out) == whole}
        yield {"job": name, "share": share, "error": error, "old_is_whole": is_whole} | later
    empty(disk)


def main(root):
    disk = root / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk], check=True)
    with soak.soaking(root) as place:
        call = replace(place.call(), folder=disk)
        found = [trial for name, run in JOBS.items() for trial in trials(name, run, call)]
    (root / "trials.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
