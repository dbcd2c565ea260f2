"""By default a study's curves get a small sample, and its final scores the text that they always had."""

import random

import pytest

import mypkg as wb
from mypkg.runs.metrics import sets
from mypkg.runs.metrics.held_out import read_start
from mypkg.training.checkpoints import read_checkpoint
from mypkg.training.evaluation.scores import Evaluator
from mypkg.training.experiments.curve_text import budget_of

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")
BYTES = wb.load_tokenizer("bytes")
OPTIONS = {"steps": 2, "seeds": 1, "model": wb.ModelConfig(layers=1, width=8, heads=1), "eval_every": 1}


def texts_in(alphabet, count):
    chance = random.Random(alphabet)
    return [" ".join("".join(chance.choices(alphabet, k=4)) for _ in range(200)) for _ in range(count)]  # of 999 bytes


def store_of(texts, tokenizer=BYTES):
    return wb.TokenStore.from_ids([[*BYTES.encode(text), BYTES.eos_id] for text in texts], tokenizer)


BATCHES = wb.Batches(store_of(texts_in("abc", 9)), seq_len=64, batch_size=2)
MIDDLING = store_of(texts_in("abcd", 20))
LARGE = store_of(texts_in("abcd", 140))


def basis_of(study, variant="a", seed=0):
    return study.runs[variant][seed].recipe["val"]


@pytest.mark.parametrize(("val", "final_bytes"), [(MIDDLING, 2**22), (LARGE, 0)], ids=["whole", "capped"])
def test_the_final_scores_are_those_of_the_old_budget(tmp_path, val, final_bytes):
    options = OPTIONS | {"val": val, "final_bytes": final_bytes, "eval_every": 0}
    old = wb.ablate({"a": BATCHES}, tmp_path / "old", val_bytes=131_072, **options)
    new = wb.ablate({"a": BATCHES}, tmp_path / "new", **options)
    assert basis_of(new)["final"] == basis_of(old)["sets"] and 8100 < basis_of(new)["sets"]["val"]["bytes"] <= 8192
    assert new.table().equals(old.table()) and new.table().attrs["method"] == old.table().attrs["method"]


@pytest.mark.parametrize("objective", [wb.FIM(), wb.UL2(), wb.MLM()], ids=lambda objective: objective.name)
def test_the_small_sample_has_every_metric_of_every_set_at_every_point(tmp_path, objective):
    batches = BATCHES.replace(objective=objective)
    val = {"long": store_of(texts_in("abcd", 10)), "short": store_of(texts_in("xyz", 1))}
    study = wb.ablate({"a": batches}, tmp_path, val=val, **OPTIONS)
    run = study.runs["a"][0]
    metrics = list(Evaluator.prepare(val, batches).metrics)
    assert basis_of(study)["metrics"] == metrics and "sample_of_bytes" in basis_of(study)["sets"]["long"]
    on_sample = wb.evaluate(run, val, max_bytes=8192).scores
    for name in (f"{metric}/{each}" for metric in metrics for each in val):
        assert run.metrics[f"val_{name}"].notna().all() and run.metrics[f"final_{name}"].notna().iloc[-1]
        assert run.metrics[f"val_{name}"].iloc[-1] == pytest.approx(on_sample[name], rel=1e-2)


def test_the_smallest_sample_is_spread_over_the_set():
    text = sets.HeldOutSets(LARGE, 8192).texts(BYTES)[0]["val"]
    assert len(text.items) >= 20


@pytest.mark.parametrize("on_the_start", [False, True])
def test_a_study_of_the_old_budget_is_found_and_extended_on_its_own_text(tmp_path, monkeypatch, on_the_start):
    options = OPTIONS | {"val": LARGE, "final_bytes": 0, "eval_every": 0}
    with monkeypatch.context() as patch:
        if on_the_start:  # as release 0.1 did
            patch.setattr(sets, "read_held_out", lambda *text, max_bytes, **_: read_start(*text, max_bytes=max_bytes))
        before = basis_of(wb.ablate({"a": BATCHES}, tmp_path, val_bytes=131_072, **options))
    wb.ablate({"a": BATCHES}, tmp_path, callback=pytest.fail, **options)
    assert basis_of(wb.ablate({"b": BATCHES.replace(order="sequential")}, tmp_path, **options), "b") == before


def test_new_seeds_and_longer_rows_keep_the_sample_of_their_study(tmp_path):
    first = basis_of(wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, **OPTIONS | {"steps": 8, "eval_every": 0}))
    variants = {"long": BATCHES.replace(seq_len=1024, batch_size=1), "a": BATCHES}
    study = wb.ablate(variants, tmp_path, val=MIDDLING, **OPTIONS | {"steps": 1, "seeds": 2, "eval_every": 0})
    assert basis_of(study, "long")["sets"] == basis_of(study, "a", seed=1)["sets"] == first["sets"]


@pytest.mark.parametrize("tokenizer", [BYTES, None], ids=["text", "ids"])
@pytest.mark.parametrize("budget", [8192, 32_768, 131_072])
def test_the_budget_is_told_from_the_text(tokenizer, budget):
    texts, _ = sets.HeldOutSets(store_of(texts_in("abcd", 140), tokenizer), budget).texts(tokenizer)
    assert budget_of({"sets": {"val": texts["val"].identity()}}) == budget


def test_each_picture_of_the_curves_says_that_they_are_on_a_sample(tmp_path):
    study = wb.ablate({"a": BATCHES, "b": BATCHES.replace(order="sequential")}, tmp_path, val=MIDDLING, **OPTIONS)
    sample = f"{basis_of(study)['sets']['val']['bytes']:,} bytes"
    for shown in (study, study.runs["a"][0]):
        assert any(sample in ax.get_title(loc="left") for ax in wb.plot_curves(shown).axes)
        assert sample in wb.inspect(shown)._repr_html_()
    assert "rest on 19,979 bytes" in study.verdict("a", "b").method


def test_another_word_for_val_bytes_is_refused(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="val_bytes.*'auto'"):
        wb.ablate({"a": BATCHES}, tmp_path, val=MIDDLING, val_bytes="all", **OPTIONS)


def test_finished_runs_keep_the_optimizers_state_only_if_asked(tmp_path):
    variants = {"a": BATCHES, "kept": {"batches": BATCHES, "keep_optimizer": True}}
    study = wb.ablate(variants, tmp_path, val=store_of(texts_in("xyz", 1)), **OPTIONS)
    assert read_checkpoint(study.runs["kept"][0].path, 2, ["optimizer"])["optimizer"]["state"]
    small, large = (next(runs[0].path.glob("checkpoints/*2.*")).stat().st_size for runs in study.runs.values())
    assert small < large / 2
