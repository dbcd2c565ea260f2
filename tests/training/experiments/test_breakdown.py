"""That a breakdown adds up to its verdict, however it is cut, and points at a planted cause."""

import dataclasses
import json
import math
import random
import re

import numpy as np
import pytest
import torch

import mypkg as wb
from tests.training.test_loop import TINY

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*special token:mypkg.core.errors.WorkbenchWarning",
    "ignore:.*no detectable difference as a whole:mypkg.core.errors.WorkbenchWarning",
)

WORDS = {"en": ["the", "cat", "sat", "on", "<b>mats"], "el": ["η", "γάτα", "στο", "χαλί"]}


def write(path, languages, n, seed):
    rng = random.Random(seed)
    records = [
        {"lang": lang, "text": " ".join(rng.choices(WORDS[lang], k=rng.randint(20, 60)))} for lang in languages * n
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return wb.read(path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("breakdown")


@pytest.fixture(scope="module")
def held_out(folder):
    write(folder / "val" / "english.jsonl", ["en"], 6, seed=1)
    write(folder / "val" / "greek.jsonl", ["el"], 6, seed=2)
    return wb.read(folder / "val")


@pytest.fixture(scope="module")
def variants(folder):
    corpora = {
        "english": write(folder / "a.jsonl", ["en"], 60, 3),
        "both": write(folder / "b.jsonl", ["en", "el"], 30, 4),
    }
    return {
        name: wb.Batches(wb.tokenize(each, "bytes", folder / name), seq_len=32, batch_size=8)
        for name, each in corpora.items()
    }


@pytest.fixture(scope="module")
def study(folder, variants, held_out):
    return wb.ablate(variants, folder / "study", steps=20, model=TINY, val=held_out)


def assert_adds_up(study, groupings, metric=None):
    a, b = study.variants
    difference = study.verdict(a, b, metric=metric).difference
    for by in groupings:
        frame = study.breakdown(a, b, by=by, metric=metric)
        assert frame["difference"].sum() == pytest.approx(difference, rel=1e-4), by
        assert frame["share"].sum() == pytest.approx(1) and frame["share"].is_monotonic_decreasing
        assert frame["weight"].sum() == pytest.approx(1) and (frame["noise"] >= 0).all()


def test_every_grouping_adds_up_and_finds_the_greek(study):
    assert_adds_up(study, ["document", "file", "set", "token", "lang"])
    assert study.breakdown("english", "both", by="lang").index.tolist() == ["el", "en"]
    assert study.breakdown("english", "both", by="file").index[0] == "greek.jsonl"
    assert all(each.startswith("greek") for each in study.breakdown("english", "both").index[:6])
    whole = study.breakdown("english", "both", by="set").iloc[0]
    assert whole["noise"] == pytest.approx(study.verdict("english", "both").seed_noise)


def test_a_tokens_part_is_what_the_models_give_it(study, held_out):
    ids = torch.tensor([token for document in held_out for token in [*document.text.encode(), 256]])
    windows = list(zip(ids[:-1].split(32), ids[1:].split(32), strict=True))

    def bits_on_spaces(run):
        model = wb.load_model(run)
        with torch.no_grad():
            nats = torch.cat(
                [torch.nn.functional.cross_entropy(model(x[None])[0], y, reduction="none") for x, y in windows]
            )
        return float(nats[ids[1:] == ord(" ")].sum()) / math.log(2) / int((ids[1:] != 256).sum())

    gaps = [bits_on_spaces(study.runs["both"][seed]) - bits_on_spaces(study.runs["english"][seed]) for seed in range(3)]
    space = study.breakdown("english", "both", by="token").loc[" "]
    assert space["difference"] == pytest.approx(np.mean(gaps), rel=1e-3)
    assert space["noise"] == pytest.approx(np.std(gaps, ddof=1) / math.sqrt(3), rel=1e-2)


def test_it_adds_up_across_tokenizers_on_samples_of_several_sets(folder, variants, held_out, tmp_path):
    corpus = wb.read(folder / "b.jsonl")
    words = wb.tokenize(corpus, wb.train_tokenizer(corpus, vocab_size=290, reserve=False), tmp_path / "words")
    both = {"bytes": variants["both"], "words": variants["both"].replace(data=words)}
    sets = {"small": held_out.take(2), "large": write(tmp_path / "large.jsonl", ["en", "el"], 40, 5)}
    study = wb.ablate(
        both, tmp_path / "study", steps=6, seeds=2, model=TINY, val=sets, val_bytes=1000, final_bytes=3000
    )
    for metric in (None, "bits_per_byte/large", "continuation_bits_per_byte"):
        assert_adds_up(study, ["document", "set", "token", "lang"], metric)


def test_files_of_one_name_long_fields_and_bare_ids_stay_apart(variants, tmp_path):
    sets = {lang: write(tmp_path / lang / "val.jsonl", [lang], 3, seed=7) for lang in WORDS}
    sets = {lang: each.map(with_long_url) for lang, each in sets.items()}
    study = wb.ablate(variants, tmp_path / "study", steps=2, seeds=2, model=TINY, val=sets)
    assert set(study.breakdown("english", "both", by="file").index) == {"en: val.jsonl", "el: val.jsonl"}
    assert len(study.breakdown("english", "both", by="url")) == 6

    ids = wb.Batches(wb.TokenStore.from_ids(np.arange(3000) % 50), seq_len=16, batch_size=4)
    bare = {"slow": {"batches": ids, "lr": 0.005}, "fast": ids}
    val = wb.TokenStore.from_ids(np.arange(3000)[::-1] % 50)
    assert_adds_up(wb.ablate(bare, tmp_path / "bare", steps=4, seeds=2, model=TINY, val=val), ["token"])


def with_long_url(document):
    return dataclasses.replace(document, meta={"url": "x" * 300 + document.text})


def test_it_adds_up_for_a_masked_model(variants, held_out, tmp_path):
    masked = {name: batches.replace(objective=wb.MLM()) for name, batches in variants.items()}
    study = wb.ablate(masked, tmp_path / "study", steps=6, seeds=2, model=TINY, val=held_out)
    assert_adds_up(study, ["document", "token"])
    with pytest.raises(wb.WorkbenchError, match="not kept by token"):
        study.breakdown("english", "both", by="token", metric="loss")


def test_a_store_gets_its_fields_from_its_corpus_and_from_no_other(study, variants, held_out, tmp_path):
    store = wb.tokenize(held_out, "bytes", tmp_path / "store")
    of_store = wb.ablate(variants, tmp_path / "study", steps=20, model=TINY, val=store)
    with pytest.raises(wb.WorkbenchError, match="pass corpus="):
        of_store.breakdown("english", "both", by="lang")
    expected = study.breakdown("english", "both", by="lang")
    assert np.allclose(of_store.breakdown("english", "both", by="lang", corpus=held_out), expected)

    for name in ("english", "greek"):
        write(tmp_path / "val" / f"{name}.jsonl", ["el"], 6, seed=9)  # the same ids
    with pytest.raises(wb.WorkbenchError, match="another text"):
        of_store.breakdown("english", "both", by="lang", corpus=wb.read(tmp_path / "val"))


def test_shares_of_no_difference_come_with_a_warning(variants, held_out, tmp_path):
    twins = {"a": variants["both"], "b": variants["both"]}
    study = wb.ablate(twins, tmp_path / "study", steps=2, seeds=2, model=TINY, val=held_out)
    with pytest.warns(wb.WorkbenchWarning, match="not the shares"):
        assert study.breakdown("a", "b")["share"].isna().all()


def test_the_tab_shades_a_whole_document_and_keeps_its_text_as_text(study, held_out):
    view = wb.inspect(study)
    view.tabs.selected_index = view.tabs.titles.index("Breakdown")
    texts = {document.id: document.text for document in held_out}
    for row in (0, 11):  # one in Greek, whose bytes are half characters, and one with markup
        view.breakdown.lists.click("open", row=str(row))
        shaded = view.breakdown.detail.html.partition("wb-text")[2]
        pieces = re.findall(r'<span title="([^"]*)"[^>]*>([^<]*)</span>', shaded)
        assert "".join(text for _, text in pieces) == texts[view.breakdown.frame.index[row]].replace(
            "<", "&lt;"
        ).replace(">", "&gt;")
        bits = sum(float(title.split()[0]) for title, _ in pieces if title != "not scored")
        n_bytes = sum(len(text.encode()) for text in texts.values()) - 1  # the very first is no target
        assert bits == pytest.approx(view.breakdown.frame["difference"].iloc[row] * n_bytes, abs=1)

    view.baseline.value = "both"
    view.variant.value = "both"
    assert "two variants" in view.breakdown.messages.html and not view.breakdown.lists.html
