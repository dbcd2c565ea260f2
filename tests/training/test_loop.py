import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pydoc_data.topics import topics
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import mypkg as wb
from mypkg.core.results import locked
from mypkg.runs.run import checkpoint_path
from mypkg.runs.status import running
from mypkg.training import loop

pytestmark = pytest.mark.filterwarnings("ignore:.*special token:mypkg.core.errors.WorkbenchWarning")

TINY = wb.ModelConfig(layers=1, width=16, heads=2)
PARAGRAPHS = [" ".join(text.split()) for text in topics["specialnames"].split("\n\n") if len(text) > 150]


def in_memory(texts, name="text"):
    tok = wb.load_tokenizer("bytes")
    return wb.TokenStore.from_ids([[*tok.encode(text), tok.eos_id] for text in texts], tokenizer=tok, name=name)


@pytest.fixture(scope="module")
def batches():
    return wb.Batches(in_memory(PARAGRAPHS[3:]), seq_len=32, batch_size=4)


@pytest.fixture(scope="module")
def settings():
    return {"steps": 10, "model": TINY, "val": in_memory(PARAGRAPHS[:3], "val"), "val_bytes": 200, "eval_every": 4}


@pytest.fixture(scope="module")
def unbroken(batches, settings, tmp_path_factory):
    return wb.train(batches, tmp_path_factory.mktemp("runs") / "unbroken", **settings)


def with_dropout(vocab_size):
    return nn.Sequential(nn.Embedding(vocab_size, 8), nn.Dropout(0.3), nn.Linear(8, vocab_size))


def stop_at(step, path):
    def callback(metrics):
        if metrics["step"] == step:
            wb.open_run(path).stop()

    return callback


def assert_identical(run, other, model=None):
    clocks = ["seconds", "tokens_per_second"]
    assert run.status == other.status == "finished"
    assert run.metrics.drop(columns=clocks).equals(other.metrics.drop(columns=clocks))
    assert run.gradients.equals(other.gradients) and np.array_equal(run.row_losses, other.row_losses)
    weights = (wb.load_model(one, model=model).state_dict() for one in (run, other))
    torch.testing.assert_close(*weights, rtol=0, atol=0)


def cut(path, size):
    os.truncate(path, path.stat().st_size - size)


# What is computed and logged


def test_the_loop_equals_a_plain_torch_loop(batches, tmp_path):
    config = wb.ModelConfig(layers=1, width=16, heads=2, style="classic")
    schedule = wb.Cosine(0.01, warmup=2, total=6)
    run = wb.train(batches, tmp_path, steps=6, model=config, optimizer="adamw", schedule=schedule, seed=3, clip=0.5)
    model = wb.Transformer(config.fitted(batches.vocab_size, 32), seed=3)
    optimizer = wb.adamw(model)
    metrics = run.metrics
    gradients = run.gradients.set_index(["step", "layer"])
    for step in range(6):
        batch = batches[step].map(torch.from_numpy)
        optimizer.zero_grad()
        losses = F.cross_entropy(model(batch.inputs).transpose(1, 2), batch.targets, reduction="none")
        losses.mean().backward()
        up = model.blocks[0].up.weight.grad.abs()
        np.testing.assert_allclose(gradients.loc[step, "blocks.0.up.weight"], [up.mean(), up.max(), up.norm()], 1e-3)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for group in optimizer.param_groups:
            group["lr"] = schedule(step)
        optimizer.step()
        expected = [losses.mean().item(), schedule(step), norm, 128 * (step + 1)]
        np.testing.assert_allclose(metrics.loc[step, ["loss", "lr", "grad_norm", "tokens"]], expected, 1e-4)
        np.testing.assert_allclose(run.row_losses[step], losses.detach().mean(1), 1e-4)
    assert metrics["grad_norm"].min() > 0.5


def test_held_out_scores_fall_and_come_at_the_interval_and_the_end(unbroken):
    scores = unbroken.metrics.set_index("step")["val_bits_per_byte"].dropna()
    assert scores.index.tolist() == [3, 7, 9] and scores.is_monotonic_decreasing and scores[3] < 8


