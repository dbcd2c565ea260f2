import ipywidgets
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mypkg.core.errors import WorkbenchError, warn
from mypkg.core.markup import join, tag
from mypkg.views.widgets.elements import button, clickable
from mypkg.views.widgets.view import Pane, View, live, set_options


def fail(message):
    raise WorkbenchError(message)


@pytest.mark.usefixtures("errors_expected")
def test_errors_and_warnings_show_as_text_until_the_user_acts_again():
    view = View("title")
    view.guarded(lambda: (warn("<i>careful"), view.guarded(fail)("<b>broken")))()
    assert "&lt;b&gt;broken" in view._repr_html_() and "&lt;i&gt;careful" in view.messages.html
    view.guarded(lambda: None, clear=False)()
    assert "broken" in view.messages.html and isinstance(view.error, WorkbenchError)
    view.guarded(lambda: None)()
    assert (view.messages.html, view.error) == ("", None)


@pytest.mark.usefixtures("errors_expected")
def test_a_fault_in_code_is_shown_and_its_traceback_logged(caplog):
    view = View("title")
    view.guarded(fail)("ours")
    assert not caplog.text
    view.guarded(lambda: 1 / 0)()
    assert "ZeroDivisionError" in view.messages.html and "1 / 0" in caplog.text


@given(st.lists(st.sampled_from(["<wb-live>", "</wb-live>", ' role="button"', ' data-action="', '"', "\n", "a"])))
def test_the_static_form_loses_what_is_live_and_none_of_a_text(pieces):
    text = "".join(pieces)
    pane = Pane(text, live(text, button(text, "go", hint=text)), tag("b", text, title=text, **clickable("go")), text)
    assert pane.markup == join([text, tag("b", text, title=text), text])


def test_a_menu_keeps_its_choice_when_its_options_change_quietly():
    view = View()
    menu = ipywidgets.Dropdown()
    draws = []
    view.watch([menu], lambda: draws.append(menu.value))
    set_options(menu, [("a", 1), ("b", 2)], default=2)
    with view.quietly():
        set_options(menu, [("new", 0), ("a", 1), ("b", 2)])
    assert draws == [2] and menu.value == 2
    set_options(menu, [("new", 0), ("a", 1)])
    assert menu.value == draws[-1] == 0
