import itertools
import string
import unicodedata

import numpy as np
import pytest

from mypkg.core.errors import WorkbenchError
from mypkg.text.dedup.minhash import minhash_signatures, ngram_hashes

WORDS = ["".join(letters) for letters in itertools.product(string.ascii_lowercase, repeat=3)]


def words(text, **options):
    return ngram_hashes([text], 1, **options)[0].tolist()


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Hello,   WORLD!", "hello\nworld"),
        ("Straße ﬁn ＡＢＣ", "STRASSE fin abc"),
        ("café naïve", "cafe\u0301 naive"),
        ("ПРИВЕТ, мир", "привет мир"),
        ("ΟΔΟΣ", "οδός"),
        ("كَتَبَ الولد", "كتب الولد"),
        ("你好，世界。", "你 好 世 界"),
        ("ｶﾞｲﾄﾞ", "ガイド"),
        ("한국어", unicodedata.normalize("NFD", "한국어")),
        ("hy\u00adphen\u00a0a\u200bb", "hyphen a b"),
        ("in 2021 or ٢٠٢٤", "in 7 or 8"),
        ("a\ud800b\x00c", "a b c"),
    ],
)
def test_spelling_variants_give_the_same_words(first, second):
    assert words(first) == words(second) != []


@pytest.mark.parametrize(
    ("first", "second"), [("कि", "कु"), ("か", "が"), ("ab c", "a bc"), ("мир", "мор"), ("กิน", "กัน")]
)
def test_different_words_stay_different(first, second):
    assert words(first) != words(second)


def test_numbers_can_be_kept():
    assert words("12 + 30", keep_numbers=True) != words("12 + 31", keep_numbers=True)


def test_a_character_that_folds_to_several_words_fits():
    assert len(words("ﷺ ㍿" * 1000)) == 8000


def test_ngrams_depend_on_order_and_do_not_cross_texts():
    hashes, offsets = ngram_hashes(["a b c", "", "b a", "x", "b c"], 2)
    assert offsets.tolist() == [0, 2, 2, 3, 3, 4]
    assert hashes[1] == hashes[3] and len(set(hashes.tolist())) == 3
    assert [part.tolist() for part in ngram_hashes([], 5)] == [[], [0]]


def test_distinct_ngrams_have_distinct_and_evenly_spread_hashes():
    hashes, _ = ngram_hashes([" ".join(WORDS)], 2)
    assert len(set(hashes.tolist())) == len(WORDS) - 1
    assert all(abs(((hashes >> np.uint64(bit)) & np.uint64(1)).mean() - 0.5) < 0.02 for bit in range(64))


def test_short_texts_have_no_signature():
    signatures, has_signature = minhash_signatures(["", "...", "one two three four", "one two three four five"])
    assert signatures.shape == (4, 112) and signatures.dtype == np.uint32
    assert has_signature.tolist() == [False, False, False, True]


@pytest.mark.parametrize("shift", [10, 40, 100])
def test_signatures_estimate_jaccard_similarity_as_independent_draws_would(shift):
    jaccard = (200 - shift) / (200 + shift)
    starts = range(0, 16_000, 40)
    first, second = ([" ".join(WORDS[at + by : at + by + 204]) for at in starts] for by in (0, shift))
    same = minhash_signatures(first, seed=3)[0] == minhash_signatures(second, seed=3)[0]
    assert same.mean() == pytest.approx(jaccard, abs=0.015)
    assert same.mean(axis=1).std() == pytest.approx(np.sqrt(jaccard * (1 - jaccard) / 112), rel=0.2)
    assert same.reshape(-1, 8).all(axis=1).mean() == pytest.approx(jaccard**8, abs=0.03)


def test_signatures_are_pinned_and_depend_on_the_seed():
    texts = ["The quick brown fox jumps over the lazy dog."]
    assert minhash_signatures(texts, n_hashes=3)[0].tolist() == [[906888353, 375688946, 306982167]]
    assert (minhash_signatures(texts, seed=0)[0] != minhash_signatures(texts, seed=1)[0]).all()


@pytest.mark.parametrize("options", [{"ngram": 0}, {"n_hashes": 0}, {"seed": "a"}])
def test_bad_arguments_are_named(options):
    with pytest.raises(WorkbenchError, match=next(iter(options))):
        minhash_signatures(["a"], **options)