@pytest.mark.parametrize("objective", ["MLM", "FIM", "SpanCorruption", "PrefixLM", "UL2"])
def test_every_objective_learns_and_accumulates_to_the_same_losses(batches, tmp_path, objective):
    batches = batches.replace(objective=getattr(wb, objective)(), seq_len=48, packing="documents")
    whole, parts = (
        wb.train(batches, tmp_path / str(size), steps=8, model=TINY, micro_batch_size=size) for size in (None, 3)
    )
    np.testing.assert_allclose(whole.metrics[["loss", "grad_norm"]], parts.metrics[["loss", "grad_norm"]], 1e-3)
    assert whole.metrics["scored"].tolist() == [(batches[step].targets != -100).sum() for step in range(8)]
    assert whole.metrics["loss"].iloc[-1] < whole.metrics["loss"][0] == pytest.approx(math.log(batches.vocab_size))


def test_losses_per_source_and_denoiser_weigh_the_logged_rows_by_their_tokens(tmp_path):
    mix = wb.Mix({"prose": in_memory(PARAGRAPHS[:9]), "digits": in_memory(["0123456789" * 300])})
    run = wb.train(wb.Batches(mix, wb.UL2(), seq_len=48, batch_size=8), tmp_path, steps=4, model=TINY)
    rows = wb.open_run(tmp_path).rows(3)
    logged = run.metrics.iloc[3]
    for column in ("source", "variant"):
        assert rows[column].nunique() > 1
        for name, group in rows.groupby(column):
            assert logged[f"loss/{column}/{name}"] == pytest.approx(np.average(group["loss"], weights=group["scored"]))
    assert logged["loss"] == pytest.approx(np.average(rows["loss"], weights=rows["scored"]))


def test_a_schedule_sets_the_first_group_and_the_others_keep_their_ratio(batches, tmp_path):
    built = []
    rates = []

    def sgd(model):
        built.append(torch.optim.SGD([{"params": model[0].parameters()}, {"params": model[2].weight, "lr": 6}], lr=2))
        return built[0]

    def note(metrics):
        rates.append((metrics["lr"], *(group["lr"] for group in built[0].param_groups)))

    options = {"optimizer": sgd, "schedule": lambda step: step / 4, "callback": note}
    wb.train(batches, tmp_path, steps=3, model=with_dropout, **options)
    assert rates == [(0, 0, 0), (0.25, 0.25, 0.75), (0.5, 0.5, 1.5)]


def test_a_schedule_that_ends_before_the_run_is_pointed_out(batches, tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="last 2 steps are at its floor"):
        wb.train(batches, tmp_path, steps=4, model=TINY, schedule=wb.Cosine(0.01, total=2))


def test_settings_that_would_quietly_learn_little_are_pointed_out(batches, tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="suits AdamW"):
        wb.train(batches, tmp_path / "slow", steps=1, model=TINY, schedule=wb.Constant(6e-4))
    with pytest.warns(wb.WorkbenchWarning, match="16-bit weights"):
        wb.train(batches, tmp_path / "half", steps=1, model=with_dropout(batches.vocab_size).bfloat16())


@pytest.mark.parametrize("optimizer", ["muon", "adamw"])
def test_sparse_gradients_train_as_dense_ones_do(batches, tmp_path, optimizer):
    def losses(sparse):
        def model(vocab_size):
            return nn.Sequential(nn.Embedding(vocab_size, 8, sparse=sparse), nn.Linear(8, vocab_size))

        return wb.train(batches, tmp_path / str(sparse), steps=3, model=model, optimizer=optimizer).metrics["loss"]

    np.testing.assert_allclose(losses(True), losses(False), 1e-6)


def test_bfloat16_stays_close_to_float32(batches, settings, unbroken, tmp_path):
    losses = wb.train(batches, tmp_path, **settings, precision="bfloat16").metrics["loss"]
    assert 0 < (losses - unbroken.metrics["loss"]).abs().max() < 0.05


def test_a_compiled_model_is_one_graph_and_its_checkpoints_load(batches, settings, unbroken, tmp_path, monkeypatch):
    graphs = []
    compile_ = torch.compile

    def backend(graph, example):  # stands in for inductor, whose C++ build takes a minute
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", lambda function, **options: compile_(function, backend=backend))
    assert_identical(wb.train(batches, tmp_path, **settings, compile=True), unbroken)
    assert len(graphs) == 1


