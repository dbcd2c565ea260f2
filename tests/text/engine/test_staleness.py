"""No ordinary way for a filter to depend on a file, or on a library's state, gives yesterday's answers."""

import json
import pickle
import shelve
import sqlite3
import sys
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mypkg as wb

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.WorkbenchWarning", "ignore::ResourceWarning")
SERIAL = {"executor": wb.Serial()}

# Each is what a script defines first, and an expression for the word whose document is kept.
FORMS = [
    ("", "open('keep.txt').read()"),
    ("from io import open as reader", "reader('keep.txt').read()"),
    ("import io", "io.FileIO('keep.txt').read().decode()"),
    ("import codecs", "codecs.StreamReader and codecs.open('keep.txt').read()"),
    ("import os", "os.read(os.open('keep.txt', os.O_RDONLY), 3).decode()"),
    ("reader = open", "reader('keep.txt').read()"),
    ("import functools; reader = functools.partial(open, 'keep.txt')", "reader().read()"),
    ("readers = {'txt': open}", "readers['txt']('keep.txt').read()"),
    ("def word(reader=open): return reader('keep.txt').read()", "word()"),
    ("", "Path('keep.txt').read_text()"),
    ("path = Path('keep.txt')", "path.read_text()"),
    ("path = Path('keep.txt')", "path.open().readline()"),
    ("read = Path('keep.txt').read_text", "read()"),
    ("path = Path('script.py')", "(path.parent / 'keep.txt').read_text()"),
    ("path = Path('script.py')", "(path.parents[0] / 'keep.txt').read_text()"),
    ("path = Path('script.py')", "path.with_name('keep.txt').read_text()"),
    ("path = Path('keep.missing')", "path.with_suffix('.txt').read_text()"),
    ("folder = Path('.')", "(folder / 'keep.txt').read_text()"),
    ("folder = Path('words')", "next(folder.iterdir()).name"),
    ("def file(): return Path('keep.txt')", "file().read_text()"),
    ("import os", "os.listdir('words')[0]"),
    ("import os", "os.readlink('link')"),
    ("import os", "'ant' if os.access('words/ant', os.F_OK) else 'bee'"),
    ("import os.path", "'ant' if os.path.lexists('words/ant') else 'bee'"),
    ("import glob", "glob.glob('words/*')[0][-3:]"),
    ("import fileinput", "list(fileinput.FileInput('keep.txt'))[0]"),
    ("import tokenize", "tokenize.open('keep.txt').read()"),
    ("import runpy", "runpy.run_path('settings.py')['WORD']"),
    ("import configparser", "(parser := configparser.ConfigParser()).read('keep.ini') and parser['keep']['word']"),
    (
        "from configparser import ConfigParser\ndef word():\n  p = ConfigParser(); p.read('keep.ini')\n"
        "  return p['keep']['word']",
        "word()",
    ),
    ("from zipfile import ZipFile", "ZipFile('keep.zip').read('word').decode()"),
    ("import zipfile", "zipfile.ZipFile('keep.zip').comment.decode()"),
    ("import tarfile", "tarfile.TarFile('keep.tar').getnames()[0]"),
    ("import json", "json.loads(Path('keep.json').read_bytes())['text']"),
    ("import pickle", "pickle.Unpickler(open('keep.pickle', 'rb')).load()"),
    ("import shelve", "shelve.DbfilenameShelf('shelf', 'r')['word']"),
    ("import sqlite3", "sqlite3.Connection('keep.db').execute('select * from keep').fetchone()[0]"),
    ("import sqlite3; db = sqlite3.connect('keep.db')", "db.execute('select * from keep').fetchall()[0][0]"),
    ("import xml.etree.ElementTree as ET", "ET.parse('keep.xml').getroot().tag"),
    ("import h5py\ndef word():\n  with h5py.File('keep.h5') as f: return f.attrs['word']", "word()"),
    ("def word():\n  import h5py\n  with h5py.File('keep.h5') as f: return f.attrs['word']", "word()"),
    ("from pyarrow.parquet import ParquetFile", "ParquetFile('keep.parquet').read()['word'][0].as_py()"),
    ("import pyarrow.dataset as ds", "ds.dataset('keep.parquet').to_table()['word'][0].as_py()"),
    ("import numpy as np", "str(np.load('keep.npy'))"),
    ("import numpy as np", "np.memmap('keep.txt', mode='r').tobytes().decode()"),
    ("import mypkg as wb; listed = wb.read('keep.json')", "next(iter(listed)).text"),
    ("import os", "os.environ['WORKBENCH_TEST_WORD']"),
    ("from os import getenv", "getenv('WORKBENCH_TEST_WORD')"),
    ("import os.path", "os.path.expandvars('$WORKBENCH_TEST_WORD')"),
    ("import os; lookup = os.environ.get", "lookup('WORKBENCH_TEST_WORD')"),
    ("import wordlib", "min(wordlib.WORDS)"),
    ("import wordlib", "wordlib.word()"),
    ("from wordlib import word", "word()"),
    ("from wordlib import WORDS", "min(WORDS)"),
    ("from wordlib import Settings", "Settings.word"),
    ("from wordlib import Settings; settings = Settings()", "settings.word"),
    ("from wordlib import Reader; reader = Reader('keep.txt')", "reader.get()"),
    ("from wordlib import Reader; read = Reader('keep.txt').get", "read()"),
    ("from wordlib import Reader\nclass Mine(Reader): pass\nreader = Mine('keep.txt')", "reader.get()"),
    ("from wordlib import Reader\nclass Box: pass\nbox = Box(); box.reader = Reader('keep.txt')", "box.reader.get()"),
    ("def word():\n  from wordlib import WORDS\n  return min(WORDS)", "word()"),
    ("import sys", "sys.modules['wordlib'].word()"),
    (
        "class Config:\n  @property\n  def word(self): return Path('keep.txt').read_text()\nconfig = Config()",
        "config.word",
    ),
]

