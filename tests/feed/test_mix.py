import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mypkg as wb
from mypkg.feed.mix import Interleaving
from tests.feed.samples import named_tokenizer, store_of, texts, tokenizer


def stores(**sizes):
    return {name: wb.TokenStore.from_ids(np.arange(n) + 10_000 * i) for i, (name, n) in enumerate(sizes.items())}


def test_the_first_hundred_rows_hold_fifty_of_each():
    mix = wb.Mix(stores(a=1000, b=1000), weights={"a": 0.5, "b": 0.5})
    batch = wb.Batches(mix, seq_len=4, batch_size=100, order="sequential")[0]
    assert batch.sources.count("a") == 50
    assert ((batch.inputs[:, 0] < 10_000) == (np.array(batch.sources) == "a")).all()


@given(
    weights=st.lists(st.floats(0, 1).map(lambda x: round(x, 3)), min_size=1, max_size=8).filter(any),
    start=st.integers(0, 10**7),
    length=st.integers(1, 300),
)
def test_every_stretch_holds_its_shares(weights, start, length):
    mix = Interleaving.of([(0, weights)])
    sources, counts = mix.assign(np.arange(start, start + length))
    for source, (weight, before) in enumerate(zip(weights, mix.taken(start), strict=True)):
        n = (sources == source).sum()
        assert abs(n - length * weight / sum(weights)) <= (3 if weight else 0)
        assert counts[sources == source].tolist() == list(range(before, before + n))


def test_each_source_runs_through_its_own_epochs():
    mix = wb.Mix(stores(large=4001, small=41), weights=[1, 1])
    batch = wb.Batches(mix, seq_len=4, batch_size=60)[0]
    small = batch.inputs[np.array(batch.sources) == "small", 0].reshape(3, 10) - 10_000
    assert (np.sort(small, axis=1) == np.arange(0, 40, 4)).all() and (small[0] != small[1]).any()


def test_budgets_give_their_shares_and_repeats_are_reported():
    with pytest.warns(wb.WorkbenchWarning, match="'b'.* 2.00 epochs"):
        mix = wb.Mix(stores(a=6000, b=50), tokens={"a": 5200, "b": 100})
    assert mix.epochs == {"a": 5200 / 6000, "b": 2}
    assert all(part in repr(mix) for part in ("5,200", "98.1%", "2.00 epochs"))
    batches = wb.Batches(mix, seq_len=4, batch_size=5)
    sources = [source for batch in batches for source in batch.sources]
    assert (batches.steps_per_epoch, sources.count("a"), sources.count("b")) == (265, 1300, 25)


def test_weights_change_at_the_token_count_of_a_stage():
    mix = wb.Mix(stores(a=401, b=401), weights=[1, 0], stages={40: [1, 1], 80: {"a": 0, "b": 1}})
    batch = wb.Batches(mix, seq_len=4, batch_size=30, order="sequential")[0]
    assert "".join(batch.sources) == "a" * 10 + "ab" * 5 + "b" * 10
    assert batch.inputs[np.array(batch.sources) == "b", 0].tolist() == list(range(10_000, 10_060, 4))
    assert mix.budgets == {"a": 60, "b": 742}


def test_stages_keep_their_budgets_when_rows_are_partly_empty():
    short, long = (wb.TokenStore.from_ids([[n] * n] * 200, name=str(n)) for n in (5, 20))
    mix = wb.Mix([short, long], weights=[1, 0], tokens=1000, stages={500: [0, 1]})
    batches = wb.Batches(mix, seq_len=32, batch_size=5, packing="documents", one_per_row=True)
    inputs = np.concatenate([batch.inputs for batch in batches])
    assert {name: (inputs == int(name)).sum() for name in mix.stores} == mix.budgets == {"5": 500, "20": 500}


def test_shares_are_of_tokens_when_rows_differ_in_fill():
    short, long = (wb.TokenStore.from_ids([[n] * n] * 200, name=str(n)) for n in (5, 20))
    batches = wb.Batches(
        wb.Mix([short, long], weights=[1, 1]), seq_len=20, batch_size=100, packing="documents", one_per_row=True
    )
    inputs = batches[0].inputs
    assert (inputs == 5).sum() == (inputs == 20).sum() == 400


def test_stores_of_different_tokenizers_do_not_mix(request):
    plain, other = (store_of(texts(5), named_tokenizer(name, request)) for name in ("bytes", "gpt2"))
    with pytest.raises(wb.WorkbenchError, match="different tokenizers"):
        wb.Mix({"a": plain, "b": other})
    with pytest.raises(wb.WorkbenchError, match="tokenizer"):
        wb.Mix({"a": plain} | stores(b=10))


def test_appended_special_tokens_mix_only_if_they_agree():
    plain, one, other = (store_of(texts(5), tokenizer("bytes").with_special_tokens(n)) for n in ([], ["<a>"], ["<b>"]))
    assert wb.Mix({"plain": plain, "one": one}).tokenizer == one.tokenizer
    with pytest.raises(wb.WorkbenchError, match="different tokenizers"):
        wb.Mix({"one": one, "other": other})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": {"a": 1}}, "each of"),
        ({"weights": [1, -1]}, r"weights\['b'\]"),
        ({"weights": {0.8, 0.2}}, "a number for each"),
        ({"weights": [0, 0]}, "above 0"),
        ({"weights": [1, float("nan")]}, "nan"),
        ({"weights": [1, 1], "tokens": [5, 5]}, "Budgets"),
        ({"stages": {0: [1, 1]}}, "stage"),
    ],
)
def test_bad_shares_are_named(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Mix(stores(a=10, b=10), **options)


def test_a_source_too_short_for_a_row_is_named():
    with pytest.raises(wb.WorkbenchError, match="'b' is too short"):
        wb.Batches(wb.Mix(stores(a=100, b=4)), seq_len=4, batch_size=2)