def test_a_batch_with_nothing_to_score_makes_no_update_and_is_no_divergence(tmp_path):
    tok = wb.load_tokenizer("bytes")
    batches = wb.Batches(wb.TokenStore.from_ids([[tok.eos_id]] * 99, tokenizer=tok), wb.MLM(), seq_len=8, batch_size=2)
    run = wb.train(batches, tmp_path, steps=2, model=TINY, optimizer="adamw")
    assert run.status == "finished" and run.metrics["loss"].isna().all() and not run.metrics["scored"].any()
    assert torch.equal(wb.load_model(run).tokens.weight, wb.load_model(run, checkpoint=0).tokens.weight)


def test_the_callers_random_state_and_module_are_left_alone(batches, settings, tmp_path):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()

    module = with_dropout(batches.vocab_size)
    weights = module[0].weight.clone()
    before = states()
    for name, model in {"ours": TINY, "builder": with_dropout, "module": module}.items():
        with torch.no_grad():
            wb.load_model(wb.train(batches, tmp_path / name, **settings | {"model": model}), model=model)
    assert states() == before and torch.equal(module[0].weight, weights)


@pytest.mark.parametrize(("name", "objective"), [("GPT2LMHeadModel", "UL2"), ("BertForMaskedLM", "MLM")])
def test_models_of_transformers_train_and_load_again_from_the_folder_alone(batches, tmp_path, name, objective):
    import transformers

    batches = batches.replace(objective=getattr(wb, objective)())
    cls = getattr(transformers, name)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = cls(cls.config_class(vocab_size=batches.vocab_size, bos_token_id=0, eos_token_id=0, **sizes))
    for _ in range(2):
        run = wb.train(batches, tmp_path, steps=10, model=model, schedule=wb.Constant(0.02))
    assert type(wb.load_model(tmp_path)) is cls
    assert wb.explain_step(run, 0).losses.sum() < 0.9 * wb.explain_step(run, 0, checkpoint=0).losses.sum()


# Resuming


@pytest.mark.parametrize(
    ("model", "optimizer"),
    [(TINY, "adamw"), (with_dropout, "muon"), (with_dropout, lambda model: torch.optim.RMSprop(model.parameters()))],
)
def test_a_stopped_run_ends_bit_for_bit_as_an_unbroken_one(batches, settings, tmp_path, model, optimizer):
    settings = settings | {"model": model, "optimizer": optimizer}
    path = tmp_path / "broken"
    stopped = wb.train(batches, path, **settings, callback=stop_at(4, path))
    assert (stopped.status, stopped.steps_done, stopped.checkpoints[-1]) == ("stopped", 5, 5)
    seen = []
    resumed = wb.train(batches, path, **settings, callback=lambda metrics: seen.append(metrics["step"]))
    assert seen == [5, 6, 7, 8, 9]
    assert_identical(resumed, wb.train(batches, tmp_path / "whole", **settings), model)


def test_ctrl_c_inside_a_step_finishes_it_and_saves(batches, settings, unbroken, tmp_path, request):
    # A shell starts its background jobs with SIGINT ignored.
    updates = []
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))

    def interrupt(*_):
        updates.append(1)
        if len(updates) == 4:  # an evaluation is due after this step
            signal.raise_signal(signal.SIGINT)

    from torch.optim.optimizer import register_optimizer_step_pre_hook

    with register_optimizer_step_pre_hook(interrupt), pytest.raises(KeyboardInterrupt):
        wb.train(batches, tmp_path, **settings)
    run = wb.open_run(tmp_path)
    assert (run.status, run.checkpoints[-1]) == ("interrupted", 4) and "val_loss" not in run.metrics
    assert_identical(wb.train(batches, tmp_path, **settings), unbroken)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-9] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "cut checkpoint": lambda folder: cut(checkpoint_path(folder, 10), 7),
    "flipped bit": lambda folder: flip_a_bit(checkpoint_path(folder, 10)),
    "every checkpoint empty": lambda folder: [file.write_bytes(b"") for file in folder.glob("checkpoints/*")],
    "cut metrics": lambda folder: cut(folder / "metrics.jsonl", 700),
    "zeros in metrics": lambda folder: (folder / "metrics.jsonl").write_bytes(bytes(9000)),
    "cut scores": lambda folder: cut(folder / "scores.jsonl", 3),
    "cut rows": lambda folder: cut(folder / "rows.f32", 3),
    "no gradients": lambda folder: (folder / "gradients.f32").unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_falls_back_to_the_last_good_state(batches, settings, unbroken, tmp_path, damage):
    folder = shutil.copytree(unbroken.path, tmp_path / "run")
    DAMAGE[damage](folder)
    run = wb.open_run(folder)
    assert len(run.metrics) <= 10 and len(run.spikes()) <= 10
    with pytest.warns(wb.WorkbenchWarning, match="Going back"):
        assert_identical(wb.train(batches, folder, **settings), unbroken)


