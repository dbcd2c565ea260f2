"""The filters against datatrove's, run here on a sample. benchmarks/bench_filters.py compares every document."""

import random
from collections import Counter

import pytest

import mypkg as wb
from benchmarks.bench_filters import our_results, pairs, peer_results
from mypkg.text.filters.words import split_tokens


@pytest.fixture(scope="module", params=["manuals", "books", "handbook"])
def texts(request, shared_data):
    corpus = wb.read(shared_data / "corpora" / f"{request.param}.jsonl.zst")
    english = [page.text for page in corpus if page.meta.get("lang", "en") == "en" and len(page.text) < 8000]
    return random.Random(2).sample(english, 40)


def test_decisions_and_cleaned_texts_are_datatroves(texts):
    filters = pairs()
    expected = [[peer_results(peer, [text])[0] for _, _, peer, _ in filters] for text in texts]
    for i, (name, ours, _, _) in enumerate(filters):
        same = [found == row[i] for found, row in zip(our_results(ours, texts), expected, strict=True)]
        assert sum(same) >= 0.95 * len(texts), name


def test_tokens_are_spacys(texts):
    from datatrove.utils.text import split_into_words

    text = "\n".join(texts[:15])
    ours, theirs = Counter(split_tokens(text)), Counter(split_into_words(text))
    assert (ours & theirs).total() > 0.99 * max(ours.total(), theirs.total())


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Gopher repetition", "\n \n".join(f"alpha{i} beta{i} gamma{i}" for i in range(20))),
        ("FineWeb", "".join(f"On day {day} the river rose a little higher.\r\n" for day in range(9))),
        ("C4", "河水整夜上涨了。\n" * 5),
        ("C4", "She said: “The river is rising.”\n" * 5),
    ],
    ids=["lines of spaces", "CRLF", "Chinese", "curly quotes"],
)
def test_the_documented_differences_are_real(name, text):
    ours, peer = next(pair[1:3] for pair in pairs() if pair[0] == name)
    assert ours.why(text) is None and peer_results(peer, [text]) == [None]
