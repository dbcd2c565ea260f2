"""One line in the table is all that a new format needs."""

import importlib.util
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import nbformat
import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import mypkg as wb
from mypkg.cli.main import app
from mypkg.tokens.formats.base import (
    IndexedShard,
    SideFile,
    TokenFormat,
    checked_offsets,
    exact_extent,
    read_head,
    write_ids,
)
from mypkg.tokens.formats.table import FORMATS, FormatEntry
from tools import nb

pytestmark = pytest.mark.filterwarnings("error::mypkg.core.errors.WorkbenchWarning")

MAGIC = b"TOY1"
HEADER_BYTES = 12
DTYPE = np.dtype("<u4")
OFFSETS = SideFile("{stem}.offsets")
TEXTS = ["Low tide.", "Fog.", "High tide at noon."]


class ToyShard(IndexedShard):
    def __init__(self, path, name):
        count = int.from_bytes(read_head(path, HEADER_BYTES).removeprefix(MAGIC), "little")
        self.index = OFFSETS.beside(path)
        n_documents = len(self.index.read_text().split()) - 1
        super().__init__(name, exact_extent(path, DTYPE, count, HEADER_BYTES, "its header"), n_documents)

    def offsets(self):
        return checked_offsets(self.index, np.loadtxt(self.index, np.int64), self.n_tokens)


def write_toy(path, contents):
    write_ids(path, contents, DTYPE, "a toy file", MAGIC + contents.n_tokens.to_bytes(8, "little"))
    np.savetxt(OFFSETS.beside(path), np.concatenate([[0], *contents.ends()]), "%d")


TOY = TokenFormat(
    name="toy",
    suffixes=(".toy",),
    recognise=lambda path, head: head.startswith(MAGIC),
    read=ToyShard,
    write=write_toy,
    side_files=(OFFSETS,),
    has_index=True,
    max_tokens=100,
    max_id=2**32 - 1,
)


@pytest.fixture
def toy_module(monkeypatch, tmp_path):
    """A module with the toy's record, which has its line in the table."""
    module = SimpleNamespace(TOY=TOY)
    monkeypatch.setitem(sys.modules, "toy_format", module)
    monkeypatch.setitem(FORMATS, "toy", FormatEntry("toy_format:TOY"))
    monkeypatch.chdir(tmp_path)
    return module


@pytest.fixture
def store(toy_module):
    tok = wb.load_tokenizer("bytes")
    return wb.TokenStore.from_ids([[*text.encode(), tok.eos_id] for text in TEXTS], tok)


def test_a_new_format_is_exported_in_whole_documents_and_recognised(store):
    done = wb.export(store, "out", format="toy", shard_tokens=20)
    names = [f"train_00000{number}{ending}" for number in (0, 1) for ending in (".offsets", ".toy")]
    assert [file.name for file in done.files] == names
    again = wb.open_tokens("out")
    assert again.format == "toy" and again.check().ok
    assert [again.document(i).text for i in range(again.n_documents)] == TEXTS
    assert wb.open_tokens("out/train_000001.offsets").document(0).text == TEXTS[2]


def test_the_side_file_of_a_new_format_is_checked_fingerprinted_and_spared(store, tmp_path):
    wb.export(store, "out", format="toy")
    spec = wb.open_tokens("out").spec()
    index = tmp_path / "out/train.offsets"
    index.write_text(index.read_text().replace("10", "16"))
    assert wb.open_tokens("out").spec() != spec
    assert wb.open_tokens("out").check().kinds == {"index", "checksum"}
    (tmp_path / "val.offsets").write_text("mine")
    with pytest.raises(wb.WorkbenchError, match="val.offsets is not from this export"):
        wb.export(store, "val.toy", format="toy")


def test_messages_know_a_new_format_and_its_limits(store, tmp_path):
    with pytest.raises(wb.WorkbenchError, match="format must be one of .*'toy'"):
        wb.export(store, "out", format="unknown")
    with pytest.raises(wb.WorkbenchError, match=r"no file that ends in .*\.toy"):
        wb.open_tokens(tmp_path)
    with pytest.raises(wb.WorkbenchError, match='does not fit .*"toy"'):
        wb.export(wb.TokenStore.from_ids([70_000]), "out", format="nanogpt")
    with pytest.raises(wb.WorkbenchError, match="One toy file holds at most 100 tokens. Pass shard_tokens=100."):
        wb.export(wb.TokenStore.from_ids([1] * 101), "out", format="toy")
    with pytest.raises(wb.WorkbenchError, match="must end in .npy"):
        wb.export(store, "out.toy", format="npy")


def test_the_command_line_takes_a_new_format(store):
    wb.export(store, "flat", format="npy")
    for line in ("export flat --out toys --format toy", "check toys", "peek toys"):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert result.output.startswith("toy: ") and "Low tide." in result.output


def test_the_help_lists_the_formats_that_can_be_written(toy_module):
    spec = importlib.util.find_spec("mypkg.cli.tokens")
    commands = importlib.util.module_from_spec(spec)  # a second copy, since the help is fixed on import
    spec.loader.exec_module(commands)
    fresh = typer.Typer(rich_markup_mode=None)
    fresh.command()(commands.export)
    output = CliRunner().invoke(fresh, ["--help"]).output
    assert "toy" in output and "megatron" in output and "dolma" not in output


@pytest.mark.parametrize("change", [{"name": "other"}, {"write": None}])
def test_a_line_that_contradicts_its_record_is_refused(toy_module, store, change):
    toy_module.TOY = replace(TOY, **change)
    with pytest.raises(wb.WorkbenchError, match="does not match toy_format:TOY"):
        wb.export(store, "out", format="npy")


def test_the_commands_read_the_table_without_loading_a_format():
    code = "import sys, mypkg.cli.tokens; print(*(name for name in sys.modules if '.formats.' in name))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["mypkg.tokens.formats.table"]


def test_the_reference_page_shows_the_table_as_it_is_now():
    saved, fresh = (nbformat.read(nb.NOTEBOOKS / "reference/token_formats.ipynb", as_version=4) for _ in range(2))
    nb.execute(fresh)
    shown = [[nb.output_text(output) for output in nb.outputs(notebook)] for notebook in (saved, fresh)]
    assert shown[0] == shown[1], "run: tools/nb.py sync nbs/reference/token_formats.ipynb"
