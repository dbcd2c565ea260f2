import pytest
from playwright.sync_api import expect

NASTY = "<img src=x onerror=alert(1)> $x^2$"


@pytest.fixture(scope="module", autouse=True)
def _store(shared_lab):
    shared_lab.run(f"""
import json, pathlib
rows_texts = [f"Day {{day:02d}} " + {NASTY!r} + " and the tide rose." for day in range(60)]
pathlib.Path("rows.jsonl").write_text("".join(json.dumps({{"text": text}}) + "\\n" for text in rows_texts))
rows_store = wb.tokenize(wb.read("rows.jsonl"), "bytes", "rows-store", executor=wb.Serial())
""")


def test_clicks_lead_from_step_to_row_to_token_to_document(lab):
    output = lab.run("wb.inspect(wb.Batches(rows_store, seq_len=305, batch_size=2, order='sequential'))")
    output.get_by_role("button", name="Next step").click()
    expect(output).to_contain_text("Step 1, row 0")
    output.locator('[data-action="row"][data-row="1"]').click()
    expect(output.get_by_label("Row", exact=True)).to_have_value("1")
    output.get_by_role("button", name="Later positions").click()
    output.locator('span[data-pos="260"]').click()
    record, start = divmod(3 * 305 + 260, len(text := f"Day 00 {NASTY} and the tide rose.") + 1)
    expect(output.locator("mark")).to_have_text(text[start])
    expect(output).to_contain_text(f"filerows.jsonlrecord{record + 1}characters{start} to {start + 1}")
    expect(output).to_contain_text(f"Day {record} {NASTY}")
    assert output.locator("img[src=x], mjx-container").count() == 0

    output.get_by_role("button", name="Earlier positions").click()
    output.locator('span[data-pos="0"]').click()
    expect(output).to_contain_text("position0role")
    output.get_by_role("button", name="Next ›").focus()
    for pos in (1, 2, 3, 4):
        lab.page.keyboard.press("Enter")
        expect(output).to_contain_text(f"position{pos}role")


def test_the_objective_changes_only_when_it_is_moved(lab):
    output = lab.run(
        "rows_view = wb.inspect(wb.Batches(rows_store, wb.MLM(0.155), seq_len=64, batch_size=2)); rows_view"
    )
    expect(output.locator(".noUi-handle")).to_have_count(3)
    output.get_by_role("button", name="Next step").click()  # its answer comes after anything that the sliders sent
    expect(output).to_contain_text("Step 1, row 0")
    assert lab.value("rows_view.batches.objective.rate") == 0.155
    output.get_by_label("Objective").select_option(label="FIM")
    expect(output).to_contain_text("wb.FIM()")
    lab.slide(output, "rate", 1)
    expect(output).to_contain_text("objective = wb.FIM(rate=1.0)")
    expect(output).to_contain_text("trimmed to make room for markers")
    output.locator("span[data-pos]", has_text="<fim_middle>").last.click()
    expect(output).to_contain_text("FIM inserted this token")
