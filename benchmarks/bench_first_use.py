"""The longest wait for compiling, after a plain install and after `workbench compile`."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import nbformat
from numba.core import event

import mypkg as wb
from benchmarks.harness import Bench, Result, seconds
from mypkg.cli.compile import STEPS, run_step

ROOT = Path(__file__).parents[1]
TOUR = ROOT / "nbs/tutorials/00_tour.ipynb"
SLOWEST = list(STEPS)[:8]  # the table has the slowest first


class Clock(event.Listener):
    """Adds up the CPU time of events that may lie within one another. Unlike wall time, it ignores other jobs."""

    depth = 0
    seconds = 0.0

    def on_start(self, started: event.Event) -> None:
        if self.depth == 0:
            self.seconds -= time.thread_time()
        self.depth += 1

    def on_end(self, ended: event.Event) -> None:
        self.depth -= 1
        if self.depth == 0:
            self.seconds += time.thread_time()


def wait_of(job: Callable[[], object]) -> float:
    """The seconds that `job` spends on compiling kernels, or on loading them once they are compiled."""
    with event.install_listener("numba:compiler_lock", Clock()) as clock:
        job()
    return clock.seconds


def waits_here(name: str) -> dict[str, float]:
    """The wait of each cell of the tour, or of one step."""
    if name != "tour":
        return {name: wait_of(partial(run_step, name))}
    cells = [cell.source for cell in nbformat.read(TOUR, as_version=4).cells if cell.cell_type == "code"]
    names: dict[str, object] = {}
    return {f"cell {number}": wait_of(partial(exec, code, names)) for number, code in enumerate(cells, 1)}


def waits_in_a_new_process(scratch: Path, name: str, machine_code: Path | None = None) -> dict[str, float]:
    """Like `waits_here`, with nothing compiled but what the folder `machine_code` holds."""
    folder = Path(tempfile.mkdtemp(dir=scratch))
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(machine_code or folder / "numba"),
        "WORKBENCH_CACHE": str(folder / "cache"),
        "LOKY_MAX_CPU_COUNT": "1",  # no workers, whose compiling the clock would miss
        "PYTHONPATH": str(ROOT),
    }
    command = [sys.executable, "-m", "benchmarks.bench_first_use", name]
    output = subprocess.check_output(command, cwd=folder, env=environment, text=True)
    waits: dict[str, float] = json.loads(output.splitlines()[-1])
    return waits


def longest(job: str, waits: dict[str, float], limit: int) -> Result:
    first, second = sorted(waits, key=waits.__getitem__, reverse=True)[:2]
    ours = f"{waits[first]:.1f} s ({first}), then {waits[second]:.1f} s ({second})"
    return Result(job, ours, target=f"at most {limit} s")


def run(bench: Bench) -> Iterator[Result]:
    measure = partial(waits_in_a_new_process, bench.scratch)
    with ThreadPoolExecutor(wb.Processes().workers) as threads:
        tour, *steps = threads.map(measure, ["tour", *SLOWEST])
    yield longest("Longest wait for compiling in the tour, after a plain install", tour, 10)
    by_step = {name: wait for waits in steps for name, wait in waits.items()}
    yield longest("Longest wait of a step that is the first after a plain install", by_step, 10)

    machine_code = bench.scratch / "compiled-ahead"
    command = [Path(sys.executable).with_name("workbench"), "compile"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(machine_code)}
    compile_ahead = partial(subprocess.check_output, command, env=environment)
    first, again = seconds(compile_ahead, 1), seconds(compile_ahead, 1)
    yield Result("workbench compile", f"{first:.0f} s, and {again:.0f} s with nothing left to compile")
    yield longest("Longest wait for compiling in the tour, after `make lab`", measure("tour", machine_code), 3)


if __name__ == "__main__":
    print(json.dumps(waits_here(sys.argv[1])))
