import os
import random
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import mypkg as wb

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")
BYTES = wb.load_tokenizer("bytes")
TINY = wb.ModelConfig(layers=1, width=16, heads=2)
SUMS = [f"{a} plus {b} is the same as {b} plus {a}" for a in range(12) for b in range(12)]
VAL = wb.Corpus.from_texts(SUMS[:12])


def batches_of(texts=SUMS[12:], tokenizer=BYTES, **options):
    store = wb.TokenStore.from_ids([[*tokenizer.encode(text), tokenizer.eos_id] for text in texts], tokenizer)
    return wb.Batches(store, **{"seq_len": 24, "batch_size": 4} | options)


def ablate(variants, path, **options):
    return wb.ablate(variants, path, **{"steps": 4, "val": VAL, "seeds": 2, "model": TINY, "eval_every": 0} | options)


def test_it_finds_scrambled_words_in_real_text_and_not_a_harmless_change(shared_data, tmp_path):
    rest, held_out = wb.read(shared_data / "corpora" / "books.jsonl.zst").take(120).split(0.1)
    texts = [" ".join(document.text.split()) for document in rest]
    chance = random.Random(0)
    tokenizer = wb.train_tokenizer([rest], vocab_size=1024)
    corpora = {
        "clean": texts,
        "scrambled": [" ".join(chance.sample(text.split(), len(text.split()))) for text in texts],
        "reordered": texts[::-1],
    }
    variants = {name: batches_of(each, tokenizer, seq_len=32, batch_size=16) for name, each in corpora.items()}
    val = held_out.map(lambda document: " ".join(document.text.split()))
    model = wb.ModelConfig(layers=1, width=32, heads=2)
    study = ablate(variants, tmp_path / "study", steps=60, seeds=3, val=val, model=model, val_bytes=20_000)
    harm = study.verdict("clean", "scrambled")
    assert harm.winner == "clean" and 0 < harm.interval[0] < harm.difference < harm.interval[1]
    assert study.verdict("clean", "reordered").winner is None
    assert "no detectable difference" in study.table().loc["reordered", "verdict"]


def test_a_new_variant_or_seed_trains_only_what_is_new(tmp_path):
    steps = []
    variants = {"a": batches_of(), "b": batches_of(order="sequential")}
    first = ablate(variants, tmp_path / "study", callback=steps.append).scores().values
    assert len(steps) == 4 * 4
    variants["longer"] = {"batches": batches_of(seq_len=16, batch_size=3), "schedule": wb.Constant(0.01)}
    study = ablate(variants, tmp_path / "study", seeds=3, callback=steps.append)
    assert len(steps) == 6 * 4 + 3 * 8  # half the positions in a step, so twice the steps
    assert all(first[name].items() < study.scores().values[name].items() for name in "ab")
    assert {run.metrics["tokens"].iloc[-1] for runs in study.runs.values() for run in runs.values()} == {
        study.positions
    }


def test_an_interrupted_study_can_be_read_and_ends_as_an_unbroken_one(tmp_path):
    seen = []
    variants = {"a": batches_of(), "b": batches_of(order="sequential")}

    def interrupt(record):
        seen.append(record)
        if len(seen) == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ablate(variants, tmp_path / "cut", callback=interrupt)
    partial = wb.open_study(tmp_path / "cut")
    assert partial.table()["seeds"].tolist() == [1, 1] and partial.verdict("a", "b").winner is None
    assert ablate(variants, tmp_path / "cut").table().equals(ablate(variants, tmp_path / "whole").table())


def test_a_seed_sets_data_order_and_weights_and_pairs_them_across_variants(tmp_path):
    frozen = {"batches": batches_of(objective=wb.UL2()), "schedule": wb.Constant(1e-30), "optimizer": "muon"}
    study = ablate({"causal": frozen | {"batches": batches_of()}, "ul2": frozen}, tmp_path / "study", seeds=[3, 7])
    weights = {
        (n, s): wb.load_model(run).blocks[0].up.weight for n, runs in study.runs.items() for s, run in runs.items()
    }
    assert torch.equal(weights["causal", 3], weights["ul2", 3])
    assert not torch.equal(weights["causal", 3], weights["causal", 7])
    assert not np.array_equal(*(run.batches[0].inputs for run in study.runs["causal"].values()))
    assert study.table().attrs["metric"] == "continuation_bits_per_byte"
    with pytest.raises(wb.WorkbenchError, match="different objectives"):
        study.verdict("causal", "ul2", metric="loss")


