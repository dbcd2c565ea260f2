"""Ray on two real nodes gives what one process gives, also when a node dies. Each `job` runs inside the isolation."""

import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest

import mypkg as wb
from mypkg.core.files import cache_folder
from mypkg.tokens.tokenizer.tokenizer import RESERVED
from tests.cluster.isolation import is_possible, isolated, until
from tests.cluster.two_nodes import Nodes, OnBoth, build, enter, second_node_doomed, write_pages
from tests.conftest import missing
from tests.text.io.crawls import gzipped, response

pytestmark = pytest.mark.xdist_group("ray")
WORKBENCH = [sys.executable, "-c", "from mypkg.cli.main import main; main()"]


def contents(folder):
    files = {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files
    return files


def needs_isolation():
    if not is_possible():
        missing("Ray is started only in a network namespace, and `unshare -rn` does not work here")


@pytest.fixture(scope="module")
def two_nodes():
    needs_isolation()
    with isolated() as inside:
        inside.call(Nodes.start)
        yield inside
        inside.call(Nodes.stop)


@pytest.fixture
def run(two_nodes, tmp_path):
    two_nodes.call(enter, tmp_path)
    return two_nodes.call


@pytest.fixture
def rows(tmp_path):
    """HDF5 rows in two files, their tokenizer, and what FIM makes of them in one process."""
    tok = wb.load_tokenizer("bytes").with_special_tokens(RESERVED)
    tok.save(tmp_path / "tok")
    store = wb.tokenize(wb.Corpus.from_texts([f"def f{n}(x): return x + {n}" for n in range(200)]), tok, tmp_path / "s")
    wb.export(store, tmp_path / "rows", format="hdf5", seq_len=64, shard_tokens=3000)
    wb.fim_hdf5(tmp_path / "rows", tmp_path / "serial", tmp_path / "tok", executor=wb.Serial())
    return contents(tmp_path / "serial")


def test_results_come_in_order_and_tasks_are_drawn_only_a_little_ahead(run):
    def job():
        class Square(int):  # defined on the spot, as in a notebook
            pass

        ray = Nodes.executor()
        drawn = itertools.count()
        with closing(ray.map(lambda n: time.sleep(0.1 * (n % 3 == 0)) or Square(n * n), drawn)) as results:
            first = list(itertools.islice(results, 8))
        return first == [n * n for n in range(8)], type(first[0]) is Square, next(drawn), ray.workers

    assert run(job) == (True, True, 8 + 4, 2)


def test_errors_come_in_their_turn_and_as_they_were_raised(run):
    def job():
        def refuse(number):
            if number == 2:
                raise wb.WorkbenchError("not two")
            return number

        def cut_off():
            yield from (0, 1)
            raise wb.WorkbenchError("cut off")

        for tasks, message in ((range(9), "not two"), (cut_off(), "cut off")):
            results = []
            with pytest.raises(wb.WorkbenchError) as caught:
                results.extend(Nodes.executor().map(refuse, tasks))
            assert (results, type(caught.value), str(caught.value)) == ([0, 1], wb.WorkbenchError, message)
        with pytest.raises(ZeroDivisionError) as caught:
            list(Nodes.executor().map(lambda number: 1 / number, [0]))
        assert "in <lambda>" in str(caught.value.__cause__)

    run(job)


def test_a_task_gets_the_callers_folder_and_cache_but_not_its_secrets(run, tmp_path):
    def job():
        names = "A_SECRET", "RAYON_NUM_THREADS", "CUDA_VISIBLE_DEVICES"
        with patch.dict(os.environ, A_SECRET="1"):
            ray = Nodes.executor(OnBoth)
            seen = set(ray.map(lambda _: (Path.cwd(), cache_folder().absolute(), *map(os.getenv, names)), range(2)))
        return seen, cache_folder().absolute()

    seen, cache = run(job)
    assert seen == {(tmp_path, cache, None, "1", "")} and not list((cache / "scratch").iterdir())


def test_a_cluster_that_does_not_fit_is_explained(run):
    def job():
        def fails(message, function=abs, executor=None):
            with pytest.raises(wb.WorkbenchError, match=message):
                list((executor or Nodes.executor()).map(function, [1]))

        with patch.dict(os.environ, WORKBENCH_CACHE="/proc/self/cwd/mine"):  # one name, but not one folder
            fails("does not see this machine's cache.*Set WORKBENCH_CACHE")
        with patch("mypkg.core.ray.package_digest", lambda: "another"):
            fails("another version of pretraining-workbench")
        fails("cannot import only_on_the_laptop", lambda _: __import__("only_on_the_laptop"))
        fails("No node .* 1 GPU", executor=Nodes.executor(gpus=1))
        fails("No node .* 2 CPU", executor=Nodes.executor(cpus=2))
        fails("No Ray cluster answers at 127.0.0.1:1 ", executor=wb.Ray("127.0.0.1:1"))
        fails("is connected to Ray at", executor=wb.Ray(os.environ["RAY_USAGE_STATS_REPORT_URL"].split("/")[-1]))

    run(job)


def test_closing_lets_running_tasks_finish_and_starts_no_other(run, tmp_path):
    def job():
        def task(number):
            Path(f"began_{number}").touch()
            if number:
                until(lambda: not list(cache_folder().glob("scratch/*/ticket")))  # the job has been closed
                time.sleep(0.3)
            Path(f"ended_{number}").touch()

        with closing(Nodes.executor().map(task, range(99))) as results:
            next(results)
            until(lambda: len(list(Path().glob("began_*"))) == 3)
        return [len(list(Path().glob(pattern))) for pattern in ("began_*", "ended_*")]

    assert run(job) == [3, 3]


def test_ctrl_c_kills_the_running_tasks(run):
    def job():
        def press():
            until(lambda: len(list(Path().glob("pid_*"))) == 2)
            os.kill(os.getpid(), signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=press).start()
        with pytest.raises(KeyboardInterrupt):
            list(Nodes.executor().map(lambda _: Path(f"pid_{os.getpid()}").touch() or time.sleep(600), range(9)))
        return [int(file.name[4:]) for file in Path().glob("pid_*")]

    workers = run(job)
    assert len(workers) == 2
    until(lambda: not any(map(psutil.pid_exists, workers)), 30)


def test_ctrl_c_between_two_results_kills_them_too(run):
    def job():
        signal.signal(signal.SIGINT, signal.default_int_handler)
        results = Nodes.executor().map(lambda n: n and (Path(f"pid_{os.getpid()}").touch() or time.sleep(600)), [0, 1])
        with pytest.raises(KeyboardInterrupt), closing(results):
            next(results)
            (file,) = until(lambda: list(Path().glob("pid_*")))
            signal.raise_signal(signal.SIGINT)
        return int(file.name[4:])

    worker = run(job)
    until(lambda: not psutil.pid_exists(worker), 30)


def test_a_task_that_kills_every_worker_is_given_up(run, tmp_path):
    def job():
        with pytest.raises(wb.WorkbenchError, match="died on every try"):
            list(Nodes.executor(retries=1).map(lambda _: Path(f"try_{os.getpid()}").touch() or os._exit(1), [0]))

    run(job)
    assert len(list(tmp_path.glob("try_*"))) == 2


def test_fim_files_have_the_same_bytes(run, rows, tmp_path):
    def job():
        ray = Nodes.executor(OnBoth)
        wb.fim_hdf5("rows", "ray", "tok", executor=ray)
        return ray.seen

    assert run(job) == [2] and contents(tmp_path / "ray") == rows


def test_serial_pooled_and_ray_builds_have_the_same_bytes_even_if_a_node_dies(run, tmp_path, monkeypatch):
    def job():
        ray = Nodes.executor(OnBoth)
        unbroken = build("ray", ray)
        with second_node_doomed() as trap:
            broken = build("broken", Nodes.executor(OnBoth), trap)
        return unbroken, broken, ray.seen

    write_pages(tmp_path / "pages")
    monkeypatch.chdir(tmp_path)
    drops = build("serial", wb.Serial())
    assert sum(other is not None and other.split(":")[0] != name.split(":")[0] for name, other, _ in drops) > 50
    unbroken, broken, nodes = run(job)
    assert drops == build("pooled", wb.Processes(2)) == unbroken == broken
    assert len(nodes) >= 6 and set(nodes) == {2}  # signing, three rounds of matching, filing, tokenizing
    for name in ("pooled", "ray", "broken"):
        assert contents(tmp_path / name) == contents(tmp_path / "serial")


def curated(name, executor):
    """From a crawl to a store of its best half, with each stage across documents in many tasks. Then some searches."""
    from mypkg.text.dedup import substrings
    from mypkg.text.engine import corpus_stages, spill
    from mypkg.text.io import source as file_source
    from mypkg.tokens.store import spelling

    with (
        patch.object(file_source, "PART_BYTES", 4000),
        patch.object(spill, "_SMALLEST_CHUNK", 1),
        patch.object(corpus_stages, "_RECORDS_PER_TASK", 20),
        patch.object(substrings, "_SMALLEST_CHUNK", 1),
        patch.object(spelling, "STRETCH_TOKENS", 2000),
    ):
        web = wb.read("crawl").filter(wb.BlockURLs(["s3.example"])).map(wb.ExtractText("resiliparse"))
        web = web.dedup(wb.Exact(), against=web.take(2)).dedup(wb.RepeatedLines()).dedup(wb.Substrings(60))
        judge = wb.load_classifier("judge")
        store = wb.tokenize(web.map(wb.MaskPII()).score(q=judge).top("q", 0.5), "bytes", name, executor=executor)
        found = [origin.position for origin in store.find("Ferry", executor=executor)]
        shares = store.overlap(["Ferry", "stays home"], executor=executor)["share"].tolist()
        batches = wb.Batches(store, seq_len=32, batch_size=2)
        steps = batches.find("Ferry", steps=50, executor=executor)["step"].tolist()
        copied = batches.attribute(store.document(3).text, steps=len(batches), executor=executor).share
        return found, shares, steps, copied


def test_a_crawl_is_curated_and_searched_as_it_is_here(run, tmp_path, monkeypatch):
    def page(n):
        notice = "This notice stands in the middle of a line on every page of the site. " * (n % 2)
        story = f"Ferry {n} leaves at nine. {notice}Ask a{n}@example.org about {random.Random(n).randbytes(99).hex()}."
        html = f"<html><body><article><p>{story}</p><p>We use cookies.</p></article></body></html>"
        return response(html.encode(), url=f"https://s{n}.example/")

    monkeypatch.chdir(tmp_path)
    Path("crawl").mkdir()
    for file in range(4):
        Path("crawl", f"{file}.warc.gz").write_bytes(gzipped(map(page, range(15 * file, 15 * file + 15))))
    wb.train_classifier([f"Ferry {n}" for n in range(30)], [f"Ask {n}" for n in range(30)], path="judge")
    found, shares, steps, copied = curated("serial", wb.Serial())
    assert len(found) >= 20 and shares == [1, 0] and steps and copied > 0.9
    assert run(lambda: curated("ray", Nodes.executor())) == (found, shares, steps, copied)
    assert contents(tmp_path / "ray") == contents(tmp_path / "serial")


def test_a_run_whose_node_dies_resumes_and_ends_with_the_same_weights(run, tmp_path):
    def job():
        store = wb.tokenize(wb.Corpus.from_texts([f"{n} and {n + 1}" for n in range(300)]), "bytes", "store")
        variants = {"plain": wb.Batches(store, seq_len=32, batch_size=4)}
        options = {
            "steps": 6,
            "val": wb.Corpus.from_texts(["7 or 9, " * 40]),
            "seeds": 2,
            "eval_every": 0,
            "checkpoint_every": 2,
        }
        options["model"] = wb.ModelConfig(layers=1, width=16, heads=2)
        wb.ablate(variants, "serial", **options)
        with second_node_doomed() as trap:

            def callback(record):
                with open("steps", "a") as file:
                    print(record["step"], file=file)
                if record["step"] == 4:
                    trap()

            wb.ablate(variants, "ray", executor=Nodes.executor(OnBoth), callback=callback, **options)
        runs = [sorted(Path(name).glob("**/metrics*")) for name in ("serial", "ray")]
        runs = [[wb.open_run(file.parent) for file in files] for files in runs]
        weights = [[[p.detach().numpy() for p in wb.load_model(each).parameters()] for each in side] for side in runs]
        return weights, [[each.metrics["loss"].tolist() for each in side] for side in runs]

    weights, losses = run(job)
    np.testing.assert_equal(*weights)
    assert losses[0] == losses[1] and np.shape(losses[0]) == (2, 6)
    assert sorted((tmp_path / "steps").read_text().split()) == sorted("012345" * 2 + "4")  # only one step was lost


def test_a_search_on_a_cluster_proposes_what_it_does_here(run):
    def job():
        texts = {"sums": [f"{n} and {n + 1}" for n in range(300)], "names": [f"name {n % 7}" for n in range(300)]}
        stores = {name: wb.tokenize(wb.Corpus.from_texts(each), "bytes", name) for name, each in texts.items()}
        options = {"val": wb.Corpus.from_texts([f"{n} or {n + 2}, " * 9 for n in range(6)]), "trials": 5, "seeds": 2}
        options |= {"steps": 3, "seq_len": 16, "batch_size": 4, "model": wb.ModelConfig(layers=1, width=16, heads=2)}
        searches = (
            wb.search_mix(stores, "here", **options),
            wb.search_mix(stores, "ray", executor=Nodes.executor(), **options),
        )
        return [(each.weights, each.verdict.difference) for each in searches]

    here, there = run(job)
    assert here == there


def test_the_command_line_joins_a_cluster(run, tmp_path):
    write_pages(tmp_path / "pages")

    def job():
        import ray

        Nodes.executor().workers  # noqa: B018 - connects
        jobs = len(ray._private.state.jobs())
        options = ["--out", "ray", "--tokenizer", "bytes", "--ray", Nodes.cluster.address]
        subprocess.run([*WORKBENCH, "tokenize", "pages", *options], check=True)
        return len(ray._private.state.jobs()) - jobs

    wb.tokenize(wb.read(tmp_path / "pages"), "bytes", tmp_path / "serial", executor=wb.Serial())
    assert run(job) == 1 and contents(tmp_path / "ray") == contents(tmp_path / "serial")


def test_a_local_ray_works_and_ends_with_its_caller(rows, tmp_path):
    def job():
        enter(tmp_path)
        subprocess.run([*WORKBENCH, "fim", "rows", "-o", "ray", "--tokenizer", "tok", "--ray", "local"], check=True)
        return len(list(Path(os.environ["RAY_TMPDIR"]).glob("ray/session_latest/logs/raylet.out")))

    needs_isolation()
    with isolated() as inside:  # fails if a process is left
        assert inside.call(job) == 1
    assert contents(tmp_path / "ray") == rows
