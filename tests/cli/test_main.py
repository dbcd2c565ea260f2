"""The installed command goes from text to a model, and its errors are one message that names a flag."""

import html
import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import mypkg as wb
from mypkg.cli import first_demo
from mypkg.cli.arguments import as_flags
from mypkg.cli.jobs import train
from mypkg.cli.main import main


def workbench(capsys, *arguments):
    with pytest.raises(SystemExit) as ended:
        main([str(argument) for argument in arguments])
    output = capsys.readouterr()
    return ended.value.code, output.out + output.err


def test_the_installed_command_runs():
    command = Path(sys.executable).with_name("workbench")
    assert "tokenize" in subprocess.check_output([command, "--help"], text=True)


def test_the_demo_writes_one_self_contained_report_below_the_current_folder(tmp_path, monkeypatch, capsys):
    def refuse(*arguments):
        raise AssertionError("the demo reached for the network")

    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.chdir(tmp_path)
    status, output = workbench(capsys, "demo", "--steps", 5)
    assert status == 0 and os.listdir() == ["workbench-demo"], output
    page = Path("workbench-demo/report.html").read_text()
    assert "data:image/" in page and not re.search(r"""(src|srcset|href)=["']?(https?:)?//""", page)
    study = wb.open_study("workbench-demo/cleaning")
    verdict = study.verdict("raw", "cleaned")
    assert html.escape(verdict.finding) in page and verdict.sentence in output and not verdict.cautions
    assert "junk planted" in page and "Where the difference comes from" in page

    record, start, end = re.search(r"Traced to crawl.jsonl:(\d+).*?([\d,]+) to ([\d,]+)<", page, re.DOTALL).groups()
    line = Path("workbench-demo/crawl.jsonl").read_text("utf-8").split("\n")[int(record) - 1]
    token = json.loads(line)["text"][int(start.replace(",", "")) : int(end.replace(",", ""))]
    assert html.unescape(re.search("<mark[^>]*>(.*?)</mark>", page, re.DOTALL)[1]) == token


def test_the_demo_carries_on_a_folder_of_the_first_release_whose_text_has_changed(tmp_path, monkeypatch, capsys):
    whole_corpus = wb.sample_corpus
    monkeypatch.setattr(wb, "sample_corpus", lambda name: whole_corpus(name).take(100))
    monkeypatch.setattr(first_demo, "_VAL_BYTES", 2048)
    with monkeypatch.context() as stopped, pytest.raises(KeyboardInterrupt):
        stopped.setattr(first_demo.typer, "echo", Mock(side_effect=KeyboardInterrupt))  # after the first run
        first_demo.finish_first_demo(tmp_path, steps=1)
    finished = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    assert os.listdir(tmp_path / "runs") == ["causal"]

    monkeypatch.setattr(wb, "sample_corpus", whole_corpus)
    status, output = workbench(capsys, "demo", "--out", tmp_path, "--steps", 1)
    assert status == 0 and "release 0.1" in output, output
    assert all(file.read_bytes() == content for file, content in finished.items())
    assert wb.open_run(tmp_path / "runs/ul2").status == "finished"
    assert "Causal against UL2" in (tmp_path / "report.html").read_text("utf-8")


def test_the_manuals_go_through_the_fast_engine_to_a_model_and_back_to_their_source(shared_data, tmp_path, capsys):
    path = shared_data / "corpora/manuals.jsonl.zst"
    stores = (tmp_path / "train", tmp_path / "val")
    status, output = workbench(capsys, "tokenize", path, "-o", stores[0], "--val-out", stores[1], "--vocab-size", 1024)
    assert status == 0 and "gigatoken" in output, output
    options = ["--steps", 24, "--seq-len", 64, "--batch-size", 8, "--optimizer", "adamw", "--lr", 0.003]
    status, output = workbench(capsys, "train", stores[0], "-o", tmp_path / "run", *options)
    assert status == 0 and (tmp_path / "run/report.html").exists(), output
    run = wb.open_run(tmp_path / "run")
    first, last = (wb.load_model(run, checkpoint=step) for step in (0, 24))
    before, after = (
        wb.evaluate(model, wb.open_tokens(stores[1]), seq_len=64, max_tokens=4096) for model in (first, last)
    )
    assert after.bits_per_byte < 0.92 * before.bits_per_byte

    import zstandard

    with zstandard.open(path) as file:
        lines = file.read().splitlines()
    for row in range(8):
        origin = run.batches.trace(20, row, 17)
        token = run.batches[20].inputs[row, 17]
        text = json.loads(lines[origin.record - 1])["text"]
        assert origin.file == "manuals.jsonl.zst" and text[origin.start : origin.end] == origin.text
        assert run.batches.tokenizer.decode([token]) == origin.text or not origin.text.isascii()


def test_errors_are_one_message_that_names_the_flag(tmp_path, capsys):
    path = tmp_path / "a.jsonl"
    arguments = ["-o", tmp_path / "store", "--tokenizer", "bytes"]
    path.write_text('{"body": "Rain."}\n')
    status, output = workbench(capsys, "tokenize", path, *arguments)
    assert status == 1 and "body" in output and "--text" in output and "Traceback" not in output
    assert workbench(capsys, "tokenize", path, *arguments, "--text", "body")[0] == 0
    path.write_text('{"body": "Sun, at last."}\n')
    status, output = workbench(capsys, "tokenize", path, *arguments, "--text", "body")
    assert status == 1 and "--overwrite" in output
    assert workbench(capsys, "tokenize", path, *arguments, "--text", "body", "--overwrite")[0] == 0
    assert wb.open_tokens(tmp_path / "store").n_tokens == 14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "store", "--val-out", "./store", "--overwrite"], "two folders"),
        (["-o", "store", "--val-fraction", 0.1], "needs --val-out"),
        (["-o", "store", "--val-out", "val", "--val-fraction", 1e-6], "Raise --val-fraction"),
        (["-o", "memory://bucket/store"], "like a URL"),
    ],
)
def test_a_mistaken_command_writes_nothing(tmp_path, monkeypatch, capsys, options, message):
    monkeypatch.chdir(tmp_path)
    Path("a.txt").write_text("Rain.")
    status, output = workbench(capsys, "tokenize", "a.txt", "--tokenizer", "bytes", *options)
    assert status == 1 and message in output and os.listdir() == ["a.txt"], output