def test_tokenizers_are_compared_on_the_same_bytes_of_each_named_set(tmp_path):
    bpe = wb.train_tokenizer([wb.Corpus.from_texts(SUMS)], vocab_size=410)
    val = {"sums": batches_of(SUMS[:12]).data, "other": wb.Corpus.from_texts(["Ünïcode text, unlike the rest. " * 9])}
    study = ablate(
        {"bytes": batches_of(), "bpe": batches_of(tokenizer=bpe)}, tmp_path / "study", val=val, val_bytes=200
    )
    ours, theirs = (runs[0].recipe["val"]["sets"]["sums"] for runs in study.runs.values())
    assert ours["text"] == theirs["text"] and ours["tokens"] > 2 * theirs["tokens"]
    assert study.table().attrs["metric"] == "bits_per_byte" and "3 comparisons" in repr(study)
    last = study.runs["bpe"][1].metrics.iloc[-1]
    assert study.scores("bits_per_byte/other").values["bpe"][1] == last["final_bits_per_byte/other"]
    with pytest.raises(wb.WorkbenchError, match="different tokenizers"):
        study.table("loss")


def test_a_changed_variant_is_reported_before_anything_new_is_trained(tmp_path):
    before = ablate({"a": batches_of()}, tmp_path / "study", seeds=1).table()
    changed = {"new": batches_of(), "a": batches_of(order="sequential")}
    with pytest.raises(wb.WorkbenchError, match=r"(?s)order.*new name.*overwrite=True"):
        ablate(changed, tmp_path / "study", seeds=1)
    assert not (tmp_path / "study" / "new").exists() and wb.open_study(tmp_path / "study").table().equals(before)
    study = ablate(changed, tmp_path / "study", seeds=1, overwrite=True)
    assert study.runs["a"][0].batches.order == "sequential"


def test_an_overwrite_that_was_cut_short_keeps_what_fits_and_replaces_what_changed(tmp_path):
    steps = []
    variants = {"a": batches_of(), "b": batches_of(order="sequential")}

    def interrupt(record):
        steps.append(record)
        if len(steps) == 6:
            raise KeyboardInterrupt

    ablate({"old": batches_of()}, tmp_path / "study", seeds=1)
    with pytest.raises(KeyboardInterrupt):
        ablate(variants, tmp_path / "study", seeds=1, overwrite=True, callback=interrupt)
    assert wb.open_study(tmp_path / "study").variants == ("old",)
    variants["b"] = {"batches": batches_of(), "clip": None}
    study = ablate(variants, tmp_path / "study", seeds=1, overwrite=True, callback=steps.append)
    assert len(steps) == 6 + 4 and study.runs["b"][0].recipe["clip"] is None


def test_overwriting_never_removes_a_store_that_the_study_reads(tmp_path):
    ablate({"a": batches_of()}, tmp_path / "study", seeds=1)
    inside = wb.tokenize(VAL, BYTES, tmp_path / "study" / "val")
    study = ablate({"a": batches_of()}, tmp_path / "study", seeds=1, val=inside, overwrite=True)
    assert wb.open_tokens(inside.path).n_tokens == inside.n_tokens
    with pytest.raises(wb.WorkbenchError, match="lies inside"):  # the run holds the only copy of a store in memory
        ablate({"a": study.runs["a"][0].batches}, tmp_path / "study", seeds=1, overwrite=True)


def test_overwriting_spares_folders_that_the_user_made_at_any_depth_and_at_any_time(tmp_path):
    study = tmp_path / "study"
    ablate({"Dropped since": batches_of()}, study, seeds=1)
    ablate({"a": batches_of()}, study, seeds=1)
    mine = ["plots", "a/plots", "a/seed-0/plots", "a/seed-0/checkpoints/best"]
    for name in mine:
        (study / name).mkdir()
    shutil.copytree(study / "a", study / "a-copy")

    def add_late(_):
        os.makedirs(study / "late", exist_ok=True)

    assert ablate({"b": batches_of()}, study, seeds=1, overwrite=True, callback=add_late).variants == ("b",)
    assert all((study / name).is_dir() for name in [*mine, "late"])
    assert wb.open_run(study / "a-copy/seed-0").status == "finished"
    assert {entry.name for entry in study.iterdir() if entry.is_dir()} == {"a", "a-copy", "b", "late", "plots"}
    assert not any(file.is_file() for file in (study / "a").rglob("*"))


