"""Kill small jobs at random moments, and check that the same call then ends as an unbroken one does.

    python tools/soak.py --kills 60 --seed 0

A job runs in a session of its own, in slices of a few milliseconds, and is looked at while it stands still. So a
signal lands at a known point however loaded the machine is. It counts only if the job had written something and its
call had not returned. kill -9 goes to the main process alone, and Ctrl-C to all of them, as from a terminal.
Needs Linux.
"""

from __future__ import annotations

import argparse
import http.server
import io
import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import tarfile
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest.mock import patch

import safetensors.numpy

import mypkg as wb
from mypkg.core.files import checksum
from mypkg.runs.logs import read_metrics
from mypkg.text.io import source as file_source

DEADLINE = 300  # seconds
SIGNALS = {"kill -9": signal.SIGKILL, "Ctrl-C": signal.SIGINT}
EXTRA = "step_*[13579].safetensors"  # Ctrl-C saves a run at the step that it has reached; regular steps are even
# Every second checkpoint is written and kept, so that an unbroken run has all that a resumed one has, but for `EXTRA`.
_SMALL_RUNS = {"checkpoint_every": 2, "keep_checkpoints": 20, "device": "cpu"}


@dataclass(frozen=True)
class Call:
    """A job's arguments. Its result goes to `folder`/out and its cache to `folder`/cache. `older` is another recipe."""

    inputs: Path
    url: str
    folder: Path
    older: bool = False
    overwrite: bool = False
    workers: int = 1

    @property
    def out(self) -> Path:
        return self.folder / "out"

    def corpus(self) -> wb.Corpus:
        return wb.read(self.inputs / "text" / ("00.jsonl" if self.older else "*.jsonl"))


def download(call: Call) -> None:
    url = f"{call.url}/{'older' if call.older else 'text'}.tar"
    wb.download(url, call.out / "text", extract=True, overwrite=call.overwrite)


def dedup(call: Call, name: str = "kept.jsonl") -> None:
    kept = call.corpus().dedup(wb.MinHash())
    kept.write(call.out / name, overwrite=call.overwrite, executor=wb.Processes(call.workers))


def build(call: Call) -> None:
    executor = wb.Processes(call.workers)
    wb.tokenize(call.corpus(), "bytes", call.out / "store", overwrite=call.overwrite, executor=executor)


def curate(call: Call) -> None:
    cut = call.corpus().dedup(wb.Substrings(100)).dedup(wb.RepeatedLines(1))
    best = cut.score(length=lambda texts: [len(text) for text in texts]).top("length", 0.5)
    wb.tokenize(best, "bytes", call.out / "store", overwrite=call.overwrite, executor=wb.Processes(call.workers))


