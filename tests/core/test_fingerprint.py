import functools
import importlib
import re
import shutil
import subprocess
import sys
import threading
import types
from dataclasses import dataclass

import numpy as np
import pytest

import mypkg as wb
from mypkg.core.fingerprint import describe, fingerprint, unknowns
from mypkg.core.libraries import is_library


def of(source, name="keep"):
    """The fingerprint of what `source` defines, in a namespace of its own."""
    namespace = {"__name__": "__main__", "re": re, "np": np, "functools": functools, "dataclass": dataclass}
    exec(source, namespace)
    spec = describe(namespace[name])
    assert not list(unknowns(spec))
    return fingerprint(spec)


@pytest.mark.parametrize(
    "template",
    [
        "keep = lambda doc: len(doc) > {}",
        "limit = {}\nkeep = lambda doc: len(doc) > limit",
        "def make(n): return lambda doc: len(doc) > n\nkeep = make({})",
        "def keep(doc, n={}): return len(doc) > n",
        "def keep(doc, *, n={}): return len(doc) > n",
        "n = {}\ndef inner(doc): return [c for c in doc if c > n]\ndef keep(doc): return inner(doc) and keep(doc)",
        "words = set(map(str, range(5000))) | {{'x{}'}}\nkeep = lambda doc: doc in words",
        "pattern = re.compile('a{{{}}}')\nkeep = lambda doc: pattern.search(doc)",
        "keep = re.compile('a{{{}}}').search",
        "table = np.arange(5000) * {}\nkeep = lambda doc: table[len(doc)]",
        "keep = functools.partial(lambda n, doc: len(doc) > n, {})",
        "n = {}\n@functools.cache\ndef keep(doc): return len(doc) > n",
        "class Keep:\n  n = {}\n  def __call__(self, doc): return len(doc) > self.n\nkeep = Keep()",
        "class Keep:\n  def __init__(self, n): self.n = n\n  def test(self, doc): return self.n\nkeep = Keep({}).test",
        "class Keep:\n  __slots__ = ['n']\n  def __call__(self, doc): return self.n\nkeep = Keep()\nkeep.n = {}",
        "class Base:\n  @property\n  def n(self): return {}\nclass Keep(Base): pass\nkeep = Keep()",
        "@dataclass\nclass Keep:\n  n: int\nkeep = Keep({})",
        "@dataclass\nclass Keep:\n  def __post_init__(self): self.n = 0\nkeep = Keep()\nkeep.n = {}",
        "class Keep:\n  @functools.cache\n  def __call__(self, doc): return {}\nkeep = Keep()",
        "def logged(f): return lambda *a: f(*a)\nclass K:\n  @logged\n  def __call__(self, doc): return {}\nkeep = K()",
        "class Over:\n  def __init__(self, f): self.n = {}; functools.update_wrapper(self, f)\n"
        "  def __call__(self, doc): return self.n\nkeep = Over(len)",
        "import dataclasses as d\n@dataclass\nclass C:\n  n: list = d.field(default_factory=lambda: [{}])\n"
        "keep = lambda doc: C().n",
        "import typing\nclass C(typing.NamedTuple):\n  n: int\nc = C({})\nkeep = lambda doc: c.n",
        "def keep(doc): return keep._n\nkeep._n = {}",
        "table = np.ma.array([5, 999999], mask=[0, {} - 1])\nkeep = lambda doc: table.sum()",
        "import random, json\nkeep = lambda doc: random.Random(doc).random() < json.loads('{}')",
        "def keep(doc): rng = np.random.default_rng({}); return rng.random() < doc.load()",
        "from pathlib import Path\nkeep = lambda doc: Path(doc).suffix == '.{}'",
        "import collections\nc = collections.Counter(a={})\nkeep = lambda doc: c[doc]",
    ],
)
def test_a_changed_value_changes_the_fingerprint_and_nothing_else_does(template):
    assert of(template.format(1)) == of("# moved\nunrelated = 5\n" + template.format(1)) != of(template.format(2))


