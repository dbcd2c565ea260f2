"""Small stores and tokenizers that the tests of the feed layer share."""

import warnings
from functools import cache

import numpy as np
import orjson
import zstandard

import mypkg as wb

SENTENCE = "the tide rose  over\n    café naïve 雨天 🎉 return value x=1; don't\u00a0 Привет, мир\n\n\tgo"
WORDS = SENTENCE.split(" ")
OBJECTIVES = [wb.Causal(), wb.MLM(), wb.FIM(0.7), wb.SpanCorruption(), wb.PrefixLM(), wb.UL2(), wb.UL2("short-spans")]


def texts(n, longest=40, seed=0):
    rng = np.random.default_rng(seed)
    return [f"Doc {i} " + " ".join(rng.choice(WORDS, rng.integers(1, longest))) for i in range(n)]


def store_of(documents, tok, name="ids"):
    return wb.TokenStore.from_ids([[*tok.encode(text), tok.eos_id] for text in documents], tok, name)


def batches_of(data, objective=OBJECTIVES[0], **options):
    """Batches, without the warning about appended tokens."""
    with warnings.catch_warnings(action="ignore", category=wb.WorkbenchWarning):
        return wb.Batches(data, objective, **options)


@cache
def tokenizer(name):
    return wb.load_tokenizer(name)


def named_tokenizer(name, request):
    """A tokenizer by short name, reaching for the hub or the test data only when it needs them."""
    if name == "bytes":
        return tokenizer(name)
    if name == "llama":
        return tokenizer(str(request.getfixturevalue("shared_data") / "llama-tokenizer.json"))
    names = {"gpt2": "openai-community/gpt2", "bert": "google-bert/bert-base-uncased", "t5": "google-t5/t5-small"}
    return tokenizer(request.getfixturevalue("hub")(names[name]))


@cache
def corpus_texts(folder, name, n):
    with zstandard.open(folder / "corpora" / f"{name}.jsonl.zst") as file:
        lines = file.read().splitlines()
    return [orjson.loads(line)["text"] for line in lines[:: len(lines) // n]]


def windows_and_rows(batches, step):
    """The windows of a step, and the rows that they became."""
    windows, _ = batches.stream.windows(step * batches.batch_size + np.arange(batches.batch_size))
    return windows, batches.stream.build(windows)
