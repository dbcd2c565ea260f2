"""Ordinary pure filters are proven, and a function that remembers is told from one that only logs or loads."""

import dataclasses
import string
import types
import urllib.parse
from pathlib import Path

import pytest

import mypkg as wb
from mypkg.core.fingerprint import describe, unknowns
from mypkg.core.purity import purity
from mypkg.text.documents import Block
from mypkg.text.engine.functions import FilterFunction
from mypkg.text.engine.memory import remembers

IMPORTS = """
import collections, dataclasses, datetime, enum, functools, hashlib, json, math, os, re, string, typing, unicodedata
import urllib.parse, zlib
import numpy as np
import mypkg as wb
from collections import Counter, defaultdict
from math import log
from urllib.parse import urlparse
"""
DOC = wb.Document("a.txt:1", "The cat sat.\nIt sat.", {"url": "https://a.org/x.html", "date": "2020-01-02"})
BLOCK = Block(texts=[DOC.text, "Other."], metas=[DOC.meta] * 2, files=["a.txt"] * 2, records=[1, 2])


def define(source):
    script = {"__name__": "__main__"}
    exec(IMPORTS + source, script)
    return script["keep"]


PURE = [
    "keep = lambda doc: len(doc.text.split()) > 3 and not doc.text.lower().startswith('lorem')",
    "keep = lambda doc: doc.meta.get('lang') == 'en' or doc.id.endswith(':1')",
    "keep = lambda doc: re.search(r'\\d+', doc.text, re.I | re.M) is None",
    "WORD = re.compile(r'\\w+'); keep = lambda doc: any(m.group().istitle() for m in WORD.finditer(doc.text))",
    "find = re.compile('cat').search; keep = lambda doc: find(doc.text)",
    "keep = lambda doc: sum(map(str.isalpha, doc.text)) / max(len(doc.text), 1) > math.sqrt(0.5)",
    "TESTS = [str.isupper, str.isdigit]; keep = lambda doc: not any(test(doc.text) for test in TESTS)",
    "STOP = {'the'}; keep = lambda doc: len(set(doc.text.split()) & STOP) >= 0",
    "TABLE = str.maketrans('', '', string.punctuation); keep = lambda doc: doc.text.translate(TABLE)",
    "keep = lambda doc: unicodedata.normalize('NFC', doc.text).strip(string.whitespace)",
    "keep = lambda doc: -sum(n * log(n) for _, n in Counter(doc.text).most_common(5)) < 0",
    "keep = lambda doc: urlparse(doc.meta['url']).netloc.endswith('.org')",
    "keep = lambda doc: urllib.parse.urlsplit(doc.meta['url']).hostname != 'b.org'",
    "keep = lambda doc: os.path.splitext(doc.meta['url'])[1] == '.html'",
    "keep = lambda doc: int(hashlib.md5(doc.text.encode()).hexdigest(), 16) % 2",
    "keep = lambda doc: len(zlib.compress(doc.text.encode())) > 5",
    "keep = lambda doc: datetime.date.fromisoformat(doc.meta['date']).year > 2019",
    "keep = lambda doc: np.mean([len(w) for w in doc.text.split()]) > np.append(np.ones(2), 3).std()",
    "keep = lambda doc: wb.Document(doc.id, doc.text, doc.meta | {'n': 1})",
    "keep = lambda doc: dataclasses.replace(doc, text=f'{doc.text!r:>20}')",
    "long = wb.Length(5); keep = lambda doc: long(doc) or wb.GopherQuality()(doc)",
    "tok = wb.load_tokenizer('bytes'); keep = lambda doc: len(tok.encode(doc.text)) > 5",
    "def keep(doc):\n  import re\n  from collections import Counter\n  return Counter(re.findall('a', doc.text))",
    "def keep(doc):\n  try: return json.loads(doc.text)\n  except (ValueError, json.JSONDecodeError): return False",
    "BAD = ['x']\ndef keep(doc):\n  lines = []\n  for line in doc.text.splitlines():\n"
    "    if line not in BAD: lines.append(line)\n  lines.sort()\n  return lines",
    "KEY = 'n'; STEP = 2\ndef keep(doc):\n  counts = defaultdict(int)\n  counts[KEY] += STEP\n  counts[KEY] = STEP\n"
    "  total = STEP\n  total += 1\n  return counts[KEY if total else 'm']",
    "BASE = {'a'}\ndef keep(doc):\n  words = BASE\n  words = words.copy()\n  words.add(doc.text)\n  return words",
    "SITES = {'a': 1}\ndef tag(doc, sites): doc.meta['site'] = sites.get('a'); return doc\n"
    "keep = lambda doc: tag(doc, SITES)",
    "STOP = {'a'}\ndef last(words, stop): return words.pop() not in stop\n"
    "keep = lambda doc: last(doc.text.split(), STOP)",
    "def depth(n): return n and 1 + depth(n // 2)\nkeep = lambda doc, limit=3: depth(len(doc.text)) > limit",
    "def above(n):\n  def keep(doc): return len(doc.text) > n\n  return keep\nkeep = above(5)",
    "def keep(doc):\n  n = 0\n  def count():\n    nonlocal n\n    n += 1\n  count()\n  return n",
    "keep = functools.partial(lambda words, doc: doc.text in words, {'a'})",
    "import argparse; args = argparse.Namespace(least=5); keep = lambda doc: len(doc.text) > args.least",
    "class Keep:\n  def __init__(self): self.words = set(os.getcwd())\n"
    "  def __call__(self, doc): return doc.text in self.words\nkeep = Keep()",
    "@dataclasses.dataclass(frozen=True, slots=True)\nclass Keep:\n  n: int\n  @property\n"
    "  def twice(self): return 2 * self.n\n  def test(self, doc): return len(doc.text) > self.twice\n"
    "keep = Keep(3).test",
    "class Stats:\n  def __init__(self): self.n = 0\n  def see(self): self.n += 1; return self.n\n"
    "keep = lambda doc: Stats().see()",
    "class Limits(typing.NamedTuple):\n  low: int\nlimits = Limits(3); keep = lambda doc: len(doc.text) > limits.low",
    "BASE = ['a']\ndef keep(doc):\n  words = BASE[:]\n  words.append('b')\n  return words",
    "ENDS = ['.']\ndef keep(doc):\n  for end in ENDS:\n    end += ' '\n    end.split().pop()\n  return True",
    "class Mode(enum.Enum):\n  STRICT = 1\nmode = Mode.STRICT; keep = lambda doc: mode is Mode.STRICT",
]


