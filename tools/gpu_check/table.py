"""The rows that the checks give, and how they are printed."""

from collections.abc import Sequence
from typing import NamedTuple

PASSED = "ok"
FAILED = "FAILED"
SKIPPED = "skipped"
MEASURED = "measured"  # a figure that has no limit


class Row(NamedTuple):
    check: str
    status: str
    detail: str


def judged(check: str, has_passed: bool, detail: str) -> Row:
    return Row(check, PASSED if has_passed else FAILED, detail)


def as_table(rows: Sequence[Row]) -> str:
    lines = [Row("Check", "Result", "Found"), *rows]
    check_width = max(len(line.check) for line in lines)
    status_width = max(len(line.status) for line in lines)
    return "\n".join(f"{line.check:{check_width}}  {line.status:{status_width}}  {line.detail}" for line in lines)
