from collections import Counter
from dataclasses import dataclass

import numpy as np
import pytest

import mypkg as wb
from mypkg.feed.audit import source_warnings
from tests.feed.samples import OBJECTIVES, batches_of, store_of, texts, tokenizer


@pytest.mark.parametrize("objective", OBJECTIVES, ids=repr)
def test_healthy_batches_get_no_warning(objective):
    batches = batches_of(store_of(texts(300, longest=400), tokenizer("bytes")), objective, seq_len=1024, batch_size=8)
    audit = batches.audit(20)
    assert audit.warnings == []
    assert audit.scored == pytest.approx(np.mean([batches[step].targets != -100 for step in range(20)]))


@pytest.mark.parametrize("order", ["shuffle", "sequential", "random"])
@pytest.mark.parametrize("steps", [3, 40])
def test_repeated_and_unseen_tokens_equal_a_direct_count(order, steps):
    stores = {"a": wb.TokenStore.from_ids(np.arange(500)), "b": wb.TokenStore.from_ids(np.arange(1000, 1090))}
    batches = wb.Batches(wb.Mix(stores, weights=[3, 1]), seq_len=7, batch_size=4, order=order)
    targets = Counter(token for step in range(steps) for token in batches[step].targets.ravel())
    seen = set(targets).union(*(batches[step].inputs.ravel() for step in range(steps)))
    for name, use in batches.audit(steps).sources.items():
        ids = stores[name].tokens().tolist()
        assert use.repeated == sum(max(targets[i] - 1, 0) for i in ids)
        assert use.never_seen == len(set(ids) - seen)
        assert use.share == sum(targets[i] for i in ids) / targets.total()


def test_a_very_long_run_is_estimated_and_says_so():
    audit = wb.Batches(wb.TokenStore.from_ids(np.arange(1001)), seq_len=10, batch_size=10).audit(10**9)
    assert audit.sampled_steps == 200 and audit.sources["ids"].estimated and "about" in repr(audit)
    assert audit.sources["ids"].epochs == pytest.approx(10**8, rel=0.01)


@dataclass(frozen=True)
class Unshifted(wb.Objective):
    def build(self, windows):
        inputs = windows.tokens[:, :-1]
        return wb.Rows(inputs.copy(), inputs.copy(), np.arange(windows.seq_len))


@pytest.mark.parametrize(
    ("objective", "options", "message"),
    [
        (wb.Causal(), {"seq_len": 1024, "packing": "documents", "one_per_row": True}, "padding"),
        (wb.FIM(1), {"seq_len": 32}, "trimmed"),
        (wb.MLM(), {"seq_len": 3}, "hides 3"),
        (Unshifted(), {"seq_len": 32}, "equal their own input"),
    ],
)
def test_what_is_suspicious_is_said_in_plain_words(objective, options, message):
    audit = batches_of(store_of(texts(300), tokenizer("bytes")), objective, batch_size=8, **options).audit(20)
    assert any(message in warning for warning in audit.warnings) and message in repr(audit)


@pytest.mark.parametrize("packing", ["concat", "documents"])
@pytest.mark.parametrize("order", ["shuffle", "sequential", "random"])
@pytest.mark.parametrize("epochs", [0.7, 1.5])
def test_the_estimate_of_a_quick_audit_is_close_to_the_count(packing, order, epochs):
    lengths = np.random.default_rng(0).integers(2, 9, 60_000)
    store = wb.TokenStore.from_ids(np.split(np.ones(lengths.sum(), int), lengths.cumsum()[:-1]))
    batches = wb.Batches(store, seq_len=8, batch_size=8, order=order, packing=packing)
    steps = round(epochs * len(batches))
    counted = batches.audit(steps).sources["ids"]
    estimated = batches.audit(steps, quick=True).sources["ids"]
    assert estimated.estimated and not counted.estimated
    for name in ("tokens", "repeated", "never_seen"):
        assert abs(getattr(estimated, name) - getattr(counted, name)) < 0.01 * store.n_tokens, name


def test_a_stage_that_the_steps_never_reach_is_named():
    stores = {"a": wb.TokenStore.from_ids(np.arange(5000)), "b": wb.TokenStore.from_ids(np.arange(5000))}
    batches = wb.Batches(wb.Mix(stores, weights=[1, 1], stages={4000: [1, 3]}), seq_len=10, batch_size=10)
    assert "stage 1 of the mix's 2" in batches.audit(40).warnings[0]
    assert source_warnings(batches.stream, 400) == batches.audit(40).warnings
    assert batches.audit(41).warnings == []
