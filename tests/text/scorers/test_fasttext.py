"""fastText models, with the library as the judge."""

import pickle
import random
import shutil
import struct
import sys
from types import SimpleNamespace

import fasttext
import huggingface_hub
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb

WORDS = ["the", "of", "théorème", "证明", "😀", "proof", "lemma", "buy", "cheap", "click", "x" * 300]
ODD = ["</s>", "__label__hq", "__label__new", "__label_", "#hq", "unknown", "é", "\n", "\r\n", "\0", "\x1c", "\x1f"]
SPACES = [" ", " ", " ", "", "\t", "\xa0", "\u2028", "\x85", "\u3000"]
TEXTS = st.lists(st.tuples(st.sampled_from(WORDS + ODD), st.sampled_from(SPACES)).map("".join)).map("".join)


def train(path, labels=("__label__hq", "__label__cc"), quantize=None, **options):
    chosen = random.Random(0)
    with path.with_suffix(".txt").open("w") as file:
        for row in range(300):
            kind = row % len(labels)
            print(labels[kind], *chosen.choices(WORDS[:5] + WORDS[5 + 2 * kind : 7 + 2 * kind], k=8), file=file)
    options = {"dim": 6, "wordNgrams": 2, "bucket": 1009, "lr": 0.3, "epoch": 3, "verbose": 0} | options
    # With fewer than ten threads, the library leaves a part of its matrix uninitialised.
    model = fasttext.train_supervised(str(path.with_suffix(".txt")), thread=12, **options)
    if quantize is not None:
        model.quantize(**quantize)
    model.save_model(str(path))
    return path


def library_score(model, text, label):
    labels, probabilities = model.predict(" ".join(text.strip().splitlines()), k=-1)
    return dict(zip(labels, probabilities, strict=True)).get(label, 0.0) if labels else np.nan


@pytest.fixture(scope="module")
def quality(tmp_path_factory):
    return train(tmp_path_factory.mktemp("fasttext") / "quality.bin")


@pytest.mark.parametrize(
    ("options", "label", "kind"),
    [
        ({}, "__label__hq", "folded"),
        ({"wordNgrams": 1}, "__label__cc", "folded"),
        ({"wordNgrams": 4, "label": "#", "labels": ("#hq", "#cc")}, "#hq", "folded"),
        ({"loss": "hs", "labels": ("__label__a", "__label__b", "__label__c")}, "__label__c", "hierarchical softmax"),
        ({"minn": 2, "maxn": 3}, "__label__hq", "character n-grams"),
        ({"quantize": {"qnorm": True, "cutoff": 300}}, "__label__hq", "quantized"),
    ],
)
def test_scores_are_the_librarys(tmp_path, options, label, kind):
    path = train(tmp_path / "model.bin", **options)
    ours = wb.load_classifier(path, label=label)
    library = fasttext.load_model(str(path))
    assert kind in repr(ours)

    @given(st.lists(TEXTS, max_size=5))
    def check(texts):
        expected = [library_score(library, text, label) for text in texts]
        np.testing.assert_allclose(ours(texts), expected, atol=2e-5)

    check()


def test_long_and_broken_texts(quality):
    long = " ".join(random.Random(0).choices(WORDS[:-1], k=50_000))
    scores = wb.load_classifier(quality)([long, "proof \ud800"])
    library = fasttext.load_model(str(quality))
    expected = [library_score(library, text, "__label__hq") for text in (long, "proof ?")]
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_only_what_does_not_fold_needs_the_library(quality, tmp_path, monkeypatch):
    other = train(tmp_path / "other.bin", loss="ova")
    monkeypatch.setitem(sys.modules, "fasttext", None)
    assert wb.load_classifier(quality)(["proof lemma"])[0] > 0.5
    with pytest.raises(wb.WorkbenchError, match=r'one against all.*pip install "\.\[fasttext\]"'):
        wb.load_classifier(other)


def test_a_file_that_is_cut_anywhere_is_refused(quality, tmp_path):
    data = quality.read_bytes()
    for size in [*range(0, 700, 7), len(data) // 2, len(data) - 1]:
        (tmp_path / "cut.bin").write_bytes(data[:size])
        with pytest.raises(wb.WorkbenchError, match=r"cut\.bin is (damaged|not a fastText model)"):
            wb.load_classifier(tmp_path / "cut.bin")


@pytest.mark.parametrize(
    ("at", "patch", "message"),
    [
        (4, struct.pack("<i", 13), "version 13"),
        (36, struct.pack("<i", 2), "word vectors"),
        (40, struct.pack("<i", 5000), "do not fit"),
        (68, struct.pack("<i", 2**31 - 1), "cannot hold"),
        (-4, struct.pack("<f", np.nan), "not finite"),
    ],
)
def test_a_wrong_number_is_named(quality, tmp_path, at, patch, message):
    data = bytearray(quality.read_bytes())
    at %= len(data)
    data[at : at + len(patch)] = patch
    (tmp_path / "wrong.bin").write_bytes(data)
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.load_classifier(tmp_path / "wrong.bin")


def test_the_spec_follows_the_content_and_a_changed_file_is_refused(quality, tmp_path):
    path = tmp_path / "renamed.bin"
    path.write_bytes(quality.read_bytes())
    assert wb.load_classifier(path).spec() == wb.load_classifier(quality).spec()
    assert wb.load_classifier(path, label="cc").spec() != wb.load_classifier(quality).spec()

    path.write_bytes(quality.read_bytes()[:-4] + struct.pack("<f", 1.0))
    scorer = wb.load_classifier(path)
    task = pickle.dumps(scorer)
    assert scorer.spec() != wb.load_classifier(quality).spec()
    assert len(task) < 2000

    before = scorer(["proof"])
    shutil.copy(quality, path)
    assert scorer(["proof"]) == before
    with pytest.raises(wb.WorkbenchError, match="has changed"):
        pickle.loads(task)(["proof"])
    path.unlink()
    with pytest.raises(wb.WorkbenchError, match="must stay in place"):
        pickle.loads(task)(["proof"])


def test_a_repository_is_held_to_its_commit(quality, monkeypatch):
    files = ["README.md", "quality.bin"]
    asked = []

    def download(repo, name, revision):
        asked.append((name, revision))
        return quality

    def info(repo, revision):
        return SimpleNamespace(sha="abc", siblings=[SimpleNamespace(rfilename=name) for name in files])

    monkeypatch.setattr(huggingface_hub, "model_info", info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert wb.load_classifier("owner/model").spec() == wb.load_classifier(quality).spec()

    files.append("small.ftz")
    with pytest.raises(wb.WorkbenchError, match=r"several models.*'owner/model/quality\.bin'"):
        wb.load_classifier("owner/model")
    assert wb.load_classifier("owner/model/quality.bin").label == "hq"
    assert {revision for name, revision in asked if name != "README.md"} == {"abc"}


def test_wrong_arguments(quality, tmp_path):
    for source, options, message in [
        ("models/missing.bin", {}, "no file or folder"),
        (tmp_path, {}, "holds no classifier"),
        (None, {}, "must be a path"),
        (quality, {"revision": "main"}, "is on this disk"),
        (quality, {"device": "cuda"}, "for models of transformers"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.load_classifier(source, **options)
    with pytest.raises(wb.WorkbenchError, match="not one string"):
        wb.load_classifier(quality)("proof")