@pytest.mark.parametrize(
    ("imports", "expression"),
    [
        ("from pathlib import Path", "Path('banned.txt').read_text()"),
        ("import pathlib", "(pathlib.Path('seen') / doc).exists()"),
        ("import numpy as np", "np.load('scores.npy')"),
        ("from numpy import loadtxt as table", "[table(name) for name in doc]"),
        ("import gzip", "gzip.open('banned.gz')"),
        ("import os", "os.environ.get('LIMIT')"),
        ("from os import environ", "environ['LIMIT']"),
        ("import os.path", "os.path.exists(doc)"),
        ("import random", "random.random() < 0.5"),
        ("import numpy as np", "np.random.rand() < 0.5"),
        ("import mypkg as wb", "wb.load_tokenizer('tok').encode(doc)"),
    ],
)
@pytest.mark.parametrize("layout", ["{}\ndef keep(doc): return {}", "def keep(doc):\n  {}\n  return {}"])
def test_input_from_outside_is_marked(imports, expression, layout):
    namespace = {"__name__": "__main__"}
    exec(layout.format(imports, expression), namespace)
    assert list(unknowns(describe(namespace["keep"])))


def test_a_marked_function_still_shows_the_values_that_it_reads():
    def reading(limit):
        return describe(lambda doc: np.load("scores.npy")[doc] > limit)

    assert list(unknowns(reading(1))) == ["<lambda> uses numpy.load"] and reading(1) != reading(2)


def test_a_module_edited_but_not_reloaded_keeps_its_old_meaning(tmp_path, monkeypatch):
    import linecache

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    path = tmp_path / "my_filters.py"
    path.write_text("LIMIT = 5\ndef keep(doc):\n    return len(doc) > LIMIT\n")
    module = importlib.import_module("my_filters")

    def through_module(doc):
        return module.keep(doc)

    def imports_inside(doc):
        from my_filters import keep

        return keep(doc)

    def prints():
        return np.array([fingerprint(describe(function)) for function in (module.keep, through_module, imports_inside)])

    before = prints()
    path.write_text("LIMIT = 5\ndef keep(doc):\n    return len(doc) < LIMIT\n")
    linecache.clearcache()
    stale = prints()
    importlib.reload(module)
    after = prints()
    by_any_name = describe(lambda doc: getattr(module, doc) > module.LIMIT)
    del sys.modules["my_filters"]
    assert (after != before).all() and (after != stale).all()
    assert stale[2] != before[2]  # a worker would import the edited file
    assert list(unknowns(by_any_name))


def test_fingerprints_do_not_depend_on_the_process():
    code = (
        "from mypkg.core.fingerprint import *; words = {'a', 'b', 'c'};"
        "print(fingerprint(describe(lambda doc: doc in words or doc in {'x', 'y', 'z'})))"
    )
    outputs = {subprocess.check_output([sys.executable, "-c", code], env={"PYTHONHASHSEED": seed}) for seed in "12"}
    assert len(outputs) == 1


def test_a_path_counts_by_its_content(tmp_path):
    path = tmp_path / "banned.txt"

    def keep(doc):
        return doc not in path.read_text()

    path.write_text("spam")
    before = describe(keep)
    path.write_text("eggs")
    assert describe(keep) != before and str(tmp_path) not in str(before)


@pytest.mark.parametrize("value", [threading.Lock(), (n for n in "ab"), sys.stdout], ids=["lock", "generator", "file"])
def test_what_cannot_be_fingerprinted_is_marked_unless_it_has_a_version(value):
    assert list(unknowns(describe(lambda doc: value)))
    assert describe(lambda doc: value, version=1) != describe(lambda doc: value, version=2)
    assert not list(unknowns(describe(lambda doc: value, version=1)))


def test_packages_lent_by_another_environment_are_libraries(monkeypatch, tmp_path):
    for name, folder in (("lent", "lib/site-packages"), ("own", "project")):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        sys.modules[name].__file__ = str(tmp_path / folder / f"{name}.py")
    assert is_library("lent") and not is_library("own")


def test_the_package_digest_covers_the_top_level_and_nested_folders(tmp_path):
    package = shutil.copytree(wb.__path__[0], tmp_path / "mypkg", ignore=shutil.ignore_patterns("__pycache__"))
    command = [sys.executable, "-B", "-c", "from mypkg.core.libraries import *; print(package_digest())"]
    digests = {subprocess.check_output(command, cwd=tmp_path)}
    for name in ("__init__.py", "text/io/files.py"):
        with (package / name).open("a") as file:
            file.write("\n# edited\n")
        digests.add(subprocess.check_output(command, cwd=tmp_path))
    assert len(digests) == 3
