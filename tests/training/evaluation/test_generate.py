import pytest
import torch
from torch import nn

import mypkg as wb

BYTES = wb.load_tokenizer("bytes")


class Counter(nn.Module):
    """Likes the id after the last one, stops after "z", and records what it was shown."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, inputs, reach=None):
        self.seen.append((inputs[0].tolist(), None if reach is None else reach[0].tolist()))
        following = torch.where(inputs >= ord("z"), torch.where(inputs > 256, ord("a"), 256), inputs + 1)
        logits = 8.0 * nn.functional.one_hot(following, 500)
        logits[..., 257:] = 100  # special tokens, and ids that the tokenizer lacks
        return logits


def sample(model, prompt, suffix=None, **options):
    return wb.generate(model, prompt, suffix, **{"tokenizer": BYTES, "seq_len": 32, "temperature": 0} | options)


def test_sampling_stops_at_the_end_of_the_document_or_at_the_limit():
    assert sample(Counter(), "tu") == "vwxyz"
    assert sample(Counter(), "a", max_tokens=3) == "bcd"
    model = Counter()
    assert sample(model, "") == "" and model.seen == [([BYTES.eos_id], None)]


@pytest.mark.parametrize("objective", [wb.Causal(), wb.PrefixLM(), wb.UL2()], ids=lambda objective: objective.name)
def test_a_long_text_never_overflows_the_row_and_keeps_its_prompt(objective):
    model = Counter()
    assert sample(model, "-" * 100 + "A", objective=objective, max_tokens=40) == bytes(range(66, 106)).decode()
    assert max(len(row) for row, _ in model.seen) == 32
    assert all((reach is None) == (objective.name == "Causal") for _, reach in model.seen)
    assert all((row[0] > 256) == (objective.name == "UL2") for row, _ in model.seen)


def test_a_sample_depends_on_its_seed_alone():
    model = Counter()
    state = torch.get_rng_state()
    samples = [sample(model, "a", temperature=2, seed=seed, max_tokens=12) for seed in (0, 0, 1)]
    assert samples[0] == samples[1] != samples[2]
    assert (
        sample(model, "a", temperature=2, top_k=1, max_tokens=4)
        == sample(model, "a", top_p=0.5, temperature=1, max_tokens=4)
        == "bcde"
    )
    assert torch.equal(state, torch.get_rng_state()) and model.training


def test_a_long_prefix_and_suffix_are_cut_on_the_side_away_from_the_gap():
    model = Counter()
    fim = wb.FIM()
    assert sample(model, "x" * 50 + "PRE", "SUF" + "y" * 50, objective=fim).startswith("abcdefgh")
    shown = BYTES.with_special_tokens(fim.special_tokens(BYTES, 32)).decode(model.seen[0][0])
    assert "xPRE<fim_suffix>SUFy" in shown and max(len(row) for row, _ in model.seen) == 32


def test_a_trained_model_fills_a_gap_from_its_suffix(tmp_path):
    tokenizer = BYTES.with_special_tokens(wb.FIM.STARCODER_TOKENS)
    documents = [[*tokenizer.encode(text), tokenizer.eos_id] for text in ["(aaa", "(bbb"] * 400]
    store = wb.TokenStore.from_ids(documents, tokenizer)
    batches = wb.Batches(store, wb.FIM(1, 0), seq_len=16, batch_size=16, packing="documents", one_per_row=True)
    run = wb.train(batches, tmp_path / "run", steps=120, model=wb.ModelConfig(layers=1, width=32, heads=2))
    assert [wb.generate(run, "(", suffix, temperature=0)[:1] for suffix in "ab"] == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"suffix": "x"}, "wb.FIM"),
        ({"objective": wb.MLM()}, "cannot continue"),
        ({"tokenizer": None}, "tokenizer"),
        ({"temperature": -1}, "temperature"),
        ({"prompt": ["a"]}, "must be text"),
    ],
)
def test_what_cannot_be_generated_is_explained(options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        sample(Counter(), **{"prompt": "a"} | options)