def test_stores_of_one_name_can_be_cut_from_plain_text_and_mixed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name in ("web", "code"):
        Path("a.txt").write_text(f"Some {name}.\nMore.\n\n" * 20)
        workbench(capsys, "tokenize", "a.txt", "-o", f"{name}/train", "--tokenizer", "bytes", "--separator", r"\n\n")
        assert wb.open_tokens(f"{name}/train").n_documents == 20
    options = ["--weight", 3, "--weight", 1, "--steps", 1, "--seq-len", 8, "--batch-size", 2, "--optimizer", "adamw"]
    status, output = workbench(capsys, "train", "web/train", "code/train", "-o", "run", *options)
    assert status == 0 and list(wb.open_run("run").batches.stores) == ["web/train", "code/train"], output


@pytest.fixture
def notes(tmp_path, monkeypatch):
    """The start of a command that trains on a small store."""
    monkeypatch.chdir(tmp_path)
    wb.tokenize(wb.Corpus.from_texts(["The tide rose."] * 20), "bytes", "store")
    return ["train", "store", "-o", "run", "--steps", 1, "--seq-len", 8, "--batch-size", 5, "--optimizer", "adamw"]


@pytest.mark.parametrize(
    ("flags", "rows", "dtype", "is_compiled"),
    [
        (["--precision", "float32"], [5], "float32", False),
        (["--micro-batch-size", 2, "--precision", "bfloat16", "--compile"], [2, 2, 1], "bfloat16", True),
    ],
)
def test_the_flags_for_devices_reach_the_step(notes, monkeypatch, capsys, flags, rows, dtype, is_compiled):
    import torch

    from mypkg.training.losses import ModelWithLoss

    seen = []
    compiled = []

    def forward(self, batch, places, plain=ModelWithLoss.forward):
        seen.append((len(batch.inputs), torch.is_autocast_enabled("cpu")))
        return plain(self, batch, places)

    monkeypatch.setattr(ModelWithLoss, "forward", forward)
    monkeypatch.setattr(torch, "compile", lambda function, **options: compiled.append(function) or function)
    monkeypatch.setattr(wb, "html_report", lambda run, path: path)
    status, output = workbench(capsys, *notes, "--device", "cpu", *flags)
    assert status == 0, output
    assert seen == [(count, dtype == "bfloat16") for count in rows]
    assert wb.open_run("run").about["precision"] == dtype and bool(compiled) == is_compiled


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--precision", "fp16"], "--precision must be one of"),
        (["--micro-batch-size", 0], "--micro-batch-size must be"),
    ],
)
def test_a_wrong_flag_for_devices_is_named_and_starts_no_run(notes, capsys, flags, message):
    status, output = workbench(capsys, *notes, *flags)
    assert status == 1 and message in output and not Path("run").exists(), output


def test_a_remedy_for_memory_or_precision_is_spelled_as_a_flag():
    advice = "Pass micro_batch_size=4, a smaller micro_batch_size, precision='float32' or compile=True."
    expected = "Pass --micro-batch-size 4, a smaller --micro-batch-size, --precision 'float32' or --compile."
    assert as_flags(advice, train) == expected


def test_the_cleaning_flags_give_the_store_of_the_same_calls(shared_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    crawl = shared_data / "web/dolma-sample.warc.gz"
    Path("blocked.txt").write_text("example.org\n")
    good = [f"The river ran past town {n}, and the people came to see it." for n in range(50)]
    judge = wb.train_classifier(
        good, [f"Buy now, cheap deal {n}" for n in range(50)], path="judge", executor=wb.Serial()
    )
    flags = "--block-urls blocked.txt --extractor resiliparse --dedup lines --dedup exact --quality fineweb --mask-pii"
    flags += " --classifier judge --top 0.5 --tokenizer bytes --processes 1 --card card.html"
    status, output = workbench(capsys, "tokenize", crawl, "-o", "store", *flags.split())
    assert status == 0 and "top(quality)" in output and "Documents by quality" in Path("card.html").read_text(), output

    corpus = wb.read(crawl).filter(wb.BlockURLs("blocked.txt")).map(wb.ExtractText("resiliparse"))
    corpus = corpus.filter(wb.FineWebQuality()).dedup(wb.Exact()).dedup(wb.RepeatedLines()).map(wb.MaskPII())
    wb.tokenize(corpus.score(quality=judge).top("quality", 0.5), "bytes", "store")  # another recipe would be refused

    Path("rated.jsonl").write_text("".join(f'{{"text": "{text}", "quality": "high"}}\n' for text in good))
    flags = "rated.jsonl --classifier judge --top 0.5 --tokenizer bytes --processes 1"
    rated = ["tokenize", *flags.split(), "-o"]
    assert "another name" in workbench(capsys, *rated, "refused")[1]
    assert "top(judged)" in workbench(capsys, *rated, "rated", "--score-name", "judged")[1]

    for flags, message in {"--top 0.1": "go together", "--dedup fuzzy": "--dedup must be one of"}.items():
        status, output = workbench(capsys, "tokenize", crawl, "-o", "other", *flags.split())
        assert status == 1 and message in output
