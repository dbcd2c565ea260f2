"""A view shows its errors instead of raising them, so a test could pass over a view that has failed."""

import pytest

from mypkg.views.widgets import view


@pytest.fixture
def errors_expected():
    """For a test that makes a view show an error, and checks it."""


@pytest.fixture(autouse=True)
def _no_unexpected_error(request, monkeypatch):
    shown = []
    error_html = view.error_html

    def record(error):
        shown.append(error)
        return error_html(error)

    monkeypatch.setattr(view, "error_html", record)
    yield
    if shown and "errors_expected" not in request.fixturenames:
        raise AssertionError("A view showed an error that the test does not expect.") from shown[0]
