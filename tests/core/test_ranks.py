"""Ranks that make the same call build its result once, and none replaces what another already reads."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mypkg as wb
from mypkg.core.fingerprint import unknown
from mypkg.core.results import Busy, locked
from mypkg.text.corpus import Corpus
from mypkg.tokens.tokenizer.tokenizer import RESERVED
from tests.cluster.isolation import until

TEXTS = [f"def f{n}(x): return x + {n}" for n in range(200)]
SIZE = 3


def corpus(texts=TEXTS):
    return wb.Corpus.from_texts(texts)


def store(path="out", texts=TEXTS, **options):
    return wb.tokenize(corpus(texts), "bytes", path, executor=wb.Serial(), **options).n_tokens


def fim_epochs(**options):
    tok = wb.load_tokenizer("bytes").with_special_tokens(RESERVED)
    if not Path("rows").exists():
        wb.export(wb.TokenStore.from_ids(map(tok.encode, TEXTS), tokenizer=tok), "rows", format="hdf5", seq_len=64)
    return wb.fim_hdf5("rows", "out", tok, epochs=1, executor=wb.Serial(), **options).folders


def export(**options):
    ids = wb.TokenStore.from_ids([[1, 2, 3]], tokenizer=wb.load_tokenizer("bytes"))
    return wb.export(ids, "out", format="nanogpt", **options).files


def download(**options):
    Path("source.txt").write_text("Rain.")
    return wb.download(Path("source.txt").absolute().as_uri(), "out/rain.txt", **options)


def tokenizer(**options):
    return wb.train_tokenizer(corpus(), vocab_size=260, reserve=False, path="out", **options).spec()


def saved_corpus(**options):
    return corpus().filter(wb.Length(24)).write("out/kept.jsonl", executor=wb.Serial(), **options)


def files():
    """Which file each name leads to. Each gets a second name, so that a new file cannot take its inode."""
    Path("held").mkdir(exist_ok=True)
    found = {}
    for file in Path("out").rglob("*"):
        if file.is_file() and not file.name.endswith(".workbench-ranks"):
            found[file] = file.stat().st_ino
            if not Path(f"held/{found[file]}").exists():
                os.link(file, f"held/{found[file]}")
    assert found
    return found


def notes():
    return list(Path().rglob("*workbench-ranks*"))


@pytest.fixture
def become(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def become(rank):
        monkeypatch.setenv("RANK", str(rank))
        monkeypatch.setenv("WORLD_SIZE", str(SIZE))

    return become


@pytest.mark.parametrize("build", [store, tokenizer, saved_corpus, export, fim_epochs, download])
def test_overwriting_on_every_rank_replaces_a_result_once_for_each_call(become, build):
    expected = build()
    before = files()
    for order in [(1, 0, 2), (2, 1, 0)]:
        seen = []
        for rank in order:
            become(rank)
            assert build(overwrite=True) == expected
            seen.append(files())
        assert before != seen[0] == seen[1] == seen[2]
        assert not notes()
        before = seen[0]


def test_a_rank_that_is_two_calls_behind_replaces_nothing(become):
    become(0)
    store(overwrite=True)
    store(overwrite=True)
    built = files()
    for rank in (1, 1, 2, 2):
        become(rank)
        store(overwrite=True)
    assert files() == built and not notes()


def test_a_corpus_without_a_fingerprint_is_shared_by_one_launch_and_no_other(become, monkeypatch):
    monkeypatch.setattr(Corpus, "spec", lambda self: {"rows": unknown("a stream")})
    for rank in range(SIZE):
        become(rank)
        store()
    with pytest.raises(wb.WorkbenchError, match="cannot be reused"):
        store()


def test_after_a_build_by_one_rank_alone_all_can_build_another(become):
    become(0)
    first = store(overwrite=True)
    become(1)
    with pytest.warns(wb.WorkbenchWarning, match="Another rank has built out from other inputs"):
        second = store(texts=TEXTS[1:], overwrite=True)
    built = files()
    for rank in (0, 2):
        become(rank)
        assert store(texts=TEXTS[1:], overwrite=True) == second < first
    assert files() == built and not notes()


def test_the_next_rank_builds_after_one_that_failed(become, monkeypatch):
    store(texts=["old"])
    become(0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("mypkg.tokens.store.build._finish", lambda *_: 1 / 0)
        store(overwrite=True)
    become(1)
    assert store(overwrite=True) == sum(len(text) + 1 for text in TEXTS)


@pytest.mark.parametrize("rank", [None, 1])
def test_a_builder_from_outside_the_launch_is_not_waited_for(become, rank):
    if rank is not None:
        become(rank)
    with locked(Path("out")), pytest.raises(Busy, match="Another process"):
        store()


def start(rank, code):
    prelude = "import os, time, pathlib, mypkg as wb, mypkg.tokens.store.build as build\n"
    environment = os.environ | {"RANK": str(rank), "WORLD_SIZE": str(SIZE)}
    return subprocess.Popen([sys.executable, "-c", prelude + code], env=environment)


def test_the_note_of_a_launch_that_was_cut_short_does_not_bind_the_next(become):
    become(0)
    store(overwrite=True)
    assert notes()
    time.sleep(1.1)  # a launcher takes longer than that to start
    assert start(1, "wb.tokenize(wb.Corpus.from_texts(['new']), 'bytes', 'out', overwrite=True)").wait(100) == 0
    assert wb.open_tokens("out").n_tokens == len("new") + 1


EVERYTHING = """
rank = os.environ["RANK"]
finish = build._finish
def noting(*arguments):
    pathlib.Path(f"built-{rank}").touch()
    time.sleep(1000 if rank == "0" else 0)
    finish(*arguments)
build._finish = noting

serial = wb.Serial()
text = wb.Corpus.from_texts([f"Line {n % 50} of the log." for n in range(200)]).dedup(wb.Exact())
pathlib.Path(f"came-{rank}").touch()
store = wb.tokenize(text, "bytes", "store", overwrite=True, executor=serial)
assert store.n_documents == 50
sample = wb.sample_corpus("code").take(3).filter(wb.Length(200))
assert sample.write("sample.jsonl", executor=serial).kept == len(list(wb.read("sample.jsonl")))
store.tokenizer.save("saved", overwrite=True)
assert wb.load_tokenizer("saved").spec() == store.tokenizer.spec()
wb.export(store, "export", format="megatron")
assert wb.open_tokens("export").n_tokens == store.n_tokens
"""


def test_ranks_that_wait_take_over_from_a_builder_that_is_killed(become):
    ranks = [start(0, EVERYTHING)]
    try:
        until(Path("built-0").exists, 100)
        ranks += [start(rank, EVERYTHING) for rank in (1, 2)]
        until(lambda: Path("came-1").exists() and Path("came-2").exists(), 100)
        with pytest.raises(subprocess.TimeoutExpired):
            ranks[1].wait(1)
        ranks[0].kill()
        assert [rank.wait(200) for rank in ranks] == [-signal.SIGKILL, 0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    assert Path("built-1").exists() != Path("built-2").exists()
