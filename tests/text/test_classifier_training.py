"""`train_classifier`: what it learns, what its AUC is worth, and its folder."""

import json
import pickle
import random
from pathlib import Path

import numpy as np
import pytest

import mypkg as wb
from mypkg.text.scorers.ngram_classifier import measure_auc
from mypkg.text.scorers.ngrams import vectors

pytestmark = pytest.mark.usefixtures("in_a_new_folder")


def pages(words, n=100, seed=0, length=12, space=" "):
    chosen = random.Random(seed)
    return [space.join(chosen.choices(words.split(), k=length)) for _ in range(n)]


GOOD = pages("the a of and proof lemma")
BAD = pages("the a of and buy cheap", seed=1)


def train(good=GOOD, bad=BAD, **options):
    return wb.train_classifier(good, bad, **{"executor": wb.Serial()} | options)


@pytest.mark.parametrize(
    ("shared", "good", "bad"),
    [("我们 这个 的 是", "定理 证明", "购买 便宜"), ("และ ของ ที่ เป็น", "ทฤษฎี พิสูจน์", "ซื้อ ราคาถูก")],
)
def test_scripts_without_spaces(shared, good, bad):
    judge = train(pages(f"{shared} {good}", space=""), pages(f"{shared} {bad}", seed=1, space=""))
    assert judge.auc > 0.95
    assert judge.training.telling["good"][0][0] in good.replace(" ", "") * 2


def test_saved_weights_keep_their_meaning():
    """If this fails, the buckets have moved, and saved classifiers need a new version of their format."""
    ((buckets, _),) = vectors(["Café 50%\n证明 ภาษา"])
    assert buckets[0::2].tolist() == [507219, 290483, 909385, 421543, 792713, 850293, 589610, 980958]
    assert buckets[1::2].tolist() == [225382, 841970, 622996, 398172, 536051, 788349, 834584, 403239]


def test_length_alone_does_not_raise_a_score():
    short, long = train()([pages("the a of and proof lemma buy", 1, length=n)[0] for n in (256, 25_600)])
    log_odds = np.log([short / (1 - short), long / (1 - long)])
    assert log_odds[1] == pytest.approx(log_odds[0], rel=0.3)


def test_the_sides_count_equally():
    words = " ".join(f"w{n}" for n in range(8))
    with pytest.warns(wb.WorkbenchWarning, match="no better than chance"):
        judge = train(pages(words, 200, length=6), pages(words, 2000, seed=1, length=6))
    assert 0.35 < judge(pages(words, seed=2, length=6)).mean() < 0.65


def test_copies_do_not_raise_the_auc():
    words = " ".join(f"w{n}" for n in range(5000))
    sides = [pages(words, seed=seed) for seed in (0, 1)]
    with_copies = [[copy for text in side for copy in (text, text, text.upper(), f"{text}\n")] for side in sides]
    with pytest.warns(wb.WorkbenchWarning, match="no better than chance"):
        judge = train(*with_copies)
    assert judge.training.examples == {"good": 100, "bad": 100}
    assert "no better than chance" in repr(judge) and "no better than chance" in judge._repr_html_()


@pytest.mark.parametrize(("shift", "true_auc"), [(0.0, 0.5), (1.8124, 0.9)])
def test_the_interval_covers_the_true_auc(shift, true_auc):
    rng = np.random.default_rng(0)
    intervals = np.array([measure_auc(rng.normal(shift, size=30), rng.normal(size=60))[1] for _ in range(400)])
    assert 0.92 <= np.mean((intervals[:, 0] <= true_auc) & (true_auc <= intervals[:, 1])) <= 0.99


def test_too_few_examples_are_said_to_be():
    with pytest.warns(wb.WorkbenchWarning, match="untested"):
        judge = train(["a proof"], ["buy now"], path="judge")
    assert np.isnan(judge.auc) and np.isnan(wb.load_classifier("judge").auc)
    assert judge(["proof"])[0] > 0.5