def test_loading_passes_over_a_damaged_checkpoint_unless_it_was_asked_for(unbroken, tmp_path):
    folder = shutil.copytree(unbroken.path, tmp_path / "run")
    cut(checkpoint_path(folder, 10), 1)
    with pytest.warns(wb.WorkbenchWarning, match="step_00000010"):
        assert torch.equal(wb.load_model(folder).head.weight, wb.load_model(unbroken, checkpoint=8).head.weight)
    with pytest.raises(wb.WorkbenchError, match="damaged"):
        wb.load_model(folder, checkpoint=10)
    with pytest.raises(wb.WorkbenchError, match=r"one of \[0, 2, 4, 6, 8, 10\]"):
        wb.load_model(folder, checkpoint=3)


def test_checkpoints_are_plain_safetensors_that_the_runs_readers_may_read(unbroken):
    from safetensors.torch import load_file

    path = checkpoint_path(unbroken.path, 10)
    assert torch.equal(load_file(path)["model/head.weight"], wb.load_model(unbroken).head.weight)
    assert path.stat().st_mode == (unbroken.path / "metrics.jsonl").stat().st_mode


def test_milestones_and_the_newest_checkpoints_are_kept(batches, tmp_path):
    options = {"checkpoint_every": 1, "keep_checkpoints": 3, "callback": stop_at(14, tmp_path)}
    assert wb.train(batches, tmp_path, steps=25, model=TINY, **options).checkpoints == [0, 5, 10, 13, 14, 15]


def test_a_finished_run_is_returned_without_training(batches, settings, unbroken):
    assert wb.train(batches, unbroken.path, **settings, callback=pytest.fail, micro_batch_size=1) == unbroken


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        ({"steps": 11}, "steps: was 10, now 11"),
        ({"seed": 1}, "seed: was 0, now 1"),
        ({"model": wb.ModelConfig(layers=2, width=16, heads=2)}, "model.config.layers: was 1, now 2"),
        ({"schedule": lambda step: 0.01}, "schedule: was"),
        ({"optimizer": "adamw"}, 'now "adamw"'),
        ({"clip": None}, "clip: was 1.0"),
        ({"val_bytes": 300}, "val"),
    ],
)
def test_a_changed_recipe_is_refused_with_its_difference(batches, settings, unbroken, change, shown):
    with pytest.raises(wb.WorkbenchError, match="overwrite=True") as caught:
        wb.train(batches, unbroken.path, **settings | change)
    assert shown in str(caught.value) and unbroken.status == "finished"


def test_overwriting_starts_again_but_not_for_a_faulty_call(batches, settings, unbroken, tmp_path):
    folder = shutil.copytree(unbroken.path, tmp_path / "run")
    other = batches.replace(seed=1)
    with pytest.raises(wb.WorkbenchError, match="seed"):
        wb.train(other, folder, **settings)
    with pytest.raises(wb.WorkbenchError, match="torch optimizer"):
        wb.train(other, folder, steps=3, model=TINY, optimizer=lambda model: None, overwrite=True)
    assert wb.open_run(folder).steps_done == 10
    run = wb.train(other, folder, steps=3, model=TINY, overwrite=True)
    assert (run.steps_done, run.checkpoints[-1], run.batches.seed) == (3, 3, 1) and "val_loss" not in run.metrics