def export(call: Call, format: str = "megatron") -> None:
    store = wb.open_tokens(call.inputs / "store")
    store = store.take(store.n_tokens // 3) if call.older else store
    size = 40_000 if call.older else 25_000
    wb.export(store, call.out / "tokens", format=format, shard_tokens=size, overwrite=call.overwrite)


def train(call: Call) -> None:
    batches = wb.Batches(wb.open_tokens(call.inputs / "store"), seq_len=16, batch_size=2, seed=int(call.older))
    model = wb.ModelConfig(layers=1, width=16, heads=2)
    wb.train(batches, call.out / "run", steps=20, model=model, overwrite=call.overwrite, **_SMALL_RUNS)


def classify(call: Call) -> None:
    good = wb.read(call.inputs / "text" / "1*.jsonl")
    bad = wb.read(call.inputs / "text" / "0*.jsonl").dedup(wb.MinHash())
    executor = wb.Processes(call.workers)
    judge = wb.train_classifier(good, bad, path=call.out / "judge", executor=executor)
    best = call.corpus().score(quality=judge).top("quality", 0.5)
    wb.tokenize(best, "bytes", call.out / "store", executor=executor)


def _halves(call: Call) -> dict[str, wb.TokenStore]:
    return {name: wb.open_tokens(call.inputs / name) for name in ("first", "second")}


def _from_trunk(call: Call) -> tuple[dict[str, wb.Batches], dict[str, Any]]:
    """Batches of each half, and the options of a branch with a task. The trunk is trained, or resumed, first."""
    variants = {name: wb.Batches(store, seq_len=32, batch_size=2) for name, store in _halves(call).items()}
    settings = {"model": wb.ModelConfig(layers=1, width=16, heads=2), "schedule": wb.Constant(0.02), "keep_at": [8]}
    trunk = wb.train(variants["first"], call.out / "trunk", steps=10, **settings, **_SMALL_RUNS)
    task = wb.read_task([{"sentence_good": f"item {n} holds", "sentence_bad": f"holds {n} item"} for n in range(20)])
    return variants, {"start": trunk.at(8), "val": wb.open_tokens(call.inputs / "val"), "tasks": task, **_SMALL_RUNS}


def branch(call: Call) -> None:
    variants, options = _from_trunk(call)
    wb.train(variants["second"], call.out / "branch", steps=28, eval_every=4, **options)


def study(call: Call) -> None:
    variants, options = _from_trunk(call)
    wb.ablate(variants, call.out / "study", steps=18, seeds=2, executor=wb.Processes(call.workers), **options)


def search(call: Call) -> None:
    size = {"steps": 10, "seq_len": 32, "batch_size": 2, "trials": 5, "seeds": 2}
    options = {"model": wb.ModelConfig(layers=1, width=16, heads=2), "executor": wb.Serial(), **_SMALL_RUNS}
    wb.search_mix(_halves(call), call.out / "search", val=wb.open_tokens(call.inputs / "val"), **size, **options)


def _digest(file: Path) -> object:
    """What a file holds, without a run's timings."""
    if file.suffix == ".safetensors":
        return {name: checksum(array.tobytes()) for name, array in safetensors.numpy.load_file(file).items()}
    if file.name == "metrics.jsonl":
        return [step | {"seconds": 0, "tokens_per_second": 0} for step in read_metrics(file.parent)]
    if file.name.endswith(".download.json"):
        return json.loads(file.read_bytes()) | {"modified": 0}
    return checksum(file)


def _files(folder: Path) -> list[Path]:
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def contents(folder: Path, *, hidden: bool = True) -> dict[str, object]:
    """Every file below `folder`. With `hidden`, a leftover makes two results differ."""
    names = {file.relative_to(folder): file for file in _files(folder) if not file.match(EXTRA)}
    return {str(name): _digest(file) for name, file in names.items() if hidden or "/." not in f"/{name}"}


def _signatures(call: Call) -> list[Path]:
    return [file for file in call.folder.glob("cache/*/corpora/*/*/[0-9]*") if b'"values"' in file.read_bytes()[:300]]


def _built_shards(call: Call) -> list[Path]:
    indexes = call.out.glob(".*new/*.index" if call.overwrite else "store/*.index")
    return [file for index in indexes for file in (index, index.with_suffix(".tokens"))]


def _exported_shards(call: Call) -> list[Path]:
    records = (file for file in call.out.glob("tokens/.workbench/*.new/*.bin.json") if file.stat().st_size)
    return [shard for record in records if (shard := record.with_suffix("")).exists()]


def _checkpoints(call: Call) -> list[Path]:
    # A run without a step yet starts afresh.
    return [file for folder in call.out.glob("*/checkpoints") for file in sorted(folder.glob("step_*"))[1:]]


def _classifier(call: Call) -> list[Path]:
    records = call.out.glob("judge/classifier.json")  # it is written last
    return [*(record.with_name("weights.safetensors") for record in records), *_built_shards(call)]


def _finished_runs(call: Call) -> list[Path]:
    """Their last scores, and not their checkpoints, from which a study drops the optimizer's state."""
    runs = (file.parent for file in call.out.rglob("seed-*/status.json") if b'"finished"' in file.read_bytes())
    return [run / "final_losses.npz" for run in runs]


@dataclass(frozen=True)
class Job:
    """A call, and the files of finished work that a later call must not write again."""

    run: Callable[[Call], None]
    finished: Callable[[Call], Iterable[Path]]
    replaces: bool = True  # whether a call with overwrite=True can be resumed by the same call
    is_mostly_scratch: bool = False  # then a signal seldom finds finished work, since a shuffle starts again


JOBS = {
    "download": Job(download, lambda call: ()),  # the server's log shows what is fetched again
    "dedup": Job(dedup, _signatures),
    "build": Job(build, _built_shards),
    "curate": Job(curate, _built_shards, is_mostly_scratch=True),
    "export": Job(export, _exported_shards),
    "train": Job(train, _checkpoints, replaces=False),
}
# The tests of faults take `JOBS`. These others are too slow for them.
ALL_JOBS = JOBS | {
    "classify": Job(classify, _classifier, replaces=False),
    "branch": Job(branch, _checkpoints, replaces=False),
    "study": Job(study, _finished_runs, replaces=False),
    "search": Job(search, _finished_runs, replaces=False),
}


@contextmanager
def settings_for(call: Call) -> Iterator[None]:
    """A cache of the call's own, and one part for each input file, so that a small job has many."""
    environment = {"WORKBENCH_CACHE": str(call.folder / "cache"), "WORKBENCH_PROGRESS": "0", "no_proxy": "127.0.0.1"}
    with patch.dict(os.environ, environment), patch.object(file_source, "PART_BYTES", 1):
        yield


def write_inputs(folder: Path) -> None:
    """Text in which a fifth of the documents are near copies, archives of it, and stores of all and of parts."""
    rng, texts = random.Random(0), []
    words = ["".join(rng.choices("abcdefghijklmnopqrstuvwxyz", k=rng.randint(2, 8))) for _ in range(3000)]
    (folder / "text").mkdir(parents=True)
    for number in range(20):
        for _ in range(100):
            is_copy = texts and rng.random() < 0.2
            texts.append(f"{rng.choice(texts)} again" if is_copy else " ".join(rng.choices(words, k=50)))
        lines = (json.dumps({"text": text}) + "\n" for text in texts[-100:])
        (folder / "text" / f"{number:02d}.jsonl").write_text("".join(lines))
    for name, pattern in [("text", "*"), ("older", "0[0-4]*")]:
        with tarfile.open(folder / f"{name}.tar", "w") as archive:
            for file in sorted((folder / "text").glob(pattern)):
                archive.add(file, file.name)
    with settings_for(call := Call(folder, "", folder)):
        wb.tokenize(call.corpus(), "bytes", folder / "store", executor=wb.Serial())
        parts = {"first": wb.read(folder / "text" / "00.jsonl"), "second": wb.read(folder / "text" / "01.jsonl")}
        parts["val"] = wb.Corpus.from_texts(" ".join(rng.choices(words, k=30)) for _ in range(12))
        for name, corpus in parts.items():
            wb.tokenize(corpus, "bytes", folder / name, executor=wb.Serial())


@contextmanager
def serving(folder: Path) -> Iterator[tuple[str, list[int]]]:
    """The address of a loopback server of `folder`'s files, and a list of the byte from which each request asked."""
    starts: list[int] = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            content = (folder / Path(self.path).name).read_bytes()
            starts.append(start := int((self.headers["Range"] or "bytes=0-")[6:-1]))
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(content) - start))
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.end_headers()
            rest = io.BytesIO(content[start:])
            with suppress(ConnectionError):
                while piece := rest.read(16_000):
                    self.wfile.write(piece)
                    time.sleep(0.003)  # or all would arrive in one slice

        def log_message(self, *_: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", starts
        finally:
            server.shutdown()


def _child(run: Callable[[Call], None], call: Call, returned: Any) -> None:
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ["OMP_NUM_THREADS"] = "1"
    try:
        with settings_for(call):
            os.kill(os.getpid(), signal.SIGSTOP)  # the first slice is the watcher's to give
            run(call)
            returned.value = True
    except KeyboardInterrupt:
        sys.exit(130)
    except wb.WorkbenchError as error:
        (call.folder / "error").write_text(str(error))
        raise
    finally:  # as a script ends; multiprocessing would first wait a minute for the idle workers
        threading._shutdown()


def signal_at_rename(number: int, ending: str, run: Callable[[Call], None], call: Call) -> None:
    """Make the call, and get the signal `number` just before each rename to a path that ends in `ending`."""

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "os.rename" and os.fspath(arguments[1]).endswith(ending):
            os.kill(os.getpid(), number)

    sys.addaudithook(hook)
    run(call)


def _state(pid: int | str) -> tuple[str, int]:
    """The state and the session of a process. One that is gone counts as a zombie."""
    with suppress(FileNotFoundError, ProcessLookupError):
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return fields[0], int(fields[3])
    return "Z", 0


def wait_for(condition: Callable[[], object], what: str, pause: float = 0.02) -> None:
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(pause)


def _written(call: Call) -> dict[Path, int]:
    """The size of each file of the job. One that goes away meanwhile is left out."""
    sizes = {}
    for file in _files(call.folder):
        with suppress(FileNotFoundError):
            sizes[file] = file.stat().st_size
    return sizes


class Running:
    """A job in a session of its own, which starts out stopped. Leaving the block kills whatever remains of it."""

    def __init__(self, run: Callable[[Call], None], call: Call) -> None:
        context = multiprocessing.get_context("forkserver")  # so that the imports are paid for once
        context.set_forkserver_preload(["torch._dynamo", "mypkg.training.loop", "mypkg.text.dedup.documents"])
        self.call, self.returned, self._before = call, context.RawValue("b", False), _written(call)
        self.process = context.Process(target=_child, args=(run, call, self.returned))
        self.process.start()
        self.pid = self.process.pid
        wait_for(lambda: _state(self.pid)[0] in "TZ", "the job to start")

    def __enter__(self) -> Running:
        return self

    def __exit__(self, *_: object) -> None:
        if self.members():
            self.send(signal.SIGKILL)

    def members(self) -> list[int]:
        """The living processes of the job."""
        states = {int(pid): _state(pid) for pid in os.listdir("/proc") if pid.isdecimal()}
        return [pid for pid, (state, session) in states.items() if session == self.pid and state != "Z"]

    def is_stopped(self) -> bool:
        return _state(self.pid)[0] == "T"

    def send(self, number: int) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def advance(self, n_bytes: float, rng: random.Random) -> bool:
        """Run until the job has written more than `n_bytes`, and leave it stopped. False if it got to its end first."""
        deadline, written = time.monotonic() + DEADLINE, 0
        while written <= n_bytes and not self.returned.value and self.process.is_alive():
            assert time.monotonic() < deadline, "the job makes no progress"
            self.send(signal.SIGCONT)
            time.sleep(rng.uniform(0.0005, 0.008))
            self.send(signal.SIGSTOP)
            # In state D it runs no code before it stops, and may be waiting for a child that has stopped.
            wait_for(lambda: _state(self.pid)[0] in "DTZ", "the job to stand still", 0.001)
            written = sum(max(size - self._before.get(file, 0), 0) for file, size in _written(self.call).items())
        return not self.returned.value and self.process.is_alive()

    def finish(self) -> int:
        """Let the job end, see that all its processes do, and return its exit status."""
        self.send(signal.SIGCONT)
        self.process.join(DEADLINE)
        assert self.process.exitcode is not None, "the job does not end"
        wait_for(lambda: not self.members(), "the job's workers to end", 0.1)
        return self.process.exitcode


def complete(run: Callable[[Call], None], call: Call) -> None:
    """Make the call in a process of its own, to its end."""
    with Running(run, call) as running:
        assert running.finish() == 0, "the call failed"


def _stamps(files: Iterable[Path]) -> dict[tuple[int, int], str]:
    """What stays the same when a file is renamed, but not when it is written again."""
    return {(file.stat().st_ino, file.stat().st_mtime_ns): file.name for file in files}


@dataclass
class Soak:
    """Runs trials below `root`. `counts` has, for each job, the signals that landed and the work that was kept."""

    root: Path
    url: str
    starts: list[int]
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    _unbroken: dict[tuple[str, bool], Call] = field(default_factory=dict)

    def call(self, **options: Any) -> Call:
        """Arguments with a new folder."""
        return Call(self.root / "inputs", self.url, Path(tempfile.mkdtemp(dir=self.root)), **options)

    def unbroken(self, name: str, *, older: bool = False) -> Call:
        """A call that was left alone."""
        if (name, older) not in self._unbroken:
            complete(ALL_JOBS[name].run, call := self.call(older=older))
            self._unbroken[name, older] = call
        return self._unbroken[name, older]

    def trial(self, name: str, signals: list[str], rng: random.Random, *, overwrite: bool, workers: int) -> None:
        """Interrupt one call with each of `signals` in turn, then let it end, and check all that is promised."""
        job, call, whole = ALL_JOBS[name], self.call(overwrite=overwrite, workers=workers), self.unbroken(name)
        old, new = None, contents(whole.out, hidden=False)
        if overwrite:
            older = self.unbroken(name, older=True)
            old = contents(shutil.copytree(older.out, call.out), hidden=False)
            for notes in older.folder.glob("cache/*/checksums"):  # by which a written corpus is known to be ours
                shutil.copytree(notes, call.folder / notes.relative_to(older.folder))
        share = sum(_written(whole).values()) * (2 if name == "download" else 1) / len(signals)  # it also extracts
        kept: dict[tuple[int, int], str] = {}
        for how in signals:
            has_landed = self._interrupt(name, call, how, rng.random() * share, rng)
            self.counts[name, how if has_landed else "too late"] += 1
            found = contents(call.out, hidden=False)
            if found == new and (overwrite or not has_landed):  # overwrite=True would now start again, as it should
                call = Call(call.inputs, call.url, call.folder, workers=workers)
                break
            assert old is None or found == old or _is_exchanging(call), "the old result was harmed"
            kept |= _stamps(job.finished(call))
        self._resumed(name, call, lambda: complete(job.run, call))
        found, expected = contents(call.out), contents(whole.out)
        differing = sorted(file for file in found | expected if found.get(file) != expected.get(file))
        assert not differing, f"{call.out} differs from {whole.out} in {differing}"
        most_extra = signals.count("Ctrl-C") * (workers if name == "study" else 1)  # each worker saves its run
        assert len(list(call.out.rglob(EXTRA))) <= most_extra, "a checkpoint that no Ctrl-C explains"
        redone = [kept[stamp] for stamp in kept.keys() - _stamps(_files(call.folder)).keys()]
        assert not redone, f"finished work was done again: {redone}"
        self.counts[name, "files kept"] += len(kept)
        shutil.rmtree(call.folder)

    def _interrupt(self, name: str, call: Call, how: str, n_bytes: float, rng: random.Random) -> bool:
        def run() -> bool:
            with Running(ALL_JOBS[name].run, call) as running:
                if is_under_way := running.advance(n_bytes, rng):
                    self.counts[name, "with workers"] += len(running.members()) > 2
                    (os.kill if how == "kill -9" else os.killpg)(running.pid, SIGNALS[how])
                status = running.finish()
                assert status == (0 if not is_under_way else 130 if how == "Ctrl-C" else -9), f"exit status {status}"
                return is_under_way

        return self._resumed(name, call, run)

    def _resumed(self, name: str, call: Call, run: Callable[[], Any]) -> Any:
        """`run()`, which must not fetch again the bytes that a download has."""
        have = sum(file.stat().st_size for file in call.out.glob(".*.bytes.partial"))
        self.starts.clear()
        result = run()
        assert all(start >= have - 64 for start in self.starts), f"it had {have} bytes, and asked from {self.starts}"
        self.counts[name, "bytes kept"] += have
        return result


def _is_exchanging(call: Call) -> bool:
    """Whether the call was killed between the renames that put a complete result in place. No reader accepts that."""
    if any(call.out.glob(".*.workbench-old")):
        return not any(call.out.glob("[!.]*"))
    return any(not json.loads(file.read_bytes())["finished"] for file in call.out.glob("tokens/.workbench/*.json"))


@contextmanager
def soaking(root: Path) -> Iterator[Soak]:
    """A `Soak` with its inputs and its server."""
    write_inputs(root / "inputs")
    with serving(root / "inputs") as (url, starts):
        yield Soak(root, url, starts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=60, help="how many signals must land, spread over the jobs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", nargs="+", choices=ALL_JOBS, default=list(ALL_JOBS))
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no stopped job is left behind
    root, rng = Path(tempfile.mkdtemp(prefix="soak-")), random.Random(options.seed)
    print(f"Working in {root}, which is kept if a check fails.", flush=True)
    with soaking(root) as soak:
        for name in options.jobs:
            for number in itertools.count():
                if sum(soak.counts[name, how] for how in SIGNALS) * len(options.jobs) >= options.kills:
                    break
                signals = rng.choices(list(SIGNALS), k=rng.randint(1, 3))
                soak.trial(name, signals, rng, overwrite=ALL_JOBS[name].replaces and number % 2 == 1, workers=2)
            print(f"{name}:", ", ".join(f"{what} {n:,}" for (job, what), n in soak.counts.items() if job == name and n))
    landed = sum(n for (_, what), n in soak.counts.items() if what in SIGNALS)
    print(f"{landed} signals landed, and every result equals the unbroken one.")
    shutil.rmtree(root)


if __name__ == "__main__":
    main()
