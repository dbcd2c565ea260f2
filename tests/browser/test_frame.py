import pytest
from playwright.sync_api import expect

from tools.lab import CellError

NASTY = "<img src=x onerror=alert(1)> $x^2$"
FRAME = f"""
import ipywidgets
from mypkg.core.markup import tag
from mypkg.views.widgets.view import Pane
from mypkg.views.widgets.view import View, controls, tabs

frame, shown = View({NASTY!r}), Pane("nothing yet")
buttons = Pane(tag("b", "press", data_action="press", data_n=7), tag("i", "copy", data_copy={NASTY!r}))
buttons.on("press", frame.guarded(lambda data: shown.show("pressed ", data["n"])))
slider = ipywidgets.IntSlider(5, 0, 10, description="divisor")
frame.watch([slider], lambda: shown.show("quotient ", 100 // slider.value))
frame.lay_out(controls(slider), shown, tabs(frame, {{"One": lambda: [buttons], "Two": lambda: [Pane("second page")]}}))
frame
"""


def test_the_frame_draws_and_answers_clicks_sliders_and_tabs(lab):
    output = lab.run(FRAME)
    expect(output).to_contain_text(NASTY)
    output.get_by_text("press", exact=True).click()
    expect(output).to_contain_text("pressed 7")
    output.get_by_text("copy", exact=True).click()
    expect(output).to_contain_text("Copied")
    assert lab.page.evaluate("navigator.clipboard.readText()") == NASTY
    lab.slide(output, "divisor", 1)
    expect(output).to_contain_text("quotient 10")
    lab.slide(output, "divisor", 0)
    expect(output.get_by_role("alert")).to_contain_text("ZeroDivisionError")
    lab.tab(output, "Two")
    expect(output.get_by_text("second page")).to_be_visible()
    assert output.locator("img, mjx-container").count() == 0
    assert lab.value("slider.value") == 0


COUNTER = """
from mypkg.views.widgets.elements import button
from mypkg.views.widgets.view import Pane

counter = Pane()
def count(n):
    back = button("Back", "go", enabled=n > 0, to=n - 1)
    counter.show(back, f"at {n}", button("Next", "go", enabled=n < 4, to=n + 1))
counter.on("go", lambda data: count(int(data["to"])))
count(0)
counter
"""


def test_enter_and_space_keep_pressing_the_same_button_when_others_come_and_go(lab):
    output = lab.run(COUNTER)
    output.get_by_role("button", name="Next").focus()
    for n, key in enumerate(["Enter", "Space", "Enter", "Enter"], 1):
        lab.page.keyboard.press(key)
        expect(output).to_contain_text(f"at {n}")
    expect(output.locator(".wb-pane")).to_be_focused()  # and not "Back", which the next Enter would press


def test_the_driver_notices_errors_and_dialogs(lab):
    with pytest.raises(CellError, match="ZeroDivisionError"):
        lab.run("1 / 0")
    lab.page.evaluate("console.error('one'); alert('two')")
    assert sorted(fault.split(" (")[0] for fault in lab.faults) == ["console: one", "dialog: two"]
    lab.faults.clear()


def test_a_pane_whose_script_loads_after_anywidget_has_given_up_still_follows_python(lab):
    lab.page.evaluate(
        """() => {  // each deadline has passed, as on a machine that needs more than anywidget's two seconds
          window.realTimeout = AbortSignal.timeout;
          AbortSignal.timeout = () => Object.assign(new AbortController().signal, { addEventListener: (_, f) => f() });
        }"""
    )
    try:
        output = lab.run("from mypkg.views.widgets.view import Pane\nlate = Pane('first')\nlate")
        expect(output).to_contain_text("first")
    finally:
        lab.page.evaluate("() => { AbortSignal.timeout = window.realTimeout; }")
    lab.run("late.show('second'); late.after(0, lambda: late.show(late.html, ' and third'))")
    expect(output).to_contain_text("second and third")