def test_an_overwritten_run_is_kept_until_the_new_one_has_finished(batches, unbroken, tmp_path):
    folder = shutil.copytree(unbroken.path, tmp_path / "run")
    old = wb.open_run(folder)
    settings = {"steps": 3, "model": TINY}
    with pytest.warns(wb.WorkbenchWarning, match="replaced-1"), pytest.raises(wb.WorkbenchError, match="rate at step"):
        wb.train(batches, folder, **settings, schedule=lambda step: -1, overwrite=True)
    for _ in range(2):
        with pytest.warns(wb.WorkbenchWarning, match="replaced-1"):
            wb.train(batches, folder, **settings, callback=stop_at(1, folder), overwrite=True)
    kept = wb.open_run(tmp_path / ".run.replaced-1")
    assert_identical(kept, unbroken)
    assert len(kept.rows(9)) == 4 and wb.open_run(tmp_path / ".run.replaced-2").steps_done == 2
    for stale in (lambda: old.metrics, lambda: wb.load_model(old)):
        with pytest.raises(wb.WorkbenchError, match="now holds another run"):
            stale()
    run = wb.train(batches, folder, **settings)
    assert run.status == "finished" and os.listdir(tmp_path) == ["run"]
    with pytest.raises(wb.WorkbenchError, match="lies inside"):  # the run holds the only copy of a store in memory
        wb.train(run.batches, folder, **settings, overwrite=True)


def test_a_call_that_failed_before_its_first_step_can_be_corrected_in_place(batches, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="rate at step 0"):
        wb.train(batches, tmp_path / "run", steps=2, model=TINY, schedule=lambda step: -1)
    assert wb.train(batches, tmp_path / "run", steps=2, model=TINY).status == "finished"


def test_code_that_cannot_be_fingerprinted_resumes_only_with_a_version(batches, tmp_path):
    lock = threading.Lock()
    options = {"steps": 2, "model": TINY, "schedule": lambda step: 0.0 if lock.locked() else 0.01}
    wb.train(batches, tmp_path / "a", **options)
    with pytest.raises(wb.WorkbenchError, match="version="):
        wb.train(batches, tmp_path / "a", **options)
    wb.train(batches, tmp_path / "b", **options, version=1)
    assert wb.train(batches, tmp_path / "b", **options, version=1, callback=pytest.fail).status == "finished"


# Faults


@pytest.mark.parametrize("bad_step", [4, 5, 9])
def test_a_loss_that_is_not_finite_stops_with_its_step_and_a_good_checkpoint(batches, tmp_path, bad_step):
    def schedule(step):
        return 1e38 if step == bad_step - 1 else 0.01

    with pytest.raises(wb.WorkbenchError, match=f"diverged at step {bad_step}") as caught:
        wb.train(batches, tmp_path, steps=10, model=with_dropout, schedule=schedule)
    run = wb.open_run(tmp_path)
    assert run.status == "diverged" and run.spikes()["step"][0] == run.metrics["step"].max() == bad_step
    assert f"checkpoint, {run.checkpoints[-1]}," in str(caught.value) and bad_step - 2 <= run.checkpoints[-1] < bad_step
    assert np.isfinite(wb.explain_step(run, bad_step, model=with_dropout).losses).all()


