import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import mypkg as wb

pytestmark = pytest.mark.filterwarnings("ignore:.*needs special tokens")
BYTES = wb.load_tokenizer("bytes")
TEXTS = [
    "The café on the corner opens at dawn 🎉, and the baker sells bread to those who wait in the rain.",
    "A language model gives each next token a probability. The better the model, the fewer bits the text takes.",
]


def store_of(texts, tokenizer=BYTES):
    return wb.TokenStore.from_ids([[*tokenizer.encode(text), tokenizer.eos_id] for text in texts], tokenizer)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    batches = wb.Batches(store_of([text.lower() for text in TEXTS] * 5), seq_len=32, batch_size=4)
    options = {"model": wb.ModelConfig(layers=1, width=16, heads=2), "checkpoint_every": 4}
    return wb.train(batches, tmp_path_factory.mktemp("runs") / "run", steps=8, val=store_of(TEXTS[::-1]), **options)


def test_bits_per_byte_equals_a_direct_computation_with_distilgpt2(hub):
    import transformers
    from transformers.convert_slow_tokenizer import bytes_to_unicode

    name = hub("distilbert/distilgpt2")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    theirs = transformers.AutoTokenizer.from_pretrained(name)
    ids = [token for text in TEXTS for token in [*theirs.encode(text), theirs.eos_token_id]]
    losses = []
    with torch.no_grad():
        for start in range(0, len(ids) - 1, 16):
            window = torch.tensor(ids[start : start + 17])
            losses += F.cross_entropy(model(window[None, :-1]).logits[0], window[1:], reduction="none").tolist()
    alphabet = set(bytes_to_unicode().values())  # one character of a token's name stands for one byte
    pieces = theirs.convert_ids_to_tokens(ids[1:])
    text = [(loss, piece) for loss, piece in zip(losses, pieces, strict=True) if piece != theirs.eos_token]
    n_bytes = sum(letter in alphabet for _, piece in text for letter in piece)
    assert n_bytes == len("".join(TEXTS).encode()) - len("The")

    result = wb.evaluate(model, store_of(TEXTS, wb.load_tokenizer(name)), seq_len=16)
    assert result.bits_per_byte == pytest.approx(sum(loss for loss, _ in text) / math.log(2) / n_bytes, rel=1e-5)
    assert result.loss == pytest.approx(np.mean(losses), rel=1e-5)
    assert wb.generate(model, "The café on", tokenizer=name, temperature=0, max_tokens=5) == theirs.decode(
        model.generate(torch.tensor([theirs.encode("The café on")]), max_new_tokens=5, do_sample=False)[0, -5:]
    )


def test_a_run_scores_as_it_logged_from_a_path_a_model_or_a_corpus(run):
    val = store_of(TEXTS[::-1])
    logged = run.metrics.iloc[-1]
    result = wb.evaluate(run, val, device="cpu")
    assert {f"val_{name}": logged[f"val_{name}"] for name in result.scores} == pytest.approx(
        {f"val_{name}": value for name, value in result.scores.items()}, rel=1e-4
    )
    assert wb.evaluate(str(run.path), wb.Corpus.from_texts(TEXTS[::-1]), device="cpu").scores == result.scores
    assert wb.evaluate(wb.load_model(run), val, seq_len=32).scores == result.scores
    assert wb.evaluate(run, val, checkpoint=4).loss > result.loss
    assert result.masked_loss is None and "bits_per_byte" in repr(result) and "<table" in result._repr_html_()


def test_budgets_and_named_sets(run):
    assert wb.evaluate(run, store_of(TEXTS), max_tokens=50).totals["loss"].tokens == 50
    sample = wb.evaluate(run, store_of(TEXTS), max_bytes=40).basis["sets"]["val"]
    assert (sample["bytes"], sample["sample_of_bytes"]) == (38, len("".join(TEXTS).encode()))
    both = wb.evaluate(run, {"a": store_of(TEXTS[:1]), "b": store_of(TEXTS[1:])}, metrics=["bits_per_byte"]).scores
    assert both["bits_per_byte/a"] == wb.evaluate(run, store_of(TEXTS[:1])).bits_per_byte
    low, high = sorted([both["bits_per_byte/a"], both["bits_per_byte/b"]])
    assert len(both) == 3 and low < both["bits_per_byte"] < high


