"""Text files that are cut into documents."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.text.io.compression import CHUNK
from tests.text.io.inputs import blocks, documents, save


@given(st.integers(-8, 2))
def test_a_separator_may_cross_a_chunk(shift):
    sections = ["é" * (CHUNK // 2 + shift), "\nb\n", "c"]
    found = documents(save("a.txt", "<|end|>".join([*sections, "\n"])), separator="<|end|>")
    assert [(d.id, d.text) for d in found] == [(f"a.txt:{i}", text) for i, text in enumerate(sections, 1)]


def test_a_huge_text_file_is_cut_with_a_warning_and_loses_nothing():
    content = "é word " * 2_500_000
    with pytest.warns(wb.WorkbenchWarning, match="separator="):
        found = blocks(save("a.txt", content))
    assert len(found) > 3 and "".join(text for block in found for text in block.texts) == content
