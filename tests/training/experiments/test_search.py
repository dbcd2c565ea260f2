"""A search for a mix: that it finds a useless source, checks itself fairly, and trains nothing twice."""

import random
import shutil

import numpy as np
import pytest

import mypkg as wb
from mypkg.core.files import write_json
from mypkg.runs.search import SEARCH, open_search
from tests.training.test_loop import TINY

pytestmark = pytest.mark.filterwarnings("ignore:This mix lies outside:mypkg.core.errors.WorkbenchWarning")

WORDS = {
    "words": ["the", "cat", "sat", "on", "mats"],
    "<numbers>": ["10", "25", "300", "47"],
    "noise": list("QWXZJKVB"),
}
SIZES = {"steps": 15, "seq_len": 16, "batch_size": 16, "model": TINY}


def corpus(kind, n):
    rng = random.Random(f"{kind}{n}")
    return wb.Corpus.from_texts([" ".join(rng.choices(WORDS[kind], k=40)) for _ in range(n)], name=f"{kind}-{n}")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("search")


@pytest.fixture(scope="module")
def stores(folder):
    sizes = {"words": 60, "<numbers>": 60, "noise": 600}
    return {kind: wb.tokenize(corpus(kind, n), "bytes", folder / kind.strip("<>")) for kind, n in sizes.items()}


@pytest.fixture(scope="module")
def val(folder):
    return {"words": corpus("words", 12), "numbers": wb.tokenize(corpus("<numbers>", 30), "bytes", folder / "val")}


@pytest.fixture(scope="module")
def search(folder, stores, val):
    return wb.search_mix(stores, folder / "search", val=val, **SIZES)


def test_a_useless_source_gets_almost_nothing_and_the_check_agrees(search):
    assert len(search.fit.weights) == 16 and not search.fit.cautions()
    assert search.mix.shares["noise"] < 0.02 < 0.7 < search.natural["noise"]
    assert search.verdict.winner == "proposed" and "cannot tell" in repr(search)


def test_the_check_has_other_seeds_other_text_and_the_weights_of_the_targets(search):
    trial = search.trials.runs["trial-0"][0]
    natural, proposed = search.check.runs.values()
    assert set(natural) == {1, 2, 3} and proposed[1].batches.data.shares == pytest.approx(search.weights, abs=1e-3)
    seen, unseen = (set(np.load(run.path / "final_losses.npz")["digest"]) for run in (trial, natural[1]))
    assert not seen & unseen and len(seen | unseen) == 12 + 30

    by_set = [
        search.check.verdict(*search.check.variants, metric=f"bits_per_byte/{name}") for name in ("words", "numbers")
    ]
    assert search.verdict.difference == pytest.approx(np.mean([verdict.difference for verdict in by_set]))


def test_more_trials_and_other_targets_train_only_what_is_new(search, folder, stores, val):
    path = shutil.copytree(search.path, folder / "copy")
    assert wb.search_mix(stores, path, val=val, callback=pytest.fail, **SIZES).weights == search.weights
    steps = []
    more = wb.search_mix(stores, path, val=val, trials=18, targets="words", callback=steps.append, **SIZES)
    assert len(steps) == (2 + 3) * 15  # two trials, and the new proposal on three seeds
    assert more.weights["words"] > 0.8 and "words (100%)" in more.verdict.method
    on_words = more.check.verdict(*more.check.variants, metric="bits_per_byte/words")
    assert more.verdict.difference == pytest.approx(on_words.difference)


def test_an_interrupted_search_says_so_and_resumes_and_caps_epochs(stores, val, tmp_path):
    options = {"val": val, "trials": 6, "seeds": 2, "tokens": 200_000, **SIZES, "steps": 4}
    steps = []

    def interrupt(metrics):
        steps.append(metrics)
        if len(steps) in (10, 30):
            raise KeyboardInterrupt

    for message in ("have not finished", "no seed has finished"):
        with pytest.raises(KeyboardInterrupt):
            wb.search_mix(stores, tmp_path / "search", callback=interrupt, **options)
        with pytest.raises(wb.WorkbenchError, match=message):
            wb.open_search(tmp_path / "search").verdict  # noqa: B018
    search = wb.search_mix(stores, tmp_path / "search", **options)
    assert max(search.mix.epochs.values()) == pytest.approx(4, abs=0.01) and search.verdict.statistics.seeds == 2


