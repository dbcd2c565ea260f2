"""Test training on one GPU against the CPU's results, and time it beside a plain compiled loop. It needs no network.

The exit status is 0 if all passed, 1 if a check failed or the speed is below the plain loop's, and 2 without a GPU.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import torch

from tools.gpu_check.checks import Setup
from tools.gpu_check.jobs import CHECKS, PLAIN, PRESETS, ROWS_FILE, TIMINGS
from tools.gpu_check.speed import workload
from tools.gpu_check.table import FAILED, MEASURED, Row, as_table, judged

ROOT = Path(__file__).parents[2]
_SPARE_SECONDS = 20  # for starting, and for ending the jobs that are late
_CHECKS_SHARE = 0.45  # of the time; the timings get the rest, and what the checks leave
_CORES_FOR_A_JOB = 2
_BYTES_FOR_A_JOB = 2e9  # of the GPU's memory
_LOG_LINES = 40

DIFFERENCES = """\
All are compiled and in {precision}. A step has {batch_size} x {seq_len:,} tokens, {micro_batch_size} rows at once.
The plain loop has GPT-2's blocks without biases and a fused AdamW. It logs nothing and never waits for the device.
Ours log the loss of each row and the gradient of each weight. "gpt2-classic" has GPT-2's blocks and AdamW, so it is
like for like. "gpt2" has the modern blocks and Muon, whose update costs more. No checkpoint or evaluation is timed."""


class Job:
    """A job in a process of its own, so that neither a CUDA error nor a hang can spoil the others."""

    def __init__(self, name: str, device: str, parent: Path) -> None:
        self.name = name
        self.folder = Path(tempfile.mkdtemp(dir=parent))
        self.log = self.folder / "log"
        command = [sys.executable, "-m", "tools.gpu_check.jobs", name, device, self.folder]
        environment = os.environ | {"WORKBENCH_CACHE": str(parent), "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        with self.log.open("wb") as log:
            self.process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    def end(self) -> None:
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)  # with the compiler's workers
            self.process.wait()

    def rows(self) -> list[Row]:
        """What it found, with a failure if it was cut short. A job that failed also shows the end of its log."""
        is_late = self.process.poll() is None
        self.end()
        file = self.folder / ROWS_FILE
        rows = [Row(*json.loads(line)) for line in file.read_text().splitlines()] if file.exists() else []
        if self.process.returncode:
            reason = "ran out of time" if is_late else f"ended with status {self.process.returncode}"
            rows.append(Row(self.name, FAILED, f"{reason} after {len(rows)} of its checks"))
        if any(row.status == FAILED for row in rows):
            lines = self.log.read_text(errors="replace").splitlines()
            print(f"The log of {self.name!r} ends:", *lines[-_LOG_LINES:], sep="\n", file=sys.stderr)
        return rows


def run_jobs(names: Sequence[str], device: str, at_once: int, deadline: float) -> list[Row]:
    """The rows of the jobs, in their order. `deadline` is a reading of `time.monotonic`."""
    waiting = list(names)
    jobs: list[Job] = []
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as folder, ExitStack() as endings:
        while time.monotonic() < deadline:
            n_running = sum(job.process.poll() is None for job in jobs)
            if waiting and n_running < at_once:
                print(f"Starting {waiting[0]!r}", file=sys.stderr)
                jobs.append(Job(waiting.pop(0), device, Path(folder)))
                endings.callback(jobs[-1].end)
            elif n_running:
                time.sleep(0.1)
            else:
                break
        rows = [row for job in jobs for row in job.rows()]
    return rows + [Row(name, FAILED, "ran out of time before it began") for name in waiting]


def judged_speeds(rows: Sequence[Row], *, has_target: bool) -> list[Row]:
    """The rows of the timings, with each preset set against the plain loop."""
    speeds = {row.check: float(row.detail) for row in rows if row.status == MEASURED}
    result = []
    for row in rows:
        if row.check in speeds:
            row = Row(row.check, MEASURED, f"{speeds[row.check]:,.0f} tokens a second")
            if row.check in PRESETS and PLAIN in speeds:
                ratio = speeds[row.check] / speeds[PLAIN]
                row = row._replace(detail=f"{row.detail}, {ratio:.3f} times the plain loop's")
                if has_target:
                    row = judged(row.check, ratio >= 1, f"{row.detail} (target 1)")
        result.append(row._replace(check=f"speed: {row.check}"))
    return result


def jobs_at_once(device: str) -> int:
    most = (os.cpu_count() or 1) // _CORES_FOR_A_JOB
    if device != "cpu":
        most = min(most, int(torch.cuda.get_device_properties(0).total_memory // _BYTES_FOR_A_JOB))
    return max(most, 1)


def main(arguments: Sequence[str] | None = None) -> int:
    began = time.monotonic()
    parser = argparse.ArgumentParser(prog="python -m tools.gpu_check", description=__doc__)
    parser.add_argument(
        "--cpu", action="store_true", help="try out this tool at a tiny size; it shows nothing of a GPU"
    )
    parser.add_argument("--minutes", type=float, default=10, help="what has not ended by then has failed")
    parser.add_argument("--only", nargs="+", metavar="JOB", choices=[*CHECKS, *TIMINGS], help="of: %(choices)s")
    options = parser.parse_args(arguments)
    if not (options.cpu or torch.cuda.is_available()):
        print(f"torch {torch.__version__} sees no CUDA GPU, so nothing was checked.", file=sys.stderr)
        return 2
    device = "cpu" if options.cpu else "cuda"
    checks = [name for name in CHECKS if not options.only or name in options.only]
    timings = [name for name in TIMINGS if not options.only or name in options.only]

    seconds = 60 * options.minutes - _SPARE_SECONDS
    rows = run_jobs(checks, device, jobs_at_once(device), began + seconds * (_CHECKS_SHARE if timings else 1))
    rows += judged_speeds(run_jobs(timings, device, 1, began + seconds), has_target=not options.cpu)

    hardware = "The CPU at a tiny size" if options.cpu else torch.cuda.get_device_name()
    print(f"\n{hardware}, torch {torch.__version__}. Errors are relative to the CPU in float32.\n\n{as_table(rows)}\n")
    if timings:
        print(DIFFERENCES.format(**workload(Setup.on(device, Path()))._asdict()), end="\n\n")
    n_failed = sum(row.status == FAILED for row in rows)
    print(f"{n_failed} of {len(rows)} failed, in {time.monotonic() - began:.0f} seconds.")
    return int(n_failed > 0)


if __name__ == "__main__":
    sys.exit(main())