LIBRARY = """
WORDS = set()

def word():
    return min(WORDS)

class Settings:
    word = None

class Reader:
    def __init__(self, name):
        self.name = name

    def get(self):
        with open(self.name) as file:
            return file.read()
"""


def set_word(word, monkeypatch):
    """Make every form give `word`."""
    texts = {
        "keep.txt": word,
        "keep.ini": f"[keep]\nword = {word}",
        "keep.json": json.dumps({"text": word}),
        "keep.xml": f"<{word}/>",
        "settings.py": f"WORD = {word!r}",
        "script.py": "",
    }
    for name, text in texts.items():
        Path(name).write_text(text)
    for old in [*Path("words").iterdir(), Path("link")]:
        old.unlink(missing_ok=True)
    Path("words", word).touch()
    Path("link").symlink_to(word)
    Path("keep.pickle").write_bytes(pickle.dumps(word))
    np.save("keep.npy", word)
    pq.write_table(pa.table({"word": [word]}), "keep.parquet")
    with zipfile.ZipFile("keep.zip", "w") as archive:
        archive.writestr("word", word)
        archive.comment = word.encode()
    with tarfile.open("keep.tar", "w") as archive:
        archive.add("keep.txt", word)
    with h5py.File("keep.h5", "w") as file:
        file.attrs["word"] = word
    with shelve.open("shelf") as shelf:
        shelf["word"] = word
    with closing(sqlite3.connect("keep.db")) as db:
        db.executescript(f"pragma synchronous = off; drop table if exists keep; create table keep as select '{word}'")
    monkeypatch.setenv("WORKBENCH_TEST_WORD", word)
    library = sys.modules["wordlib"]
    library.WORDS.clear()
    library.WORDS.add(word)
    library.Settings.word = word


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working folder, and an installed library with state of its own."""
    monkeypatch.chdir(tmp_path)
    Path("words").mkdir()
    Path("site-packages").mkdir()
    Path("site-packages/wordlib.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    __import__("wordlib")
    yield
    del sys.modules["wordlib"]


def corpus_of(setup, word):
    script = {"__name__": "__main__", "Path": Path}
    exec(f"{setup}\ndef keep(doc): return doc.text == ({word})", script)
    return wb.Corpus.from_texts(["ant", "bee"]).filter(script["keep"])


def answers(corpus):
    """The id of the kept document, from a report and from a loop."""
    [[drop]] = corpus.report(**SERIAL).examples.values()
    return {"texts:1" if drop.id == "texts:2" else "texts:2", *(doc.id for doc in corpus)}


def test_no_form_is_stale(project, monkeypatch):
    set_word("ant", monkeypatch)
    corpora = {form: corpus_of(*form) for form in FORMS}
    assert [form for form in FORMS if answers(corpora[form]) != {"texts:1"}] == []
    set_word("bee", monkeypatch)
    assert [form for form in FORMS if answers(corpora[form]) != {"texts:2"}] == []


def test_no_form_leaves_a_stale_store(project, monkeypatch):
    def kept(corpus, path, **options):
        return wb.tokenize(corpus, tok, path, **options, **SERIAL).document(0).text

    tok = wb.load_tokenizer("bytes")
    set_word("ant", monkeypatch)
    corpora = {f"stores/{number}": corpus_of(*form) for number, form in enumerate(FORMS)}
    for path, corpus in corpora.items():
        assert kept(corpus, path) == kept(corpus, path) == "ant"
    set_word("bee", monkeypatch)
    for path, corpus in corpora.items():
        with pytest.raises(wb.WorkbenchError, match="texts:1 was kept, and is dropped now|from other inputs"):
            kept(corpus, path)
        assert kept(corpus, path, overwrite=True) == "bee"