def test_weights_that_the_last_update_spoils_do_not_pass_for_a_finished_run(batches, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="updated weights are not finite"):
        wb.train(batches, tmp_path, steps=2, model=with_dropout, schedule=lambda step: 1e300 if step else 0.01)
    assert wb.open_run(tmp_path).checkpoints == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 0}, "steps must be"),
        ({"model": "huge"}, "'nano'"),
        ({"model": 3}, "model must be"),
        ({"model": lambda width, depth: None}, "may need only vocab_size"),
        ({"model": lambda: nn.Embedding(300, 100)}, "100 logits"),
        ({"model": wb.ModelConfig(vocab_size=100)}, "vocab_size is 100"),
        ({"optimizer": "sgd"}, "optimizer must be"),
        ({"optimizer": lambda model: wb.adamw(nn.Linear(1, 1))}, "another model"),
        ({"optimizer": torch.optim.AdamW}, "optimizer must be"),
        ({"schedule": 0.01}, "wb.Constant"),
        ({"schedule": wb.Cosine}, "wb.Constant"),
        ({"clip": 0}, "clip=None"),
        ({"precision": "fp16"}, "precision must be"),
        ({"micro_batch_size": 0}, "micro_batch_size must be"),
        ({"callback": "wandb"}, "callback must be"),
    ],
)
def test_bad_arguments_are_named_and_leave_no_run(batches, tmp_path, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.train(batches, tmp_path / "run", **{"steps": 2, "model": TINY} | options)
    assert not (tmp_path / "run").exists()


def test_a_folder_of_other_files_is_never_overwritten(batches, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(wb.WorkbenchError, match="left alone"):
        wb.train(batches, tmp_path, steps=2, model=TINY, overwrite=True)
    assert os.listdir(tmp_path) == ["notes.txt"]


# In the background


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_background_run_stops_survives_a_kill_and_ends_as_an_unbroken_one(batches, settings, tmp_path):
    path = tmp_path / "run"
    gate = str(tmp_path / "gate")
    seen = []

    def schedule(step):
        while step == 2 and os.environ.get("FATE") == "waits" and not os.path.exists(gate):
            time.sleep(0.01)
        if step == 7 and os.environ.get("FATE") == "is killed":
            os.kill(os.getpid(), signal.SIGKILL)
        return 0.01

    def launch(fate):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("FATE", fate)
            return wb.train(batches, path, **settings, background=True, callback=seen.append)

    settings = settings | {"model": with_dropout, "schedule": schedule, "version": 1}
    run = launch("waits")
    assert run.status == "running"
    run.stop()  # while the child is still starting
    assert run.wait(60).status == "stopped" and not seen

    run = launch("waits")
    until(lambda: len(seen) == 2)
    assert launch("waits") == run
    with pytest.raises(wb.WorkbenchError, match="Another process"):
        wb.train(batches, path, **settings)
    with pytest.raises(wb.WorkbenchError, match="still running"):
        run.wait(timeout=0)
    run.stop()
    open(gate, "w").close()
    assert run.wait(60).status == "stopped" and run.steps_done == run.checkpoints[-1] == len(seen) <= 3

    with pytest.raises(wb.WorkbenchError, match="ended with code -9"):
        launch("is killed").wait(120)
    assert (run.steps_done, run.checkpoints[-1]) == (7, 6) and [one["step"] for one in seen] == list(range(7))
    whole = wb.train(batches, tmp_path / "whole", **settings)
    assert_identical(wb.train(batches, path, **settings), whole, with_dropout)


def test_a_call_on_a_run_that_is_stopping_waits_for_it_and_resumes(batches, settings, tmp_path, monkeypatch):
    path = tmp_path / "run"
    run = wb.train(batches, path, **settings, callback=lambda record: wb.open_run(path).stop())
    with ExitStack() as locks:  # as the call that started a background run has left them
        locks.enter_context(locked(path))
        locks.enter_context(running(path))
        card = run._repr_html_()
        run.stop()
        clock = SimpleNamespace(sleep=lambda seconds: locks.close())  # the run ends once the call waits for it
        monkeypatch.setattr(loop, "time", clock)
        resumed = wb.train(batches, path, **settings, background=True)
    assert resumed.wait(120).status == "finished"
    assert "steps when this was shown" in card and "not updated" in card and "running" not in card
    assert "not updated" not in resumed._repr_html_()


# Reading a run


def test_a_run_moves_with_its_stores_and_is_read_without_torch(tmp_path):
    store = wb.tokenize(wb.Corpus.from_texts(PARAGRAPHS[:9]), wb.load_tokenizer("bytes"), tmp_path / "old/store")
    run = wb.train(wb.Batches(store, seq_len=32, batch_size=4), tmp_path / "old/run", steps=3, model=TINY)
    expected = [run.metrics["loss"].tolist(), run.batches.trace(2, 1, 5).text, False]
    assert all(str(tmp_path) not in file.read_text() for file in run.path.glob("*.json*"))
    (tmp_path / "old").rename(tmp_path / "new")
    script = (
        "import json, sys, mypkg as wb; run = wb.open_run(sys.argv[1]); run._repr_html_(), run.spikes(), run.rows(1);"
        "print(json.dumps([run.metrics['loss'].tolist(), run.batches.trace(2, 1, 5).text, 'torch' in sys.modules]))"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", script, tmp_path / "new/run"])) == expected


# What torch's kernels expect


def transposed(vocab_size):
    model = nn.Sequential(nn.Embedding(vocab_size, 8), nn.Linear(8, vocab_size))
    model[1].weight = nn.Parameter(torch.randn(8, vocab_size).T)
    return model


def test_a_fused_optimizer_resumes_exactly_with_weights_that_are_not_contiguous(batches, tmp_path):
    options = {"steps": 4, "model": transposed}
    path = tmp_path / "resumed"
    assert wb.train(batches, path, callback=stop_at(1, path), **options).status == "stopped"
    assert_identical(wb.train(batches, path, **options), wb.train(batches, tmp_path / "whole", **options), transposed)
