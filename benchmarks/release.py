"""Runs a program on this checkout or on release 0.1, each time in a new process."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path
from typing import Any

RELEASE = "193a401"
CHECKOUT = Path(__file__).parents[1]


def release_folder(scratch: Path) -> Path:
    """A folder with the release's package, taken from this clone's history."""
    folder = scratch / RELEASE
    if not folder.exists():
        archive = scratch / f"{RELEASE}.zip"
        subprocess.run(["git", "archive", "--output", archive, RELEASE, "mypkg"], cwd=CHECKOUT, check=True)
        with zipfile.ZipFile(archive) as file:
            file.extractall(folder)
    return folder


def run_program(program: str, *arguments: object, package: Path, cwd: Path) -> Any:
    """The JSON that `program` prints last, when it imports `mypkg` from the folder `package`."""
    check = f"import mypkg; assert mypkg.__path__[0] == {str(package / 'mypkg')!r}, mypkg.__path__\n"
    command = [sys.executable, "-c", check + program, *map(str, arguments)]
    environment = os.environ | {"PYTHONPATH": str(package), "CUDA_VISIBLE_DEVICES": ""}
    output = subprocess.check_output(command, cwd=cwd, env=environment, text=True)
    return json.loads(output.splitlines()[-1])