@pytest.mark.parametrize("source", PURE, ids=[str(number) for number in range(len(PURE))])
def test_an_ordinary_pure_function_is_proven(source):
    keep = define(source)
    keep(DOC)
    assert purity(keep).doubt is None and not any(unknowns(describe(keep)))


REMEMBERING = [
    "seen = set()\ndef keep(doc):\n  if doc.text in seen: return False\n  seen.add(doc.text)\n  return True",
    "seen = set(); keep = lambda doc: not (doc.text in seen or seen.add(doc.text))",
    "seen = {}; keep = lambda doc: seen.setdefault(doc.text, doc.id) == doc.id",
    "seen = {}\ndef keep(doc):\n  new = doc.text not in seen\n  seen[doc.text] = True\n  return new",
    "seen = Counter()\ndef keep(doc):\n  seen[doc.text] += 1\n  return seen[doc.text] < 2",
    "seen = {}\ndef keep(doc):\n  seen[doc.text] = seen.get(doc.text, 0) + 1\n  return seen[doc.text] < 2",
    "seen = defaultdict(set)\ndef keep(doc):\n  new = doc.text not in seen['all']\n  seen['all'].add(doc.text)\n"
    "  return new",
    "seen = defaultdict(list)\ndef keep(doc):\n  own = seen[doc.meta['url']]\n  own.append(1)\n  return len(own) < 2",
    "def keep(doc, seen=set()):\n  new = doc.text not in seen\n  seen |= {doc.text}\n  return new",
    "seen = 0\ndef keep(doc):\n  global seen\n  seen += 1\n  return seen % 2",
    "seen = ''\ndef keep(doc):\n  global seen\n  new = doc.text != seen\n  seen = doc.text\n  return new",
    "def make():\n  seen = 0\n  def keep(doc):\n    nonlocal seen\n    seen += 1\n    return seen < 2\n  return keep\n"
    "keep = make()",
    "def first(key, seen): return not (key in seen or seen.add(key))\nurls = set()\n"
    "keep = lambda doc: first(doc.text, urls)",
    "keep = functools.partial(lambda doc, seen: not (doc.text in seen or seen.add(doc.text)), seen=set())",
    "class Once:\n  def __init__(self): self.seen = set()\n  def __call__(self, doc):\n"
    "    return not (doc.text in self.seen or self.seen.add(doc.text))\nkeep = Once()",
    "class Odd:\n  seen = 0\n  def test(self, doc):\n    self.seen += 1\n    return self.seen % 2\nkeep = Odd().test",
    "def keep(doc): return not (doc.text in keep.seen or keep.seen.add(doc.text))\nkeep.seen = set()",
    "seen = {}\ndef keep(doc):\n  n = seen.get(doc.text, 0)\n  seen[doc.text] = n + 1\n  return n < 1",
    "seen = [None]\ndef keep(doc):\n  same = seen[0] == doc.text\n  seen[0] = doc.text\n  return not same",
    "seen = [set()]\ndef keep(doc):\n  for one in seen:\n    if doc.text in one: return False\n"
    "    one.add(doc.text)\n  return True",
    "class Once:\n  seen = set()\n  def __call__(self, doc):\n"
    "    return not (doc.text in Once.seen or Once.seen.add(doc.text))\nkeep = Once()",
    "import itertools; seen = itertools.count(); keep = lambda doc: next(seen) < 1",
    "import random; rng = random.Random(0); keep = lambda doc: rng.random() > 0.8",
    "rng = np.random.default_rng(0); keep = lambda doc: rng.random() > 0.5",
]