def test_the_same_sample_for_any_workers_and_from_every_file():
    Path("bad").mkdir()
    for number in range(3):
        lines = [json.dumps({"text": text}) + "\n" for text in pages(f"the a of site{number}", 2500, number, 200)]
        Path(f"bad/{number}.jsonl").write_text("".join(lines))
    bad = wb.read("bad")
    assert len(list(bad.map_blocks(lambda *_: None, executor=wb.Serial()))) > 1

    judge = train(bad=bad, max_bytes=200_000)
    assert 100 < judge.training.examples["bad"] < 140
    *seen, unseen = judge(["site0", "site1", "site2", "site3"])
    assert max(seen) < unseen
    assert train(bad=bad, max_bytes=200_000, executor=wb.Processes(2)).spec() == judge.spec()
    assert train(bad=bad, max_bytes=200_000, seed=1).spec() != judge.spec()


def test_the_same_call_finds_its_folder():
    judge = train(path="judge")
    written = Path("judge/weights.safetensors").stat().st_ino
    Path("judge/notes.txt").write_text("mine")
    assert train(path="judge").spec() == judge.spec() == train().spec()
    assert Path("judge/weights.safetensors").stat().st_ino == written
    assert len(pickle.dumps(judge)) < 4000

    with pytest.raises(wb.WorkbenchError, match="seed: was 0, now 1"):
        train(path="judge", seed=1)
    swapped = train(BAD, GOOD, path="judge", overwrite=True)
    assert swapped(["proof"])[0] < 0.5 < judge(["proof"])[0]
    assert repr(wb.load_classifier("judge")) == repr(swapped)
    assert wb.load_classifier("judge", label="bad")(["proof"]) == pytest.approx(1 - swapped(["proof"]))
    assert Path("judge/notes.txt").read_text() == "mine"


def test_an_unfinished_folder_is_named_and_finished():
    spec = train(path="judge").spec()
    Path("judge/classifier.json").unlink()
    with pytest.raises(wb.WorkbenchError, match="not finished"):
        wb.load_classifier("judge")
    assert train(path="judge").spec() == spec


def test_ranks_overwrite_once(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    written = set()
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        train(path="judge", overwrite=True)
        written.add(Path("judge/weights.safetensors").stat().st_ctime_ns)
    assert len(written) == 1


@pytest.mark.filterwarnings("ignore:.*is run again by each job")
def test_an_unproven_function_is_checked_before_reuse():
    Path("word").write_text("cheap")
    bad = wb.Corpus.from_texts(BAD).filter(lambda document: Path("word").read_text() in document.text)
    assert train(bad=bad, path="judge").spec() == train(bad=bad, path="judge").spec()
    Path("word").write_text("buy")
    with pytest.raises(wb.WorkbenchError, match="The classifier at judge"):
        train(bad=bad, path="judge")


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2, "auc": []}, "Upgrade"), ({"telling": 3}, "damaged"), ({"checksum": "0"}, "checksum")],
)
def test_a_newer_or_damaged_record_is_refused(change, message):
    train().save("judge")
    record = Path("judge/classifier.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | change))
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load_classifier("judge")


def test_odd_texts_stay_text():
    judge = train([f"{text}<\x1b" for text in GOOD] + ["\u200b", ""], BAD)
    assert "&lt;" in judge._repr_html_() and "\x1b" not in judge._repr_html_() + repr(judge)
    judge.save("judge")
    assert wb.load_classifier("judge").training == judge.training
    assert np.isnan(judge(["", " \n", "a\ud800"])).tolist() == [True, True, False]
    assert judge([]).shape == (0,)


def test_wrong_arguments():
    Path("good.txt").write_text("a proof")
    for good, message in [
        ("trusted/", "wb.read"),
        (["good.txt"], "is a file"),
        ([1], "list of texts"),
        ([], "good has no text"),
        ([" "], "good has no text"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            train(good, path="judge")
    assert not Path("judge").exists()
