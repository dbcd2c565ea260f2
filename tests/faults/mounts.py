"""Runs a module where it may mount disks of its own."""

import subprocess
import sys
from pathlib import Path

from tests.conftest import missing


def run_with_mounts(module, folder):
    """Run `module` on `folder` in a mount namespace. It must succeed."""
    try:
        subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", folder], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        missing("this system does not let unshare -rm mount a tmpfs")
    command = ["unshare", "-rm", sys.executable, "-m", module, folder]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
