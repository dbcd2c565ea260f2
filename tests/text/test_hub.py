"""`read_hf` through the real `datasets` library, on local files."""

import json
import shutil
from pathlib import Path

import datasets
import pytest

import mypkg as wb
from mypkg.core.fingerprint import unknowns

ROWS = [{"text": f"Row {i}.", "meta": {"n": i}} for i in range(300)]
CARD = """---
configs:
- config_name: en
  data_files:
  - {split: train, path: en/a.jsonl}
  - {split: test, path: en/b.jsonl}
- config_name: fr
  data_files: fr.jsonl
---
"""


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # or it reports each load to a counter
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    Path("repo/en").mkdir(parents=True)
    Path("repo/README.md").write_text(CARD)
    Path("repo/en/a.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    Path("repo/en/b.jsonl").write_text('{"text": "Held out."}\n')
    Path("repo/fr.jsonl").write_text('{"id": 1, "phrase": "Bonjour, monde"}\n')


def rows(corpus):
    return [{"text": document.text, "meta": document.meta} for document in corpus]


def test_config_split_and_column_are_obeyed():
    assert rows(wb.read_hf("repo", "en")) == rows(wb.read_hf("json", data_files="repo/en/a.jsonl")) == ROWS
    assert list(wb.read_hf("repo", "en", split="test")) == [wb.Document("repo/en/test:1", "Held out.")]
    assert rows(wb.read_hf("repo", "fr", text="phrase")) == [{"text": "Bonjour, monde", "meta": {"id": 1}}]


def test_loaded_data_sets_give_the_same_rows():
    table = datasets.Dataset.from_list(ROWS)
    table.save_to_disk("saved")
    splits = datasets.DatasetDict(train=table)
    for data in [table, table.with_format("pandas"), table.to_iterable_dataset(3), splits, "saved"]:
        assert rows(wb.read_hf(data)) == ROWS
    assert rows(wb.read_hf(table.select([7, 2]))) == [ROWS[7], ROWS[2]]
    shouting = table.with_transform(lambda batch: {"text": [text.upper() for text in batch["text"]]})
    assert rows(wb.read_hf(shouting))[0]["text"] == "ROW 0."


def test_the_spec_follows_the_data_and_survives_a_move():
    spec = wb.read_hf("repo", "en").spec()
    shutil.copytree("repo", "moved/repo")
    assert wb.read_hf("moved/repo", "en").spec() == spec and not list(unknowns(spec))
    assert str(Path.cwd()) not in json.dumps(spec)
    Path("repo/en/a.jsonl").write_text('{"text": "Changed."}\n')
    assert wb.read_hf("repo", "en").spec() != spec
    Path("a.csv").write_text("text\na;b\n")
    typed = {"data_files": "a.csv", "features": datasets.Features(text=datasets.Value("string"))}
    commas, semicolons = (wb.read_hf("csv", sep=sep, **typed).spec() for sep in ",;")
    assert commas != semicolons and not list(unknowns(semicolons))

    table = datasets.Dataset.from_list(ROWS)
    assert wb.read_hf(table).spec() == wb.read_hf(table.select(range(300))).spec()
    assert wb.read_hf(table).spec() != wb.read_hf(table.shuffle(seed=0)).spec()
    assert list(unknowns(wb.read_hf(table.to_iterable_dataset()).spec()))
    assert not list(unknowns(wb.read_hf(table.to_iterable_dataset(), version=1).spec()))


def endless(state):
    def generate():
        for i in range(10**9):
            state["drawn"] = i
            if i == state.get("fail_at"):
                raise ConnectionError("the line went dead")
            yield {"text": f"{i} " + "word " * 4000}

    return wb.read_hf(datasets.IterableDataset.from_generator(generate), version=1)


def test_a_budget_stops_an_endless_stream_and_a_broken_job_resumes():
    tokenizer = wb.load_tokenizer("bytes")
    state = {}
    options = {"max_tokens": 10**7, "executor": wb.Serial()}
    whole = wb.tokenize(endless(state), tokenizer, "whole", **options)
    assert whole.n_tokens == 10**7 and 499 <= state["drawn"] < 1000

    with pytest.raises(wb.WorkbenchError, match="the line went dead"):
        wb.tokenize(endless({"fail_at": 400}), tokenizer, "resumed", **options)
    finished = {path: path.stat().st_mtime_ns for path in Path("resumed").rglob("*") if path.stat().st_size > 10**6}
    resumed = wb.tokenize(endless({}), tokenizer, "resumed", **options)
    assert finished and finished == {path: path.stat().st_mtime_ns for path in finished}
    assert (resumed.tokens() == whole.tokens()).all()


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("repo", "de"), {}, "'en', 'fr'"),
        (("repo", "en"), {"split": "dev"}, "'train', 'test'"),
        (("repo", "fr"), {}, "'id', 'phrase'"),
        (("json",), {"data_files": "missing.jsonl"}, "missing.jsonl"),
        ((["a list"],), {}, "not a list"),
        ((datasets.Dataset.from_dict({"text": []}),), {}, "no documents"),
        ((datasets.Dataset.from_dict({"text": ["a", None]}),), {}, "record 2: .*null"),
    ],
)
def test_a_wrong_call_names_the_cause(arguments, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        list(wb.read_hf(*arguments, **options))


def test_a_split_that_a_single_table_lacks_is_not_served_from_its_rows():
    datasets.Dataset.from_list(ROWS).save_to_disk("saved")
    with pytest.raises(wb.WorkbenchError, match="single split, and not 'validation'"):
        wb.read_hf("saved", split="validation")
    assert rows(wb.read_hf(datasets.Dataset.from_list(ROWS, split="test"), split="test")) == rows(wb.read_hf("saved"))


def test_local_files_may_be_paths_and_are_not_looked_for_on_the_hub():
    held_out = wb.read_hf("json", data_files={"test": Path("repo/en").glob("b.*")}, split="test")
    assert [document.text for document in held_out] == ["Held out."]
    with pytest.raises(wb.WorkbenchError, match="is a file"):
        wb.read_hf("repo/fr.jsonl")


def test_two_data_sets_with_one_version_do_not_share_their_measurements():
    def stream(texts):
        return wb.read_hf(datasets.IterableDataset.from_generator(lambda: ({"text": t} for t in texts)), version=1)

    def file(texts):
        name = f"{texts[0]}.jsonl"
        Path(name).write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return wb.read_hf("json", data_files=name, version=1)

    for read in (stream, file):
        for texts in (["x", "long enough"], ["long enough", "y"]):
            assert [document.text for document in read(texts).filter(wb.Length(5))] == ["long enough"]


def test_rows_that_change_under_their_version_are_not_judged_by_old_measurements():
    def generate():
        yield from ({"text": line} for line in Path("lines.txt").read_text().splitlines())

    corpus = wb.read_hf(datasets.IterableDataset.from_generator(generate), version=1).filter(wb.Length(5))
    Path("lines.txt").write_text("x\nlong enough")
    assert len(list(corpus)) == 1
    Path("lines.txt").write_text("long enough\nx\ny")
    with pytest.raises(wb.WorkbenchError, match="give a new one"):
        list(corpus)


def test_options_of_load_dataset_that_a_stream_has_no_use_for_are_taken():
    options = {"trust_remote_code": True, "verification_mode": "no_checks", "keep_in_memory": True, "num_proc": 2}
    assert wb.read_hf("repo", "en", **options).spec() == wb.read_hf("repo", "en").spec()
    with pytest.raises(wb.WorkbenchError, match="data_files is empty"):
        wb.read_hf("json", data_files=Path("repo").glob("*.none"))