def test_a_shared_schedule_that_cannot_fit_and_a_fixed_module_warn(tmp_path):
    variants = {"a": batches_of(), "large": batches_of(batch_size=8)}
    with pytest.warns(wb.WorkbenchWarning) as caught:
        model = torch.nn.Embedding(257, 257)
        schedule = wb.Cosine(0.01, total=4)
        ablate(variants, tmp_path / "study", seeds=1, model=model, schedule=schedule)
    said = " ".join(str(each.message) for each in caught)
    assert "variants of 2 and 4 steps" in said and "weights of one module" in said


def test_a_variant_that_diverges_is_reported_and_the_rest_carry_on(tmp_path):
    wild = {"batches": batches_of(), "schedule": wb.Constant(1e30), "optimizer": "adamw"}
    for _ in range(2):
        study = ablate({"a": batches_of(), "wild": wild, "b": batches_of(order="sequential")}, tmp_path / "study")
    assert "diverged" in study.table().loc["wild", "verdict"] and study.verdict("a", "b").statistics.seeds == 2
    with pytest.raises(wb.WorkbenchError, match="diverged"):
        study.verdict("a", "wild")


def test_workers_give_the_same_study_which_moves_and_opens_without_torch(tmp_path):
    variants = {"A/b": batches_of(), "a/B": batches_of(order="sequential")}
    serial = ablate(variants, tmp_path / "serial", seeds=1)
    pooled = ablate(variants, tmp_path / "pooled", seeds=1, executor=wb.Processes(2))
    assert pooled.table()["mean"].tolist() == pytest.approx(serial.table()["mean"].tolist(), rel=1e-4)
    shutil.move(tmp_path / "pooled", tmp_path / "moved")
    code = "import sys, mypkg as wb; print(wb.open_study(sys.argv[1])); assert 'torch' not in sys.modules"
    shown = subprocess.run([sys.executable, "-c", code, tmp_path / "moved"], capture_output=True, text=True, check=True)
    assert "a/B" in shown.stdout and "one seed" in shown.stdout


def test_runs_of_one_variant_from_different_recipes_are_not_averaged(tmp_path):
    study = ablate({"a": batches_of(), "b": batches_of(order="sequential")}, tmp_path / "study")
    shutil.rmtree(study.path / "a" / "seed-1")
    shutil.copytree(study.path / "b" / "seed-1", study.path / "a" / "seed-1")
    with pytest.raises(wb.WorkbenchError, match="more than their seed"):
        study.table()


def test_a_lossy_tokenizer_is_not_ranked_against_another(hub, tmp_path):
    variants = {
        "bytes": batches_of(),
        "bert": batches_of(tokenizer=wb.load_tokenizer(hub("google-bert/bert-base-uncased"))),
    }
    with pytest.raises(wb.WorkbenchError, match="'bert' loses part of the text"):
        ablate(variants, tmp_path / "study", val=wb.Corpus.from_texts(["Upper Case Is Lost. " * 9]))


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (lambda: batches_of(objective=wb.MLM()), {}, "cannot be ranked"),
        (lambda: batches_of(batch_size=7), {}, "row positions"),
        (lambda: batches_of().data, {}, "must be a wb.Batches"),
        (lambda: {"batches": batches_of(), "seed": 9}, {}, "the study sets it"),
        (lambda: {"batches": batches_of(), "learning_rate": 0.1}, {}, "schedule"),
        (lambda: {"batches": batches_of(), "schedule": 0.1}, {}, "'second' cannot be trained"),
        (lambda: {"batches": batches_of(), "model": "huge"}, {}, "'second' cannot be trained"),
        (batches_of, {"seeds": [1, 1]}, "distinct"),
        (batches_of, {"val": None}, "Held-out text"),
    ],
)
def test_a_study_that_cannot_work_is_refused_and_leaves_nothing(tmp_path, second, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        ablate({"first": batches_of(), "second": second()}, tmp_path / "study", **options)
    assert not (tmp_path / "study").exists()
