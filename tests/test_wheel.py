"""The wheel holds the package and no more, declares what it imports, and works where nothing else may be written."""

import ast
import configparser
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import matplotlib
import pytest

from tests.conftest import missing

ROOT = Path(__file__).parents[1]
LEFTOVERS = shutil.ignore_patterns(".*", "_docs", "_proc", "__pycache__", "*.egg-info", "build", "dist", "workbench-*")
READ_ONLY = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$0" && exec "$@"'
# One process for both, since most of the time goes to imports and to compiling.
USE = """
import atexit, gc, os, runpy, sys, warnings
gc.set_threshold(50_000)
atexit.register(gc.freeze)
import mypkg

assert mypkg.__file__.startswith(sys.prefix), mypkg.__file__
assert not os.access(sys.prefix, os.W_OK) and not os.access(os.path.expanduser("~"), os.W_OK)
warnings.filterwarnings("error", category=EncodingWarning, module="mypkg")
exec(sys.stdin.read())
sys.argv = ["workbench", "demo", "--steps", "1"]
runpy.run_path(os.path.join(sys.prefix, "bin", "workbench"), run_name="__main__")
"""


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """The wheel, built from the source distribution of a copy of the checkout."""
    source = shutil.copytree(ROOT, tmp_path_factory.mktemp("build") / "source", ignore=LEFTOVERS)
    output(sys.executable, "-m", "build", "--no-isolation", source)
    return next(source.glob("dist/*.whl"))


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    package = ROOT / "mypkg"
    files = [*package.rglob("*.py"), package / "__init__.pyi", package / "py.typed", *package.glob("views/static/*")]
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == {file.relative_to(ROOT).as_posix() for file in files} - {"mypkg/_modidx.py"}


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_all_that_the_package_imports_is_a_requirement():
    settings = configparser.ConfigParser()
    settings.read(ROOT / "settings.ini", encoding="utf-8")
    keys = ("requirements", "ray_requirements", "web_requirements", "fasttext_requirements")
    lines = [line for key in keys for line in settings["DEFAULT"][key].split()]
    declared, homes = {re.match(r"[\w.-]+", line)[0] for line in lines}, packages_distributions()
    modules = {name for file in (ROOT / "mypkg").rglob("*.py") for name in imported_by(file)}
    other_pythons = {"backports"} if sys.version_info >= (3, 14) else {"compression"}  # the two homes of zstd
    others = modules - sys.stdlib_module_names - {"mypkg"} - other_pythons
    assert "torch" in others
    assert not {name for name in others if not declared & {home.lower().replace("_", "-") for home in homes[name]}}


def test_the_readme_and_the_demo_run_from_a_read_only_wheel_in_an_ascii_locale(wheel, tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        missing("a folder is made read-only by a mount, and `unshare -rm` does not work here")
    prefix, work = tmp_path / "environment", tmp_path / "work here"
    work.mkdir()
    venv.create(prefix, symlinks=True)
    python = prefix / "bin" / "python"
    output(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", "--no-compile", wheel)
    # This lends our packages but not the editable install, since the .pth files among them are not read.
    next(prefix.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))

    settings = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_", "PYTHON"))}
    settings |= {"HOME": str(prefix), "LC_ALL": "C", "PYTHONUTF8": "0"}
    settings |= {"LOKY_MAX_CPU_COUNT": "1", "NUMBA_OPT": "0", "MPLCONFIGDIR": matplotlib.get_cachedir()}  # for speed
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)[1]
    command = "unshare", "-rm", "sh", "-c", READ_ONLY, prefix, python, "-X", "warn_default_encoding", "-c", USE
    assert "mixed is better than prose" in output(*command, input=example, cwd=work, env=settings)
    assert "Does cleaning help?" in (work / "workbench-demo" / "report.html").read_text("utf-8")
