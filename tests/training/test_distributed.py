import json
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import mypkg as wb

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

if __name__ == "__main__":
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
    for name in ("two", "one-then-two", "two-then-one", "terminated"):
        run = wb.open_run(tmp_path / name)
        np.testing.assert_allclose(run.metrics[expected.columns], expected, rtol=1e-4)
        np.testing.assert_allclose(run.row_losses, one.row_losses, rtol=1e-4)  # so each row is the same row
        torch.testing.assert_close(wb.load_model(run).state_dict(), wb.load_model(one).state_dict(), atol=1e-3, rtol=0)
