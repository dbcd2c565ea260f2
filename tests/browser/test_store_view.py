from playwright.sync_api import expect

NASTY = "<img/src=x/onerror=alert(1)>$x$"


def test_a_search_shows_matches_as_text_and_a_click_opens_one(lab):
    output = lab.run(f"""
searched_texts = [f"Page {{i}} of many." for i in range(20)] + ["To locate it: " + {NASTY!r}]
wb.inspect(wb.TokenStore.from_ids([[*text.encode(), 256] for text in searched_texts], "bytes"))""")
    output.get_by_label("Search").fill("cate it")
    output.get_by_label("Search").press("Enter")
    expect(output.get_by_role("status")).to_contain_text("1 match of", timeout=60_000)  # it may have to compile
    output.locator("mark").click()
    expect(output.locator(".wb-text mark")).to_have_text("cate it")
    expect(output.locator(".wb-text")).to_contain_text(NASTY)
    assert output.locator("img, mjx-container").count() == 0
