from playwright.sync_api import expect

NASTY = "<img src=x onerror=alert(1)> $x$"
MIX = f"""
from mypkg.tokens.store.store import TokenStore

def mixed_store(name, *texts):
    tok = wb.load_tokenizer("bytes")
    return TokenStore.from_ids([[*tok.encode(text), tok.eos_id] for text in texts], tok, name)

mix = wb.Mix([mixed_store("another", "mix")])
blend = wb.Mix([mixed_store("plain", "text " * 50), mixed_store({NASTY!r}, "first", "second " + {NASTY!r})])
mix_view = wb.inspect(blend)
mix_view
"""


def test_weights_move_the_code_is_copied_and_a_source_opens_to_its_documents(lab):
    output = lab.run(MIX)
    output.locator(".noUi-handle").last.hover()
    assert lab.value("mix_view.mix.spec() == blend.spec()"), "drawing the sliders changed the mix"
    output.get_by_label("Token budget").fill("1k")
    output.get_by_label("Token budget").press("Enter")
    expect(output).to_contain_text("↻ repeats")
    for name, weight in [("plain", "60"), (NASTY, "40")]:
        output.get_by_title(f"The weight of {name}").fill(weight)
        lab.page.keyboard.press("Enter")
    expect(output.locator(".wb-code")).to_contain_text(": 40}")
    output.get_by_role("button", name="Copy").click()
    expect(output).to_contain_text("Copied")
    code = lab.page.evaluate("navigator.clipboard.readText()")
    assert lab.value(f"{code}.budgets") == {"plain": 600, NASTY: 400}

    output.get_by_role("button", name=NASTY).click()
    expect(output).to_contain_text("no fault")
    lab.tab(output, "Lengths and tokens")
    output.locator("[data-position]").last.click()
    expect(output.locator(".wb-text")).to_have_text("second " + NASTY)
    output.get_by_role("button", name="Previous").first.click()
    output.get_by_role("button", name="tokens", exact=True).click()
    expect(output.locator(".wb-chips small")).to_have_count(len("first") + 1)
    assert output.locator("img, mjx-container").count() == 0

    lab.run("renamed = blend; blend = mix")
    expect(output.locator(".wb-code")).to_contain_text("wb.Mix(renamed.stores")
