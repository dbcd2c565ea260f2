import math
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import mypkg as wb
from mypkg.core.batch import IGNORE
from mypkg.runs.metrics.rows import as_batches, continuations, infills
from mypkg.training.evaluation.scores import Evaluator

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")
CPU = torch.device("cpu")
BYTES = wb.load_tokenizer("bytes")
VAL = wb.Corpus.from_texts([f"Document {i} has a 🎉 and {'some more words, ' * (i % 7)}and an end." for i in range(30)])


def batches_for(objective, **options):
    store = wb.TokenStore.from_ids([[*BYTES.encode("training text " * 40), BYTES.eos_id]], BYTES)
    return wb.Batches(store, objective, **{"seq_len": 48, "batch_size": 2} | options)


def random_model(batches):
    config = wb.ModelConfig(layers=1, width=16, heads=2, style="classic")
    model = wb.Transformer(config.fitted(batches.vocab_size, batches.seq_len))
    for weight in model.parameters():
        weight.data.mul_(8 if weight.ndim == 2 else 1)
    return model


class Uniform(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.size = size

    def forward(self, inputs, mask=None):
        return torch.zeros(*inputs.shape, self.size)


def test_a_uniform_model_over_256_bytes_takes_eight_bits_a_byte():
    scores = Evaluator.prepare(VAL, batches_for(wb.Causal())).score(Uniform(256), CPU)
    assert scores["val_bits_per_byte"] == pytest.approx(8, abs=1e-6)
    assert scores["val_continuation_bits_per_byte"] == pytest.approx(8, abs=1e-6)


@pytest.mark.parametrize(
    ("objective", "metrics"),
    [
        (wb.Causal(), "bits_per_byte continuation_bits_per_byte"),
        (wb.FIM(), "bits_per_byte continuation_bits_per_byte infill_bits_per_byte"),
        (wb.PrefixLM(), "continuation_bits_per_byte"),
        (wb.UL2(), "continuation_bits_per_byte"),
        (wb.SpanCorruption(), ""),
        (wb.MLM(0.4), "masked_loss masked_accuracy"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
@pytest.mark.parametrize("isolated", [False, True])
def test_each_objective_gets_its_own_metrics_and_the_same_numbers_every_time(objective, metrics, isolated):
    batches = batches_for(objective, isolate_documents=isolated)
    evaluator = Evaluator.prepare(VAL, batches)
    model = random_model(batches)
    state = torch.get_rng_state()
    first = evaluator.score(model, CPU)
    assert list(first) == [f"val_{name}" for name in ["loss", *metrics.split()]]
    assert all(map(math.isfinite, first.values()))
    batches[0], batches[1]
    other = pickle.loads(pickle.dumps(Evaluator.prepare(VAL, batches.replace(seed=5, batch_size=3))))
    assert other.score(model, CPU) == evaluator.score(model, CPU) == first and other.spec() == evaluator.spec()
    assert torch.equal(state, torch.get_rng_state())


def test_all_objectives_get_the_same_continuations_after_the_same_prefixes():
    found = []
    for objective in (wb.Causal(), wb.FIM(), wb.PrefixLM(), wb.UL2()):
        evaluator = Evaluator.prepare(VAL, batches_for(objective))
        text = evaluator.texts["val"]
        tokenizer = evaluator.settings.tokenizer
        spans = list(continuations(text, evaluator.settings))
        if objective.name == "UL2":
            assert {span.prompt[0] for span in spans} == {tokenizer.token_id("[S2S]")}
        found.append([(span.prompt[objective.name == "UL2" :].tolist(), span.start, span.stop) for span in spans])
        [together] = as_batches(iter(spans), text, 100)
        batch = together.batch
        assert batch.inputs.shape[1] <= 48 and (batch.reach is None) == (objective.attention == "causal")
        rows, places = np.nonzero(batch.targets != IGNORE)
        assert (batch.attention_mask()[rows, places].sum(1) == places + 1).all()  # no target sees its answer
    assert len(found[0]) > 10 and all(other == found[0] for other in found)


@pytest.mark.parametrize("objective", [wb.UL2(), wb.FIM()], ids=["continuation", "infill"])
def test_padded_rows_score_as_each_span_does_alone(objective):
    batches = batches_for(objective)
    evaluator = Evaluator.prepare(VAL, batches)
    model = random_model(batches)
    text = evaluator.texts["val"]
    filling = objective.name == "FIM"
    make_spans = infills if filling else continuations
    assert evaluator.settings.piece_bytes == 36
    nats = 0
    size = 0
    for span in make_spans(text, evaluator.settings):
        answer = torch.tensor(text.ids[span.start : span.stop].astype(np.int64))
        row = torch.cat([torch.tensor(span.prompt), answer[:-1]])[None]
        reach = torch.arange(row.shape[1]).clamp(min=span.n_bidirectional - 1)[None]
        logits = model(row, reach=reach)[0, -len(answer) :]
        nats += nn.functional.cross_entropy(logits, answer, reduction="sum").item()
        size += len(answer)
    score = evaluator.score(model, CPU)[f"val_{'infill' if filling else 'continuation'}_bits_per_byte"]
    assert score == pytest.approx(nats / size / math.log(2), rel=1e-5)


def test_masked_scores_use_the_same_masks_whatever_the_rate_in_training():
    model = random_model(batches_for(wb.MLM()))
    usual, heavy = (Evaluator.prepare(VAL, batches_for(wb.MLM(rate))).score(model, CPU) for rate in (0.15, 0.6))
    assert usual["val_masked_loss"] == heavy["val_masked_loss"] and usual["val_loss"] != heavy["val_loss"]


def test_masked_accuracy_is_the_share_of_right_guesses():
    class AlwaysA(Uniform):
        def forward(self, inputs, mask=None):
            return super().forward(inputs) + (torch.arange(self.size) == ord("a"))

    batches = batches_for(wb.MLM())
    val = {"a": wb.Corpus.from_texts(["a" * 480]), "b": wb.Corpus.from_texts(["b" * 1440])}
    scores = Evaluator.prepare(val, batches).score(AlwaysA(batches.vocab_size), CPU)
    assert [scores[f"val_masked_accuracy{name}"] for name in ("/a", "/b", "")] == [1, 0, 0.25]


def test_a_model_trained_on_isolated_documents_is_not_shown_the_one_before():
    nats = {}
    for isolated in (False, True):
        batches = batches_for(wb.Causal(), isolate_documents=isolated)
        model = random_model(batches)
        losses = [
            Evaluator.prepare(wb.Corpus.from_texts([first, second]), batches).score(model, CPU)["val_loss"]
            for first in ("aaaaaaaa", "zzzzzzzz")
            for second in ("-one more", "-and last")
        ]
        nats[isolated] = abs(losses[0] - losses[1] - losses[2] + losses[3])  # zero if the two documents add up
    assert nats[True] < 1e-5 < nats[False]


def test_scoring_switches_off_dropout_and_gives_each_module_its_mode_back():
    model = nn.Sequential(nn.Embedding(257, 8), nn.Dropout(0.5), nn.Linear(8, 257).eval())
    evaluator = Evaluator.prepare(VAL, batches_for(wb.Causal()))
    assert evaluator.score(model, CPU) == evaluator.score(model, CPU)
    assert [module.training for module in model.modules()] == [True, True, True, False]
    assert all(weight.grad is None for weight in model.parameters())


def test_ids_without_a_tokenizer_get_a_loss_and_no_bits_per_byte():
    train, val = (wb.TokenStore.from_ids(np.arange(n) * n % 7) for n in (200, 90))
    scores = Evaluator.prepare(val, wb.Batches(train, seq_len=8, batch_size=2)).score(Uniform(7), CPU)
    assert scores == {"val_loss": pytest.approx(math.log(7))}


@pytest.mark.parametrize(
    ("val", "message"),
    [("stores/val", "open_tokens"), ({}, "empty"), ({3: VAL}, "name"), (wb.Corpus.from_texts(["x"]), "no text")],
)
def test_bad_held_out_text_is_refused_before_training(val, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        Evaluator.prepare(val, batches_for(wb.Causal()))


@pytest.mark.parametrize("objective", [wb.Causal(), wb.FIM(), wb.PrefixLM(), wb.UL2(), wb.MLM()], ids=lambda o: o.name)
def test_a_very_short_text_is_scored_or_else_refused_before_training(objective):
    batches = batches_for(objective, seq_len=16)
    scored = []
    for length in (2, 3, 5, 9, 15, 16, 17, 40):
        try:
            evaluator = Evaluator.prepare(wb.Corpus.from_texts([("ab c" * 10)[:length]]), batches)
        except wb.WorkbenchError as error:
            assert "held-out set 'val'" in str(error)
        else:
            assert all(map(math.isfinite, evaluator.score(Uniform(batches.vocab_size), CPU).values()))
            scored.append(length)
    assert scored[-4:] == [15, 16, 17, 40]
