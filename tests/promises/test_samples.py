"""Stored data keeps opening. Never make the samples again to get these to pass: see tools/samples.py."""

import json

import numpy as np
import pytest
import torch

import mypkg as wb
from mypkg.feed.restore import restore_batches
from mypkg.tokens.tokenizer import load as loading
from tools import samples

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(are appended|repeat|epochs|is run again|is reused|in the training stores|too poor)"
    ":mypkg.WorkbenchWarning"
)

RELEASES = sorted(folder.name for folder in samples.SAMPLES.iterdir())


def load(path):
    return json.loads(path.read_bytes())


EXPECTED = {release: load(samples.SAMPLES / release / samples.EXPECTED) for release in RELEASES}


def each(part):
    return [(release, name) for release in RELEASES for name in EXPECTED[release][part]]


@pytest.fixture
def root(release, tmp_path):
    """A copy of one release's samples, in another place than they were made."""
    return samples.copy(release, tmp_path / "moved")


def assert_holds(found, expected, where=""):
    """`found` has all of `expected`, with numbers equal up to rounding. It may have more keys."""
    if isinstance(expected, dict):
        for key in expected:
            assert_holds(found[key], expected[key], f"{where}/{key}")
    elif isinstance(expected, list):
        for i, pair in enumerate(zip(found, expected, strict=True)):
            assert_holds(*pair, f"{where}/{i}")
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-4, abs=1e-6, nan_ok=True), where
    else:
        assert found == expected, where


@pytest.mark.parametrize(("release", "name"), each("read"))
def test_a_sample_reads_as_on_the_day_it_was_made(release, name, root):
    assert_holds(samples.READERS[name](root / name), EXPECTED[release]["read"][name])


@pytest.mark.parametrize("release", RELEASES)
def test_a_sample_store_is_sound_and_leads_back_to_its_source(root):
    store, lines = wb.open_tokens(root / "notes"), (root / "notes.jsonl").read_text("utf-8").splitlines()
    documents = [store.document(i) for i in range(store.n_documents)]
    assert store.check(wb.open_tokens(root / "val")).ok
    assert all(one.text == json.loads(lines[one.record - 1])["text"] for one in documents)
    assert any("e\u0301" in one.text for one in documents)  # decoding composes it, so this text was read from the index


@pytest.fixture(scope="module")
def cases():
    return {release: samples.cases(samples.SAMPLES / release) for release in RELEASES}


@pytest.mark.parametrize(("release", "name"), each("batches"))
def test_golden_batches_from_a_call_and_from_a_saved_run(release, name, cases):
    folder, expected = samples.SAMPLES / release, EXPECTED[release]["batches"][name]
    assert samples.golden(cases[release][name]) == expected
    restored = restore_batches(load(folder / "saved_batches.json")[name], folder)
    assert samples.golden(restored) == expected


@pytest.mark.parametrize("release", RELEASES)
def test_built_in_settings_and_defaults_keep_their_meaning(release):
    found = json.loads(json.dumps(samples.specs()))
    assert {name: found[name] for name in EXPECTED[release]["specs"]} == EXPECTED[release]["specs"]


@pytest.mark.parametrize("release", RELEASES)
def test_the_program_that_made_the_samples_finds_its_work_done(release, root):
    def written():
        files = (file for file in root.rglob("*") if file.is_file() and file.name != ".running")
        return {file: file.read_bytes() if file.suffix == ".json" else file.stat().st_mtime_ns for file in files}

    before = written()
    for program in samples.programs(release):
        program(root)
    after = written()
    rewritten = [file.name for file in before if after[file] != before[file]]
    assert rewritten == []
    if release == RELEASES[-1]:  # results of an earlier one may gain notes, such as the leaks that were found
        assert after.keys() == before.keys()


def assert_resumes_like_its_twin(root, train, stopped, unbroken, n_begun, own_column):
    begun = wb.open_run(root / stopped).metrics["seconds"].tolist()
    resumed, twin = train(root, stopped), wb.open_run(root / unbroken)
    assert resumed.status == "finished"
    assert len(begun) == n_begun and resumed.metrics["seconds"][:n_begun].tolist() == begun
    for column in ("loss", "lr", "grad_norm", "val_bits_per_byte", own_column):
        np.testing.assert_allclose(resumed.metrics[column], twin.metrics[column], rtol=2e-3)
    torch.testing.assert_close(wb.load_model(resumed).head.weight, wb.load_model(twin).head.weight, atol=2e-3, rtol=0)


@pytest.mark.parametrize("release", RELEASES)
def test_a_stopped_run_resumes_and_ends_like_its_unbroken_twin(root):
    assert_resumes_like_its_twin(root, samples.train_on_mix, "stopped", "run", 2, "val_infill_bits_per_byte")


