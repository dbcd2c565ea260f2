import pytest

import mypkg as wb

CODE = "def mean(values):\n    return sum(values) / len(values)\n"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (CODE, None),
        ("# " + "ж" * 998 + "\n" + CODE * 20, None),
        ("# " + "ж" * 999 + "\n" + CODE * 20, "a very long line"),
        (("x" * 101 + "\n") * 5, "long lines"),
        ("T = [\n" + "1, 2, 3,\n" * 50 + "]", "too few letters"),
        ("# 计算平均值\n" * 5, None),
        ("#!/bin/sh\n# Auto-Generated file\n" + CODE, "generated"),
        (CODE * 5 + "# do not edit\n", None),
    ],
    ids=lambda value: str(value)[:24],
)
def test_each_rule_gives_its_reason(text, reason):
    why = wb.CodeQuality().why(text)
    assert (why and why.split(":")[0]) == reason


def test_the_header_and_its_notices_can_be_chosen():
    text = CODE * 5 + "# Made by Bison\n"
    assert wb.CodeQuality(notices=["Made By"], header_lines=11).why(text).startswith("generated")
