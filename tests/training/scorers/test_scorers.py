"""Sequence classifiers and `Perplexity`, with plain calls of the models as judges."""

import json
import multiprocessing
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import mypkg as wb
from mypkg.training.devices import using_threads
from mypkg.training.scorers.running import Placement

pytestmark = [pytest.mark.usefixtures("in_a_new_folder"), pytest.mark.filterwarnings("ignore:.*needs special tokens")]

TEXTS = ["a proof", "buy now", "the lemma", "x", "café 证明 <|endoftext|>", "a long text that goes on " * 3]
CONTEXT = 16
SIZES = {"vocab_size": 260, "max_position_embeddings": CONTEXT, "initializer_range": 0.5, "hidden_size": 16}
SIZES |= {"num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
EOS = 256


def build(name, **options):
    torch.manual_seed(0)
    model_class = getattr(transformers, name)
    return model_class(model_class.config_class(**SIZES | options)).eval()


def saved(model, tokenizer=None, path="model"):
    model.save_pretrained(path)
    (tokenizer or wb.load_tokenizer("bytes")).to_transformers().save_pretrained(path)
    return path


@pytest.mark.parametrize(
    ("name", "options", "label", "expected"),
    [
        ("BertForSequenceClassification", {"num_labels": 1}, None, lambda out: out[0]),
        ("BertForSequenceClassification", {"num_labels": 3}, "LABEL_2", lambda out: out.softmax(0)[2]),
        (
            "BertForSequenceClassification",
            {"id2label": {0: "code", 1: "maths"}, "problem_type": "multi_label_classification"},
            "maths",
            lambda out: out[1].sigmoid(),
        ),
        # It has no padding token, and reads its last position.
        ("GPT2ForSequenceClassification", {"id2label": {0: "good", 1: "bad"}}, None, lambda out: out.softmax(0)[0]),
        # It mixes all positions, and takes no mask.
        ("FNetForSequenceClassification", {"num_labels": 1}, None, lambda out: out[0]),
    ],
)
def test_a_classifier_scores_each_text_as_if_it_were_alone(name, options, label, expected):
    model = build(name, **options)
    scorer = wb.load_classifier(saved(model), label=label)
    alone = [expected(model(torch.tensor([[*text.encode()[:CONTEXT]]])).logits[0]).item() for text in TEXTS]
    np.testing.assert_allclose(scorer([*TEXTS, ""]), [*alone, np.nan], atol=1e-4)
    assert f"only the first {CONTEXT} tokens" in repr(scorer)


def test_a_classifier_that_would_mislead_is_refused():
    model = build("BertForSequenceClassification")
    with pytest.raises(wb.WorkbenchError, match="'LABEL_0', 'LABEL_1'"):
        wb.load_classifier(saved(model))
    model.save_pretrained("bare")
    with pytest.raises(wb.WorkbenchError, match="tokenizer"):
        wb.load_classifier("bare", label="LABEL_1")


def test_a_classifier_outlives_its_files_and_a_worker_refuses_new_ones():
    scorer = wb.load_classifier(saved(build("BertForSequenceClassification", num_labels=1, layer_norm_eps=1e-3)))
    before = scorer(TEXTS)
    task = pickle.dumps(scorer)
    assert len(task) < 3000
    with Path("model/model.safetensors").open("r+b") as file:
        file.seek(-4000, 2)
        file.write(bytes(4000))
    assert scorer(TEXTS).tolist() == before.tolist()
    assert wb.load_classifier("model").spec() != scorer.spec()
    with pytest.raises(wb.WorkbenchError, match="has changed"):
        pickle.loads(task)(TEXTS)


def plain_perplexity(model, text, first=EOS, lead=()):
    """One token at a time, each after what its window has before it."""
    ids = [first, *text.encode()]
    context = ids[:1]
    nats = 0.0
    for target in ids[1:]:
        output = model(torch.tensor([context]))
        nats -= getattr(output, "logits", output)[0, -1].log_softmax(0)[target].item()
        context = [*context, target] if len(context) < CONTEXT else [*lead, target]
    return np.exp(nats / (len(ids) - 1))


def test_perplexity_of_a_folder_and_of_its_module():
    model = build("GPT2LMHeadModel")
    expected = [*(plain_perplexity(model, text) for text in TEXTS), np.nan]
    for scorer in (wb.Perplexity(saved(model)), wb.Perplexity(model.train(), tokenizer="bytes")):
        np.testing.assert_allclose(pickle.loads(pickle.dumps(scorer))([*TEXTS, ""]), expected, rtol=1e-4)
        assert scorer([]).shape == (0,)
    assert model.training


def test_a_start_token_begins_every_window():
    model = build("LlamaForCausalLM")
    tokenizer = wb.load_tokenizer("bytes").with_special_tokens(["<s>"])
    bos = tokenizer.token_id("<s>")
    expected = [plain_perplexity(model, text, bos, [bos]) for text in TEXTS]
    foreign = tokenizer.to_transformers()
    del foreign.init_kwargs["workbench_bos"]  # as from the hub, where nothing says how the model was trained
    model.save_pretrained("foreign")
    foreign.save_pretrained("foreign")
    for folder in ("foreign", saved(model, wb.load_tokenizer(tokenizer, bos=True))):
        np.testing.assert_allclose(wb.Perplexity(folder)(TEXTS), expected, rtol=1e-4)


def test_later_training_changes_the_next_scorer_only():
    model = build("GPT2LMHeadModel", hidden_size=256)
    scorer = wb.Perplexity(model, tokenizer="bytes")
    before = scorer(TEXTS).tolist()
    assert wb.Perplexity(model, tokenizer="bytes").spec() == scorer.spec()
    assert len(pickle.dumps(scorer)) < 4 * model.num_parameters() / 50

    model.lm_head.weight.data.mul_(0.5)
    assert scorer(TEXTS).tolist() == pickle.loads(pickle.dumps(scorer))(TEXTS).tolist() == before
    assert wb.Perplexity(model, tokenizer="bytes").spec() != scorer.spec()


@pytest.mark.parametrize(
    ("name", "message"),
    [("BertForMaskedLM", "no perplexity"), ("BertLMHeadModel", "sees later tokens"), ("GPT2Model", "logits")],
)
def test_a_model_without_a_likelihood_is_refused(name, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.Perplexity(build(name), tokenizer="bytes")


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    store = wb.tokenize(wb.Corpus.from_texts(TEXTS * 10), "bytes", folder / "store", executor=wb.Serial())

    def train(objective):
        batches = wb.Batches(store, objective, seq_len=CONTEXT, batch_size=2)
        return wb.train(batches, folder / objective.name, model=wb.ModelConfig(width=16, layers=1, heads=2), steps=5)

    return train


def test_perplexity_of_a_run(train):
    run = train(wb.Causal())
    scorer = wb.Perplexity(run)
    model = wb.load_model(run)
    np.testing.assert_allclose(scorer(TEXTS), [plain_perplexity(model, text) for text in TEXTS], rtol=1e-4)
    assert wb.Perplexity(run.path).spec() == json.loads(json.dumps(scorer.spec()))
    assert wb.Perplexity(run.at(0)).spec() != scorer.spec() != wb.Perplexity(run, seq_len=8).spec()
    with pytest.raises(wb.WorkbenchError, match="holds a run, not a classifier"):
        wb.load_classifier(run.path)
    with pytest.raises(wb.WorkbenchError, match="not one string"):
        scorer("a proof")


def test_span_corruption_has_no_perplexity_and_a_prefix_model_has(train):
    with pytest.raises(wb.WorkbenchError, match="no perplexity"):
        wb.Perplexity(train(wb.SpanCorruption()))
    scorer = wb.Perplexity(train(wb.PrefixLM()))
    np.testing.assert_allclose(scorer(TEXTS), [scorer([text])[0] for text in TEXTS], rtol=1e-4)


class CountsThreads(torch.nn.Embedding):
    def forward(self, inputs):
        return super().forward(inputs) * torch.get_num_threads()


def test_the_number_of_threads_does_not_count():
    scorer = wb.Perplexity(CountsThreads(260, 260), tokenizer="bytes", seq_len=CONTEXT)
    with using_threads(1):
        alone = scorer(TEXTS).tolist()
    with using_threads(2):
        assert scorer(TEXTS).tolist() == alone
        assert torch.get_num_threads() == 2


def test_workers_take_the_gpus_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    chosen = []
    for number in range(1, 7):
        monkeypatch.setattr(multiprocessing.current_process(), "name", f"LokyProcess-{number}")
        chosen.append(Placement().choose(is_worker=True).index)
        assert Placement("cuda:2").choose(is_worker=True).index == 2
        assert Placement().choose(is_worker=False).index == 0
    assert sorted(chosen) == [0, 0, 1, 1, 2, 2]