def test_an_overwrite_that_is_cut_short_keeps_the_old_search_and_resumes(stores, val, tmp_path):
    options = {"val": val, "trials": 6, "seeds": 2, **SIZES}
    old = wb.search_mix(stores, tmp_path / "search", **options | {"steps": 2})
    difference = old.verdict.difference
    (old.path / "trials" / "notes.txt").write_text("mine")
    steps = []

    def interrupt(metrics):
        steps.append(metrics)
        if len(steps) == 6 * 3 + 1:  # in the check
            raise KeyboardInterrupt

    options |= {"steps": 3, "callback": interrupt}
    with pytest.raises(wb.WorkbenchError, match="steps: was 2, now 3"):
        wb.search_mix(stores, old.path, **options)
    with pytest.raises(KeyboardInterrupt):
        wb.search_mix(stores, old.path, overwrite=True, **options)
    assert wb.open_search(old.path).verdict.difference == difference
    new = wb.search_mix(stores, old.path, overwrite=True, **options)
    assert len(steps) == (6 + 4) * 3 and new.verdict.difference != difference
    assert (new.path / "trials" / "notes.txt").read_text() == "mine" and new.mix.shares


def test_trials_that_blow_up_are_called_diverged(stores, val, tmp_path):
    with pytest.warns(wb.WorkbenchWarning, match="diverged"), pytest.raises(wb.WorkbenchError, match="Lower the rate"):
        wb.search_mix(stores, tmp_path / "search", val=val, trials=6, lr=100.0, **SIZES | {"steps": 4})


def test_equal_sources_give_no_detectable_difference(tmp_path):
    stores = {str(n): wb.tokenize(corpus("words", n), "bytes", tmp_path / str(n)) for n in (70, 71)}
    search = wb.search_mix(stores, tmp_path / "search", val=corpus("words", 12), **SIZES | {"steps": 5})
    assert "no detectable difference" in repr(search)


def test_the_view_follows_its_sliders(search, stores, tmp_path):
    view = wb.inspect(search.path)
    for name, weight in {"words": 0.6, "<numbers>": 0.2, "noise": 0.2}.items():
        view.weights[name].value = weight
    view.tokens.text.value = "100k"
    predicted = search.fit.predict(view.shares).iloc[0]
    assert view.error is None and f"{predicted['words']:.4f}" in view.prediction.html
    assert (
        f"{0.6 * 100_000 / stores['words'].n_tokens:.2f}" in view.prediction.html and "repeats" in view.prediction.html
    )
    for page in (view._repr_html_(), wb.html_report(search, tmp_path / "report.html").read_text()):
        assert "Predicted loss on words" in page and "<numbers>" not in page


def test_the_view_of_a_search_that_was_replaced_says_so(search, tmp_path):
    folder = shutil.copytree(search.path, tmp_path / "search")
    old = open_search(folder)
    view = wb.inspect(old)
    write_json(folder / SEARCH, {**old.saved, "proposed": old.natural})
    view.weights["noise"].value = 0.5
    assert "no longer holds this search" in view.messages.html
    with pytest.raises(wb.WorkbenchError, match="no longer holds this search"):
        wb.inspect(old)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trials": 5}, "at least 6"),
        ({"targets": "books"}, "no target 'books'"),
        ({"tokens": 10**9}, "fill only"),
        ({"val": wb.Corpus.from_texts(["one short text"])}, "too small to divide"),
        ({"tasks": {}}, "takes no tasks"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_it_trains(stores, val, tmp_path, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.search_mix(stores, tmp_path / "search", **{"val": val} | SIZES | options)
    assert not (tmp_path / "search").exists()
