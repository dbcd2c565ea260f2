import importlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil
import pytest

import mypkg as wb


@pytest.mark.parametrize("executor", [wb.Serial(), wb.Processes(1), wb.Processes(2)], ids=repr)
@pytest.mark.parametrize("good", [0, 1, 7])
def test_an_error_in_drawing_tasks_comes_after_the_results_before_it(executor, good):
    def tasks():
        yield from range(good)
        raise wb.WorkbenchError("cut off")

    results = []
    with pytest.raises(wb.WorkbenchError, match="cut off"):
        results.extend(executor.map(abs, tasks()))
    assert results == list(range(good))


def test_a_worker_and_the_command_line_start_without_numpy():
    code = "import sys, mypkg.core.executors, mypkg.cli.main; assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_kept_workers_follow_the_callers_folder_and_environment(tmp_path, monkeypatch):
    list(wb.Processes(2).map(abs, range(4)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("WORKBENCH_CACHE", "elsewhere")
    seen = set(wb.Processes(2).map(lambda _: (Path.cwd(), os.environ["WORKBENCH_CACHE"]), range(4)))
    assert seen == {(tmp_path, "elsewhere")}


def test_what_cannot_be_sent_to_a_worker_is_explained():
    lock = threading.Lock()
    with pytest.raises(wb.WorkbenchError, match="Serial"):
        list(wb.Processes(2).map(lambda _: lock.locked(), range(4)))


def test_workers_end_when_their_parent_is_killed(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(
        "import time, mypkg as wb\nfor _ in wb.Processes(2).map(time.sleep, [0, 99, 99]):\n    print(flush=True)"
    )
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children()
        parent.kill()

    def alive(child):
        try:
            return child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 30
    while any(map(alive, children)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(children) >= 2 and not any(map(alive, children))


def test_kept_workers_run_a_users_module_as_it_stands_now(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    path = tmp_path / "scaling.py"
    path.write_text("FACTOR = 2\ndef scale(n): return n * FACTOR")
    module = importlib.import_module("scaling")

    def imports_inside(n):
        from scaling import scale

        return scale(n)

    def results(function):
        return set(wb.Processes(2).map(function, [1] * 8))

    assert results(module.scale) == results(imports_inside) == {2}
    module.FACTOR = 3
    assert results(module.scale) == results(lambda n: module.scale(n)) == {3}
    path.write_text("FACTOR = 40\ndef scale(n): return n * FACTOR")
    importlib.reload(module)
    assert results(module.scale) == results(imports_inside) == {40}
    del sys.modules["scaling"]


HARD_MOMENTS = """
import faulthandler, multiprocessing.connection, os, signal, sys, time
from contextlib import closing
import mypkg as wb

def die_while_answering(_):
    def send(connection, data, *_):
        os.write(connection.fileno(), bytes(data))  # the length of a long answer goes first, by itself
        os.kill(os.getpid(), signal.SIGKILL)
    multiprocessing.connection.Connection._send = send
    return bytes(1 << 20)

def ctrl_c_as_a_lock_is_taken(frame, event, _):
    if event == "return" and frame.f_back.f_code.co_name == "_ensure_executor_running":
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)

def answering():
    list(wb.Processes(2).map(die_while_answering, range(2)))

def submitting():
    results = wb.Processes(2).map(time.sleep, [0, *[999] * 9])
    next(results)
    sys.setprofile(ctrl_c_as_a_lock_is_taken)
    next(results)

def consuming():
    pool = wb.Processes(2)
    with closing(pool.map(time.sleep, pool.map(abs, [0, *[999] * 4]))) as results:
        for _ in results:
            signal.raise_signal(signal.SIGINT)

faulthandler.dump_traceback_later(int(sys.argv[1]), exit=True)
signal.signal(signal.SIGINT, signal.default_int_handler)
for name in sys.argv[2:]:
    try:
        globals()[name]()
    except (KeyboardInterrupt, wb.WorkbenchError) as error:
        print(type(error).__name__, multiprocessing.active_children())
"""


def test_the_pool_ends_at_once_whenever_a_worker_dies_or_ctrl_c_comes():
    command = [sys.executable, "-c", HARD_MOMENTS, "200", "answering", "submitting", "consuming"]
    lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    assert lines == ["WorkbenchError []", "KeyboardInterrupt []", "KeyboardInterrupt []"]
