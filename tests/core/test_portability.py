"""What other systems and other ways to install do differently, as far as Linux can stand in for them."""

import os
import subprocess
import sys
import tarfile
import types

import pytest

import mypkg as wb
from mypkg.core import files
from mypkg.core.fingerprint import is_library


def python(code, folder, **settings):
    environment = os.environ | settings
    return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=folder, env=environment, text=True).split()


def test_a_cached_kernel_follows_a_change_in_another_file(tmp_path):
    head = "from mypkg.core.kernels import kernel\n"
    (tmp_path / "outer.py").write_text(head + "from inner import scale\n@kernel\ndef twice(n): return 2 * scale(n)")
    call, seen = "from outer import twice; print(twice(1), len(twice.stats.cache_hits))", []
    for factor in (3, 3, 50):
        (tmp_path / "inner.py").write_text(head + f"BY = {factor}\n@kernel\ndef scale(n): return BY * n")
        seen.append(python(call, tmp_path, PYTHONPATH=os.path.dirname(wb.__path__[0])))
    assert seen == [["6", "0"], ["6", "1"], ["100", "0"]]


def test_packages_lent_by_another_environment_are_libraries(monkeypatch, tmp_path):
    for name, folder in (("lent", "lib/site-packages"), ("own", "project")):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        sys.modules[name].__file__ = str(tmp_path / folder / f"{name}.py")
    assert is_library("lent") and not is_library("own")


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_windows_holds_open_is_waited_for_and_then_named(refusals, monkeypatch, tmp_path):
    def replace(new, path, really=os.replace):
        if len(pauses) >= refusals:
            return really(new, path)
        error = PermissionError(13, "The file is being used by another process")
        error.winerror = 32
        raise error

    path, pauses = tmp_path / "status.json", []
    files.write_json(path, {"step": 1})
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(files, "time", types.SimpleNamespace(sleep=pauses.append))
    if refusals == 2:
        files.write_json(path, {"step": 2})
    else:
        with pytest.raises(wb.WorkbenchError, match="Close what has it open"):
            files.write_json(path, {"step": 2})
    assert files.read_json(path) == {"step": 2 if refusals == 2 else 1} and os.listdir(tmp_path) == [path.name]


def test_names_of_files_and_members_do_not_depend_on_the_locale(tmp_path):
    (tmp_path / "data").mkdir()
    (text := tmp_path / "data" / "猫.txt").write_text("猫 café", "utf-8")
    with tarfile.open(tmp_path / "data" / "all.tar", "w") as archive:
        archive.add(text, "犬.txt")
    code = "import mypkg as wb; print(*(ascii([doc.id, doc.text]) for doc in wb.read('data', format='text')))"
    found = python(code, tmp_path, LC_ALL="C", PYTHONUTF8="0", PYTHONPATH=os.path.dirname(wb.__path__[0]))
    expected = [ascii([doc.id, doc.text]) for doc in wb.read(tmp_path / "data", format="text")]
    assert len(expected) == 2 and found == " ".join(expected).split()


@pytest.mark.parametrize("protocol, package, extra", [("gs", "gcsfs", "gs"), ("az", "adlfs", "abfs")])
def test_a_url_without_its_package_gives_the_command(protocol, package, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(wb.WorkbenchError, match=rf'pip install "fsspec\[{extra}\]"'):
        wb.read(f"{protocol}://bucket/data.jsonl")
