import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import mypkg as wb
from tests.cluster.isolation import ROOT, is_possible, isolated
from tests.conftest import missing

# The same text runs in this process and in each of the two.
SCRIPT = """
import datetime, itertools, json, os, signal, time, warnings
from pydoc_data.topics import topics
import torch
import mypkg as wb
from mypkg.training.devices import World

def train(path, stop_after=None, **changes):
    tok = wb.load_tokenizer("bytes")
    store, val = (wb.TokenStore.from_ids([tok.encode(topics[name])], tokenizer=tok) for name in ("types", "if"))
    with warnings.catch_warnings(action="ignore"):
        batches = wb.Batches(store, wb.UL2(), seq_len=48, batch_size=6)
    def callback(metrics):
        if metrics["step"] == stop_after:
            wb.open_run(path).stop()
    model = wb.ModelConfig(layers=1, width=16, heads=2)
    options = dict(steps=8, model=model, val=val, val_bytes=200, eval_every=4, micro_batch_size=2, device="cpu")
    return wb.train(batches, path, callback=callback, **options | changes)

def cramped():
    # The second process runs out of memory on more than one row, at the end of its backward pass.
    def fail(gradient):
        raise torch.OutOfMemoryError("CUDA out of memory.")
    def hook(module, inputs, output):
        if os.environ["RANK"] == "1" and isinstance(module, torch.nn.Embedding) and len(output) > 1:
            if output.requires_grad:
                output.register_hook(fail)
    with torch.nn.modules.module.register_module_forward_hook(hook):
        train("cramped", micro_batch_size=None)

if __name__ == "__main__":
    cramped()
    seen = [train("two").status, train("one-then-two").status, train("two-then-one", stop_after=2).status]
    try:
        train("two", seed=1)
    except wb.WorkbenchError as error:
        seen.append(str(error))
    try:  # only the leader looks at the weights, as it saves them
        huge = lambda model: torch.optim.SGD(model.parameters(), 1e30, weight_decay=1e30)
        train("infinite", val=None, optimizer=huge, checkpoint_every=1)
    except wb.WorkbenchError as error:
        seen.append(str(error))
    world, set_timeout = World.join(torch.device("cpu")), torch.distributed.distributed_c10d._set_pg_timeout
    set_timeout(datetime.timedelta(seconds=0.05))  # stands for NCCL's ten minutes
    seen.append(world.lead(lambda: time.sleep(0.5) or "waited"))
    set_timeout(datetime.timedelta(minutes=4))
    with open(f"rank-{os.environ['RANK']}.json", "w") as file:
        json.dump(seen, file)
    from torch.optim.optimizer import register_optimizer_step_pre_hook
    updates = itertools.count(1)
    register_optimizer_step_pre_hook(lambda *_: os.kill(os.getpid(), signal.SIGTERM) if next(updates) == 5 else None)
    train("terminated")
"""


def launch_two(folder):
    """Start script.py twice as torchrun does. torchrun itself would listen on every interface, not only loopback."""
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    store = torch.distributed.TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=listener.detach())
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(store.port), "WORLD_SIZE": "2", "GLOO_SOCKET_IFNAME": "lo"}
    shared |= {"TORCHELASTIC_USE_AGENT_STORE": "True", "TORCHELASTIC_RESTART_COUNT": "0"}
    environments = (os.environ | shared | {"RANK": rank, "LOCAL_RANK": rank} for rank in "01")
    processes = [subprocess.Popen([sys.executable, "script.py"], cwd=folder, env=env) for env in environments]
    try:
        assert [process.wait(250) for process in processes] == [-signal.SIGTERM] * 2
    finally:
        for process in processes:
            process.kill()


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_two_processes_train_as_one_and_a_run_resumes_at_another_world_size(tmp_path):
    script = {"__name__": "script"}
    exec(SCRIPT, script)
    train = script["train"]
    one = train(tmp_path / "one")
    assert train(tmp_path / "one-then-two", stop_after=4).status == "stopped"

    (tmp_path / "script.py").write_text(SCRIPT)
    launch_two(tmp_path)
    for rank in (0, 1):
        *statuses, refusal, divergence, wait = json.loads((tmp_path / f"rank-{rank}.json").read_text())
        assert statuses == ["finished", "finished", "stopped"] and "seed: was 0, now 1" in refusal
        assert "the updated weights are not finite" in divergence and wait == "waited"
    assert wb.open_run(tmp_path / "two-then-one").steps_done == 3
    train(tmp_path / "two-then-one")
    terminated = wb.open_run(tmp_path / "terminated")  # in the middle of its fifth step, as a scheduler would
    assert (terminated.status, terminated.checkpoints[-1]) == ("interrupted", 5)
    train(terminated.path)

    expected = one.metrics.drop(columns=["seconds", "tokens_per_second"])
    for name in ("two", "one-then-two", "two-then-one", "terminated", "cramped"):
        run = wb.open_run(tmp_path / name)
        np.testing.assert_allclose(run.metrics[expected.columns], expected, rtol=1e-4)
        np.testing.assert_allclose(run.row_losses, one.row_losses, rtol=1e-4)  # so each row is the same row
        torch.testing.assert_close(wb.load_model(run).state_dict(), wb.load_model(one).state_dict(), atol=1e-3, rtol=0)


# Runs before the README's example. A build takes a moment, and the ranks might miss each other.
# So each build lasts until both have asked for its store.
MEETING = """
import os, pathlib, time
import mypkg.tokens.store.build as build

def note(event, path):
    pathlib.Path(f"{event}-{path.name}-{os.environ['RANK']}").touch()

def asking(path, describe, recipe_for=build.recipe_for):
    note("asked", path)
    return recipe_for(path, describe)

def finishing(journal, *others, finish=build._finish):
    note("built", journal.folder)
    while len(list(pathlib.Path().glob(f"asked-{journal.folder.name}-*"))) < 2:
        time.sleep(0.05)
    time.sleep(1)
    finish(journal, *others)

build.recipe_for = asking
build._finish = finishing
"""
# torchrun looks up the name of its machine. This one is in /etc/hosts.
AS_LOCALHOST = "import os, socket, sys; socket.sethostname('localhost'); os.execv(sys.argv[1], sys.argv[1:])"


def torchrun(folder, environment):
    """Call this only in a network of its own, since torchrun listens on every interface. All its ports are free."""
    command = ["unshare", "--uts", sys.executable, "-c", AS_LOCALHOST, Path(sys.executable).with_name("torchrun")]
    command += ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", "29500", "script.py"]
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True, timeout=400
    )


def test_the_readmes_example_runs_under_torchrun_from_fresh_folders(tmp_path):
    if not is_possible():
        missing("torchrun is started only in a network namespace, and `unshare -rn` does not work here")
    readme = (ROOT / "README.md").read_text()
    example = re.findall(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    (tmp_path / "script.py").write_text(MEETING + example)
    environment = {"WORKBENCH_CACHE": os.environ["WORKBENCH_CACHE"], "GLOO_SOCKET_IFNAME": "lo"}
    with isolated() as inside:
        ended = inside.call(torchrun, tmp_path, environment)
    assert ended.returncode == 0, ended.stderr

    for name in ("code", "val"):
        assert len(list(tmp_path.glob(f"built-{name}-*"))) == 1
    assert sorted(os.listdir(tmp_path / "stores")) == ["code", "val"]
    run = wb.open_run(tmp_path / "runs/fim")
    assert run.status == "finished"
    origin = run.batches.trace(step=12, row=3, pos=17)
    assert ended.stdout.count(repr(origin)) == 2
