"""The code that the manual offers for copying runs as it stands on its page, on stand-in files."""

import ast
import contextlib
import gzip
import inspect
import json
import random
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import nbformat
import pytest

import mypkg as wb
from mypkg.cli.main import main
from tools import nb

pytestmark = pytest.mark.filterwarnings("ignore::mypkg.WorkbenchWarning")  # on so little text, much is warned of

PAGES = [path for path in nb.notebooks() if path.parent.name in ("tutorials", "guides", "methods")]
PAGES += [nb.NOTEBOOKS / "reference" / f"{name}.ipynb" for name in ("input_formats", "limits", "token_formats")]
FENCE = re.compile(r"^```(python|sh)\n(.*?)^```", re.S | re.M)

TINY = wb.ModelConfig(layers=1, width=16, heads=2)
# An example names its sizes in capitals. Their values are all that a test changes in it.
SMALL = {
    "MODEL": TINY,
    "TRIAL_MODEL": TINY,
    "MODELS": {"small": TINY, "large": wb.ModelConfig(layers=1, width=32, heads=2)},
    "STEPS": 2,
    "TRIAL_STEPS": 1,
    "TRUNK_STEPS": 1,
    "STEPS_BY_SIZE": {"small": 1, "large": 1},
    "RATES": [0.01, 0.02],
    "SEEDS": 2,
    "VOCAB_SIZE": 450,
    "SEQ_LEN": 64,
    "BATCH_SIZE": 4,
}
NEEDS_A_CLUSTER = ("pip", "ray")  # the commands that set one up; tests/cluster starts Ray in a network of its own
LOGGERS = ("wandb", "torch.utils.tensorboard")  # not among our requirements, so mocks stand in

WORDS = """the be to of and that have with ferry harbour pilot morning weather between people village market river
would bring their water garden winter summer before after little house small often never because through children bread
walked found carried watched painted opened window evening story friend letter mountain green quiet early together"""
GRAMMAR = {"sentence_good": "The boats are here.", "sentence_bad": "The boats is here."}
QUESTION = {"choices": ["one", "two"], "gold": 1}


def markdown(path):
    cells = nbformat.read(path, as_version=4).cells
    return "\n\n".join(cell.source for cell in cells if cell.cell_type == "markdown")


def name(path):
    return path.relative_to(nb.NOTEBOOKS).as_posix()


def passages(count, rng):
    """Different texts that pass for English prose."""
    words = WORDS.split()
    return [" ".join(" ".join(rng.choices(words, k=10)).capitalize() + "." for _ in range(6)) for _ in range(count)]


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode())


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def warc_record(number, text):
    page = f"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n\r\n<html><body><p>{text}</p></body></html>"
    return (
        f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Target-URI: https://site{number}.example/\r\n"
        f"Content-Type: application/http; msgtype=response\r\nContent-Length: {len(page)}\r\n\r\n{page}\r\n\r\n"
    )


def make_text_files(rng):
    texts = passages(300, rng)
    texts[12] = "".join(chr(rng.randrange(0x4E00, 0x9000)) for _ in range(40))  # makes the loss of a run spike
    wb.Corpus.from_texts(texts).write("data/web.jsonl.zst")
    write("data/trusted/pages.jsonl", jsonl({"text": text} for text in passages(12, rng)))
    for number, text in enumerate(passages(300, rng)):
        write(f"my-texts/{number}.txt", text)
        write(f"repos/module_{number}.py", "".join(f"print({line!r})\n" for line in text.split(". ")))
    records = "".join(warc_record(number, text) for number, text in enumerate(passages(20, rng)))
    Path("crawl").mkdir()
    Path("crawl/pages.warc.gz").write_bytes(gzip.compress(records.encode()))
    write("blocked.txt", "site0.example\n")
    write("blimp/agreement.jsonl", jsonl([GRAMMAR, {side: f"Look! {text}" for side, text in GRAMMAR.items()}]))
    write("arc_easy.jsonl", jsonl({"query": f"Which comes last of {number}?", **QUESTION} for number in range(5)))


