"""What runs inside the isolation: a cluster of two nodes with one core each, and the jobs that tests give it."""

import itertools
import json
import os
import random
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest.mock import patch

import mypkg as wb
from tests.cluster.isolation import until

TRAPPED = "trapped"  # a file that says that the second node is about to die
NODE = {"node_ip_address": "127.0.0.1", "include_dashboard": False}


class Nodes:
    cluster = second = None

    @classmethod
    def start(cls):
        from ray.cluster_utils import Cluster

        cls.cluster = Cluster()
        quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "enable_worker_prestart": False}
        cls.cluster.add_node(**NODE, _system_config=quick)
        cls.second = cls.cluster.add_node(**NODE)

    @classmethod
    def stop(cls):
        import ray

        ray.shutdown()
        cls.cluster.shutdown()

    @classmethod
    def executor(cls, kind=wb.Ray, **options):
        return kind(cls.cluster.address, **options)


def this_node():
    import ray

    return ray.get_runtime_context().get_node_id()


def enter(folder):
    """Work in `folder`, with an empty cache at a relative path."""
    os.chdir(folder)
    os.environ["WORKBENCH_CACHE"] = os.path.basename(tempfile.mkdtemp(prefix="cache", dir="."))


@contextmanager
def second_node_doomed():
    """Yields a function for tasks to call. On the second node it never returns: the node is killed, and replaced."""
    doomed = Nodes.second.node_id
    flag = Path(TRAPPED).absolute()

    def trap(*_):
        if this_node() == doomed:
            flag.touch()
            time.sleep(600)

    def kill():
        until(lambda: flag.exists() or ended.is_set())
        if flag.exists():
            Nodes.cluster.remove_node(Nodes.second, allow_graceful=False)

    ended = threading.Event()
    killer = threading.Thread(target=kill)
    killer.start()
    try:
        yield trap
    finally:
        ended.set()
        killer.join()
    assert flag.exists() and not Nodes.cluster.worker_nodes, "no task reached the second node"
    Nodes.second = Nodes.cluster.add_node(**NODE)


@dataclass(frozen=True)
class OnBoth(wb.Ray):
    """Holds back the tasks of each `map` until both nodes have one. `seen` gets the number of nodes for each `map`."""

    seen: list = field(default_factory=list)

    def map(self, function, tasks):
        tasks = iter(tasks)
        arrivals = Path(tempfile.mkdtemp(dir=".")).absolute()  # a file for each node that has had a task
        first = list(itertools.islice(tasks, 2))
        wanted = min(len(first), self.workers)

        def once_both_are_here(task):
            (arrivals / this_node()).touch()
            # Ray goes on counting a node for a little while after its death.
            until(lambda: len(os.listdir(arrivals)) >= wanted or Path(TRAPPED).exists())
            return function(task)

        try:
            yield from super().map(once_both_are_here, itertools.chain(first, tasks))
        finally:
            self.seen.append(len(os.listdir(arrivals)))


def write_pages(folder):
    """Six files of 100 pages. Many are short, and many are copies or near copies of a page in any earlier file."""
    draw = random.Random(0)
    pages = []
    for number in range(600):
        fresh = [f"w{draw.randrange(10**5)}" for _ in range(draw.choice([3, 80, 80, 80]))]
        if number < 9 or draw.random() < 0.6:
            pages.append(fresh)
        else:
            pages.append(draw.choice(pages) + fresh[: draw.randrange(3)])
    folder.mkdir()
    for number in range(6):
        lines = [json.dumps({"text": " ".join(page)}) + "\n" for page in pages[100 * number :][:100]]
        (folder / f"{number}.jsonl").write_text("".join(lines))


def build(name, executor, on_page=lambda: None):
    """Filter, dedup and tokenize "pages" into `name`, with every step in many tasks. Returns the drops."""
    from mypkg.text.engine import corpus_stages, ranges, spill
    from mypkg.text.io import source as file_source

    enter(".")
    shortest = 5
    with (
        patch.object(file_source, "RANGE_BYTES", 1),
        patch.object(ranges, "WORKERS_PER_READER", 1),
        patch.object(spill, "_SMALLEST_CHUNK", 1),
        patch.object(corpus_stages, "_RECORDS_PER_TASK", 100),
    ):
        corpus = wb.read("pages").filter(lambda page: on_page() or len(page.text.split()) > shortest, version=1)
        corpus = corpus.dedup(wb.MinHash())
        wb.tokenize(corpus, "bytes", name, executor=executor)
        return [(drop.id, drop.duplicate_of, drop.similarity) for drop in corpus.drops(executor=wb.Serial())]
