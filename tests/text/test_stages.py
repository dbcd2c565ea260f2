import os
from dataclasses import dataclass

import pytest

import mypkg as wb


@dataclass(frozen=True)
class Noting(wb.Length):
    def measure(self, block):
        return super().measure(block) + len(os.environ.get("WORKBENCH_NO_SUCH_VARIABLE", ""))


def test_version_vouches_for_a_filter_class_of_ones_own(tmp_path, monkeypatch):
    def build(path, judge, **options):
        corpus = wb.Corpus.from_texts(["No.", "One fish."]).filter(judge, **options)
        return wb.tokenize(corpus, "bytes", tmp_path / path, executor=wb.Serial())

    with pytest.warns(wb.WorkbenchWarning, match="version="):
        build("bare", Noting(5))
    monkeypatch.setenv("WORKBENCH_NO_SUCH_VARIABLE", "long")
    with pytest.raises(wb.WorkbenchError, match="texts:1 was dropped, and is kept now"):
        build("bare", Noting(5))
    monkeypatch.delenv("WORKBENCH_NO_SUCH_VARIABLE")
    assert [build("vouched", Noting(5), version=1).n_documents for _ in range(2)] == [1, 1]
    for judge, version, changed in [(Noting(5), 2, "version"), (Noting(1), 1, "min")]:
        with pytest.raises(wb.WorkbenchError, match=f"{changed}: was"):
            build("vouched", judge, version=version)


def test_version_leaves_a_built_in_filter_as_it_is():
    corpus = wb.Corpus.from_texts(["a"])
    assert corpus.filter(wb.Length(5), version=1).spec() == corpus.filter(wb.Length(5)).spec()
