"""A verdict rests on the whole held-out set, covers both noises, and says what is wrong with it."""

import json
import os
import random

import numpy as np
import pytest

import mypkg as wb
from mypkg.runs.metrics import sets
from mypkg.runs.metrics.held_out import read_start

BYTES = wb.load_tokenizer("bytes")
OPTIONS = {"steps": 30, "model": wb.ModelConfig(layers=1, width=16, heads=2), "eval_every": 15}


def texts_in(alphabet, count, seed=0):
    chance = random.Random(f"{alphabet}{seed}")
    return [
        " ".join("".join(chance.choices(alphabet, k=5)) for _ in range(chance.randint(8, 40))) for _ in range(count)
    ]


def batches_of(texts, **options):
    store = wb.TokenStore.from_ids([[*BYTES.encode(text), BYTES.eos_id] for text in texts], BYTES)
    return wb.Batches(store, **{"seq_len": 32, "batch_size": 8} | options)


VARIANTS = {
    "letters": batches_of(texts_in("abcd", 90) + texts_in("0123", 10)),
    "digits": batches_of(texts_in("abcd", 10) + texts_in("0123", 90)),
}
# The start of the set is letters, and most of it is digits.
HELD_OUT = texts_in("abcd", 15, seed=1) + texts_in("0123", 85, seed=1)
VAL = wb.Corpus.from_texts(HELD_OUT)


def everywhere(study, tmp_path):
    """The text of each place that shows the study's result."""
    a, b = study.variants
    verdict = study.verdict(a, b)
    report = wb.html_report(study, tmp_path / "report.html").read_text()
    return [repr(verdict), verdict._repr_html_(), repr(study), wb.inspect(study)._repr_html_(), report]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return wb.ablate(VARIANTS, tmp_path_factory.mktemp("study"), val=VAL, val_bytes=1500, **OPTIONS)


def test_the_verdict_is_that_of_the_whole_set_in_any_order(study, tmp_path):
    verdict = study.verdict("letters", "digits")
    whole = {name: [wb.evaluate(run, VAL).bits_per_byte for run in runs.values()] for name, runs in study.runs.items()}
    assert verdict.winner == "digits"
    assert verdict.difference == pytest.approx(np.mean(whole["digits"]) - np.mean(whole["letters"]))

    backwards = wb.Corpus.from_texts(HELD_OUT[::-1])
    other = wb.ablate(VARIANTS, tmp_path, val=backwards, val_bytes=1500, **OPTIONS).verdict("letters", "digits")
    assert other.difference == pytest.approx(verdict.difference, abs=0.01)


def test_it_says_how_much_text_it_has_and_which_noise_is_larger(study, tmp_path):
    verdict = study.verdict("letters", "digits")
    assert verdict.document_noise > verdict.seed_noise > 0 and "caution" not in study.table()
    for text in everywhere(study, tmp_path):
        assert f"{len(''.join(HELD_OUT)) - 1:,} bytes of held-out text in 100 documents" in text
        assert "add held-out text" in text and "Warning: " not in text.replace("<b>Warning: </b>Not comparable", "")


def test_a_run_keeps_its_final_loss_for_each_document_and_its_curve_on_the_sample(study):
    run = study.runs["digits"][0]
    losses = run.document_losses()
    assert losses["document_id"].tolist() == [document.id for document in VAL]
    assert losses["bits_per_byte"][:15].min() > losses["bits_per_byte"][15:].max()
    last = run.metrics.iloc[-1]
    assert np.average(losses["bits_per_byte"], weights=losses["weight"]) == pytest.approx(last["final_bits_per_byte"])
    assert last["val_bits_per_byte"] == pytest.approx(wb.evaluate(run, VAL, max_bytes=1500).bits_per_byte)


def test_final_bytes_caps_each_set_and_the_verdict_says_so(tmp_path):
    val = {"letters": wb.Corpus.from_texts(HELD_OUT[:15]), "digits": wb.Corpus.from_texts(HELD_OUT[15:])}
    study = wb.ablate(VARIANTS, tmp_path, val=val, val_bytes=500, final_bytes=4000, seeds=2, **OPTIONS | {"steps": 2})
    assert "sampled" not in study.verdict("letters", "digits", metric="bits_per_byte/letters").method
    on_digits = study.verdict("letters", "digits", metric="bits_per_byte/digits")
    assert f"sampled from {len(''.join(HELD_OUT[15:])):,} bytes" in on_digits.method


def test_pooled_sets_weigh_as_their_whole_sizes_whatever_the_budget(study):
    val = {"letters": wb.Corpus.from_texts(HELD_OUT[:15]), "digits": wb.Corpus.from_texts(HELD_OUT[15:])}
    run = study.runs["digits"][0]
    whole = wb.evaluate(run, val).scores
    assert whole["bits_per_byte/letters"] > whole["bits_per_byte/digits"] + 0.3  # so equal weights would add over 0.1
    assert wb.evaluate(run, val, max_bytes=1000).bits_per_byte == pytest.approx(whole["bits_per_byte"], abs=0.05)


def test_copies_count_as_one_document_and_a_lone_document_is_cut_into_parts(study, tmp_path):
    noise = study.verdict("letters", "digits").document_noise
    copied = wb.ablate(VARIANTS, tmp_path / "copied", val=wb.Corpus.from_texts(HELD_OUT * 4), **OPTIONS)
    assert copied.verdict("letters", "digits").document_noise == pytest.approx(noise, rel=0.05)
    assert len(copied.runs["digits"][0].document_losses()) == 400

    lone = wb.ablate(VARIANTS, tmp_path / "lone", val=wb.Corpus.from_texts([" ".join(HELD_OUT)]), **OPTIONS)
    verdict = lone.verdict("letters", "digits")
    assert verdict.document_noise > noise and "in 1 document." in verdict.method and "Its parts" in verdict.method


