"""The sample corpora are real, repeatable and free of side effects."""

import ast
import sys
import sysconfig
from pathlib import Path

import pytest

import mypkg as wb
from mypkg.text.samples import docstrings

LIBRARY = Path(sysconfig.get_path("stdlib"))


def documents(name):
    return [document for part in wb.sample_corpus(name).source.parts() for document in part.load().documents()]


def test_code_is_the_standard_library():
    found = {document.id: document.text for document in documents("code")}
    assert found["json/decoder.py:1"] == (LIBRARY / "json/decoder.py").read_text("utf-8")
    assert list(found) == sorted(found) and not any("site-packages" in name for name in found)


def test_prose_has_its_three_kinds_repeats_itself_and_imports_none_of_them():
    before = set(sys.modules)
    found = documents("prose")
    assert {document.meta["kind"] for document in found} == {"reference", "docstrings", "readme"}
    assert found == documents("prose") and len({document.id for document in found}) == len(found)
    assert not {"antigravity", "this", "turtle", "pydoc_data.topics"} & (set(sys.modules) - before)
    assert wb.sample_corpus("prose").spec() == wb.sample_corpus("prose").spec() != wb.sample_corpus("code").spec()


@pytest.mark.parametrize("module", ["doctest", "inspect", "difflib", "tokenize", "asyncio/tasks"])
def test_the_scan_finds_the_docstrings_that_a_full_parse_finds(module):
    source = (LIBRARY / f"{module}.py").read_text("utf-8")
    owners = ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, owners) and ast.get_docstring(node)]
    lines = source.split("\n")
    nodes = [node for node in nodes if lines[node.body[0].lineno - 1].lstrip(" r").startswith(('"""', "'''"))]
    assert sorted(docstrings(source)) == sorted(map(ast.get_docstring, nodes))
