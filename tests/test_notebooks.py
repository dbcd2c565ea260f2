import nbformat
import pytest

from tools import nb

TUTORIALS = [path for path in nb.notebooks() if path.parent.name in ("tutorials", "guides", "methods")]
OTHERS = [path for path in nb.notebooks() if path not in [*TUTORIALS, nb.INDEX]]  # test_manual.py runs the README


def name(path):
    return path.relative_to(nb.NOTEBOOKS).as_posix()


def faults_of_a_run(path):
    notebook = nbformat.read(path, as_version=4)
    nb.execute(notebook)
    return list(nb.output_faults(notebook))


@pytest.mark.parametrize("path", TUTORIALS, ids=name)
def test_tutorial_runs_from_a_clean_kernel(path):
    assert faults_of_a_run(path) == []


@pytest.mark.parametrize("path", OTHERS, ids=name)
def test_notebook_runs_from_a_clean_kernel(path):
    assert faults_of_a_run(path) == []
