"""A Python process whose only network is its own loopback: the one place where tests may start Ray.

Ray asks cloud metadata addresses and looks for an outside route whenever it starts, whatever its settings.
"""

import fcntl
import os
import pickle
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import cloudpickle
import psutil

UNSHARE = ["unshare", "--map-root-user", "--net"]
ROOT = Path(__file__).parents[2]


def is_possible():
    return bool(shutil.which("unshare")) and subprocess.run([*UNSHARE, "true"], capture_output=True).returncode == 0


def until(condition, seconds=400):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def network_of(pid):
    with suppress(OSError):  # the process has ended, or is not ours
        return os.readlink(f"/proc/{pid}/ns/net")


class Isolated:
    def __init__(self, process):
        self.process = process
        self.network = self.call(network_of, "self")

    def call(self, function, *arguments):
        """`function(*arguments)`, run inside. Its exception is raised here, caused by its traceback."""
        cloudpickle.dump((function, arguments), self.process.stdin)
        self.process.stdin.flush()
        value, trace = pickle.load(self.process.stdout)
        if trace:
            raise value from RuntimeError(trace)
        return value

    def others(self):
        """The processes that were started inside and are still there."""
        inside = (each for each in psutil.process_iter() if network_of(each.pid) == self.network)
        return [each for each in inside if each.pid != self.process.pid]


@contextmanager
def isolated():
    """Yields an `Isolated`, with a home of its own and none of our environment. No process may outlive the block."""
    with tempfile.TemporaryDirectory(prefix="wb", dir="/tmp") as home:  # Ray's sockets need short paths
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        environment = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ} | {
            "HOME": home,
            "PYTHONPATH": str(ROOT),
            "OMP_NUM_THREADS": "1",
            "WORKBENCH_PROGRESS": "0",
            "RAY_TMPDIR": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
        }
        command = [*UNSHARE, sys.executable, "-m", __name__, network_of("self")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, cwd=home, **pipes) as process:
            inside = Isolated(process)
            try:
                yield inside
                until(lambda: not inside.others(), 60)
            finally:
                for each in inside.others():  # first, while the namespace's number cannot pass to another
                    with suppress(psutil.NoSuchProcess):
                        each.kill()
                process.kill()


class Sink(BaseHTTPRequestHandler):
    """Takes the one report that Ray posts even with its statistics off."""

    def do_POST(self):
        self.send_response_only(200)
        self.end_headers()


def serve(outer_network):
    assert network_of("self") != outer_network
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS with IFF_UP
    assert [name for name, card in psutil.net_if_stats().items() if card.isup] == ["lo"]
    sink = HTTPServer(("127.0.0.1", 0), Sink)
    threading.Thread(target=sink.serve_forever, daemon=True).start()
    os.environ["RAY_USAGE_STATS_REPORT_URL"] = f"http://127.0.0.1:{sink.server_port}"
    # Calls and answers get descriptors of their own, so that nothing that a job prints or reads is mixed into them.
    calls = os.fdopen(os.dup(0), "rb")
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    while calls.peek(1):
        try:
            function, arguments = pickle.load(calls)
            answer = function(*arguments), None
        except BaseException as error:  # noqa: BLE001 - the test raises it again
            answer = AssertionError(repr(error)), traceback.format_exc()
        cloudpickle.dump(answer, answers)
        answers.flush()


if __name__ == "__main__":
    serve(sys.argv[1])
