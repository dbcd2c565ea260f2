import pytest

import mypkg as wb


def lines(template, count=10):
    return "\n".join(template.format(number) for number in range(count))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (lines("On day {} the river rose a little higher."), None),
        (lines("On day {} the river rose a little higher. \r"), None),
        (lines("第{}天河水整夜上涨，到了早晨低处的田地已经变成了一片很大很大的湖。"), None),
        (lines("هل ارتفع النهر طوال الليل في اليوم رقم {}؟"), None),
        (lines("On day {} the river rose a little higher"), "few lines end a sentence"),
        (lines("В день {} река стала выше."), "short lines"),
        (lines("On day {} the river rose a little higher.") + "\nShare this" * 2, "text in repeated lines"),
        (lines("On day {} the river rose a little higher.\n\n\n"), "too many line breaks"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_each_rule_gives_its_reason(text, reason):
    why = wb.FineWebQuality().why(text)
    assert (why and why.split(":")[0]) == reason


def test_line_ends_do_not_change_the_measurements():
    text = "One line here.\n\nAnother\nAnother\n"
    assert wb.FineWebQuality().measure_text(text.replace("\n", "\r\n")) == wb.FineWebQuality().measure_text(text)
