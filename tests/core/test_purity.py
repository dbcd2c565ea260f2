"""Ordinary pure filters are proven, and a function that remembers is told from one that only logs or loads."""

import dataclasses
import types
from pathlib import Path

import pytest

import mypkg as wb
from mypkg.core.fingerprint import describe, unknowns
from mypkg.core.purity import purity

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
]


@pytest.mark.parametrize("source", REMEMBERING, ids=[str(number) for number in range(len(REMEMBERING))])
def test_a_function_that_remembers_is_found(source):
    keep = define(source)
    assert purity(keep).remembers.endswith("seen") and purity(keep).doubt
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
        "class Keep:\n  def __getstate__(self): return {}\n  def __call__(self, doc): return self.n\n"
        "keep = Keep(); keep.n = 1",
        "import time; keep = lambda doc: time.time() > 0",
        "keep = lambda doc: datetime.datetime.now().year > 2000",
        "keep = lambda doc: hash(doc.text) != -1",
    ],
)
def test_a_log_or_a_lazy_model_is_a_doubt_but_no_memory(source):
    keep = define(source)
    assert purity(keep).doubt and purity(keep).remembers is None
    assert keep(DOC) and keep(DOC)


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
