import re

from playwright.sync_api import expect


def test_sliders_change_the_code_and_bad_settings_show_their_error(lab):
    output = lab.run("wb.inspect(wb.Cosine(1 / 3000, warmup=100, total=1000))")
    output.get_by_role("button", name="WSD").click()
    lab.slide(output, "Decay / total", 1)
    expect(output.locator(".wb-code")).to_contain_text(f"wb.WSD({1 / 3000}, warmup=100, total=1000, decay=1.0)")
    output.get_by_label("Total steps").fill("50")
    output.get_by_label("Total steps").press("Enter")
    expect(output.get_by_role("alert")).to_contain_text("warmup (100) is above total (50)")
    expect(output.get_by_role("button", name="Copy")).to_have_count(0)

    for box, typed in [(output.get_by_label("Total steps"), "5e4"), (output.locator("input[title=Warm-up]"), "2,000")]:
        box.clear()
        box.press_sequentially(typed + "\n")
    expect(output.locator(".wb-code")).to_contain_text("warmup=2000, total=50000")
    box.fill("300")
    output.get_by_role("button", name="Copy").click()  # with no Enter before it
    expect(output.locator(".wb-code")).to_contain_text(re.compile("warmup=300,.*Copied"))
    assert "warmup=300," in lab.page.evaluate("navigator.clipboard.readText()")
    box.fill("2,5")
    box.press("Enter")
    expect(output.get_by_role("alert")).to_contain_text("Warm-up must be a whole number of at least 0, not '2,5'")
    expect(output.get_by_role("button", name="Copy")).to_have_count(0)
