"""A user's function may hold what our calls return. Its stored recipe must then stay that of release 0.1."""

import pytest
import torch

import mypkg as wb
from mypkg.core.fingerprint import describe, fingerprint

CORPUS = wb.Corpus.from_texts(["a", "bb bb", "a", "ccc ccc ccc"]).map(lambda doc: doc.text + "!").dedup(wb.Exact())


def first_batch():
    store = wb.TokenStore.from_ids([[*range(40), 256]], wb.load_tokenizer("bytes"))
    return wb.Batches(store, seq_len=8, batch_size=3)[0]


class Certain(torch.nn.Module):
    """It always guesses "a". Its losses are whole numbers, and so the same on any machine."""

    def forward(self, inputs, mask=None):
        logits = torch.full((*inputs.shape, 300), -128.0)
        logits[..., ord("a")] = 0
        return logits


def evaluation(objective):
    sets = {name: wb.Corpus.from_texts([text * 20, "a"]) for name, text in (("one", "a banana. "), ("two", "Fog. "))}
    return wb.evaluate(Certain(), sets, tokenizer="bytes", seq_len=32, objective=objective)


RESULTS = {
    "drops": lambda: list(CORPUS.drops()),
    "report": CORPUS.report,
    "explanation": lambda: CORPUS.explain("texts:2"),
    "batch": first_batch,
    "causal evaluation": lambda: evaluation(wb.Causal()),
    "masked evaluation": lambda: evaluation(wb.MLM()),
    "UL2 evaluation": lambda: evaluation(wb.UL2()),
}
# As the release gives them.
FINGERPRINTS = {
    "drops": "c4cb686673f0b7570c662ee97a1bc350",
    "report": "8f197150a77e06687438b70ddf16dee9",
    "explanation": "84aa6532f0b4f70ef97645be48177243",
    "batch": "edf2afb767d68eb26297f2d5e8dc966c",
    "causal evaluation": "b83e079017553f33847ea606995ae1d6",
    "masked evaluation": "e21846127de1a23a2ce146775fd58d52",
    "UL2 evaluation": "bff411f65d0005e50b0da1cf0979b55d",
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_result_has_the_fingerprint_that_the_release_gave_it(name):
    assert fingerprint(describe(RESULTS[name]())) == FINGERPRINTS[name]
