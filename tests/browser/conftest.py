"""One JupyterLab, one browser and one kernel for all the tests of this folder."""

import pytest

from tests.conftest import missing
from tools.lab import find_chromium, open_lab


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.xdist_group("browser"))


@pytest.fixture(scope="package")  # Playwright holds the thread's event loop, which other tests need for themselves
def shared_lab(tmp_path_factory):
    """The notebook, with `wb` imported. For fixtures that build something once for several tests."""
    if find_chromium() is None:
        missing("chromium is missing: install it, or set WORKBENCH_CHROMIUM")
    with open_lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.run("import mypkg as wb")
        yield lab


@pytest.fixture
def lab(shared_lab):
    """The notebook. A console error, a dialog or a request to another server fails the test."""
    yield shared_lab
    shared_lab.clear()
    faults = list(shared_lab.faults)
    shared_lab.faults.clear()
    assert not faults