def test_the_row_length_is_that_of_the_run_unless_another_is_given(run):
    val = store_of(TEXTS)
    model = wb.load_model(run)
    assert (
        wb.evaluate(run, val, seq_len=2).loss == wb.evaluate(model, val, seq_len=2).loss != wb.evaluate(run, val).loss
    )


def test_an_unfinished_run_says_which_weights_answer_and_its_limits_are_checked(tmp_path):
    batches = wb.Batches(store_of(TEXTS), wb.UL2(), seq_len=32, batch_size=2)
    model = wb.ModelConfig(layers=1, width=8, heads=2, style="classic")
    with pytest.raises(wb.WorkbenchError, match="diverged"):
        wb.train(batches, tmp_path / "run", steps=9, model=model, schedule=wb.Constant(1e30))
    with pytest.warns(wb.WorkbenchWarning, match="diverged.*after 0 of 9 steps"):
        wb.evaluate(tmp_path / "run", store_of(TEXTS))
    with pytest.raises(wb.WorkbenchError, match="at most 32 positions"):
        wb.generate(tmp_path / "run", "a", seq_len=64, checkpoint=0)
    with pytest.raises(wb.WorkbenchError, match="held-out set 'val'"):
        wb.evaluate(tmp_path / "run", store_of(["abc"]), checkpoint=0)


def test_a_masked_model_gets_masked_scores_and_no_left_to_right_score():
    import transformers

    tokenizer = BYTES.with_special_tokens(["[MASK]"])
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=258, max_position_embeddings=32, **sizes))
    result = wb.evaluate(model, store_of(TEXTS, tokenizer))
    assert result.masked_loss == pytest.approx(math.log(258), abs=0.2) and result.bits_per_byte is None
    with pytest.raises(wb.WorkbenchError, match="sees later tokens"):
        wb.evaluate(model, store_of(TEXTS, tokenizer), objective=wb.Causal())
    with pytest.raises(wb.WorkbenchError, match="at most 32 positions"):
        wb.evaluate(model, store_of(TEXTS, tokenizer), seq_len=33)


def test_a_module_that_sees_the_future_is_refused():
    class Unmasked(nn.Embedding):
        def forward(self, inputs):
            return super().forward(inputs).mean(1, keepdim=True).expand(-1, inputs.shape[1], -1)

    with pytest.raises(wb.WorkbenchError, match="sees later tokens"):
        wb.evaluate(Unmasked(257, 257), store_of(TEXTS), seq_len=16)


def test_a_module_of_unknown_row_length_warns():
    with pytest.warns(wb.WorkbenchWarning, match="seq_len"):
        wb.evaluate(nn.Embedding(257, 257), store_of(TEXTS))


def test_mistakes_are_named(run):
    val = store_of(TEXTS)
    model = wb.load_model(run)
    for call, message in [
        (lambda: wb.evaluate(3, val), "a run, its path or a torch module"),
        (lambda: wb.evaluate(run, val, metrics=["masked_loss"]), "metric of Causal"),
        (lambda: wb.evaluate(run, val, max_tokens=0), "max_tokens"),
        (lambda: wb.evaluate(run, val, tokenizer=BYTES), "its own tokenizer"),
        (lambda: wb.evaluate(model, val, checkpoint=4), "checkpoint="),
        (lambda: wb.evaluate(model, val, seq_len=32, objective=wb.UL2()), "reads only 257 ids"),
        (lambda: wb.evaluate(model, wb.Corpus.from_texts(TEXTS), seq_len=32), "tokenizer="),
    ]:
        with pytest.raises(wb.WorkbenchError, match=message):
            call()