def make_token_files(rng):
    web = wb.tokenize(wb.read("data/*.jsonl.zst"), "bytes", "stores/web")
    wb.tokenize(wb.Corpus.from_texts(passages(100, rng)), "bytes", "stores/books")
    wb.tokenize(wb.Corpus.from_texts(passages(6, rng)), "bytes", "stores/val")
    wb.train(wb.Batches(web, seq_len=32, batch_size=2, order="sequential"), "runs/small", steps=90, model=TINY)

    train = wb.tokenize(wb.Corpus.from_texts(passages(20, rng)), "gpt2", "exported/train")
    val = wb.tokenize(wb.Corpus.from_texts(passages(5, rng)), "gpt2", "exported/val")
    wb.export(train, "data/train.bin", format="nanogpt")
    wb.export(train, "rows", format="hdf5", seq_len=64)
    wb.export(train, "fineweb10B/fineweb_train.bin", format="llmc")
    wb.export(val, "fineweb10B/fineweb_val.bin", format="llmc")


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory, hub):
    """A folder with every file that an example takes for the reader's own."""
    hub("openai-community/gpt2")
    hub("google-bert/bert-base-uncased")
    folder = tmp_path_factory.mktemp("stand-ins")
    rng = random.Random(0)
    with contextlib.chdir(folder):
        make_text_files(rng)
        make_token_files(rng)
    return folder


def run_python(code, namespace, sizes):
    for statement in ast.parse(code).body:
        exec(compile(ast.Module([statement], []), "the example", "exec"), namespace)
        target = ast.unparse(statement.targets[0]) if isinstance(statement, ast.Assign) else None
        if target in sizes:
            namespace[target] = sizes[target]


def run_shell(code):
    for line in code.splitlines():
        words = shlex.split(line, comments=True)
        if not words or words[0] in NEEDS_A_CLUSTER:
            continue
        if words[0] == "make":  # a real one would install, or start these tests again
            subprocess.run([*words, "--dry-run"], cwd=nb.ROOT, check=True, capture_output=True)
            continue
        assert words[0] == "workbench", f"no test runs: {line}"
        with pytest.raises(SystemExit) as ended:
            main(words[1:])
        assert ended.value.code == 0, line


def run_examples(text, namespace, sizes):
    for language, code in FENCE.findall(text):
        if language == "python":
            run_python(code, namespace, sizes)
        else:
            run_shell(code)


def imports_and_classes(path):
    """What an example may take from the cells of its page."""
    namespace = {"__name__": __name__}
    for cell in nbformat.read(path, as_version=4).cells:
        for statement in ast.parse(cell.source).body if cell.cell_type == "code" else []:
            if isinstance(statement, ast.Import | ast.ImportFrom | ast.ClassDef):
                run_python(ast.unparse(statement), namespace, {})
    return namespace


@pytest.mark.parametrize("path", [path for path in PAGES if FENCE.search(markdown(path))], ids=name)
def test_the_examples_of_a_page_run_on_stand_in_files(path, stand_ins, tmp_path, monkeypatch):
    shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    text = markdown(path)
    monkeypatch.setattr(wb, "Ray", lambda address: wb.Serial())  # no cluster is contacted
    for logger in LOGGERS:
        if logger in text:  # only there, since transformers looks for them too
            monkeypatch.setitem(sys.modules, logger, mock.MagicMock())
    run_examples(text, imports_and_classes(path), SMALL | {"SHARED": str(tmp_path)})


def test_every_line_of_the_readme_runs_in_order_in_an_empty_folder(in_a_new_folder, capsys):
    run_examples(nb.README.read_text("utf-8"), {}, sizes={})
    printed = capsys.readouterr().out
    assert printed.startswith("mixed is better than prose")
    assert "file='mine.jsonl'" in printed
    assert wb.open_tokens("data/train.bin").n_tokens == wb.open_tokens("stores/mine").n_tokens


def unknown_names(text):
    """The `wb.` names in the inline code of `text` that do not exist, and the keywords that their calls do not take."""
    for code in re.findall(r"`([^`\n]*wb\.[^`\n]*)`", FENCE.sub("", text)):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "wb" and node.attr not in wb.__all__:
                yield f"wb.{node.attr}"
            called = ast.unparse(node.func).removeprefix("wb.") if isinstance(node, ast.Call) else None
            if called in wb.__all__:
                try:
                    inspect.signature(getattr(wb, called)).bind_partial(**{word.arg: 0 for word in node.keywords})
                except TypeError as error:
                    yield f"wb.{called} {error}"


def test_inline_code_uses_only_names_and_keywords_that_exist():
    assert list(unknown_names("`wb.Nothing`, `wb.MLM(share=1)` and `wb.MLM(rate=1)`")) == [
        "wb.Nothing",
        "wb.MLM got an unexpected keyword argument 'share'",
    ]
    assert [(name(path), fault) for path in [nb.INDEX, *PAGES] for fault in unknown_names(markdown(path))] == []
