"""What every test may rely on: an empty cache, no progress bars, seeded properties, and outside resources."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ["WORKBENCH_PROGRESS"] = "0"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # or datasets reports each load to a server, even of local files
os.environ.setdefault("OMP_NUM_THREADS", "1")  # tests run two at a time; spinning threads would slow both


def missing(reason):
    """Skip the test, or fail it under CI=true, where everything must be present."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session", autouse=True)
def _session_cache(tmp_path_factory):
    os.environ["WORKBENCH_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public corpora, format fixtures and reference values."""
    folder = Path(os.environ.get("WORKBENCH_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not (folder / "golden.json").exists():
        missing("the test corpora are missing: set WORKBENCH_TEST_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def hub():
    """hub(name) returns the name of a hub model once it is known to be within reach."""
    from huggingface_hub import hf_hub_download

    def reach(name):
        try:
            hf_hub_download(name, "config.json")
        except OSError as error:
            missing(f"{name} is out of reach on the Hugging Face hub: {type(error).__name__}")
        return name

    return reach


# What takes longest starts first, and the short notebooks fill the end, so that all workers finish together.
FIRST = ("browser", "ray", "tests/training/", "tests/faults/", "tests/test_notebooks.py::test_tutorial")
LAST = "tests/test_notebooks.py"


def pytest_collection_modifyitems(items):
    """For `--dist loadgroup`: the tests of one file stay on one worker, which builds their fixtures once."""

    def rank(item):
        group = item.get_closest_marker("xdist_group")
        name = (group.args[0] if group.args else group.kwargs["name"]) if group else item.nodeid
        return next((at for at, start in enumerate(FIRST) if name.startswith(start)), len(FIRST) + (LAST in name))

    for item in items:
        if not item.get_closest_marker("xdist_group") and not item.nodeid.startswith(LAST):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
    items.sort(key=rank)
