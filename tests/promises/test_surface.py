"""Programs keep working: the names, signatures and flags in api.txt stay as they are."""

import inspect
import pydoc
import re

import pandas as pd
import pytest

from tools import surface


@pytest.fixture(scope="module")
def current():
    return surface.current()


def test_no_promise_is_broken(current):
    assert list(surface.broken(surface.pinned(), current)) == []


@pytest.mark.parametrize("file", sorted((surface.FILE.parent / "released").iterdir()), ids=lambda file: file.stem)
def test_all_that_an_earlier_release_promised_still_holds(file, current):
    released = surface.pinned(file)
    assert "tokenize()" in released and list(surface.broken(released, current)) == []


def test_each_new_name_option_and_flag_is_pinned(current):
    assert surface.FILE.read_text("utf-8") == surface.text(current), "run: python -m tools.surface"


def test_each_promised_method_and_property_has_a_docstring():
    bare = []
    for label in [*surface.mypkg.__all__, *surface.RESULTS]:
        owner = surface.owner(label)
        members = {name: getattr(owner, name, None) for name in surface.promised(label) if not name.startswith("_")}
        written = {name: one for name, one in members.items() if inspect.isroutine(one) or isinstance(one, property)}
        bare += [f"{label}.{name}" for name, one in written.items() if not inspect.getdoc(one)]
    assert bare == []


def documented_calls(label):
    """Each promised call of a public name or a result, with the docstrings that may explain it."""
    owner, entries = surface.owner(label), surface.pinned()
    if f"{label}()" in entries:
        yield label, owner, owner.__doc__
    for name in surface.promised(label):
        if f"{label}.{name}()" in entries:
            method = getattr(owner, name)
            yield f"{label}.{name}", method, f"{inspect.getdoc(method)} {owner.__doc__}"


@pytest.mark.parametrize("label", [*surface.mypkg.__all__, *surface.RESULTS])
def test_each_parameter_is_named_in_a_docstring(label):
    unexplained = []
    for name, call, text in documented_calls(label):
        words = re.findall(r"\w+", text)
        unexplained += [f"{name}: {each.name}" for each in surface.public_parameters(call) if each.name not in words]
    assert unexplained == []


@pytest.mark.parametrize("label", [*surface.mypkg.__all__, *surface.RESULTS])
def test_help_has_none_of_pythons_filler(label):
    owner = surface.owner(label)
    if not issubclass(owner if inspect.isclass(owner) else object, pd.DataFrame):  # the rest of that is pandas' own
        assert re.findall("Call self as a function|<factory>", pydoc.render_doc(owner)) == []
    assert [name for name, call, _ in documented_calls(label) if not call.__doc__] == []


OLD = {"f()": ["a", "b=1", "*, c=2"], "Run.name": []}


@pytest.mark.parametrize(
    "parameters",
    [
        ["a", "b=1"],
        ["a", "b=3", "*, c=2"],
        ["x", "b=1", "*, c=2"],
        ["a", "*, b=1", "*, c=2"],
        ["a", "d=0", "b=1", "*, c=2"],
        ["a", "b=1", "*, c=2", "*, d"],
    ],
    ids=["removed", "another default", "renamed", "made keyword-only", "inserted", "newly required"],
)
def test_a_changed_signature_is_a_broken_promise(parameters):
    assert list(surface.broken(OLD, OLD | {"f()": parameters}))


def test_a_removal_is_a_broken_promise_and_an_addition_is_not():
    assert list(surface.broken(OLD, {"f()": OLD["f()"]})) == ["Run.name is gone"]
    assert not list(surface.broken(OLD, OLD | {"f()": ["a", "b=1", "d=0", "*, e=0", "*, c=2"], "g()": ["x"]}))
