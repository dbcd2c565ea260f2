import shutil
import subprocess
import sys

import pytest

from tools import nb


@pytest.fixture
def project(tmp_path):
    """A copy of the project with one notebook, and a function that runs the tool in it."""
    for name in (
        "tools/nb.py",
        "pyproject.toml",
        "nbs/core/README.md",
        "nbs/core/00_errors.ipynb",
        "mypkg/core/errors.py",
        "mypkg/core/__init__.py",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(nb.ROOT / name, tmp_path / name)
    return lambda *words: subprocess.run(
        [sys.executable, "tools/nb.py", *words], cwd=tmp_path, capture_output=True, text=True
    )


def test_check_finds_edited_and_orphaned_modules(project, tmp_path):
    assert project("check").returncode == 0
    (tmp_path / "mypkg/core/stray.py").write_text("")
    with (tmp_path / "mypkg/core/errors.py").open("a") as file:
        file.write("# edited by hand\n")
    result = project("check")
    assert result.returncode == 1 and "stray.py: no notebook" in result.stderr and "errors.py: differs" in result.stderr


def test_a_draft_is_exported_only_if_it_runs(project, tmp_path):
    notebook, draft, module = (
        "nbs/core/00_errors.ipynb",
        tmp_path / ".drafts/core/00_errors.py",
        tmp_path / "mypkg/core/errors.py",
    )
    project("open", notebook)
    text, before = draft.read_text().replace("A result that is valid", "A sound result"), module.read_text()
    draft.write_text(text + "\n# %%\nassert False\n")
    assert "was not saved" in project("save", notebook).stderr and module.read_text() == before
    draft.write_text(text)
    assert project("save", notebook).returncode == 0
    assert module.read_text() == before.replace("A result that is valid", "A sound result")
