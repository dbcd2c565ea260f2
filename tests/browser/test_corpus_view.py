from playwright.sync_api import expect

NASTY = "<img src=x onerror=alert(1)> $x^2$"
VIEW = f"""
corpus_texts = [{NASTY!r} + f" w{{size}}" * size for size in range(40)] + [{NASTY!r} + " W30" + " w30" * 29]
corpus_pages = wb.Corpus.from_texts(corpus_texts, name={NASTY!r}).filter(wb.Length(10, unit="words"))
corpus_view = wb.inspect(corpus_pages.dedup(wb.MinHash(rows=30)), sample=20)
corpus_view
"""


def test_from_the_funnel_to_a_threshold_and_its_code(lab):
    output = lab.run(VIEW)
    expect(output).to_contain_text("A sample: the first 20 documents")
    output.get_by_role("button", name="Read 4× as many").click()
    expect(output).to_contain_text("The whole corpus: 41 documents")

    output.locator('[data-group="Length: too short"]').press("Space")
    expect(output).to_contain_text("Length: too short (6)")
    output.locator('[data-action="open"]:visible').last.click()
    expect(output).to_contain_text("words 9, limit 10")
    output.get_by_placeholder("Search").fill("W3")
    expect(output).to_contain_text("1 of 6 match")

    lab.tab(output, "Duplicates")
    expect(output.locator("ins:visible")).to_have_text("W30")

    lab.tab(output, "Thresholds")
    expect(output).to_contain_text("min is 10")  # which lies between two places of the slider
    lab.slide(output, "Limit", 0.9)
    lab.wait("corpus_view.tuner.limit.value > 35")
    output.locator('[data-action="limit"]').click()
    lab.wait("20 < corpus_view.tuner.limit.value < 27")
    limit = int(lab.value("corpus_view.tuner.limit.value"))
    expect(output).to_contain_text(f"{limit - 10} more dropped")
    output.get_by_role("button", name="Copy").click()
    expect(output).to_contain_text("Copied")
    assert lab.page.evaluate("navigator.clipboard.readText()") == f"wb.Length(min={limit}, unit='words')"
    output.get_by_role("button", name="Apply to the sample").click()
    expect(output).to_contain_text(f"0 in, {limit - 10} out")
    output.get_by_title("The limit").fill("12")  # no Enter: the click must both send it and apply it
    output.get_by_role("button", name="Apply to the sample").click()
    expect(output).to_contain_text("0 in, 2 out")

    expect(output).to_contain_text(NASTY)
    assert output.locator("img, mjx-container").count() == 0