@pytest.mark.parametrize("release", RELEASES[1:])
def test_a_stopped_branch_resumes_and_ends_like_its_unbroken_twin(root):
    assert_resumes_like_its_twin(root, samples.branch_off, "stopped-branch", "branch", 4, "task_bits_per_byte/opening")


@pytest.mark.parametrize("release", RELEASES[1:])
def test_the_sample_store_knows_the_answers_of_its_unproven_filter(root, monkeypatch):
    monkeypatch.chdir(root)
    (root / "mills-are-welcome").touch()
    with pytest.raises(wb.WorkbenchError, match="letters:4 was dropped, and is kept now"):
        samples.build_more(root)


def bump(file, key="version"):
    """Make `file` look as a later release might write it: a higher version, and nothing else that we know."""
    fields = load(file)
    file.write_text(json.dumps({"kind": fields.get("kind"), key: 99}))


def test_only_a_branch_is_written_in_the_version_that_release_0_1_refuses(tmp_path):
    root = samples.copy("0.2", tmp_path / "samples")
    made = [samples.train_on_mix(root, "plain"), samples.branch_off(root, "another")]
    assert [load(run.path / "workbench.json")["version"] for run in made] == [1, 2]


def data_card(path):
    wb.html_report(wb.open_tokens(path), path.with_name("card.html"))


VERSIONED = {  # by the release that added it: a file that holds a version, and a call that must notice, with its path
    "0.1": [
        ("notes/workbench.json", wb.open_tokens, "notes"),
        ("notes/manifest.json", wb.open_tokens, "notes"),
        ("run/workbench.json", wb.open_run, "run"),
        ("run/workbench.json", wb.load_model, "run"),
        ("study/workbench.json", wb.open_study, "study"),
        ("tokenizer/tokenizer_config.json", wb.load_tokenizer, "tokenizer"),
        ("export/.workbench/train.json", wb.open_tokens, "export"),
        *((f"{name}/workbench.json", samples.build, "") for name in ("tokenizer", "notes", "fim", "run", "study")),
    ],
    "0.2": [
        ("judge/classifier.json", wb.load_classifier, "judge"),
        ("curated/workbench-summary.json", data_card, "curated"),
        ("curated/tokenizer/tokenizer_config.json", wb.load_tokenizer, "curated/tokenizer"),
        ("branch/workbench.json", wb.open_run, "branch"),
        ("anneal/workbench.json", wb.open_study, "anneal"),
        ("search/workbench.json", wb.open_search, "search"),
        *((f"{name}/workbench.json", samples.build_more, "") for name in ("judge", "branch", "search")),
    ],
}


@pytest.mark.parametrize(
    ("release", "file", "opener", "path"), [(release, *case) for release in VERSIONED for case in VERSIONED[release]]
)
def test_a_newer_format_is_refused_and_left_alone(root, file, opener, path):
    bump(root / file, "workbench_version" if "tokenizer_config" in file else "version")
    with pytest.raises(wb.WorkbenchError, match="in version 99 of the .* format.*Upgrade pretraining-workbench.$"):
        opener(root / path)
    assert 99 in load(root / file).values()


@pytest.mark.parametrize("release", RELEASES)
def test_a_store_opens_under_a_tokenizers_release_that_spells_its_file_anew(root, monkeypatch):
    def with_a_new_default(data, where):
        config = parse(data, where)
        return config | {"normalizer": config["normalizer"] | {"strict": True}}

    def is_respelt(tok):
        return tok.definition.config()["normalizer"].get("strict")

    parse, before = loading.parse_config, wb.load_tokenizer(root / "tokenizer")
    monkeypatch.setattr(loading, "parse_config", with_a_new_default)
    found = wb.open_tokens(root / "notes").tokenizer
    assert is_respelt(found) and found == before


@pytest.mark.parametrize("release", RELEASES)
def test_an_edited_tokenizer_does_not_keep_its_recorded_identity(root):
    file = root / "notes" / "tokenizer" / "tokenizer.json"
    file.write_text(json.dumps(load(file) | {"normalizer": {"type": "Lowercase"}}))
    with pytest.raises(wb.WorkbenchError, match="no longer holds the tokenizer"):
        _ = wb.open_tokens(root / "notes").tokenizer


@pytest.mark.parametrize("release", RELEASES)
def test_no_sample_names_the_place_where_it_was_made(root):
    files = [file for file in root.rglob("*") if file.is_file()]
    assert [file for file in files if b"promises/samples" in file.read_bytes()] == []