@pytest.mark.filterwarnings("ignore:.*needs special tokens")
@pytest.mark.parametrize("objective", [wb.MLM(), wb.UL2(), wb.FIM()], ids=lambda objective: objective.name)
def test_every_objective_credits_its_losses_to_the_right_documents(objective, tmp_path):
    batches = VARIANTS["digits"].replace(objective=objective)
    val = wb.Corpus.from_texts([" ".join(texts_in(alphabet, 8, seed=2)) for alphabet in ("0123", "wxyz", "3210")])
    run = wb.train(batches, tmp_path, val=val, **OPTIONS)
    known, unknown, known_too = run.document_losses("loss")["loss"]
    assert unknown > max(known, known_too) + 0.5


def test_a_leak_through_cleaning_is_kept_with_the_study_and_shown_everywhere(tmp_path):
    corpus = wb.Corpus.from_texts(texts_in("abcdefgh", 100))
    raw, held_out = corpus.split(0.2)
    clean, _ = corpus.map(lambda document: document.text.upper()).split(0.2)
    variants = {
        name: wb.Batches(wb.tokenize(each, BYTES, tmp_path / name), seq_len=32, batch_size=8)
        for name, each in {"raw": raw, "clean": clean}.items()
    }
    n_leaked = len({document.id for document in held_out} & {document.id for document in clean})
    with pytest.warns(wb.WorkbenchWarning, match=f'^{n_leaked} of the .* also trained on.*by="id"'):
        wb.ablate(variants, tmp_path / "study", val=held_out, seeds=2, **OPTIONS | {"steps": 2})

    study = wb.open_study(tmp_path / "study")
    assert study.table()["caution"].tolist() == ["", "held-out text trained on"]
    run = study.runs["clean"][0]
    of_run = [repr(run), run._repr_html_(), wb.inspect(run)._repr_html_()]
    for text in [study.verdict("raw", "clean").sentence, *everywhere(study, tmp_path), *of_run]:
        assert "also trained on" in text
    for figure in (wb.plot_study(study), wb.plot_curves(study), wb.plot_curves(run)):
        assert "Unreliable: held-out text trained on" in [text.get_text() for ax in figure.axes for text in ax.texts]
    assert not study.runs["raw"][0].cautions


def test_train_finds_one_held_out_document_at_the_end_of_millions_of_tokens(tmp_path):
    batches = batches_of(["x" * 3_000_000, HELD_OUT[50]])
    with pytest.warns(wb.WorkbenchWarning, match="1 of the 100 documents .* also trained on"):
        run = wb.train(batches, tmp_path, val=VAL, **OPTIONS | {"steps": 1})
    assert len(run.cautions) == 1


def test_a_study_on_the_start_of_its_set_carries_on_there_and_says_so(tmp_path, monkeypatch):
    options = {"val": VAL, "val_bytes": 1500, **OPTIONS | {"steps": 2}}
    path = tmp_path / "study"
    with monkeypatch.context() as patch:  # leave what release 0.1 did
        patch.setattr(sets, "read_held_out", lambda *source, max_bytes, **_: read_start(*source, max_bytes=max_bytes))
        wb.ablate({"letters": VARIANTS["letters"]}, path, seeds=2, final_bytes=0, **options)
    for file in [*path.rglob("held_out.json"), *path.rglob("final_losses.npz")]:
        file.unlink()
    before = json.loads((path / "letters/seed-0/workbench.json").read_text())

    with monkeypatch.context() as patch:  # as in a read-only folder, which root does not notice by its mode
        patch.setattr(os, "access", lambda file, mode: not str(file).startswith(str(path)))
        read_only = wb.ablate({"letters": VARIANTS["letters"]}, path, seeds=2, **options)
    assert not list(path.rglob("held_out.json")) and "Only the start" in repr(read_only)
    wb.ablate({"letters": VARIANTS["letters"]}, path, seeds=2, callback=pytest.fail, **options)
    study = wb.ablate(VARIANTS, path, seeds=3, **options)
    assert all(run.recipe["val"] == before["recipe"]["val"] for runs in study.runs.values() for run in runs.values())
    for text in everywhere(study, tmp_path):
        assert "Only the start of the held-out set" in text and "covers only the noise of seeds" in text

    again = wb.ablate(VARIANTS, path, seeds=2, overwrite=True, **options).verdict("letters", "digits")
    assert not again.cautions and again.document_noise is not None


def test_seeds_with_the_same_first_weights_and_unequal_rows_are_noted(tmp_path):
    variants = {"short": VARIANTS["digits"], "long": VARIANTS["digits"].replace(seq_len=64, batch_size=4)}
    config = wb.ModelConfig(layers=1, width=16, heads=2, vocab_size=BYTES.vocab_size, max_positions=64)
    with pytest.warns(wb.WorkbenchWarning, match="weights of one module"):
        study = wb.ablate(variants, tmp_path, val=VAL, seeds=2, steps=2, model=wb.Transformer(config))
    method = study.verdict("short", "long").method
    assert "start from the same weights" in method and "more context" in method


def test_a_variant_that_repeats_its_data_many_times_is_noted(tmp_path):
    variants = {"all": VARIANTS["digits"], "few": batches_of(texts_in("0123", 6))}
    study = wb.ablate(variants, tmp_path, val=VAL, seeds=2, **OPTIONS)
    for text in (study.verdict("all", "few").method, repr(study)):
        assert text.count("is repeated") == 1 and "For few: " in text
