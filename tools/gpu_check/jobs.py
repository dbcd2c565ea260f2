"""Groups the checks into jobs. `python -m tools.gpu_check.jobs NAME DEVICE FOLDER` runs one, and notes its rows."""

import json
import sys
import traceback
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import mypkg as wb
from tools.gpu_check import checks, speed
from tools.gpu_check.checks import ATTENTION_CASES, CASES, Setup
from tools.gpu_check.table import FAILED, MEASURED, SKIPPED, Row

Check = Callable[[Setup], Row]
PLAIN = "plain loop"
PRESETS = ("gpt2-classic", "gpt2")
ROWS_FILE = "rows.jsonl"
_BOTH_STYLES = ("causal", "causal, classic")


def timed(setup: Setup, name: str) -> Row:
    """The detail is the bare number of tokens a second, which is judged when the peer's is known."""
    if not setup.has_bfloat16:
        return Row(name, SKIPPED, "the timings are in bfloat16, which this GPU lacks")
    return Row(name, MEASURED, str(speed.plain(setup) if name == PLAIN else speed.ours(setup, name)))


# Compiling takes most of the time, so checks that need the same kernels share a job, and the jobs run side by side.
CHECKS: dict[str, list[Check]] = {
    "float32": [
        checks.flex_attention,
        *(partial(checks.objective, name=name, precision="float32") for name in CASES),
        *(partial(checks.optimizer, name=name, precision="float32") for name in _BOTH_STYLES),
        *(partial(checks.resumed, name=name) for name in _BOTH_STYLES),
        checks.out_of_memory,
    ],
    "bfloat16": [
        *(partial(checks.objective, name=name, precision="bfloat16") for name in CASES),
        *(partial(checks.optimizer, name=name, precision="bfloat16") for name in _BOTH_STYLES),
        *(partial(checks.waits, name=name) for name in ("causal, classic", *ATTENTION_CASES)),
    ],
    "evaluation": [partial(checks.evaluated, name=name) for name in ("causal", "FIM", "MLM", "UL2")],
    **{f"compile {name}": [partial(checks.compiled, name=name)] for name in ATTENTION_CASES},
}
# These need the GPU to themselves.
TIMINGS: dict[str, list[Check]] = {name: [partial(timed, name=name)] for name in (PLAIN, *PRESETS)}


def run(name: str, device: str, folder: Path) -> None:
    """Each row is written as soon as it is known, since the job may be ended before its last."""
    warnings.simplefilter("ignore", wb.WorkbenchWarning)  # of added special tokens and of repeated text
    setup = Setup.on(device, folder)
    for check in (CHECKS | TIMINGS)[name]:
        try:
            row = check(setup)
        except Exception as error:  # noqa: BLE001 - it becomes a failed row, and the other checks may still tell more
            traceback.print_exc()
            words = [getattr(check, "func", check).__name__, *getattr(check, "keywords", {}).values()]
            row = Row(", ".join(words), FAILED, f"{error!r:.100}")
        with (folder / ROWS_FILE).open("a") as file:
            file.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    run(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
