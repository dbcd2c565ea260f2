"""The commands for token files print what they find, and fail when they should."""

import shutil

import numpy as np
import pytest
from typer.testing import CliRunner

import mypkg as wb
from mypkg.cli.main import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda line: CliRunner().invoke(app, line.split(), catch_exceptions=False)


def write(name, numbers, tail=()):
    texts = [f"Note {i}: the quick brown fox jumps over the lazy dog, and then over it again." for i in numbers]
    np.array([*(i for text in texts for i in (*text.encode(), 256)), *tail], "<u2").tofile(name)


def test_check_fails_on_a_fault_in_either_store_and_on_shared_documents(run):
    write("train.bin", range(30))
    for numbers, tail, status, message in [
        (range(30, 40), [], 0, "shares no document"),
        (range(29, 40), [], 1, "shared documents"),
        (range(30, 40), [300, 256], 1, "beyond the vocabulary"),
    ]:
        write("val.bin", numbers, tail)
        for line in ("check train.bin val.bin", "check . --split train --other-split val"):
            result = run(f"{line} --tokenizer bytes")
            assert result.exit_code == status and message in result.output


def test_remedies_name_the_options(run):
    write("train.bin", range(3))
    write("val.bin", range(3))
    assert "pass --tokenizer or --separator when" in run("check val.bin").output
    with pytest.raises(wb.WorkbenchError, match='as in --split "train"'):
        run("peek .")


def test_peek_shows_text_safely_and_ids_without_a_tokenizer(run):
    np.array([*b"\x1b[2Jhello", 256], "<u2").tofile("a.bin")
    assert "\\x1b[2Jhello<|endoftext|>" in run("peek a.bin --tokenizer bytes").output
    output = run("peek a.bin --at 4 --length 2").output
    assert "\n104 101\n" in output and "tokenizer is not known" in output
    with pytest.raises(wb.WorkbenchError, match="no position 99"):
        run("peek a.bin --at 99")


@pytest.mark.filterwarnings("ignore::mypkg.core.errors.WorkbenchWarning")
def test_export_converts_and_fim_rewrites(run, tmp_path):
    write("a.bin", range(30))
    assert "2,330 tokens" in run("export a.bin --out rows --format hdf5 --seq-len 64 --tokenizer bytes").output
    assert wb.open_tokens("rows").tokens().tolist() == np.fromfile("a.bin", "<u2").tolist()
    assert "tokens trimmed" in run("fim rows --out fim --tokenizer bytes --epochs 3 --processes 1").output
    assert len(list(tmp_path.glob("fim/epoch_*/train.h5"))) == 3
    assert run("check fim/epoch_2").exit_code == 0 and "<fim_prefix>" in run("peek fim/epoch_2").output
    shutil.rmtree("fim/tokenizer")
    assert "has not finished" in run("peek fim/epoch_2").output


def test_find_counts_all_matches_and_shows_a_few_safely(run):
    write("train.bin", range(30), [*b"\x1b[2J LAZY", 256])
    lines = run("find train.bin azy -n 2 --tokenizer bytes").output.splitlines()
    assert lines[0].startswith("30 matches") and "train.bin@0" in lines[1] and "l«azy» dog" in lines[2]
    output = run("find train.bin azy -i -n 40 --tokenizer bytes").output
    assert "31 matches" in output and "L«AZY»" in output and "\x1b" not in output
    assert run("find train.bin cat --tokenizer bytes").output.startswith("0 matches")
    with pytest.raises(wb.WorkbenchError, match="Pass --tokenizer"):
        run("find train.bin cat")