@pytest.mark.parametrize("source", REMEMBERING, ids=[str(number) for number in range(len(REMEMBERING))])
def test_a_function_that_remembers_is_found(source):
    keep = define(source)
    assert purity(keep).changes and purity(keep).doubt and remembers(FilterFunction(keep), BLOCK, 100)
    # The trial has left the function's own memory empty.
    assert keep(DOC) and not keep(dataclasses.replace(DOC, id="a.txt:2"))


@pytest.mark.parametrize(
    "source",
    [
        "log = []\ndef keep(doc):\n  log.append(doc.id)\n  return True",
        "calls = 0\ndef keep(doc):\n  global calls\n  calls += 1\n  return True",
        "calls = Counter()\ndef keep(doc):\n  calls['keep'] += 1\n  return True",
        "model = None\ndef keep(doc):\n  global model\n  if model is None: model = len\n  return model(doc.text)",
        "words = set()\ndef keep(doc):\n  if not words: words.update('ab')\n  return doc.text not in words",
        "table = {}\ndef keep(doc):\n  if 'model' not in table:\n    table['model'] = len\n  return table['model']",
        "models = {}\ndef keep(doc):\n  model = models.get('en')\n  if model is None:\n"
        "    model = models['en'] = len\n  return model(doc.text)",
        "@functools.cache\ndef limit(): return 5\nkeep = lambda doc: len(doc.text) > limit()",
        "import random; keep = lambda doc: random.Random().random() < 2",
        "class Keep:\n  n = 0\n  def __getstate__(self): return {}\n  def __call__(self, doc): return self.n\n"
        "keep = Keep(); keep.n = 1",
        "memo = {}\ndef keep(doc):\n  if doc.text not in memo: memo[doc.text] = len(doc.text)\n  return memo[doc.text]",
        "n = Counter()\ndef keep(doc):\n  n['all'] += 1\n  if n['all'] % 10 == 0: print(n)\n  return True",
        "import secrets; log = []\ndef keep(doc):\n  log.append(1)\n  return 1.5 + secrets.randbits(40)",
        "import time; keep = lambda doc: time.time() > 0",
        "keep = lambda doc: datetime.datetime.now().year > 2000",
        "keep = lambda doc: hash(doc.text) != -1",
    ],
)
def test_a_log_or_a_lazy_model_is_a_doubt_but_no_memory(source):
    keep = define(source)
    assert purity(keep).doubt and not remembers(FilterFunction(keep), BLOCK, 100)
    assert keep(DOC) and keep(DOC)


def test_a_trial_leaves_a_class_with_its_own_globals():
    keep = define(
        "seen = []\nclass Keep:\n  def __call__(self, doc): seen.append(1); return len(seen) < 2\nkeep = Keep()"
    )
    method = type(keep).__call__
    assert remembers(FilterFunction(keep), BLOCK, 100) and type(keep).__call__ is method


def test_code_that_writes_a_file_is_not_called_at_will():
    start = "import pathlib; file = pathlib.Path('log'); seen = []\ndef keep(doc):\n  seen.append(1)\n  "
    writes = ["print(1)", "print(1, file=file.open('a'))", "file.write_text('a')", "open('log', 'a')"]
    assert [purity(define(start + write)).is_contained for write in writes] == [True, False, False, False]


def test_an_edited_table_of_a_library_is_a_doubt(monkeypatch):
    sources = ["string.punctuation", "urlparse(doc.text)", "urllib.parse.urljoin(doc.text, 'a')", "len(doc.text)"]
    functions = [define(f"keep = lambda doc: {source}") for source in sources]
    monkeypatch.setattr(string, "punctuation", string.punctuation + "é")
    monkeypatch.setattr(urllib.parse, "uses_netloc", [*urllib.parse.uses_netloc, "s3"])
    doubts = [purity(function).doubt for function in functions]
    assert "string.punctuation" in doubts[0] and "uses_netloc" in doubts[1] and doubts[1:] == [doubts[1]] * 2 + [None]


def test_a_module_of_the_user_s_own_is_read():
    module = types.ModuleType("__main__")
    exec("def long(doc): return len(doc.text) > 5\ndef listed(doc): return open('a').read()", vars(module))
    assert purity(lambda doc: module.long(doc)).doubt is None
    assert purity(lambda doc: module.listed(doc)).doubt == "uses io.open"


def test_a_stage_that_loads_the_file_in_its_field_is_proven(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Listed(wb.Length):
        file: Path = tmp_path / "list"

        def load(self):
            return set(self.file.read_text().split())

        def measure(self, block):
            return super().measure(block) * len(self.loaded.intersection(block.texts))

    assert Listed().purity().doubt is None
