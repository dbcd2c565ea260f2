"""`workbench compile` leaves the tour nothing to compile, and the user's cache and folder as they were."""

import os
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

from mypkg.cli.compile import compile_ahead
from mypkg.core import random
from mypkg.core.errors import WorkbenchError

TOUR = Path(__file__).parents[2] / "nbs/tutorials/00_tour.ipynb"

# Kernels are told apart by name and types. Whether they were compiled or loaded from disk makes no difference.
PROGRAM = """
import os
import sys

from mypkg.cli.compile import compile_ahead


def kernels_in_use():
    modules = [module for name, module in sys.modules.items() if name.startswith("mypkg.")]
    kernels = [value for module in modules for value in vars(module).values() if hasattr(value, "kernel_digest")]
    return {f"{kernel.__module__}.{kernel.__name__}{types}" for kernel in kernels for types in kernel.signatures}


compile_ahead()
assert os.listdir() == [] and os.listdir(os.environ["WORKBENCH_CACHE"]) == []
ahead = kernels_in_use()
assert any("list_pieces" in name for name in ahead), "the steps ran elsewhere"
exec(sys.stdin.read(), {})
left_out = kernels_in_use() - ahead
assert not left_out, f"add a step to nbs/cli/06_compile.ipynb that calls {left_out}"
"""


def test_it_compiles_every_kernel_of_the_tour(tmp_path):
    cells = [cell.source for cell in nbformat.read(TOUR, as_version=4).cells if cell.cell_type == "code"]
    tour = "\n".join(cells).replace("STEPS = 120", "STEPS = 10")
    environment = os.environ | {"LOKY_MAX_CPU_COUNT": "1"}  # no workers, so that one process sees every call
    ended = subprocess.run(
        [sys.executable, "-c", PROGRAM], input=tour, cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert ended.returncode == 0, ended.stderr
    assert (tmp_path / "workbench-tour/report.html").exists()


def test_it_refuses_when_nothing_could_be_kept(monkeypatch):
    import numba

    monkeypatch.setattr(random, "draw", numba.njit(random.draw.py_func))  # as `kernel` makes it without a folder
    with pytest.raises(WorkbenchError, match="Set NUMBA_CACHE_DIR"):
        compile_ahead()
