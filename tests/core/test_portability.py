"""What other systems and other ways to install do differently, as far as Linux can stand in for them."""

import os
import subprocess
import sys
import tarfile

import pytest

import mypkg as wb


def python(code, folder, **settings):
    environment = os.environ | settings
    return subprocess.check_output([sys.executable, "-B", "-c", code], cwd=folder, env=environment, text=True).split()


def test_names_of_files_and_members_do_not_depend_on_the_locale(tmp_path):
    (tmp_path / "data").mkdir()
    text = tmp_path / "data" / "猫.txt"
    text.write_text("猫 café", "utf-8")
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
