"""tokenize gives the same bytes however it is run or interrupted, and never passes off a wrong store as right."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import tqdm.auto
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.core.results import locked
from mypkg.text.documents import Block, Part, Source
from mypkg.tokens.store.build import encode_block
from mypkg.tokens.store.manifest import finished_shard
from mypkg.tokens.store.store import open_native

BYTES = wb.load_tokenizer("bytes")
END = BYTES.eos_id
PARTS = [[f"part {i}, text {j}: {'é' * j}" for j in range(3)] for i in range(12)]


class Texts(Part):
    def __init__(self, number, texts):
        self.number = number
        self.texts = texts
        self.size = 1

    def load(self):
        n = len(self.texts)
        return Block(list(self.texts), [{} for _ in self.texts], [f"f{self.number}"] * n, list(range(1, n + 1)))


class Parts(Source):
    """A source with a part for each list of texts, which notes the parts that are drawn."""

    name = "parts"
    size = None

    def __init__(self, parts):
        self.texts = parts
        self.drawn = []

    def spec(self):
        return {"texts": json.loads(json.dumps(self.texts))}

    def parts(self):
        for number, texts in enumerate(self.texts):
            self.drawn.append(number)
            yield Texts(number, texts)


def build(parts, path, tok=BYTES, **options):
    return wb.tokenize(wb.Corpus(Parts(parts)), tok, path, **{"executor": wb.Serial()} | options)


def expected_ids(parts):
    return [i for texts in parts for text in texts for i in (*text.encode(), END)]


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def write_jsonl(path, texts):
    path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return path


@given(st.lists(st.lists(st.text(max_size=4), max_size=3), max_size=3), st.integers(1, 40))
def test_a_budget_gives_exactly_the_first_tokens(tmp_path_factory, parts, budget):
    parts = [*parts, ["x" * 40]]
    store = build(parts, tmp_path_factory.mktemp("store"), max_tokens=budget)
    texts = [text for part in parts for text in part]
    assert store.tokens().tolist() == expected_ids(parts)[:budget] and store.check().ok
    assert [store.document(i).text for i in range(store.n_documents)] == texts[: store.n_documents]


def test_a_budget_beyond_the_source_warns_and_fills_nothing(tmp_path, recwarn):
    parts = [["x" * 124], ["y" * 124]]
    assert build(parts, tmp_path / "exact", max_tokens=250).n_tokens == 250 and not recwarn
    for _ in range(2):
        with pytest.warns(wb.WorkbenchWarning, match="only 250 tokens"):
            assert build(parts, tmp_path / "large", max_tokens=1000).tokens().tolist() == expected_ids(parts)


def test_a_budget_stops_the_reading(tmp_path):
    source = Parts(PARTS * 10)
    wb.tokenize(wb.Corpus(source), BYTES, tmp_path / "store", max_tokens=100, executor=wb.Serial())
    assert max(source.drawn) <= 2


@pytest.mark.parametrize("budget", [None, 200])
def test_serial_and_pooled_builds_give_the_same_bytes(tmp_path, budget):
    texts = [f"{i} " * 30_000 for i in range(80)]  # more than one part
    file = write_jsonl(tmp_path / "in.jsonl", texts)
    corpus = wb.read(file).filter(lambda document: not document.text.startswith("7"))
    for name, executor in (("serial", wb.Serial()), ("pooled", wb.Processes(2))):
        store = wb.tokenize(corpus, BYTES, tmp_path / name, max_tokens=budget, executor=executor)
    assert contents(tmp_path / "serial") == contents(tmp_path / "pooled")
    assert len(store.stream.shards) == len(list(store.path.glob("*.tokens"))) == (1 if budget else 2)
    assert not any(str(tmp_path).encode() in data for data in contents(tmp_path / "pooled").values())


def test_special_token_names_are_plain_text_unless_allowed(tmp_path):
    tok = BYTES.with_special_tokens(["[MASK]", "<fim_prefix>"])
    text = "a<|endoftext|>b[MASK]c<fim_prefix>"
    assert build([[text]], tmp_path / "plain", tok).tokens().tolist() == [*text.encode(), END]
    some = build([[text, "d"]], tmp_path / "some", tok, allow_special=["[MASK]"])
    assert some.tokens().tolist() == [*b"a<|endoftext|>b", 257, *b"c<fim_prefix>", END, *b"d", END]
    every = build([[text]], tmp_path / "all", tok, allow_special="all")
    assert every.tokens().tolist() == [97, END, 98, 257, 99, 258, END] and every.n_documents == 1 and every.check().ok
    assert [every.origin(i).text for i in range(7)] == ["a", "<|endoftext|>", "b", "[MASK]", "c", "<fim_prefix>", ""]
    with pytest.raises(wb.WorkbenchError, match="no special token"):
        build([[text]], tmp_path / "unknown", tok, allow_special=["<s>"])


@pytest.mark.parametrize(("highest", "dtype"), [(65_535, np.uint16), (65_536, np.uint32), (119_546, np.uint32)])
def test_the_dtype_follows_the_vocabulary(tmp_path, highest, dtype):
    tok = BYTES.with_special_tokens([f"<{i}>" for i in range(257, highest + 1)])
    store = build([[f"a<{highest}>"]], tmp_path / "store", tok, allow_special=[f"<{highest}>"])
    assert store.dtype == dtype and store.tokens().tolist() == [97, highest, END]


def test_a_store_holds_its_tokenizer_and_tally_and_can_move(tmp_path):
    corpus = wb.Corpus(Parts([["long enough", "no"], ["no"]])).filter(wb.Length(min=5))
    spec = wb.tokenize(corpus, "bytes", tmp_path / "a", executor=wb.Serial()).spec()
    shutil.move(tmp_path / "a", tmp_path / "b")
    store = open_native(tmp_path / "b")
    assert store.spec() == spec and store.tokenizer == BYTES and store.name == "b"
    assert (store.tally.read, store.tally.kept, sum(store.tally.dropped.values())) == (3, 1, 2)
    assert next(iter(store.tally.dropped)) in store._repr_html_()


def test_a_second_call_reads_no_text_and_needs_no_lock(tmp_path):
    first = build(PARTS, tmp_path / "store")
    source = Parts(PARTS)
    with locked(tmp_path / "store"):
        assert wb.tokenize(wb.Corpus(source), BYTES, tmp_path / "store").spec() == first.spec()
    assert not source.drawn and first.tokens().tolist() == expected_ids(PARTS)


def test_a_changed_recipe_is_refused_and_an_overwritten_store_is_not_read_by_mistake(tmp_path):
    old = build([["old"]], tmp_path / "store")
    for parts, options in (([["new"]], {}), ([["old"]], {"max_tokens": 2}), ([["old"]], {"allow_special": "all"})):
        with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
            build(parts, tmp_path / "store", **options)
    time.sleep(0.02)  # file times advance in ticks
    assert build([["new"]], tmp_path / "store", overwrite=True).document(0).text == "new"
    with pytest.raises(wb.WorkbenchError, match="changed since it was opened"):
        old.tokens()


@pytest.mark.parametrize(
    ("corpus", "reason"),
    [
        (wb.Corpus(Parts([["a"], ["b"]])).filter(wb.Length(min=5)), r"all 2 documents were dropped \(Length"),
        (wb.Corpus(Parts([["", ""]])), "all 2 documents are empty"),
        (wb.Corpus(Parts([["a"]])).take(0), "nothing to tokenize"),
        (wb.Corpus(Parts([])), "no document"),
        (wb.Corpus(Parts([["a"]])).split(1e-6)[1], "Raise the fraction"),
    ],
)
def test_an_empty_result_is_an_error_that_says_why(tmp_path, corpus, reason):
    with pytest.raises(wb.WorkbenchError, match=reason):
        wb.tokenize(corpus, BYTES, tmp_path / "store", executor=wb.Serial())
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize(
    "change", [{"corpus": ["text"]}, {"tok": None}, {"path": None}, {"max_tokens": 0}, {"executor": 2}]
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, change):
    with pytest.raises(wb.WorkbenchError):
        wb.tokenize(**{"corpus": wb.Corpus.from_texts(["a"]), "tok": BYTES, "path": tmp_path / "store"} | change)
    assert not os.listdir(tmp_path)


def test_an_input_that_changes_during_the_build_is_noticed(tmp_path):
    file = write_jsonl(tmp_path / "in.jsonl", ["one", "two"])
    corpus = wb.read(file).filter(lambda document: write_jsonl(file, ["something else"]), version=1)
    with pytest.raises(wb.WorkbenchError, match="changed"):
        wb.tokenize(corpus, BYTES, tmp_path / "store", executor=wb.Serial())
    assert not (tmp_path / "store").exists()


@pytest.mark.parametrize("budget", [None, 330])
def test_a_failure_at_any_write_is_resumed_without_encoding_twice(tmp_path, monkeypatch, budget):
    parts = [*PARTS[:2], [], *PARTS[2:7]]
    replace = os.replace
    build(parts, tmp_path / "whole", max_tokens=budget)
    for allowed in range(100):
        folder = tmp_path / f"{allowed}"
        writes = iter(range(allowed))
        encoded = []

        def full_disk(*paths, writes=writes):
            if next(writes, None) is None:
                raise OSError(28, "No space left on device")
            replace(*paths)

        def encode_and_record(block, *rest, encoded=encoded):
            encoded.append(block.files[0])
            return encode_block(block, *rest)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", full_disk)
            try:
                build(parts, folder, max_tokens=budget)
                break
            except wb.WorkbenchError as error:
                assert "No space left" in str(error)
        with pytest.raises(wb.WorkbenchError):
            open_native(folder)
        done = {f"f{int(file.stem)}" for file in folder.glob("*.index") if finished_shard(folder, file.stem)}
        with monkeypatch.context() as patch:
            patch.setattr("mypkg.tokens.store.build.encode_block", encode_and_record)
            build(parts, folder, max_tokens=budget)
        assert contents(folder) == contents(tmp_path / "whole") and not done.intersection(encoded)
    assert allowed > 15


KILLED = """
import os, sys, time
import mypkg as wb

