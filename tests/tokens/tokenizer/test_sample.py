"""Samples are bounded, fair and the same for any executor."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.tokens.tokenizer.sample import equal_share, sample_text


def test_a_sample_covers_a_sorted_corpus_evenly_whatever_the_executor():
    corpus = wb.Corpus.from_texts([f"{kind}{i:05} " * 500 for kind in "abc" for i in range(2000)])
    sample = sample_text(corpus, 1_000_000, executor=wb.Serial())
    assert sum(map(len, sample)) == 1_000_000
    kinds = Counter(piece[:1] for piece in sample)
    assert len(kinds) == 3 and all(70 < count < 120 for count in kinds.values())
    assert sample_text(corpus, 1_000_000, executor=wb.Processes(2)) == sample
    assert sample_text(corpus, 10**9, executor=wb.Serial())[: len(sample) - 1] == sample[:-1]


def test_one_huge_document_without_spaces_is_cut_between_characters():
    sample = sample_text(wb.Corpus.from_texts(["你" * 100_000]), 100_000)
    assert b"".join(sample).decode() == "你" * 33_333


@given(st.lists(st.integers(0, 100), min_size=1, max_size=6), st.integers(0, 400))
def test_the_share_is_the_largest_that_fits(sizes, budget):
    share = equal_share(sizes, budget)
    assert sum(min(size, share) for size in sizes) <= budget
    assert share == max(sizes) or sum(min(size, share + 1) for size in sizes) > budget