def slow(document):
    while document.id == "in.jsonl:100" and os.environ.get("STALL"):
        time.sleep(0.05)
    return True

if __name__ == "__main__":
    wb.tokenize(wb.read("in.jsonl").filter(slow, version=1), "bytes", sys.argv[1], executor=wb.Processes(2))
"""


def test_kill_nine_loses_no_finished_shard(tmp_path):
    write_jsonl(tmp_path / "in.jsonl", [f"{i:04d} " * 12_000 for i in range(240)])
    (tmp_path / "job.py").write_text(KILLED)
    command = [sys.executable, "job.py", "store"]
    folder = tmp_path / "store"
    job = subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"STALL": "1"}, stderr=subprocess.DEVNULL)
    try:  # part 1 stalls, so parts 2 and 3 finish out of turn, and the journal cannot hold them
        while not (folder / "000003.index").exists():
            assert job.poll() is None
            time.sleep(0.02)
    finally:
        job.send_signal(signal.SIGKILL)
        job.wait()
    with pytest.raises(wb.WorkbenchError, match="not finished"):
        open_native(folder)
    finished = {file: file.stat().st_mtime_ns for file in folder.glob("00000[023].*")}
    subprocess.run(command, cwd=tmp_path, check=True)
    assert len(finished) == 6 and finished == {file: file.stat().st_mtime_ns for file in finished}
    whole = wb.tokenize(wb.read(tmp_path / "in.jsonl"), BYTES, tmp_path / "whole", executor=wb.Serial())
    assert open_native(folder).spec() == whole.spec() and open_native(folder).check().ok
    assert contents(folder).keys() == contents(tmp_path / "whole").keys()


def test_deleting_the_manifest_rebuilds_only_what_is_damaged(tmp_path):
    folder = tmp_path / "store"
    build(PARTS, folder)
    whole = contents(folder)
    untouched = (folder / "000000.tokens").stat().st_mtime_ns
    (folder / "000001.tokens").unlink()
    with pytest.raises(wb.WorkbenchError, match="000001.tokens is missing.*overwrite=True"):
        build(PARTS, folder)
    for name in ("000002.tokens", "000003.index"):
        (folder / name).write_bytes(whole[name][:-40] + b"?" + whole[name][-39:])
    (folder / "manifest.json").unlink()
    build(PARTS, folder)
    assert contents(folder) == whole and (folder / "000000.tokens").stat().st_mtime_ns == untouched


def test_gpt2_ids_equal_the_fixture(tmp_path, shared_data, hub):
    expected = json.loads((shared_data / "formats" / "expected.json").read_text())
    corpus = wb.read(shared_data / "formats" / "documents.jsonl")
    store = wb.tokenize(corpus, hub("openai-community/gpt2"), tmp_path / "store")
    assert store.tokens().tolist() == [i for document in expected["documents"] for i in (*document["ids"], 50_256)]


@pytest.mark.parametrize("ending", [ValueError, KeyboardInterrupt])
def test_a_corrected_input_replaces_a_failed_build_but_not_an_interrupted_one(tmp_path, monkeypatch, ending):
    folder = tmp_path / "store"
    load = Texts.load

    def stopping(part):
        if part.texts == ["bad"]:
            raise ending
        return load(part)

    monkeypatch.setattr(Texts, "load", stopping)
    with pytest.raises(ending):
        build([["old"], ["bad"]], folder)
    assert (folder / "000000.tokens").exists()
    if ending is KeyboardInterrupt:
        with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
            build(PARTS, folder)
        return
    assert build(PARTS, folder).tokens().tolist() == expected_ids(PARTS) and os.listdir(tmp_path) == ["store"]
    with pytest.raises(wb.WorkbenchError, match="overwrite=True"):
        build([["other"]], folder)


@pytest.mark.parametrize("progress", [False, True])
def test_every_bar_obeys_progress(tmp_path, monkeypatch, progress):
    shown = set()
    create = tqdm.auto.tqdm

    def create_and_record(**bar):
        if not bar["disable"]:
            shown.add(bar["desc"])
        return create(**bar)

    monkeypatch.delenv("WORKBENCH_PROGRESS")
    monkeypatch.setattr(tqdm.auto, "tqdm", create_and_record)
    corpus = wb.read(write_jsonl(tmp_path / "in.jsonl", ["one", "one"])).dedup(wb.Exact()).take(1)
    wb.tokenize(corpus, BYTES, tmp_path / "store", executor=wb.Serial(), progress=progress)
    if progress:
        assert shown >= {"Checking input", "Tokenizing"}
    else:
        assert not shown
